# dlpackurisrc on cameras: real servers on loopback that are absent, go silent and restart.
# SPDX-License-Identifier: LGPL-2.1-or-later

import base64
import datetime
import io
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gstdlpack
from support import chain
from support.cameras import (
    HOST,
    Server,
    camera_clip,
    http_server,
    reserve_port,
    send_motion_jpeg,
    wait_for,
)
from support.launch import launch
from support.media import ffmpeg
from support.videos import need, numbers_of

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

RATE, CLIP_FRAMES, KEY_INTERVAL = 25, 50, 10
WIDTH, HEIGHT = 320, 240
PASSWORD = "hun@ter2!"


@pytest.fixture(scope="module")
def server():
    clips = {"cam": camera_clip(), "udp": camera_clip(), "hevc": camera_clip(codec="libx265")}
    with Server(clips, udp=True) as running:
        yield running


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    scores = chain.constant(tmp_path_factory.mktemp("live"), [[0.75, 0.25]])
    return f"model={scores} postprocess=classify scale=1"


def states(pipeline, element):
    messages = pipeline.messages
    return [m["state"] for m in messages if (m.name, m.element) == ("dlpack-source", element)]


def wait_for_frames(pipeline, element, count):
    target = pipeline.stats(element)["frames"] + count
    wait_for(lambda: pipeline.stats(element)["frames"] >= target, f"frames from {element}")


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def frame_numbers(raw, clip):
    """The place in `clip` of each 4:2:0 frame of `raw`."""
    size = WIDTH * HEIGHT
    return numbers_of([raw[at : at + size] for at in range(0, len(raw), size * 3 // 2)], clip)


# The server's path, the source's settings, and the distance between the frames that they give.
VIEWS = {
    "tcp": ("cam", "", 1),
    "udp": ("udp", "transport=udp latency=200", 1),
    "hevc": ("hevc", "", 1),
    "keys": ("cam", "keyframes-only=true", KEY_INTERVAL),
    "hevc-keys": ("hevc", "keyframes-only=true", KEY_INTERVAL),
    "five-a-second": ("cam", "max-fps=5", 5),
}


@pytest.fixture(scope="module")
def watched(device, server, tmp_path_factory):
    """All the views at once, each for a second: the folder of their frames, and the result."""
    folder = tmp_path_factory.mktemp("views")
    download = "cudadownload !" if device == "cuda" else ""
    if device == "cpu":
        need("avdec_h265")
    branches = [
        f"dlpackurisrc name={name} uri={server.uri(path)} device={device} stall-timeout=30 "
        f"{settings} ! {download} video/x-raw ! identity eos-after={RATE // step + 2} "
        f"! filesink location={folder / name}"
        for name, (path, settings, step) in VIEWS.items()
    ]
    return folder, launch(" ".join(branches), timeout=30).check()


@pytest.mark.xdist_group("views")
@pytest.mark.parametrize("view", VIEWS)
def test_a_cameras_frames_are_ffmpegs(device, server, watched, view):
    folder, result = watched
    path, settings, step = VIEWS[view]
    clip = camera_clip(codec="libx265" if path == "hevc" else "libx264")
    numbers = frame_numbers((folder / view).read_bytes(), clip)
    (stats,) = result.messages("dlpack-stats", view)

    assert len(numbers) == RATE // step + 1
    assert all(number % step == 0 for number in numbers)
    # A machine that stands still for a second drops frames, and says so.
    if stats["drops"] == 0:
        assert numbers[0] % KEY_INTERVAL == 0
        assert (np.diff(numbers) % CLIP_FRAMES == step).all()
    assert (result.warnings, result.stderr) == ([], "")
    assert f"from path '{path}', with {'UDP' if view == 'udp' else 'TCP'}" in server.log
    assert (stats["live"], stats["copies"]) == (True, 0)
    assert stats["decoder"].startswith("nv") == (device == "cuda")
    if "keyframes-only" in settings:
        assert stats["decoded"] == stats["frames"] + stats["drops"]


def test_eight_cameras_of_which_three_fail(device, server, model, tmp_path):
    clips = {"cam": camera_clip()}
    healthy = [f"good{i}" for i in range(5)]
    with (
        Server(clips, running=False) as absent,
        Server(clips) as silent,
        Server(clips) as restarts,
    ):
        faulty = {"absent": absent, "silent": silent, "restarts": restarts}
        # Sinks that preroll and keep time are the ones that could hold each other up. The model
        # drops nothing, so that whatever is lost was lost by the source.
        branches = [
            f"dlpackurisrc name={name} uri={camera.uri('cam')} device={device} "
            f"stall-timeout={1 if camera is silent else 30} "
            f"! dlpackinfer {model} device={device} leaky=no ! dlpackjson "
            f"! filesink location={tmp_path / name} buffer-mode=unbuffered sync=true"
            for name, camera in {**dict.fromkeys(healthy, server), **faulty}.items()
        ]
        started = time.time()
        with gstdlpack.Pipeline(" ".join(branches)) as pipeline:
            for name in [*healthy, "silent", "restarts"]:
                wait_for_frames(pipeline, name, 1)
            before = {name: pipeline.stats(name) for name in healthy}
            silent.freeze()
            restarts.stop()
            wait_for(lambda: states(pipeline, "silent")[-1] == "reconnecting", "the stall")
            silent.thaw()
            restarts.start()
            absent.start()
            for name in faulty:
                wait_for(lambda n=name: pipeline.stats(n)["state"] == "streaming", name)
                wait_for_frames(pipeline, name, 5)

            for name in healthy:
                stats = pipeline.stats(name)
                assert stats["frames"] - before[name]["frames"] >= RATE
                assert stats["drops"] == before[name]["drops"]
                assert states(pipeline, name) == ["connecting", "streaming"]
            assert states(pipeline, "absent") == ["connecting", "reconnecting", "streaming"]
            for name in ("silent", "restarts"):
                assert states(pipeline, name)[:4] == [
                    "connecting",
                    "streaming",
                    "reconnecting",
                    "streaming",
                ]
            for camera, cause in [(absent, "nothing answers"), (silent, "nothing for 1 s")]:
                assert any(cause in w and camera.uri("cam") in w for w in pipeline.warnings)
            assert sum(f"read {absent.uri('cam')!r}" in w for w in pipeline.warnings) == 1
        ended = time.time()

    for name in [*healthy, *faulty]:
        lines = read_lines(tmp_path / name)
        pts = np.array([line["pts_ns"] for line in lines]) / 1e9
        times = np.array([datetime.datetime.fromisoformat(x["time"]).timestamp() for x in lines])
        assert [line["frame"] for line in lines] == list(range(len(lines)))
        assert (np.diff(pts) > 0).all()
        # Timestamps go on with the wall clock, through every outage.
        assert started < times[0] < times[-1] < ended
        assert np.median(np.abs(times - pts - np.median(times - pts))) < 0.01
        if name in healthy:
            during = pts[before[name]["frames"] :]
            assert len(during) >= 0.99 * RATE * (during[-1] - during[0]) - 1
        if name == "silent":
            assert np.diff(pts).max() > 0.9


def test_a_model_that_is_too_slow_drops_decoded_frames(device, server, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\n\ndef model(images):\n    time.sleep(0.15)\n    return images\n"
    )
    with gstdlpack.Pipeline(
        f"dlpackurisrc name=camera uri={server.uri('cam')} device={device} "
        f"! dlpackinfer name=infer model={tmp_path}/slow.py:model width=8 height=8 max-batch=1 "
        f"scale=1 postprocess=none device={device} ! appsink"
    ) as pipeline:
        backlog = []
        for _ in itertools.islice(pipeline, 10):
            given = pipeline.stats("camera")["frames"]
            infer = pipeline.stats("infer")
            backlog.append(given - infer["frames"] - infer["drops"])
        camera = pipeline.stats("camera")

    assert infer["drops"] >= 10
    assert max(backlog) <= 6
    assert (camera["discarded"], camera["copies"]) == (0, 0)


def test_a_consumer_that_blocks_gets_recent_frames_afterwards(server):
    with gstdlpack.Pipeline(
        f"dlpackurisrc name=camera uri={server.uri('cam')} device=cpu ! appsink max-buffers=1"
    ) as pipeline:
        first = pipeline.pull().pts_ns
        # Nothing is counted while the decoder is blocked, until whole groups of packets go.
        wait_for(lambda: pipeline.stats("camera")["drops"] > 0, "drops")
        waiting = [pipeline.pull().pts_ns for _ in range(5)]

    assert waiting[-1] - first > 1.5e9


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_silent_cameras_use_no_cpu_and_end_on_request(model, tmp_path):
    with Server({"cam": camera_clip()}) as silent, open(tmp_path / "log", "w") as log:
        silent.freeze()
        branch = (
            f"dlpackurisrc uri={silent.uri('cam')} device=cpu stall-timeout=600 "
            f"! dlpackinfer {model} device=cpu ! dlpackjson ! fakesink "
        )
        command = ["gst-launch-1.0", "-e", "-m", *(branch * 8).replace('"', "").split()]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                wait_for(lambda: "New clock" in (tmp_path / "log").read_text(), "PLAYING")

                def is_idle():
                    before = cpu_seconds(process.pid)
                    time.sleep(1.2)
                    return cpu_seconds(process.pid) - before < 0.015

                wait_for(is_idle, "the process to use less than two ticks", timeout=15)
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 0
            finally:
                process.kill()

    assert "Got EOS" in (tmp_path / "log").read_text()
    assert "WARNING **" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize("condition", ["refused", "silent", "went silent"])
def test_stopping_waits_for_no_timeout(condition):
    with Server({"cam": camera_clip()}, running=condition != "refused") as camera:
        if condition == "silent":
            camera.freeze()
        source = f"dlpackurisrc name=camera uri={camera.uri('cam')} device=cpu stall-timeout=3600"
        pipeline = gstdlpack.Pipeline(f"{source} ! fakesink")
        pipeline.start()
        if condition == "refused":
            wait_for(lambda: pipeline.stats("camera")["reconnections"], "a second attempt")
        elif condition == "silent":
            time.sleep(0.2)
        else:
            wait_for_frames(pipeline, "camera", 1)
            camera.freeze()
        closing = threading.Thread(target=pipeline.close, daemon=True)
        closing.start()
        closing.join(20)

        assert not closing.is_alive()


def test_a_camera_is_given_up_where_that_is_asked_for(server):
    with Server({}, running=False) as absent:
        source = f"dlpackurisrc name=camera uri={absent.uri('cam')} device=cpu"
        failed = launch(f"{source} retries=1 ! fakesink")
        skipped = launch(
            f"{source} on-error=skip ! fakesink "
            f"dlpackurisrc uri={server.uri('nothing')} on-error=skip device=cpu ! fakesink "
            "videotestsrc num-buffers=3 ! fakesink"
        ).check()

    (error,) = failed.errors
    assert "nothing answers" in error
    reported = [message["state"] for message in failed.messages("dlpack-source")]
    assert reported == ["connecting", "reconnecting", "failed"]
    assert len(skipped.warnings) == 2
    assert error in skipped.warnings
    assert any("Check the path" in warning for warning in skipped.warnings)


def assert_no_secret(result, *others):
    encoded = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    # GStreamer's parser logs a description as it was typed, before any element exists.
    logs = [line for line in result.stderr.splitlines() if ":gst_parse_" not in line]
    for text in (result.log, result.output.decode(), *logs, *others):
        assert "ter2" not in text
        assert encoded not in text


ALL_LOGS = {"GST_DEBUG": "4,GST_PIPELINE:0,dlpack*:9,rtsp*:9,GST_PROPERTIES:9,GST_URI:9"}


def test_a_password_opens_the_camera_and_is_never_shown(tmp_path):
    environment = {**ALL_LOGS, "GST_DEBUG_DUMP_DOT_DIR": str(tmp_path)}
    rest = "device=cpu retries=0 ! identity eos-after=2 ! dlpackjson ! fdsink -v"
    with Server({"cam": camera_clip()}, login=("me", PASSWORD)) as camera:
        escaped = camera.uri("cam", f"me:{PASSWORD.replace('@', '%40')}")
        right = launch(f"dlpackurisrc uri={escaped} {rest}", env=environment).check()
        wrong = launch(f"dlpackurisrc uri={camera.uri('cam', 'me:bit/ter2')} {rest}", env=ALL_LOGS)

    assert right.lines[0]["stream"] == camera.uri("cam")
    graphs = [path.read_text() for path in tmp_path.glob("*.dot")]
    assert graphs
    assert_no_secret(right, *graphs)
    assert any("refused the user name or the password" in error for error in wrong.errors)
    assert_no_secret(wrong)


def jpeg(level):
    file = io.BytesIO()
    Image.new("L", (64, 48), level).save(file, "JPEG")
    return file.getvalue()


def test_an_http_camera_is_recognised_and_reconnected():
    connections = itertools.count()

    def respond(handler):
        send_motion_jpeg(handler, [jpeg(16 * (next(connections) % 16))] * 6, interval=0.02)

    with http_server(respond, login=f"me:{PASSWORD}") as address:
        result = launch(
            f"dlpackurisrc name=camera uri=http://me:{PASSWORD}@{address}/video device=cpu "
            "! identity eos-after=10 ! dlpackjson ! fdsink -v",
            env={"GST_DEBUG": "3,dlpack*:9"},
        ).check()

    assert len(result.lines) == 9
    assert (np.diff([line["pts_ns"] for line in result.lines]) > 0).all()
    assert all("time" in line for line in result.lines)
    reported = [message["state"] for message in result.messages("dlpack-source")]
    assert reported == ["connecting", "streaming", "reconnecting", "streaming", "ended"]
    assert_no_secret(result)


@pytest.mark.parametrize(
    ("path", "is_camera"),
    [("axis-cgi/mjpg/video.cgi", True), ("?action=stream", True), ("a", False)],
)
def test_an_absent_http_camera_is_waited_for_or_the_error_says_how(path, is_camera):
    with reserve_port() as closed:
        uri = f"http://{HOST}:{closed.getsockname()[1]}/{path}"
        result = launch(f"dlpackurisrc uri={uri} retries=1 device=cpu ! fakesink")

    states = [message["state"] for message in result.messages("dlpack-source")]
    assert ("reconnecting" in states) == is_camera
    assert ("live=yes" in result.errors[0]) != is_camera


def test_properties_refuse_to_change_while_it_runs():
    with Server({}, running=False) as absent:
        uri = absent.uri("cam")
        with gstdlpack.Pipeline(f"dlpackurisrc name=camera uri={uri} device=cpu ! fakesink") as run:
            changes = {"uri": absent.uri("other"), "stream-name": "door", "max-fps": 2}
            for name, value in changes.items():
                with pytest.raises(ValueError, match="cannot change"):
                    run.set("camera", name, value)
            assert [run.get("camera", name) for name in changes] == [uri, uri, 0]


def test_a_file_on_an_http_server_is_read_once():
    clip = ffmpeg("camera.mkv", "-i", camera_clip(), "-c", "copy").read_bytes()

    def respond(handler):
        if handler.path != "/clip.mkv":
            handler.send_error(404)
            return
        handler.send_response(200)
        handler.send_header("Content-Length", str(len(clip)))
        handler.end_headers()
        handler.wfile.write(clip)

    with http_server(respond, login=f"me:{PASSWORD}") as address:
        source = f"dlpackurisrc device=cpu uri=http://me:{PASSWORD}@{address}"
        found = launch(f"{source}/clip.mkv ! dlpackjson ! fdsink -v").check()
        missing = launch(f"{source}/other.mkv ! fakesink")

    assert len(found.lines) == CLIP_FRAMES
    assert "time" not in found.lines[0]
    (error,) = missing.errors
    assert "Not Found" in error
    assert_no_secret(found)
    assert_no_secret(missing)


def test_frames_that_waited_for_downstream_keep_their_times(device):
    with Server({"cam": camera_clip(rate=10)}) as server:
        source = f"dlpackurisrc uri={server.uri('cam')} device={device} max-lateness=30"
        with gstdlpack.Pipeline(f"{source} ! appsink sync=false max-buffers=1") as pipeline:
            times = []
            for number in range(45):
                with pipeline.pull(timeout=60) as frame:
                    times.append(frame.pts_ns)
                time.sleep(2.5 * (number == 15))
    # A frame is 100 ms after the last. Only a burst on the network can bring a few closer.
    assert sum(later - earlier < 50e6 for earlier, later in itertools.pairwise(times[15:])) < 8


@pytest.mark.parametrize(
    ("settings", "rate"), [("max-fps=1", 1), ("keyframes-only=true", RATE / KEY_INTERVAL)]
)
@pytest.mark.parametrize(("figure", "lateness"), [("waiting", 30), ("drops", 1)])
def test_only_wanted_frames_count_as_waiting_or_lost(server, settings, rate, figure, lateness):
    source = f"dlpackurisrc name=camera uri={server.uri('cam')} device=cpu max-lateness={lateness}"
    began = time.monotonic()
    with gstdlpack.Pipeline(f"{source} {settings} ! appsink max-buffers=1") as pipeline:
        pipeline.pull()
        wait_for(lambda: pipeline.stats("camera")[figure], figure)
        time.sleep(0.5)
        count = pipeline.stats("camera")[figure]
        # The camera cannot have sent more, however slow this machine is.
        assert 0 < count <= (time.monotonic() - began) * rate + 2


def test_frames_that_are_held_for_the_latency_do_not_count_as_waiting(server):
    source = f"dlpackurisrc name=camera uri={server.uri('cam')} device=cpu latency=1500"
    with gstdlpack.Pipeline(f"{source} ! appsink sync=false") as pipeline:
        counts = [pipeline.pull() and pipeline.stats("camera")["waiting"] for _ in range(RATE)]
    assert 0 in counts


def test_frames_that_the_network_held_back_keep_their_times():
    with Server({"cam": camera_clip()}) as server:
        source = f"dlpackurisrc uri={server.uri('cam')} device=cpu stall-timeout=60"
        with gstdlpack.Pipeline(f"{source} max-lateness=30 ! appsink sync=false") as pipeline:
            times = [pipeline.pull().pts_ns for _ in range(RATE)]
            # It then sends all that is due at once.
            server.freeze()
            time.sleep(2.5)
            server.thaw()
            times += [pipeline.pull().pts_ns for _ in range(3 * RATE)]
    assert sum(later - earlier < 20e6 for earlier, later in itertools.pairwise(times[RATE:])) < 8
