# SPDX-License-Identifier: LGPL-2.1-or-later
"""The PyTorch loop that every rival feeds, written as an expert would.

Preprocessing, the model and the choice of the best results are one CUDA graph. Batches take turns
among a few slots, so filling one overlaps running another, and the CPU sleeps when it waits.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from . import reference, timing
from .clips import Clip
from .common import PAD_VALUE, TOP_K, Model, Result, Setup
from .reference import Line, Reference

_SLOTS = 3
_MOST_CANDIDATES = 256

Function = Callable[[Tensor], Tensor]
# For each row of a batch, its frame's number if it is of the first stream, which is checked.
Numbers = Sequence[int | None]


class Feed(Protocol):
    def make_batch(self) -> Tensor:
        """Memory on the device for one batch, as the source delivers it."""

    def fill(self, batch: Tensor) -> Numbers:
        """Queues, on the current stream, the next frames' way into `batch`."""

    def preprocess(self, batch: Tensor) -> Tensor:
        """The model's input."""


def load(setup: Setup, model: Model) -> Any:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    return torch.jit.load(model.path(setup, "libtorch"), setup.device).eval()


class Replay:
    """`function` of a tensor that stays in its place, as a CUDA graph where there is a GPU."""

    def __init__(self, function: Function, tensor: Tensor) -> None:
        self.input, self._function, self._graph = tensor, function, None
        if not tensor.is_cuda:
            self.output = function(tensor)
            return
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            # TorchScript profiles its first runs, and then optimises.
            for _ in range(4):
                function(tensor)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self.output = function(tensor)

    def __call__(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self.output = self._function(self.input)


class Normaliser:
    """Takes NHWC pixels that were resized to `width` × `height` to the model's input."""

    def __init__(self, setup: Setup, model: Model, clip: Clip) -> None:
        self._size = model.size(setup)
        self.width, self.height, self._top = reference.placement(
            model, self._size, clip.width, clip.height
        )
        mean, std = torch.tensor(model.mean), torch.tensor(model.std)
        self.dtype = getattr(torch, setup.dtype)
        self._gain = (model.scale / std).to(setup.device, self.dtype)
        self._shift = (-mean / std).to(setup.device, self.dtype)

    def __call__(self, pixels: Tensor) -> Tensor:
        if below := self._size - self.height - self._top:
            pixels = functional.pad(pixels, (0, 0, 0, 0, self._top, below), value=PAD_VALUE)
        return torch.addcmul(self._shift, pixels.contiguous(), self._gain)


def _best_classes(logits: Tensor) -> Tensor:
    scores, labels = logits.float().softmax(1).topk(TOP_K)
    return torch.stack([scores, labels.float()], 2)


def _best_candidates(table: Tensor) -> Tensor:
    scores, labels = table[:, 4:].max(1)
    scores, anchors = scores.topk(min(_MOST_CANDIDATES, scores.shape[1]))
    boxes = table[:, :4].gather(2, anchors[:, None].expand(-1, 4, -1)).transpose(1, 2)
    rest = torch.stack([scores.float(), labels.gather(1, anchors).float()], 2)
    return torch.cat([boxes.float(), rest], 2)


@dataclasses.dataclass
class _Slot:
    replay: Replay
    results: Tensor  # On the host.
    done: Any
    numbers: Numbers = ()


class Loop:
    def __init__(self, setup: Setup, clip: Clip, model: Model, feed: Feed) -> None:
        self._setup, self._clip, self._model, self._feed = setup, clip, model, feed
        network = load(setup, model)
        choose = _best_classes if model.head == "classify" else _best_candidates
        slots = []
        for _ in range(_SLOTS if setup.cuda else 1):
            replay = Replay(lambda x: choose(network(feed.preprocess(x))), feed.make_batch())
            results = torch.empty(replay.output.shape, pin_memory=setup.cuda)
            done = torch.cuda.Event(blocking=True) if setup.cuda else None
            slots.append(_Slot(replay, results, done))
        self._slots = itertools.cycle(slots)
        self._stream = torch.cuda.Stream() if setup.cuda else None
        self._frames = 0
        self._lines: list[Line] = []

    def measure(self, default_stream: bool = False) -> Result:
        """Batches are filled on a stream of their own, unless `default_stream`."""
        if self._setup.cuda and not default_stream:
            torch.cuda.set_stream(torch.cuda.Stream())
        while not self._lines:
            self._step()
        timing.warm_up(self._setup, lambda: self._frames, self._step)
        result = timing.windows(self._setup, lambda: self._frames, self._step)
        check = Reference(self._setup, self._model, self._clip).check(self._lines)
        return result | {"batch": self._setup.batch, "check": check}

    def _step(self) -> None:
        slot = next(self._slots)
        if slot.done:
            slot.done.synchronize()
        self._collect(slot)
        slot.numbers = self._feed.fill(slot.replay.input)
        if self._stream is None:
            slot.replay()
            slot.results.copy_(slot.replay.output)
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            slot.replay()
            slot.results.copy_(slot.replay.output, non_blocking=True)
            slot.done.record()

    def _collect(self, slot: _Slot) -> None:
        """A detector's workload includes NMS and JSON for every frame."""
        model, size = self._model, self._model.size(self._setup)
        for number, rows in zip(slot.numbers, slot.results.numpy(), strict=False):
            line: Line = {"frame": number}
            if model.head != "classify":
                line["objects"] = reference.objects(rows, model, size, self._clip)
                json.dumps(line)
            elif number is not None:
                line["classes"] = [{"label": int(c), "score": s} for s, c in rows.tolist()]
            if number is not None:
                self._lines.append(line)
        self._frames += len(slot.numbers)
