# SPDX-License-Identifier: LGPL-2.1-or-later
"""Pipeline: runs a description, yields what reaches its appsinks and feeds its appsrcs."""

from __future__ import annotations

import _thread
import atexit
import collections
import dataclasses
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from . import _description, _native
from ._edit import Edits, Objects
from ._errors import PipelineError, PipelineWarning
from ._frame import Frame
from ._source import Source

# Python handles Ctrl-C only between calls into C, so no call waits for longer than this.
SIGNAL_INTERVAL = 0.1
# How a `with` block may end for its files to be completed. Ctrl-C is how cameras are stopped.
ORDERLY_EXITS = (None, KeyboardInterrupt)
_REPORTS_KEPT = 1000

_Edit = Callable[[Frame], Objects]


class _Stoppable(Protocol):
    def _stop(self) -> None: ...


_pipelines: weakref.WeakSet[_Stoppable] = weakref.WeakSet()
# Each is held until an abandoned pipeline has stopped.
_stopping: set[_thread.LockType] = set()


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
    error on the bus is raised as `PipelineError`, after the frames that were finished before it.
    `on_message(message)` gets every element message. Every method may be called from any thread.

    `edit(frame)` runs where the description has `dlpackedit`, on the stream's own thread. It
    changes `frame.objects`, or returns the objects that are to go on. For several such elements,
    give a mapping from their names to functions.
    """

    def __init__(
        self,
        description: str,
        *,
        on_message: Callable[[Message], object] | None = None,
        edit: _Edit | Mapping[str, _Edit] | None = None,
    ) -> None:
        try:
            self._native = _native.Pipeline.parse(description)
        except ValueError as error:
            raise PipelineError(str(error)) from None
        self._bin = self._native.bin()
        elements = self._native.elements()
        self._sinks = [name for name, factory in elements if factory == "appsink"]
        self._sources = {
            name: Source(self._bin.child(name)) for name, factory in elements if factory == "appsrc"
        }
        self._edits = Edits(edit)
        self._edits.connect(self._set_edit_function)
        self._on_message = on_message
        self._has_raised = False

        self._state_lock = threading.RLock()  # Guards the next two.
        self._started = False
        self._closed = False
        self._bus_lock = threading.RLock()  # Guards the rest.
        self._messages: collections.deque[Message] = collections.deque(maxlen=_REPORTS_KEPT)
        self._warnings: collections.deque[str] = collections.deque(maxlen=_REPORTS_KEPT)

        stop_in_the_end(self, self._native.stop)

    def start(self) -> None:
        """Sets the pipeline playing, unless it has been started or closed before."""
        self._edits.check_thread()
        with self._state_lock:
            if self._started or self._closed:
                return
            self._started = True
            try:
                if not self._native.start():
                    self._read_bus()
                    self._raise_error()
            except BaseException:
                self._stop()
                raise

    def close(self) -> None:
        """Stops at once. Frames and tensors that were taken stay valid."""
        self._edits.check_thread()
        self._stop()
        self._read_bus()

    def __enter__(self) -> Pipeline:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """Completes what the pipeline writes, unless the block has failed."""
        try:
            if kind in ORDERLY_EXITS and not self._has_raised and self._bin.has_output():
                self._native.end()
                self.wait()
        finally:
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
        for has_ended in self._attempts(timeout):
            if taken := self._native.take_sample():
                return Frame(*taken)
            if has_ended:
                self._raise_error()
                return None
        raise TimeoutError(f"no frame arrived in {timeout} s")

    def wait(self, timeout: float | None = None) -> None:
        """Runs to the end of the stream, and discards whatever reaches an appsink."""
        for has_ended in self._attempts(timeout):
            if has_ended:
                self._raise_error()
                return
            for _ in range(self._native.count_queued()):
                self._native.take_sample()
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

        Once the pipeline has failed, `item` is dropped. The error is raised here only when no
        finished frame is left to pull.
        """
        appsrc = self._source(source)
        sample = appsrc.make_sample(item, format, pts_ns)
        for has_ended in self._attempts(None):
            if has_ended:
                self._raise_error()
                break
            if self._native.error():
                if not appsrc.blocks and self._native.count_queued():
                    return
            elif not appsrc.must_wait():
                break
        if self._closed or not appsrc.push(sample):
            raise ValueError("cannot push after the stream has ended or the pipeline is closed")

    def end(self, source: str | None = None) -> None:
        """Says that nothing more will be pushed: to any appsrc, or to the one called `source`."""
        appsrcs = self._sources.values() if self._sources and not source else [self._source(source)]
        self.start()
        for appsrc in appsrcs:
            appsrc.end()

    def seek(self, pts_ns: int) -> bool:
        """Goes on with the frame that is shown at that time. False if the source cannot seek."""
        if pts_ns < 0:
            raise ValueError("pts_ns must not be negative")
        self.start()
        return self._native.seek(pts_ns)

    def get(self, element: str, name: str) -> Any:
        """A property of the element that has `name=element`. A structure comes as a dict."""
        return self._bin.child(element).get(name)

    def set(self, element: str, name: str, value: object) -> None:
        """Raises `ValueError` where the value is wrong, or the property cannot change any more."""
        self._bin.child(element).set(name, _description.to_text(value))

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
            self._native.stop()

    def _set_edit_function(self, wanted: str | None, function: _native._EditFunction) -> None:
        editors = [name for name, factory in self._native.elements() if factory == "dlpackedit"]
        if not (names := [name for name in editors if wanted in (None, name)]):
            words = "dlpackedit" if wanted is None else f"dlpackedit name={wanted}"
            raise ValueError(f"the description has no `{words}`; put one where edit is to run")
        for name in names:
            self._bin.child(name).set_edit_function(function)

    def _source(self, name: str | None) -> Source:
        if not self._sources:
            raise ValueError("the description has no appsrc; begin it with one")
        if name is None and len(self._sources) == 1:
            (name,) = self._sources
        if name is None or name not in self._sources:
            raise ValueError(f"pass source= with one of {list(self._sources)}")
        return self._sources[name]

    def _attempts(self, timeout: float | None) -> Iterator[bool]:
        """Yields whether the pipeline has ended: at once, and whenever something may have happened.

        It stops when the time is up.
        """
        self.start()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        # Nothing is missed: any activity at all since the pipeline was made ends the first wait.
        cookie = 0
        while True:
            # The end is read first, so that no message can slip in between the last look and it.
            has_ended = self._native.has_ended()
            self._read_bus()
            yield has_ended
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return
            cookie = self._native.wait(cookie, min(remaining, SIGNAL_INTERVAL))

    def _read_bus(self) -> None:
        with self._bus_lock:
            while message := self._native.take_message():
                kind, element, text, fields = message
                if kind == "warning":
                    self._warnings.append(text)
                    warnings.warn(f"{element}: {text}", PipelineWarning, stacklevel=2)
                else:
                    self._messages.append(Message(text, element, fields))
                    if self._on_message:
                        self._on_message(self._messages[-1])

    def _raise_error(self) -> None:
        if error := self._native.error():
            _, element, text, fields = error
            self._has_raised = True
            raise self._edits.add_cause(PipelineError(text, element, fields["debug"]))


def stop_in_the_end(owner: _Stoppable, stop: Callable[[], object]) -> None:
    """Stops `owner` at exit, or calls `stop`, which must not refer to it, when it is collected."""
    _pipelines.add(owner)
    weakref.finalize(owner, _stop_abandoned, stop).atexit = False


def _stop_abandoned(stop: Callable[[], object]) -> None:
    # The collector can run inside a Python model, on a thread that stopping would wait for.
    if threading.get_ident() == threading.main_thread().ident:
        stop()
        return
    done = _thread.allocate_lock()

    def run() -> None:
        try:
            stop()
        finally:
            _stopping.discard(done)
            done.release()

    done.acquire()
    _stopping.add(done)
    # It can also run while `threading` holds a lock that `Thread.start` would wait for.
    _thread.start_new_thread(run, ())


def _shut_down(importer: int) -> None:
    # A forked child has the pipelines, but none of their threads.
    if os.getpid() != importer:
        return
    try:
        for pipeline in list(_pipelines):
            pipeline._stop()
        for done in list(_stopping):
            done.acquire()
    finally:
        _native.shut_down()


atexit.register(_shut_down, os.getpid())
