# docs/reference/limits.md: real use stays within each limit, and beyond it comes one clear error.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import subprocess

import numpy as np
import pytest

import gstdlpack
from support import media, models, onnx_models
from support.launch import launch

pytestmark = models.needs_backend("onnxruntime")

SOURCE = "videotestsrc num-buffers=1 ! video/x-raw,format=RGB,width=32,height=24"
INFER = "dlpackinfer device=cpu scale=1 postprocess=none"


def refusal(elements, source=SOURCE):
    result = launch(f"{source} ! {elements} ! fakesink")
    assert result.returncode and "CRITICAL" not in result.stderr
    (error,) = result.errors
    return error


def mean_model(path, shape):
    graph = onnx_models.Graph(shape)
    return graph.save(path, graph("ReduceMean", "image", axes=[2, 3], keepdims=0), shape[:2])


@pytest.fixture
def model(tmp_path):
    return mean_model(tmp_path / "model.onnx", ["batch", 3, "height", "width"])


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("width=16385", "width is 16385. Give a whole number from 0 to 16384."),
        ("max-batch=1025", "max-batch is 1025. Give a whole number from 1 to 1024."),
        ("max-in-flight=-1", "Give a whole number from 0 to 1024."),
        ("max-wait=10000000001", "Give a whole number up to 10000000000."),
        ("instances=17", "Give a whole number from 0 to 16."),
        ("top-k=101", "Give a whole number from 1 to 100."),
        ("threshold=50", "threshold is 50. Give a number from 0 to 1."),
        ("tiles=17x16", "at most 256 tiles"),
    ],
)
def test_a_property_beyond_its_range_is_an_error_and_not_ignored(model, setting, words):
    assert words in refusal(f"{INFER} model={model} width=8 height=8 {setting}")


def test_the_largest_values_are_taken_and_the_ranges_are_shown(model):
    largest = "width=16384 height=2 max-batch=1024 max-in-flight=1024 top-k=100 threshold=1"
    launch(f"{SOURCE} ! {INFER} model={model} {largest} ! fakesink").check()
    shown = subprocess.check_output(["gst-inspect-1.0", "dlpackinfer"], text=True)
    assert "Range: 1 - 1024 Default: 32" in shown


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ([1, 3, 16385, 8], "16384"),
        ([1, 3, 1 << 32, 8], "which no picture fits"),
        ([1 << 32, 3, 8, 8], "fixed batch of 4294967296"),
        ([96, 3, 4096, 4096], "18 GiB, and the limit for one tensor is 16 GiB"),
    ],
)
def test_a_model_with_a_vast_input_is_refused(tmp_path, shape, words):
    assert words in refusal(f"{INFER} model={mean_model(tmp_path / 'vast.onnx', shape)}")


def test_a_source_refuses_a_vast_picture():
    picture = media.ffmpeg("wide.png", "-f", "lavfi", "-i", "color=size=16386x2", "-frames:v", 1)
    error = refusal("identity", f"dlpackurisrc device=cpu uri={picture}")
    assert "16386x2" in error and "16384 pixels a side" in error


@pytest.mark.parametrize("size", ["width=32768,height=2", "width=30000,height=30000"])
def test_a_vast_frame_is_refused_by_its_caps(size):
    source = f"fakesrc num-buffers=1 ! video/x-raw,format=RGB,{size},framerate=1/1"
    error = refusal("dlpackconvert device=cpu width=8 height=8", source)
    assert "32767 pixels a side and 2 GiB" in error


def test_a_frame_of_the_greatest_width_is_read_to_its_end(device):
    row = np.zeros((2, 32767), np.uint8)
    row[:, -4096:] = 200
    settings = "width=8 height=1 channels=gray dtype=uint8 interpolation=antialias"
    with gstdlpack.Pipeline(f"appsrc ! dlpackconvert device={device} {settings} ! appsink") as it:
        it.push(row)
        values = it.pull(timeout=60).tensors["image"].numpy().ravel()
    # The last pixel's triangle has three quarters of its weight on the last eighth of the row, and
    # one eighth beyond the row.
    assert values[0] == 0 and values[-1] == pytest.approx(200 * 6 / 7, abs=1)


@pytest.mark.parametrize(
    ("name", "megabytes"),
    [("labels.txt", 8), ("model.onnx.modelinfo", 1), ("preprocessor_config.json", 8)],
)
def test_a_vast_side_file_is_refused_unread(model, name, megabytes):
    side_file = model.with_name(name)
    with side_file.open("wb") as sparse:
        sparse.truncate(1 << 40)
    labels = f"labels={side_file}" if name == "labels.txt" else ""
    error = refusal(f"{INFER} model={model} width=8 height=8 {labels}")
    assert name in error and f"larger than {megabytes} MB" in error


def test_the_labels_of_imagenet_21k_fit(tmp_path):
    names = [f"class {number}, {'with a long list of synonyms, ' * 4}" for number in range(21843)]
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "vit", "id2label": dict(enumerate(names))}, indent=2)
    )
    (tmp_path / "labels.txt").write_text("\n".join(name.replace(",", "") for name in names))
    scores = np.zeros((1, len(names)))
    scores[0, -1] = 1
    model = onnx_models.constant(tmp_path / "model.onnx", scores, width=8, height=8)
    for labels in "", f"labels={tmp_path / 'labels.txt'}":
        infer = f"dlpackinfer device=cpu scale=1 postprocess=classify model={model} {labels}"
        (line,) = launch(f"{SOURCE} ! {infer} ! dlpackjson ! fdsink").check().lines
        assert line["classes"][0]["label"].startswith("class 21842")
