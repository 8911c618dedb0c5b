# SPDX-License-Identifier: LGPL-2.1-or-later
"""Reikna's CUDA arrays as tensors, and back, with no copy.

Make the `Thread` from PyCUDA's primary context. One made from a device has a context of its own.
"""

from typing import Any

from ._tensor import Tensor
from .pycuda import from_gpuarray, to_allocation

__all__ = ["from_array", "to_array"]


def to_array(thread: Any, source: Any) -> Any:
    """Lends any CUDA array to a Reikna `Thread`, once its data is complete."""
    allocation = to_allocation(source)
    layout = allocation.tensor._interface()
    return thread.array(
        layout["shape"], layout["typestr"], strides=layout["strides"], base_data=allocation
    )


def from_array(array: Any) -> Tensor:
    """Borrows a Reikna array. Readers wait for the work that its `Thread` has queued."""
    return from_gpuarray(array, stream=array.thread._queue)
