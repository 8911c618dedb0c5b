# A command that runs in the background over cameras, with its lines and messages in files.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import signal
from pathlib import Path

import pytest

from support import cameras, service
from support.cameras import wait_for


@pytest.fixture
def port():
    with cameras.reserve_port() as holder:
        yield holder.getsockname()[1]


@pytest.fixture
def servers():
    clips = {"live": cameras.camera_clip("64x48", rate=10, key_interval=2)}
    with cameras.Server(clips) as first, cameras.Server(clips) as second:
        yield first, second


class Running:
    def __init__(self, start, *words):
        with open("lines", "wb") as lines, open("said", "wb") as said:
            self.process = start(*words, stdout=lines, stderr=said)

    def wait_for(self, condition, what):
        def holds():
            assert self.process.poll() is None, self.said
            with contextlib.suppress(OSError, KeyError):
                return condition()

        return wait_for(holds, what)

    @property
    def said(self):
        return Path("said").read_text()

    def states(self, stream):
        return service.list_states(service.read_lines("lines"), stream)

    def _events(self, stream):
        lines = (line for line in service.read_lines("lines") if line["stream"] == stream)
        return [event for line in lines for event in line.get("events", ())]

    def story(self, stream):
        """Each `up`, and the reason of each `down`."""
        return [each.get("reason", "up") for each in self._events(stream) if "name" not in each]

    def insides(self, stream):
        return [each["inside"] for each in self._events(stream) if "inside" in each]

    def frames(self, stream):
        lines = service.read_lines("lines")
        return [line for line in lines if line["stream"] == stream and "frame" in line]

    def count_starts(self, *streams):
        return [sum(line["frame"] == 0 for line in self.frames(each)) for each in streams]

    def reload(self, options, sources):
        """Returns what it says to that."""
        n_before = self.said.count("reloaded")
        service.write_config("c.toml", options, sources)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for(lambda: self.said.count("reloaded") > n_before, "the reload")
        return [line for line in self.said.splitlines() if "reloaded" in line][-1]

    def end(self):
        self.process.terminate()
        return self.process.wait(60)
