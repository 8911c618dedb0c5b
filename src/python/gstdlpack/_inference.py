# SPDX-License-Identifier: LGPL-2.1-or-later
"""One model over a list of inputs, several at a time. The command and Ray's workers use it."""

from __future__ import annotations

import dataclasses
import difflib
import re
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from . import _native
from ._description import quote, to_text
from ._errors import PipelineError, PipelineWarning
from ._parts import Job, Part, Splitter, Tracker
from ._pipeline import Message, Pipeline
from ._streams import Streams

_LARGEST_COUNT = (1 << 31) - 1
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
    listed = [Property(*fields) for fields in _native.Element.properties(element) or []]
    return [each for each in listed if each.name not in _NOT_FOR_USERS.get(element, ())]


def check(element: str, properties: dict[str, object]) -> None:
    """Refuses a wrong name or value now, and not once for each input when it starts.

    A quotient such as 1/255 becomes a number, since a description cannot hold one.
    """
    sample = _native.Pipeline.parse(f"{element} name={element}").bin().child(element)
    for name, value in properties.items():
        sample.set(name, to_text(value))
        if "/" in str(value) and isinstance(number := sample.get(name), float):
            properties[name] = number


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
        self._on_gpu = settled["device"] != "cpu"
        self._max_open = min(max_open or 0, _LARGEST_COUNT)
        # A software decoder has threads of its own, and an encoder needs the frames in order.
        self._may_split = ending == "dlpackjson" and (bool(max_open) or self._on_gpu)
        self._jobs: Sequence[Job] = ()
        self._scheduler: _native.Scheduler
        # The jobs that are open, by their position, with the settings of their streams.
        self._splitters: dict[int, Splitter] = {}
        self._stream_settings: dict[int, Mapping[str, object]] = {}
        self._open: dict[str, tuple[Splitter, Part]] = {}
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
        self._listener, self._jobs = listener, jobs
        self._scheduler = _native.Scheduler.new(len(jobs), self._max_open, self._on_gpu)
        if self.tracks and all(map(self._is_worth_splitting, jobs)):
            self._streams = self._make_streams(self._settings.describe_results())
        try:
            while True:
                self._look_at_sources()
                listener.tick([each.job for each in self._splitters.values()])
                self._open_more()
                if not self._splitters:
                    break
                is_indexing = any(each.is_waiting for each in self._splitters.values())
                self._deliver(time.monotonic() + (_TICK_WHILE_INDEXING if is_indexing else _TICK))
        finally:
            for position in [*self._splitters]:
                self._drop(position)
            if self._streams is not self._for_lines:
                self._streams.close()
                self._streams = self._for_lines

    def stop(self, *, live_only: bool = False) -> None:
        """For a listener: ends inputs in good order. Those that have not begun never will."""
        if not live_only:
            self._scheduler.cancel()
        for splitter in self._splitters.values():
            job = splitter.job
            if job.was_stopped or (live_only and not job.is_live):
                continue
            splitter.stop()
            for name in self._names_of(job):
                self._streams.end(name)
                # A source that is ended from outside posts no stats.
                job.drops["source"] = self._streams.stats(name)["drops"]

    def set(self, job: Job, element: str, name: str, value: object) -> None:
        """For a listener: changes a property of an open job's element."""
        for stream in self._names_of(job):
            self._streams.set(stream, element, name, value)

    def _names_of(self, job: Job) -> list[str]:
        return [name for name, (splitter, _) in self._open.items() if splitter.job is job]

    def _deliver(self, deadline: float) -> None:
        while self._splitters and (remaining := deadline - time.monotonic()) > 0:
            try:
                taken = self._streams.pull(remaining)
            except TimeoutError:
                return
            if taken is None:
                raise ValueError("the run was closed")
            splitter, part = self._open[taken[0]]
            splitter.take(part, taken[1])
            if part.is_dropped:
                self._open_more()

    def _look_at_sources(self) -> None:
        source = self._settings.source
        start, end = (float(str(source.get(name, 0))) * 1e9 for name in ("start", "end"))
        for name, (splitter, _) in self._open.items():
            if not (job := splitter.job).is_live:
                stats = self._streams.stats(name)
                job.is_live, duration = stats["live"], stats["duration-ns"]
                span = (min(duration, end) if end > 0 else duration) - start
                job.progress = min(max((job.pts_ns - start) / span, 0), 1) if span > 0 else 0

    def _is_worth_splitting(self, job: Job) -> bool:
        may_drop = "yes" in (self._settings.source.get("live"), self._settings.infer.get("leaky"))
        has_room = self._may_split and self._scheduler.may_split()
        return has_room and job.input.is_file and not may_drop

    def _update_scheduler(self, position: int) -> bool:
        """Returns whether that job may open another part."""
        splitter = self._splitters[position]
        return self._scheduler.update(position, splitter.n_open, splitter.job.is_live)

    def _open_more(self) -> None:
        for name in [name for name, (_, part) in self._open.items() if part.is_dropped]:
            self._streams.remove(name)
            del self._open[name]
        for each in self._splitters:
            self._update_scheduler(each)
        for each in [*self._splitters]:
            self._open_parts(each)
        while (position := self._scheduler.open_next()) is not None:
            self._begin(position)

    def _begin(self, position: int) -> None:
        job = self._jobs[position]
        job.error = job.input.error
        try:
            if not job.error:
                self._stream_settings[position] = self._listener.begin(job)
        except OSError as error:
            job.error = f"Cannot write the output of '{job.input.name}': {error}."
        if job.error:
            self._scheduler.close(position)
            self._listener.finish(job)
            return
        tracker = None
        if self._streams is not self._for_lines:
            description = describe("dlpacktrack", self._settings.tracker or {})
            tracker = Tracker(description, job.input.name)
        splits = self._is_worth_splitting(job) and (tracker is not None or not self.tracks)
        selection = {**self._settings.source, "every": self._every}
        self._splitters[position] = Splitter(job, selection, self._listener.take, splits, tracker)
        self._open_parts(position)

    def _open_parts(self, position: int) -> None:
        splitter, job = self._splitters[position], self._jobs[position]
        while self._update_scheduler(position) and (part := splitter.make_part()):
            name = job.input.name + (f" (part {part.number})" if part.number else "")
            name += f"#{job.index}" if name in self._open else ""
            settings = {**self._stream_settings[position], "stream-name": job.input.name}
            self._streams.add(name, job.input.uri, settings, **(self._settings.source | part.times))
            self._open[name] = splitter, part
        if splitter.is_over:
            self._drop(position)
            self._listener.finish(job)

    def _drop(self, position: int) -> None:
        for name in self._names_of(self._jobs[position]):
            self._streams.remove(name)
            del self._open[name]
        del self._stream_settings[position]
        self._scheduler.close(position)
        self._splitters.pop(position).close()

    def _on_end(self, name: str, error: PipelineError | None) -> None:
        splitter, part = self._open.pop(name)
        splitter.end(part, _explain(splitter.job, error))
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
