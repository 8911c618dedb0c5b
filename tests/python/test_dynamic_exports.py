# What an export with a dynamic size is given: Ultralytics' rectangle, and batches for classifiers.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json

import numpy as np
import onnx
import pytest

import gstdlpack
from support import described, models, onnx_models

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

DYNAMIC = ["batch", 3, "height", "width"]
NAMES = ["cat", "dog", "hen"]


def run(description, pictures):
    """Returns the frames, and the largest batch of the element called `infer`."""
    with gstdlpack.Pipeline(f"appsrc max-bytes=0 ! {description} ! appsink max-buffers=0") as line:
        for picture in pictures:
            line.push(picture, format="RGB")
        line.end()
        return list(line), line.stats("infer")["batch-size-max"]


def infer(model, device, settings=""):
    return f"dlpackinfer name=infer device={device} model={gstdlpack.quote(model)} {settings}"


def exported(task="detect", **more):
    return described.ultralytics(task, NAMES, (128, 128), **more)


def save(graph, path, result, shape, metadata):
    model = onnx.load(graph.save(path, result, shape))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def place_of(tensor):
    """The size of a model's input, and where a black picture is in it."""
    rows, columns = np.nonzero(tensor.numpy()[0, 0] == 0)
    place = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
    return (tensor.shape[3], tensor.shape[2]), place


WIDE = np.zeros((90, 160, 3), np.uint8)
# From Ultralytics' LetterBox, with auto=True for the rectangles.
RECTANGLE, SQUARE = ((128, 96), (0, 12, 128, 72)), ((128, 128), (0, 28, 128, 72))


@pytest.mark.parametrize(
    ("metadata", "settings", "expected"),
    [
        *[(exported(task), "", RECTANGLE) for task in ("detect", "segment", "pose", "obb")],
        (exported(stride=64), "", SQUARE),
        # Its 252 anchors would be fewer than the 300 that the model picks.
        (exported(end2end=True), "", SQUARE),
        (exported(end2end=True, imgsz=[640, 640]), "", ((640, 384), (0, 12, 640, 360))),
        (exported(), "roi=0,0,160,45", ((128, 64), (0, 14, 128, 36))),
        (exported(), "fit=letterbox", SQUARE),
        (exported(), "width=128", SQUARE),
        (exported(), "width=256 height=256 fit=letterbox-rect", ((256, 160), (0, 8, 256, 144))),
        ({}, "width=128 height=128 fit=letterbox-rect size-multiple=32", RECTANGLE),
        (exported("classify"), "", ((128, 128), (0, 0, 128, 128))),
        (exported(head="RTDETRDecoder"), "", ((128, 128), (0, 0, 128, 128))),
    ],
)
def test_the_input_is_what_ultralytics_gives(metadata, settings, expected, device, tmp_path):
    model = described.save(tmp_path / "net.onnx", DYNAMIC, metadata=metadata)
    (frame,), _ = run(infer(model, device, f"postprocess=none {settings}"), [WIDE])
    assert place_of(frame.tensors["echo"]) == expected


def test_a_fixed_size_keeps_its_square(tmp_path):
    model = described.save(tmp_path / "net.onnx", ["batch", 3, 128, 128], metadata=exported())
    (frame,), _ = run(infer(model, "cpu", "postprocess=none"), [WIDE])
    assert place_of(frame.tensors["echo"]) == SQUARE
    with pytest.raises(gstdlpack.PipelineError, match="fit=letterbox-rect needs a dynamic size"):
        run(infer(model, "cpu", "postprocess=none fit=letterbox-rect"), [WIDE])


@models.needs_backend("torch")
@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("dynamic", "expected"), [(True, RECTANGLE), (False, SQUARE)])
def test_torchscript_gets_the_same(dynamic, expected, device, tmp_path):
    torch = pytest.importorskip("torch")
    config = {"task": "detect", "stride": 32, "names": {0: "cat"}, "batch": 1, "imgsz": [128, 128]}
    extra = {"config.txt": json.dumps(config | {"args": {"dynamic": dynamic}})}
    module = torch.jit.trace(torch.nn.ReLU(), torch.zeros(1, 3, 128, 128))
    module.save(tmp_path / "net.torchscript", _extra_files=extra)
    (frame,), _ = run(infer(tmp_path / "net.torchscript", device, "postprocess=none"), [WIDE])
    (tensor,) = frame.tensors.values()
    assert place_of(tensor) == expected


def detector(path):
    """Each cell of each stride is a box, whose classes score as its colours less grey."""
    graph, levels = onnx_models.Graph(DYNAMIC), []
    for stride in (8, 16, 32):
        cells = graph("AveragePool", "image", kernel_shape=[stride] * 2, strides=[stride] * 2)
        scores = graph("Sub", cells, graph("ReduceMin", cells, axes=[1]))
        side = graph("Add", graph("Mul", graph("ReduceMin", cells, axes=[1]), 0.0), float(stride))
        ends = [graph("CumSum", side, np.array(axis)) for axis in (3, 2)]
        centres = [graph("Sub", end, stride / 2) for end in ends]
        level = graph("Concat", *centres, side, side, scores, axis=1)
        levels.append(graph("Reshape", level, [0, 7, -1]))
    return save(graph, path, graph("Concat", *levels, axis=2), ["batch", 7, "anchors"], exported())


def with_green_square(width, height, x, y):
    picture = np.zeros((height, width, 3), np.uint8)
    picture[y : y + 16, x : x + 16, 1] = 255
    return picture


def test_boxes_return_from_each_rectangle(device, tmp_path):
    # 24 pixels of each are padding before the picture, so the square fills one cell.
    pictures = [with_green_square(256, 144, 32, 40), with_green_square(144, 256, 40, 32)] * 2
    frames, _ = run(infer(detector(tmp_path / "net.onnx"), device, "threshold=0.9"), pictures)
    found = [[(each.label, each.box) for each in frame.objects] for frame in frames]
    assert found == [[("dog", (32, 40, 16, 16))], [("dog", (40, 32, 16, 16))]] * 2


@pytest.mark.parametrize(("settings", "count"), [("tiles=2x1", 3), ("regions=*", 2)])
def test_tiles_and_regions_share_a_batch(settings, count, device, tmp_path):
    boxes = described.yolo_table([(32, 32, 40, 8, 0, 0.9), (32, 32, 8, 24, 1, 0.9)], 3)
    metadata = described.ultralytics("detect", NAMES)
    first = described.save(tmp_path / "first.onnx", [1, 3, 64, 64], {"output0": boxes}, metadata)
    before = f"dlpackinfer device={device} model={first} ! " if "regions" in settings else ""
    second = infer(detector(tmp_path / "net.onnx"), device, f"{settings} max-batch={count}")
    pictures = np.random.default_rng(0).integers(0, 256, (4, 90, 160, 3), np.uint8)
    assert run(before + second, pictures)[1] == count


def test_finished_boxes_are_known_before_the_first_frame(tmp_path):
    outputs = {"output0": np.zeros((1, 300, 6))}
    model = described.save(tmp_path / "net.onnx", DYNAMIC, outputs, exported())
    with gstdlpack.Pipeline(f"appsrc ! {infer(model, 'cpu', 'iou=0.5')} ! appsink") as pipeline:
        assert any("iou has no effect" in text for text in pipeline.warnings)


# PyTorch's exporter makes up a name for a dimension that it was not told is the batch, or keeps the
# length that it saw.
@pytest.mark.parametrize("rows", ["Softmaxoutput0_dim_0", None, 1])
@pytest.mark.parametrize("origin", ["Ultralytics", "Hugging Face"])
def test_a_dynamic_classifier_batches(rows, origin, device, tmp_path):
    graph = onnx_models.Graph(DYNAMIC)
    result = graph("Reshape", graph("GlobalAveragePool", "image"), [-1, 3])
    if origin == "Ultralytics":
        result = graph("Softmax", result)
        model = save(graph, tmp_path / "net.onnx", result, [rows, 3], exported("classify"))
    else:
        model = save(graph, tmp_path / "model.onnx", result, [rows, 3], {}).parent
        config = {"architectures": ["ViTForImageClassification"], "model_type": "vit"}
        (model / "config.json").write_text(
            json.dumps(config | {"id2label": dict(enumerate(NAMES))})
        )
        processor = {"size": {"shortest_edge": 32}, "do_normalize": False}
        (model / "preprocessor_config.json").write_text(json.dumps(processor))
    colours = np.random.default_rng(0).integers(0, 256, (24, 3), np.uint8)
    pictures = [np.tile(colour, (90, 160, 1)) for colour in colours]
    frames, largest = run(infer(model, device, "max-in-flight=8 max-wait=10000000000"), pictures)
    assert largest == 8
    for frame, colour in zip(frames, colours, strict=True):
        scores = np.exp(colour / 255) / np.exp(colour / 255).sum()
        best = gstdlpack.Classification(
            NAMES[scores.argmax()], pytest.approx(scores.max(), abs=2e-3)
        )
        assert frame.classes[0] == best
