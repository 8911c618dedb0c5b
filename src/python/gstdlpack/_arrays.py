# SPDX-License-Identifier: LGPL-2.1-or-later
"""Element types, devices and strides, between DLPack's terms and Python's."""

import array
import enum
import re
from collections.abc import Sequence
from typing import Any


class DeviceType(enum.IntEnum):
    """DLDeviceType, as far as it matters here."""

    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    CUDA_MANAGED = 13


_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}
_KINDS = {"int": "i", "uint": "u", "float": "f", "complex": "c"}
_BITS = {
    "int": (8, 16, 32, 64),
    "uint": (8, 16, 32, 64),
    "float": (16, 32, 64),
    "bfloat": (16,),
    "complex": (64, 128),
}

# Each name to its DLDataTypeCode and bits.
_DTYPES = {f"{kind}{bits}": (_CODES[kind], bits) for kind in _BITS for bits in _BITS[kind]}
_DTYPES["bool"] = (6, 8)
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

# Each name to the array interfaces' `typestr`. They have none for bfloat16.
TYPESTRS = {
    f"{kind}{bits}": f"{'|' if bits == 8 else '<'}{letter}{bits // 8}"
    for kind, letter in _KINDS.items()
    for bits in _BITS[kind]
}
TYPESTRS["bool"] = "|b1"


def dtype_name(dtype: tuple[int, int]) -> str:
    return _NAMES.get(dtype) or f"dlpack-code{dtype[0]}-bits{dtype[1]}"


def parse_dtype(dtype: Any) -> tuple[int, int]:
    """The code and bits of a name, a `typestr`, or a type of NumPy, PyTorch, CuPy or JAX."""
    text = (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")
    for name, typestr in TYPESTRS.items():
        if text[1:] == typestr[1:] and text[0] in "<=|":
            return _DTYPES[name]
    if text not in _DTYPES:
        raise TypeError(f"the element type {dtype!r} is not one of {', '.join(_DTYPES)}")
    return _DTYPES[text]


def device_name(device: tuple[int, int]) -> str:
    return f"cuda:{device[1]}" if device[0] == DeviceType.CUDA else "cpu"


def parse_device(device: object) -> tuple[DeviceType, int]:
    found = re.fullmatch(r"cpu|(cuda)(?::([0-9]+))?", str(device))
    if not found:
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {device!r}")
    return (DeviceType.CUDA, int(found[2] or 0)) if found[1] else (DeviceType.CPU, 0)


def compact_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def pack(sizes: tuple[int, ...]) -> bytes:
    try:
        return array.array("q", sizes).tobytes()
    except (TypeError, OverflowError):
        raise ValueError(f"shapes and strides must be 64-bit integers, unlike {sizes}") from None


def element_strides(byte_strides: Sequence[int], itemsize: int) -> tuple[int, ...]:
    if any(stride % itemsize for stride in byte_strides):
        raise BufferError(
            f"strides of {tuple(byte_strides)} bytes are not whole elements of {itemsize} bytes,"
            " which DLPack needs; make the array contiguous first"
        )
    return tuple(stride // itemsize for stride in byte_strides)
