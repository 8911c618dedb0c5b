# The command as a service, with a model that hangs, fails or falls behind.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import datetime
import time
import types
from pathlib import Path

import pytest

from gstdlpack import _stall
from support import service
from support.command import SETTINGS, in_a_folder_of_its_own, start  # noqa: F401
from support.running import Running, port, servers  # noqa: F401

# It shortens the command's own waits.
MOODY = """
import os, time
import numpy as np
from gstdlpack import _service, _stall
_stall._PERIOD, _stall._LONGEST_STALLED_END, _service._RETRY_SECONDS = 0.25, 0.5, 0.5
_stall._LONGEST_SILENCE = float(os.environ.get("SILENCE", 30))
def run(images):
    while os.path.exists("hang"):
        time.sleep(0.02)
    if os.path.exists("slow"):
        time.sleep(0.3)
    if os.path.exists("fail"):
        os.remove("fail")
        raise RuntimeError("out of luck")
    return np.tile(np.float32([40, 40, 80, 80, 0.9, 0]), (np.from_dlpack(images).shape[0], 1, 1))
"""
WHOLE = {
    "normalized": True,
    "zones": [{"name": "all", "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}],
}


@pytest.fixture
def model(in_a_folder_of_its_own):
    Path("moody.py").write_text(MOODY)
    return ["--model=moody.py:run", "--max-batch=1", *SETTINGS]


def to_seconds(line):
    return datetime.datetime.fromisoformat(line["time"].replace("Z", "+00:00")).timestamp()


def test_a_camera_whose_model_hangs_is_down_and_can_be_stopped(start, servers, port, monkeypatch):
    monkeypatch.setenv("SILENCE", "2")
    service.write_config("c.toml", {"metrics": port}, {"door": {"uri": servers[0].uri("live")}})
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: running.frames("door"), "the start")
    Path("hang").touch()
    running.wait_for(lambda: service.scrape(port)["state", "door", "stalled"], "the stall")
    assert service.fetch(port, "/health")[0] == 503 and service.scrape(port)["up", "door"] == 0
    assert "model returns" in running.story("door")[-1] and "model returns" in running.said

    Path("hang").unlink()
    running.wait_for(lambda: running.states("door")[-1] == "up", "its return")
    lines = service.read_lines("lines")
    assert (
        "frame" not in lines[1 + next(n for n, line in enumerate(lines) if "'down'" in str(line))]
    )
    Path("hang").touch()
    running.wait_for(lambda: running.states("door")[-1] == "down", "the next stall")
    assert running.end() == 143 and "left with frames under way" in running.said


def watch(monkeypatch, unprocessed, results, *, pause=1, has_result=True, is_ending=False):
    """One of eight cameras, with the counts at each look, while it has no result of its own."""
    clock = types.SimpleNamespace(now=0, count=0)
    monkeypatch.setattr(_stall, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    stall = _stall.Stall(lambda: clock.count)
    stall.reset(has_result=has_result)
    for count, n_results in zip(unprocessed, results, strict=False):
        clock.now, clock.count = clock.now + pause, count
        stall.update(n_results, 8, is_ending)
    return stall


NONE, SLOW, FAST = [0] * 200, [second // 6 for second in range(200)], range(0, 40_000, 200)


@pytest.mark.parametrize(
    ("unprocessed", "results", "pause", "is_stalled"),
    [
        pytest.param(range(50), NONE, 1, True, id="hung model"),
        pytest.param(range(50), FAST, 1, True, id="hung instance"),
        pytest.param(range(200), SLOW, 1, False, id="slow model"),
        pytest.param(NONE, NONE, 1, False, id="silent camera"),
        pytest.param([0] + [1] * 49, NONE, 1, False, id="one lost frame"),
        pytest.param(range(5), NONE, 99, False, id="blocked output"),
    ],
)
def test_what_counts_as_a_stall(monkeypatch, unprocessed, results, pause, is_stalled):
    assert watch(monkeypatch, unprocessed, results, pause=pause).is_stalled == is_stalled


@pytest.mark.parametrize(
    ("results", "has_result", "seconds", "is_given_up"),
    [
        pytest.param(NONE, True, 100, True, id="hung model"),
        pytest.param(FAST, True, 100, True, id="hung instance"),
        pytest.param(SLOW, True, 200, False, id="slow model"),
        pytest.param(NONE, False, 100, False, id="slow first call"),
        pytest.param(NONE, False, 160, True, id="hung first call"),
    ],
)
def test_what_is_given_up_after_a_stop(monkeypatch, results, has_result, seconds, is_given_up):
    stall = watch(monkeypatch, range(seconds), results, has_result=has_result, is_ending=True)
    assert stall.cannot_end == is_given_up


def test_cameras_that_take_turns_at_a_slow_model_stay_up(start, servers, monkeypatch):
    monkeypatch.setenv("SILENCE", "2")
    sources = {f"camera{number}": {"uri": servers[0].uri("live")} for number in range(12)}
    service.write_config("c.toml", {}, sources)
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: all(map(running.frames, sources)), "the start")
    Path("slow").touch()
    n_lines = len(service.read_lines("lines"))
    running.wait_for(lambda: len(service.read_lines("lines")) > n_lines + 30, "two turns")
    Path("slow").unlink()
    assert [running.states(name) for name in sources] == [["up"]] * len(sources)


def test_a_camera_starts_again_after_its_model_has_failed(start, servers):
    door, absent = ({"uri": each.uri("live")} for each in servers)
    servers[1].stop()
    sources = {"door": door, "waited-for": absent, "given-up": absent | {"retries": 0}}
    service.write_config("c.toml", {}, sources)
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: running.frames("door") and running.story("given-up"), "the start")
    Path("fail").touch()
    running.wait_for(lambda: running.count_starts("door") == [2], "the second start")
    assert running.states("door") == ["up", "down", "up"]
    assert running.story("door")[1].endswith("failed: RuntimeError: out of luck")
    assert "Traceback" in running.said and running.said.count("error: 'given-up'") == 1


def test_events_that_are_told_late_have_their_own_times(start, servers):
    sources = {"door": {"uri": servers[0].uri("live"), **WHOLE}}
    service.write_config("c.toml", {"snapshots": "shots"}, sources)
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: running.insides("door"), "the entry")
    Path("hang").touch()
    time.sleep(2)
    servers[0].stop()
    stopped_at = time.time()
    time.sleep(1.5)
    Path("hang").unlink()
    running.wait_for(lambda: running.insides("door")[-1] == 0, "the exit")
    running.wait_for(lambda: running.states("door") == ["up", "down"], "its word")

    lines = [line for line in service.read_lines("lines") if line.get("events")]
    assert all(to_seconds(line) < stopped_at + 1 for line in lines)
    entry = next(line for line in lines if "snapshot" in line["events"][0])
    stamp = entry["time"].replace("-", "").replace(":", "").removesuffix("Z")
    assert stamp in entry["events"][0]["snapshot"]
