# SPDX-License-Identifier: LGPL-2.1-or-later
"""Antialiased preprocessing of one batch of NV12 frames, beside a copy and beside PyTorch.

Each is timed as the GPU time of its kernels and copies, which leaves out Python's pushing.
"""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import gstdlpack

from . import reference
from .clips import Clip
from .common import RESNET50, Failure, Result, Setup

_REPEATS, _PAUSE = 10, 0.2
# BT.601, from Y - 16, U - 128 and V - 128.
_TO_RGB = [[1.164384, 0, 1.596027], [1.164384, -0.391762, -0.812968], [1.164384, 2.017232, 0]]
_TOLERANCE = 0.03  # Under two levels of 255.


def _frames(setup: Setup, clip: Clip) -> Tensor:
    frames = []
    for picture in reference.pictures(clip):
        luma, chroma = np.split(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), [clip.height])
        frames.append(np.vstack([luma, chroma.reshape(2, -1).T.reshape(chroma.shape)]))
    rows = np.arange(setup.batch) % len(frames)
    return torch.from_numpy(np.stack(frames)[rows]).to(setup.device)


def _in_pytorch(setup: Setup, clip: Clip, dtype: Any) -> Callable[[Tensor], Tensor]:
    """Chroma is converted at its own size and broadcast, so the RGB frames are written once."""
    matrix, mean, std = (
        torch.tensor(each, dtype=dtype, device=setup.device)
        for each in (_TO_RGB, RESNET50.mean, RESNET50.std)
    )
    gain, shift = (1 / 255 / std).view(3, 1, 1), (-mean / std).view(3, 1, 1)
    by_u, by_v = (matrix[:, n].view(3, 1, 1) for n in (1, 2))
    offset = -16 * _TO_RGB[0][0] - 128 * (by_u + by_v)
    rows, columns, size = clip.height // 2, clip.width // 2, RESNET50.size(setup)

    def preprocess(frames: Tensor) -> Tensor:
        luma = frames[:, : clip.height].view(-1, 1, rows, 2, columns, 2)
        u, v = frames[:, clip.height :].view(-1, 1, rows, columns, 2).unbind(4)
        colour = torch.addcmul(torch.addcmul(offset, u, by_u), v, by_v)
        rgb = torch.add(colour[:, :, :, None, :, None], luma, alpha=_TO_RGB[0][0]).clamp_(0, 255)
        rgb = rgb.reshape(-1, 3, clip.height, clip.width)
        return torch.addcmul(
            shift, functional.interpolate(rgb, size, mode="bilinear", antialias=True), gain
        )

    return preprocess


def _on_the_gpu(setup: Setup, step: Callable[[], object]) -> list[list[float]]:
    """For each run, the seconds of each kernel and copy. Pauses tell the runs apart."""
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(setup.runs):
            for _ in range(_REPEATS):
                step()
            torch.cuda.synchronize()
            time.sleep(_PAUSE)
    work = [each.time_range for each in profile.events() if each.device_type.name == "CUDA"]
    if len(work) < setup.runs * _REPEATS:
        raise Failure(f"PyTorch's profiler saw only {len(work)} kernels: is another one running?")
    starts, lengths = np.array(sorted((each.start, each.elapsed_us()) for each in work)).T
    pauses = np.sort(np.argsort(-np.diff(starts))[: setup.runs - 1]) + 1
    return [run.tolist() for run in np.split(lengths / 1e6, pauses)]


def _time(setup: Setup, step: Callable[[], object]) -> Result:
    step()
    if setup.cuda:
        runs = _on_the_gpu(setup, step)
    else:
        runs = [timeit.repeat(step, number=1, repeat=_REPEATS) for _ in range(setup.runs)]
    seconds = [sum(run) / _REPEATS for run in runs]
    return {
        "rates": [setup.batch / each for each in seconds],
        "ms": statistics.median(seconds) * 1e3,
        "launches": len(runs[0]) / _REPEATS,
    }


def _check(setup: Setup, clip: Clip, frames: Tensor, images: Tensor) -> Result:
    expected = _in_pytorch(setup, clip, torch.float32)(frames)
    errors = (images.float() - expected).abs().flatten(1).amax(1)
    return reference.verdict((errors < _TOLERANCE).tolist())


def copy(setup: Setup, clip: Clip) -> Result:
    frames = _frames(setup, clip)
    target = torch.empty_like(frames)
    return _time(setup, lambda: target.copy_(frames))


def pytorch(setup: Setup, clip: Clip) -> Result:
    frames = _frames(setup, clip)
    preprocess = _in_pytorch(setup, clip, getattr(torch, setup.dtype))
    result = _time(setup, lambda: preprocess(frames))
    return result | {"check": _check(setup, clip, frames, preprocess(frames))}


def ours(setup: Setup, clip: Clip) -> Result:
    frames, size, count = _frames(setup, clip), RESNET50.size(setup), setup.batch
    pipeline = gstdlpack.Pipeline(
        f"appsrc caps=video/x-raw,colorimetry=bt601 ! dlpackconvert name=convert"
        f" device={setup.device} interpolation=antialias width={size} height={size}"
        f" mean={gstdlpack.quote(RESNET50.mean)} std={gstdlpack.quote(RESNET50.std)}"
        f" dtype={setup.dtype} max-batch={count} max-in-flight={count} max-wait=1000000000"
        f" ! appsink max-buffers={count}"
    )

    def step() -> list[gstdlpack.Tensor]:
        for frame in frames:
            pipeline.push(frame, format="NV12")
        return [next(pipeline).tensors["image"] for _ in frames]

    result = _time(setup, step)
    images = torch.cat([torch.from_dlpack(each).reshape(1, 3, size, size) for each in step()])
    stats = pipeline.stats("convert")
    result |= {"batch": stats["batch-size-mean"], "copies": stats["copies"]}
    return result | {"check": _check(setup, clip, frames, images)}
