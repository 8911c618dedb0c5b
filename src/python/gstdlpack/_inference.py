# SPDX-License-Identifier: LGPL-2.1-or-later
"""Models over a list of inputs, several at a time. The command and Ray's workers use it."""

from __future__ import annotations

import dataclasses
import functools
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from . import _cascade, _native
from ._errors import Error, PipelineError
from ._frame import Frame
from ._lateness import Lateness
from ._parts import FRAME_LINE, Job, Part, Splitter, Tracker
from ._pipeline import Message
from ._settings import Settings, describe, name_model
from ._stall import Stall
from ._streams import Streams

_LARGEST_COUNT = (1 << 31) - 1
_TICK, _TICK_WHILE_INDEXING = 0.1, 0.005
_DROPPERS = ("source", "dlpackinfer")
_STALLED = "sends frames, but none gets a result. Check that the model returns."
_ABANDONED = (
    "was left with frames under way, since none gets a result. Check that the model returns."
)


class Listener(Protocol):
    def begin(self, job: Job) -> Mapping[str, object]:
        """Returns settings for the job's elements. An `OSError` is the job's failure."""

    def take(self, job: Job, line: bytes) -> None: ...
    def take_exits(self, job: Job, line: bytes) -> None:
        """A line of dlpackzones' events that is of no frame."""

    def finish(self, job: Job) -> None: ...
    def tick(self, jobs: Iterable[Job]) -> None:
        """About ten times a second, with the jobs that are open."""


@dataclasses.dataclass(eq=False)
class _OpenJob:
    job: Job
    settings: Settings
    stream_settings: Mapping[str, object]
    splitter: Splitter
    scheduler: _native.Scheduler
    position: int
    lateness: Lateness | None
    stall: Stall

    def update_scheduler(self) -> bool:
        """Returns whether it may open another part."""
        return self.scheduler.update(self.position, self.splitter.n_open, self.job.is_live)


class Inference:
    """Loads the models and keeps them until `close`.

    `ending` leads from their results to JSON lines, and to the JPEG pictures of snapshots.
    """

    def __init__(
        self,
        settings: Settings,
        max_open: int | None = None,
        ending: str = "dlpackjson",
        may_split: bool = True,
    ) -> None:
        self.settings = settings
        with _cascade.blaming(settings):
            loaded = self._for_lines = self._make_streams(f"{settings.describe()} ! {ending}")
        try:
            models = _cascade.examine(settings)
            # Only a model that is loaded tells what kind it is.
            if self.tracks and (behind := _cascade.find_behind_tracker(models)):
                self._for_lines = self._make_streams(f"{settings.describe(behind)} ! {ending}")
                loaded.close()
        except BaseException:
            self.close()
            raise
        self._streams = self._for_lines
        self.finds_boxes = any(each.finds_boxes for each in models)
        self._every = models[0].get_number("every")
        self._looks_back = _cascade.looks_back(models)
        self._on_gpu = models[0].settled["device"] != "cpu"
        self._max_open = min(max_open or 0, _LARGEST_COUNT)
        self._has_snapshots = "dlpackeventframes" in ending
        # A software decoder has threads of its own, and an encoder needs the frames in order.
        self._may_split = may_split and ending == "dlpackjson" and (bool(max_open) or self._on_gpu)
        # A tracker that follows the parts gets results alone, with no frame and no orientation.
        needs_frames = self.tracks and (len(models) > 1 or settings.zones is not None)
        self._may_split &= not (self._looks_back or needs_frames)
        # The lists that still have jobs to open.
        self._lists: list[tuple[_native.Scheduler, Sequence[Job]]] = []
        self._jobs: list[_OpenJob] = []
        self._open: dict[str, tuple[_OpenJob, Part]] = {}
        self._n_results = 0
        self._holds_files = False
        self._paused: set[str] = set()
        self._listener: Listener

    @property
    def tracks(self) -> bool:
        return self.settings.tracker is not None

    def _make_streams(self, description: str) -> Streams:
        return Streams(description, on_end=self._on_end, on_message=self._on_message)

    def close(self) -> None:
        self._for_lines.close()

    def run(self, jobs: Sequence[Job], listener: Listener) -> None:
        """Returns when every job has ended. If `listener` raises, the jobs are dropped."""
        self._listener, self._lists = listener, []
        self.add(jobs)
        if self.tracks and all(self._is_worth_splitting(job, self._lists[0][0]) for job in jobs):
            self._streams = self._make_streams(self.settings.describe_results())
        try:
            while True:
                self._look_at_sources()
                self._look_for_stalls()
                listener.tick([each.job for each in self._jobs])
                self._open_more()
                if not self._jobs:
                    break
                is_indexing = any(each.splitter.is_waiting for each in self._jobs)
                self._deliver(time.monotonic() + (_TICK_WHILE_INDEXING if is_indexing else _TICK))
        finally:
            for each in [*self._jobs]:
                self._drop(each)
            if self._streams is not self._for_lines:
                self._streams.close()
                self._streams = self._for_lines

    def add(self, jobs: Sequence[Job]) -> None:
        """For a listener: more jobs, which have a `max_open` of their own."""
        if jobs:
            scheduler = _native.Scheduler.new(len(jobs), self._max_open, self._on_gpu)
            # A camera that waited its turn behind files would miss what happens meanwhile.
            self._lists.append((scheduler, sorted(jobs, key=lambda job: not job.input.is_camera)))

    def stop(self, *, live_only: bool = False) -> None:
        """For a listener: ends inputs in good order. Those that have not begun never will."""
        if not live_only:
            self._lists = []
        for each in self._jobs:
            if each.job.is_live or not live_only:
                self._stop(each)

    def withdraw(self, job: Job, reason: str) -> None:
        """For a listener: ends one input in good order, or finishes it when its turn comes."""
        job.withdrawal = reason
        if found := self._find(job):
            self._stop(found)

    def hold_files(self, holds: bool) -> None:
        """For a listener: files wait, and cameras go on."""
        self._holds_files = holds
        if holds or self._paused:
            for name in self._open:
                self._follow_hold(name)

    def set(self, job: Job, element: str, name: str, value: object) -> None:
        """For a listener: changes a property of an open job's element."""
        for stream in self._names_of(self._find(job)):
            self._streams.set(stream, element, name, value)

    def read_stats(self, job: Job) -> dict[str, dict[str, Any]]:
        """For a listener: by element, of an open job that is not split."""
        elements = ["source", *map(name_model, range(len(self.settings.models)))]
        elements += [] if self.settings.overlay is None else ["dlpackoverlay"]
        if job.input.name not in self._open:
            return {}
        return {each: self._streams.stats(job.input.name, each) for each in elements}

    def _find(self, job: Job) -> _OpenJob | None:
        return next((each for each in self._jobs if each.job is job), None)

    def _names_of(self, opened: _OpenJob | None) -> list[str]:
        return [name for name, (each, _) in self._open.items() if each is opened]

    def _stop(self, opened: _OpenJob) -> None:
        if opened.job.was_stopped:
            return
        opened.splitter.stop()
        for name in self._names_of(opened):
            self._follow_hold(name)
            if opened.settings.zones:
                self._streams.set(name, "dlpackzones", "exit-at-end", True)
            opened.job.drops["waiting"] = self._streams.stats(name)["waiting"]
            self._streams.end(name)
            # A source that is ended from outside posts no stats.
            opened.job.drops["source"] = self._streams.stats(name)["drops"]

    def _follow_hold(self, name: str) -> None:
        job = self._open[name][0].job
        waits = self._holds_files and not (job.is_live or job.was_stopped)
        if waits != (name in self._paused):
            self._paused ^= {name}
            (self._streams.pause if waits else self._streams.resume)(name)

    def _deliver(self, deadline: float) -> None:
        while self._jobs and (remaining := deadline - time.monotonic()) > 0:
            try:
                taken = self._streams.pull(remaining)
            except TimeoutError:
                return
            if taken is None:
                raise ValueError("the run was closed")
            (opened, part), frame = self._open[taken[0]], taken[1]
            self._n_results += 1
            opened.stall.reset(has_result=True)
            if opened.job.is_stalled:
                _tell_stall(opened.job, False)
            if self._has_snapshots and _is_picture(frame):
                opened.job.snapshot = frame.data
            elif not opened.settings.zones or FRAME_LINE.match(frame.data):
                opened.splitter.take(part, frame)
            else:
                self._listener.take_exits(opened.job, frame.data)
            if part.is_dropped:
                self._open_more()

    def _look_at_sources(self) -> None:
        for name, (opened, _) in self._open.items():
            if not (job := opened.job).is_live:
                source = opened.settings.source
                start, end = (float(str(source.get(key, 0))) * 1e9 for key in ("start", "end"))
                stats = self._streams.stats(name)
                job.is_live, duration = stats["live"], stats["duration-ns"]
                span = (min(duration, end) if end > 0 else duration) - start
                job.progress = min(max((job.pts_ns - start) / span, 0), 1) if span > 0 else 0
            elif opened.lateness and opened.lateness.update():
                self._streams.set(name, "source", "max-lateness", opened.lateness.seconds)

    def _count_unprocessed(self, job: Job) -> int:
        stats = self.read_stats(job).values() if job.is_live else ()
        return sum(each.get("drops", 0) + each.get("waiting", 0) for each in stats)

    def _look_for_stalls(self) -> None:
        for opened in [*self._jobs]:
            job, stall = opened.job, opened.stall
            if stall.update(self._n_results, len(self._jobs), job.was_stopped):
                _tell_stall(job, True)
            if stall.cannot_end:
                job.error = f"'{job.input.name}' {_ABANDONED}"
                self._drop(opened)
                self._listener.finish(job)

    def _is_worth_splitting(self, job: Job, scheduler: _native.Scheduler) -> bool:
        leaks = any(each.get("leaky") == "yes" for each in self.settings.models)
        may_drop = leaks or self.settings.source.get("live") == "yes"
        return self._may_split and scheduler.may_split() and job.input.is_file and not may_drop

    def _open_more(self) -> None:
        for name in [name for name, (_, part) in self._open.items() if part.is_dropped]:
            self._remove(name)
        for each in self._jobs:
            each.update_scheduler()
        for each in [*self._jobs]:
            self._open_parts(each)
        for scheduler, jobs in [*self._lists]:
            while (position := scheduler.open_next()) is not None:
                if position == len(jobs) - 1:
                    self._lists = [each for each in self._lists if each[0] is not scheduler]
                self._begin(jobs[position], scheduler, position)

    def _begin(self, job: Job, scheduler: _native.Scheduler, position: int) -> None:
        settings = job.settings or self.settings
        stream_settings = settings.find_differences(self.settings)
        job.error = None if job.withdrawal else job.input.error
        try:
            if not (job.error or job.withdrawal):
                stream_settings |= self._listener.begin(job)
        except OSError as error:
            job.error = f"Cannot write the output of '{job.input.name}': {error}."
        if job.error or job.withdrawal:
            scheduler.close(position)
            self._listener.finish(job)
            return
        tracker = None
        if self._streams is not self._for_lines:
            description = describe("dlpacktrack", settings.tracker or {})
            tracker = Tracker(description, job.input.name)
        splits = self._is_worth_splitting(job, scheduler) and (bool(tracker) or not self.tracks)
        job.may_skip &= not self._looks_back
        selection = {**settings.source, "every": settings.models[0].get("every", self._every)}
        splitter = Splitter(job, selection, self._listener.take, splits, tracker)
        lateness = Lateness() if settings.varies_lateness else None
        stall = Stall(functools.partial(self._count_unprocessed, job))
        opened = _OpenJob(
            job, settings, stream_settings, splitter, scheduler, position, lateness, stall
        )
        self._jobs.append(opened)
        self._open_parts(opened)

    def _open_parts(self, opened: _OpenJob) -> None:
        job, source = opened.job, opened.settings.source
        if opened.lateness:
            source = source | {"max-lateness": opened.lateness.seconds}
        while opened.update_scheduler() and (part := opened.splitter.make_part()):
            name = job.input.name + (f" (part {part.number})" if part.number else "")
            name += f"#{job.index}" if name in self._open else ""
            settings = {**opened.stream_settings, "stream-name": job.input.name}
            try:
                self._streams.add(name, job.input.uri, settings, **(source | part.times))
            except (Error, ValueError) as error:
                # A file that its settings name has changed since they were examined.
                opened.splitter.end(part, f"'{job.input.name}': {error}")
                continue
            self._open[name] = opened, part
            if job.input.is_file:
                self._follow_hold(name)
        if opened.splitter.is_over:
            self._drop(opened)
            self._listener.finish(job)

    def _remove(self, name: str) -> None:
        self._streams.remove(name)
        self._paused.discard(name)
        del self._open[name]

    def _drop(self, opened: _OpenJob) -> None:
        for name in self._names_of(opened):
            self._remove(name)
        self._jobs.remove(opened)
        opened.scheduler.close(opened.position)
        opened.splitter.close()

    def _on_end(self, name: str, error: PipelineError | None) -> None:
        opened, part = self._open.pop(name)
        self._paused.discard(name)
        opened.job.failed_element = error.element if error else None
        opened.splitter.end(part, _explain(opened.job, error, self.settings) if error else None)
        self._open_more()

    def _on_message(self, name: str, message: Message) -> None:
        opened = self._open[name][0]
        job = opened.job
        if message.name == "dlpack-description" and opened.lateness:
            opened.lateness.follow(message)
        elif message.name == "dlpack-stats" and message.element.startswith(_DROPPERS):
            job.drops[message.element] = message["drops"]
        elif message.name == "dlpack-damage" and job.on_damage:
            job.on_damage(job)
        elif message.name == "dlpack-source":
            # Of a file, only a failure is told.
            job.is_live |= message["state"] != "failed"
            opened.stall.reset()
            job.is_stalled = False
            if job.is_live and job.on_state:
                job.on_state(job, message["state"], message["reason"], message["time-ns"])


def _tell_stall(job: Job, is_stalled: bool) -> None:
    job.is_stalled = is_stalled
    if job.on_state:
        state = "stalled" if is_stalled else "streaming"
        job.on_state(job, state, f"'{job.input.name}' {_STALLED}", None)


def _is_picture(frame: Frame) -> bool:
    return (frame.caps or "").startswith("image/")


def _explain(job: Job, error: PipelineError, settings: Settings) -> str:
    name = job.input.name
    if error.element == "video":
        # fdsink has the cause only among its details.
        detail = re.search(r"descriptor \d+: (.+)", error.debug or "")
        return f"Cannot write the video of '{name}': {f'{detail[1]}.' if detail else error.message}"
    text = settings.blame(error.element, error.message)
    return text if f"'{name}'" in text else f"'{name}': {text}"
