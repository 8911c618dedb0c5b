# SPDX-License-Identifier: LGPL-2.1-or-later
"""The clips: short ones of real pictures, kept in the test cache, and long loops of them."""

from __future__ import annotations

import dataclasses
import os
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .common import ROOT, Failure, Setup, data_file

SOURCE = "bottle-detection.mp4"
# As a camera encodes: a key frame each second, and no B-frames. Hands move in this part.
_AS_A_CAMERA = """-vf trim=start_frame=400,setpts=N/30/TB,scale={0.width}:{0.height}:flags=lanczos
    -frames:v {0.frames} -r 30 -c:v libx264 -preset veryfast -b:v {1} -g 30 -sc_threshold 0 -bf 0"""
# Libraries guess differently at an untagged stream's colours. h264parse reports the range only
# where all three tags are there, and cudaconvertscale takes an unknown range for full.
TAG_AS_BT601 = """-bsf:v
    h264_metadata=colour_primaries=6:transfer_characteristics=6:matrix_coefficients=6"""


@dataclasses.dataclass(frozen=True)
class Clip:
    name: str
    width: int
    height: int
    frames: int
    checked: tuple[int, ...]  # The frames whose results are compared with the reference.
    bit_rate: str | None = None  # None keeps the source's own bitstream.


SMALL = Clip("360p", 640, 360, 1189, (0, 4, 200, 400, 500, 700))
LARGE = Clip("1080p", 1920, 1080, 180, (0, 30, 60, 90, 120, 150), "4M")
LARGE_IN_REHEARSAL = Clip("180p", 320, 180, 60, (0, 4, 8, 30), "200k")


def large(setup: Setup) -> Clip:
    return LARGE if setup.cuda else LARGE_IN_REHEARSAL


def cache() -> Path:
    return Path(os.environ.get("GST_DLPACK_TEST_CACHE") or ROOT / ".cache" / "tests").resolve()


def path_of(clip: Clip) -> Path:
    """Makes the clip if it is not in the test cache, which travels to machines without FFmpeg."""
    path = cache() / f"bench-{clip.name}-{clip.frames}-bt601.mp4"
    if path.exists():
        return path
    if not shutil.which("ffmpeg"):
        raise Failure(f"{path} is missing: install FFmpeg, or `scripts/bench --prepare` elsewhere")
    video = _AS_A_CAMERA.format(clip, clip.bit_rate) if clip.bit_rate else "-c:v copy"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}-{path.name}")
    command = ["ffmpeg", "-nostdin", "-v", "error", "-i", str(data_file(SOURCE)), "-an"]
    command += [*video.split(), *TAG_AS_BT601.split(), "-use_editlist", "0", str(draft)]
    if subprocess.call(command):
        raise Failure(f"FFmpeg could not make {path.name}: it needs the libx264 encoder")
    return draft.rename(path)


def looped(setup: Setup, clip: Clip, frames: float) -> Path:
    """An MP4 of at least `frames` frames. Its index names the same pictures again and again, so it
    is small, and demuxers and decoders see one long stream."""
    times = int(frames // clip.frames) + 1
    path = setup.folder / f"{clip.name}-{times}-times.mp4"
    if not path.exists():
        # Rows that warm up side by side may want the same.
        draft = path.with_name(f".{os.getpid()}-{path.name}")
        draft.write_bytes(repeat(path_of(clip).read_bytes(), times, clip.frames))
        draft.rename(path)
    return path


def enough_frames(setup: Setup, height: int, streams: int) -> float:
    """For decoders that are twice as fast as an H100's. Many streams get no less
    than 16 do: the first ones have the decoders to themselves while the rest start."""
    rate = min((12_000 if height > 720 else 50_000) / min(streams, 16), 8_000)
    return rate * (setup.seconds * setup.runs + 15)


def for_one_measurement(setup: Setup, clip: Clip, streams: int) -> Path:
    return looped(setup, clip, enough_frames(setup, clip.height, streams))


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start < len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        yield kind, data[start + 8 : start + size]
        start += size


def repeat(data: bytes, times: int, frames: int, chunks: int = 0) -> bytes:
    """Only for FFmpeg's files of one track: the index comes last, so no picture moves."""
    boxes = dict(_boxes(data))
    if b"stco" in boxes:
        (chunks,) = struct.unpack_from(">I", boxes[b"stco"], 4)
    result = bytearray()
    for kind, body in boxes.items():
        # PyNvVideoCodec refuses the edit list of a repeated clip with B-frames.
        if kind == b"edts":
            continue
        if kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl"):
            body = repeat(body, times, frames)
        elif kind in (b"mvhd", b"mdhd", b"tkhd"):
            at = 20 if kind == b"tkhd" else 16
            duration = int.from_bytes(body[at : at + 4], "big") * times
            body = body[:at] + duration.to_bytes(4, "big") + body[at + 4 :]
        elif kind in (b"stts", b"ctts", b"stco", b"stsz", b"stss", b"stsc"):
            # Entries of stss start with a frame's number, and those of stsc with a chunk's.
            step = {b"stss": frames, b"stsc": chunks}.get(kind, 0)
            body = _repeat_table(body, 8 if kind == b"stsz" else 4, times, step)
        result += struct.pack(">I4s", len(body) + 8, kind) + body
    return bytes(result)


def _repeat_table(body: bytes, count_at: int, times: int, step: int) -> bytes:
    (count,) = struct.unpack_from(">I", body, count_at)
    entries = body[count_at + 4 :]
    table = bytearray(entries * times)
    width = len(entries) // count
    for index in range(count * times if step else 0):
        (number,) = struct.unpack_from(">I", table, index * width)
        struct.pack_into(">I", table, index * width, number + index // count * step)
    return body[:count_at] + struct.pack(">I", count * times) + table
