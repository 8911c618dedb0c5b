# SPDX-License-Identifier: LGPL-2.1-or-later
"""CUDA streams as the frameworks spell them, and which device and context a pointer is in."""

import ctypes
import functools
import operator
from typing import Any

from ._errors import ContextError

DEFAULT_STREAM = 0

_ATTRIBUTE_CONTEXT = 1
_ATTRIBUTE_MEMORY_TYPE = 2
_ATTRIBUTE_DEVICE_ORDINAL = 9
_MEMORY_TYPE_HOST = 1

_REMEDY = (
    "With PyCUDA, import pycuda.autoprimaryctx in place of pycuda.autoinit, or push"
    " Device.retain_primary_context() in place of calling make_context()"
)


def stream_handle(stream: Any) -> int:
    """The CUstream of an int, or of a stream of PyTorch, CuPy, Numba, PyCUDA or cuda.core."""
    handle = stream
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        for name in ("cuda_stream", "ptr", "handle"):
            if hasattr(stream, name):
                handle = getattr(stream, name)
                break
    if isinstance(handle, ctypes.c_void_p):
        handle = handle.value or 0
    if isinstance(handle, bool | float) or not hasattr(handle, "__int__"):
        raise TypeError(f"expected a CUDA stream or its handle as an int, not {stream!r}")
    handle = int(handle)
    if handle < 0:
        raise ValueError(f"{handle} is not a CUDA stream")
    # 1 is the legacy default stream. 2 is the per-thread one, which would name another stream on
    # the thread that releases a tensor; every one of them is ordered with the legacy stream.
    return DEFAULT_STREAM if handle <= 2 else handle


@functools.cache
def load_library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _attribute(pointer: int, attribute: int) -> int | None:
    """None where the driver is absent or not started, or does not know the pointer."""
    driver = load_library("libcuda.so.1")
    value = ctypes.c_uint64()
    address = ctypes.c_uint64(operator.index(pointer))
    if driver is None or driver.cuPointerGetAttribute(ctypes.byref(value), attribute, address):
        return None
    return value.value


def device_of(pointer: int) -> int | None:
    """The index of the CUDA device whose memory `pointer` is in, or None."""
    if _attribute(pointer, _ATTRIBUTE_MEMORY_TYPE) == _MEMORY_TYPE_HOST:
        return None
    return _attribute(pointer, _ATTRIBUTE_DEVICE_ORDINAL)


def _is_primary(context: int, index: int) -> bool:
    driver = load_library("libcuda.so.1")
    device, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    primary = ctypes.c_void_p()
    # Retaining a primary context that is not active would create it.
    if (
        driver is None
        or driver.cuDeviceGet(ctypes.byref(device), index)
        or driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        or not active.value
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(primary), device)
    ):
        return False
    driver.cuDevicePrimaryCtxRelease_v2(device)
    return primary.value == context


def check_pointer_context(pointer: int, index: int) -> None:
    """Refuses memory of another context, whose streams ours are not ordered with."""
    # Memory from a pool or a virtual mapping belongs to no context.
    context = _attribute(pointer, _ATTRIBUTE_CONTEXT)
    if context and not _is_primary(context, index):
        raise ContextError(
            f"this memory is not in the primary context of cuda:{index}, which the pipeline and"
            f" the other frameworks share. {_REMEDY}"
        )


def check_context(context: int | None, index: int) -> None:
    """Refuses a caller whose current context is not the primary one of the device."""
    if not context or not _is_primary(context, index):
        raise ContextError(
            f"this thread's CUDA context is not the primary context of cuda:{index}, where the"
            f" tensor is. {_REMEDY}"
        )
