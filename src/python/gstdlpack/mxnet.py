# SPDX-License-Identifier: LGPL-2.1-or-later
"""MXNet 1.9's arrays as tensors, and back, with no copy."""

from typing import Any

from mxnet import ndarray

from ._tensor import Tensor, as_tensor

__all__ = ["from_ndarray", "to_ndarray"]


def to_ndarray(source: Any) -> Any:
    """Lends any contiguous array as an `NDArray`, once its data is complete."""
    tensor = as_tensor(source)
    if not tensor.is_contiguous:
        raise BufferError("MXNet cannot take pitched rows; call .contiguous(), a counted copy")
    tensor.wait()
    return ndarray.from_dlpack(tensor.__dlpack__())


def from_ndarray(array: Any) -> Tensor:
    """Borrows an `NDArray`, once MXNet has finished the operations queued on it."""
    return Tensor.from_dlpack(array.to_dlpack_for_write())
