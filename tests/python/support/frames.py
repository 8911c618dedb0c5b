# FFmpeg's frames of a file, and ours, in a form that can be compared.
# SPDX-License-Identifier: LGPL-2.1-or-later

import hashlib
import os

import numpy as np

import gstdlpack
from support.media import ffmpeg

SIZE = (24, 32)


def by_ffmpeg(path, *options):
    """The checksum of each frame's luma, and its time in microseconds."""
    exact = ["-fps_mode", "passthrough", "-enc_time_base", "1/1000000"]
    luma = ["-an", *options, "-vf", "extractplanes=y", *exact, "-f", "framemd5"]
    listing = ffmpeg("frames.md5", "-max_error_rate", 1, "-i", path, *luma).read_text()
    rows = [line.split(",") for line in listing.splitlines() if not line.startswith("#")]
    return [(row[-1].strip(), int(row[2])) for row in rows]


def pipeline(path, device, settings=""):
    source = f"dlpackurisrc name=source uri={gstdlpack.quote(os.fspath(path))} device={device}"
    convert = f"dlpackconvert width={SIZE[1]} height={SIZE[0]} device={device}"
    return gstdlpack.Pipeline(f"{source} {settings} ! {convert} ! appsink")


def identify(frame):
    luma = frame.planes[0].numpy().tobytes()
    return hashlib.md5(luma).hexdigest(), round(frame.pts_ns / 1000)


class Read:
    """A file through dlpackurisrc: `frames` as `by_ffmpeg` gives them, their `images` of SIZE and
    `times`, and any `error`."""

    def __init__(self, path, device, settings=""):
        self.frames, self.images, self.times, self.error = [], [], [], None
        with pipeline(path, device, settings) as running:
            try:
                for frame in running:
                    self.frames.append(identify(frame))
                    self.images.append(frame.tensors["image"].numpy()[0].copy())
                    self.times.append(frame.pts_ns)
            except gstdlpack.PipelineError as error:
                self.error = error.message
            self.stats, self.warnings = running.stats("source"), running.warnings

    def assert_rows(self, batches, numbers):
        """That `batches` hold the frames with these numbers, bit for bit."""
        numbers = list(numbers)
        assert [number for batch in batches for number in batch.frame_numbers] == numbers
        assert [time for batch in batches for time in batch.pts_ns] == [
            self.times[number] for number in numbers
        ]
        rows = [row for batch in batches for row in batch.numpy()]
        wrong = [n for n, row in zip(numbers, rows, strict=True) if (row != self.images[n]).any()]
        assert wrong == []


def assert_same_frames(ours, expected):
    assert len(ours) == len(expected)
    assert [n for n, (a, b) in enumerate(zip(ours, expected, strict=True)) if a[0] != b[0]] == []
    np.testing.assert_allclose([t for _, t in ours], [t for _, t in expected], rtol=0, atol=1)
