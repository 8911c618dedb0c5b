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
_CHECKED_BATCHES, _CHECKED_ROWS = 2, 16
_TOLERANCE = 4.0  # Of 255, on average: each library converts colours and resizes in its own way.


@dataclasses.dataclass(frozen=True)
class Batch:
    pixels: Any  # Float32 RGB from 0 to 1, as [B, 3, SIZE, SIZE], in the loader's own form.
    files: Sequence[int]
    numbers: Sequence[int]


def _agreements(archive: Archive, batch: Batch, pixels: Any) -> Iterator[bool]:
    """A frame must be one that was asked for, and more like FFmpeg's than its neighbours are."""
    block = SIZE // THUMBNAIL
    for row in range(0, len(batch.numbers), -(-len(batch.numbers) // _CHECKED_ROWS)):
        found = 255 * pixels[row].reshape(3, THUMBNAIL, block, THUMBNAIL, block).mean((2, 4))
        stored = np.fromfile(archive.thumbnails(batch.files[row]), np.uint8)
        right = stored.reshape(archive.frames, THUMBNAIL, THUMBNAIL, 3).transpose(0, 3, 1, 2)
        number = batch.numbers[row]
        errors = right[(number + np.array([0, -1, 1])) % archive.frames] - found
        is_nearest = errors.std((2, 3)).sum(1).argmin() == 0
        yield bool(number in archive.wanted and is_nearest and abs(errors[0]).mean() < _TOLERANCE)


def _window(seconds: float, fewest: int, batches: Iterator[Batch]) -> float:
    start, times, sizes = time.perf_counter(), [0.0], [0]
    while len(times) <= fewest or times[-1] < seconds:
        sizes.append(len(next(batches).numbers))
        times.append(time.perf_counter() - start)
    return timing.rate_of_bursts(times, sizes)


def measure(
    setup: Setup,
    archive: Archive,
    batches: Iterator[Batch],
    to_numpy: Callable[[Any], Any],
    burst: int = 2,
) -> Result:
    """`batches` has no end, and starts its work when it is first asked. `burst` of them may come
    at once."""
    start = time.perf_counter()
    batch = next(batches)
    first = time.perf_counter()
    agreements = list(_agreements(archive, batch, to_numpy(batch.pixels)))
    del batch
    # In this time every decoder opens, and what was read ahead during the check is taken.
    _window(min(_WARM_UP, setup.seconds), 2 * burst, batches)
    fewest = 3 * max(burst, 2)
    result = timing.costs(
        lambda: [_window(setup.seconds, fewest, batches) for _ in range(setup.runs)]
    )
    for _ in range(_CHECKED_BATCHES):
        batch = next(batches)
        agreements += _agreements(archive, batch, to_numpy(batch.pixels))
    check = {"agree": sum(agreements), "of": len(agreements), "ok": all(agreements)}
    return result | {"check": check, "first_batch_seconds": first - start}
