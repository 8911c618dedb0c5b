# Adds and removes one stream over and over, in every state that a stream can be in.
# SPDX-License-Identifier: LGPL-2.1-or-later

import collections
import contextlib
import itertools
import socket
import tempfile
import time
from pathlib import Path

import gstdlpack
from soak.usage import HEADING, MIB, Usage, growth
from support import cameras

NAME = "camera"
# The sink's two frames and the one that waits for it, and the model's two and the one that waits.
FRAMES_UNTIL_BLOCKED = 6
HEAP_FOR_EACH = 256
# A few threads start only when first needed. A leak in any one state would show as many more.
LATE_THREADS = 2


class States:
    """Each method adds the stream, and returns once it is in the state that the method names."""

    def __init__(self, streams, material, stack, device):
        self.streams, self.device = streams, device
        self.files = itertools.cycle(material.files)
        self.server = stack.enter_context(cameras.Server(material.cameras))
        self.paths = itertools.cycle(material.cameras)
        self.mute = stack.enter_context(socket.create_server((cameras.HOST, 0)))
        self.mute.settimeout(60)
        self.callers = stack.enter_context(contextlib.ExitStack())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "text.mp4").write_text("not a video\n" * 1000)
        self.broken = itertools.cycle([folder / "text.mp4", folder / "missing.mp4"])
        self.delays = itertools.cycle([0, 0.001, 0.002, 0.005, 0.01])

    def add(self, uri, settings=None):
        self.streams.add(NAME, uri, settings, device=self.device)

    def flowing(self):
        self.add(next(self.files))
        self.streams.pull(timeout=60)

    def flowing_camera(self):
        self.add(self.server.uri(next(self.paths)))
        self.streams.pull(timeout=60)

    def blocked(self):
        self.add(next(self.files), {"infer.max-in-flight": 2})
        cameras.wait_for(
            lambda: self.streams.stats(NAME)["frames"] >= FRAMES_UNTIL_BLOCKED, "the queues to fill"
        )

    def failed(self):
        self.add(next(self.broken))
        cameras.wait_for(lambda: self.streams.stats(NAME)["state"] == "failed", "the failure")

    def starting(self):
        self.add(next(self.files))
        time.sleep(next(self.delays))

    def never_started(self):
        self.add(f"rtsp://{cameras.HOST}:{self.mute.getsockname()[1]}/mute")
        self.callers.enter_context(self.mute.accept()[0])

    def in_turn(self):
        """A camera takes until its next key frame, so it gets fewer turns."""
        quick = [self.flowing, self.blocked, self.failed, self.starting, self.never_started]
        return itertools.cycle([*quick * 7, self.flowing_camera])


def run(description, material, gauge, options):
    slowest = collections.defaultdict(float)
    counts = collections.Counter()
    with gstdlpack.Streams(description) as streams, contextlib.ExitStack() as stack:
        states = States(streams, material, stack, options.device)
        turns = states.in_turn()

        def repeat(times):
            for enter in itertools.islice(turns, times):
                enter()
                start = time.monotonic()
                streams.remove(NAME)
                slowest[enter.__name__] = max(slowest[enter.__name__], time.monotonic() - start)
                counts[enter.__name__] += 1
                states.callers.close()
            return gauge.read_at_rest()

        # Warming up loads every plugin, and fills the pools.
        before = repeat(max(options.churn // 5, 36))
        halfway = repeat(options.churn // 2)
        after = repeat(options.churn - options.churn // 2)

    print(f"{'':16}{HEADING}")
    for title, reading in ("warmed up", before), ("halfway", halfway), ("at the end", after):
        print(f"{title:16}{reading}")
    for state, seconds in slowest.items():
        print(f"{state:16}{counts[state]:5} removals, slowest {seconds * 1000:.0f} ms")
    allowed = Usage(64 * MIB, 4 * MIB + HEAP_FOR_EACH * options.churn, 32 * MIB, LATE_THREADS, 0)
    return growth(before, after, allowed, f"in {options.churn} removals") + [
        f"removing a stream that was {state} took {seconds:.2f} s"
        for state, seconds in slowest.items()
        if seconds > options.removal_limit
    ]
