# SPDX-License-Identifier: LGPL-2.1-or-later
"""One run of the gst-dlpack command: its outputs, its progress and its account of the inputs."""

from __future__ import annotations

import argparse
import collections
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._inference import Inference
from ._inputs import Input
from ._lines import Lines
from ._messages import Translator, say
from ._outputs import Output, encoder_settings, is_picture
from ._parts import Job
from ._resume import Journal

if TYPE_CHECKING:
    from ._metrics import Metrics

_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"
_COUNTS = "{desc} [{elapsed}]"
_IS_UP = {"streaming": True, "reconnecting": False, "stalled": False, "failed": False}
_FLUSH_SECONDS, _SILENT_WAITS, _SILENT_STOPS = 0.1, 10, 50


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Command:
    """Listens to each `Inference` in turn."""

    def __init__(
        self,
        inputs: Iterable[Input],
        videos: Mapping[Input, Path],
        lines: Lines,
        translate: Translator,
        arguments: argparse.Namespace,
        metrics: Metrics | None,
    ) -> None:
        self.lines, self.translate = lines, translate
        self.on_tick: Callable[[Command, Inference, list[Job]], None] | None = None
        self.figures: dict[str, float] = {}
        """Further ones for the metrics."""
        self.journal: Journal | None = None
        self.signal = 0
        """The signal that has asked for the end."""
        self.n_frames = 0
        # By name, so that a source that starts again counts once, as it has last fared.
        self._inputs = {each.name for each in inputs}
        self.done: set[str] = set()
        self.failed: set[str] = set()
        self._dropped: collections.Counter[str] = collections.Counter()
        self._given: collections.Counter[str] = collections.Counter()
        self._videos = videos
        self._metrics = metrics
        self._overwrite: bool = arguments.overwrite
        self._is_service = bool(arguments.config)
        self._stop_after: float = arguments.stop_after or float("inf")
        self._outputs: dict[Input, Output] = {}
        self._open: dict[str, Job] = {}
        # By name, the cameras whose last word is that they will be back.
        self._restarted: dict[str, Job] = {}
        self._warned: set[str] = set()
        self._inference: Inference
        self._began = time.monotonic()
        self._n_stops = 0
        self._bar: Any = None

    def show_progress(self) -> None:
        # pip brings tqdm with the package, but `meson install` cannot.
        try:
            from tqdm import tqdm
        except ModuleNotFoundError:
            say("the progress bar needs tqdm; install it with: pip install tqdm")
            return
        self._bar = tqdm(total=len(self._inputs), bar_format=_BAR, leave=False, dynamic_ncols=True)

    @property
    def is_ending(self) -> bool:
        return bool(self.signal or self.lines.error)

    @property
    def has_read_all(self) -> bool:
        return len(self.done) + len(self.failed) == len(self._inputs)

    def run(self, inference: Inference, jobs: Sequence[Job]) -> None:
        self._inference = inference
        try:
            inference.run(jobs, self)
        finally:
            while self._outputs:
                abandon(self._outputs.popitem()[1])

    def expect(self, jobs: Iterable[Job]) -> None:
        names = {job.input.name for job in jobs}
        self._inputs |= names
        self.done -= names
        self.failed -= names

    def withdraw(self, job: Job, reason: str) -> None:
        if job.input.name not in self.done and job.input.name not in self.failed:
            self._inputs.discard(job.input.name)
        self._inference.withdraw(job, reason)
        if job.is_over:
            self._tell_end(job)
        if self._metrics:
            self._metrics.forget(job.input.name)

    def _tell_state(self, job: Job, is_up: bool, reason: str, time_ns: int | None = None) -> None:
        job.is_up = is_up
        self._restarted.pop(job.input.name, None)
        if reason == "restarted":
            self._restarted[job.input.name] = job
        self.lines.tell_state(job, is_up, reason, time_ns or time.time_ns())

    def _tell_end(self, job: Job) -> None:
        name = job.input.name
        # One that is down has said so, but not that it will never be back.
        if job.is_up or (job.withdrawal == "removed" and (job.is_live or name in self._restarted)):
            end = "stopped" if job.was_stopped else "ended"
            self._tell_state(job, False, job.withdrawal or end)
        if name not in self._open:
            self.lines.finish(job)

    def give_up_restarts(self) -> None:
        for job in [*self._restarted.values()]:
            self._tell_state(job, False, "stopped")

    def flush(self) -> None:
        n_waits = 0
        while not self.lines.flush(_FLUSH_SECONDS):
            self._pass_on_warnings()
            if (n_waits := n_waits + 1) == _SILENT_WAITS:
                n_queued = int(self.lines.count()["broker_queued_messages"])
                left = counted(n_queued, "message") if n_queued else "the last messages again"
                self.tell(f"waiting for the broker to take {left}.")
        self._pass_on_warnings()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _hide_bar(self) -> None:
        """Makes room for a message, until the next tick."""
        if self._bar is not None:
            self._bar.clear()

    def tell(self, text: str) -> None:
        self._hide_bar()
        say(text)

    def _pass_on_warnings(self) -> None:
        for warning in self.lines.pop_warnings():
            self.tell(f"warning: {self.translate.hide(warning)}")

    def begin(self, job: Job) -> Mapping[str, object]:
        self._open[job.input.name] = job
        job.on_state = self._follow_state
        # A later run that began after the damage would not meet it.
        job.on_damage = self.journal.note_failed if self.journal else None
        if not self._videos:
            return {}
        output = self._outputs[job.input] = Output(self._videos[job.input], self._overwrite)
        settings = job.settings or self._inference.settings
        # A voice tells who was blurred.
        sound_end = None if "blur" in (settings.overlay or {}) else settings.source.get("end", -1)
        return encoder_settings(job.input, output, sound_end)

    def take(self, job: Job, line: bytes) -> None:
        self.n_frames += 1
        self.lines.take(job, line)

    def take_exits(self, job: Job, line: bytes) -> None:
        self.lines.write(job, line)

    def _follow_state(self, job: Job, state: str, reason: str, time_ns: int | None = None) -> None:
        is_up = _IS_UP.get(state, job.is_up)
        if is_up is None or is_up == job.is_up or job.was_stopped:
            return
        # The source itself warns when it goes down.
        if is_up and job.is_up is not None:
            self.tell(f"'{job.input.name}' is back.")
        elif state == "stalled":
            self.tell(f"warning: {reason}")
        # The middle of a Python model's traceback is for the log, and not for subscribers.
        reason = re.sub(r"(?s)\nTraceback .*\n(?=\S)", " ", reason)
        self._tell_state(job, is_up, self.translate(reason, job.input.name), time_ns)

    def finish(self, job: Job) -> None:
        name, job.is_over = job.input.name, True
        # A camera that a reload has restarted may be stopped before its next frame.
        has_given = job.frames or (job.was_stopped and self._given[name])
        if job.is_live and not (has_given or job.error or job.withdrawal):
            job.error = f"'{name}' gave no frame."
        # A mistyped address fails before it is known to be a camera's.
        may_be_camera = name in self._restarted or (self._is_service and not job.input.is_file)
        if job.error and (job.is_live or may_be_camera):
            self._follow_state(job, "failed", job.error)
        if self._open.get(name) is job:
            del self._open[name]
        self._tell_end(job)
        if self._metrics and not job.withdrawal:
            self._metrics.finish(job)
        if not job.withdrawal or (job.is_live and job.frames):
            self._account_for(job)

    def _account_for(self, job: Job) -> None:
        name, n_dropped = job.input.name, sum(job.drops.values())
        if job.is_live or n_dropped:
            self._dropped[name] += n_dropped
            self._given[name] += job.frames
        # Being stopped is the only end that a camera has.
        is_done = not job.error and (job.is_live or not job.was_stopped)
        output = self._outputs.pop(job.input, None)
        if is_done and self.journal and not (job.is_live or self.lines.error):
            self.journal.note_finished(job)
        if is_done and job.frames == 0 and not job.is_live:
            self.tell(f"warning: '{job.input.name}' has no frame in the part that was asked for.")
        elif output and is_done:
            try:
                output.complete()
            except OSError as error:
                job.error = f"Cannot write the output of '{job.input.name}': {error}."
        if job.error or not is_done:
            self._hide_bar()
        if job.error and self.journal:
            self.journal.note_failed(job)
        if job.error:
            say(f"error: {self.translate(job.error, job.input.name)}")
        if output and not (is_done and job.frames):
            abandon(output, job.frames > 0)
        if job.error or is_done:
            self._inputs.add(name)
            (self.failed if job.error else self.done).add(name)

    def tick(self, jobs: Iterable[Job]) -> None:
        jobs = list(jobs)
        self.lines.look()
        self._pass_on_warnings()
        if self.is_ending:
            self._stop(jobs)
        elif time.monotonic() - self._began >= self._stop_after:
            self._inference.stop(live_only=True)
        self._inference.hold_files(self.lines.is_behind)
        if self.on_tick:
            self.on_tick(self, self._inference, jobs)
        if self._metrics and self._metrics.is_due:
            staying = [job for job in jobs if not job.withdrawal]
            self._metrics.read(self._inference, staying, self.lines.count() | self.figures)
        if self._bar is None:
            return
        self._bar.total = len(self._inputs)
        self._bar.n = len(self.done) + len(self.failed) + sum(job.progress for job in jobs)
        self._bar.bar_format = _COUNTS if any(job.is_live for job in jobs) else _BAR
        self._bar.set_description_str(self.summary())

    def _stop(self, jobs: Iterable[Job]) -> None:
        self._n_stops += 1
        if self._n_stops == _SILENT_STOPS and self.signal:
            self.tell("waiting for the frames under way. A second Ctrl-C ends the command at once.")
        for job in jobs:
            output = self._outputs.get(job.input)
            if output and not is_picture(output.path) and not job.was_stopped:
                # The rest of the sound would follow the last frame.
                self._inference.set(job, "video", "sound-end", 0)
        self._inference.stop()

    def summary(self) -> str:
        rate = self.n_frames / max(time.monotonic() - self._began, 1e-3)
        shown = f"{rate:.2g}" if 0.01 <= rate < 10 else f"{rate:,.0f}"
        failed = f", {len(self.failed):,} failed" if self.failed else ""
        n_dropped = self._dropped.total()
        dropped = f"; {n_dropped:,} dropped under load" if n_dropped else ""
        return (
            f"{len(self.done):,} of {counted(len(self._inputs), 'input')} done{failed};"
            f" {counted(self.n_frames, 'frame')}, {shown} a second{dropped}"
        )

    def last_words(self) -> Iterator[str]:
        for name, n_dropped in (+self._dropped).items():
            offered = counted(self._given[name] + n_dropped, "frame")
            yield f"'{name}': {n_dropped:,} of {offered} dropped under load."
        if self.lines.n_unsaved:
            yield f"error: {counted(self.lines.n_unsaved, 'snapshot')} could not be saved."
        yield f"{self.summary()}."

    def warn(self, message: Warning | str, *where: object) -> None:
        """What names its input is always shown, and what holds for many inputs only once."""
        text = str(message)
        # The encoder runs on the CPU, and the user has no pipeline to change.
        element, copy = getattr(message, "_copy", (None, None))
        if (element, copy) == ("dlpackoverlay", "download-copies"):
            return
        # A snapshot is drawn on a copy of its frame.
        if element == "dlpackoverlay" and copy and not self._videos:
            return
        text = self._inference.settings.blame(element, text)
        self._hide_bar()
        text, of_part = re.subn(r" \(part \d+\): ", ": ", text, count=1)
        name = next((name for name in [*self._open] if text.startswith(f"{name}: ")), None)
        remark = self.translate(text.removeprefix(f"{name}: ") if name else text, name or "")
        if name and f"'{name}'" in remark:
            if not (of_part and remark in self._warned):
                say(f"warning: {remark}")
            self._warned.add(remark)
        elif remark not in self._warned or (name and self._open[name].is_live):
            self._warned.add(remark)
            say(f"warning: {name}: {remark}" if name else f"warning: {remark}")


def abandon(output: Output, has_frames: bool = True) -> None:
    if partial := output.abandon(has_frames):
        say(f"'{output.path}' is not complete. What there is of it is in '{partial}'.")
