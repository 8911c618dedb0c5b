# Properties of dlpackoverlay, dlpacktrack and dlpacktovideo that are set while they play.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

import gstdlpack
from support.models import needs_backend
from support.scenes import HEIGHT, PERSON, WIDTH, Stage, hidden, picture, pixels, playing, step

pytestmark = [
    needs_backend("onnxruntime"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
]


@pytest.fixture
def stage(device, tmp_path):
    return Stage(device, tmp_path)


def on_device(device):
    return "cudaupload ! video/x-raw(memory:CUDAMemory)" if device == "cuda" else "identity"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("show", "boxes"),
        ("blur", "person"),
        ("font", "built-in"),
        ("font-size", 30),
        ("line-width", 7),
        ("mask-opacity", 0.9),
        ("colorimetry", "limited"),
    ],
)
def test_the_next_frame_is_drawn_as_if_it_had_been_set_at_the_start(stage, name, value):
    scores = np.zeros((1, 2, 8, 8))
    scores[0, 1, 6:] = 1
    models = f"{stage.detector()} ! {stage.constant(scores, 'postprocess=segment', '0,road')}"
    models = f"{on_device(stage.device)} ! {models}"
    with playing(f"{models} ! {stage.overlay(f'{name}={value}')}") as pipeline:
        wanted = pixels(step(pipeline))
    with playing(f"{models} ! {stage.overlay('')}") as pipeline:
        before = pixels(step(pipeline))
        if name == "font" and any("No font" in warning for warning in pipeline.warnings):
            pytest.skip("no font is installed")
        pipeline.set("overlay", name, value)
        np.testing.assert_array_equal(pixels(step(pipeline)), wanted)
    assert (before != wanted).any()


@pytest.mark.parametrize("has_seen_frame", [False, True])
def test_a_wrong_value_is_refused_and_the_blur_stays(stage, has_seen_frame):
    with playing(
        f"{stage.detector()} ! queue ! {stage.overlay('blur=person show=none')}"
    ) as pipeline:
        if has_seen_frame:
            step(pipeline)
        for name, value, words in [
            ("blur", "persn", "nearest labels: 'person'"),
            ("blur", ",", "Give labels"),
            ("colorimetry", "bt907", "not understood"),
            ("device", "gpu", "not a device"),
            ("device", "cuda:99", "Cannot use"),
        ]:
            earlier = pipeline.get("overlay", name)
            with pytest.raises((ValueError, gstdlpack.Error), match=words):
                pipeline.set("overlay", name, value)
            assert pipeline.get("overlay", name) == earlier
        assert hidden(step(pipeline)) == "person"
        for blur in "car", "":
            pipeline.set("overlay", "blur", blur)
            assert hidden(step(pipeline)) == blur


def test_a_blur_is_refused_while_playing_where_nothing_finds_objects(stage):
    with playing(f"{stage.classifier()} ! {stage.overlay('show=none')}") as pipeline:
        step(pipeline)
        with pytest.raises(ValueError, match="a classifier"):
            pipeline.set("overlay", "blur", "person")
        np.testing.assert_array_equal(pixels(step(pipeline)), picture())


def test_zero_copy_takes_effect(stage):
    with playing(stage.detector()) as first:
        held = step(first)
    with gstdlpack.Pipeline(
        f"appsrc ! tee name=t ! {stage.overlay('')} ! appsink t. ! fakesink async=false"
    ) as pipeline:
        pipeline.push(held)
        pipeline.pull(timeout=60)
        pipeline.set("overlay", "zero-copy", "require")
        with pytest.raises(gstdlpack.PipelineError, match="zero-copy=require"):
            pipeline.push(held)
            pipeline.pull(timeout=60)
        assert pipeline.stats("overlay")["copies"] == 1


@pytest.mark.gpu
def test_the_overlay_moves_between_devices(tmp_path):
    stage = Stage("cuda", tmp_path)
    elements = f"{on_device('cuda')} ! {stage.detector()} ! {stage.overlay('blur=person')}"
    with playing(elements) as pipeline:
        wanted = pixels(step(pipeline))
        for device in "cpu", "cuda":
            pipeline.set("overlay", "device", device)
            # Upstream hears of the change with the first frame.
            frames = [step(pipeline) for _ in range(3)]
            assert frames[0].planes[0].is_cuda <= (device == "cuda")
            assert frames[2].planes[0].is_cuda == (device == "cuda")
            for frame in frames:
                np.testing.assert_allclose(pixels(frame), wanted, 0, 1)
    with playing(f"{elements} ! video/x-raw(memory:CUDAMemory)") as pipeline:
        step(pipeline)
        with pytest.raises(ValueError, match="takes only CUDA memory"):
            pipeline.set("overlay", "device", "cpu")
        assert step(pipeline).planes[0].is_cuda


@pytest.mark.parametrize(
    ("name", "value", "numbers"),
    [("max-lost", 0, [1, 1, 0]), ("min-iou", 0.9, [2]), ("weak-threshold", 1, [3] * 40 + [0])],
)
def test_the_tracker_follows_its_properties(stage, name, value, numbers):
    """The object is hidden, jumps or grows weak, which by default does not end its track."""
    moved = [PERSON[0] + 8, PERSON[1], PERSON[2] + 8, *PERSON[3:]]
    detector = stage.detector([PERSON], [], [moved], [[*PERSON[:4], 0.15, 0]])
    for changes in False, True:
        with playing(f"{detector} ! queue ! dlpacktrack name=tracker") as pipeline:
            for _ in range(4):
                step(pipeline)
            if changes:
                pipeline.set("tracker", name, value)
            (found,) = [step(pipeline, number) for number in numbers][-1].objects
        assert found.track == 1 + changes


def test_tovideo_refuses_what_it_reads_only_at_the_start(stage):
    depth = stage.constant(np.full((1, HEIGHT, WIDTH), 0.2), "postprocess=none", "")
    values = {"tensor": "output", "layout": "nhwc", "channels": "rgb", "channel": 0}
    values |= {"range": "0,2", "scale": 2, "mean": "1", "std": "2"}
    with playing(f"{depth} ! dlpacktovideo name=video device={stage.device}") as pipeline:
        step(pipeline)
        for name, value in values.items():
            earlier = pipeline.get("video", name)
            with pytest.raises(ValueError, match=f"{name} cannot change"):
                pipeline.set("video", name, value)
            assert pipeline.get("video", name) == earlier
        pipeline.set("video", "device", "cpu")
        frame = step(pipeline)
    assert not frame.planes[0].is_cuda and (pixels(frame) == 51).all()


@pytest.mark.parametrize("show", ["none", "boxes", "boxes+labels+masks"])
def test_flags_read_back_as_they_are_typed(show):
    with playing(f"dlpackoverlay name=overlay device=cpu show={show}") as pipeline:
        assert pipeline.get("overlay", "show") == show
