# SPDX-License-Identifier: LGPL-2.1-or-later
"""Measures gst-dlpack, the limits of the hardware and the rivals, and prints Markdown tables.

Progress goes to standard error. The exit status is 1 where a row is missing or wrong; a missed
target is not a failure. docs/reference/performance.md explains the method.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

from . import archives, clips, exports, machine, report, workloads
from .common import DEFAULT_BATCH, YOLO11M, YOLO11N, Failure, Setup
from .rows import Workload
from .runner import Runner
from .session import Document, Session, say


def _positive(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError("give a number above 0")
    return float(text)


def _count(text: str) -> int:
    return int(_positive(str(int(text))))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help="names or patterns; default: all that suit")
    add("--list", action="store_true", help="list the workloads")
    add("--seconds", type=_positive, default=2, help="the length of a window (default: 2)")
    add("--runs", type=_count, default=3, help="windows for each row (default: 3)")
    add("--batch", type=_count, help="for gst-dlpack, the limits and the rivals (default: 32)")
    add("--streams", type=_count, help="for the workloads of files (default: 16)")
    add("--no-rivals", action="store_true")
    add("--no-limits", action="store_true")
    add("--quick", action="store_true", help="try only the first setting of limits and rivals")
    add(
        "--variant",
        action="append",
        metavar="'property=VALUE NAME=VALUE'",
        help="measure gst-dlpack with these dlpackinfer properties or open() keywords and, in "
        "capitals, environment variables; repeat it to compare, with '' for the defaults",
    )
    add("--apart", action="store_true", help="let no rows warm up side by side")
    add("--timeout", type=_positive, default=40, help="seconds for a row to start (default: 40)")
    add("--budget", type=_positive, help="start no measurement after so many seconds")
    add("--json", type=Path, metavar="FILE", help="write the results there, after every row")
    add("--report", type=Path, metavar="FILE", help="only print the tables of an earlier --json")
    add("--prepare", action="store_true", help="only put the clips and exports in the test cache")
    add("--device", choices=["cuda", "cpu"], help="cpu rehearses the GPU's workloads, tiny")
    return parser.parse_args()


def _choose(setup: Setup, options: argparse.Namespace) -> list[Workload]:
    known = workloads.catalogue(setup)
    names: list[str] = []
    for pattern in options.names:
        names += fnmatch.filter(known, pattern) or [pattern]
    if unknown := [name for name in names if name not in known]:
        raise Failure(f"there is no workload {unknown[0]}; choose among {', '.join(known)}")
    for_cpu = fnmatch.filter(known, "no-gpu*")
    if not setup.cuda and not options.device:
        if set(names).difference(for_cpu):
            raise Failure("there is no GPU: run 'no-gpu*', or rehearse with --device cpu")
        names = names or for_cpu
    names = names or [name for name in known if name not in for_cpu or not setup.cuda]
    return [known[name] for name in dict.fromkeys(names)]


def _find_gpu(device: str | None) -> machine.Gpu | None:
    try:
        return None if device == "cpu" else machine.Gpu()
    except OSError as error:
        if device == "cuda":
            raise Failure(f"there is no GPU: {error}") from error
        return None


def _measure(options: argparse.Namespace, folder: Path) -> int:
    deadline = time.monotonic() + (options.budget or float("inf"))
    gpu = _find_gpu(options.device)
    batch = options.batch or (DEFAULT_BATCH if gpu else 2)
    streams = options.streams or (16 if gpu else 2)
    setup = Setup("cuda" if gpu else "cpu", folder, options.seconds, options.runs, batch, streams)
    kinds = ["ours", *["limit"] * (not options.no_limits), *["rival"] * (not options.no_rivals)]
    variants = options.variant or [""]
    chosen = _choose(setup, options)
    session = Session(setup, chosen, kinds, variants, options.quick, deadline, options.apart)

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    machine.settle_onnxruntime()
    runner = Runner(setup, gpu, options.timeout, session.jobs())
    document: Document = {
        "command": shlex.join(["scripts/bench", *sys.argv[1:]]),
        "machine": machine.describe(gpu),
        "seconds": setup.seconds,
        "runs": setup.runs,
    }

    def save() -> None:
        document["workloads"] = session.describe()
        if options.json:
            options.json.write_text(json.dumps(document, indent=1))

    save()
    session.run(runner, save)
    print(report.markdown(document))
    return 0 if session.all_sound() else 1


def main() -> int:
    options = _parse_arguments()
    if options.list:
        for workload in workloads.catalogue(Setup("cuda", Path())).values():
            print(f"{workload.name:22}{workload.title}")
    elif options.prepare:
        for clip in (clips.SMALL, clips.LARGE):
            say(str(clips.path_of(clip)))
        for archive in archives.ALL:
            say(str(archives.prepare(archive)))
        with tempfile.TemporaryDirectory() as folder:
            for model in (YOLO11N, YOLO11M):
                say(str(exports.prepare(Setup("cuda", Path(folder)), model)))
    elif options.report:
        print(report.markdown(json.loads(options.report.read_text())))
    else:
        with tempfile.TemporaryDirectory(prefix="gst-dlpack-bench-") as folder:
            return _measure(options, Path(folder))
    return 0


if __name__ == "__main__":
    # Rows that are waiting for their turn are stopped, and would stay so.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
