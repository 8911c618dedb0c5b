# SPDX-License-Identifier: LGPL-2.1-or-later
"""One model over a list of inputs, several at a time. The command and Ray's workers use it."""

from __future__ import annotations

import collections
import dataclasses
import difflib
import os
import re
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from . import _native
from ._description import quote, to_text
from ._errors import PipelineError, PipelineWarning
from ._parts import Job, Part, Reading
from ._pipeline import Message, Pipeline
from ._streams import Streams
from ._tracker import Tracker

# As in the reader: enough to keep seven hardware decoders busy while some files open and close.
MAX_OPEN_ON_GPU = 16
# One more than a GPU has decoders, since a part takes a while to open.
_MOST_OPEN_PARTS = 8
_TICK, _TICK_WHILE_INDEXING = 0.1, 0.005
# What a run sets by itself, or takes from dlpackinfer's settings.
_NOT_FOR_USERS = {"dlpackurisrc": ("uri", "stream-name", "on-error", "device", "zero-copy")}
# With the properties that they have no use for.
_HEADS_WITHOUT_BOXES = {"classify": ["iou"], "segment": ["iou", "threshold", "top-k"]}


@dataclasses.dataclass(frozen=True)
class Property:
    name: str
    blurb: str
    default: Any
    choices: list[str]


def properties_of(element: str) -> list[Property]:
    listed = [Property(*fields) for fields in _native.element_properties(element) or []]
    return [each for each in listed if each.name not in _NOT_FOR_USERS.get(element, ())]


def check(element: str, properties: Mapping[str, object]) -> None:
    """Refuses a wrong name or value now, and not once for each input when it starts."""
    sample = _native.parse(f"{element} name={element}").element(element)
    for name, value in properties.items():
        sample.set(name, to_text(value))


def describe(element: str, properties: Mapping[str, object]) -> str:
    return " ".join([element, *(f"{name}={quote(value)}" for name, value in properties.items())])


@dataclasses.dataclass(frozen=True)
class Settings:
    """Properties of dlpackinfer, dlpackurisrc and dlpacktrack, by element."""

    infer: dict[str, object]
    source: dict[str, object]
    tracker: dict[str, object] | None

    @staticmethod
    def sort(properties: Mapping[str, object], track: bool) -> Settings:
        """A property of the tracker turns it on. None stands for a default."""
        infer: dict[str, object] = {}
        source: dict[str, object] = {}
        tracker: dict[str, object] = {}
        elements = {"dlpacktrack": tracker, "dlpackurisrc": source, "dlpackinfer": infer}
        owners = {each.name: to for name, to in elements.items() for each in properties_of(name)}
        for keyword, value in properties.items():
            name = keyword.replace("_", "-")
            if name not in owners:
                close = difflib.get_close_matches(name, owners, n=1)
                hint = f"did you mean {close[0].replace('-', '_')!r}?" if close else ""
                raise TypeError(f"there is no property {keyword!r}; {hint or 'see gst-dlpack -h'}")
            if value is not None:
                owners[name][name] = value
        for element, stated in elements.items():
            check(element, stated)
        source |= {name: infer[name] for name in ("device", "zero-copy") if name in infer}
        return Settings(infer, source, tracker if track or tracker else None)

    def describe(self) -> str:
        tracker = "" if self.tracker is None else f" ! {describe('dlpacktrack', self.tracker)}"
        return describe("dlpackinfer name=dlpackinfer", self.infer) + tracker

    def describe_results(self) -> str:
        """Up to the tracker, for one that is in another pipeline."""
        tracker = {each.name: each.default for each in properties_of("dlpacktrack")}
        weak = {"weak-threshold": (tracker | (self.tracker or {}))["weak-threshold"]}
        infer = describe("dlpackinfer name=dlpackinfer", self.infer)
        return f"{infer} ! {describe('dlpackresults', weak)}"

    def check_head(self, head: str) -> None:
        """Refuses a run whose lines would be empty, and settings that would change nothing."""
        if head == "none":
            raise ValueError(
                "Nothing says how to decode this model's outputs, so there would be no results."
                " Set postprocess to classify, yolo, yolox, detr, boxes or segment."
            )
        if head in _HEADS_WITHOUT_BOXES and self.tracker is not None:
            raise ValueError(f"With postprocess={head} there are no boxes to track.")
        for name in _HEADS_WITHOUT_BOXES.get(head, ["top-k"]):
            if name in self.infer:
                raise ValueError(f"{name} has no effect with postprocess={head}. Leave it out.")


class Listener(Protocol):
    def begin(self, job: Job) -> Mapping[str, object]:
        """Returns settings for the job's elements. An `OSError` is the job's failure."""

    def take(self, job: Job, line: bytes) -> None: ...
    def finish(self, job: Job) -> None: ...
    def tick(self, jobs: Iterable[Job]) -> None:
        """About ten times a second, with the jobs that are open."""


def _check_model(settings: Settings, blur: object) -> Message:
    """Returns its description. With no frame: the element joins a model that is loaded already."""
    overlay = " ! dlpackoverlay name=overlay device=cpu" if blur else ""
    model = describe("dlpackinfer name=dlpackinfer", settings.infer)
    description = f"appsrc ! {model}{overlay} ! appsink"
    with warnings.catch_warnings():
        # The first stream says the same.
        warnings.simplefilter("ignore", PipelineWarning)
        with Pipeline(description) as pipeline:
            settled = next(each for each in pipeline.messages if each.name == "dlpack-description")
            settings.check_head(settled["postprocess"])
            if "iou" in settings.infer:
                # Once it has started, it refuses this for a model whose boxes are finished.
                pipeline.set("dlpackinfer", "iou", settings.infer["iou"])
            if blur and settled["postprocess"] == "classify":
                raise ValueError("A classifier gives no boxes to blur. Set model to a detector.")
            if blur:
                # Once it has started, it refuses a label that the model lacks.
                pipeline.set("overlay", "blur", blur)
    return settled


class Inference:
    """Loads the model and keeps it until `close`.

    `ending` leads from its results to JSON lines, and `blur` has the labels that it blurs.
    """

    def __init__(
        self,
        settings: Settings,
        max_open: int | None = None,
        ending: str = "dlpackjson",
        blur: object = None,
    ) -> None:
        self._for_lines = self._streams = self._make_streams(f"{settings.describe()} ! {ending}")
        try:
            settled = _check_model(settings, blur)
        except BaseException:
            self.close()
            raise
        self._settings = settings
        self._every = int(str(settings.infer.get("every") or settled.fields.get("every", 1)))
        on_cpu = settled["device"] == "cpu"
        most = len(os.sched_getaffinity(0)) if on_cpu else MAX_OPEN_ON_GPU
        self._max_open = max_open or min(most, MAX_OPEN_ON_GPU)
        # A software decoder has threads of its own, and an encoder needs the frames in order.
        self._may_split = ending == "dlpackjson" and (bool(max_open) or not on_cpu)
        self._waiting: collections.deque[Job] = collections.deque()
        self._readings: list[Reading] = []
        self._open: dict[str, tuple[Reading, Part]] = {}
        self._stream_settings: dict[int, Mapping[str, object]] = {}
        self._listener: Listener

    @property
    def tracks(self) -> bool:
        return self._settings.tracker is not None

    def _make_streams(self, description: str) -> Streams:
        return Streams(description, on_end=self._on_end, on_message=self._on_message)

    def close(self) -> None:
        self._for_lines.close()

    def run(self, jobs: Sequence[Job], listener: Listener) -> None:
        """Returns when every job has ended. If `listener` raises, the jobs are dropped."""
        self._listener = listener
        self._waiting.extend(jobs)
        if self.tracks and all(map(self._is_worth_splitting, jobs)):
            self._streams = self._make_streams(self._settings.describe_results())
        try:
            while self._waiting or self._readings:
                self._look_at_sources()
                listener.tick([each.job for each in self._readings])
                self._open_more()
                is_indexing = any(each.is_waiting for each in self._readings)
                self._deliver(time.monotonic() + (_TICK_WHILE_INDEXING if is_indexing else _TICK))
        finally:
            self._waiting.clear()
            while self._readings:
                self._drop(self._readings[-1])
            if self._streams is not self._for_lines:
                self._streams.close()
                self._streams = self._for_lines

    def stop(self, *, live_only: bool = False) -> None:
        """For a listener: ends inputs in good order. Those that have not begun never will."""
        if not live_only:
            self._waiting.clear()
        for reading in self._readings:
            job = reading.job
            if job.was_stopped or (live_only and not job.is_live):
                continue
            reading.stop()
            for name in self._names_of(job):
                self._streams.end(name)
                # A source that is ended from outside posts no stats.
                job.drops["source"] = self._streams.stats(name)["drops"]

    def set(self, job: Job, element: str, name: str, value: object) -> None:
        """For a listener: changes a property of an open job's element."""
        for stream in self._names_of(job):
            self._streams.set(stream, element, name, value)

    def _names_of(self, job: Job) -> list[str]:
        return [name for name, (reading, _) in self._open.items() if reading.job is job]

    def _deliver(self, deadline: float) -> None:
        while self._readings and (remaining := deadline - time.monotonic()) > 0:
            try:
                taken = self._streams.pull(remaining)
            except TimeoutError:
                return
            if taken is None:
                raise ValueError("the run was closed")
            reading, part = self._open[taken[0]]
            reading.take(part, taken[1])
            if part.is_dropped:
                self._open_more()

    def _look_at_sources(self) -> None:
        source = self._settings.source
        start, end = (float(str(source.get(name, 0))) * 1e9 for name in ("start", "end"))
        for name, (reading, _) in self._open.items():
            if not (job := reading.job).is_live:
                stats = self._streams.stats(name)
                job.is_live, duration = stats["live"], stats["duration-ns"]
                span = (min(duration, end) if end > 0 else duration) - start
                job.progress = min(max((job.pts_ns - start) / span, 0), 1) if span > 0 else 0

    def _is_worth_splitting(self, job: Job) -> bool:
        """`job` is among those that are waiting."""
        has_room = 2 * (len(self._waiting) + len(self._readings)) <= self._max_open
        may_drop = "yes" in (self._settings.source.get("live"), self._settings.infer.get("leaky"))
        return self._may_split and has_room and job.input.is_file and not may_drop

    def _count_places(self) -> int:
        """A camera would keep its place for ever, so it takes none."""
        return sum(max(each.n_open, 1) for each in self._readings if not each.job.is_live)

    def _open_more(self) -> None:
        for name in [name for name, (_, part) in self._open.items() if part.is_dropped]:
            self._streams.remove(name)
            del self._open[name]
        for reading in [*self._readings]:
            self._open_parts(reading)
        while self._waiting and self._count_places() < self._max_open:
            self._begin()

    def _begin(self) -> None:
        splits = self._is_worth_splitting(self._waiting[0])
        job = self._waiting.popleft()
        job.error = job.input.error
        try:
            if not job.error:
                self._stream_settings[job.index] = self._listener.begin(job)
        except OSError as error:
            job.error = f"Cannot write the output of '{job.input.name}': {error}."
        if job.error:
            self._listener.finish(job)
            return
        tracker = None
        if self._streams is not self._for_lines:
            description = describe("dlpacktrack", self._settings.tracker or {})
            tracker = Tracker(description, job.input.name)
        elif self.tracks:
            splits = False
        selection = {**self._settings.source, "every": self._every}
        self._readings.append(Reading(job, selection, self._listener.take, splits, tracker))
        self._open_parts(self._readings[-1])

    def _open_parts(self, reading: Reading) -> None:
        job = reading.job
        while reading.n_open == 0 or (
            reading.n_open < _MOST_OPEN_PARTS and self._count_places() < self._max_open
        ):
            if not (part := reading.make_part()):
                break
            name = job.input.name + (f" (part {part.number})" if part.number else "")
            name += f"#{job.index}" if name in self._open else ""
            settings = {**self._stream_settings[job.index], "stream-name": job.input.name}
            self._streams.add(name, job.input.uri, settings, **(self._settings.source | part.times))
            self._open[name] = reading, part
        if reading.is_over:
            self._drop(reading)
            self._listener.finish(job)

    def _drop(self, reading: Reading) -> None:
        for name in self._names_of(reading.job):
            self._streams.remove(name)
            del self._open[name]
        self._readings.remove(reading)
        del self._stream_settings[reading.job.index]
        reading.close()

    def _on_end(self, name: str, error: PipelineError | None) -> None:
        reading, part = self._open.pop(name)
        reading.end(part, _explain(reading.job, error))
        self._open_more()

    def _on_message(self, name: str, message: Message) -> None:
        if message.name == "dlpack-stats" and message.element in ("source", "dlpackinfer"):
            self._open[name][0].job.drops[message.element] = message["drops"]
        elif message.name == "dlpack-damage" and (job := self._open[name][0].job).on_damage:
            job.on_damage(job)


def _explain(job: Job, error: PipelineError | None) -> str | None:
    name = job.input.name
    if error and error.element == "video":
        # fdsink has the cause only among its details.
        detail = re.search(r"descriptor \d+: (.+)", error.debug or "")
        return f"Cannot write the video of '{name}': {f'{detail[1]}.' if detail else error.message}"
    if error:
        return error.message if f"'{name}'" in error.message else f"'{name}': {error.message}"
    return f"'{name}' gave no frame." if job.is_live and job.frames == 0 else None
