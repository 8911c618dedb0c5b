# Runs the demo's pipeline in a ready environment, and reports its results, speed and copies.
# A second run draws the results, so that its encoder is not part of those figures.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import demo_video
from common import ROOT, Failure, exit_with, say

_SHOW_EVERY_NS = 500_000_000


@dataclass
class Job:
    video: str | None
    model: str | None
    properties: dict[str, str]


def parse(arguments: Iterable[str]) -> Job:
    files = []
    properties = {}
    for argument in arguments:
        setting = re.fullmatch(r"([a-z][\w-]*)=(.*)", argument, re.S)
        if setting and not os.path.exists(argument):
            properties[setting[1]] = setting[2]
        else:
            files.append(argument)
    if len(files) > 2:
        raise Failure(f"unexpected {files[2]}; say: scripts/demo [VIDEO [MODEL]] [NAME=VALUE...]")
    for name in files:
        # A Python model is named as file.py:callable.
        if "://" not in name and not os.path.exists(re.sub(r"(?<=\.py):[\w.]+$", "", name)):
            raise Failure(f"there is no file {name}")
    video, model = [*files, None, None][:2]
    return Job(video, properties.pop("model", model), properties)


def main() -> int:
    job = parse(sys.argv[1:])
    folder = Path(os.environ.get("GST_DLPACK_DEMO_CACHE") or ROOT / ".cache/demo")
    folder.mkdir(parents=True, exist_ok=True)
    if job.model:
        model = {"model": job.model}
    else:
        # Imported late, because its packages are installed only for this case.
        import demo_model

        model = demo_model.properties(folder)
    if not job.video:
        import demo_clip

        job.video = _short(demo_clip.make(folder))

    start = ["dlpackurisrc", _property("uri", job.video), "!", "dlpackinfer"]
    start += [_property(name, value) for name, value in {**model, **job.properties}.items()]
    pipeline = [*start, "!", "dlpackjson", "!", "fdsink"]
    results = folder / "results.jsonl"
    frames, seconds, log = _launch(pipeline, results)

    for warning in _warnings(log):
        say(f"warning: {warning}")
    device = _fields(log, "dlpack-description", "device")[-1].strip('"')
    copies = sum(map(int, _fields(log, "dlpack-stats", "copies")))
    size = sum(map(int, _fields(log, "dlpack-stats", "copied-bytes")))
    rate = f", {(frames - 1) / seconds:,.0f} a second after the first" if seconds else ""
    print(f"\nPipeline  {_command(pipeline)}")
    print(f"Results   {_short(results)}, a line of JSON for each frame")
    print(f"Device    {device}")
    print(f"Frames    {frames:,}{rate}")
    print(f"Copies    {copies:,} of frames or tensors ({size:,} bytes)", flush=True)
    if frames:
        _annotate(
            start, folder / ("annotated.mp4" if frames > 1 else "annotated.png"), _warnings(log)
        )
    return 0


def _annotate(start: list[str], video: Path, known_warnings: list[str]) -> None:
    # The input can be the video of an earlier run.
    draft = video.with_suffix(".part")
    steps = [*start, "!", *demo_video.annotator(video.suffix), "!", "filesink"]
    say("\nRunning again, to draw the results and encode them in software...")
    done = subprocess.run(
        [
            "gst-launch-1.0",
            "--no-fault",
            "--no-position",
            *steps,
            _property("location", str(draft)),
        ],
        stdout=subprocess.PIPE,
        env={**os.environ, "LC_ALL": "C.UTF-8"},
    )
    if done.returncode:
        raise Failure("the annotated video could not be written, as reported above")
    draft.rename(video)
    for warning in _warnings(done.stdout.decode(errors="replace")):
        # A software encoder needs its frames downloaded.
        if warning not in known_warnings and not warning.startswith("Frames are downloaded"):
            say(f"warning: {warning}")
    print(f"Pipeline  {_command([*steps, _property('location', str(video))])}")
    print(f"Drawn     {_short(video)}")


def _warnings(log: str) -> list[str]:
    return re.findall(r"^WARNING: from element .*?: (.*)", log, re.M)


def _command(pipeline: list[str]) -> str:
    words = " ".join(word if word == "!" else shlex.quote(word) for word in pipeline)
    return f"scripts/env gst-launch-1.0 -q {words}"


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _property(name: str, value: str) -> str:
    """One argument of gst-launch-1.0, in which no character of `value` has a meaning."""
    if os.path.isabs(value):
        value = _short(Path(value))
    if re.fullmatch(r"[\w./,:+*-]+", value):
        return f"{name}={value}"
    return '{}="{}"'.format(name, re.sub(r'["\\]', r"\\\g<0>", value))


def _launch(pipeline: list[str], results: Path) -> tuple[int, float, str]:
    """Returns the number of frames, the seconds from the first to the last, and the messages."""
    # Messages are printed on standard output, so the results take a pipe of their own.
    reader, writer = os.pipe()
    command = ["gst-launch-1.0", "--messages", "--no-fault", *pipeline, f"fd={writer}"]
    env = {**os.environ, "LC_ALL": "C.UTF-8"}
    with tempfile.TemporaryFile() as log, open(reader, "rb") as lines, results.open("wb") as kept:
        process = subprocess.Popen(command, stdout=log, pass_fds=[writer], env=env)
        os.close(writer)
        frames, first, last = 0, 0.0, 0.0
        shown, shown_at = "", -_SHOW_EVERY_NS
        for frames, line in enumerate(lines, 1):
            last = time.monotonic()
            first = last if frames == 1 else first
            kept.write(line)
            frame = json.loads(line)
            seen, at = _describe(frame), frame.get("pts_ns") or 0
            if frame["inferred"] and seen != shown and abs(at - shown_at) >= _SHOW_EVERY_NS:
                print(f"frame {frame['frame']:5}  {seen}", flush=True)
                shown, shown_at = seen, at
        if process.wait():
            raise Failure("the pipeline failed, as reported above")
        log.seek(0)
        return frames, last - first, log.read().decode(errors="replace")


def _describe(frame: dict[str, Any]) -> str:
    counts = Counter(found["label"] for found in frame["objects"])
    seen = [f"{count} × {label}" for label, count in sorted(counts.items())]
    seen += [best["label"] for best in frame.get("classes", [])[:1]]
    return ", ".join(seen) or "nothing"


def _fields(log: str, message: str, field: str) -> list[str]:
    values = re.findall(rf"\(element\): {message}\b.*?, {field}=\(\w+\)([^,;]*)", log)
    if not values:
        raise Failure(f"the pipeline ended before it reported `{field}`")
    return values


if __name__ == "__main__":
    exit_with(main)
