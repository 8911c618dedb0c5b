# The command as a service: reloading, cameras that go down, metrics, and brokers.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import types
from pathlib import Path
from unittest import mock

import pytest

from gstdlpack import Message, SourceError, Streams, Video, _lateness
from gstdlpack._inputs import Input, is_uri
from gstdlpack._metrics import Metrics
from gstdlpack._parts import Job
from support import archive, cameras, media, service
from support.archive import video
from support.command import COMMAND, SETTINGS, in_a_folder_of_its_own, model, put, run, start  # noqa: F401
from support.running import Running, port, servers  # noqa: F401

PAUSING = """
import itertools, time
calls = itertools.count()
def run(images):
    time.sleep(1.5 * (next(calls) == 5))
    return find(images)
"""
STANDING = """
import time
import numpy as np
def run(images):
    time.sleep(0.01)
    return np.tile(np.float32([40, 40, 80, 80, 0.9, 0]), (np.from_dlpack(images).shape[0], 1, 1))
"""
LISTING_ARENAS = """
import ctypes
libc = ctypes.CDLL(None)
def run(images):
    libc.malloc_stats()
    return find(images)
"""
# It signals when the package is about to load GStreamer.
HANGING_UP = """
import os, signal, sys
def on_event(name, details):
    if name == "import" and details[0] == "gstdlpack._native":
        print("hanging up", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGHUP)
sys.addaudithook(on_event)
"""


def test_a_reload_touches_only_what_has_changed(start, servers):
    camera = {"uri": servers[0].uri("live")}
    Path("zones.json").write_text("{}")
    sources = {"same": camera, "edited": camera, "zoned": camera | {"zones": "zones.json"}}
    service.write_config("c.toml", {}, sources | {"removed": camera})
    running = Running(start, "--config=c.toml")
    names = "same", "edited", "zoned", "removed", "added"
    running.wait_for(lambda: running.count_starts(*names) == [1, 1, 1, 1, 0], "the cameras")

    for options, cause in [
        ({"treshold": 1}, "line 1: There is no key 'treshold'"),
        ({"labels": "gone"}, "gone"),
        ({"output": "other"}, "'output' cannot change"),
    ]:
        said = running.reload(options, {"added": camera})
        assert "not reloaded" in said and cause in said
    assert "not reloaded" in running.reload({}, sources | {"added": camera | {"zones": "gone"}})

    Path("zones.json").write_text('{"lines": [{"name": "a", "from": [0, 0], "to": [9, 9]}]}')
    sources |= {"edited": camera | {"every": 2}, "added": camera}
    assert "1 source added, 1 removed, 2 restarted, 1 untouched" in running.reload({}, sources)
    running.wait_for(lambda: running.count_starts(*names) == [1, 2, 2, 1, 1], "the changes")
    n_removed = len(running.frames("removed"))
    assert [line["frame"] for line in running.frames("same")][-1] == len(running.frames("same")) - 1

    # Other labels are another model.
    Path("names").write_text("square\nother\n")
    assert "4 restarted, 0 untouched" in running.reload({"labels": "names"}, sources)
    running.wait_for(lambda: running.count_starts(*names) == [2, 3, 3, 1, 2], "the new model")
    assert running.end() == 128 + signal.SIGTERM and "failed" not in running.said
    assert len(running.frames("removed")) == n_removed and "5 of 5 inputs done" in running.said
    assert running.story("same") == ["up", "restarted", "up", "stopped"]
    assert running.story("removed") == ["up", "removed"]


def test_restarted_is_never_a_camera_s_last_word(start, servers):
    camera, file = {"uri": servers[0].uri("live")}, {"uri": video(20)}
    sources = dict.fromkeys(("kept", "stopped", "removed"), camera)
    service.write_config("c.toml", {}, sources)
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: running.count_starts(*sources) == [1, 1, 1], "the start")
    running.reload({}, {"kept": camera, "stopped": file, "removed": file})
    running.wait_for(lambda: running.count_starts(*sources) == [1, 2, 2], "the files")
    running.reload({}, {"kept": camera, "stopped": file})
    running.end()
    for name in ("stopped", "removed"):
        assert running.story(name) == ["up", "restarted", name]


def test_a_mistyped_address_is_down_at_the_start_and_refused_at_a_reload(start, servers, port):
    camera = {"uri": servers[0].uri("live")}
    typos = [{"uri": camera["uri"].replace("rtsp://", each)} for each in ("rstp://", "rtsp:/")]
    new, options = {"new": typos[0], "newer": typos[1]}, {"metrics": port}
    service.write_config("c.toml", options, {"kept": camera, "edited": camera, **new})
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: running.frames("edited"), "the start")
    assert "rstp" in running.wait_for(lambda: running.story("new"), "its word")[0]
    assert "Cannot read" in running.wait_for(lambda: running.story("newer"), "its word")[0]
    assert [service.scrape(port)["up", name] for name in new] == [0, 0]
    for typo in [*typos, {"uri": Path("gone.mp4").absolute().as_uri()}]:
        said = running.reload(options, {"kept": camera, "edited": typo, **new})
        assert "not reloaded" in said and "line " in said and "'edited'" in said
    pasted = {"uri": f" {camera['uri']}\N{NO-BREAK SPACE}"}
    assert "2 untouched" in running.reload(options, {"kept": camera, "edited": pasted, **new})
    assert running.states("edited") == ["up"]


@pytest.mark.parametrize(
    ("name", "address", "opens"),
    [
        ("a b.mp4", "file://{}/a%20b.mp4", True),
        ("a b.mp4", "file:{}/a b.mp4", True),
        ("a b.mp4", "{}/a%20b.mp4", False),
        ("a%20b.mp4", "file://{}/a%20b.mp4", True),
        ("a.mp4", "file://localhost{}/a.mp4", True),
        ("a.mp4", "FILE://machine{}/a.mp4", True),
        ("a.mp4", "file://{}/a.mp4?x=1", True),
        ("a.mp4", "file://{}/a.mp4#t=1", True),
        ("a#1.mp4", "file://{}/a#1.mp4", True),
        ("a.mp4", "file://{}/b.mp4", False),
        ("a.mp4", "file://{}%2Fa.mp4", False),
        ("100%.mp4", "file://{}/100%.mp4", True),
        ("100%.mp4", "file://localhost{}/100%.mp4", False),
        ("caf\udce9.mp4", "file://{}/caf%E9.mp4", True),
    ],
    ids=ascii,
)
def test_a_reload_accepts_the_files_that_the_source_opens(name, address, opens):
    shutil.copy(cameras.camera_clip("64x48", rate=10, key_interval=2), name)
    address = address.format(Path.cwd())
    source = Input(address, address, None if is_uri(address) else Path(address))
    with contextlib.nullcontext() if opens else pytest.raises(SourceError, match="no such file"):
        assert len(Video(address, device="cpu"))
    with contextlib.nullcontext() if opens else pytest.raises(ValueError, match="no such file"):
        source.check_address()


@pytest.mark.parametrize(
    ("address", "is_valid"),
    [
        ("rtsp://me:s3/cret@127.0.0.1:8554/gate", True),
        ("rtsp://[::1]:8554", True),
        ("HTTP://localhost?action=stream", True),
        ("udp://:5000", True),
        ("rtsp://me:s3cret@127.0.0.1:185540/gate", False),
        ("rtsp://me:s3cret@127.0.0.1:l8554/gate", False),
        ("rtsp:///me:s3cret@127.0.0.1:8554/gate", False),
        ("rtsp://", False),
    ],
)
def test_a_reload_wants_a_host_and_a_port_that_is_a_number(address, is_valid):
    with contextlib.nullcontext() if is_valid else pytest.raises(ValueError, match="no valid host"):
        Input(address, "gate").check_address()


def test_a_camera_that_is_stopped_just_after_its_restart_has_not_failed(start, servers, port):
    camera, silent = ({"uri": each.uri("live")} for each in servers)
    service.write_config("c.toml", {"metrics": port}, {"door": camera, "mute": silent})
    servers[1].freeze()
    running = Running(start, "--config=c.toml")
    running.wait_for(lambda: running.frames("door"), "the start")
    running.reload({"metrics": port}, {"door": silent, "mute": silent | {"every": 2}})
    running.wait_for(lambda: service.scrape(port)["up", "door"] == 0, "the restart")
    running.end()
    assert "1 of 2 inputs done, 1 failed" in running.said and "'mute' gave no frame" in running.said
    assert "no frame in" not in running.said and running.story("door")[:2] == ["up", "restarted"]


@pytest.mark.parametrize("model", [["--model=standing.py:run", *SETTINGS]], ids=["standing"])
def test_whatever_ends_a_source_s_frames_empties_its_zones(start, servers):
    Path("standing.py").write_text(STANDING)
    whole = {"name": "all", "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    options = {"normalized": True, "zones": [whole], "only": "events"}
    steady, flaky = ({"uri": each.uri("live")} for each in servers)
    looped = ["-stream_loop", -1, "-i", video(20), "-frames:v", 20_000, "-c", "copy"]
    sources = {"kept": steady, "edited": steady, "flaky": flaky}
    gone = {"removed": steady, "ended": flaky | {"retries": 0}}
    gone["file"] = {"uri": media.ffmpeg("endless.mp4", *looped)}
    service.write_config("c.toml", options, sources | gone)
    running = Running(start, "--config=c.toml", "absent.mp4")

    def wait_until(name, *insides):
        running.wait_for(lambda: running.insides(name) == [*insides], f"the events of {name}")

    for name in sources | gone:
        wait_until(name, 1)
    servers[1].stop()
    wait_until("flaky", 1, 0), wait_until("ended", 1, 0)
    servers[1].start()
    running.reload(options, sources | {"edited": steady | {"threshold": 0.5}})
    wait_until("removed", 1, 0), wait_until("file", 1, 0)
    wait_until("edited", 1, 0, 1), wait_until("flaky", 1, 0, 1)
    assert running.end() == 128 + signal.SIGTERM
    assert [running.insides(name) for name in sources] == [[1, 0], [1, 0, 1, 0], [1, 0, 1, 0]]
    assert running.story("ended") == ["up", "ended", "removed"]
    assert "5 of 6 inputs done, 1 failed" in running.said


@pytest.mark.parametrize("command", [COMMAND, ["gst-dlpack"]], ids=["module", "script"])
def test_a_hangup_while_it_starts_does_not_kill_a_service(model, command):
    Path("sitecustomize.py").write_text(HANGING_UP)
    service.write_config("c.toml", {"device": "cpu"}, {"a": {"uri": video(5)}})
    paths = {"PYTHONPATH": f"{Path.cwd()}:{os.environ['PYTHONPATH']}"}
    for source, status in [("--config=c.toml", 0), (video(5), -signal.SIGHUP)]:
        done = subprocess.run(
            ["env", "--default-signal=HUP", *command, *model, source],
            env=os.environ | paths,
            capture_output=True,
        )
        assert done.returncode == status and b"hanging up" in done.stderr


def test_a_camera_that_goes_down_is_in_the_lines_and_the_metrics(start, servers, port):
    odd = 'yard "\\ é'
    sources = {
        "door": {"uri": servers[0].uri("live")},
        odd: {"uri": servers[1].uri("live", "me:s3cret")},
    }
    service.write_config("c.toml", {"metrics": port, "only": "objects", "threshold": 1}, sources)
    running = Running(start, "--config=c.toml")

    def wait_until_up(*expected):
        def holds():
            figures = service.scrape(port)
            return [figures["up", name] for name in sources] == [*expected] and figures

        return running.wait_for(holds, "the metrics")

    wait_until_up(1, 1)
    servers[1].stop()
    figures = wait_until_up(1, 0)
    assert (
        figures["state", odd, "reconnecting"] == 1
        and figures["copies_total", "door", "download"] == 0
    )
    assert figures["frames_total", "door"] > 0 and figures["latency_p99_seconds", "door", "1"] > 0
    status, text = service.fetch(port, "/health")
    assert (status, json.loads(text)) == (200, {"status": "ok", "sources": 2, "down": [odd]})
    if promtool := shutil.which("promtool"):
        text = service.fetch(port, "/metrics")[1]
        subprocess.run([promtool, "check", "metrics"], input=text.encode(), check=True)

    servers[0].stop()
    wait_until_up(0, 0)
    assert service.fetch(port, "/health")[0] == 503 and service.fetch(port, "/other")[0] == 404
    servers[1].start()
    assert wait_until_up(0, 1)["reconnections_total", odd] > 0
    assert running.end() == 128 + signal.SIGTERM
    assert (running.states("door"), running.states(odd)) == (["up", "down"], ["up", "down"] * 2)
    assert f"'{odd}' is back" in running.said and "serving http://127.0.0.1:" in running.said
    assert "s3cret" not in running.said + Path("lines").read_text()
    events = [event for line in service.read_lines("lines") for event in line.get("events", ())]
    assert all(event["reason"] for event in events if event["type"] == "down")


def test_a_camera_s_frames_wait_through_a_pause(start, servers):
    Path("slow.py").write_text(f"{archive.MODEL}{PAUSING}")
    camera = {"uri": servers[0].uri("live")}
    sources = {"usual": camera, "hasty": camera | {"max-lateness": 0.1}}
    options = {"model": "slow.py:run", "device": "cpu", **archive.SETTINGS}
    service.write_config("c.toml", options, sources)
    with subprocess.Popen([*COMMAND, "--config=c.toml"], stdout=subprocess.PIPE) as process:
        try:
            lines = [json.loads(process.stdout.readline()) for _ in range(50)]
        finally:
            process.kill()
    assert {line["stream"] for line in lines if "dropped" in line} == {"hasty"}


@pytest.mark.parametrize("model", [["--model=arenas.py:run", *SETTINGS]], ids=["arenas"])
@pytest.mark.parametrize("stated", [None, "12"])
def test_cameras_share_a_few_of_mallocs_arenas(start, servers, monkeypatch, stated):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    if stated:
        monkeypatch.setenv("MALLOC_ARENA_MAX", stated)
    Path("arenas.py").write_text(f"{archive.MODEL}{LISTING_ARENAS}")
    running = Running(start, *(each.uri("live") for each in servers))
    running.wait_for(lambda: len(service.read_lines("lines")) > 2, "some frames")
    running.end()
    assert "Arena 0:" in running.said and ("Arena 6:" in running.said) == bool(stated)


def test_frames_that_still_wait_at_a_stop_are_counted(start, servers):
    slow = PAUSING.replace("1.5 * (next(calls) == 5)", "0.6")
    Path("slow.py").write_text(f"{archive.MODEL}{slow}")
    options = {"model": "slow.py:run", "device": "cpu", "max-batch": 1, **archive.SETTINGS}
    service.write_config("c.toml", options, {"door": {"uri": servers[0].uri("live")}})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "--config=c.toml"], **pipes) as process:
        lines = [json.loads(process.stdout.readline()) for _ in range(6)]
        process.terminate()
        said = process.communicate()[1].decode()
    assert not any("dropped" in line for line in lines)
    assert re.search(r"'door': \d\d+ of \d+ frames dropped", said), said


def test_a_camera_may_be_later_until_its_models_are_prepared_and_have_caught_up(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(_lateness, "time", clock)
    lateness = _lateness.Lateness()
    for now, pending, seconds in [
        (100, {}, 30),
        (101, {"a": True, "b": True}, 30),
        (102, {"a": False}, 30),
        (200, {"b": False}, 30),
        (220, {"a": False}, 30),
        (249, {}, 30),
        (251, {}, 5),
        (252, {"a": False}, 5),
        (253, {"b": True}, 30),
        (372, {}, 30),
        (374, {}, 5),
        (380, {"b": False}, 30),
        (411, {}, 5),
    ]:
        clock.monotonic, before = lambda now=now: now, lateness.seconds
        for element, is_pending in pending.items():
            lateness.follow(Message("dlpack-description", element, {"pending": is_pending}))
        assert (lateness.update(), lateness.seconds) == (seconds != before, seconds)


def test_only_the_default_lateness_is_raised_at_the_start(run, servers, monkeypatch):
    monkeypatch.setenv("GST_DLPACK_PREPARE_ON_CPU", "1")
    monkeypatch.setattr(_lateness, "_TIME_TO_CATCH_UP", 0)
    camera = {"uri": servers[0].uri("live")}
    service.write_config("c.toml", {}, {"stated": camera | {"max-lateness": 4}, "usual": camera})
    seen, pull = {"stated": [], "usual": []}, Streams.pull

    def note(self, timeout):
        for name in self.names:
            seen[name].append(self.get(name, "source", "max-lateness"))
        if seen["usual"][-1:] == [5] and seen["usual"].count(5) == 1:
            signal.raise_signal(signal.SIGTERM)
        return pull(self, timeout)

    monkeypatch.setattr(Streams, "pull", note)
    run("--config=c.toml", "--stop-after=60")
    assert {*seen["stated"]} == {4} and [*dict.fromkeys(seen["usual"])] == [30, 5]


def test_a_source_that_starts_again_has_a_new_rate():
    stats = {"source": {"state": "streaming"}}
    inference = types.SimpleNamespace(read_stats=lambda job: stats)
    with contextlib.closing(Metrics(cameras.HOST, 0)) as metrics:
        for frames in (1000, 0):
            metrics.forget("door")
            metrics.read(inference, [Job(Input("door", "door"), 0, frames)], {})
        (rate,) = [each for each in metrics.collect() if each.name.endswith("per_second")]
    assert rate.samples[0].value == 0


def test_a_plain_run_s_lines_are_all_of_frames(run, servers):
    uri = servers[0].uri("live")
    servers[0].stop()
    assert run(uri, "--retries=0")[:2] == (1, "")
    status, text, _ = run(uri, "--retries=0", "--only=all")
    assert status == 1 and json.loads(text)["events"][0]["type"] == "down"


def test_a_camera_does_not_wait_for_the_files_before_it(run):
    words = [put("a.mp4", video(5)), "--max-open=1", "--retries=0", "--only=all"]
    with cameras.reserve_port() as holder:
        uri = f"rtsp://{cameras.HOST}:{holder.getsockname()[1]}/live"
        opened, add = [], Streams.add

        def note(self, name, *rest, **source):
            opened.append(name)
            add(self, name, *rest, **source)

        with mock.patch.object(Streams, "add", note):
            run(*words, uri)
    assert opened == [uri, "a.mp4"]


def test_a_port_that_is_taken_is_refused(run):
    with cameras.http_server(print) as address:
        status, _, said = run(video(5), "--metrics", address, "-o", "lines")
    assert status == 2 and "Cannot serve metrics" in said and not [*Path().glob("lines*")]
