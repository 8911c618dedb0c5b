# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs each measurement in a process of its own, so that a crash or a hang costs only its row."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import importlib
import itertools
import multiprocessing
import multiprocessing.forkserver
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Generator, Iterable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from . import turns
from .common import Failure, Result, Setup
from .machine import Gpu

_MEMORY_INTERVAL = 0.25
_LONGEST_RELEASE = 3


@dataclasses.dataclass(frozen=True)
class Job:
    """A call of `function`, named as module.function, with the setup and `arguments`."""

    function: str
    arguments: tuple[tuple[str, Any], ...]
    environment: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, function: str, **arguments: Any) -> Job:
        return cls(function, tuple(sorted(arguments.items())))

    def get(self, name: str) -> Any:
        return dict(self.arguments).get(name)

    @property
    def uses_torch(self) -> bool:
        always: tuple[str, ...] = (
            "rivals.",
            "loader_rivals.",
            "antialias.",
            "alone.libtorch",
            "build.generated_",
        )
        always += ("yolo11.", "vit.")
        return self.function.startswith(always) or self.get("runtime") == "libtorch"


def _child(
    job: Job, setup: Setup, log: Path, patience: float, results: Connection, takes_turns: bool
) -> None:
    # What it starts is then stopped and killed with it.
    os.setpgid(0, 0)
    turns.runner = results if takes_turns else None
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    faulthandler.dump_traceback_later(patience - 1)
    os.environ.update(job.environment)
    # Each stream opens several files.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if job.get("streams"):
        setup = dataclasses.replace(setup, streams=job.get("streams"))
    module, _, name = job.function.partition(".")
    arguments = {key: value for key, value in job.arguments if key != "streams"}
    try:
        function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        result = function(setup, **arguments)
    except Exception as error:
        traceback.print_exc()
        kind = "" if isinstance(error, Failure) else f"{type(error).__name__}: "
        result = {"error": f"{kind}{error}"}
    sys.stdout.flush()
    results.send(result)
    # It keeps its memory until the runner has looked, or has gone.
    results.poll(None)
    os.killpg(0, signal.SIGKILL)


@dataclasses.dataclass
class _Started:
    process: Any
    connection: Connection
    log: Path
    patience: float

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        if not self.connection.closed:
            self.signal(signal.SIGKILL)
            self.process.kill()
            self.process.join(30)
            self.connection.close()


class Runner:
    def __init__(self, setup: Setup, gpu: Gpu | None, timeout: float, jobs: Sequence[Job]) -> None:
        """PyTorch is imported once, while other work goes on, by a process that the jobs which
        need it are forked from. Importing it does not start CUDA."""
        self._setup, self._gpu = setup, gpu
        self._timeout = timeout + setup.seconds * setup.runs
        self._numbers = itertools.count()
        if any(job.uses_torch for job in jobs):
            # PyTorch first would load the system's C++ library, which can be too old for GStreamer.
            modules = ["cv2", "torch"]
            if any(job.function.startswith("loader_rivals.") for job in jobs):
                modules.append("torch._dynamo")  # Importing torchcodec takes seconds without it.
            multiprocessing.forkserver.set_forkserver_preload(modules)
            multiprocessing.forkserver.ensure_running()

    def run(self, job: Job) -> Result:
        return self._finish(self._start(job))

    def run_together(self, jobs: Iterable[Job]) -> list[Result]:
        """For work that is not timed."""
        started = [self._start(job) for job in jobs]
        return [self._finish(each, with_memory=False) for each in started]

    def run_in_turn(self, jobs: Sequence[Job]) -> Generator[tuple[Job, Result], None, None]:
        """They load and compile side by side, and each is stopped when it is ready to be timed.
        Then they go on one at a time."""
        started = {job: self._start(job, takes_turns=True) for job in jobs}
        try:
            warming = {each.connection: job for job, each in started.items()}
            deadline = time.monotonic() + max((e.patience for e in started.values()), default=0)
            while warming:
                speaking: list[Any] = wait(list(warming), max(deadline - time.monotonic(), 0))
                for connection in speaking or list(warming):
                    job = warming.pop(connection)
                    if (said := _receive(started[job])) == turns.READY:
                        started[job].signal(signal.SIGSTOP)
                    else:
                        yield job, _conclude(started.pop(job), said)
            for job, each in started.items():
                each.signal(signal.SIGCONT)
                with contextlib.suppress(OSError):
                    each.connection.send(None)
                yield job, self._finish(each)
        finally:
            for each in started.values():
                each.kill()

    def _start(self, job: Job, takes_turns: bool = False) -> _Started:
        context: Any = multiprocessing.get_context("forkserver" if job.uses_torch else "spawn")
        log = self._setup.folder / f"{next(self._numbers)}-{job.function}.log"
        log.write_text("")
        # Hundreds of decoders take their time to start, and so do a cold disk and a compiler.
        is_many = (job.get("count") or job.get("streams") or 0) > 99
        compiles = job.function.startswith(("build.", "vit.", "ours.", "live.", "command.steady"))
        patience = self._timeout * (3 if is_many or compiles or takes_turns else 1)
        ours, theirs = context.Pipe()
        arguments = (job, self._setup, log, patience, theirs, takes_turns)
        process = context.Process(target=_child, args=arguments, daemon=True)
        process.start()
        theirs.close()
        return _Started(process, ours, log, patience)

    def _finish(self, started: _Started, with_memory: bool = True) -> Result:
        """`gpu_mb` is the most that was in use, less what is in use once the process has gone."""
        gpu = self._gpu if with_memory else None
        start, most = time.monotonic(), 0.0
        try:
            is_over = False
            while not is_over and time.monotonic() < start + started.patience:
                is_over = started.connection.poll(_MEMORY_INTERVAL)
                most = max(most, gpu.used_mb() if gpu else 0)
            result = _conclude(started, _receive(started))
        finally:
            started.kill()
        if gpu and "error" not in result:
            result["gpu_mb"] = max(most - _used_after_release(gpu, most), 0)
        return result | {"took": time.monotonic() - start}


def _receive(started: _Started) -> Any:
    """None where the process has died."""
    if not started.connection.poll():
        return {"error": f"no result in {started.patience:.0f} s"}
    try:
        return started.connection.recv()
    except (EOFError, OSError):
        return None


def _conclude(started: _Started, said: Result | None) -> Result:
    started.kill()
    died = {"error": f"the process ended with status {started.process.exitcode}"}
    result = died if said is None else said
    if "error" in result:
        result["log"] = started.log.read_text(errors="replace")[-3000:]
    return result


def _used_after_release(gpu: Gpu, most: float) -> float:
    """A command that its row has started outlives the row by a moment."""
    before, deadline = most, time.monotonic() + _LONGEST_RELEASE
    while time.monotonic() < deadline:
        used = gpu.used_mb()
        if used == before and used < most:
            break
        before = used
        time.sleep(0.1)
    return before
