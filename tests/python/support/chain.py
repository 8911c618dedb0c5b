# Small ONNX models whose right answers can be seen at a glance.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import onnx

import gstdlpack


def _save(path, node, source, result, constants):
    def declare(name, shape):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    weights = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(node, path.stem, [declare(*source)], [declare(*result)], weights)
    opset = onnx.helper.make_opsetid("", 17)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[opset], ir_version=9), path)
    return gstdlpack.quote(path)


def arithmetic(folder, operator, operand, source, result):
    """`result = operator(source, operand)` on float32 [1, 4]. Returns the quoted path."""
    nodes = [onnx.helper.make_node(operator, [source, "operand"], [result])]
    constants = {"operand": np.full((1, 4), operand, np.float32)}
    return _save(folder / f"{result}.onnx", nodes, (source, [1, 4]), (result, [1, 4]), constants)


def two_models(folder, device):
    """Elements that take the tensor `x`, and attach `doubled` = 2x and `sum` = 2x + 1."""
    first = arithmetic(folder, "Mul", 2, "x", "doubled")
    second = arithmetic(folder, "Add", 1, "term", "sum")
    settings = f"device={device} postprocess=none attach-tensors=always zero-copy=require"
    return (
        f"dlpackinfer name=first model={first} inputs=x=x {settings}"
        f" ! dlpackinfer name=second model={second} inputs=term=doubled {settings}"
    )


def constant(folder, output):
    """A model of 32×32 pictures whose output is always `output`. Returns the quoted path."""
    nodes = [
        onnx.helper.make_node("ReduceMean", ["images"], ["mean"], keepdims=0),
        onnx.helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
        onnx.helper.make_node("Add", ["nothing", "answer"], ["output"]),
    ]
    constants = {"zero": np.array(0, np.float32), "answer": np.asarray(output, np.float32)}
    source, result = ("images", [1, 3, 32, 32]), ("output", constants["answer"].shape)
    return _save(folder / "constant.onnx", nodes, source, result, constants)
