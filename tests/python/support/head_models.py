# Models that give prepared outputs, and float64 references for decoding them.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import onnx_models

WIDTH, HEIGHT = 128, 64
CELLS = 168  # of the grids with strides 8, 16 and 32


def prepared(path, outputs, metadata=None, *, size=(WIDTH, HEIGHT), declared=None):
    """A model of any batch. It answers a picture of grey level i with row i of each of `outputs`.

    With `declared`, a shape for each name, its batch is 1 and it answers `outputs` as they are.
    """
    graph = onnx_models.Graph([1 if declared else "batch", 3, size[1], size[0]])
    level = graph("Mul", graph("ReduceMax", "image", axes=[1, 2, 3], keepdims=0), 255.0)
    row = graph("Cast", graph("Round", level), to=onnx.TensorProto.INT64)
    infos = []
    for name, values in outputs.items():
        if declared:
            picked = graph("Squeeze", graph("Gather", values[None], row), [0])
        else:
            picked = graph("Gather", values, row)
        graph.nodes.append(helper.make_node("Identity", [picked], [name]))
        shape = declared[name] if declared else ["batch", *values.shape[1:]]
        kind = numpy_helper.from_array(values).data_type
        infos.append(helper.make_tensor_value_info(name, kind, shape))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "test", [graph.input], infos, graph.weights),
        opset_imports=[helper.make_opsetid("", onnx_models.OPSET)],
        ir_version=8,
    )
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def sigmoid(logits):
    return 1 / (1 + np.exp(-np.float64(logits)))


def softmax(logits):
    terms = np.exp(np.float64(logits))
    return terms / terms.sum(axis=-1, keepdims=True)


def enlarge(planes, width, height):
    """Bilinear, over the last two axes, with cells' centres at halves."""

    def weights(n_cells, n_pixels):
        places = (np.arange(n_pixels) + 0.5) * n_cells / n_pixels - 0.5
        return np.array([np.interp(places, np.arange(n_cells), one) for one in np.eye(n_cells)])

    planes = np.float64(planes)
    return weights(planes.shape[-2], height).T @ planes @ weights(planes.shape[-1], width)


def cells_of(mask):
    """The JSON's `mask` or `class_map` as an array."""
    runs = mask["runs"]
    ids, lengths = (runs[::2], runs[1::2]) if "labels" in mask else (np.arange(len(runs)) % 2, runs)
    return np.repeat(ids, lengths).reshape(mask["height"], mask["width"])


def painted(mask, width, height):
    """The same on a frame, which is 0 elsewhere."""
    x, y, across, down = mask["box"]
    rows = ((np.arange(down) + 0.5) * mask["height"] / down).astype(int)
    columns = ((np.arange(across) + 0.5) * mask["width"] / across).astype(int)
    frame = np.zeros((height, width), int)
    frame[y : y + down, x : x + across] = cells_of(mask)[np.ix_(rows, columns)]
    return frame


def centernet(path):
    """Whatever it sees, it finds class 1 at (14,16)-(38,28), and nothing else."""
    heat = np.full((256, 2, HEIGHT // 4, WIDTH // 4), -9, np.float32)
    heat[:, 1, 4:7, 5:8] = 1
    heat[:, 1, 5, 6] = 2
    sizes = np.broadcast_to(np.float32([[[6]], [[3]]]), heat.shape)
    return prepared(path, {"heat": heat, "sizes": sizes})
