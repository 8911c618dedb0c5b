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
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from . import _native
from ._description import quote, to_text
from ._errors import PipelineError, PipelineWarning
from ._inputs import Input
from ._pipeline import Message, Pipeline
from ._streams import Streams

# As in the reader: enough to keep seven hardware decoders busy while some files open and close.
MAX_OPEN_ON_GPU = 16
_TICK = 0.1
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


@dataclasses.dataclass
class Job:
    """An input that is being read."""

    input: Input
    index: int
    frames: int = 0
    first_pts_ns: int = 0
    pts_ns: int = 0
    progress: float = 0
    """From 0 to 1, where the input's duration is known."""
    is_live: bool = False
    was_stopped: bool = False
    error: str | None = None
    drops: dict[str, int] = dataclasses.field(default_factory=dict)
    """The frames that each element has dropped under load."""


class Listener(Protocol):
    def begin(self, job: Job) -> Mapping[str, object]:
        """Returns settings for the job's elements. An `OSError` is the job's failure."""

    def take(self, job: Job, line: bytes) -> None: ...
    def finish(self, job: Job) -> None: ...
    def tick(self, jobs: Iterable[Job]) -> None:
        """About ten times a second, with the jobs that are open."""


def _check_model(settings: Settings, blur: object) -> str:
    """Returns its device. With no frame: the element joins a model that is loaded already."""
    overlay = " ! dlpackoverlay name=overlay device=cpu" if blur else ""
    description = f"appsrc ! {describe('dlpackinfer', settings.infer)}{overlay} ! appsink"
    with warnings.catch_warnings():
        # The first stream says the same.
        warnings.simplefilter("ignore", PipelineWarning)
        with Pipeline(description) as pipeline:
            settled = next(each for each in pipeline.messages if each.name == "dlpack-description")
            settings.check_head(settled["postprocess"])
            if blur and settled["postprocess"] == "classify":
                raise ValueError("A classifier gives no boxes to blur. Set model to a detector.")
            if blur:
                # Once it has started, it refuses a label that the model lacks.
                pipeline.set("overlay", "blur", blur)
    return str(settled["device"])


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
        self._streams = Streams(
            f"{settings.describe()} ! {ending}", on_end=self._on_end, on_message=self._on_message
        )
        try:
            on_cpu = _check_model(settings, blur) == "cpu"
        except BaseException:
            self.close()
            raise
        self._source = settings.source
        most = len(os.sched_getaffinity(0)) if on_cpu else MAX_OPEN_ON_GPU
        self._max_open = max_open or min(most, MAX_OPEN_ON_GPU)
        self._waiting: collections.deque[Job] = collections.deque()
        self._open: dict[str, Job] = {}
        self._listener: Listener

    def close(self) -> None:
        self._streams.close()

    def run(self, inputs: Iterable[Input], listener: Listener) -> None:
        """Returns when every input has ended. If `listener` raises, the inputs are dropped."""
        self._listener = listener
        self._waiting.extend(Job(each, index) for index, each in enumerate(inputs))
        try:
            while self._waiting or self._open:
                self._look_at_sources()
                listener.tick(self._open.values())
                self._open_more()
                self._deliver(time.monotonic() + _TICK)
        finally:
            self._waiting.clear()
            while self._open:
                self._streams.remove(self._open.popitem()[0])

    def stop(self, *, live_only: bool = False) -> None:
        """For a listener: ends inputs in good order. Those that have not begun never will."""
        if not live_only:
            self._waiting.clear()
        for name, job in self._open.items():
            if not job.was_stopped and (job.is_live or not live_only):
                job.was_stopped = True
                self._streams.end(name)
                # A source that is ended from outside posts no stats.
                job.drops["source"] = self._streams.stats(name)["drops"]

    def set(self, job: Job, element: str, name: str, value: object) -> None:
        """For a listener: changes a property of an open job's element."""
        for stream, each in self._open.items():
            if each is job:
                self._streams.set(stream, element, name, value)

    def _deliver(self, deadline: float) -> None:
        while self._open and (remaining := deadline - time.monotonic()) > 0:
            try:
                taken = self._streams.pull(remaining)
            except TimeoutError:
                return
            if taken is None:
                raise ValueError("the run was closed")
            job, frame = self._open[taken[0]], taken[1]
            job.pts_ns = frame.pts_ns or 0
            if job.frames == 0:
                job.first_pts_ns = job.pts_ns
            job.frames += 1
            self._listener.take(job, frame.data)

    def _look_at_sources(self) -> None:
        for name, job in self._open.items():
            if not job.is_live:
                stats = self._streams.stats(name)
                job.is_live = stats["live"]
                duration, elapsed = stats["duration-ns"], job.pts_ns - job.first_pts_ns
                job.progress = min(max(elapsed / duration, 0), 1) if duration else 0

    def _open_more(self) -> None:
        # A camera would keep its place for ever.
        room = self._max_open - sum(not job.is_live for job in self._open.values())
        while self._waiting and room > 0:
            job = self._waiting.popleft()
            job.error = job.input.error or self._start(job)
            if job.error:
                self._listener.finish(job)
            else:
                room -= 1

    def _start(self, job: Job) -> str | None:
        name = (
            job.input.name if job.input.name not in self._open else f"{job.input.name}#{job.index}"
        )
        try:
            settings = {**self._listener.begin(job), "stream-name": job.input.name}
        except OSError as error:
            return f"Cannot write the output of '{job.input.name}': {error}."
        self._streams.add(name, job.input.uri, settings, **self._source)
        self._open[name] = job
        return None

    def _on_end(self, name: str, error: PipelineError | None) -> None:
        job = self._open.pop(name)
        if error and error.element == "video":
            # fdsink has the cause only among its details.
            detail = re.search(r"descriptor \d+: (.+)", error.debug or "")
            cause = f"{detail[1]}." if detail else error.message
            job.error = f"Cannot write the video of '{job.input.name}': {cause}"
        elif error:
            is_named = f"'{job.input.name}'" in error.message
            job.error = error.message if is_named else f"'{job.input.name}': {error.message}"
        elif job.is_live and job.frames == 0:
            job.error = f"'{job.input.name}' gave no frame."
        self._listener.finish(job)
        self._open_more()

    def _on_message(self, name: str, message: Message) -> None:
        if message.name == "dlpack-stats" and message.element in ("source", "dlpackinfer"):
            self._open[name].drops[message.element] = message["drops"]
