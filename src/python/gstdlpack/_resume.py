# SPDX-License-Identifier: LGPL-2.1-or-later
"""--resume: finding out what an earlier run has done, and going on from there.

The lines themselves are the record. A journal in the user's cache adds the settings, and which
sources came to their end. Without it a run takes longer, and gives the same lines.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from ._config import Source
from ._inputs import Input
from ._outputs import is_stream, partial_name
from ._parts import FRAME_LINE, Job

# The properties that name a file which a run reads.
FILES = ("model", "labels", "prompts", "zones")
# These change how a run goes, and not what it finds.
_HARMLESS = (
    *("device", "zero-copy", "max-batch", "max-wait", "max-in-flight", "instances", "surfaces"),
    *("transport", "latency", "max-lateness", "retries", "stall-timeout"),
)
_SAMPLED_BYTES = 1 << 20
_STATE_LINE = re.compile(rb'\{"stream":("(?:[^"\\]|\\.)*")()(?:(,"time")|,"objects")')
_DOWN = b',"events":[{"type":"down"'
_START_AGAIN = "Give the same options and sources, or --overwrite in place of --resume."


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def identify(name: str, value: object) -> str:
    """A model or a list of labels counts by its content, wherever it is."""
    if name.partition(" ")[0] not in FILES or not os.path.isfile(str(value)):
        with contextlib.suppress(ValueError):
            value = float(str(value))
        return _digest(os.fsencode(str(value)))
    with open(str(value), "rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(_SAMPLED_BYTES)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return _digest(b"%d%b%b" % (size, head, file.read()))


class Journal:
    """The settings, and then a line for each source that has ended. It holds only digests."""

    def __init__(self, output: Path, options: Mapping[str, object]) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._path = Path(cache, "gst-dlpack", "runs", _digest(os.fsencode(output.resolve())))
        self._settings = {name: identify(name, to) for name, to in options.items()}
        self._ends: dict[str, int] = {}
        self._file: IO[bytes] | None = None

    def read(self) -> None:
        """Raises if the earlier run had other settings."""
        try:
            first, *ends, _ = self._path.read_bytes().split(b"\n")
            earlier = json.loads(first)
            self._ends = dict(map(json.loads, ends))
        except (OSError, ValueError):
            return
        for name in sorted({*earlier, *self._settings}):
            option, _, source = name.partition("#")
            is_new_or_gone = source and not (name in earlier and name in self._settings)
            if earlier.get(name) != self._settings.get(name) and not is_new_or_gone:
                raise ValueError(f"The earlier run differs in --{option}. {_START_AGAIN}")

    def begin(self) -> None:
        """A run needs no journal, so it does not fail for one."""
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(".new")
            self._file = open(draft, "wb", buffering=0)  # noqa: SIM115
            for entry in [self._settings, *self._ends.items()]:
                self._write(entry)
            draft.replace(self._path)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, entry: object) -> None:
        with contextlib.suppress(OSError):
            if self._file:
                self._file.write(json.dumps(entry).encode() + b"\n")

    @staticmethod
    def _key(job: Job) -> str:
        """A file that has grown is not finished."""
        size = os.path.getsize(job.input.path or "") if job.input.is_file else 0
        return _digest(f"{size} {job.input.name}".encode())

    def note_finished(self, job: Job) -> None:
        self._write([self._key(job), job.frames - job.n_left_out])

    def note_failed(self, job: Job) -> None:
        self._write([self._key(job), -1])

    def count_lines(self, job: Job) -> int | None:
        """-1 for a source that has failed, and None for one that has not ended."""
        return self._ends.get(self._key(job))


def make_journal(
    arguments: argparse.Namespace, lines: Path | None, tables: Mapping[Input, Source]
) -> Journal | None:
    output = lines or Path(arguments.video or "")
    if not output.name or is_stream(output):
        return None
    options = {
        f"{name} of model {number}" if number > 1 else name: to
        for number, stated in enumerate([arguments.properties, *arguments.later_models], 1)
        for name, to in stated.items()
        if name not in _HARMLESS
    }
    for each, table in tables.items():
        own = {n: identify(n, to) for n, to in table.own.properties.items() if n not in _HARMLESS}
        options[f"config#{_digest(each.name.encode())}"] = sorted(own.items()), table.own.only
    options |= {"only": arguments.only} if arguments.only not in (None, "all") else {}
    if arguments.tracked_embeddings is not None:
        options["tracked-embeddings"] = arguments.tracked_embeddings
    return Journal(output, options | {"track": arguments.track, "video": bool(arguments.video)})


def lock(descriptor: int, path: Path) -> None:
    """Until it is closed. Two runs would each write the same frames."""
    try:
        if not is_stream(path):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ValueError(f"Another run is still writing '{path}'. End that one first.") from None
    except OSError:
        pass  # The file system has no locks.


def _read_lines(
    file: IO[bytes], jobs: Mapping[str, Job]
) -> Iterator[tuple[Job, int | None, bytes]]:
    """Each whole line, with its job and any frame's time. A power cut can leave zeros last.

    The file's position is then at the end of the last whole line.
    """
    file.seek(0)
    for line in file:
        if not line.endswith(b"}\n") and not file.read(1):
            file.seek(-len(line), os.SEEK_CUR)
            return
        found = (FRAME_LINE.match(line) or _STATE_LINE.match(line)) if b"\0" not in line else None
        if not found:
            raise ValueError(f"'{file.name}' holds something other than this command's lines.")
        # A source that could not be opened has this line too. A camera has said `up` before it.
        if found[3] and _DOWN in line:
            continue
        if (name := json.loads(found[1])) not in jobs:
            raise ValueError(
                f"'{file.name}' has lines of '{name}', which is no source. {_START_AGAIN}"
            )
        if found[3]:
            raise ValueError(f"'{name}' is a camera, which cannot go back. Give another --output.")
        yield jobs[name], (json.loads(found[2]) or 0) if found[2] else None, line


@dataclasses.dataclass(frozen=True)
class EarlierRun:
    path: Path | None
    """Of the lines."""
    videos: Mapping[Input, Path]
    journal: Journal | None
    overwrite: bool
    """Outputs that have their own names may be older than that run."""
    starts_again: bool
    """The lines of unfinished sources are removed."""

    def take_up(self, jobs: Mapping[Input, Job]) -> dict[Input, Job]:
        """Returns what is still to do, and leaves whole lines in the partial file."""
        lines = self._find_lines()
        outputs = [lines] if lines else [*self.videos.values()]
        if self.journal and any(each.is_file() and each.stat().st_size for each in outputs):
            self.journal.read()
        if self.path and lines:
            with open(lines, "r+b") as file:
                lock(file.fileno(), lines)
                left = self._take_up_lines(file, jobs)
            lines.replace(partial_name(self.path))
        else:
            left = {each: job for each, job in jobs.items() if not self._has_finished(job)}
        for each in left.keys() & self.videos.keys():
            if not is_stream(self.videos[each]):
                partial_name(self.videos[each]).unlink(missing_ok=True)
        return left

    def _find_lines(self) -> Path | None:
        if not (path := self.path):
            return None
        if is_stream(path):
            raise ValueError(f"--resume cannot read '{path}' back. Give --output a file.")
        partial, is_complete = partial_name(path), path.exists() and not self.overwrite
        if is_complete and partial.exists():
            raise ValueError(f"'{path}' exists beside '{partial}'. Add --overwrite to replace it.")
        return path if is_complete else partial if partial.exists() else None

    def _has_finished(self, job: Job) -> bool:
        n_frames = self.journal.count_lines(job) if self.journal else None
        # Only decoding finds its damage again.
        job.may_skip = n_frames != -1
        video = self.videos.get(job.input)
        has_video = bool(video and video.is_file() and not partial_name(video).exists())
        if not self.path:
            return has_video and (not self.overwrite or (n_frames or 0) > 0)
        if has_video and n_frames != job.frames and not self.overwrite:
            raise ValueError(
                f"'{video}' exists without all its lines. Add --overwrite to replace it."
            )
        return n_frames == job.frames and (has_video or not video)

    def _take_up_lines(self, file: IO[bytes], jobs: Mapping[Input, Job]) -> dict[Input, Job]:
        by_name = {each.name: job for each, job in jobs.items()}
        for job, pts_ns, _ in _read_lines(file, by_name):
            if pts_ns is not None:
                job.frames, job.pts_ns = job.frames + 1, pts_ns
        left = {each: job for each, job in jobs.items() if not self._has_finished(job)}
        if not (self.starts_again and any(job.frames for job in left.values())):
            file.truncate()
            return left
        # A kill leaves either the old file or the new one.
        draft = Path(f"{file.name}.new")
        with open(draft, "wb") as kept:
            kept.writelines(
                line for job, _, line in _read_lines(file, by_name) if job.input not in left
            )
            kept.flush()
            os.fsync(kept.fileno())
        draft.replace(file.name)
        return {
            each: dataclasses.replace(job, frames=0, pts_ns=0, may_skip=True)
            for each, job in left.items()
        }
