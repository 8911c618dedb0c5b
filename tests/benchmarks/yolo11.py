# SPDX-License-Identifier: LGPL-2.1-or-later
"""YOLO11 with seeded random weights, as Ultralytics builds, exports and runs it."""

from __future__ import annotations

import importlib
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import clips, exports, reference, timing
from .clips import Clip
from .common import THRESHOLD, Failure, Model, Result, Setup
from .reference import Line, Reference

_BOXES_IN_A_FRAME, _CLASSES_IN_A_SCENE, _IOU = 10, 3, 0.7
_GAIN, _RIVAL_BATCH = 4, 16
# The deviation of the logits. With it float16 moves a score by some 0.005, as in a trained network.
_SPREAD = 0.3


def _library() -> Any:
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())
    try:
        return importlib.import_module("ultralytics")
    except ModuleNotFoundError as error:
        raise Failure(
            f"{error.name} is not installed: see docs/reference/performance.md"
        ) from error


def _scale_output(norm: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    """One factor for the layer: scaling each channel makes a random network chaotic, which a
    trained one is not."""
    factor = norm.gain / output.std()
    norm.weight *= factor
    return output * factor


def _centre_output(layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    mean = output.mean((0, 2, 3), keepdim=True)
    factor = _SPREAD / (output - mean).std()
    layer.weight *= factor
    layer.bias.copy_(-mean.flatten() * factor)
    return (output - mean) * factor


def _fit(network: Any, images: Tensor) -> Tensor:
    """Returns the outputs. Weights have few values in each layer, so the files compress well."""
    hooks, head = [], network.model[-1]
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d) and layer is not head.dfl.conv:
            layer.weight.normal_().round_().clamp_(-2, 2).div_(math.sqrt(layer.weight[0].numel()))
        elif isinstance(layer, nn.BatchNorm2d):
            # Larger queries and keys would make attention choose between near ties.
            layer.gain = 1 if ".attn." in name else _GAIN
            layer.bias.normal_(0, 0.001)
            hooks.append(layer.register_forward_hook(_scale_output))
    # As a trained one does, the first layer looks for edges: decoders differ by a level or so.
    first = network.model[0].conv.weight
    first -= 0.9 * first.mean((2, 3), keepdim=True)
    for branch in (*head.cv2, *head.cv3):
        branch[-1].bias.zero_()
        hooks.append(branch[-1].register_forward_hook(_centre_output))
    outputs = network(images)[0]
    for hook in hooks:
        hook.remove()
    return outputs


def _set_threshold(network: Any, outputs: Tensor, model: Model, size: int, clip: Clip) -> None:
    logits = outputs[:, 4 : 4 + _CLASSES_IN_A_SCENE].logit(1e-7)

    def boxes(shift: float) -> float:
        tables = torch.cat([outputs[:, :4], (logits + shift).sigmoid()], 1).numpy()
        rows = map(reference.candidates, tables)
        return float(np.mean([len(reference.objects(r, model, size, clip, _IOU)) for r in rows]))

    lowest = math.log(THRESHOLD / (1 - THRESHOLD)) - float(logits.max())
    shift = next(s for s in np.arange(lowest, 20, 0.01).tolist() if boxes(s) >= _BOXES_IN_A_FRAME)
    for branch in network.model[-1].cv3:
        branch[-1].bias[_CLASSES_IN_A_SCENE:] -= 20
        branch[-1].bias += shift


def _as_on_a_gpu(exporter: Any) -> None:
    """On a GPU the exporter traces the halved network, and on a CPU it converts the graph. The
    trace of a dynamic export does not depend on the picture's size, and few CPUs are quick."""
    exporter.model.half()
    exporter.im = exporter.im[..., :64, :64].half()
    exporter.device = torch.device("cuda")


def export(setup: Setup, model: Model, clip: Clip, folder: Path) -> None:
    """Writes the checkpoint and its exports into `folder`."""
    library, size = _library(), model.size(setup)
    importlib.import_module("onnxslim")  # Without it the exporter only warns.
    torch.manual_seed(0)
    made = library.YOLO(f"{model.architecture}.yaml")
    pictures = reference.pictures(clip)[::2]
    images = np.stack([reference.preprocess(model, size, each) for each in pictures])
    with torch.no_grad():
        outputs = _fit(made.model.eval(), torch.from_numpy(images))
        _set_threshold(made.model, outputs, model, size, clip)
    checkpoint = folder / "weights.pt"
    made.save(checkpoint)

    rectangle = reference.smallest_height(size, clip.width, clip.height), size
    kinds: dict[str, dict[str, Any]] = {
        "default": {"imgsz": size},
        "rectangle": {"imgsz": rectangle},
        "half-dynamic": {"imgsz": size, "half": True, "dynamic": True},
    }
    for name, arguments in kinds.items():
        loaded = library.YOLO(checkpoint)
        if "half" in arguments:
            loaded.add_callback("on_export_start", _as_on_a_gpu)
        Path(loaded.export(format="onnx", **arguments)).rename(folder / f"{name}.onnx")


def network(setup: Setup, model: Model) -> nn.Module:
    """With batch normalisation folded in, and only the output that an export has."""
    loaded = (
        _library()
        .YOLO(exports.folder(setup, model) / "weights.pt")
        .model.fuse(verbose=False)
        .eval()
    )
    loaded.model[-1].export, loaded.model[-1].format = True, "torchscript"
    return loaded


def loop(setup: Setup, clip: Clip, model: Model) -> Result:
    """The rival: what Ultralytics' manual gives for a long video."""
    library = _library()
    results = library.YOLO(exports.folder(setup, model) / "weights.pt").predict(
        clips.for_one_measurement(setup, clip, setup.streams),
        stream=True,
        half=setup.cuda,
        batch=_RIVAL_BATCH,
        imgsz=model.size(setup),
        device=0 if setup.cuda else "cpu",
        verbose=False,
    )
    lines: list[Line] = []

    def step() -> None:
        for _ in range(_RIVAL_BATCH):
            objects = [
                {"label": str(int(label)), "score": score, "box": [x, y, right - x, bottom - y]}
                for x, y, right, bottom, score, label in next(results).boxes.data.tolist()
            ]
            lines.append({"frame": len(lines), "objects": objects})

    result = timing.time_calls(setup, step, _RIVAL_BATCH)
    return result | {
        "batch": _RIVAL_BATCH,
        "boxes": float(np.mean([len(line["objects"]) for line in lines])),
        "check": Reference(setup, model, clip).check(lines),
        "versions": {"Ultralytics": library.__version__},
    }
