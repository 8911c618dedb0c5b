# Streams that come and go at run time.
# SPDX-License-Identifier: LGPL-2.1-or-later

import collections
import json
import shutil
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

import gstdlpack
from support import media, models, onnx_models, placeholders

pytestmark = [
    models.needs_backend("onnxruntime"),
    pytest.mark.filterwarnings("ignore:.*decoded in software"),
]

FRAMES = 20
LEVELS = {"dark": 40, "middle": 120, "bright": 200}

COUNTING_MODEL = """
from pathlib import Path

with Path(__file__).with_name("loads").open("a") as loads:
    loads.write("x")

def forward(image):
    return image
"""


def gray_clip(level, frames=FRAMES):
    source = f"color=c=0x{level * 0x010101:06x}:size=192x144:rate=25"
    options = ["-frames:v", frames, "-pix_fmt", "yuv420p", "-c:v", "libx264", "-bf", 0]
    return media.ffmpeg(f"gray-{level}.mkv", "-f", "lavfi", "-i", source, *options)


@pytest.fixture(scope="module")
def infer(tmp_path_factory, device):
    """An element whose output is the picture's mean level."""
    graph = onnx_models.Graph(["batch", 3, 8, 8])
    mean = graph("ReduceMean", graph("Flatten", "image"), axes=[1])
    model = graph.save(tmp_path_factory.mktemp("streams") / "mean.onnx", mean, ["batch", 1])
    return (
        f"dlpackinfer name=infer model={gstdlpack.quote(model)} device={device}"
        " scale=1 postprocess=none"
    )


def level_of(frame):
    return float(frame.tensors["output"].numpy().item())


def test_each_stream_gives_its_own_frames_in_order_and_then_its_end(infer):
    seen = collections.defaultdict(list)
    with gstdlpack.Streams(infer, on_end=lambda name, error: seen[name].append(error)) as streams:
        for name, level in LEVELS.items():
            streams.add(name, gray_clip(level))
        assert streams.names == sorted(LEVELS) and "dark" in streams
        for name, frame in streams:
            assert level_of(frame) == pytest.approx(LEVELS[name], abs=2)
            seen[name].append(frame.pts_ns)
        assert len(streams) == 0
    assert seen == {name: [*range(0, FRAMES * 40_000_000, 40_000_000), None] for name in LEVELS}


@models.needs_backend("python")
def test_the_model_is_loaded_once_and_stays_while_no_stream_is_present(tmp_path):
    (tmp_path / "model.py").write_text(COUNTING_MODEL)
    model = gstdlpack.quote(f"{tmp_path}/model.py:forward")
    description = f"dlpackinfer model={model} device=cpu width=8 height=8 scale=1 postprocess=none"
    with gstdlpack.Streams(f"{description} max-batch=1") as streams:
        assert (tmp_path / "loads").read_text() == "x"
        for _ in range(3):
            streams.add("again", gray_clip(40))
            assert len(list(streams)) == FRAMES
    assert (tmp_path / "loads").read_text() == "x"


def test_batches_do_not_wait_for_the_element_that_keeps_the_model(infer):
    with gstdlpack.Streams(f"{infer} max-wait={10**10}") as streams:
        streams.add("only", gray_clip(40))
        assert all(streams.pull(timeout=9) for _ in range(FRAMES))


def test_a_broken_source_costs_only_itself_and_on_end_may_add_the_next(infer, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video\n" * 100)
    waiting = [tmp_path / "missing.mp4", tmp_path / "text.mp4", gray_clip(40)]
    ends = {}

    def on_end(name, error):
        ends[name] = error
        if waiting:
            streams.add(waiting[0].name, waiting.pop(0))

    with gstdlpack.Streams(infer, on_end=on_end) as streams:
        streams.add("good", gray_clip(200))
        counts = collections.Counter(name for name, _ in streams)
    assert counts == {"good": FRAMES, gray_clip(40).name: FRAMES}
    assert len(ends) == 4
    for name, error in ends.items():
        assert error is None if name in counts else name in error.message


def test_a_failure_that_nobody_asked_for_is_a_warning(tmp_path):
    with gstdlpack.Streams() as streams:
        streams.add("door", tmp_path / "missing.mp4")
        with pytest.warns(gstdlpack.PipelineWarning, match="'door' failed.*missing.mp4"):
            assert list(streams) == []


def test_a_name_used_again_gives_nothing_of_the_stream_before(infer):
    with gstdlpack.Streams(infer) as streams:
        for level in [*LEVELS.values()] * 3:
            streams.add("camera", gray_clip(level))
            _, frame = streams.pull(timeout=30)
            assert streams.remove("camera") and not streams.remove("camera")
            assert (frame.pts_ns, level_of(frame)) == (0, pytest.approx(level, abs=2))
        with pytest.raises(TimeoutError):
            streams.pull(timeout=0.05)


def test_end_loses_no_frame_and_completes_a_file(infer, tmp_path):
    output = tmp_path / 'a "quoted" ! name.json'
    description = (
        f"{infer} ! dlpackjson ! tee name=both ! queue max-size-buffers=1"
        " ! filesink name=file async=false buffer-mode=full  both. ! queue max-size-buffers=1"
    )
    ends, stats = [], {}
    with gstdlpack.Streams(
        description,
        on_end=lambda *end: ends.append(end),
        on_message=lambda _, message: stats.update({(message.element, message.name): message}),
    ) as streams:
        streams.add("long", gray_clip(40, frames=500), {"file.location": output})
        frames = [streams.pull(timeout=30)]
        assert streams.stats("long")["frames"] >= 1
        assert streams.end("long")
        frames += streams
    lines = [json.loads(line) for line in output.read_text().splitlines()]
    assert ends == [("long", None)]
    assert len(frames) == stats["infer", "dlpack-stats"]["frames"] < 500
    assert [(line["stream"], line["frame"]) for line in lines] == [
        ("long", number) for number in range(len(frames))
    ]


def test_a_camera_that_never_answers_can_be_ended(infer):
    ends = []
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        gstdlpack.Streams(infer, on_end=lambda *end: ends.append(end)) as streams,
    ):
        for name in "abcd":
            streams.add(name, f"rtsp://127.0.0.1:{mute.getsockname()[1]}/mute")
            streams.end(name)
        assert list(streams) == []
    assert sorted(ends) == [(name, None) for name in "abcd"]


def test_a_paused_stream_holds_up_no_other_and_a_seek_leaves_no_old_frame(infer):
    with gstdlpack.Streams(infer) as streams:
        streams.add("held", gray_clip(40, frames=500))
        assert streams.pull(timeout=30)[1].pts_ns == 0
        assert streams.pause("held") and streams.seek("held", 490 * 40_000_000)
        streams.add("other", gray_clip(200))
        assert [streams.pull(timeout=30)[0] for _ in range(FRAMES)] == ["other"] * FRAMES
        assert streams.resume("held")
        assert [frame.pts_ns // 40_000_000 for _, frame in streams] == [*range(490, 500)]


def test_a_description_may_end_in_its_own_sink(infer, tmp_path):
    with gstdlpack.Streams(f"{infer} ! dlpackjson ! filesink name=file") as streams:
        for name, level in LEVELS.items():
            streams.add(name, gray_clip(level), {"file.location": tmp_path / name})
        assert list(streams) == []
    assert [len((tmp_path / name).read_text().splitlines()) for name in LEVELS] == [FRAMES] * 3


def test_without_a_description_frames_come_as_decoded():
    with gstdlpack.Streams() as streams:
        streams.add("plain", gray_clip(120), device="cpu")
        frames = [frame for _, frame in streams]
    luma = np.stack([frame.planes[0].numpy() for frame in frames])
    assert luma.shape == (FRAMES, 144, 192)
    assert np.abs(luma - (16 + 120 * 219 / 255)).max() <= 1


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ("dlpackinfer model=missing.onnx", "missing.onnx"),
        ("no-such-element", "no-such-element"),
        ("videotestsrc ! fakesink", "Leave out its source"),
        ("identity ! appsink", "Leave it out"),
    ],
)
def test_a_wrong_description_is_refused_at_once(description, words):
    with pytest.raises(gstdlpack.PipelineError, match=words):
        gstdlpack.Streams(description)


def test_a_wrong_name_or_setting_adds_nothing():
    with gstdlpack.Streams("identity name=it") as streams:
        streams.add("taken", gray_clip(40))
        for name, settings, words in [
            ("taken", {}, "has that name already"),
            ("new", {"colour": 1}, "no writable property `colour`"),
            ("new", {"it.sleep-time": "soon"}, "'soon' is not a value"),
            ("new", {"max_fps": -1}, "'-1' is not a value of max-fps. Give a number from 0 to"),
            ("new", {"other.silent": True}, "No element is called 'other'"),
        ]:
            with pytest.raises(ValueError, match=words):
                streams.add(name, gray_clip(40), settings)
        assert streams.names == ["taken"]
    with pytest.raises(ValueError, match="closed"):
        streams.add("late", gray_clip(40))


def test_closing_wakes_a_thread_that_waits_on_an_empty_set():
    results = []
    with gstdlpack.Streams() as streams:
        waiter = threading.Thread(target=lambda: results.append(streams.pull()))
        waiter.start()
    waiter.join(30)
    assert results == [None]


def test_the_process_may_exit_with_streams_running(infer):
    program = (
        "import sys, gstdlpack; streams = gstdlpack.Streams(sys.argv[1]);"
        " streams.add('left', sys.argv[2]); held = streams.pull()"
    )
    command = [sys.executable, "-W", "ignore", "-c", program, infer, gray_clip(40, frames=500)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not shutil.which("cameras"), reason="the example was not built")
def test_the_c_example_follows_its_commands(tmp_path):
    placeholders.fill(tmp_path)
    command = ["cameras", "dlpackinfer model=yolo.onnx device=cpu"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, bufsize=1, **pipes) as example:
        for name in "door", "yard":
            print(f"add {name} {name}.mp4", file=example.stdin)
            assert example.stdout.readline() == f"{name}: person, car\n"
            assert example.stdout.readline() == f"{name}: ended\n"
        printed, errors = example.communicate("remove door\nadd lost absent.mp4\n", timeout=60)
    assert (example.returncode, printed) == (1, "door: not present\n")
    assert "lost: " in errors and "absent.mp4" in errors
