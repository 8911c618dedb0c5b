# SPDX-License-Identifier: LGPL-2.1-or-later
"""Just enough of ONNX Runtime's C interface to replay a model alone.

Python's package holds a runtime of its own, often without CUDA. This way the limit is measured on
the very library that the back end loads, and with none of the back end's code.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from ctypes import c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from .common import Failure
from .reference import Array

# Places in struct OrtApi, which only ever grows at its end.
_FUNCTIONS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "CreateSessionOptions": 10,
    "SessionGetInputName": 36,
    "SessionGetOutputName": 37,
    "CreateRunOptions": 39,
    "CreateTensorWithDataAsOrtValue": 49,
    "CreateMemoryInfo": 68,
    "GetAllocatorWithDefaultOptions": 78,
    "RunWithBinding": 133,
    "CreateIoBinding": 134,
    "BindInput": 136,
    "BindOutput": 137,
    "AddRunConfigEntry": 165,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206,
}
_API_VERSION, _LOG_ERRORS = 23, 3
_ELEMENT_TYPES = {"float32": 1, "float16": 10}


class _Api:
    def __init__(self) -> None:
        library = ctypes.CDLL(os.environ.get("GST_DLPACK_ONNXRUNTIME") or "libonnxruntime.so.1")
        library.OrtGetApiBase.restype = ctypes.POINTER(c_void_p)
        base = library.OrtGetApiBase()
        get_table = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)(base[0])
        self.version = ctypes.CFUNCTYPE(c_char_p)(base[1])().decode()
        table, kind = get_table(_API_VERSION), ctypes.CFUNCTYPE(c_void_p)
        self._functions = {name: kind(table[index]) for name, index in _FUNCTIONS.items()}

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            message = ctypes.string_at(self._functions["GetErrorMessage"](c_void_p(status)))
            raise Failure(f"{name}: {message.decode(errors='replace')}")

    def make(self, name: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        self.call(name, *arguments, ctypes.byref(made))
        return made


class _Driver:
    """The first GPU's primary context."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise Failure(f"{name} failed with CUDA error {status}")


class Session:
    """A model of one input and one output, bound to copies of these arrays on the device.

    `provider` holds the CUDA provider's options; None is the CPU. Nothing is ever released.
    """

    def __init__(
        self, path: Path, image: Array, output: Array, provider: Mapping[str, str] | None
    ) -> None:
        self._api = api = _Api()
        self._driver = None if provider is None else _Driver()
        self._arrays = image, output
        self.version = api.version
        environment = api.make("CreateEnv", _LOG_ERRORS, b"bench")
        options = api.make("CreateSessionOptions")
        if provider is not None:
            cuda = api.make("CreateCUDAProviderOptions")
            keys, values = (
                (c_char_p * len(provider))(*(text.encode() for text in texts))
                for texts in (provider.keys(), provider.values())
            )
            api.call("UpdateCUDAProviderOptions", cuda, keys, values, c_size_t(len(provider)))
            api.call("SessionOptionsAppendExecutionProvider_CUDA_V2", options, cuda)
        self._session = api.make("CreateSession", environment, os.fsencode(path), options)
        self._binding = api.make("CreateIoBinding", self._session)
        self._bind("Input", image)
        self._output = self._bind("Output", output)
        self._run_options = api.make("CreateRunOptions")

    def stop_waiting(self) -> None:
        """From now on a run only queues its work."""
        key = b"disable_synchronize_execution_providers"
        self._api.call("AddRunConfigEntry", self._run_options, key, b"1")

    def run(self, times: int = 1) -> None:
        for _ in range(times):
            self._api.call("RunWithBinding", self._session, self._run_options, self._binding)
        if self._driver:
            self._driver.call("cuCtxSynchronize")

    def output(self) -> Array:
        array = self._arrays[1]
        if self._driver:
            host = c_void_p(array.ctypes.data)
            self._driver.call("cuMemcpyDtoH_v2", host, self._output, c_size_t(array.nbytes))
        return array

    def _bind(self, side: str, array: Array) -> c_void_p:
        api, size = self._api, c_size_t(array.nbytes)
        data = c_void_p(array.ctypes.data)
        if self._driver:
            self._driver.call("cuMemAlloc_v2", ctypes.byref(data), size)
            self._driver.call("cuMemcpyHtoD_v2", data, c_void_p(array.ctypes.data), size)
            self._driver.call("cuCtxSynchronize")
        place = api.make("CreateMemoryInfo", b"Cuda" if self._driver else b"Cpu", 0, 0, 0)
        shape = (c_int64 * array.ndim)(*array.shape), c_size_t(array.ndim)
        kind = _ELEMENT_TYPES[array.dtype.name]
        value = api.make("CreateTensorWithDataAsOrtValue", place, data, size, *shape, kind)
        allocator = api.make("GetAllocatorWithDefaultOptions")
        name = api.make(f"SessionGet{side}Name", self._session, c_size_t(0), allocator)
        api.call(f"Bind{side}", self._binding, name, value)
        return data
