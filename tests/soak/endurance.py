# Many mixed streams for minutes, of which some are killed and restarted all the while.
# SPDX-License-Identifier: LGPL-2.1-or-later
#
# The run has ten equal rounds. In each, one of two camera servers is killed and later frozen,
# streams are removed and added at random, and files that end start again.

import collections
import contextlib
import itertools
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gstdlpack
from soak.usage import HEADING, MIB, Usage, describe_threads, growth
from support import cameras

ROUNDS = 10
WARM_UP_ROUNDS = 3
STEPS_IN_ROUND = 20
# In which step of each round the second server meets what.
MISHAPS = {1: "stop", 4: "start", 10: "freeze", 14: "thaw"}
# Of what is held under load, where the mix of streams at any moment varies.
SHARE_ALLOWED = 0.05
# As long as a service lets frames wait for it. Many cameras get one size of batch first, and the
# other sizes are set up beside their frames.
PREPARATION_SECONDS = 120


class Soak:
    def __init__(self, description, material, servers, gauge, options):
        self.gauge, self.options, self.flaky = gauge, options, servers[1]
        self.step = options.seconds / ROUNDS / STEPS_IN_ROUND
        files = itertools.cycle(material.files)
        live = itertools.cycle(each.uri(path) for path in material.cameras for each in servers)
        self.uris = {
            f"camera-{number}" if number % 2 else f"file-{number}": next(
                live if number % 2 else files
            )
            for number in range(options.streams)
        }
        self.random = random.Random(0)
        self.faults = []
        self.all_added_at = 0
        self.slowest_removal = (0, 0)  # Its length, and its start after all streams were added.
        self.lock = (
            threading.Lock()
        )  # Guards the counts, which the thread that takes frames adds to.
        self.frames, self.events = collections.Counter(), collections.Counter()
        self.ended = collections.deque()
        self.is_prepared = threading.Event()
        self.streams = gstdlpack.Streams(
            description, on_end=self.on_end, on_message=self.on_message
        )

    def add(self, name):
        stall = max(2 * self.step, 3)
        self.streams.add(name, self.uris[name], device=self.options.device, stall_timeout=stall)

    def remove(self, name):
        start = time.monotonic()
        was_present = self.streams.remove(name)
        removal = (time.monotonic() - start, start - self.all_added_at)
        self.slowest_removal = max(self.slowest_removal, removal)
        return was_present

    def count(self, event):
        with self.lock:
            self.events[event] += 1

    def on_end(self, name, error):
        if error or name.startswith("camera"):
            self.faults.append(f"{name} ({self.uris[name]}) ended: {error}")
        self.count("files finished")
        self.ended.append(name)

    def on_message(self, name, message):
        if message.name == "dlpack-source" and message["state"] == "reconnecting":
            self.count("reconnection attempts")
        if message.name == "dlpack-description" and not message["pending"]:
            self.is_prepared.set()

    def take_frames(self):
        while taken := self.streams.pull():
            name, frame = taken
            with frame, self.lock:
                self.frames[name] += 1
                self.events["frames"] += 1
                self.events["frames with no object"] += not frame.objects

    def restart_files_until(self, deadline):
        while time.monotonic() < deadline:
            if self.ended:
                self.add(self.ended.popleft())
            else:
                time.sleep(0.005)

    def run_round(self, title):
        """Returns the median usage, and the streams that gave no frame."""
        start, readings = time.monotonic(), []
        for step in range(STEPS_IN_ROUND):
            if step in MISHAPS:
                getattr(self.flaky, MISHAPS[step])()
            if self.random.random() < len(self.uris) / 32:
                name = self.random.choice(list(self.uris))
                if self.remove(name):
                    self.add(name)
                    self.count("streams killed")
            self.restart_files_until(start + (step + 1) * self.step)
            readings.append(self.gauge.read())
        with self.lock:
            frames, self.frames = self.frames, collections.Counter()
        median = Usage(*map(statistics.median, zip(*readings, strict=True)))
        rate, least = (
            frames.total() / (time.monotonic() - start),
            min(map(frames.__getitem__, self.uris)),
        )
        print(f"{title:16}{median}{rate:10.0f}{least:15}", flush=True)
        return median, [name for name in self.uris if not frames[name]]

    def start_all(self):
        """Cameras come first. The engine then sets up every size of batch at once, and not at some
        later moment, where that would look like a leak."""
        start = time.monotonic()
        for name in (name for name in self.uris if name.startswith("camera")):
            self.add(name)
        if not self.is_prepared.wait(PREPARATION_SECONDS):
            self.faults.append(f"the model was not prepared in {PREPARATION_SECONDS} s")
            self.is_prepared.set()
        print(f"Files begin {time.monotonic() - start:.0f} s after the cameras.", flush=True)
        for name in (name for name in self.uris if name.startswith("file")):
            self.add(name)
        self.all_added_at = time.monotonic()

    def rest(self):
        """Removes every stream. What is held then shows a leak far more sharply."""
        for name in self.uris:
            self.remove(name)
        reading = self.gauge.read_at_rest()
        self.ended.clear()
        print(f"{'no streams':16}{reading}\n{'':16}{describe_threads()}", flush=True)
        return reading

    def run(self):
        print(f"{'':16}{HEADING}{'frames/s':>10}{'fewest frames':>15}")
        loaded = []
        self.start_all()
        for number in range(1, ROUNDS + 1):
            if number == WARM_UP_ROUNDS:
                first_rest = self.rest()
                self.start_all()
            is_warm = number > WARM_UP_ROUNDS
            median, silent = self.run_round(f"round {number}" if is_warm else f"warm-up {number}")
            loaded += [median] * is_warm
            if is_warm and silent:
                self.faults.append(f"no frame in round {number} from {', '.join(silent)}")
        return self.judge(loaded, first_rest, self.rest())

    def judge(self, loaded, first_rest, last_rest):
        counts = ", ".join(f"{count:,} {event}" for event, count in sorted(self.events.items()))
        slowest, when = self.slowest_removal
        print(f"{len(self.uris)} streams: {counts}.")
        print(f"Slowest removal: {slowest:.2f} s, begun {when:.1f} s after adding all streams.")
        early, late = (
            Usage(*map(statistics.mean, zip(*rounds, strict=True)))
            for rounds in (loaded[:3], loaded[-3:])
        )
        one_stream = Usage(32 * MIB, 16 * MIB, 64 * MIB, 8, 8)
        under_load = [
            SHARE_ALLOWED * held + more for held, more in zip(early, one_stream, strict=True)
        ]
        # Resident memory at rest is what malloc has not given back, so the load bounds it.
        at_rest = Usage(
            max(late.resident - first_rest.resident, 0) + 32 * MIB, 32 * MIB, 128 * MIB, 0, 0
        )
        self.faults += growth(early, late, under_load, "under load")
        self.faults += growth(first_rest, last_rest, at_rest, "with no streams")
        if self.events["frames with no object"] > self.events["frames"] / 100:
            self.faults.append("the detector found nothing in more than 1% of the frames")
        if slowest > self.options.removal_limit:
            self.faults.append(f"a removal took {slowest:.2f} s")
        return self.faults


def run(description, material, gauge, options):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(cameras.Server(material.cameras)) for _ in range(2)]
        soak = Soak(description, material, servers, gauge, options)
        with ThreadPoolExecutor(1) as pool, soak.streams:
            taker = pool.submit(soak.take_frames)
            faults = soak.run()
        taker.result()
        return faults
