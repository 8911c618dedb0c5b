# SPDX-License-Identifier: LGPL-2.1-or-later
"""One run of the benchmark: what is measured in which order, and the document that results."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import archives, clips, report, workloads
from .common import Result, Setup
from .rows import Results, Row, Target, Workload, rate
from .runner import Job, Runner

Document = dict[str, Any]

_TAKES_PROPERTIES = ("ours.", "live.", "no_gpu.", "loaders.", "command.")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _varied(row: Row, variant: str) -> Row:
    """Words of `variant` such as NAME=VALUE, in capitals, go to the environment."""
    if row.kind != "ours" or not variant:
        return row
    (job,) = row.settings.values()
    pairs = [word.partition("=")[::2] for word in shlex.split(variant)]
    environment = tuple((k, v) for k, v in pairs if re.fullmatch(r"[A-Z][A-Z0-9_]*", k))
    extra = " ".join(f'{k}="{v}"' for k, v in pairs if (k, v) not in environment)
    arguments = job.arguments + (
        (("extra", extra),) if job.function.startswith(_TAKES_PROPERTIES) else ()
    )
    varied = Job(job.function, arguments, environment)
    return Row(row.key, row.kind, f"{row.label}, `{variant}`", {"": varied})


def _label(workload: Workload, row: Row, setting: str) -> str:
    return f"{workload.name}: {row.label}" + (f" ({setting})" if setting else "")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _is_sound(result: Result) -> bool:
    return "rates" in result and bool(result.get("check", {"ok": True})["ok"])


def _judge(target: Target, results: Results) -> dict[str, Any]:
    try:
        figure = target.figure(results)
    except (KeyError, ZeroDivisionError):
        return {"text": target.text, "figure": None, "met": None}
    met = target.least <= figure <= target.most
    return {"text": target.text, "figure": figure, "shown": target.form.format(figure), "met": met}


@dataclasses.dataclass
class Session:
    setup: Setup
    chosen: Sequence[Workload]
    kinds: Sequence[str]  # Of the rows that are measured.
    variants: Sequence[str]
    quick: bool  # Only a row's first setting is tried.
    deadline: float  # No measurement starts after it.
    apart: bool = False  # No rows warm up side by side.

    def __post_init__(self) -> None:
        self._began = time.monotonic()
        self._results: dict[Job, Result] = {}
        self._best_settings: dict[tuple[str, object], str] = {}

    def jobs(self) -> list[Job]:
        return [job for _, row in self._rows() for job in row.settings.values()]

    def run(self, runner: Runner, on_progress: Callable[[], None]) -> None:
        """In the order of need, so that a budget cuts what is missed least."""
        for clip in {job.get("clip") for job in self.jobs()} - {None}:
            clips.path_of(clip)
        for archive in {job.get("archive") for job in self.jobs()} - {None}:
            archives.lay_out(self.setup, archive)
        rows = self._rows()
        # Decoding needs no model, and PyTorch is being imported meanwhile.
        for workload, row in rows:
            if row.key == "decoding":
                self._measure(runner, workload, row, self.quick)
                on_progress()
        self._build(runner)
        # In two groups, since all at once might not fit in the GPU's memory.
        for is_ours in () if self.apart else (True, False):
            group = [(w, r) for w, r in rows if w.shares_warm_up and (r.kind == "ours") == is_ours]
            self._measure_in_turn(runner, group, on_progress)
        usual = [(workload, row) for workload, row in rows if not workload.comes_last]
        judged = [(workload, row) for workload, row in usual if workload.is_judged_by(row)]
        rounds = [(judged, True), (judged, self.quick), (usual, self.quick), (rows, self.quick)]
        for entries, quick in rounds:
            for workload, row in entries:
                self._measure(runner, workload, row, quick)
                on_progress()

    def _rows_of(self, workload: Workload, variants: Sequence[str]) -> Iterator[Row]:
        for row in (each for each in workload.rows if each.kind in self.kinds):
            for variant in variants if row.kind == "ours" else [""]:
                yield _varied(row, variant)

    def _rows(self) -> list[tuple[Workload, Row]]:
        return [(each, row) for each in self.chosen for row in self._rows_of(each, self.variants)]

    def _build(self, runner: Runner) -> None:
        start, builds = time.monotonic(), workloads.builds(self.setup, self.jobs())
        for model, result in zip(builds, runner.run_together(builds.values()), strict=True):
            if "error" in result:
                say(f"{model.name} could not be made: {result['error']}\n{result['log']}")
                for job in self.jobs():
                    if model in (job.get("model"), job.get("classifier")):
                        self._results[job] = {"error": f"no {model.name}: {result['error']}"}
        if builds:
            say(f"Made the models and their references in {time.monotonic() - start:.0f} s.")

    def _note(self, job: Job, label: str, result: Result) -> None:
        self._results[job] = result
        say(f"[{time.monotonic() - self._began:.0f} s] {label}: {report.summary(result)}")

    def _measure_in_turn(
        self, runner: Runner, rows: list[tuple[Workload, Row]], on_progress: Callable[[], None]
    ) -> None:
        labels = {
            job: _label(workload, row, name)
            for workload, row in rows
            for name, job in list(row.settings.items())[: 1 if self.quick else None]
            if job not in self._results
        }
        if not labels or time.monotonic() >= self.deadline:
            return
        with contextlib.closing(runner.run_in_turn(list(labels))) as results:
            for job, result in results:
                self._note(job, labels[job], result)
                on_progress()
                if time.monotonic() >= self.deadline:
                    break

    def _measure(self, runner: Runner, workload: Workload, row: Row, quick: bool) -> None:
        """A row's settings are compared the first time that it meets a clip. What has been
        measured is not measured again."""
        first = next(iter(row.settings.values()))
        contest = (first.function, first.get("clip") or first.get("archive"))
        winner = self._best_settings.get(contest)
        if row.only_with and not _is_installed(row.only_with):
            self._results[first] = {"absent": True}
            return
        for name in sorted(row.settings, key=lambda name: name != winner):
            job = row.settings[name]
            if job not in self._results and time.monotonic() < self.deadline:
                self._note(job, _label(workload, row, name), runner.run(job))
            if (quick or winner in row.settings) and "rates" in self._results.get(job, {}):
                return
        if len(row.settings) > 1 and (best := self._best(row)) and "rates" in best:
            self._best_settings[contest] = best["setting"]

    def _best(self, row: Row) -> Result | None:
        tried = [
            self._results[job] | {"setting": name}
            for name, job in row.settings.items()
            if job in self._results
        ]

        def merit(result: Result) -> tuple[bool, float]:
            return _is_sound(result), rate(result) if "rates" in result else 0

        if not tried:
            return None
        best, *others = sorted(tried, key=merit, reverse=True)
        return best | ({"other_settings": others} if others else {})

    def describe(self) -> list[Document]:
        """Targets are judged only where our results, and those of the limits, are right."""
        described = []
        for workload in self.chosen:
            rows = [
                {"label": row.label, "kind": row.kind, "result": self._best(row)}
                for row in self._rows_of(workload, self.variants)
            ]
            targets = []
            for variant in self.variants:
                found = {row.key: self._best(row) for row in self._rows_of(workload, [variant])}
                sound = {key: each for key, each in found.items() if each and _is_sound(each)}
                sound |= self._timed_rivals(workload)
                targets += [_judge(each, sound) | {"variant": variant} for each in workload.targets]
            names = {"name": workload.name, "title": workload.title}
            described.append(names | {"rows": rows, "targets": targets})
        return described

    def _timed_rivals(self, workload: Workload) -> dict[str, Result]:
        """A rival's rate stands even where its results differ: the table says so."""
        found = {row.key: self._best(row) for row in workload.rows if row.kind == "rival"}
        return {key: each for key, each in found.items() if each and "rates" in each}

    def all_sound(self) -> bool:
        """Rivals resize in their own ways, so their results may differ."""
        bests = [(self._best(row) or {"error": ""}, row.kind) for _, row in self._rows()]
        return all(
            "error" not in best if kind == "rival" else _is_sound(best) for best, kind in bests
        )
