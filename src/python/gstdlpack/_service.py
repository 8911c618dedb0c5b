# SPDX-License-Identifier: LGPL-2.1-or-later
"""Reloading --config while the command runs. Only the sources that have changed are touched."""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import dataclasses
import os
import re
import time
from collections.abc import Iterable, Mapping

from . import _plan, _resume
from ._command import Command, counted
from ._inference import Inference
from ._messages import Translator
from ._parts import Job
from ._plan import Plan

# What the run has opened, or counts from its start.
_FIXED = (
    *("output", "video", "snapshots", "snapshots_max_size", "metrics"),
    *("max_open", "stop_after", "progress", "overwrite", "resume", "tracked_embeddings"),
)
_RETRY_SECONDS = 10
_IN_FOLDERS = ("config.json", ".safetensors", ".bin", ".modelinfo")


def _list_files(value: object) -> list[str]:
    """All that an element may read for a property: a model can be a folder or have a .modelinfo."""
    path = re.sub(r"(?<=\.py):[^/]*$", "", str(value))
    if os.path.isdir(path):
        return sorted(os.path.join(path, n) for n in os.listdir(path) if n.endswith(_IN_FOLDERS))
    return [path, f"{path}.modelinfo", f"{os.path.splitext(path)[0]}.modelinfo"]


def _identify_files(elements: Iterable[Mapping[str, object] | None]) -> list[str]:
    """A file can change and keep its name."""
    return [
        _resume.identify(name, path)
        for stated in elements
        for name in _resume.FILES
        if stated and name in stated
        for path in _list_files(stated[name])
    ]


@dataclasses.dataclass(frozen=True)
class _Version:
    """The configuration at one time."""

    plan: Plan
    models: list[str]
    sources: dict[str, object]
    """By name, all that makes a source what it is."""

    @staticmethod
    def of(plan: Plan) -> _Version:
        models = _identify_files(plan.settings.models)
        sources: dict[str, object] = {}
        for source, job in plan.jobs.items():
            settings = job.settings or plan.settings
            zones = _identify_files([settings.zones])
            sources[source.name] = source, settings, job.only, zones, models
        return _Version(plan, models, sources)


class Service:
    """The file is read and its models are loaded on another thread, so that no camera waits."""

    def __init__(self, typed: argparse.Namespace) -> None:
        self._typed = typed
        self._is_due = False
        self._version: _Version
        self._jobs: dict[str, Job] = {}
        self._reader = concurrent.futures.ThreadPoolExecutor(1, "dlpack-reload")
        self._reading: concurrent.futures.Future[tuple[_Version, Inference | None]] | None = None
        # Each begins once its name is free, on the next models if there are any.
        self._waiting: list[Job] = []
        self._next: Inference | None = None
        self._retry_at = 0.0

    def begin(self, plan: Plan) -> None:
        self._version = _Version.of(plan)
        self._jobs = {source.name: job for source, job in plan.jobs.items()}

    def on_hangup(self, *signal: object) -> None:
        self._is_due = True

    def close(self) -> None:
        self._reader.shutdown()
        if self._reading and not self._reading.exception():
            self._next = self._reading.result()[1]
        if self._next:
            self._next.close()

    def run(self, command: Command, inference: Inference, jobs: list[Job]) -> None:
        """Closes each set of models as soon as its sources have ended."""
        self._jobs |= {job.input.name: job for job in jobs}
        command.on_tick = self._tick
        command.figures = {"config_reloads_total": 0, "config_last_reload_successful": 1}
        while True:
            try:
                command.run(inference, jobs)
            finally:
                inference.close()
            if not self._next or command.is_ending:
                command.give_up_restarts()
                return
            inference, jobs, self._next, self._waiting = self._next, self._waiting, None, []
            command.expect(jobs)

    def _tick(self, command: Command, inference: Inference, open_jobs: Iterable[Job]) -> None:
        if command.is_ending or self._next:
            return
        if self._waiting:
            taken = {job.input.name for job in open_jobs}
            free = [job for job in self._waiting if job.input.name not in taken]
            self._waiting = [job for job in self._waiting if job.input.name in taken]
            command.expect(free)
            inference.add(free)
        elif self._reading and self._reading.done():
            reading, self._reading = self._reading, None
            try:
                version, self._next = reading.result()
            except Exception as error:  # Whatever it is, the cameras go on.
                command.figures["config_last_reload_successful"] = 0
                command.tell(
                    f"error: not reloaded, so nothing has changed. {command.translate(str(error))}"
                )
                return
            self._apply(version, command)
            self._tick(command, inference, open_jobs)
        elif self._is_due and not self._reading:
            self._is_due = False
            self._reading = self._reader.submit(self._read, inference, command.translate)
        elif not (self._reading or self._version.plan.arguments.video):
            self._retry()

    def _retry(self) -> None:
        """Cameras that have failed behind their source, which has `retries` of its own."""
        jobs = (job for job in self._jobs.values() if job.is_over and job.is_live)
        failed = [job for job in jobs if job.failed_element not in (None, "source")]
        if not failed:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        elif time.monotonic() >= self._retry_at:
            self._waiting = [
                Job(job.input, job.index, settings=job.settings, only=job.only, is_up=job.is_up)
                for job in failed
            ]
            self._jobs |= {job.input.name: job for job in self._waiting}

    def _read(
        self, inference: Inference, translate: Translator
    ) -> tuple[_Version, Inference | None]:
        plan, old = _plan.make(self._typed, translate), self._version
        for name in _FIXED:
            if getattr(plan.arguments, name) != getattr(old.plan.arguments, name):
                key = name.replace("_", "-")
                raise ValueError(f"'{key}' cannot change while the command runs. Restart it.")
        for source in plan.jobs.keys() - old.plan.jobs.keys():
            table = plan.tables.get(source)
            with table.blaming() if table else contextlib.nullcontext():
                source.check_address()
        version = _Version.of(plan)
        must_load = version.models != old.models or not plan.settings.fits(inference.settings)
        if plan.arguments.video and (must_load or version.sources != old.sources):
            raise ValueError("A video cannot be begun again, so with --video restart the command.")
        if must_load:
            return version, _plan.load(plan)
        _plan.examine(plan)
        return version, None

    def _apply(self, version: _Version, command: Command) -> None:
        old, new = self._version.sources, version.sources
        for name, job in [*self._jobs.items()]:
            is_tried_again = job.error and not version.plan.arguments.video
            if new.get(name) != old[name] or is_tried_again or (self._next and not job.is_over):
                del self._jobs[name]
                command.withdraw(job, "restarted" if name in new else "removed")
        self._waiting = [
            job for each, job in version.plan.jobs.items() if each.name not in self._jobs
        ]
        n_added, n_kept = len(new.keys() - old.keys()), len(self._jobs)
        self._jobs |= {job.input.name: job for job in self._waiting}
        self._version = version
        command.figures["config_reloads_total"] += 1
        command.figures["config_last_reload_successful"] = 1
        for warning in version.plan.warnings:
            command.tell(f"warning: {warning}")
        command.tell(
            f"reloaded: {counted(n_added, 'source')} added, {len(old.keys() - new.keys())} removed,"
            f" {len(self._waiting) - n_added} restarted, {n_kept} untouched."
        )
