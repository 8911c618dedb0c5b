# Small ONNX models whose answers are known, and a plain reference for detection.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17


class Graph:
    """Builds a model with one input, `image`. A dimension given as a string is dynamic."""

    def __init__(self, shape):
        self.input = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)
        self.nodes = []
        self.weights = []

    def __call__(self, operator, *inputs, **attributes):
        """Adds a node and returns its output's name. Inputs are names, or else constants."""
        name = f"{operator}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value):
        name = f"constant_{len(self.weights)}"
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def save(self, path, result, shape, dtype=np.float32):
        """Writes the model, with `result` as its output `output`, and returns `path`."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        nodes = [*self.nodes, helper.make_node("Cast", [result], ["output"], to=kind)]
        output = helper.make_tensor_value_info("output", kind, shape)
        graph = helper.make_graph(nodes, "test", [self.input], [output], self.weights)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8
        )
        onnx.checker.check_model(model)
        onnx.save(model, path)
        return path


def constant(path, values, *, width, height, dtype=np.float32, shape=None):
    """A model of batch 1 that answers `values` to any picture. `shape` is what it declares."""
    values = np.asarray(values, np.float32)
    graph = Graph([1, 3, height, width])
    zero = graph("Mul", graph("ReduceMean", "image", keepdims=0), 0.0)
    return graph.save(path, graph("Add", values, zero), shape or values.shape, dtype)


def rectangle_finder(path):
    """An end-to-end detector, of any batch and size, for one red rectangle with a magenta part.

    The score says how far to the right the magenta reaches, as a share of the rectangle's width.
    The class is 1 where the magenta ends in the rectangle's upper 40%. So the two show which way
    up the model saw the picture.
    """
    graph = Graph(["batch", 3, "height", "width"])

    def as_float(name):
        return graph("Cast", name, to=onnx.TensorProto.FLOAT)

    def extent(channel, across):
        """The edges of where `channel` exceeds green, each as [batch,1,1]."""
        excess = graph("Sub", *(graph("Gather", "image", [i], axis=1) for i in (channel, 1)))
        inside = graph("Greater", graph("ReduceMax", excess, axes=[across], keepdims=0), 0.5)
        first = as_float(graph("ArgMax", as_float(inside), axis=2))
        return first, graph("Add", first, graph("ReduceSum", as_float(inside), [2]))

    def reach(across, start, end):
        return graph("Div", graph("Sub", extent(2, across)[1], start), graph("Sub", end, start))

    (left, right), (top, bottom) = extent(0, across=2), extent(0, across=3)
    score = reach(2, left, right)
    upright = as_float(graph("Less", reach(3, top, bottom), 0.4))
    box = graph("Concat", left, top, right, bottom, score, upright, axis=2)
    return graph.save(path, box, ["batch", 1, 6])


def to_corners(centred):
    centres, sizes = centred[..., :2], centred[..., 2:4]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def iou(box, others):
    """Of one box with each of `others`, all as corners."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    common = sides.clip(0).prod(axis=1)
    areas = (others[:, 2:] - others[:, :2]).prod(axis=1)
    return common / (areas + (box[2:] - box[:2]).prod() - common)


def suppress(corners, class_scores, threshold=0.25, overlap=0.45):
    """Class-aware NMS. Returns (class, score, corners) for each box, the best first."""
    classes, scores = class_scores.argmax(axis=1), class_scores.max(axis=1)
    left = np.flatnonzero(scores >= threshold)
    left = left[np.argsort(-scores[left], kind="stable")]
    kept = []
    while left.size:
        best, left = left[0], left[1:]
        kept.append((int(classes[best]), float(scores[best]), corners[best]))
        left = left[
            (classes[left] != classes[best]) | (iou(corners[best], corners[left]) <= overlap)
        ]
    return kept


def decode_yolox(table, width, height, strides=(8, 16, 32)):
    """YOLOX's [cells,5+classes] as corners and class scores, in float64."""
    table = table.astype(np.float64)
    cells = np.array(
        [(x, y, s) for s in strides for y in range(height // s) for x in range(width // s)]
    )
    centred = np.hstack([table[:, :2] + cells[:, :2], np.exp(table[:, 2:4])]) * cells[:, 2:]
    return to_corners(centred), table[:, 4:5] * table[:, 5:]
