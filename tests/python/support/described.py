# ONNX models with metadata and several outputs, for the tests of model descriptions.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def save(path, shape, outputs=None, metadata=None, declared=None):
    """A model that answers the constant `outputs`, by name; without any, it echoes its input.

    `declared` replaces outputs' shapes. A dimension given as a string is dynamic.
    """

    def declare(name, dims):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)

    nodes = [helper.make_node("Neg", ["images"], ["negative"])]
    weights = []
    if outputs is None:
        nodes.append(helper.make_node("Neg", ["negative"], ["echo"]))
        results = [declare("echo", shape)]
    else:
        nodes.append(helper.make_node("ReduceMean", ["negative"], ["mean"], keepdims=0))
        nodes.append(helper.make_node("Sub", ["mean", "mean"], ["zero"]))
        results = []
        for name, values in outputs.items():
            weights.append(numpy_helper.from_array(np.asarray(values, np.float32), f"{name} value"))
            nodes.append(helper.make_node("Add", [f"{name} value", "zero"], [name]))
            results.append(declare(name, (declared or {}).get(name, np.shape(values))))
    graph = helper.make_graph(nodes, "test", [declare("images", shape)], results, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def yolo_table(rows, n_classes, size=64):
    """YOLOv8's output. Each row is a centre, a size, a class and a score."""
    table = np.zeros((1, 4 + n_classes, sum((size // stride) ** 2 for stride in (8, 16, 32))))
    for anchor, (*box, index, score) in enumerate(rows):
        table[0, :4, anchor], table[0, 4 + index, anchor] = box, score
    return table


def ultralytics(task, names, size=(64, 64), **more):
    """The metadata of an export."""
    names = dict(enumerate(names))
    fields = {
        "author": "Ultralytics",
        "stride": 32,
        "task": task,
        "imgsz": list(size),
        "names": names,
    }
    return {key: str(value) for key, value in (fields | more).items()}


def hub_folder(folder, architecture, outputs):
    """A Hugging Face folder whose ONNX model answers `outputs` to any picture."""
    folder = Path(folder)
    save(folder / "model.onnx", [1, 3, "height", "width"], outputs)
    model_type = "detr" if architecture.startswith("Detr") else "vit"
    config = {
        "architectures": [architecture],
        "model_type": model_type,
        "id2label": {"0": "cat", "1": "dog"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text('{"size": 32}')
