# SPDX-License-Identifier: LGPL-2.1-or-later
"""What a workload is made of: rows that are measured, and targets that are judged by them."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .clips import Clip
from .common import Result
from .runner import Job

# The results of a workload's rows, by their keys. A row that failed or was left out is missing.
Results = Mapping[str, Result]

# Of ONNX Runtime's CUDA provider, for a model alone.
GRAPH = "enable_cuda_graph=1"
PROVIDER_OPTIONS = {
    "heuristic": f"{GRAPH},prefer_nhwc=1,cudnn_conv_algo_search=HEURISTIC",
    "exhaustive": f"{GRAPH},prefer_nhwc=1,cudnn_conv_algo_search=EXHAUSTIVE",
    "fused": f"{GRAPH},prefer_nhwc=1,cudnn_conv_algo_search=HEURISTIC,fuse_conv_bias=1",
}


@dataclasses.dataclass(frozen=True)
class Row:
    """The fastest of `settings` stands for the row."""

    key: str
    kind: str  # ours, limit or rival.
    label: str
    settings: Mapping[str, Job]
    only_with: str = ""  # A module. Without it the row is shown as absent, which is no failure.


@dataclasses.dataclass(frozen=True)
class Target:
    text: str
    figure: Callable[[Results], float]
    form: str
    least: float = -float("inf")
    most: float = float("inf")
    rivals: Sequence[str] = ()  # The keys of those that it is judged by.


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    title: str
    rows: Sequence[Row]
    targets: Sequence[Target]
    comes_last: bool = False  # Its rows take long.
    shares_warm_up: bool = False  # Its rows load and compile beside others.

    def is_judged_by(self, row: Row) -> bool:
        return row.kind != "rival" or any(row.key in target.rivals for target in self.targets)


def rate(result: Result) -> float:
    return float(statistics.median(result["rates"]))


def make_row(key: str, kind: str, label: str, function: str, **arguments: Any) -> Row:
    return Row(key, kind, label, {"": Job.of(function, **arguments)})


def ours_row(function: str, label: str = "gst-dlpack", key: str = "ours", **arguments: Any) -> Row:
    return make_row(key, "ours", label, function, **arguments)


def decoding_row(clip: Clip) -> Row:
    return make_row("decoding", "limit", "Decoding alone", "ours.decode", clip=clip)


def of_limit(share: float) -> Target:
    def figure(r: Results) -> float:
        return rate(r["ours"]) / min(rate(r["decoding"]), rate(r["model"]))

    return Target(f"{share:.0%} of the limit", figure, "{:.1%}", least=share)


def times(text: str, least: float, *keys: str) -> Target:
    """Our rate over the fastest of the rows `keys`."""

    def figure(r: Results) -> float:
        return rate(r["ours"]) / max(rate(r[key]) for key in keys)

    return Target(text, figure, "{:.2f} ×", least=least, rivals=keys)


def none_of(text: str, field: str) -> Target:
    return Target(text, lambda r: r["ours"][field], "{:.0f}", most=0)
