# SPDX-License-Identifier: LGPL-2.1-or-later
"""Many running streams, each a pipeline of its own in one process, and what they count."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gstdlpack
from gstdlpack import quote

from . import timing
from .common import DEFAULT_BATCH, Failure, Model, Result, Setup, left_running
from .reference import Line

_SINK = "name=sink sync=false async=false enable-last-sample=false"
FAKESINK = f"fakesink {_SINK}"
_TO_SETTLE = 60  # Seconds.


def source(setup: Setup, path: Path, properties: str = "") -> str:
    return f"dlpackurisrc name=source uri={quote(path)} device={setup.device} {properties}"


def stock_parser(path: Path) -> str:
    return f"filesrc location={quote(path)} ! qtdemux ! h264parse"


def stock_decoder(setup: Setup) -> str:
    """It hands out its surfaces, which by default it would copy."""
    if not setup.cuda:
        return "avdec_h264 max-threads=1"
    return "nvh264dec num-output-surfaces=0 ! video/x-raw(memory:CUDAMemory)"


def infer(setup: Setup, model: Model, runtime: str, extra: str, name: str = "infer") -> str:
    properties: dict[str, object] = {
        "model": model.path(setup, runtime),
        "device": setup.device,
        "postprocess": model.head,
        "fit": model.fit,
        "channels": model.channels,
        "scale": model.scale,
        "mean": model.mean,
        "std": model.std,
    }
    if setup.batch != DEFAULT_BATCH:
        properties["max-batch"] = setup.batch
    if runtime == "libtorch":
        size = model.size(setup)
        properties |= {"width": size, "height": size, "layout": "nhwc", "dtype": setup.dtype}
    listed = " ".join(f"{key}={quote(value)}" for key, value in properties.items())
    return f"dlpackinfer name={name} {listed} {extra}"


def _lines_file(setup: Setup) -> Path:
    return setup.folder / f"lines-{os.getpid()}.json"


def sink(setup: Setup, model: Model, index: int) -> str:
    """The first stream's JSON is kept to be checked. A detector's workload includes JSON."""
    if index == 0:
        path = quote(_lines_file(setup))
        return f"dlpackjson ! filesink {_SINK} buffer-mode=unbuffered location={path}"
    if model.head == "classify":
        return FAKESINK
    return f"dlpackjson ! filesink {_SINK} location={os.devnull}"


def read_lines(setup: Setup) -> list[Line]:
    text = _lines_file(setup).read_text()
    _lines_file(setup).unlink()
    # The last line may be half written.
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Streams:
    """Starts the pipelines, and waits until each has delivered a frame. At most `at_once` of them
    are waiting for their first."""

    def __init__(self, descriptions: Iterable[str], at_once: int = sys.maxsize) -> None:
        warnings.simplefilter("ignore", gstdlpack.PipelineWarning)
        self.pipelines = [gstdlpack.Pipeline(description) for description in descriptions]
        left_running.append(self)
        self.start_times = []
        for index, pipeline in enumerate(self.pipelines):
            if index >= at_once:
                self._wait_until(self.pipelines[index - at_once], 1)
            pipeline.start()
            self.start_times.append(time.monotonic())
            # The log is shown where a row runs out of time.
            if index % 25 == 24:
                print(f"{index + 1} streams started in {self._since_start():.1f} s", flush=True)
        self.wait_for_frames(1)
        self.start_seconds = self._since_start()

    def wait_for_frames(self, count: int) -> None:
        """Until every stream has delivered `count` more."""
        for pipeline, before in zip(self.pipelines, self.each("sink", "rendered"), strict=True):
            self._wait_until(pipeline, before + count)

    def descriptions(self) -> list[dict[str, Any]]:
        """The latest of each model in the first stream."""
        posted = (each for each in self.pipelines[0].messages if each.name == "dlpack-description")
        return list({each.element: each.fields for each in posted}.values())

    def settle(self) -> None:
        """Until no model has anything left to prepare."""
        deadline = time.monotonic() + _TO_SETTLE
        while any(each.get("pending") for each in self.descriptions()):
            if time.monotonic() > deadline:
                raise Failure(f"a model is still being prepared after {_TO_SETTLE} s")
            self.check()
            timing.nap()

    def each(self, element: str, field: str) -> list[Any]:
        return [pipeline.stats(element)[field] for pipeline in self.pipelines]

    def count(self) -> int:
        return sum(self.each("sink", "rendered"))

    def measure(self, setup: Setup, elements: Iterable[str] = ()) -> Result:
        """Times the windows. `elements` are those of ours whose copies are counted."""

        def copies() -> int:
            return sum(sum(self.each(name, "copies")) for name in elements)

        before = self._totals(elements) | {"copies": copies()}
        result = timing.windows(setup, self.count)
        after = self._totals(elements) | {"copies": copies()}
        self.check()
        change = {name: after[name] - before[name] for name in after}
        if elements:
            result["copies"] = change["copies"]
        if "infer" in elements:
            result["drops"] = change["drops"]
            result["instances"] = max(self.each("infer", "instances"))
            result["batch"] = change["batched"] / max(change["batches"], 1)
            result["stats_latency_ms"] = {
                name: statistics.median(self.each("infer", f"latency-{name}-ns")) / 1e6
                for name in ("p50", "p99")
            }
        result["warnings"] = sorted({text for each in self.pipelines for text in each.warnings})[:5]
        return result

    def check(self) -> None:
        """Raises what went wrong in any stream."""
        for pipeline in self.pipelines:
            self._check(pipeline, 0)

    def _since_start(self) -> float:
        return time.monotonic() - self.start_times[0]

    def _wait_until(self, pipeline: gstdlpack.Pipeline, frames: int) -> None:
        while pipeline.stats("sink")["rendered"] < frames:
            self._check(pipeline, 0.01)

    def _totals(self, elements: Iterable[str]) -> dict[str, Any]:
        stats = [each.stats("infer") for each in self.pipelines if "infer" in elements]
        return {
            "drops": sum(each["drops"] for each in stats),
            "batches": sum(each["batches"] for each in stats),
            "batched": sum(each["batches"] * each["batch-size-mean"] for each in stats),
        }

    @staticmethod
    def _check(pipeline: gstdlpack.Pipeline, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            pipeline.wait(seconds)
            raise Failure("a stream ended before the measurement did")


def decode(setup: Setup, path: Path) -> Result:
    """The decoders' limit. The elements are stock ones, so it does not depend on ours."""
    running = Streams(
        [f"{stock_parser(path)} ! {stock_decoder(setup)} ! {FAKESINK}"] * setup.streams
    )
    timing.warm_up(setup, running.count)
    return running.measure(setup)
