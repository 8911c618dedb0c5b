# SPDX-License-Identifier: LGPL-2.1-or-later
"""PyCUDA's arrays and allocations as tensors, and back, with no copy.

PyCUDA must be in the device's primary context: import `pycuda.autoprimaryctx`.
"""

from collections.abc import Sequence
from typing import Any

from pycuda import driver, gpuarray

from . import _cuda
from ._tensor import Tensor, as_tensor, from_cuda_array

__all__ = ["Allocation", "from_allocation", "from_gpuarray", "to_allocation", "to_gpuarray"]


class Allocation(driver.PointerHolderBase):  # type: ignore[misc]
    """Goes wherever a `DeviceAllocation` does, and keeps its `tensor` alive."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor = tensor
        # A direct kernel call looks for this on arguments of types that it does not know.
        self.gpudata = tensor.data_ptr

    def get_pointer(self) -> int:
        return self.tensor.data_ptr


class _Owner:
    """Lets go of PyCUDA's memory inside its context, without which another thread would leak it."""

    def __init__(self, memory: object) -> None:
        self._memory = memory
        self._context = driver.Context.get_current()

    def __del__(self) -> None:
        if self._context is None:
            return
        try:
            self._context.push()
        except driver.Error:
            return  # The context is gone, and its memory with it.
        self._memory = None
        self._context.pop()


def to_allocation(source: Any) -> Allocation:
    """Lends the memory of any CUDA array, once its data is complete.

    Work on a stream made with the NON_BLOCKING flag needs `allocation.tensor.record_stream()`.
    """
    tensor = as_tensor(source)
    if not tensor.is_cuda:
        raise BufferError(f"PyCUDA needs CUDA memory, not {tensor!r}; upload it with .copy('cuda')")
    context = driver.Context.get_current()
    _cuda.check_context(context and context.handle, tensor.__dlpack_device__()[1])
    tensor._lend_unordered()
    return Allocation(tensor)


def to_gpuarray(source: Any) -> Any:
    """Lends any CUDA array as a `GPUArray`. PyCUDA's arithmetic needs a contiguous one."""
    allocation = to_allocation(source)
    tensor = allocation.tensor
    layout = tensor._interface()
    return gpuarray.GPUArray(
        tensor.shape, layout["typestr"], gpudata=allocation, strides=layout["strides"], base=tensor
    )


def from_gpuarray(array: Any, *, stream: Any = None) -> Tensor:
    """Borrows a `GPUArray` that is produced on `stream`, by default the default stream."""
    return from_cuda_array(array, owner=_Owner(array), stream=stream)


def from_allocation(
    allocation: Any,
    shape: Sequence[int],
    dtype: Any,
    *,
    strides: Sequence[int] | None = None,
    stream: Any = None,
) -> Tensor:
    """Borrows a `DeviceAllocation`, pooled or not. `strides` count elements."""
    pointer = int(allocation)
    return Tensor.from_pointer(
        pointer,
        shape,
        dtype,
        owner=_Owner(allocation),
        strides=strides,
        device=f"cuda:{_cuda.device_of(pointer) or 0}",
        stream=stream,
    )
