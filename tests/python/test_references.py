# Picking frames decodes only what they depend on, and they are still those of reading through.
# SPDX-License-Identifier: LGPL-2.1-or-later

import random

import pytest

import gstdlpack
from support import frames
from support.media import cached, ffmpeg
from support.sampling import read_through
from support.videos import H264, HEVC, pattern

# On a GPU that has no video decoder, frames are uploaded, and each video says so.
pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

N_FRAMES = 97
_FIXED = "scenecut=0:b-adapt=0:bframes=3"
X264 = {
    "one-reference": "ref=1",
    "default": "ref=3",
    "strict-pyramid": "ref=2:b-pyramid=strict",
    "temporal-direct": "ref=1:direct=temporal:weightp=0:slices=3",
    "open-gop": "ref=1:open-gop=1:keyint=30:cabac=0",
    "long-groups": "ref=1:bframes=16:b-adapt=1",
    "interlaced": "ref=1:interlaced=1",
}
X265 = {
    "hevc": "keyint=250",
    "hevc-open-gop": "keyint=30",
    "hevc-short-counts": "log2-max-poc-lsb=4",
}
TRAIL_N, TRAIL_R = b"\0\0\1\0\1", b"\0\0\1\2\1"


def encode(name):
    source = [*pattern(frames=N_FRAMES), "-pix_fmt", "yuv420p"]
    if name in X264:
        return ffmpeg(f"refs-{name}.mp4", *source, *H264, "-x264-params", f"{_FIXED}:{X264[name]}")
    raw = ffmpeg(f"refs-{name}.hevc", *source, *HEVC[:-1], f"log-level=none:{_FIXED}:{X265[name]}")
    # Each frame's type says that others may refer to it, so only their sets tell that none does.
    content = raw.read_bytes().replace(TRAIL_N, TRAIL_R)
    assert content != raw.read_bytes()
    return cached(f"all-{raw.name}", lambda path: path.write_bytes(content))


@pytest.mark.parametrize("name", [*X264, *X265])
def test_picked_frames_are_the_same_and_none_is_damaged(device, name):
    expected, choose = read_through(encode(name), device), random.Random(name)
    with gstdlpack.Video(encode(name), size=frames.SIZE, device=device) as picked:
        for count in (1, 1, 1, 1, 2, 2, 3, 5, 8, 20):
            numbers = choose.sample(range(N_FRAMES), count)
            expected.assert_rows([picked[numbers]], numbers)
        assert picked.error is None


@pytest.mark.parametrize(
    ("name", "n_decoded"),
    [
        # The key frame, and every fourth, which is a P-frame.
        ("one-reference", 25),
        ("temporal-direct", 25),
        # Here each P-frame also refers to the middle B-frame before it.
        ("default", 48),
        ("hevc", 48),
    ],
)
def test_the_last_frame_takes_only_those_that_it_depends_on(device, name, n_decoded):
    with gstdlpack.Video(encode(name), size=frames.SIZE, device=device) as picked:
        read_through(encode(name), device).assert_rows([picked[[96]]], [96])
        assert picked.stats["decoded"] == n_decoded


def test_a_frame_of_more_than_65535_macroblocks_can_be_left_out(capfd):
    """The placeholder's count of them takes more than 32 bits."""
    shades = "nullsrc=s=16x16,geq=lum=16+20*N:cb=128:cr=128,scale=4096:4096:flags=neighbor"
    source = ["-f", "lavfi", "-i", shades]
    coding = ["-c:v", "libx264", "-preset", "superfast", "-x264-params", f"{_FIXED}:ref=1"]
    path = ffmpeg("refs-large.mp4", *source, "-frames:v", 9, "-pix_fmt", "yuv420p", *coding)
    with gstdlpack.Video(path, size=frames.SIZE, device="cpu") as picked:
        read_through(path, "cpu").assert_rows([picked[[8]]], [8])
        assert (picked.stats["decoded"], picked.error) == (3, None)
    assert "CRITICAL" not in capfd.readouterr().err


@pytest.mark.parametrize("name", ["one-reference", "open-gop", "hevc-open-gop"])
def test_thinning_gives_the_same_frames(device, name):
    thinned = frames.Read(encode(name), device, "max-fps=1")
    assert thinned.error is None
    assert thinned.frames == read_through(encode(name), device).frames[::25]
