# Which head and which layout a YOLO export gets, in ONNX and in TorchScript.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json

import numpy as np
import pytest

import gstdlpack
from support import described, models

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

SQUARE = [1, 3, 64, 64]
NAMES = ["cat", "hen's 蛋", "dog"]


def run(model, settings, pictures=None):
    pictures = [np.zeros((64, 64, 3), np.uint8)] if pictures is None else pictures
    element = f"dlpackinfer model={gstdlpack.quote(model)} {settings}"
    with gstdlpack.Pipeline(f"appsrc max-bytes=0 ! {element} ! appsink max-buffers=0") as pipeline:
        for picture in pictures:
            pipeline.push(picture, format="RGB")
        pipeline.end()
        return list(pipeline)


def found_in(frame):
    return [(found.label, round(found.score, 3), found.box) for found in frame.objects]


def padded(rows, count):
    return np.pad(np.float32(rows), [(0, count - len(rows)), (0, 0)])[None]


RAW = described.yolo_table([(32, 32, 16, 8, 2, 0.9)], 3)
FINISHED = padded([[24, 28, 40, 36, 0.9, 2]], 300)
QUERIES = padded([[0.5, 0.5, 0.25, 0.125, 0, 0, 0.9]], 300)
PICKED = padded([[0.5, 0.5, 0.25, 0.125, 0.9, 2]], 300)


@pytest.mark.parametrize(
    ("table", "name", "head"),
    [
        (RAW, "YOLO11n", "Detect"),
        (RAW, "YOLOv8n", None),
        (RAW, "rtdetr-distilled", None),
        (FINISHED, "rtdetr-distilled", "Detect"),
        (FINISHED, "detrac", None),
        (QUERIES, "best", None),
        (PICKED, "best", "RTDETRDecoder"),
        (PICKED, "rtdetr-l", None),
    ],
)
def test_the_head_does_not_follow_free_text(table, name, head, tmp_path):
    data = "coco.yaml" if name == "best" else "UA-DETRAC.yaml"
    more = {"description": f"Ultralytics {name} model trained on {data}"}
    metadata = described.ultralytics("detect", NAMES, **more, **({"head": head} if head else {}))
    model = described.save(tmp_path / "net.onnx", SQUARE, {"output0": table}, metadata)
    (frame,) = run(model, "device=cpu")
    assert found_in(frame) == [("dog", 0.9, (24, 28, 16, 8))]


def test_a_yolov5_classifier_has_imagenets_normalisation(tmp_path):
    metadata = {"stride": "32", "names": str(dict(enumerate(NAMES)))}
    outputs = {"output0": [[0, 0, np.log(2)]]}
    model = described.save(tmp_path / "net.onnx", SQUARE, outputs, metadata)
    with gstdlpack.Pipeline(f"appsrc ! dlpackinfer device=cpu model={model} ! appsink") as pipeline:
        pipeline.push(np.zeros((64, 64, 3), np.uint8), format="RGB")
        assert pipeline.pull().classes[0] == gstdlpack.Classification("dog", pytest.approx(0.5))
        (fields,) = (each.fields for each in pipeline.messages if each.name == "dlpack-description")
    assert (fields["mean"], fields["std"]) == ("0.485,0.456,0.406", "0.229,0.224,0.225")


def six_columns(folder, table, labels):
    model = described.save(folder / "net.onnx", SQUARE, {"output0": table})
    (folder / "one.txt").write_text("face\n")
    return model, "postprocess=yolo" + (f" labels={folder}/one.txt" if labels else "")


# 84 is one anchor for each cell, and 252 three. The others fit no usual pyramid.
@pytest.mark.parametrize(
    ("anchors", "labels"),
    [(84, False), (252, False), (1500, False), (60, True), (84, True), (735, True)],
)
@pytest.mark.parametrize("background", [(0, 0), (0.001, 0.7)])
def test_one_class_in_six_columns(anchors, labels, background, device, tmp_path):
    table = np.tile(np.float32([8, 8, 4, 4, *background]), (1, anchors, 1))
    table[0, -2:] = [[32, 32, 16, 8, 0.9, 0.8], [33, 32, 16, 8, 0.8, 0.8]]
    model, settings = six_columns(tmp_path, table, labels)
    (frame,) = run(model, f"device={device} {settings}")
    assert found_in(frame) == [("face" if labels else "0", 0.72, (24, 28, 16, 8))]


def test_finished_boxes_of_one_class_stay_finished(device, tmp_path):
    table = padded([[24, 28, 40, 36, 0.9, 0], [25, 28, 41, 36, 0.8, 0]], 300)
    model, settings = six_columns(tmp_path, table, labels=True)
    (frame,) = run(model, f"device={device} {settings}")
    assert found_in(frame) == [("face", 0.9, (24, 28, 16, 8)), ("face", 0.8, (25, 28, 16, 8))]


@pytest.mark.parametrize(
    ("background", "best"),
    [((0.001, 0.002), (0.01, 0.9)), ((0.001, 7), (0.9, 2)), ((0.001, 1), (0.9, 0))],
    ids=["two classes", "a score and one of many classes", "a score and one of two"],
)
def test_six_columns_that_are_not_one_class_are_refused(background, best, device, tmp_path):
    table = np.tile(np.float32([8, 8, 4, 4, *background]), (1, 84, 1))
    table[0, 50, 4:] = best
    model, settings = six_columns(tmp_path, table, labels=False)
    with pytest.raises(gstdlpack.PipelineError, match="Set labels"):
        run(model, f"device={device} {settings}")


# 84 and 252 lines are an end-to-end export's, and the others DeepStream-Yolo's.
@pytest.mark.parametrize(("side", "lines"), [(64, 84), (64, 252), (256, 1344), (256, 4032)])
@pytest.mark.parametrize("names", [[], ["face"], ["face", "plate"]])
def test_corners_are_not_taken_for_anchors(side, lines, names, device, tmp_path):
    kind = 0 if len(names) == 1 else 1
    table = np.tile(np.float32([8, 8, 12, 12, 0.001, kind]), (1, lines, 1))
    table[0, 0, :4] = 8, 8, 7, 7
    table[0, -2:] = [[24, 28, 40, 36, 0.9, kind], [25, 28, 41, 36, 0.8, kind]]
    model = described.save(tmp_path / "net.onnx", [1, 3, side, side], {"output0": table})
    (tmp_path / "names.txt").write_text("\n".join(names))
    labels = f"labels={tmp_path}/names.txt" if names else ""
    picture = np.zeros((side, side, 3), np.uint8)
    settings = f"device={device} postprocess=yolo {labels}"
    if len(names) == 2 and lines in (252, 4032):
        with pytest.raises(gstdlpack.PipelineError, match="there are 2 labels"):
            run(model, settings, [picture])
        return
    (frame,) = run(model, settings, [picture])
    label = names[kind] if names else "1"
    both = [(label, 0.9, (24, 28, 16, 8)), (label, 0.8, (25, 28, 16, 8))]
    assert found_in(frame) == both[: 2 if lines <= 300 else 1]


def test_a_class_score_that_rounds_to_one_is_no_class(device, tmp_path):
    centres = np.mgrid[4:64:8, 4:64:8].reshape(2, -1).T
    table = np.tile(np.float32([0, 0, 16, 30, 0.001, 1]), (1, 252, 1))
    table[0, :, :2] = np.resize(centres, (252, 2))
    table[0, -1] = [32, 32, 16, 8, 0.9, 1]
    model, settings = six_columns(tmp_path, table, labels=True)
    (frame,) = run(model, f"device={device} {settings}")
    assert found_in(frame) == [("face", 0.9, (24, 28, 16, 8))]


def traced(path, config, batch):
    """Finds class 2, as surely as the last pixel is bright. Its batch and size are constants."""
    torch = pytest.importorskip("torch")
    cells = sum((32 // stride) * (64 // stride) for stride in (8, 16, 32))

    class Detect(torch.nn.Module):
        def __init__(self):
            super().__init__()
            boxes, scores = torch.zeros(2, 7, cells)
            boxes[:4, 0], scores[6, 0] = torch.tensor([32.0, 16, 16, 8]), 1
            self.register_buffer("boxes", boxes)
            self.register_buffer("scores", scores)

        def forward(self, images):
            brightness = images.reshape(batch, 1, 3 * 32 * 64)[:, :, -1:]
            return self.boxes + self.scores * brightness

    module = torch.jit.trace(torch.nn.Sequential(Detect()), torch.zeros(batch, 3, 32, 64))
    config |= {"stride": 32, "names": dict(enumerate(["cat", "dog", "hen's 蛋"]))}
    module.save(path, _extra_files={"config.txt": json.dumps(config)})
    return path


@models.needs_backend("torch")
@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("config", "batch"),
    [
        ({"task": "detect", "head": "Detect", "batch": 1, "imgsz": [32, 64]}, 1),
        ({"task": "detect", "batch": 3, "imgsz": [32, 64], "args": {"dynamic": False}}, 3),
        ({"shape": [2, 3, 32, 64]}, 2),
    ],
    ids=["batch 1", "batch 3", "YOLOv5"],
)
def test_torchscript_needs_only_the_model(config, batch, device, tmp_path):
    model = traced(tmp_path / "net.torchscript", config, batch)
    levels = range(100, 240, 20)
    frames = run(model, f"device={device}", [np.full((64, 128, 3), n, np.uint8) for n in levels])
    expected = [[("hen's 蛋", round(level / 255, 3), (48, 24, 32, 16))] for level in levels]
    assert [found_in(frame) for frame in frames] == expected
