# SPDX-License-Identifier: LGPL-2.1-or-later
"""Streams: a changing set of sources, on models that stay loaded."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from . import _description, _native
from ._edit import Edits, Objects
from ._errors import Error, PipelineError, PipelineWarning
from ._frame import Frame
from ._pipeline import ORDERLY_EXITS, SIGNAL_INTERVAL, Message, stop_in_the_end

_Edit = Callable[[str, Frame], Objects]


class Streams:
    """Named streams that come and go. Each runs `dlpackurisrc` and then `description`.

    The description's models are loaded here, and stay loaded until the set is closed. Iterating
    yields each frame with its stream's name, until no stream is left.

    `on_end(name, error)` is called after a stream's last frame, with a `PipelineError` if it
    failed; without it, a failure is a `PipelineWarning`. `on_message(name, message)` gets element
    messages. Both run in the thread that takes frames, and may add and remove streams. Every
    method may be called from any thread.

    `edit(name, frame)` is as for `Pipeline`, and runs on each stream's own thread.
    """

    def __init__(
        self,
        description: str = "",
        *,
        on_end: Callable[[str, PipelineError | None], object] | None = None,
        on_message: Callable[[str, Message], object] | None = None,
        edit: _Edit | Mapping[str, _Edit] | None = None,
    ) -> None:
        self._edits = Edits(edit)
        try:
            self._native = _native.Streams.new(os.fsencode(description))
        except (Error, ValueError) as error:
            raise PipelineError(str(error)) from None
        self._edits.connect(self._native.set_edit_function)
        self._on_end = on_end
        self._on_message = on_message
        self._closed = False
        stop_in_the_end(self, self._native.close)

    def add(
        self,
        name: str,
        uri: str | os.PathLike[str],
        settings: Mapping[str, object] | None = None,
        /,
        **source: object,
    ) -> None:
        """Starts a stream. A source that cannot be read is reported as that stream's end.

        Keywords are properties of `dlpackurisrc`. `settings` maps `"element.property"` to a value
        for this stream's copy of a named element.
        """
        pairs = {**(settings or {}), **source}.items()
        texts = [f"{key}={_description.to_text(value)}" for key, value in pairs]
        self._native.add(os.fsencode(name), os.fsencode(uri), [*map(os.fsencode, texts)])

    def remove(self, name: str) -> bool:
        """Stops a stream at once, with no call of `on_end`. False if it had gone already."""
        self._edits.forget(name)
        return self._native.remove(os.fsencode(name))

    def end(self, name: str) -> bool:
        """Ends a stream as if its source had, so that no frame is lost and files are completed."""
        self._edits.check_thread()
        return self._native.end(os.fsencode(name))

    def pause(self, name: str) -> bool:
        self._edits.check_thread()
        return self._native.set_paused(os.fsencode(name), True)

    def resume(self, name: str) -> bool:
        self._edits.check_thread()
        return self._native.set_paused(os.fsencode(name), False)

    def seek(self, name: str, pts_ns: int) -> bool:
        """Goes on with the frame at that time. False if the source cannot, or cannot yet."""
        self._edits.check_thread()
        return self._native.seek(os.fsencode(name), pts_ns)

    def close(self) -> None:
        """Removes all streams and closes the models. Frames that were taken stay valid."""
        self._edits.check_thread()
        self._stop()

    def pull(self, timeout: float | None = None) -> tuple[str, Frame] | None:
        """The next frame and its stream's name, or None once the set is closed.

        It waits even while there is no stream. Raises `TimeoutError` after `timeout` seconds.
        """
        self._edits.check_thread()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while not self._closed:
            remaining = deadline - time.monotonic()
            item = self._native.next(min(remaining, SIGNAL_INTERVAL))
            if item is None and remaining <= 0:
                raise TimeoutError(f"no frame arrived in {timeout} s")
            if item and (found := self._handle(*item)):
                return found
        return None

    def get(self, stream: str, element: str, name: str) -> Any:
        """A property of a stream's element. Its `dlpackurisrc` is called `source`."""
        return self._element(stream, element).get(name)

    def set(self, stream: str, element: str, name: str, value: object) -> None:
        """Raises `ValueError` where the value is wrong, or the property cannot change any more."""
        self._element(stream, element).set(name, _description.to_text(value))

    def stats(self, stream: str, element: str = "source") -> dict[str, Any]:
        return dict(self.get(stream, element, "stats"))

    @property
    def names(self) -> list[str]:
        return sorted(map(os.fsdecode, self._native.names()))

    def __len__(self) -> int:
        return self._native.count()

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __enter__(self) -> Streams:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """Completes what the streams write, unless the block has failed."""
        try:
            if kind in ORDERLY_EXITS:
                self._complete_outputs()
        finally:
            self.close()

    def __iter__(self) -> Streams:
        return self

    def __next__(self) -> tuple[str, Frame]:
        while len(self):
            item = self._native.next(SIGNAL_INTERVAL)
            if item and (found := self._handle(*item)):
                return found
        raise StopIteration

    def _element(self, stream: str, name: str) -> _native.Element:
        if pipeline := self._native.bin(os.fsencode(stream)):
            return pipeline.child(name)
        shown = _native.redact_uris(os.fsencode(stream))
        raise KeyError(f"no stream is called '{shown}'; it may have ended")

    def _stop(self) -> None:
        self._closed = True
        self._native.close()

    def _complete_outputs(self) -> None:
        """`on_end` is not called, since it may add the next stream."""
        self._on_end = None
        ending: frozenset[bytes] = frozenset()
        while names := self._native.names():
            # Another thread may still be adding streams.
            for name in frozenset(names) - ending:
                pipeline = self._native.bin(name)
                if pipeline and pipeline.has_output() and self._native.end(name):
                    self._native.set_paused(name, False)
                else:
                    self._native.remove(name)
            ending = frozenset(names)
            if len(self) and (item := self._native.next(SIGNAL_INTERVAL)):
                self._handle(*item)

    def _handle(
        self,
        stream: bytes,
        sample: _native.Sample | None,
        message: tuple[str, str, str, dict[str, Any]] | None,
        ended: bool,
    ) -> tuple[str, Frame] | None:
        name = os.fsdecode(stream)
        if sample is not None:
            return name, Frame(sample)
        kind, element, text, fields = message or ("", "", "", {})
        error = None
        if ended and message:
            error = self._edits.add_cause(PipelineError(text, element, fields["debug"]), name)
            self._edits.forget(name)
        if ended and self._on_end:
            self._on_end(name, error)
        elif kind == "element" and self._on_message:
            self._on_message(name, Message(text, element, fields))
        elif kind == "error":
            _warn_each_time(f"stream {_native.redact_uris(stream)!r} failed: {text}")
        elif kind == "warning":
            # Python shows a text once, so a remark on the model is not repeated for each stream.
            text = f"{_native.redact_uris(stream)}: {text}" if element == "source" else text
            warning = PipelineWarning(text)
            warning._copy = element, fields["copy"]
            warnings.warn(warning, stacklevel=3)
        return None


def _warn_each_time(text: str) -> None:
    """`warnings.warn` shows a text once, and would hide a stream's second failure."""
    caller = sys._getframe(3)
    module = caller.f_globals.get("__name__")
    warnings.warn_explicit(
        text, PipelineWarning, caller.f_code.co_filename, caller.f_lineno, module
    )
