# dlpackurisrc gives FFmpeg's frames, with no copy, from files that it spreads over the GPU's
# decoders. tests/check/decoders.c has the cases that need to see or disturb those.
# SPDX-License-Identifier: LGPL-2.1-or-later

import pytest

import gstdlpack
from support import frames
from support.sampling import video

N_FRAMES = 600


@pytest.mark.parametrize(("name", "gop"), [("closed.mp4", 1), ("open.mkv", 30), ("hevc.mov", 12)])
def test_a_long_file_with_close_key_frames(device, name, gop):
    path = video(name, N_FRAMES, gop)
    source = f"dlpackurisrc name=source uri={gstdlpack.quote(str(path))} device={device}"
    with gstdlpack.Pipeline(f"{source} zero-copy=require ! queue ! appsink") as pipeline:
        given = [frames.identify(frame) for frame in pipeline]
        stats = pipeline.stats("source")
    frames.assert_same_frames(given, frames.by_ffmpeg(path))
    assert (stats["decoded"], stats["skipped"], stats["copies"]) == (N_FRAMES, 0, 0)
