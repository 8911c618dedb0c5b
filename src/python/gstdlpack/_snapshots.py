# SPDX-License-Identifier: LGPL-2.1-or-later
"""--snapshots: a folder of JPEG pictures, from which the oldest go when it is full."""

from __future__ import annotations

import collections
import contextlib
import datetime
import errno
import os
import re
from pathlib import Path

# Only a file with such a name is ours to remove.
_NAME = re.compile(r".*-(\d{8}T\d{6}\.\d{6}Z)-\d+\.jpg")
_LONGEST_STREAM = 48


class Snapshots:
    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder.absolute(), most_bytes
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
            raise ValueError(f"'{folder}' cannot be written to. Give --snapshots another folder.")
        with os.scandir(folder) as entries:
            found = sorted(
                (ours[1], each.name, each.stat().st_size)
                for each in entries
                if (ours := _NAME.fullmatch(each.name)) and each.is_file()
            )
        self._kept = collections.deque((name, size) for _, name, size in found)
        self._n_bytes = sum(size for _, size in self._kept)

    def save(self, stream: str, frame: int, time: str | None, picture: bytes) -> Path:
        """`time` is the line's. A file's frames have none, and get the present."""
        if len(picture) > self._most_bytes:
            raise OSError(errno.EFBIG, "it is larger than --snapshots-max-size")
        while self._n_bytes + len(picture) > self._most_bytes:
            name, size = self._kept.popleft()
            self._n_bytes -= size
            (self._folder / name).unlink(missing_ok=True)
        words = "-".join(re.findall(r"[^\W_]+", stream))[-_LONGEST_STREAM:].strip("-") or "stream"
        when = datetime.datetime.now(datetime.timezone.utc)
        if time:
            when = datetime.datetime.fromisoformat(time.removesuffix("Z"))
        # Two streams can have the same words.
        while (path := self._folder / f"{words}-{when:%Y%m%dT%H%M%S.%f}Z-{frame}.jpg").exists():
            when += datetime.timedelta(microseconds=1)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(picture)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._kept.append((path.name, len(picture)))
        self._n_bytes += len(picture)
        return path
