# Frames of noise, in which a detector finds the boxes that a test chooses for each.
# SPDX-License-Identifier: LGPL-2.1-or-later

import itertools

import numpy as np
import onnx

import gstdlpack
from support import onnx_models

WIDTH, HEIGHT = 128, 96
VIDEO = f"videotestsrc num-buffers=2 ! video/x-raw,format=RGB,width={WIDTH},height={HEIGHT}"
# Corners, score and class.
PERSON, CAR = [16, 32, 48, 64, 0.9, 0], [80, 40, 112, 72, 0.8, 1]


class Stage:
    """Makes the elements of a pipeline, and their files."""

    def __init__(self, device, folder):
        self.device = device
        self.paths = (folder / str(number) for number in itertools.count())

    def _infer(self, model, labels, settings):
        if labels:
            path = next(self.paths)
            path.write_text("\n".join(labels.split(",")), encoding="utf-8")
            settings += f" labels={path}"
        return f"dlpackinfer device={self.device} model={model} mean=0 std=1 fit=stretch {settings}"

    def detector(self, *scenes, labels="person,car", settings=""):
        """In `picture(n)` it finds the boxes of `scenes[n]`, and in any other the last ones."""
        scenes = scenes or [[PERSON, CAR]]
        rows = np.zeros((len(scenes), max(300, *map(len, scenes)), 6), np.float32)
        for table, boxes in zip(rows, scenes, strict=True):
            table[: len(boxes)] = np.reshape(boxes, (-1, 6))
        graph = onnx_models.Graph([1, 3, HEIGHT, WIDTH])
        first = graph("Gather", graph("Reshape", "image", [-1]), [0])
        number = graph("Min", graph("Round", graph("Mul", first, 255.0)), len(scenes) - 1.0)
        found = graph("Gather", rows, graph("Cast", number, to=onnx.TensorProto.INT64))
        model = graph.save(next(self.paths).with_suffix(".onnx"), found, [1, *rows.shape[1:]])
        return self._infer(model, labels, f"postprocess=yolo {settings}")

    def constant(self, output, settings, labels="person,car"):
        model = next(self.paths).with_suffix(".onnx")
        onnx_models.constant(model, output, width=WIDTH, height=HEIGHT)
        return self._infer(model, labels, settings)

    def classifier(self, settings=""):
        return self.constant([[0.3, 0.7]], f"postprocess=classify {settings}")

    def overlay(self, settings):
        return f"dlpackoverlay name=overlay device={self.device} {settings}"


def picture(number=0):
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    pixels[0, 0, 0] = number
    return pixels


def playing(elements):
    return gstdlpack.Pipeline(f"appsrc caps=video/x-raw,framerate=25/1 ! {elements} ! appsink")


def step(pipeline, number=0):
    pipeline.push(picture(number), format="RGB")
    return pipeline.pull(timeout=60)


def pixels(frame):
    return np.array(frame.planes[0].numpy())


def is_smooth(image):
    """Neighbours in the noise differ by 85 on average."""
    return max(np.abs(np.diff(np.float64(image), axis=axis)).max() for axis in (0, 1)) <= 8


def hidden(frame):
    """`all`, or which of `person` and `car` are blurred, with `+` between them."""
    image = pixels(frame)
    if is_smooth(image):
        return "all"
    boxes = {"person": PERSON, "car": CAR}.items()
    return "+".join(
        name for name, box in boxes if is_smooth(image[box[1] : box[3], box[0] : box[2]])
    )
