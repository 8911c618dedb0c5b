# SPDX-License-Identifier: LGPL-2.1-or-later
"""The command's JSON lines: which of them go out, what they gain, and where they go."""

from __future__ import annotations

import datetime
import json
import re
import select
import time
from collections.abc import Iterator

from . import _native
from ._errors import Error
from ._outputs import write_all
from ._parts import Job
from ._snapshots import Snapshots

_SILENCE = 1
# In a name or a label, a quotation mark has a backslash before it.
_EVENTS, _NO_OBJECTS = b',"events":[', b',"objects":[]'
_DROPPED = re.compile(rb'(?:,"dropped":(\d+))?(?=,"width":)')


def _encode(fields: object) -> bytes:
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace") + b"\n"


class Lines:
    def __init__(
        self, publisher: _native.Publisher | None, snapshots: Snapshots | None, tells_states: bool
    ) -> None:
        self.descriptor: int | None = None
        self.publisher = publisher
        self.error: OSError | Error | None = None
        """Why no more of them can go out, or why some have not arrived."""
        self.is_behind = False
        """The broker's queue is full, so files must wait."""
        self.n_unsaved = 0
        """The snapshots that could not be saved."""
        self._snapshots, self._tells_states = snapshots, tells_states
        self._written = time.monotonic()
        self._published: set[str] = set()
        self._is_saving = True
        self._warnings: list[str] = []

    def close(self) -> None:
        self.publisher = None

    def finish(self, job: Job) -> None:
        """A later line of that name begins a new `run`."""
        if self.publisher:
            self._published.discard(job.input.name)
            self.publisher.remove(job.input.name.encode())

    def take(self, job: Job, line: bytes) -> None:
        """It leaves lines out as dlpackjson's `only` would, which cannot do so here: parts,
        progress and metrics all count the frames by their lines.
        """
        if job.only != "all":
            if _EVENTS not in line and (job.only == "events" or _NO_OBJECTS in line):
                job.n_left_out += 1
                job.n_untold_drops += _count_drops(line)
                return
            if job.n_untold_drops:
                told = b',"dropped":%d' % (job.n_untold_drops + _count_drops(line))
                line, job.n_untold_drops = _DROPPED.sub(told, line, 1), 0
        if job.snapshot:
            line = self._add_snapshot(job, line)
        self.write(job, line)

    def _add_snapshot(self, job: Job, line: bytes) -> bytes:
        assert self._snapshots and job.snapshot
        picture, job.snapshot, fields = job.snapshot, None, json.loads(line)
        try:
            path = self._snapshots.save(
                job.input.name, fields["frame"], fields.get("time"), picture
            )
        except OSError as error:
            if self._is_saving:
                self._warnings.append(f"Cannot save a snapshot: {error.strerror}. Events go on.")
            self.n_unsaved, self._is_saving = self.n_unsaved + 1, False
            return line
        self._is_saving = True
        for event in fields.get("events", ()):
            event["snapshot"] = str(path)
        return _encode(fields)

    def tell_state(self, job: Job, is_up: bool, reason: str, time_ns: int) -> None:
        """A camera's line that is of no frame."""
        if not self._tells_states:
            return
        when = datetime.datetime.fromtimestamp(time_ns / 1e9, datetime.timezone.utc)
        text = when.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        event = {"type": "up"} if is_up else {"type": "down", "reason": reason}
        head = {"stream": job.input.name, "time": text}
        self.write(job, _encode(head | {"objects": [], "events": [event]}))

    def write(self, job: Job, line: bytes) -> None:
        if self.error:
            return
        try:
            if self.publisher:
                if job.input.name not in self._published:
                    self._published.add(job.input.name)
                    self.publisher.add(job.input.name.encode())
                has_room = self.publisher.publish(job.input.name.encode(), line, job.is_live)
                self.is_behind |= not has_room
            elif self.descriptor is not None:
                write_all(self.descriptor, line)
        except (Error, OSError) as error:
            self.error = error
        self._written = time.monotonic()

    def look(self) -> None:
        """While there is nothing to write, no failure would tell that the reader has gone."""
        if self.publisher and not self.error:
            try:
                self.is_behind = not self.publisher.wait_for_room(0) and self.is_behind
            except Error as error:
                self.error = error
        if self.descriptor is None or self.error or time.monotonic() - self._written < _SILENCE:
            return
        poll = select.poll()
        poll.register(self.descriptor, select.POLLERR | select.POLLHUP)
        if poll.poll(0):
            self.error = BrokenPipeError()

    def flush(self, seconds: float) -> bool:
        """Whether there is nothing more to wait for."""
        try:
            return not self.publisher or self.publisher.flush(seconds)
        except Error as error:
            self.error = error
            return True

    def count(self) -> dict[str, float]:
        """For the metrics."""
        figures: dict[str, float] = (
            {"unsaved_snapshots_total": self.n_unsaved} if self._snapshots else {}
        )
        if self.publisher:
            stats = self.publisher.stats()
            figures["broker_connected"] = stats["connected"]
            figures["broker_queued_messages"] = stats["queued"]
            figures["broker_delivered_messages_total"] = stats["delivered"]
            figures["broker_lost_messages_total"] = stats["dropped"] + stats["refused"]
        return figures

    def pop_warnings(self) -> Iterator[str]:
        while self._warnings:
            yield self._warnings.pop(0)
        while self.publisher and (warning := self.publisher.pop_warning()):
            yield warning


def _count_drops(line: bytes) -> int:
    found = _DROPPED.search(line) if b',"dropped":' in line else None
    return int(found[1] or 0) if found else 0
