# SPDX-License-Identifier: LGPL-2.1-or-later
"""Warming up, and consecutive windows of time over something that keeps running."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from . import turns
from .common import Result, Setup

_LONGEST_WARM_UP = 6.0
_STEADY = 0.05

Count = Callable[[], int]
Step = Callable[[], object]


def nap() -> None:
    """The step of work that goes on in other threads."""
    time.sleep(0.02)


def window(seconds: float, count: Count, step: Step = nap) -> float:
    """Frames a second."""
    start, before = time.perf_counter(), count()
    while time.perf_counter() - start < seconds:
        step()
    elapsed = time.perf_counter() - start
    return (count() - before) / elapsed


def warm_up(setup: Setup, count: Count, step: Step = nap) -> None:
    """Lasts until two short windows agree: runtimes pause at each new batch size."""
    turns.wait()
    seconds = min(setup.seconds, 0.3)
    deadline = time.perf_counter() + (_LONGEST_WARM_UP if setup.cuda else 2 * seconds)
    rate = window(seconds, count, step)
    while time.perf_counter() < deadline:
        before, rate = rate, window(seconds, count, step)
        if abs(rate - before) < _STEADY * rate:
            break


def rate_of_bursts(times: Sequence[float], counts: Sequence[int]) -> float:
    """Frames a second, from those that came at each of `times`, which begin at 0. Decoders that
    work side by side deliver in bursts, and a plain count would depend on where the window's ends
    fall among them. So the counts are weighted by a Hann window."""
    weights = np.sin(np.pi * np.array(times) / times[-1]) ** 2
    return float(2 * weights @ counts / times[-1])


def percentiles(times: Collection[float]) -> dict[str, float]:
    p50, p99 = np.percentile(np.asarray(times), [50, 99])
    return {"p50": float(p50), "p99": float(p99)}


def _thread_times(pid: int) -> Counter[tuple[str, str]]:
    """Clock ticks in user and system mode, by thread name. Numbers in names are left out."""
    ticks: Counter[tuple[str, str]] = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            name, _, rest = (task / "stat").read_text().partition("(")[2].rpartition(")")
            name = re.sub(r"\d+[\da-f]*", "N", name)
            ticks[name, "user"] += int(rest.split()[11])
            ticks[name, "system"] += int(rest.split()[12])
    return ticks


def _cpu_seconds(pid: int) -> float:
    if pid == os.getpid():
        return time.process_time()
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def costs(measure: Callable[[], list[float]], pid: int = 0) -> Result:
    """`rates`, and the `cores` that the process kept busy meanwhile: in all, and by `threads`."""
    pid = pid or os.getpid()
    before = _thread_times(pid)
    start, cpu = time.perf_counter(), _cpu_seconds(pid)
    rates = measure()
    seconds, cpu = time.perf_counter() - start, _cpu_seconds(pid) - cpu
    threads: dict[str, dict[str, float]] = {}
    for (name, mode), ticks in (_thread_times(pid) - before).most_common():
        threads.setdefault(name, {})[mode] = round(ticks / os.sysconf("SC_CLK_TCK") / seconds, 3)
    return {"rates": rates, "cores": cpu / seconds, "threads": threads}


def windows(setup: Setup, count: Count, step: Step = nap) -> Result:
    return costs(lambda: [window(setup.seconds, count, step) for _ in range(setup.runs)])


def time_calls(setup: Setup, step: Step, frames: int) -> Result:
    """The rate of a `step` that has finished `frames` frames when it returns."""
    done = 0

    def counted() -> None:
        nonlocal done
        step()
        done += frames

    counted()
    warm_up(setup, lambda: done, counted)
    return windows(setup, lambda: done, counted)
