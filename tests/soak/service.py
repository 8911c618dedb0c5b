# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs the command as a service over many RTSP cameras, while some are killed and its configuration
is reloaded. The untouched cameras must lose no frame, and nothing may grow."""

import argparse
import contextlib
import faulthandler
import os
import resource
import shlex
import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gstdlpack import cli
from soak import inputs
from soak.usage import HEADING, MIB, Gauge, Usage, describe_threads, growth
from support import cameras, service

# The model's instances are loaded during the warm-up. Frames count from the very first.
ROUND_SECONDS, WARM_UP_ROUNDS, COMPARED_ROUNDS = 30, 4, 3
CAMERA_FPS = 25
# The server's clock is its own, and a reading can be a second old.
SHARE_DELIVERED, SECONDS_UNREAD = 0.98, 2
SHARE_ALLOWED, ALSO_ALLOWED = 0.05, Usage(32 * MIB, 16 * MIB, 64 * MIB, 8, 8)
HANG_SECONDS = 300
PICTURE = {"name": "picture", "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]], "dwell": 5}


def report(text):
    """The command sends what is printed to standard error, among its own messages."""
    print(text, file=sys.__stdout__, flush=True)


def parse():
    parser = argparse.ArgumentParser(prog="python -m soak.service", description=__doc__)
    add = parser.add_argument
    add("--cameras", type=int, default=64, help="an eighth are killed, and an eighth edited (64)")
    add(
        "--seconds",
        type=float,
        default=600,
        help="once all cameras run; a GPU needs 120 to warm up (600)",
    )
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--small", action="store_true", help="use small clips and a tiny detector, for a CPU")
    options = parser.parse_args()
    if options.cameras < 4 or options.seconds < 40:
        parser.error("it takes at least 4 cameras and 40 seconds")
    return options


class Soak:
    """The command has the main thread, so that its memory is this process's."""

    def __init__(self, options, material, folder, servers, port):
        self.options, self.port, self.flaky = options, port, servers[1]
        self.config, self.lines = folder / "service.toml", folder / "lines.partial.jsonl"
        self.gauge, self.faults = Gauge(options.device), []
        self.has_ended = False
        self.n_reloads = self.n_mishaps = self.n_dropped = 0
        self.began, self.step, self.figures = time.monotonic(), "the start", {}

        names = [f"camera-{number}" for number in range(options.cameras)]
        share = max(options.cameras // 8, 1)
        self.killed, self.edited = names[:share], names[share : 2 * share]
        self.untouched, paths = names[2 * share :], list(material.cameras)
        self.sources = {
            name: {
                "uri": servers[name in self.killed].uri(paths[number % len(paths)]),
                "normalized": True,
                "zones": [PICTURE],
            }
            for number, name in enumerate(names)
        }
        properties = shlex.split(inputs.detector(material, folder))[2:]
        self.common = dict(each.split("=", 1) for each in properties) | {
            "device": options.device,
            "only": "events",
            "output": "lines.jsonl",
            "snapshots": "snapshots",
            "snapshots-max-size": 20,
            "metrics": port,
        }
        service.write_config(self.config, self.common, self.sources)

    def say(self, text):
        report(f"{time.monotonic() - self.began:5.0f} s: {text}")

    def scrape(self):
        """Says at which step untouched cameras drop frames."""
        self.figures = service.scrape(self.port)
        n_dropped = self.count(self.figures, "dropped_frames_total")
        if n_dropped > self.n_dropped:
            self.say(f"{n_dropped - self.n_dropped:.0f} frames dropped during {self.step}")
        self.n_dropped = n_dropped
        return self.figures

    def wait_for(self, condition, what, timeout=60):
        """Returns the metrics of which `condition` holds."""
        self.step, deadline = what, time.monotonic() + timeout
        while not self.has_ended and time.monotonic() < deadline:
            with contextlib.suppress(OSError, KeyError):
                if condition(figures := self.scrape()):
                    return figures
            time.sleep(0.5)
        states = [key[1:] for key, value in self.figures.items() if key[0] == "state" and value]
        self.say(f"not streaming: {[each for each in states if each[1] != 'streaming']}")
        self.say(f"{len(states)} cameras are listed. Threads: {describe_threads()}")
        faulthandler.dump_traceback()
        raise TimeoutError("the command ended" if self.has_ended else f"{what} took {timeout} s")

    def wait_until_up(self, names, what, timeout=60):
        def is_up(figures):
            return all(figures["up", name] and figures["frames_total", name] for name in names)

        return self.wait_for(is_up, what, timeout)

    def reload(self, sources, **options):
        service.write_config(self.config, self.common | options, sources)
        os.kill(os.getpid(), signal.SIGHUP)
        self.n_reloads += not options
        expected = self.n_reloads, not options
        names = "config_reloads_total", "config_last_reload_successful"
        self.wait_for(lambda figures: tuple(figures[(n,)] for n in names) == expected, "a reload")

    def run_round(self, number, end):
        """Returns the metrics and the median usage, once every camera is back."""
        harm, mend = [(self.flaky.stop, self.flaky.start), (self.flaky.freeze, self.flaky.thaw)][
            number % 2
        ]
        harm()
        self.n_mishaps += 1
        # Half of the edited cameras go, and the others change.
        changed = {name: self.sources[name] | {"threshold": 0.3} for name in self.edited[::2]}
        others = {name: each for name, each in self.sources.items() if name not in self.edited}
        self.reload(others | changed)
        self.reload({}, treshold=0.5)
        self.wait_for(lambda figures: not any(figures["up", n] for n in self.killed), "going down")
        self.reload(self.sources)
        mend()
        self.wait_until_up(self.sources, "coming back")
        self.step = "the calm"
        while time.monotonic() < end - 6:
            time.sleep(1)
            self.scrape()
        self.step = "the readings of memory"
        readings = []
        for _ in range(10):
            readings.append(self.gauge.read())
            time.sleep(0.5)
        time.sleep(max(end - time.monotonic(), 0))
        figures = self.wait_until_up(self.sources, self.step)
        return figures, Usage(*map(statistics.median, zip(*readings, strict=True)))

    def count(self, figures, name):
        return sum(figures[name, camera] for camera in self.untouched)

    def run(self):
        report(f"GPU memory: {self.gauge.gpu_measure}")
        figures = self.wait_until_up(self.sources, "the start", HANG_SECONDS / 2)
        self.say(f"{len(self.sources)} cameras are up.")
        first = last = time.monotonic(), figures
        n_rounds = max(int(self.options.seconds // ROUND_SECONDS), 2)
        n_warm_up, usages = min(WARM_UP_ROUNDS, n_rounds - 2), []
        report(f"{'':12}{HEADING}{'frames/s':>10}{'p99 ms':>8}{'cores':>7}{'dropped':>9}")
        for number in range(1, n_rounds + 1):
            end = first[0] + self.options.seconds * number / n_rounds
            figures, usage = self.run_round(number, end)
            before, last = last, (time.monotonic(), figures)
            usages.append(usage)
            title = f"{'round' if number > n_warm_up else 'warm-up'} {number}"
            rate = sum(figures["frames_per_second", name] for name in self.sources)
            slowest = max(figures["latency_p99_seconds", name, "1"] for name in self.sources) * 1e3
            busy = figures["process_cpu_seconds_total",] - before[1]["process_cpu_seconds_total",]
            load = f"{rate:10.0f}{slowest:8.1f}{busy / (last[0] - before[0]):7.1f}"
            report(f"{title:12}{usage}{load}{self.n_dropped:9.0f}")
        self.judge_frames(first, last)
        self.judge_lines()
        self.judge_usage(usages[n_warm_up:])
        kinds = "upload", "download", "device", "host"
        copies = {k: sum(figures["copies_total", n, k] for n in self.untouched) for k in kinds}
        report(f"The untouched cameras' copies: {copies}\nThreads: {describe_threads()}")

    def judge_frames(self, first, last):
        seconds = last[0] - first[0]
        least = (seconds - SECONDS_UNREAD) * CAMERA_FPS * SHARE_DELIVERED
        totals, harmed = [], []
        for name in self.untouched:
            frames, dropped, reconnections = (
                last[1][f"{figure}_total", name]
                for figure in ("frames", "dropped_frames", "reconnections")
            )
            totals.append((frames, dropped))
            if dropped or reconnections or frames - first[1]["frames_total", name] < least:
                harmed.append(
                    f"{name} was untouched, and gave {frames:.0f} frames in {seconds:.0f} s, with"
                    f" {dropped:.0f} dropped and {reconnections:.0f} reconnections"
                )
        self.faults += harmed[:3] + [f"and so on, for {len(harmed)} cameras"] * (len(harmed) > 3)
        frames, dropped = map(sum, zip(*totals, strict=True))
        report(
            f"{len(self.untouched)} untouched cameras: {frames:,.0f} frames in {seconds:.0f} s,"
            f" and {dropped:,.0f} dropped. Meanwhile {len(self.killed)} cameras"
            f" went down {self.n_mishaps} times, with {self.n_reloads} reloads and"
            f" {self.n_mishaps} broken files."
        )

    def judge_lines(self):
        lines = service.read_lines(self.lines)
        expected = dict.fromkeys(self.untouched, ("up",))
        expected |= dict.fromkeys(self.killed, ("up", *("down", "up") * self.n_mishaps))
        for name, states in expected.items():
            if (told := tuple(service.list_states(lines, name))) != states:
                self.faults.append(f"the lines tell of {name}: {', '.join(told)}")
        events = [event for line in lines if "frame" in line for event in line["events"]]
        n_untouched = sum("frame" in line and line["stream"] in self.untouched for line in lines)
        report(f"{len(events):,} events of zones. {n_untouched:,} untouched frames had one.")
        if not events or not all("snapshot" in event for event in events):
            self.faults.append("there were no events, or one has no snapshot")

    def judge_snapshots(self):
        """Once none is being added or removed."""
        pictures = self.config.with_name("snapshots").glob("*")
        if sum(each.stat().st_size for each in pictures) > self.common["snapshots-max-size"] * 1e6:
            self.faults.append("the snapshots are over their limit")

    def judge_usage(self, usages):
        n_compared = min(COMPARED_ROUNDS, len(usages) // 2)
        early, late = (
            Usage(*map(statistics.mean, zip(*some, strict=True)))
            for some in (usages[:n_compared], usages[-n_compared:])
        )
        report(f"{'early':12}{early}\n{'late':12}{late}")
        allowed = [
            SHARE_ALLOWED * held + more for held, more in zip(early, ALSO_ALLOWED, strict=True)
        ]
        self.faults += growth(early, late, allowed, "under load")

    def run_and_stop(self):
        try:
            self.run()
        except TimeoutError as error:
            self.say(error)
            self.faults.append(str(error))
        finally:
            if not self.has_ended:
                os.kill(os.getpid(), signal.SIGTERM)


def main():
    options = parse()
    material = inputs.make(options.small)
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    faulthandler.enable()
    faulthandler.dump_traceback_later(options.seconds + HANG_SECONDS, exit=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = [stack.enter_context(cameras.Server(material.cameras)) for _ in range(2)]
        port = stack.enter_context(cameras.reserve_port()).getsockname()[1]
        soak = Soak(options, material, folder, servers, port)
        driver = stack.enter_context(ThreadPoolExecutor(1)).submit(soak.run_and_stop)
        try:
            status = cli.main(["--config", str(soak.config), "--no-progress"])
        finally:
            soak.has_ended = True
        driver.result()
        soak.judge_snapshots()
    if status != 128 + signal.SIGTERM:
        soak.faults.append(f"the command's status was {status}")
    report("\n".join(f"FAILED: {fault}" for fault in soak.faults) or "PASSED")
    return 1 if soak.faults else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (pytest.skip.Exception, pytest.fail.Exception) as obstacle:
        sys.exit(f"error: {obstacle}")
