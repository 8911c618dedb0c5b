# SPDX-License-Identifier: LGPL-2.1-or-later
"""A run's document as Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .common import Result

_VERDICTS = {True: "met", False: "**missed**", None: "not judged"}
_COLUMNS = ["", "Frames/s", "Spread", "CPU cores", "GPU memory", "Agree", "Notes"]


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in (heading, *rows)
    ]
    lines.insert(1, "|---" * len(heading) + "|")
    return "\n".join(lines)


def _preparation(description: Mapping[str, Any]) -> Iterator[str]:
    forms = {"precision": "{}", "batch-size": "batches of {}", "changes": "{}"}
    yield from (form.format(description[k]) for k, form in forms.items() if description.get(k))
    if description.get("instances", 1) > 1:
        yield f"{description['instances']} instances"
    if description.get("pending"):
        yield "still preparing"


def _notes(result: Result) -> Iterator[str]:
    if result.get("setting"):
        others = sum("rates" in each for each in result.get("other_settings", []))
        yield result["setting"] + (f", the best of {others + 1}" if others else "")
    if latency := result.get("latency_ms"):
        yield f"p50 {latency['p50']:.2f} ms, p99 {latency['p99']:.2f} ms"
    if "start_seconds" in result:
        yield f"started in {result['start_seconds']:.0f} s"
    if "first_batch_seconds" in result:
        yield f"first batch after {result['first_batch_seconds']:.2f} s"
    if "first_result_seconds" in result:
        yield f"first result after {result['first_result_seconds']:.2f} s"
    if "settled_seconds" in result:
        yield f"settled after {result['settled_seconds']:.0f} s"
    yield from _preparation(result.get("description", {}))
    if "ms" in result:
        yield f"{result['ms']:.3f} ms a batch"
    if "batch" in result:
        yield f"batches of {result['batch']:.3g}"
    if result.get("instances", 1) > 1:
        yield f"{result['instances']} instances"
    if "boxes" in result:
        yield f"{result['boxes']:.1f} boxes a frame"
    for name in ("drops", "copies"):
        if result.get(name):
            yield f"{result[name]:,} {name}"


def _cells(result: Result | None) -> list[str]:
    if result is None:
        return ["not measured", *[""] * 5]
    if "absent" in result:
        return ["not installed", *[""] * 5]
    if "error" in result:
        return ["**failed**", *[""] * 4, " ".join(result["error"].split())[:200]]
    rates, check = result["rates"], result.get("check")
    middle = statistics.median(rates)
    return [
        f"{middle:,.0f}" if middle >= 100 else f"{middle:.1f}",
        f"{(max(rates) - min(rates)) / middle:.1%}" if middle and len(rates) > 1 else "",
        f"{result['cores']:.2f}" if "cores" in result else "",
        f"{result['gpu_mb'] / 1e3:.1f} GB" if "gpu_mb" in result else "",
        f"{'' if check['ok'] else '**differs**: '}{check['agree']}/{check['of']}" if check else "",
        "; ".join(_notes(result)),
    ]


def summary(result: Result) -> str:
    """For the progress log."""
    if "error" in result:
        return f"FAILED: {result['error']}\n{result['log'][-1500:]}"
    units = ["{} frames/s", "spread {}", "{} cores", "{}", "agree {}", "{}"]
    parts = [unit.format(cell) for unit, cell in zip(units, _cells(result), strict=True) if cell]
    warnings = "".join(f"\n  warning: {text[:300]}" for text in result.get("warnings", []))
    busy = {name: sum(modes.values()) for name, modes in result.get("threads", {}).items()}
    threads = ", ".join(f"{name} {cores:.2f}" for name, cores in busy.items() if cores >= 0.03)
    return f"{', '.join(parts)} [{result['took']:.0f} s; cores: {threads}]{warnings}"


def _targets(workloads: Iterable[Mapping[str, Any]]) -> Iterator[list[str]]:
    for workload in workloads:
        for index, target in enumerate(workload["targets"]):
            text = target["text"] + (f" (`{target['variant']}`)" if target["variant"] else "")
            title = "" if index else workload["title"]
            yield [title, text, target.get("shown", ""), _VERDICTS[target["met"]]]


def markdown(document: Mapping[str, Any]) -> str:
    facts = dict(document["machine"])
    workloads = document["workloads"]
    parts = []
    for workload in workloads:
        rows = [[row["label"], *_cells(row["result"])] for row in workload["rows"]]
        parts += [f"### `{workload['name']}`: {workload['title']}", _table(_COLUMNS, rows)]
        for row in workload["rows"]:
            facts |= (row["result"] or {}).get("versions", {})
    machine = "; ".join(f"{name}: {value}" for name, value in facts.items())
    windows = f"The median of {document['runs']} windows of {document['seconds']:g} s"
    parts += ["### Targets", _table(["Workload", "Target", "Measured", ""], _targets(workloads))]
    return "\n\n".join([f"`{document['command']}`. {windows}. {machine}.", *parts])
