# Setting `model` while playing.
# SPDX-License-Identifier: LGPL-2.1-or-later

import ctypes
import itertools
import math
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest

import gstdlpack
from support import FULL, ROOT, cameras, models, onnx_models, scenes, videos
from support.media import ffmpeg
from support.scenes import CAR, PERSON

pytestmark = [
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
    models.needs_backend("onnxruntime"),
]


def described(path, outputs, labels, head, side=scenes.WIDTH):
    """A model with its settings and labels beside it."""
    onnx_models.constant(path, outputs, width=side, height=side * 3 // 4)
    path.with_suffix(".txt").write_text("\n".join(labels))
    info = f"postprocess={head}\nmean=0\nlabels={path.with_suffix('.txt')}\n"
    path.with_suffix(".modelinfo").write_text(info)
    return path


@pytest.fixture
def named(tmp_path):
    """Makes a classifier that always says its name, for pictures of a size of its own."""

    def make(name):
        path = tmp_path / f"{name}.onnx"
        return described(path, [[0.1, 0.9]], ["other", name], "classify", 4 * len(name))

    return make


def playing(device, model, after=""):
    return scenes.playing(f"dlpackinfer name=it device={device} model={model} {after}")


def said(pipeline):
    return scenes.step(pipeline).classes[0].label


def models_of(pipeline):
    told = [each["model"] for each in pipeline.messages if each.name == "dlpack-description"]
    return [model for model, _ in itertools.groupby(told)]


def step_until(pipeline, condition):
    """Gives the frames on the way."""
    frames, deadline = [scenes.step(pipeline)], time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
        frames.append(scenes.step(pipeline))
    return frames


def change(pipeline, model):
    pipeline.set("it", "model", model)
    return step_until(pipeline, lambda: models_of(pipeline)[-1] == str(model))


def refusal(pipeline, model):
    def refusals():
        return [each for each in pipeline.warnings if "cannot be used" in each]

    before, kept = len(refusals()), pipeline.get("it", "model")
    pipeline.set("it", "model", model)
    step_until(pipeline, lambda: len(refusals()) > before)
    assert pipeline.get("it", "model") == kept
    assert str(model) in refusals()[-1] and f"'{kept}' keeps running" in refusals()[-1]
    return refusals()[-1]


def test_the_new_model_brings_its_own_description(device, named, tmp_path):
    first, second = named("first"), named("the second")
    detector = described(tmp_path / "boxes.onnx", [[PERSON, CAR]], ["person", "car"], "yolo")
    with playing(device, first) as pipeline:
        assert said(pipeline) == "first"
        *before, last = (each.classes[0].label for each in change(pipeline, second))
        assert set(before) <= {"first"} and last == said(pipeline) == "the second"
        frame = change(pipeline, detector)[-1]
        assert ([each.label for each in frame.objects], frame.classes) == (["person", "car"], [])
        pipeline.set("it", "threshold", 0.85)
        assert len(scenes.step(pipeline).objects) == 1
        assert models_of(pipeline) == [str(first), str(second), str(detector)]


def test_a_file_that_was_replaced_is_loaded_again(device, named, tmp_path):
    model = named("first")
    with playing(device, model) as pipeline:
        assert said(pipeline) == "first"
        onnx_models.constant(tmp_path / "new", [[0.9, 0.1]], width=8, height=8).replace(model)
        pipeline.set("it", "model", model)
        step_until(pipeline, lambda: said(pipeline) == "other")


def test_a_model_that_cannot_be_used_leaves_the_old_one_running(device, named, tmp_path):
    (tmp_path / "damaged.onnx").write_bytes(b"no model")
    (tmp_path / "raises.py").write_text("def run(image):\n    raise RuntimeError('on purpose')\n")
    (tmp_path / "raises.modelinfo").write_text("width=8\nheight=8\n")
    miscounted = described(tmp_path / "three.onnx", [[0.1, 0.2, 0.7]], ["a", "b"], "classify")
    with playing(device, named("first")) as pipeline:
        assert said(pipeline) == "first"
        for wrong, words in [(tmp_path / "none.onnx", "cannot be read"), ("", "cannot be unset")]:
            with pytest.raises(ValueError, match=words):
                pipeline.set("it", "model", wrong)
        refusal(pipeline, tmp_path / "damaged.onnx")
        assert "labels" in refusal(pipeline, miscounted)
        assert "on purpose" in refusal(pipeline, f"{tmp_path}/raises.py:run")
        sizeless = onnx_models.rectangle_finder(tmp_path / "any.onnx")
        assert "width and height" in refusal(pipeline, sizeless)
        assert said(pipeline) == "first"
        assert change(pipeline, named("second"))[-1].classes[0].label == "second"


def test_a_model_that_does_not_take_the_streams_tensors_is_refused(device, tmp_path):
    def doubler(name, length):
        graph = onnx_models.Graph([1, length])
        return graph.save(tmp_path / name, graph("Mul", "image", 2.0), [1, length])

    with playing(device, doubler("four.onnx", 4), "postprocess=none") as pipeline:
        for number in itertools.takewhile(lambda _: not refused(pipeline), itertools.count()):
            pipeline.push({"image": np.ones((1, 4), np.float32)})
            assert pipeline.pull(timeout=60).tensors["output"].shape == (1, 4)
            if number == 0:
                pipeline.set("it", "model", doubler("five.onnx", 5))


def refused(pipeline):
    return any("cannot be used" in each for each in pipeline.warnings)


@pytest.mark.parametrize("reader", ["blur", "regions"])
def test_a_model_must_have_the_labels_that_are_named_downstream(device, named, tmp_path, reader):
    def detector(name, labels):
        return described(tmp_path / name, [[PERSON, CAR]], labels, "yolo")

    after = f"! dlpackoverlay device={device} blur=person show=none"
    if reader == "regions":
        after = f"! dlpackinfer name=second device={device} model={named('x')} regions=person"
    with playing(device, detector("a.onnx", ["person", "car"]), after) as pipeline:
        scenes.step(pipeline)
        lacking = detector("b.onnx", ["human", "car"])
        assert f"{reader} names 'person'" in refusal(pipeline, lacking)
        pipeline.set("it", "model", detector("c.onnx", ["car", "person"]))
        step_until(pipeline, lambda: scenes.step(pipeline).objects[0].label == "car")
        frame = scenes.step(pipeline)
        if reader == "blur":
            assert scenes.hidden(frame) == "car"
        else:
            assert [bool(each.classes) for each in frame.objects] == [False, True]


@pytest.mark.parametrize("reader", ["dlpacktrack", "dlpackinfer regions=*", "dlpackoverlay blur=*"])
def test_a_model_must_find_boxes_where_they_are_read(device, named, tmp_path, reader):
    detector = described(tmp_path / "a.onnx", [[PERSON, CAR]], ["person", "car"], "yolo")
    if reader != "dlpacktrack":
        reader += f" device={device}" + f" model={named('x')}" * ("regions" in reader)
    with playing(device, detector, f"! {reader} name=reader") as pipeline:
        scenes.step(pipeline)
        assert "no boxes, which reader needs" in refusal(pipeline, named("classifier"))
        assert len(scenes.step(pipeline).objects) == 2


def test_the_caps_describe_the_new_outputs(device, tmp_path):
    videos.need_gstreamer("1.28")  # For the `tensors` field.

    def raw(length):
        return onnx_models.constant(tmp_path / f"{length}.onnx", [[0] * length], width=8, height=8)

    with playing(device, raw(2), "mean=0 postprocess=none") as pipeline:
        assert "< 1, 2 >" in scenes.step(pipeline).caps.replace("\\", "")
        assert "< 1, 5 >" in change(pipeline, raw(5))[-1].caps.replace("\\", "")


def test_a_tensor_decoder_downstream_gets_only_tensors_that_it_takes(device, tmp_path):
    videos.need("classifiertensordecoder")
    (tmp_path / "names.txt").write_text("a\nb\nc\n")

    def raw(name, outputs):
        return onnx_models.constant(tmp_path / name, outputs, width=8, height=8)

    decoder = f"classifiertensordecoder labels-file={tmp_path}/names.txt"
    first = raw("a.onnx", [[0.8, 0.1, 0.1]])
    with playing(device, first, f"mean=0 activation=none ! {decoder}") as pipeline:
        assert said(pipeline) == "a"
        refusal(pipeline, raw("map.onnx", np.zeros((1, 3, 4, 4))))
        assert change(pipeline, raw("c.onnx", [[0.1, 0.1, 0.8]]))[-1].classes[0].label == "c"


def test_a_change_copies_nothing_while_frames_are_drawn_on(device, named):
    video = ffmpeg("change.mp4", *videos.pattern(frames=30), *videos.H264, "-pix_fmt", "yuv420p")
    strict, copies = f"device={device} zero-copy=require", gstdlpack.copy_stats()
    with gstdlpack.Pipeline(
        f"dlpackurisrc uri={video} {strict} ! dlpackinfer name=it {strict} model={named('first')}"
        f" ! dlpackoverlay {strict} ! appsink max-buffers=1"
    ) as pipeline:
        assert pipeline.pull(timeout=60).classes[0].label == "first"
        pipeline.set("it", "model", named("second"))
        while (frame := pipeline.pull(timeout=60)) is None or frame.classes[0].label == "first":
            assert frame is not None or pipeline.seek(0)
    for kind in ("upload-copies", "download-copies", "device-copies"):
        assert gstdlpack.copy_stats()[kind] == copies[kind]


def test_the_last_of_quick_changes_wins(device, named):
    names = ["a", "bb", "ccc"]
    paths = [named(name) for name in names]
    with playing(device, named("first")) as pipeline:
        for path in paths * 20:
            pipeline.set("it", "model", path)
        assert change(pipeline, named("last"))[-1].classes[0].label == "last"
        assert {said(pipeline) for _ in range(20)} == {"last"}


def test_frames_flow_and_the_pipeline_stops_during_a_load(device, named, tmp_path):
    begun, gate = tmp_path / "begun", tmp_path / "gate"
    (tmp_path / "slow.py").write_text(
        f"import os, time\nopen({str(begun)!r}, 'w').close()\n"
        f"while not os.path.exists({str(gate)!r}):\n    time.sleep(0.01)\nrun = lambda x: x\n"
    )
    try:
        with playing(device, named("first")) as pipeline:
            pipeline.set("it", "model", f"{tmp_path}/slow.py:run")
            step_until(pipeline, begun.exists)
            assert {said(pipeline) for _ in range(10)} == {"first"}
    finally:
        gate.touch()


@pytest.mark.parametrize(
    ("leaky", "seconds_a_frame", "is_whole"),
    [("auto", 0.005, True), ("yes", 0.005, False), ("auto", 0.25, False)],
    ids=["a burst", "leaky", "too slow"],
)
def test_a_live_stream_waits_out_a_change(device, tmp_path, leaky, seconds_a_frame, is_whole):
    gate = tmp_path / "gate"
    (tmp_path / "old.py").write_text(
        f"import time\ndef run(image):\n    time.sleep({seconds_a_frame})\n    return image\n"
    )
    (tmp_path / "new.py").write_text(
        f"import os, time\nwhile not os.path.exists({str(gate)!r}):\n    time.sleep(0.01)\n"
    )
    with gstdlpack.Pipeline(
        f"appsrc is-live=true caps=video/x-raw,framerate=25/1 ! dlpackinfer name=it device={device}"
        f" model={tmp_path}/old.py:run width=8 height=8 mean=0 postprocess=none max-batch=1"
        f" instances=1 leaky={leaky} ! appsink max-buffers=0 sync=false"
    ) as pipeline:
        try:
            scenes.step(pipeline)
            pipeline.set("it", "model", f"{tmp_path}/new.py:run")
            for _ in range(20):
                pipeline.push(scenes.picture(), format="RGB")
            cameras.wait_for(
                lambda: sum(map(pipeline.stats("it").get, ("frames", "drops"))) == 21, "all frames"
            )
            assert (pipeline.stats("it")["drops"] == 0) == is_whole
        finally:
            gate.touch()


def numbered_model(folder, number, has_weights):
    """Its best class is its number, which a Gemm's bias gives it where it has 1 MB of weights."""
    graph, bias = onnx_models.Graph(["batch", 3, 16, 16]), np.eye(384, dtype="f")[number]
    values = graph("Flatten", "image")
    if has_weights:
        weights = np.random.default_rng(number).normal(size=(768, 384)).astype(np.float32) / 300
        scores = graph("Gemm", values, weights, bias)
    else:
        scores = graph("Add", graph("ReduceMean", values, axes=[1], keepdims=1), bias)
    return graph.save(f"{folder}/{number}.onnx", scores, ["batch", 384])


class ManyStreams:
    """16 streams, each of whose frames must have the answer of the last model or of the next."""

    def __init__(self, device, model, is_live):
        source = f"videotestsrc is-live={is_live} ! video/x-raw,format=NV12,width=64,height=48"
        self.pipeline = gstdlpack.Pipeline(
            " ".join(
                f"{source},framerate=25/1 ! dlpackinfer name=it{i} device={device} model={model}"
                " mean=0 postprocess=classify top-k=1 max-batch=8 instances=1"
                f" ! appsink name=out{i} max-buffers={0 if is_live else 2} sync=false"
                for i in range(16)
            )
        )
        self.answers = {f"out{i}": 0 for i in range(16)}
        self.times, self.frames, self.missing = {}, 0, 0

    def take_frame(self, number):
        frame = self.pipeline.pull(timeout=60)
        answer, last = int(frame.classes[0].label), self.answers[frame.sink]
        assert answer in (last, number), f"{frame.classes} between the models {last} and {number}"
        step = round((frame.pts_ns - self.times.get(frame.sink, frame.pts_ns - 4e7)) / 4e7)
        assert step >= 1
        self.answers[frame.sink], self.times[frame.sink] = answer, frame.pts_ns
        self.frames += 1
        self.missing += step - 1

    def wait_for(self, number):
        deadline = time.monotonic() + 60
        while len(self.times) < 16 or set(self.answers.values()) != {number}:
            assert time.monotonic() < deadline, f"not all have model {number}: {self.answers}"
            self.take_frame(number)

    def change(self, model, number):
        for i in range(16):
            self.pipeline.set(f"it{i}", "model", model)
        self.wait_for(number)

    def count_drops(self):
        return sum(self.pipeline.stats(f"it{i}")["drops"] for i in range(16))


def cudnn_leaks():
    """Before 9.29, cudnnCreate() loads two modules on Hopper and later, and unloads neither."""
    return ctypes.CDLL("libcudnn.so.9").cudnnGetVersion() < 92900


def change_many_times(device, folder, n_changes, is_live):
    """Run in a process of its own, so that only its own memory counts.

    What a model takes depends on the batches that it has had. So memory is read five times, each
    with a model that takes next to none.
    """
    from soak import usage

    def read(number):
        """The least of a few readings, since the old model is closed in the background."""
        taken = []
        for _ in range(4 if device == "cpu" else 20):
            time.sleep(0.05)
            for _ in range(32):
                streams.take_frame(number)
            taken.append(gauge.read())
        return usage.Usage(*map(min, zip(*taken, strict=True)))

    def find_growth():
        first, *_, last = readings.values()
        if "other processes" in gauge.gpu_measure or math.isnan(first.gpu + last.gpu):
            first, last = first._replace(gpu=0), last._replace(gpu=0)
        # Less than the models would hold, had they stayed. CUDA has pools of its own.
        heap = n_changes / 8 + 1 + (n_changes if device == "cuda" and cudnn_leaks() else 0)
        sizes = (48, heap, 0) if device == "cpu" else (192, heap, 128)
        allowed = usage.Usage(*(size * usage.MIB for size in sizes), 16, 16)
        return usage.growth(first, last, allowed, "between changes")

    warnings.simplefilter("ignore", gstdlpack.PipelineWarning)
    warnings.filterwarnings("error", ".*cannot be used")
    gauge, readings = usage.Gauge(device), {}
    streams = ManyStreams(device, numbered_model(folder, 0, True), is_live)
    with streams.pipeline:
        streams.wait_for(0)
        # The first model's first runs are no change.
        read(0)
        read(0)
        drops_at_start, began = streams.count_drops(), time.monotonic()
        for number in range(1, n_changes + 1):
            is_read = number % (n_changes // 5) == 0
            streams.change(numbered_model(folder, number, not is_read), number)
            os.remove(f"{folder}/{number - 1}.onnx")
            if is_read:
                readings[number] = read(number)
        for _ in range(10):
            if find_growth():
                readings[n_changes] = read(n_changes)
        drops, seconds = streams.count_drops(), time.monotonic() - began
    print(f"{n_changes} changes in {seconds:.0f} s, 16 {'live ' * is_live}streams on {device}")
    print(f"{streams.frames} frames, {streams.missing} missing")
    print(f"dropped: {drops_at_start} as the streams began, {drops - drops_at_start} since")
    print(f"GPU memory: {gauge.gpu_measure}\nafter {usage.HEADING}")
    print("\n".join(f"{number:5} {each}" for number, each in readings.items()), flush=True)
    # Whether a live stream drops frames depends on the machine's load, so that is only reported.
    assert streams.missing <= drops and (is_live or drops == 0)
    assert not find_growth(), find_growth()


@pytest.mark.timeout(400)
@pytest.mark.parametrize("is_live", [False, pytest.param(True, id="live")])
def test_many_changes_lose_no_frame_and_no_memory(device, tmp_path, capsys, is_live):
    is_whole = FULL or device == "cuda"
    if is_live and not is_whole:
        pytest.skip("it runs in real time: set GST_DLPACK_TEST_FULL=1")
    arguments = device, str(tmp_path), 100 if is_whole else 15, is_live
    script = f"import test_model_change; test_model_change.change_many_times{arguments!r}"
    path = f"{ROOT}/tests:{ROOT}/tests/python:{os.environ.get('PYTHONPATH', '')}"
    environment = os.environ | {"PYTHONPATH": path}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=390, env=environment)
    # xdist passes on only what a worker writes to its standard error.
    with capsys.disabled():
        print(f"\n{done.stdout}", file=sys.stderr)
    assert done.returncode == 0 and "CRITICAL" not in done.stderr, done.stdout + done.stderr
