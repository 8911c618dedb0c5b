# SPDX-License-Identifier: LGPL-2.1-or-later
"""ResNet and YOLOv8n, with batch normalisation folded away and seeded random weights.

The weights' values do not change a network's speed. They are scaled on real pictures, so that
activations suit float16, outputs depend on the picture, and the detector finds a few boxes.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .common import RESNET18, THRESHOLD, YOLO, Model

_CLASSES, _BINS, _STRIDES = 80, 16, (8, 16, 32)
_CANDIDATES_IN_A_FRAME = 60


class Conv(nn.Conv2d):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1):
        super().__init__(inputs, outputs, size, stride, size // 2)
        self.gain = gain  # The deviation of its output.


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            steps = [Conv(inputs, width, 1), nn.ReLU(True), Conv(width, width, 3, stride)]
        else:
            steps = [Conv(inputs, width, 3, stride)]
        last = Conv(width, self.outputs, 1 if bottleneck else 3, gain=0.3)
        self.body = nn.Sequential(*steps, nn.ReLU(True), last)
        same = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Identity() if same else Conv(inputs, self.outputs, 1, stride)

    def forward(self, image: Tensor) -> Tensor:
        return self.body(image).add_(self.shortcut(image)).relu_()


def _resnet(depths: tuple[int, ...], bottleneck: bool) -> nn.Sequential:
    layers = [Conv(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            layers.append(Residual(channels, 64 << stage, stride, bottleneck))
            channels = layers[-1].outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, size, stride, gain=4), nn.SiLU(True))


class CrossStage(nn.Module):  # type: ignore[misc]
    """YOLOv8's C2f block."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.part, self.residual = outputs // 2, residual
        self.first = _unit(inputs, outputs, 1)
        self.steps = nn.ModuleList(
            nn.Sequential(_unit(self.part, self.part, 3), _unit(self.part, self.part, 3))
            for _ in range(depth)
        )
        self.last = _unit((2 + depth) * self.part, outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        parts = list(self.first(image).split([self.part] * 2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Pyramid(nn.Module):  # type: ignore[misc]
    """YOLOv8's SPPF block."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _unit(channels, channels // 2, 1)
        self.last = _unit(2 * channels, channels, 1)

    def forward(self, image: Tensor) -> Tensor:
        parts = [self.first(image)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):  # type: ignore[misc]
    """YOLOv8n's layers, and the output of its exports: [batch, 4 + 80, anchors]."""

    def __init__(self, size: int) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Sequential:
            down = _unit(width // 2, width, 3, 2)
            return nn.Sequential(down, CrossStage(width, width, depth, residual=True))

        def branches(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(_unit(c, width, 3), _unit(width, width, 3), Conv(width, outputs, 1))
                for c in (64, 128, 256)
            )

        self.to8 = nn.Sequential(_unit(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.to16, self.to32 = stage(128, 2), nn.Sequential(stage(256, 1), Pyramid(256))
        self.up16, self.up8 = CrossStage(384, 128), CrossStage(192, 64)
        self.down16, self.join16 = _unit(64, 64, 3, 2), CrossStage(192, 128)
        self.down32, self.join32 = _unit(128, 128, 3, 2), CrossStage(384, 256)
        self.sides, self.classes = branches(64, 4 * _BINS), branches(_CLASSES, _CLASSES)

        self.cells = [(size // stride) ** 2 for stride in _STRIDES]
        grid = [(x, y, s) for s in _STRIDES for y in range(size // s) for x in range(size // s)]
        table = torch.tensor(grid, dtype=torch.float32).T.contiguous()
        self.register_buffer("centres", table[None, :2] + 0.5)
        self.register_buffer("strides", table[None, 2:].clone())
        self.register_buffer("bins", torch.arange(_BINS, dtype=torch.float32).view(1, -1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        def doubled(level: Tensor) -> Tensor:
            return functional.interpolate(level, scale_factor=2.0)

        by8 = self.to8(image)
        by16 = self.to16(by8)
        by32 = self.to32(by16)
        by16 = self.up16(torch.cat([doubled(by32), by16], 1))
        by8 = self.up8(torch.cat([doubled(by16), by8], 1))
        by16 = self.join16(torch.cat([self.down16(by8), by16], 1))
        by32 = self.join32(torch.cat([self.down32(by16), by32], 1))

        levels = [by8, by16, by32]
        sides = self._gather(self.sides, levels, 4 * _BINS).reshape(-1, 4, _BINS, sum(self.cells))
        reach = functional.conv2d(sides.transpose(1, 2).softmax(1), self.bins).squeeze(1)
        before, after = reach.split([2, 2], 1)
        boxes = torch.cat([self.centres + (after - before) / 2, before + after], 1) * self.strides
        return torch.cat([boxes, self._gather(self.classes, levels, _CLASSES).sigmoid()], 1)

    def _gather(self, branches: nn.ModuleList, levels: list[Tensor], channels: int) -> Tensor:
        parts = zip(branches, levels, self.cells, strict=True)
        return torch.cat([run(level).reshape(-1, channels, n) for run, level, n in parts], 2)


class FromNHWC(nn.Module):  # type: ignore[misc]
    """A compact NHWC tensor is a channels-last NCHW one."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image.permute(0, 3, 1, 2)).contiguous()


def _scale_output(layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    factor = layer.gain / output.std()
    layer.weight *= factor
    return output * factor


def spread_classes(layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    """Without this, every picture would get the same class."""
    mean = output.mean([0, *range(2, output.ndim)], keepdim=True)
    factor = 1.5 / (output - mean).std()
    layer.weight *= factor
    layer.bias.copy_(-mean.flatten() * factor)
    return (output - mean) * factor


def _set_threshold(network: Yolo, images: Tensor) -> None:
    """A scene has objects of a few classes, and each is found by several anchors."""
    for branch in network.classes:
        branch[-1].bias[3:] -= 20
    best = network(images)[:, 4:].amax(1).flatten().logit(1e-7)
    count = min(_CANDIDATES_IN_A_FRAME * len(images), len(best) // 10)
    for branch in network.classes:
        branch[-1].bias += math.log(THRESHOLD / (1 - THRESHOLD)) - best.topk(count).values[-1]


def make(model: Model, images: Tensor) -> nn.Module:
    """A float32 network for NCHW input, fitted to the preprocessed `images`."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if model == YOLO:
        network = Yolo(images.shape[-1])
        heads, samples = [branch[-1] for branch in network.classes], images
    else:
        network = _resnet((2, 2, 2, 2), False) if model == RESNET18 else _resnet((3, 4, 6, 3), True)
        heads, samples = [network[-1]], torch.cat([images, images[:2].flip(1), -images[:1]])
    # As a trained one does, the first layer looks for edges: decoders differ by a level or so.
    first = next(layer for layer in network.modules() if isinstance(layer, Conv))
    first.weight -= 0.9 * first.weight.mean((2, 3), keepdim=True)
    hooks = []
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.bias.normal_(0, 0.001)
            adjust = spread_classes if layer in heads else _scale_output
            hooks.append(layer.register_forward_hook(adjust))
    network.eval().requires_grad_(False)(samples)
    for hook in hooks:
        hook.remove()
    if isinstance(network, Yolo):
        _set_threshold(network, images)
    return network
