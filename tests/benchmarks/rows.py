# SPDX-License-Identifier: LGPL-2.1-or-later
"""What a workload is made of: rows that are measured, and targets that are judged by them."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence

from .common import Result
from .runner import Job

# The results of a workload's rows, by their keys. A row that failed or was left out is missing.
Results = Mapping[str, Result]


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

    def is_judged_by(self, row: Row) -> bool:
        return row.kind != "rival" or any(row.key in target.rivals for target in self.targets)


def rate(result: Result) -> float:
    return float(statistics.median(result["rates"]))
