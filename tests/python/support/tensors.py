# Looks at tensors without going through gstdlpack or a framework, and makes foreign ones.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import ctypes
import functools
import subprocess
import sys
import textwrap
import time

import numpy as np

import gstdlpack

READ_ONLY, IS_COPIED = 1, 2

_DELETER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_NAMES = {True: b"dltensor_versioned", False: b"dltensor"}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", ctypes.c_void_p), ("deleter", _DELETER))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _DELETER),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


def inside(capsule, *, versioned=True):
    """The struct in a capsule, which it keeps alive. Raises ValueError for the other kind."""
    address = _capsule_pointer(capsule, _NAMES[versioned])
    managed = (Versioned if versioned else Legacy).from_address(address)
    managed.capsule = capsule
    return managed


class Foreign:
    """A float32 host tensor of another library, with any field overridden; counts its deletions."""

    def __init__(self, *, versioned=True, major=1, flags=0, shape=(2, 3), strides=None, **fields):
        self.array = np.arange(12, dtype=np.float32)
        self.deletions = 0
        tensor = DLTensor(self.array.ctypes.data, 1, 0, len(shape), 2, 32, 1)
        tensor.shape = (ctypes.c_int64 * len(shape))(*shape)
        tensor.strides = strides and (ctypes.c_int64 * len(strides))(*strides)
        for name, value in fields.items():
            setattr(tensor, name, value)
        deleter = _DELETER(self._delete)
        self._managed = (
            Versioned(major, 0, None, deleter, flags, tensor)
            if versioned
            else Legacy(tensor, None, deleter)
        )
        self.capsule = _new_capsule(ctypes.addressof(self._managed), _NAMES[versioned], None)

    def _delete(self, _):
        self.deletions += 1


@functools.cache
def _cuda():
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return driver, context


@contextlib.contextmanager
def _idle_gpu():
    driver, context = _cuda()
    assert driver.cuCtxPushCurrent_v2(context) == driver.cuCtxSynchronize() == 0
    yield driver
    assert driver.cuCtxSynchronize() == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0


def peek(tensor):
    """What is at a compact tensor's address once the device is idle."""
    array = np.empty(tensor.shape, tensor.dtype)
    if not tensor.is_cuda:
        ctypes.memmove(array.ctypes.data, tensor.data_ptr, array.nbytes)
        return array
    with _idle_gpu() as driver:
        to, source = ctypes.c_void_p(array.ctypes.data), ctypes.c_uint64(tensor.data_ptr)
        assert driver.cuMemcpyDtoH_v2(to, source, ctypes.c_size_t(array.nbytes)) == 0
    return array


def poke(tensor, values):
    """Writes at a compact tensor's address."""
    array = np.ascontiguousarray(np.broadcast_to(values, tensor.shape), tensor.dtype)
    if not tensor.is_cuda:
        ctypes.memmove(tensor.data_ptr, array.ctypes.data, array.nbytes)
        return
    with _idle_gpu() as driver:
        to, source = ctypes.c_uint64(tensor.data_ptr), ctypes.c_void_p(array.ctypes.data)
        assert driver.cuMemcpyHtoD_v2(to, source, ctypes.c_size_t(array.nbytes)) == 0


def place(array, device):
    """A tensor on `device` with the values of `array`."""
    return gstdlpack.as_tensor(array).copy(device)


def pixels(height=6, width=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def converter(device, height=6, width=8):
    """Attaches `image`: an RGB frame's own values, as float32 [1, 3, height, width]."""
    return f"dlpackconvert device={device} width={width} height={height} scale=1"


def through(description, item, **options):
    """The frame that comes out of `appsrc ! DESCRIPTION ! appsink`, which is gone by then."""
    with gstdlpack.Pipeline(f"appsrc ! {description} ! appsink") as pipeline:
        pipeline.push(item, **options)
        return pipeline.pull(timeout=60)


@contextlib.contextmanager
def copies(expected):
    """Checks how many copies the library counts inside the block."""
    before = gstdlpack.copy_stats()["copies"]
    yield
    assert gstdlpack.copy_stats()["copies"] - before == expected


def eventually(condition):
    """CUDA memory is released on another thread, once the work queued on it has finished."""
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def run_python(script, *arguments, python=(sys.executable,), env=None):
    """Runs a script in a process of its own, which must succeed. Returns what it printed."""
    command = [*python, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, env=env)
    assert done.returncode == 0, done.stderr
    for sign in ("CRITICAL", "Traceback", "Fatal Python error", "could not be cleaned up"):
        assert sign not in done.stderr, done.stderr
    return done.stdout
