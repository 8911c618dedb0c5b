# The demo's default model: ResNet-18 from Hugging Face or, without the hub, a generated one.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import resnet_onnx
from common import say

# Both are under the Apache-2.0 licence. The first does not name its classes.
_WEIGHTS = "timm/resnet18.a1_in1k"
_LABELS = "microsoft/resnet-50"

_COLOURS = {
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
    "white": (255, 255, 255),
    "red": (220, 30, 30),
    "green": (30, 160, 50),
    "blue": (40, 70, 160),
    "yellow": (240, 220, 50),
    "brown": (150, 90, 50),
}


def properties(folder: Path) -> dict[str, str]:
    """Returns dlpackinfer's properties for the model, which is made in `folder` if need be."""
    try:
        return _resnet(folder)
    # The hub's client passes on the errors of whichever HTTP library it uses.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        say(f"Could not get {_WEIGHTS} from Hugging Face: {reason}")
        say("Running a small generated model instead, which names each frame's overall colour.")
        return _colour_namer(folder)


def _resnet(folder: Path) -> dict[str, str]:
    model, labels = folder / "resnet18.onnx", folder / "imagenet.txt"
    if not (model.exists() and labels.exists()):
        say(f"Fetching {_WEIGHTS} from Hugging Face (47 MB) and converting it to ONNX...")
        names = json.loads(Path(hf_hub_download(_LABELS, "config.json")).read_text())["id2label"]
        labels.write_text("".join(names[str(n)].split(",")[0] + "\n" for n in range(len(names))))
        draft = model.with_suffix(".part")
        draft.write_bytes(resnet_onnx.convert(resnet_onnx.fetch(_WEIGHTS)).SerializeToString())
        draft.rename(model)
    # The preprocessing is that of the model's own config.json.
    return {
        "model": str(model),
        "labels": str(labels),
        "postprocess": "classify",
        "activation": "softmax",
        "fit": "crop",
        "crop-fraction": "0.95",
        "interpolation": "bicubic",
        "mean": "0.485,0.456,0.406",
        "std": "0.229,0.224,0.225",
    }


def _colour_namer(folder: Path) -> dict[str, str]:
    # Up to a constant, -|mean - colour|² is 2·colour·mean - |colour|²: one linear layer.
    colours = np.array(list(_COLOURS.values()), np.float32) / 255
    sharpness = np.float32(50)
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["image"], ["mean"], axes=[2, 3], keepdims=0),
            helper.make_node("Gemm", ["mean", "weight", "bias"], ["logits"], transB=1),
        ],
        "colour-namer",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 64, 64])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", len(colours)])],
        [
            numpy_helper.from_array(sharpness * 2 * colours, "weight"),
            numpy_helper.from_array(-sharpness * (colours**2).sum(axis=1), "bias"),
        ],
    )
    model, labels = folder / "colours.onnx", folder / "colours.txt"
    model.write_bytes(resnet_onnx.as_model(graph).SerializeToString())
    labels.write_text("".join(f"{name}\n" for name in _COLOURS))
    return {
        "model": str(model),
        "labels": str(labels),
        "postprocess": "classify",
        "activation": "softmax",
        "mean": "0",
        "std": "1",
    }
