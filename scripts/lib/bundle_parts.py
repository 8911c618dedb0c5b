# Archives that travel in numbered parts, each a folder with a piece and the sums of all pieces.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import hashlib
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from common import Failure

ESSENTIAL = ("runtime", "onnxruntime")
_SUMS = "sha256"


def parts(folder: Path, name: str) -> list[Path]:
    return sorted(folder.glob(f"{name}-[0-9]*"))


def optional_names(folder: Path) -> list[str]:
    names = {part.name.rpartition("-")[0] for part in parts(folder, "*")}
    return sorted(names.difference(ESSENTIAL))


def write(folder: Path, name: str, files: Mapping[str, Path], part_size: int) -> None:
    """Replaces the parts `name-N` with an archive of `files`, keyed by their paths in it."""
    with tempfile.TemporaryFile() as whole:
        # Every Python reads gzip, and quickly. Most of the bytes are compressed already.
        with tarfile.open(fileobj=whole, mode="w:gz", compresslevel=3) as archive:
            for inside, source in sorted(files.items()):
                archive.add(source, inside, recursive=False)
        for stale in parts(folder, name):
            shutil.rmtree(stale)
        whole.seek(0)
        sums: list[str] = []
        while piece := whole.read(part_size):
            part = folder / f"{name}-{len(sums)}"
            part.mkdir(parents=True)
            (part / "piece").write_bytes(piece)
            sums.append(hashlib.sha256(piece).hexdigest())
    for part in parts(folder, name):
        (part / _SUMS).write_text("\n".join(sums))


def is_complete(folder: Path, name: str) -> bool:
    first = folder / f"{name}-0" / _SUMS
    count = len(first.read_text().split()) if first.exists() else 0
    return count > 0 and all((folder / f"{name}-{n}" / _SUMS).exists() for n in range(count))


def extract(folder: Path, name: str, target: Path) -> bool:
    """Joins, checks and unpacks the parts `name-N`. Returns False if `target` has them already."""
    first = folder / f"{name}-0" / _SUMS
    if not first.exists():
        raise Failure(f"{first.parent} is missing: copy it from the machine that packed it")
    sums = first.read_text()
    stamp = target / _SUMS
    if stamp.exists() and stamp.read_text() == sums:
        return False
    with tempfile.TemporaryFile() as whole:
        for number, expected in enumerate(sums.split()):
            path = folder / f"{name}-{number}" / "piece"
            if not path.exists():
                raise Failure(f"{path.parent} is missing: copy it from the machine that packed it")
            piece = path.read_bytes()
            if hashlib.sha256(piece).hexdigest() != expected:
                raise Failure(f"{path.parent} is damaged or from another pack: copy it again")
            whole.write(piece)
        whole.seek(0)
        shutil.rmtree(target, ignore_errors=True)
        with tarfile.open(fileobj=whole) as archive:
            archive.extractall(target, filter="data")
    stamp.write_text(sums)
    return True
