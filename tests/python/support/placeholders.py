# The files that the manual's commands name, such as street.mp4 and yolo.onnx, in tiny forms.
# SPDX-License-Identifier: LGPL-2.1-or-later

import shutil

import numpy as np
import onnx

from support import ROOT, media, onnx_models

FRAMES = 12
LABELS = ["person", "bicycle", "car", *(f"class {number}" for number in range(3, 80))]
# What yolo.onnx finds in every frame of street.mp4.
OBJECTS = [("person", [40, 60, 60, 80]), ("car", [170, 70, 120, 60])]

_VIDEOS = ["street.mp4", "door.mp4", "yard.mp4", "archive/a.mp4", "archive/b.mp4"]
_SOURCE = ["-f", "lavfi", "-i", "testsrc2=size=320x192"]
_SIDE, _ANCHORS = 160, 525


def fill(folder):
    """Makes `folder` look like a checkout in which a user has put videos and models."""
    coding = ["-frames:v", FRAMES, "-pix_fmt", "yuv420p", "-c:v", "libx264"]
    clip = media.ffmpeg("placeholder.mp4", *_SOURCE, *coding)
    (folder / "archive").mkdir()
    for name in _VIDEOS:
        shutil.copy(clip, folder / name)
    shutil.copy(media.ffmpeg("placeholder.jpg", *_SOURCE, "-frames:v", 1), folder / "cat.jpg")
    detector(folder / "yolo.onnx")
    _classifier(folder / "classifier.onnx")
    (folder / "coco.names").write_text("\n".join(LABELS))
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")

    for name in ("docs", "examples", "src", "tests"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "scripts").mkdir()
    for script in (ROOT / "scripts").iterdir():
        if script.name != "env":
            (folder / "scripts" / script.name).symlink_to(script)
    # The tests run inside scripts/env already, and must not rebuild under each other.
    (folder / "scripts/env").write_text('#!/bin/sh\nexec "$@"\n')
    (folder / "scripts/env").chmod(0o755)


def detector(path):
    table = np.zeros((1, 4 + len(LABELS), _ANCHORS), np.float32)
    for anchor, (label, (x, y, width, height)) in enumerate(OBJECTS):
        # A letterboxed frame is at half its size, under 32 rows of padding.
        table[0, :4, anchor] = np.array([x + width / 2, y + height / 2 + 64, width, height]) / 2
        table[0, 4 + LABELS.index(label), anchor] = 0.9 - 0.1 * anchor
    graph = onnx_models.Graph(["batch", 3, _SIDE, _SIDE])
    mean = graph("Reshape", graph("ReduceMean", "image", axes=[1, 2, 3]), [-1, 1, 1])
    graph.save(path, graph("Add", table, graph("Mul", mean, 0.0)), ["batch", *table.shape[1:]])
    model = onnx.load(path)
    metadata = {"author": "Ultralytics", "description": "Ultralytics YOLOv8n", "task": "detect"}
    metadata |= {"stride": "32", "imgsz": str([_SIDE] * 2), "names": str(dict(enumerate(LABELS)))}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)


def _classifier(path):
    graph = onnx_models.Graph(["batch", 3, 32, 32])
    means = graph("ReduceMean", "image", axes=[2, 3], keepdims=0)
    graph.save(path, graph("Softmax", means), ["batch", 3])
