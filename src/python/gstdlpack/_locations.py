# SPDX-License-Identifier: LGPL-2.1-or-later
"""What `open` and `Video` take for a source: a path, a URI, a binary file object or memory."""

from __future__ import annotations

import io
import os
import re
import threading
import weakref
from collections.abc import Iterable
from typing import IO, Any, TypeAlias

Location: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes] | memoryview"

_URI = re.compile(rb"[a-z][a-z0-9+.-]*://|file:/", re.I)

# One file object can be several sources at once. Each holds its lock between a seek and a read.
_locks: weakref.WeakValueDictionary[int, threading.Lock] = weakref.WeakValueDictionary()


class Bytes:
    """A file object or memory as the extension reads it, with a position of its own."""

    def __init__(self, source: IO[bytes] | memoryview) -> None:
        if isinstance(source, io.TextIOBase):
            raise TypeError("a source is open as text; open it with 'rb'")
        if isinstance(source, memoryview) and not source.c_contiguous:
            raise ValueError("a memoryview must be contiguous; pass memoryview(bytes(view))")
        self._source = source.cast("B") if isinstance(source, memoryview) else source
        self._lock = _locks.setdefault(id(source), threading.Lock())
        self._position = 0
        self.was_interrupted = False  # The extension sets it for Ctrl-C in a read or a seek.
        seekable = getattr(source, "seekable", lambda: hasattr(source, "seek"))
        self.can_seek = isinstance(source, memoryview) or bool(seekable())

    def read(self, size: int) -> bytes:
        if isinstance(self._source, memoryview):
            data = bytes(self._source[self._position : self._position + size])
        else:
            with self._lock:
                if self.can_seek:
                    self._source.seek(self._position)
                data = bytes(self._source.read(size))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int) -> int:
        self._position = offset + (self._measure() if whence == os.SEEK_END else 0)
        return self._position

    def _measure(self) -> int:
        if isinstance(self._source, memoryview):
            return len(self._source)
        with self._lock:
            self._source.seek(0, os.SEEK_END)
            return self._source.tell()


def _is_one(source: object) -> bool:
    return isinstance(source, str | bytes | os.PathLike | memoryview) or hasattr(source, "read")


def list_sources(sources: Any) -> list[Location]:
    is_many = isinstance(sources, Iterable) and not isinstance(sources, bytearray)
    return list(sources) if is_many and not _is_one(sources) else [sources]


def encode(source: Any) -> tuple[bytes, Bytes | None]:
    """The location for the library, or a name for messages and the bytes to read."""
    if not _is_one(source):
        raise TypeError(
            f"a source cannot be {type(source).__name__}; give a path, a URI, a binary file object"
            " or a memoryview"
        )
    if not isinstance(source, str | bytes | os.PathLike):
        name = getattr(source, "name", None)
        name = name if isinstance(name, str | bytes) and name else f"<{type(source).__name__}>"
        return os.fsencode(name), Bytes(source)
    encoded = os.fsencode(source)
    if not encoded or b"\0" in encoded:
        raise ValueError(
            "a source is empty or has a null byte; give a path or a URI, or a file's content as"
            " memoryview(content)"
        )
    if os.path.isabs(encoded) or (_URI.match(encoded) and not isinstance(source, os.PathLike)):
        return encoded, None
    # The file may be opened much later, when the working directory is another.
    return os.path.join(os.getcwdb(), encoded), None
