# SPDX-License-Identifier: LGPL-2.1-or-later
"""Times a loader of files, and checks its frames against FFmpeg's."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import timing
from .archives import THUMBNAIL, Archive
from .common import Result, Setup

SIZE = 224

_WARM_UP = 1.0  # Seconds.
_FEWEST_IN_A_WINDOW = 6  # Batches.
_CHECKED_BATCHES, _CHECKED_ROWS = 3, 16
_TOLERANCE = 4.0  # Of 255, on average: each library converts colours and resizes in its own way.


@dataclasses.dataclass(frozen=True)
class Batch:
    pixels: Any  # Float32 RGB from 0 to 1, as [B, 3, SIZE, SIZE].
    files: Sequence[int]
    numbers: Sequence[int]


def _agreements(archive: Archive, batch: Batch, pixels: Any) -> Iterator[bool]:
    """A frame must be one that was asked for, and more like FFmpeg's than its neighbours are."""
    block = SIZE // THUMBNAIL
    for row in range(0, len(batch.numbers), -(-len(batch.numbers) // _CHECKED_ROWS)):
        found = 255 * pixels[row].reshape(3, THUMBNAIL, block, THUMBNAIL, block).mean((2, 4))
        right = np.fromfile(archive.thumbnails(batch.files[row]), np.uint8)
        right = right.reshape(archive.frames, THUMBNAIL, THUMBNAIL, 3).transpose(0, 3, 1, 2)
        number = batch.numbers[row]
        errors = right[(number + np.array([0, -1, 1])) % archive.frames] - found
        is_nearest = errors.std((2, 3)).sum(1).argmin() == 0
        yield bool(number in archive.wanted and is_nearest and abs(errors[0]).mean() < _TOLERANCE)


def _window(seconds: float, batches: Iterator[Batch]) -> float:
    """Frames a second, as the slope of their count. Decoders that work side by side deliver in
    bursts, so the count at the window's two ends alone would depend on where these fall."""
    times: list[float] = []
    sizes = []
    while len(times) < _FEWEST_IN_A_WINDOW or times[-1] - times[0] < seconds:
        sizes.append(len(next(batches).numbers))
        times.append(time.perf_counter())
    # A caller that is waiting has the count of the last batch.
    moments = np.linspace(times[0], times[-1], 10_000)
    counts = np.cumsum(sizes)[np.searchsorted(times, moments, side="right") - 1]
    return float(np.polyfit(moments - times[0], counts, 1)[0])


def measure(
    setup: Setup, archive: Archive, batches: Iterator[Batch], to_numpy: Callable[[Any], Any]
) -> Result:
    """`batches` has no end, and starts its work when it is first asked."""
    start = time.perf_counter()
    batch = next(batches)
    first = time.perf_counter()
    agreements = list(_agreements(archive, batch, to_numpy(batch.pixels)))
    del batch
    # In this time every decoder has opened, and what was read ahead during the check is taken.
    _window(min(_WARM_UP, setup.seconds), batches)
    result = timing.costs(lambda: [_window(setup.seconds, batches) for _ in range(setup.runs)])
    for _ in range(_CHECKED_BATCHES):
        batch = next(batches)
        agreements += _agreements(archive, batch, to_numpy(batch.pixels))
    check = {"agree": sum(agreements), "of": len(agreements), "ok": all(agreements)}
    return result | {"check": check, "first_batch_seconds": first - start}
