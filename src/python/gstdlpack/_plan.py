# SPDX-License-Identifier: LGPL-2.1-or-later
"""From the command's options to its jobs, each with its settings, and to the loaded models."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from . import _cascade, _config, _inputs, _options, _outputs
from ._inference import Inference
from ._inputs import Input
from ._messages import Translator
from ._options import OVERLAY
from ._parts import Job
from ._settings import Settings, check, describe

_MOST_LIST_MEGABYTES, _MOST_LIST_LINES = 128, 1_000_000
_QUOTED = re.compile(rb'^"(.+)"$')
_NO_ZONES = "{}"
# The thread that takes the lines also saves snapshots, and starts and stops other cameras.
_LINES_QUEUE = f"queue max-size-buffers=1000 max-size-bytes={8 << 20} max-size-time=0"


@dataclasses.dataclass
class Plan:
    arguments: argparse.Namespace
    settings: Settings
    """What the sources' own settings are laid over."""
    jobs: dict[Input, Job] = dataclasses.field(default_factory=dict)
    tables: dict[Input, _config.Source] = dataclasses.field(default_factory=dict)
    passed_over: list[str] = dataclasses.field(default_factory=list)
    warnings: dict[str, None] = dataclasses.field(default_factory=dict)

    def add(self, source: Input, settings: Settings, only: str | None) -> None:
        only = only or self.arguments.only or "all"
        self.jobs[source] = Job(source, len(self.jobs), settings=settings, only=only)


def _read_list(name: str) -> list[str]:
    if name == "-" and sys.stdin is None:
        raise ValueError("Standard input is closed. Give --list a file.")
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        content = file.read((_MOST_LIST_MEGABYTES << 20) + 1)
    n_lines = max(content.count(b"\n"), content.count(b"\r"))
    if len(content) > _MOST_LIST_MEGABYTES << 20 or n_lines > _MOST_LIST_LINES:
        raise ValueError(
            f"'{name}' has more than {_MOST_LIST_LINES:,} lines or {_MOST_LIST_MEGABYTES} MB."
            " Give --list a shorter file, with one source a line."
        )
    with contextlib.suppress(UnicodeError):
        # Only a byte order mark counts, and a path need not be valid UTF-8.
        text = content.decode(json.detect_encoding(content[:3]), "surrogateescape")
        if "\0" not in text:
            # Lists that were joined have a mark each, and file managers copy a path in quotes.
            lines = text.replace("\ufeff", "").encode(errors="surrogateescape").splitlines()
            names = (line.strip() for line in lines if not line.lstrip().startswith(b"#"))
            return [os.fsdecode(_QUOTED.sub(rb"\1", name)) for name in names if name]
    raise ValueError(f"'{name}' is not text. Give --list a file with one source a line.")


def _prepare_blur(models: list[dict[str, object]]) -> Iterator[str]:
    """Yields warnings."""
    for each in models:
        check("dlpackinfer", {"every": each.get("every", "1")})
        if each.get("every", "1") != "1":
            yield "--every is set aside, since a blur needs the model on every frame."
        # Stated, so that a .modelinfo file's does not count either.
        each["every"] = 1


def _settle(
    arguments: argparse.Namespace, own: dict[str, object], warnings: dict[str, None]
) -> Settings:
    """The options by element, with a source's `own` in place of the common ones."""
    stated = arguments.properties | own
    overlay = {n.removeprefix(OVERLAY): stated.pop(n) for n in [*stated] if n.startswith(OVERLAY)}
    later = [dict(each) for each in arguments.later_models]
    if "blur" in overlay:
        warnings |= dict.fromkeys(_prepare_blur([stated, *later]))
    # A model would drop a camera's frames after a tenth of a second, and opening another camera's
    # decoder can hold up a busy GPU for seconds. In the source they wait as small packets.
    if _has_pauses(arguments):
        for each in [stated, *later]:
            each.setdefault("leaky", "no")
    draws = bool(arguments.video or arguments.snapshots)
    for name in ("colorimetry", "device"):
        if draws and name in stated:
            overlay.setdefault(name, stated[name])
    check("dlpackoverlay", overlay)
    # All streams have the same elements. A service's may get their zones at a later reload.
    if arguments.config and _may_have_events(arguments):
        stated.setdefault("zones", _NO_ZONES)
    settings = Settings.sort(stated, arguments.track, later)
    varies = _has_pauses(arguments) and "max-lateness" not in stated
    return dataclasses.replace(settings, overlay=overlay if draws else None, varies_lateness=varies)


def _has_pauses(arguments: argparse.Namespace) -> bool:
    return bool(arguments.config or arguments.snapshots)


def _may_have_events(arguments: argparse.Namespace) -> bool:
    elements = _options.find_elements()
    stated = [arguments.properties, *(table.own.properties for table in arguments.tables)]
    tracks = any(elements[n] in ("dlpacktrack", "dlpackzones") for each in stated for n in each)
    only = [arguments.only, *(table.own.only for table in arguments.tables)]
    return bool(tracks or arguments.track or arguments.snapshots or "events" in only)


def _may_track_embeddings(plan: Plan) -> bool:
    return len(plan.settings.models) > 1 and plan.settings.tracker is not None


def _add_table(plan: Plan, table: _config.Source, names: set[str]) -> None:
    settings = _settle(plan.arguments, table.own.properties, plan.warnings)
    if fault := _options.find_source_fault(plan.arguments, table.own.properties):
        raise ValueError(f"{fault}.")
    for each in _inputs.expand([table.uri], plan.passed_over.append):
        if table.name and each.folder:
            raise ValueError("A folder's files go by their own names. Leave 'name' out.")
        name = table.name or each.name
        for secret in () if table.name else plan.arguments.secrets:
            name = name.replace(secret, "***")
        if name in names:
            raise ValueError(f"Two sources are called '{name}'. Give each a 'name' of its own.")
        names.add(name)
        source = dataclasses.replace(each, name=name)
        plan.add(source, settings, table.own.only)
        plan.tables[source] = table


def make(typed: argparse.Namespace, translate: Translator) -> Plan:
    """Reads the configuration, the list and the folders, and writes nothing."""
    arguments = _config.read(typed) if typed.config else typed
    _options.complete(arguments)
    stated = [arguments.properties, *arguments.later_models]
    translate.learn((value for each in stated for value in each.values()), arguments.secrets)
    warnings: dict[str, None] = {}
    plan = Plan(arguments, _settle(arguments, {}, warnings), warnings=warnings)
    if arguments.tracked_embeddings is not None and not _may_track_embeddings(plan):
        raise ValueError("--tracked-embeddings needs --track, and a second model that gives them.")
    listed = _read_list(arguments.list) if arguments.list else []
    for each in _inputs.expand([*arguments.sources, *listed], plan.passed_over.append):
        plan.add(each, plan.settings, None)
    names = {each.name for each in plan.jobs}
    for table in arguments.tables:
        with table.blaming():
            _add_table(plan, table, names)
    if not plan.jobs:
        raise ValueError(f"'{arguments.list}' lists no source. Put one on each line.")
    wants_events = arguments.snapshots or any(job.only == "events" for job in plan.jobs.values())
    zones = [(job.settings or plan.settings).zones or {} for job in plan.jobs.values()]
    if wants_events and all(each.get("zones", _NO_ZONES) == _NO_ZONES for each in zones):
        warnings["no source has zones or lines, so the only events are 'up' and 'down'."] = None
    _options.check_use(arguments, [*plan.jobs])
    return plan


def describe_ending(plan: Plan, video: Path | None) -> str:
    """From the results to the JSON lines. A snapshot comes out just before its frame's line."""
    overlay = plan.settings.overlay or {}
    drawing = describe("dlpackoverlay name=dlpackoverlay", overlay)
    lines, embeds = "dlpackjson", plan.arguments.tracked_embeddings
    is_published = _inputs.is_uri(plan.arguments.output or "")
    if _may_track_embeddings(plan) and (embeds is not None or is_published):
        lines += f" tracked-embeddings={'yes' if embeds else 'no'}"
    last = [_LINES_QUEUE] if _has_pauses(plan.arguments) else []
    if not (video or plan.arguments.snapshots):
        return " ! ".join([lines, *last])
    branches = [f"{drawing} ! tee name=both" if video else "tee name=both"]
    if video:
        encoder = _outputs.encoder(video, overlay.get("colorimetry"))
        branches.append(f"both. ! queue max-size-buffers=2 ! {encoder}")
    if plan.arguments.snapshots:
        picture = [*([] if video else [drawing]), _outputs.snapshot(overlay.get("colorimetry"))]
        branches.append(" ! ".join(["both.", "dlpackeventframes", *picture, "out."]))
        last.insert(0, "funnel name=out")
    return " ".join([*branches, " ! ".join(["both.", lines, *last])])


def load(plan: Plan, video: Path | None = None) -> Inference:
    """`video` is one of the outputs, which all have its format."""
    ending, arguments = describe_ending(plan, video), plan.arguments
    # The figures of a file's parts would not add up to one stream's.
    inference = Inference(plan.settings, arguments.max_open, ending, not arguments.metrics)
    try:
        if not inference.finds_boxes and any(job.only == "objects" for job in plan.jobs.values()):
            raise ValueError("--only objects would leave no line, since no model here finds any.")
        examine(plan)
    except BaseException:
        inference.close()
        raise
    return inference


def examine(plan: Plan) -> None:
    """Raises for a source whose own settings could not work. The models must be loaded."""
    examined = {repr(plan.settings)}
    for source, table in plan.tables.items():
        settings = plan.jobs[source].settings
        if settings and repr(settings) not in examined:
            examined.add(repr(settings))
            with table.blaming():
                _cascade.examine(settings)
