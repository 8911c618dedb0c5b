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
import sys
import time
import traceback
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .common import Failure, Result, Setup
from .machine import Gpu

_MEMORY_INTERVAL = 0.25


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
        always = ("rivals.", "loader_rivals.", "antialias.", "alone.libtorch", "build.generated_")
        return self.function.startswith(always) or self.get("runtime") == "libtorch"


def _child(job: Job, setup: Setup, log: Path, patience: float, results: Connection) -> None:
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
    results.send(result)
    sys.stdout.flush()
    os._exit(0)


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
        idle = self._gpu.used_mb() if self._gpu else 0
        started = self._start(job)
        most, result = self._finish(*started)
        return result | (
            {"gpu_mb": max(most - idle, 0)} if self._gpu and "error" not in result else {}
        )

    def run_together(self, jobs: Iterable[Job]) -> list[Result]:
        return [self._finish(*started)[1] for started in [self._start(job) for job in jobs]]

    def _start(self, job: Job) -> tuple[Any, Connection, Path, float]:
        context: Any = multiprocessing.get_context("forkserver" if job.uses_torch else "spawn")
        log = self._setup.folder / f"{next(self._numbers)}-{job.function}.log"
        log.write_text("")
        # Hundreds of decoders take their time to start, and so do a cold disk and a compiler.
        is_many = (job.get("count") or job.get("streams") or 0) > 99
        slow = is_many or job.function.startswith("build.") or job.get("fuse")
        patience = self._timeout * (3 if slow else 1)
        reading, writing = context.Pipe(duplex=False)
        process = context.Process(target=_child, args=(job, self._setup, log, patience, writing))
        process.daemon = True
        process.start()
        writing.close()
        return process, reading, log, patience

    def _finish(
        self, process: Any, reading: Connection, log: Path, patience: float
    ) -> tuple[float, Result]:
        """The most GPU memory that was in use, and the result."""
        start, most, result = time.monotonic(), 0.0, None
        while not reading.poll(_MEMORY_INTERVAL) and time.monotonic() < start + patience:
            most = max(most, self._gpu.used_mb() if self._gpu else 0)
        if reading.poll():
            with contextlib.suppress(EOFError):
                result = reading.recv()
            process.join(5)
        else:
            result = {"error": f"no result in {patience:.0f} s"}
        process.kill()
        process.join(30)
        if result is None:
            result = {"error": f"the process ended with status {process.exitcode}"}
        if "error" in result:
            result["log"] = log.read_text(errors="replace")[-3000:]
        return most, result | {"took": time.monotonic() - start}
