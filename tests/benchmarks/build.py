# SPDX-License-Identifier: LGPL-2.1-or-later
"""Writes a model's files and its reference outputs. This runs on the CPU, before any timing."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from . import exports, reference
from .clips import Clip
from .common import Model, Result, Setup, cores
from .reference import Array, Reference

# Several models are built at once.
THREADS = max(cores() // 3, 1)


def inputs_of(setup: Setup, model: Model, clip: Clip) -> Array:
    size = model.size(setup)
    return np.stack([reference.preprocess(model, size, each) for each in reference.pictures(clip)])


def given_model(setup: Setup, model: Model, clips: tuple[Clip, ...]) -> Result:
    _write_references(setup, model, clips, model.path(setup, "onnxruntime"))
    return {}


def exported_model(setup: Setup, model: Model, clip: Clip) -> Result:
    """The limit's file is the static export, in float16 and with any batch."""
    import onnx

    name = "rectangle.onnx" if model.is_rectangle else "default.onnx"
    path = exports.prepare(setup, model) / name
    _write_references(setup, model, (clip,), path)
    network = onnx.load(path)
    _lift_batch(network.graph)
    _convert(network.graph, setup.dtype)
    onnx.save(network, model.path(setup, "onnxruntime"))
    return {}


def _write_references(setup: Setup, model: Model, clips: tuple[Clip, ...], path: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    for clip in clips:
        inputs = inputs_of(setup, model, clip)
        outputs = np.concatenate([session.run(None, {name: each[None]})[0] for each in inputs])
        np.savez(Reference.path(setup, model, clip), inputs=inputs, outputs=outputs)


def generated_model(
    setup: Setup, model: Model, clips: tuple[Clip, ...], onnx: bool, given: bool
) -> Result:
    """With `given`, also the float32 export that a user would bring."""
    import torch

    from . import networks

    torch.set_num_threads(THREADS)
    inputs = {clip: torch.from_numpy(inputs_of(setup, model, clip)) for clip in clips}
    network = networks.make(model, inputs[clips[0]])
    for clip, images in inputs.items():
        outputs = network(images).numpy()
        np.savez(Reference.path(setup, model, clip), inputs=images.numpy(), outputs=outputs)

    # Both are traced in float32 and then converted, since few CPUs are quick in float16.
    example = inputs[clips[0]][:1]
    warnings.simplefilter("ignore", DeprecationWarning)
    if onnx:
        model.path(setup, "onnxruntime").write_bytes(_to_onnx(network, example, setup.dtype))
    if given:
        exports.path(setup, model).write_bytes(_to_onnx(network, example, "float32"))
    nhwc = example.permute(0, 2, 3, 1).contiguous()
    traced = torch.jit.trace(networks.FromNHWC(network).eval(), nhwc, check_trace=False)
    traced.to(getattr(torch, setup.dtype), memory_format=torch.channels_last)
    traced.save(model.path(setup, "libtorch"))
    return {"parameters": sum(each.numel() for each in network.parameters())}


def _to_onnx(network: Any, example: Any, dtype: str) -> bytes:
    import onnx
    import torch

    file = io.BytesIO()
    # The tracing exporter takes a second, and its successor a minute.
    torch.onnx.export(
        network,
        (example,),
        file,
        input_names=["image"],
        output_names=["output"],
        dynamic_axes={"image": {0: "batch"}, "output": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(file.getvalue())
    _convert(model.graph, dtype)
    for index, size in enumerate(network(example).shape[1:], 1):
        model.graph.output[0].type.tensor_type.shape.dim[index].dim_value = size
    return bytes(model.SerializeToString())


def _lift_batch(graph: Any) -> None:
    """Only for Ultralytics' detectors, where just the shapes of Reshape hold the batch."""
    import onnx

    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for tensor in (each for each in graph.initializer if each.name in shapes):
        shape = onnx.numpy_helper.to_array(tensor).copy()
        shape[0] = 0  # As the input's.
        tensor.CopyFrom(onnx.numpy_helper.from_array(shape, tensor.name))
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"


def _convert(graph: Any, dtype: str) -> None:
    import onnx

    del graph.value_info[:]
    # The scales of Resize are float32 in any model.
    scales = {node.input[2] for node in graph.node if node.op_type == "Resize"}
    constants = [n for n in graph.node if n.op_type == "Constant" and n.output[0] not in scales]
    for tensor in (*graph.initializer, *(node.attribute[0].t for node in constants)):
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.name not in scales:
            values = onnx.numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
