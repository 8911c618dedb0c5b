# SPDX-License-Identifier: LGPL-2.1-or-later
"""Pipeline: runs a description, yields what reaches its appsinks and feeds its appsrcs."""

from __future__ import annotations

import atexit
import collections
import dataclasses
import functools
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from . import _description, _native
from ._errors import Error, PipelineError, PipelineWarning
from ._frame import Frame
from ._source import Source

# Python handles Ctrl-C only between calls into C, so no call waits for longer than this.
SIGNAL_INTERVAL = 0.1
_REPORTS_KEPT = 1000


class _Stoppable(Protocol):
    def _stop(self) -> None: ...


_pipelines: weakref.WeakSet[_Stoppable] = weakref.WeakSet()


@dataclasses.dataclass(frozen=True)
class Message:
    """An element message, such as `dlpack-description` or `dlpack-stats`."""

    name: str
    element: str
    fields: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]


class Pipeline:
    """A pipeline, described as for gst-launch-1.0. It starts on `with`, or on its first use.

    Iterating yields a `Frame` for each buffer that reaches an appsink, until the stream ends. An
    error on the bus is raised as `PipelineError`. Every method may be called from any thread.
    """

    def __init__(self, description: str) -> None:
        try:
            self._native = _native.parse(_description.with_defaults(description))
        except Error as error:
            raise PipelineError(f"the description is wrong: {error}") from None
        sources, self._sinks = self._native.ends()
        self._sources = {name: Source(self._native.element(name)) for name in sources}

        self._state_lock = threading.RLock()  # Guards the next two.
        self._started = False
        self._closed = False
        self._bus_lock = threading.RLock()  # Guards the rest.
        self._ended = False
        self._error: tuple[str, str | None, str | None] | None = None
        self._before_error: collections.deque[Frame] = collections.deque()
        self._messages: collections.deque[Message] = collections.deque(maxlen=_REPORTS_KEPT)
        self._warnings: collections.deque[str] = collections.deque(maxlen=_REPORTS_KEPT)

        stop_in_the_end(self, functools.partial(self._native.set_playing, False))

    def start(self) -> None:
        """Sets the pipeline playing, unless it has been started or closed before."""
        with self._state_lock:
            if self._started or self._closed:
                return
            self._started = True
            try:
                if not self._native.set_playing(True):
                    self._read_bus()
                    self._error = self._error or ("the pipeline could not start", None, None)
                    self._raise_error()
            except BaseException:
                self._stop()
                raise

    def close(self) -> None:
        """Stops at once. Frames and tensors that were taken stay valid."""
        self._stop()
        self._read_bus()

    def __enter__(self) -> Pipeline:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Pipeline:
        return self

    def __next__(self) -> Frame:
        frame = self.pull()
        if frame is None:
            raise StopIteration
        return frame

    def pull(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None at the end. Raises `TimeoutError` after `timeout` seconds."""
        if not self._sinks:
            raise ValueError("the description has no appsink; end it in one, or call .wait()")
        for _ in self._attempts(timeout):
            # What ended the stream is read first, so that no frame can slip in after the last look.
            with self._bus_lock:
                ended = self._ended or self._closed
                if self._before_error:
                    return self._before_error.popleft()
                self._raise_error()
            frame = self._take()
            if frame is not None or ended:
                return frame
        raise TimeoutError(f"no frame arrived in {timeout} s")

    def wait(self, timeout: float | None = None) -> None:
        """Runs to the end of the stream, and discards whatever reaches an appsink."""
        for _ in self._attempts(timeout):
            self._raise_error()
            # Read first, because frames can still be queued when the bus has EOS.
            ended = self._ended or self._closed
            for _ in self._queued():
                self._take()
            if ended:
                return
        raise TimeoutError(f"the stream did not end in {timeout} s")

    def push(
        self,
        item: Any,
        *,
        format: str | None = None,
        pts_ns: int | None = None,
        source: str | None = None,
    ) -> None:
        """Feeds the appsrc, or the one called `source`, with no copy.

        `item` is a `Frame`; or any array of pixels, in the video `format`; or a mapping of names
        to arrays, which travel with no video. Do not write to an array while the pipeline has it.
        """
        appsrc = self._source(source)
        sample = appsrc.make_sample(item, format, pts_ns)
        for _ in self._attempts(None):
            self._raise_error()
            if self._ended or self._closed or not appsrc.must_wait():
                break
        if self._closed or not appsrc.push(sample):
            raise ValueError("cannot push after the stream has ended or the pipeline is closed")

    def end(self, source: str | None = None) -> None:
        """Says that nothing more will be pushed: to any appsrc, or to the one called `source`."""
        appsrcs = self._sources.values() if self._sources and not source else [self._source(source)]
        self.start()
        for appsrc in appsrcs:
            appsrc.end()

    def get(self, element: str, name: str) -> Any:
        """A property of the element that has `name=element`. A structure comes as a dict."""
        return self._native.element(element).get(name)

    def set(self, element: str, name: str, value: object) -> None:
        self._native.element(element).set(name, _description.to_text(value))

    def stats(self, element: str) -> dict[str, Any]:
        """The element's `stats`: frames, drops, batches, latency and copies."""
        return dict(self.get(element, "stats"))

    @property
    def messages(self) -> list[Message]:
        """The element messages so far, up to the latest thousand."""
        with self._bus_lock:
            self._read_bus()
            return list(self._messages)

    @property
    def warnings(self) -> list[str]:
        """The text of the warnings so far, each of which is also a `PipelineWarning`."""
        with self._bus_lock:
            self._read_bus()
            return list(self._warnings)

    def _stop(self) -> None:
        with self._state_lock:
            self._closed = True
            self._native.set_playing(False)
        self._before_error.clear()

    def _source(self, name: str | None) -> Source:
        if not self._sources:
            raise ValueError("the description has no appsrc; begin it with one")
        if name is None and len(self._sources) == 1:
            (name,) = self._sources
        if name is None or name not in self._sources:
            raise ValueError(f"pass source= with one of {list(self._sources)}")
        return self._sources[name]

    def _attempts(self, timeout: float | None) -> Iterator[None]:
        """Yields at once, and again whenever something may have happened, until the time is up."""
        self.start()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        # Nothing is missed: any activity at all since the pipeline was made ends the first wait.
        seen = 0
        while True:
            self._read_bus()
            yield
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return
            seen = self._native.wait(seen, min(remaining, SIGNAL_INTERVAL))

    def _take(self) -> Frame | None:
        taken = self._native.take_sample()
        return Frame(taken[0], self._sinks[taken[1]]) if taken else None

    def _queued(self) -> range:
        return range(sum(self.get(sink, "current-level-buffers") for sink in self._sinks))

    def _read_bus(self) -> None:
        with self._bus_lock:
            while message := self._native.take_message():
                kind, element, text, fields = message
                if kind == "eos":
                    self._ended = True
                elif kind == "element":
                    self._messages.append(Message(text, element, fields))
                elif kind == "warning":
                    self._warnings.append(text)
                    warnings.warn(f"{element}: {text}", PipelineWarning, stacklevel=2)
                elif kind == "error" and not self._error and not self._closed:
                    self._error = (text, element, fields["debug"])
                    self._before_error.extend(filter(None, (self._take() for _ in self._queued())))

    def _raise_error(self) -> None:
        if self._error:
            raise PipelineError(*self._error)


def stop_in_the_end(owner: _Stoppable, stop: Callable[[], object]) -> None:
    """Stops `owner` at exit, or calls `stop`, which must not refer to it, when it is collected."""
    _pipelines.add(owner)
    weakref.finalize(owner, _stop_abandoned, stop).atexit = False


def _stop_abandoned(stop: Callable[[], object]) -> None:
    # The collector can run inside a Python model, on a thread that stopping would wait for.
    if threading.current_thread() is threading.main_thread():
        stop()
    else:
        threading.Thread(target=stop, daemon=False).start()


def _shut_down(importer: int) -> None:
    # A forked child has the pipelines, but none of their threads.
    if os.getpid() != importer:
        return
    try:
        for pipeline in list(_pipelines):
            pipeline._stop()
    finally:
        _native.shut_down()


atexit.register(_shut_down, os.getpid())
