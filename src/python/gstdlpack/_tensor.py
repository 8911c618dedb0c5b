# SPDX-License-Identifier: LGPL-2.1-or-later
"""Tensor: memory that any framework can borrow, and that any framework can lend."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from . import _arrays, _cuda, _native
from ._arrays import DeviceType
from ._cuda import DEFAULT_STREAM

_DLPACK_VERSION = (1, 0)
_NO_ORDERING = -1


class Tensor:
    """A view of host or CUDA memory, valid for as long as it or anything made from it lives.

    Tensors come from a `Frame`, from `as_tensor` and from `Tensor.from_pointer`.
    """

    def __init__(self, memory: _native.Memory) -> None:
        if not isinstance(memory, _native.Memory):
            raise TypeError("use gstdlpack.as_tensor() or Tensor.from_pointer() to make a Tensor")
        self._memory = memory
        self._pointer, self._device, self._dtype, self._shape, self._strides, self._readonly = (
            memory.describe()
        )
        # Streams on which a borrower may have work queued, and which outlive this tensor.
        self._streams: set[int] = set()
        # Returns the memory on the default stream when this object goes. The array interfaces
        # have no release of their own: their consumers keep this object instead.
        self._loan: object = None

    @property
    def data_ptr(self) -> int:
        """The address of the first element. See `wait` and `record_stream` before using it."""
        return self._pointer

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, as in DLPack and PyTorch."""
        return self._strides

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> str:
        """A name such as `uint8`, `float32` or `bfloat16`."""
        return _arrays.dtype_name(self._dtype)

    @property
    def itemsize(self) -> int:
        return self._dtype[1] // 8

    @property
    def nbytes(self) -> int:
        """The size of the elements, without any padding between rows."""
        return math.prod(self._shape) * self._dtype[1] // 8

    @property
    def device(self) -> str:
        """`cpu` or `cuda:N`."""
        return _arrays.device_name(self._device)

    @property
    def is_cuda(self) -> bool:
        return self._device[0] == DeviceType.CUDA

    @property
    def readonly(self) -> bool:
        return self._readonly

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self._shape, self._strides, _arrays.compact_strides(self._shape), strict=True)
        return 0 in self._shape or all(size == 1 or got == wanted for size, got, wanted in axes)

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<gstdlpack.{name} {self.dtype}{list(self._shape)} on {self.device}>"

    def wait(self, stream: Any = None) -> None:
        """Makes `stream`, or else the calling thread, wait until the data is complete."""
        self._settled().wait(None if stream is None else _cuda.stream_handle(stream))

    def record_stream(self, stream: Any) -> None:
        """Keeps the memory from reuse until the work queued on `stream` at release has finished.

        It is for streams other than the one that `from_dlpack` named. The stream must outlive the
        tensor.
        """
        handle = _cuda.stream_handle(stream)
        self._memory.record_stream(handle)
        if self.is_cuda:
            self._streams.add(handle)

    def contiguous(self) -> Tensor:
        """This tensor if it is compact, and otherwise a compact copy, which is counted."""
        return self if self.is_contiguous else self.copy()

    def copy(self, device: str | None = None) -> Tensor:
        """A compact, writable copy, which is counted, on `device` or else on this tensor's."""
        name = None if device is None else _arrays.device_name(_arrays.parse_device(device))
        return Tensor(self._settled().copy(name))

    def numpy(self) -> Any:
        """A NumPy array: a view of a host tensor, or a counted download of a CUDA one."""
        return importlib.import_module("numpy").asarray(self.copy("cpu") if self.is_cuda else self)

    def _settled(self) -> _native.Memory:
        """The memory, whose next reader will wait for what borrowers have queued so far."""
        for stream in tuple(self._streams):
            _native.to_capsule(self._memory, stream, True, False)
        return self._memory

    def _lend_unordered(self) -> None:
        """Prepares for a CUDA consumer that names no stream, and so probably uses the default."""
        if self._loan is None:
            self.wait()
            self._loan = _native.to_capsule(self._memory, DEFAULT_STREAM, True, False)
            self._streams.add(DEFAULT_STREAM)
        else:
            # Consumers ask again at each launch, and need not wait for their own last one.
            self._memory.wait(None)

    def __dlpack_device__(self) -> tuple[DeviceType, int]:
        return DeviceType(self._device[0]), self._device[1]

    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends the tensor as the array API standard describes.

        A read-only tensor is also lent as a legacy capsule, which cannot say so: JAX and MXNet
        take no other kind.
        """
        device = self._device if dl_device is None else (int(dl_device[0]), dl_device[1])
        if device != (DeviceType.CPU, 0) and device[0] != DeviceType.CUDA:
            raise BufferError(f"cannot export to the DLPack device {device}, only to CPU or CUDA")
        handle = _consumer_stream(stream, on_cuda=DeviceType.CUDA in (device[0], self._device[0]))
        versioned = max_version is not None and max_version[0] >= _DLPACK_VERSION[0]

        if not copy and device == self._device:
            if handle == DEFAULT_STREAM:
                self._streams.add(handle)
            return _native.to_capsule(self._memory, handle, versioned, False)
        target = _arrays.device_name(device)
        if copy is not None and not copy:
            raise BufferError(f"a tensor on {self.device} cannot reach {target} with copy=False")
        try:
            memory = self._settled().copy(target)
        except _native.Error as error:
            raise BufferError(f"cannot export to {target}: {error}") from error
        # The consumer cannot order itself behind a copy that it does not know of.
        if handle is None:
            memory.wait(None)
        return _native.to_capsule(memory, handle, versioned, True)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3. It waits for the data, since PyTorch and PyCUDA ignore the `stream` entry."""
        if not self.is_cuda:
            raise AttributeError("a host tensor has no __cuda_array_interface__")
        self._lend_unordered()
        return {**self._interface(), "stream": None}

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self.is_cuda:
            raise AttributeError("a CUDA tensor has no __array_interface__; call .numpy()")
        self._memory.wait(None)
        return self._interface()

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        """NumPy tries this last, and without it would make an array of one object."""
        if self.is_cuda:
            raise TypeError(f"this tensor is on {self.device}; call .numpy() to download it")
        return importlib.import_module("numpy").array(self, dtype=dtype, copy=bool(copy) or None)

    def _interface(self) -> dict[str, Any]:
        if self.dtype not in _arrays.TYPESTRS:
            raise TypeError(f"the array interfaces cannot describe {self.dtype}; use from_dlpack")
        strides = tuple(stride * self.itemsize for stride in self._strides)
        return {
            "version": 3,
            "shape": self._shape,
            "typestr": _arrays.TYPESTRS[self.dtype],
            "data": (self._pointer, self._readonly),
            "strides": None if self.is_contiguous else strides,
        }

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Tensor is a view and cannot be pickled or cloned; use .copy() or .numpy()"
        )

    @staticmethod
    def from_pointer(
        pointer: int,
        shape: Sequence[int],
        dtype: Any,
        *,
        owner: object,
        strides: Sequence[int] | None = None,
        device: str | None = None,
        stream: Any = None,
        readonly: bool = False,
    ) -> Tensor:
        """Views raw memory, and keeps `owner` alive for as long as anything uses it.

        `strides` count elements. Without `device`, the CUDA driver is asked where the pointer is.
        Readers wait for the work queued so far on `stream`, by default the default stream.
        """
        pointer, shape = int(pointer), tuple(shape)
        if device is not None:
            where = _arrays.parse_device(device)
        elif (index := _cuda.device_of(pointer)) is not None:
            where = (DeviceType.CUDA, index)
        else:
            where = (DeviceType.CPU, 0)
        if where[0] == DeviceType.CUDA:
            _cuda.check_pointer_context(pointer, where[1])
        strides = _arrays.compact_strides(shape) if strides is None else tuple(strides)
        dtype, handle = _arrays.parse_dtype(dtype), _producer_stream(stream)
        layout = _arrays.pack(shape), _arrays.pack(strides)
        return Tensor(_native.Memory.wrap(pointer, where, dtype, *layout, readonly, handle, owner))

    @staticmethod
    def from_dlpack(source: Any, *, stream: Any = None) -> Tensor:
        """Borrows an object with `__dlpack__`, or consumes a DLPack capsule.

        An object is asked to order its work before `stream`; a capsule's data is taken to be
        produced on it. By default that is the default stream.
        """
        handle = _producer_stream(stream)
        if hasattr(source, "__dlpack__"):
            source = _request_capsule(source, handle)
        elif not _is_capsule(source):
            raise TypeError(f"{type(source).__name__} has no __dlpack__; try gstdlpack.as_tensor()")
        return Tensor(_native.from_capsule(source, handle))


def as_tensor(source: Any, *, stream: Any = None) -> Tensor:
    """Borrows any array with no copy: a DLPack object or capsule, or a CUDA or NumPy-style array.

    `stream` is the one that produces the data, for a source that cannot say so itself.
    """
    if isinstance(source, Tensor):
        return source
    if hasattr(source, "__dlpack__") or _is_capsule(source):
        return Tensor.from_dlpack(source, stream=stream)
    if any(base.__module__ == "pycuda.gpuarray" for base in type(source).__mro__):
        from .pycuda import from_gpuarray

        return from_gpuarray(source, stream=stream)
    if hasattr(source, "__cuda_array_interface__"):
        return from_cuda_array(source, owner=source, stream=stream)
    if hasattr(source, "__array_interface__"):
        return _from_interface(source.__array_interface__, source, "cpu", None)
    raise TypeError(
        f"{type(source).__name__} has no __dlpack__, __cuda_array_interface__ or"
        " __array_interface__; for raw memory use Tensor.from_pointer()"
    )


def copy_stats() -> dict[str, int]:
    """The copies of frames and tensors that this library has made in the process.

    The keys are `copies` and `copied-bytes`, and `KIND-copies` and `KIND-bytes` for the kinds
    `upload`, `download`, `device` and `host`.
    """
    return _native.copy_stats()


def from_cuda_array(array: Any, *, owner: object, stream: Any) -> Tensor:
    interface = array.__cuda_array_interface__
    if interface.get("stream") == 0:
        raise ValueError("0 is not a valid stream in __cuda_array_interface__; use 1 or None")
    # No stream means that the data is complete, but PyCUDA says so with kernels still queued.
    # from_pointer then waits for the default stream, which costs little.
    if interface.get("stream") is not None:
        stream = interface["stream"]
    device = f"cuda:{_cuda.device_of(int(interface['data'][0] or 0)) or 0}"
    return _from_interface(interface, owner, device, stream)


def _from_interface(interface: dict[str, Any], owner: object, device: str, stream: Any) -> Tensor:
    if interface.get("mask") is not None or not isinstance(interface.get("data"), tuple):
        raise BufferError("a masked array, or one that gives no address, cannot be borrowed")
    pointer, readonly = interface["data"]
    strides = interface.get("strides")
    if strides is not None:
        _, bits = _arrays.parse_dtype(interface["typestr"])
        strides = _arrays.element_strides(strides, bits // 8)
    return Tensor.from_pointer(
        pointer or 0,
        interface["shape"],
        interface["typestr"],
        owner=owner,
        strides=strides,
        device=device,
        stream=stream,
        readonly=readonly,
    )


def _is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _request_capsule(source: Any, handle: int) -> object:
    on_cuda = source.__dlpack_device__()[0] in (DeviceType.CUDA, DeviceType.CUDA_MANAGED)
    stream = (handle or 1) if on_cuda else None
    try:
        return source.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:
        # The producer is older than DLPack 1.0.
        return source.__dlpack__(stream=stream)


def _producer_stream(stream: Any) -> int:
    return DEFAULT_STREAM if stream is None else _cuda.stream_handle(stream)


def _consumer_stream(stream: int | None, *, on_cuda: bool) -> int | None:
    """The handle for `__dlpack__`'s argument, or None where nothing is to be ordered."""
    if stream is None:
        return DEFAULT_STREAM if on_cuda else None
    if isinstance(stream, bool) or not isinstance(stream, int):
        raise TypeError(f"stream must be an int or None, not {stream!r}")
    if stream == _NO_ORDERING:
        return None
    if not on_cuda:
        raise ValueError("a host tensor takes no stream; pass stream=None")
    if stream == 0:
        raise ValueError("stream=0 is ambiguous; pass 1 for the legacy default stream")
    return _cuda.stream_handle(stream)
