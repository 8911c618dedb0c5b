# SPDX-License-Identifier: LGPL-2.1-or-later
"""Cameras, played by files that the clock paces. To the elements after it, clocksync is live."""

from __future__ import annotations

import ctypes
import dataclasses
import math
import os
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np

from . import clips, streams, timing
from .clips import Clip
from .common import Model, Result, Setup
from .reference import Array, Reference
from .streams import Streams

_FRAME_RATE = 30
_LONGEST_START = 200  # Seconds.
# The driver opens one decoder at a time, and a file that had to wait races to catch up.
_STARTING_AT_ONCE = 4
_KEY_FRAMES = "keyframes-only=true share-decoder=true"
_PACER = "identity name=sent ! clocksync name=pacer"


class _Stopwatch:
    def __init__(self, setup: Setup) -> None:
        library = setup.folder / "stopwatch.so"
        if not library.exists():
            query = ["pkg-config", "--cflags", "--libs", "gstreamer-1.0"]
            flags = shlex.split(subprocess.check_output(query, text=True))
            source = Path(__file__).with_name("stopwatch.c")
            compiler = shlex.split(os.environ.get("CC", "cc"))
            subprocess.check_call(
                [*compiler, "-O2", "-shared", "-fPIC", "-o", library, source, *flags]
            )
        self._library = ctypes.CDLL(str(library))
        self._library.stopwatch_install()

    def take_ms(self) -> Array:
        times = np.empty(1 << 22, np.uint64)
        count = self._library.stopwatch_take(ctypes.c_void_p(times.ctypes.data), len(times))
        return times[:count] / 1e6


def _start_afresh(running: Streams, period: float) -> None:
    """Forgives the time that starting took, and spreads the cameras evenly over a period."""
    count = len(running.pipelines)
    for index, pipeline in enumerate(running.pipelines):
        phase = index / count * period
        due = math.ceil((time.monotonic() - phase) / period) * period + phase
        position = pipeline.stats("sent")["num-buffers"] * period
        offset = due - running.start_times[index] - position
        # A camera that is on time must not jump ahead, which would add a frame.
        ahead = pipeline.get("pacer", "ts-offset") / 1e9 - offset
        offset += max(math.ceil(ahead / period - 1e-3), 0) * period
        pipeline.set("pacer", "ts-offset", round(offset * 1e9))


def cameras(
    setup: Setup,
    clip: Clip,
    model: Model,
    runtime: str,
    count: int,
    keyframes: bool = False,
    extra: str = "",
) -> Result:
    rate = 1 if keyframes else _FRAME_RATE
    # A window sees every camera.
    setup = dataclasses.replace(setup, seconds=max(setup.seconds, 1 / rate))
    stopwatch = _Stopwatch(setup)
    path = clips.looped(setup, clip, _FRAME_RATE * (_LONGEST_START + setup.seconds * setup.runs))
    if keyframes:
        source = f"{streams.source(setup, path, _KEY_FRAMES)} ! {_PACER}"
    else:
        source = f"{streams.stock_parser(path)} ! {_PACER} ! {streams.stock_decoder(setup)}"
    infer = streams.infer(setup, model, runtime, extra)
    sinks = (streams.sink(setup, model, index) for index in range(count))
    running = Streams((f"{source} ! {infer} ! {sink}" for sink in sinks), _STARTING_AT_ONCE)

    # The second time is for the pauses in which the runtime met new batch sizes.
    for _ in range(2):
        running.settle()
        _start_afresh(running, 1 / rate)
        running.wait_for_frames(math.ceil(rate * min(setup.seconds, 1)))
    stopwatch.take_ms()
    result = running.measure(setup, ["source", "infer"] if keyframes else ["infer"])
    latency = timing.percentiles(stopwatch.take_ms())

    # Frames that were dropped or passed over are not numbered.
    lines = streams.read_lines(setup)
    numbered = (line | {"frame": round(line["pts_ns"] * _FRAME_RATE / 1e9)} for line in lines)
    return result | {
        "offered": count * rate,
        "start_seconds": running.start_seconds,
        "latency_ms": latency,
        "check": Reference(setup, model, clip).check(numbered),
    }
