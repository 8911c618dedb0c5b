# SPDX-License-Identifier: LGPL-2.1-or-later
"""What the loaders read: thousands of files, which are links to a few short clips and pictures.

The originals are kept in the test cache, each beside FFmpeg's thumbnails of its frames.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import clips
from .common import Failure, Setup, data_file

THUMBNAIL = 16  # Pixels on each side.

# The footage is nearly still and very smooth. A pan makes each frame differ from the next, and
# grain gives the encoder something to spend the bit rate on.
_FOOTAGE = (
    "trim=start_frame={first},setpts=N/30/TB,format=yuv444p,"
    "crop=480:270:80+80*sin(n/20+{index}):45+45*cos(n/20+{index}),noise=alls=6:allf=t,"
    "scale={0.width}:{0.height},format=yuv420p,setsar=1"
)
_AS_X264_DOES = """-frames:v {0.frames} -r 30 -c:v libx264 -preset veryfast -b:v {0.bit_rate}
    -g {0.key_frame_every} -sc_threshold 0"""
_PHOTOS = ("astronaut.png", "chelsea.png")
_PHOTO = (
    "crop=iw*0.8:iw*0.5:(iw-ow)*mod({index}*0.37\\,1):(ih-oh)*mod({index}*0.61\\,1),"
    "scale={0.width}:{0.height}:flags=lanczos,format=yuvj420p,noise=c0s=8:c0_seed={index},setsar=1"
)


@dataclasses.dataclass(frozen=True)
class Archive:
    name: str
    width: int
    height: int
    files: int
    originals: int  # The files are links to so many.
    frames: int = 1  # Of an original. One makes it a JPEG.
    loops: int = 1  # A file shows its original so many times.
    bit_rate: str = ""
    key_frame_every: int = 250
    sample: int = 0  # Frames that are wanted of each file, or 0 for all.

    @property
    def is_video(self) -> bool:
        return self.frames > 1

    @property
    def wanted(self) -> range | list[int]:
        """The frames of each file. Samples are the middles of equal parts."""
        length, count = self.frames * self.loops, self.sample
        return [(2 * n + 1) * length // (2 * count) for n in range(count)] or range(length)

    def original(self, index: int) -> Path:
        """That of the file `index`."""
        suffix = "mp4" if self.is_video else "jpg"
        return _folder(self) / f"{index % self.originals}.{suffix}"

    def thumbnails(self, index: int) -> Path:
        """RGB bytes, for each frame of the original."""
        return self.original(index).with_suffix(".rgb")


LONG = Archive("1080p", 1920, 1080, files=1, originals=1, frames=500, loops=216, bit_rate="4M")
SHORT = Archive("240p", 426, 240, files=3000, originals=8, frames=100, bit_rate="400k")
SAMPLED = Archive(
    "720p", 1280, 720, 400, 2, frames=300, loops=6, bit_rate="2M", key_frame_every=60, sample=8
)
PICTURES = Archive("JPEG", 500, 376, files=30_000, originals=32)
ALL = (LONG, SHORT, SAMPLED, PICTURES)


def in_rehearsal(archive: Archive) -> Archive:
    frames, files = min(archive.frames, 20), min(archive.files, 6)
    tiny = dataclasses.replace(archive, width=256, height=144, frames=frames, files=files)
    return dataclasses.replace(
        tiny, originals=min(files, 2), loops=min(tiny.loops, 6), bit_rate="300k", key_frame_every=10
    )


def _folder(archive: Archive) -> Path:
    return clips.cache() / f"bench-archive-{archive.name}-{archive.width}x{archive.height}"


def _ffmpeg(source: Path, *arguments: object) -> None:
    command = ["ffmpeg", "-nostdin", "-v", "error", "-i", source, "-an", *arguments]
    if subprocess.call(list(map(str, command))):
        raise Failure(f"FFmpeg could not make {arguments[-1]}: it needs the libx264 encoder")


def _encode(archive: Archive, index: int, path: Path) -> None:
    if archive.is_video:
        filters = _FOOTAGE.format(archive, index=index, first=400 + 60 * index)
        encoding = f"{_AS_X264_DOES.format(archive)} {clips.TAG_AS_BT601}"
        _ffmpeg(data_file(clips.SOURCE), "-vf", filters, *encoding.split(), path)
    else:
        photo = data_file(_PHOTOS[index % len(_PHOTOS)])
        _ffmpeg(photo, "-vf", _PHOTO.format(archive, index=index), "-q:v", 2, path)
    shrink = f"scale={THUMBNAIL}:{THUMBNAIL}:flags=area+accurate_rnd+full_chroma_int"
    _ffmpeg(path, "-vf", shrink, "-pix_fmt", "rgb24", "-f", "rawvideo", path.with_suffix(".rgb"))


def prepare(archive: Archive) -> Path:
    """Makes the originals if they are not in the test cache, and returns their folder."""
    folder = _folder(archive)
    if folder.exists():
        return folder
    if not shutil.which("ffmpeg"):
        raise Failure(
            f"{folder} is missing: install FFmpeg, or `scripts/bench --prepare` elsewhere"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".making-") as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        for index in range(archive.originals):
            _encode(archive, index, draft / archive.original(index).name)
        # Another run may have made it meanwhile.
        return folder if folder.exists() else draft.rename(folder)


def paths(setup: Setup, archive: Archive) -> list[str]:
    folder, suffix = setup.folder / _folder(archive).name, archive.original(0).suffix
    return [f"{folder}/{index:05}{suffix}" for index in range(archive.files)]


def lay_out(setup: Setup, archive: Archive) -> None:
    """Makes the files that `paths` names."""
    prepare(archive)
    names = paths(setup, archive)
    Path(names[0]).parent.mkdir()
    for index, name in enumerate(names):
        if index >= archive.originals:
            os.link(names[index % archive.originals], name)
        elif archive.loops > 1:
            data = archive.original(index).read_bytes()
            Path(name).write_bytes(clips.repeat(data, archive.loops, archive.frames))
        else:
            shutil.copyfile(archive.original(index), name)
