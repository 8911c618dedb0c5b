# SPDX-License-Identifier: LGPL-2.1-or-later
"""Stock GStreamer's appsink through ctypes, which costs less for each frame than PyGObject."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import gstdlpack  # noqa: F401  (It loads and starts GStreamer.)

from .common import Failure

_PLAYING, _MESSAGE_ERROR = 4, 2
_MAP_READ, _MAP_CUDA = 1, 1 << 17
_PATIENCE_NS = 30 * 10**9

# Its dependencies are searched too.
_library = ctypes.CDLL("libgstdlpack-1.0.so.0")


def _declare(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, name)
    function.restype, function.argtypes = result, arguments
    return function


class _GError(ctypes.Structure):
    _fields_ = (("domain", ctypes.c_uint32), ("code", c_int), ("message", c_char_p))


class _MapInfo(ctypes.Structure):
    _fields_ = (
        ("memory", c_void_p),
        ("flags", c_int),
        ("data", c_void_p),
        ("size", c_size_t),
        ("private", c_void_p * 9),
    )


_parse_launch = _declare("gst_parse_launch", c_void_p, c_char_p, c_void_p)
_primary_context = _declare("gst_dlpack_context_new", c_void_p, c_int, c_void_p)
_set_context = _declare("gst_element_set_context", None, c_void_p, c_void_p)
_set_state = _declare("gst_element_set_state", c_int, c_void_p, c_int)
_get_by_name = _declare("gst_bin_get_by_name", c_void_p, c_void_p, c_char_p)
_get_bus = _declare("gst_element_get_bus", c_void_p, c_void_p)
_pop_message = _declare("gst_bus_pop_filtered", c_void_p, c_void_p, c_int)
_parse_error = _declare("gst_message_parse_error", None, c_void_p, c_void_p, c_void_p)
_pull_sample = _declare("gst_app_sink_try_pull_sample", c_void_p, c_void_p, c_uint64)
_get_buffer = _declare("gst_sample_get_buffer", c_void_p, c_void_p)
_map = _declare("gst_buffer_map", c_int, c_void_p, c_void_p, c_int)
_unmap = _declare("gst_buffer_unmap", None, c_void_p, c_void_p)
release = _declare("gst_mini_object_unref", None, c_void_p)


class Stream:
    """A playing pipeline that ends in an appsink. Unless it is given the primary CUDA context, it
    makes one of its own."""

    def __init__(self, description: str, primary_context: bool, on_gpu: bool) -> None:
        error = ctypes.POINTER(_GError)()
        sink = "appsink name=sink sync=false async=false max-buffers=8 enable-last-sample=false"
        self._pipeline = _parse_launch(f"{description} ! {sink}".encode(), ctypes.byref(error))
        if error:
            raise Failure(error.contents.message.decode())
        if primary_context:
            _set_context(self._pipeline, _primary_context(0, None))
        self._sink = _get_by_name(self._pipeline, b"sink")
        self._info = _MapInfo()
        self._info_address = ctypes.addressof(self._info)
        self._flags = _MAP_READ | (_MAP_CUDA if on_gpu else 0)
        if not _set_state(self._pipeline, _PLAYING):
            raise self._failure()

    def pull(self) -> tuple[int, int, int]:
        """The next sample, to `release`, and the address and size of its pixels."""
        sample = _pull_sample(self._sink, _PATIENCE_NS)
        if not sample or not _map(buffer := _get_buffer(sample), self._info_address, self._flags):
            raise self._failure()
        # Neither system memory nor CUDA memory moves while its buffer is held.
        pulled = sample, self._info.data, self._info.size
        _unmap(buffer, self._info_address)
        return pulled

    def _failure(self) -> Failure:
        error = ctypes.POINTER(_GError)()
        if message := _pop_message(_get_bus(self._pipeline), _MESSAGE_ERROR):
            _parse_error(message, ctypes.byref(error), None)
        return Failure(error.contents.message.decode() if error else "a stream gave no frame")
