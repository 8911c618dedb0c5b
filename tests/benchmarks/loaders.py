# SPDX-License-Identifier: LGPL-2.1-or-later
"""Archives through gstdlpack.open, and through the decoders alone."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

import gstdlpack

from . import archives, clips, loading, streams
from .archives import Archive
from .common import Failure, Result, Setup, left_running
from .loading import Batch


def decoding(setup: Setup, archive: Archive) -> Result:
    """Long files of the archive's own pictures, with every frame decoded."""
    times = int(clips.enough_frames(setup, archive.height, setup.streams) // archive.frames) + 1
    path = setup.folder / f"{archive.name}-looped.mp4"
    path.write_bytes(clips.repeat(archive.original(0).read_bytes(), times, archive.frames))
    return streams.decode(setup, path)


def ours(setup: Setup, archive: Archive, device: str, batch: int, extra: str = "") -> Result:
    """`extra` has further keywords for open(). At its end the archive is opened again."""
    pairs = (word.partition("=")[::2] for word in shlex.split(extra))
    keywords: dict[str, Any] = {"device": device, "batch": batch, "sample": archive.sample or None}
    keywords |= {key: int(text) if text.isdigit() else text for key, text in pairs}
    paths = archives.paths(setup, archive)
    readers: list[gstdlpack.Reader] = []

    def read() -> Iterator[Batch]:
        while True:
            readers.append(gstdlpack.open(paths, loading.SIZE, on_error="fail", **keywords))
            taken: Counter[int] = Counter()
            wanted = archive.wanted
            for each in readers[-1]:
                for file, number in zip(each.source_indices, each.frame_numbers, strict=True):
                    if number != wanted[taken[file]]:
                        raise Failure(f"{paths[file]} gave frame {number} out of turn")
                    taken[file] += 1
                yield Batch(each, each.source_indices, each.frame_numbers)
            if sum(taken.values()) != len(paths) * len(wanted):
                raise Failure(f"the archive ended after {sum(taken.values())} frames")

    batches = read()
    left_running.append(batches)
    result = loading.measure(setup, archive, batches, lambda pixels: pixels.copy("cpu").numpy())
    return result | {"copies": sum(reader.stats["copies"] for reader in readers)}
