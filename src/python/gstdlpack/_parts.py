# SPDX-License-Identifier: LGPL-2.1-or-later
"""Reading one input as several streams, or from its middle, with the lines of reading through.

A part's lines wait until it has ended with no error and with the frames that the index promised.
After any other end, what a decoder gives depends on where it began. So the rest of the file is then
one stream, which begins at a cut that is known to be good and passes over the lines already given.
"""

from __future__ import annotations

import collections
import dataclasses
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ._description import quote
from ._errors import PipelineWarning
from ._frame import Frame
from ._inputs import Input
from ._pipeline import Pipeline
from ._settings import Settings

# How a frame's line begins, unlike one that has only events.
FRAME_LINE = re.compile(
    rb'\{"stream":("(?:[^"\\]|\\.)*"),"frame":\d+,"pts_ns":(\d+|null)(,"time")?'
)

_MOST_PARTS = 32
_MOST_BYTES_IN_MEMORY = 4 << 20
# Results that wait for a tracker cannot go to a file.
_MOST_RESULTS_IN_PART = 2000
# Waiting for each line of a tracker would leave the two threads taking turns.
_MOST_UNDER_WAY = 32
_SELECTING = ("start", "end", "max-fps", "keyframes-only", "video-track", "every")


@dataclasses.dataclass(slots=True)
class Job:
    """An input to read. It may have had its first `frames`, up to `pts_ns`, in an earlier run."""

    input: Input
    index: int
    frames: int = 0
    pts_ns: int = 0
    may_skip: bool = True
    """Whether those frames need not be decoded again."""
    settings: Settings | None = None
    """Where they are not those of the run."""
    only: str = "all"
    """As on dlpackjson."""
    n_left_out: int = 0
    n_untold_drops: int = 0
    """The frames whose lines `only` has left out, and the drops that those lines told of."""
    snapshot: bytes | None = None
    """The picture for the next line."""
    progress: float = 0
    """From 0 to 1, where the input's duration is known."""
    is_live: bool = False
    is_up: bool | None = None
    is_stalled: bool = False
    """The camera sends frames, and none has had a result for a long time."""
    was_stopped: bool = False
    withdrawal: str | None = None
    """Why a reload has ended it: `removed` or `restarted`."""
    is_over: bool = False
    error: str | None = None
    failed_element: str | None = None
    drops: dict[str, int] = dataclasses.field(default_factory=dict)
    """The frames that each element has dropped under load."""
    on_damage: Callable[[Job], None] | None = None
    """Called when a decoder meets damage, before the line of that frame."""
    on_state: Callable[[Job, str, str, int | None], None] | None = None
    """Called with a camera's new state, the reason, and any Unix time of it in nanoseconds."""


class Cut(NamedTuple):
    """As dlpackcutsrc gives it."""

    n_before: int = 0
    pts_ns: int = 0
    number: int = 0

    @property
    def is_end(self) -> bool:
        return self.number < 0


class Part:
    """One stream. With no `end` it goes on as far as the input does."""

    def __init__(self, number: int, start: Cut, end: Cut | None, waits: bool) -> None:
        self.number, self.start, self.end, self.waits = number, start, end, waits
        self.place = start.n_before
        """That of its next frame, among all of the input's."""
        self.has_ended = self.is_dropped = False
        self.error: str | None = None
        self.results: list[Frame] = []
        self._lines = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115

    @property
    def times(self) -> dict[str, object]:
        """For dlpackurisrc."""
        times: dict[str, object] = {"start": self.start.pts_ns / 1e9} if self.start.n_before else {}
        return times | ({"end": self.end.pts_ns / 1e9} if self.end and not self.end.is_end else {})

    def keep(self, line: bytes, pts_ns: int) -> None:
        self._lines.write(b"%d %b" % (pts_ns, line))

    def read_lines(self) -> Iterator[tuple[bytes, int]]:
        self._lines.seek(0)
        for kept in self._lines:
            pts_ns, _, line = kept.partition(b" ")
            yield line, int(pts_ns)

    def drop(self) -> None:
        self.is_dropped = True
        self.results = []
        self._lines.close()


class Tracker:
    """Turns what dlpackresults gives into lines, for all the parts of a file in their order."""

    def __init__(self, description: str, name: str) -> None:
        lines = f"dlpackjson stream-name={quote(name)}"
        self._pipeline = Pipeline(
            f"appsrc block=false ! {description} ! {lines} ! appsink sync=false"
        )
        self._n_under_way = 0

    def push(self, results: Frame) -> Iterator[bytes]:
        """Yields earlier frames' lines."""
        self._pipeline.push(results, pts_ns=results.pts_ns)
        self._n_under_way += 1
        return self.drain(_MOST_UNDER_WAY)

    def drain(self, n_left: int = 0) -> Iterator[bytes]:
        while self._n_under_way > n_left and (line := self._pipeline.pull()) is not None:
            self._n_under_way -= 1
            yield line.data

    def close(self) -> None:
        self._pipeline.close()


class Splitter:
    """Says which streams to open for a job, and gives their lines to `give` in order.

    `selection` has the properties that choose frames. With a `tracker`, the streams give results
    in place of lines.
    """

    def __init__(
        self,
        job: Job,
        selection: Mapping[str, object],
        give: Callable[[Job, bytes], None],
        splits: bool,
        tracker: Tracker | None,
    ) -> None:
        self.job = job
        self.is_over = False
        self.is_waiting = False
        """It would open a stream, if the index had got far enough."""
        self._give, self._splits, self._tracker = give, splits, tracker
        self._parts: collections.deque[Part] = collections.deque()
        self._n_parts = 0
        self._n_earlier = self._n_lines = job.frames
        self._first: Cut | None = None
        # Where the next part begins, and where the last good one did. None after the last part.
        self._next: Cut | None = Cut()
        self._good = Cut()
        self._cuts = self._open_cuts(selection)

    def _open_cuts(self, selection: Mapping[str, object]) -> Pipeline | None:
        source, starts_late = self.job.input, float(str(selection.get("start", 0))) > 0
        is_pipe = source.path and source.path.exists() and not source.is_file
        if is_pipe and starts_late:
            text = (
                f"'{source.name}' can be read only once, so its lines count frames from the first."
            )
            warnings.warn(text, PipelineWarning, stacklevel=1)
        skips = self.job.frames > 0 and self.job.may_skip and source.is_file
        if is_pipe or not (self._splits or starts_late or skips):
            return None
        stated = [f"{name}={quote(selection[name])}" for name in _SELECTING if name in selection]
        return Pipeline(
            f"dlpackcutsrc uri={quote(source.uri)} {' '.join(stated)} ! appsink sync=false"
        )

    @property
    def n_open(self) -> int:
        return sum(not part.has_ended for part in self._parts)

    def _close_cuts(self) -> None:
        if self._cuts:
            self._cuts.close()
        self._cuts = None

    def _pull_cut(self) -> Cut | None:
        """None after the last. Raises `TimeoutError` where it is not known yet."""
        told = self._cuts.pull(0) if self._cuts else None
        return None if told is None else Cut(*map(int, told.data.split()))

    def _find_end(self) -> Cut | None:
        """That of the next part. On the way it passes the cuts that an earlier run has passed."""
        job = self.job
        if self._first is None:
            self._first = self._pull_cut() or Cut()
        while self._splits or (job.may_skip and self._n_earlier > self._good.n_before + 1):
            cut = self._pull_cut()
            if not cut or cut.is_end or cut.n_before >= self._n_earlier:
                return cut
            if job.may_skip:
                self._next = self._good = cut
        return None

    def make_part(self) -> Part | None:
        """The next stream to open, if there is one yet."""
        self.is_waiting = False
        if self.is_over or not self._next or len(self._parts) >= _MOST_PARTS:
            return None
        try:
            end = self._find_end()
        except TimeoutError:
            self.is_waiting = True
            return None
        start, is_first = self._next, self._n_parts == 0
        if is_first and end and end.is_end and end[:2] == (self.job.frames, self.job.pts_ns):
            self.is_over = self.job.may_skip
        is_long = end and self._tracker and end.n_before - start.n_before > _MOST_RESULTS_IN_PART
        if not self._splits or is_long or (is_first and end and end.is_end):
            end = None
        if not end:
            self._splits = False
            self._close_cuts()
        if self.is_over or (not end and self._parts):
            return None
        self._parts.append(
            Part(self._n_parts, start if end else self._good, end, bool(end) and not is_first)
        )
        self._next = end if end and not end.is_end else None
        self._n_parts += 1
        return self._parts[-1]

    def take(self, part: Part, frame: Frame) -> None:
        job, place, pts_ns = self.job, part.place, frame.pts_ns or 0
        part.place += 1
        if part.waits and self._tracker:
            part.results.append(frame)
        elif part.waits:
            part.keep(frame.data, pts_ns)
        elif place >= job.frames:
            self._pass_on(frame if self._tracker else frame.data, pts_ns)
        elif place == job.frames - 1 and pts_ns != job.pts_ns:
            self._disagree(part)

    def _pass_on(self, item: Frame | bytes, pts_ns: int) -> None:
        self.job.frames, self.job.pts_ns = self.job.frames + 1, pts_ns
        if isinstance(item, bytes):
            self._write(item)
        elif self._tracker:
            for line in self._tracker.push(item):
                self._write(line)

    def _write(self, line: bytes) -> None:
        """Each stream counts from 0. In a name, a quotation mark has a backslash before it."""
        if self._first and (self._first.number or self._n_parts > 1 or self._n_earlier):
            head, key, rest = line.partition(b',"frame":')
            number = self._first.number + self._n_lines
            line = b"%b%b%d%b" % (head, key, number, rest[rest.index(b",") :])
        self._n_lines += 1
        self._give(self.job, line)

    def _read_the_rest(self) -> None:
        while self._parts:
            self._parts.pop().drop()
        self._splits, self._next = False, self._good
        self._close_cuts()

    def _disagree(self, part: Part) -> None:
        """The lines that were given are not this part's. Frames may have been lost before it."""
        if part.start.n_before == 0:
            raise ValueError(
                f"The lines that there are of '{self.job.input.name}' do not fit its frames. It has"
                " changed, or the options have. Give --overwrite in place of --resume."
            )
        self._good = Cut()
        self._read_the_rest()

    def end(self, part: Part, error: str | None) -> None:
        part.has_ended, part.error = True, error
        while self._parts and self._parts[0].has_ended:
            self._conclude(self._parts.popleft())
        for line in self._tracker.drain() if self._tracker else ():
            self._write(line)

    def _conclude(self, part: Part) -> None:
        job = self.job
        if job.was_stopped or (not part.end and (part.error or part.place >= job.frames)):
            job.error, self.is_over = part.error, True
        elif not part.end:
            self._disagree(part)
        elif part.error or part.place != part.end.n_before:
            self._read_the_rest()
        else:
            for line, pts_ns in part.read_lines():
                self._pass_on(line, pts_ns)
            for results in part.results:
                self._pass_on(results, results.pts_ns or 0)
            self._good, self.is_over = part.start, part.end.is_end
        part.drop()

    def stop(self) -> None:
        """Only a part whose lines do not wait has any more to give."""
        self.job.was_stopped, self._next = True, None
        while self._parts and self._parts[-1].waits:
            self._parts.pop().drop()
        self.is_over = not self._parts

    def close(self) -> None:
        self._read_the_rest()
        if self._tracker:
            self._tracker.close()
