# Generated test files, made once and kept, so that a machine without FFmpeg can be given them.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from support import ROOT


def cache_folder():
    return Path(os.environ.get("GST_DLPACK_TEST_CACHE") or ROOT / ".cache" / "tests").resolve()


def cached(name, make):
    """Returns the path of the cached file `name`, calling `make(path)` first if there is none.

    `path` has the same name in a scratch folder, and may be made a file or a folder. It is moved
    into place only when `make` returns, so no process sees half of it. The name is the only key:
    change it when the content changes.
    """
    path = cache_folder() / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_name(f".{path.name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".making-") as scratch:
                draft = Path(scratch) / path.name
                make(draft)
                draft.rename(path)
    return path


def ffmpeg(name, *args):
    """Returns the cached output of `ffmpeg *args OUTPUT`, where OUTPUT has the suffix of `name`.

    The arguments are part of the key. An input file, given as an argument of its own, counts by
    its content and not by its place, so the cache stays valid on another machine. Skips the test
    if the file is not cached and there is no FFmpeg.
    """
    args = [str(arg) for arg in args]

    def make(path):
        if not shutil.which("ffmpeg"):
            pytest.skip(f"{name} is not in the test cache, and FFmpeg is not installed")
        command = ["ffmpeg", "-nostdin", "-loglevel", "error", *args, str(path)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            pytest.fail(f"FFmpeg could not make {name}: {done.stderr}")

    key = hashlib.sha256(b"\0".join(map(_portable, args))).hexdigest()[:12]
    wanted = Path(name)
    return cached(wanted.with_stem(f"{wanted.stem}-{key}"), make)


@contextlib.contextmanager
def named_pipe(path, content):
    """Makes `path` a pipe that gives `content`. The block must read it to its end."""
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[content])
    writer.start()
    yield path
    writer.join()


def _portable(arg):
    if not os.path.isabs(arg):
        return arg.encode()
    # What is absolute and not a file is a pattern, such as frame-%03d.png.
    return Path(arg).read_bytes() if os.path.isfile(arg) else Path(arg).name.encode()
