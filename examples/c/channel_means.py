# SPDX-License-Identifier: LGPL-2.1-or-later
"""Writes the model of appsrc-model.c, which gives the mean of each channel of a picture.

python channel_means.py means.onnx
"""

import sys

import onnx
from onnx import helper

graph = helper.make_graph(
    [helper.make_node("ReduceMean", ["image"], ["means"], axes=[2, 3], keepdims=0)],
    "channel-means",
    [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 24, 40])],
    [helper.make_tensor_value_info("means", onnx.TensorProto.FLOAT, [1, 3])],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
onnx.save(model, sys.argv[1])
