# `max-fps` and `keyframes-only`: the frames are FFmpeg's, and the others are never decoded.
# SPDX-License-Identifier: LGPL-2.1-or-later

import itertools
import re
from fractions import Fraction

import numpy as np
import pytest

import gstdlpack
from support.launch import launch
from support.media import ffmpeg
from support.videos import AV1, H264, HEVC, VP9, need, numbers_of, pattern

pytestmark = pytest.mark.filterwarnings("ignore:.*is decoded in software")

RATE, FRAMES, KEYS = 25, 60, 20
EVERY_KEY = list(range(0, FRAMES, KEYS))


def x264(options):
    return [*H264, "-x264-params", f"keyint={KEYS}:scenecut=0:b-adapt=0:{options}"]


def x265(options):
    return [*HEVC[:-1], f"log-level=none:keyint={KEYS}:scenecut=0:b-adapt=0:{options}"]


# Each has its container and its encoding.
CLIPS = {
    "H.264 of a camera": ("mp4", x264("bframes=0")),
    "H.264 with B-frames": ("mp4", x264("bframes=3")),
    "H.264 in TS, open groups": ("ts", x264("bframes=3:open-gop=1")),
    "H.264 in AVI": ("avi", x264("bframes=0")),
    "H.264, interlaced": ("mkv", x264("bframes=2:interlaced=1")),
    "HEVC, open groups": ("mkv", x265("bframes=3")),
    "HEVC in TS, layered": ("ts", x265("bframes=3:open-gop=0:temporal-layers=3")),
    "VP8": ("webm", ["-c:v", "libvpx", "-cpu-used", 8, "-g", KEYS, "-keyint_min", KEYS]),
    "VP9": ("webm", [*VP9, "-g", KEYS, "-keyint_min", KEYS]),
    "AV1": ("mkv", [*AV1, "-g", KEYS, "-keyint_min", KEYS]),
}

# With the decoder that FFmpeg has for each.
OF_CAMERAS = {
    "H.264 in TS, open groups": "h264",
    "HEVC in TS, layered": "hevc",
    "VP8": "vp8",
    "VP9": "vp9",
    "AV1": "libdav1d",
}
STOCK = "avdec_h264 openh264dec avdec_h265 libde265dec vp8dec avdec_vp8 vp9dec avdec_vp9 av1dec"
WITHOUT_DECODERS = {"GST_PLUGIN_FEATURE_RANK": ",".join(f"{name}:0" for name in STOCK.split())}


def make(suffix, encoding, rate=RATE):
    source = pattern(frames=FRAMES, rate=rate)
    return ffmpeg(f"thin.{suffix}", *source, *encoding, "-pix_fmt", "yuv420p")


def read(path, device, settings=""):
    """Returns the luma of each frame, their times and the source's stats."""
    source = f"dlpackurisrc name=source uri={path} device={device} {settings}"
    with gstdlpack.Pipeline(f"{source} ! appsink") as pipeline:
        frames = [(frame.planes[0].numpy().tobytes(), frame.pts_ns) for frame in pipeline]
        return *zip(*frames, strict=True), pipeline.stats("source")


def first_of_each_period(times, max_fps):
    early = min(Fraction(5, 1000), Fraction(1, 8) / max_fps)
    periods = itertools.groupby(enumerate(times), lambda frame: (frame[1] + early) * max_fps // 1)
    return [next(frames)[0] for _, frames in periods]


def every(max_fps, rate=RATE):
    return first_of_each_period([Fraction(n, rate) for n in range(FRAMES)], Fraction(max_fps))


def as_camera(path, device, settings, decoders):
    """The frames' numbers and the stats, through GStreamer's demuxers as a camera is read."""
    need("pushfilesrc")
    download = "cudadownload !" if device == "cuda" else ""
    result = launch(
        f"dlpackurisrc uri=pushfile://{path} live=no device={device} {settings} ! {download} "
        "videoconvert ! video/x-raw,format=I420 ! fdsink sync=false",
        env=WITHOUT_DECODERS if decoders == "libavcodec" else None,
    ).check()
    size = 176 * 144
    lumas = [result.output[at : at + size] for at in range(0, len(result.output), size * 3 // 2)]
    return numbers_of(lumas, path), result.messages("dlpack-stats")[0]


@pytest.mark.parametrize(
    ("name", "decoders"),
    [("H.264 in TS, open groups", "stock"), *((name, "libavcodec") for name in OF_CAMERAS)],
)
def test_a_cameras_packets_are_left_out(device, name, decoders):
    path = make(*CLIPS[name])
    numbers, stats = as_camera(path, device, "keyframes-only=true", decoders)
    assert numbers == EVERY_KEY
    if device == "cpu" and decoders == "libavcodec":
        assert (stats["decoder"], stats["decoded"]) == (OF_CAMERAS[name], len(EVERY_KEY))

    numbers, stats = as_camera(path, device, "max-fps=2.5", decoders)
    assert numbers == every(2.5)
    assert stats["decoded"] < FRAMES * 2 / 3


@pytest.mark.parametrize("name", CLIPS)
def test_key_frames_alone(device, name):
    path = make(*CLIPS[name])
    lumas, times, stats = read(path, device, "keyframes-only=true")

    assert numbers_of(lumas, path) == EVERY_KEY
    assert np.diff(times).tolist() == [KEYS * 40_000_000] * 2
    assert (stats["decoded"], stats["discarded"]) == (len(EVERY_KEY), FRAMES - len(EVERY_KEY))


@pytest.mark.parametrize("name", CLIPS)
def test_the_first_frame_of_each_period(device, name):
    path = make(*CLIPS[name])
    for max_fps in ("1.25", "2", "10", "24", "60"):
        lumas, _, stats = read(path, device, f"max-fps={max_fps}")

        assert numbers_of(lumas, path) == every(max_fps), max_fps
        assert stats["frames"] + stats["skipped"] + stats["discarded"] == FRAMES
        assert stats["copies"] == 0


@pytest.mark.parametrize(
    ("name", "max_fps", "most_decoded"),
    [
        # These periods begin with the key frames, so nothing else is needed.
        ("H.264 of a camera", 1.25, 3),
        ("H.264 with B-frames", 1.25, 3),
        ("HEVC in TS, layered", 1.25, 3),
        ("VP8", 1.25, 3),
        ("VP9", 1.25, 3),
        ("AV1", 1.25, 3),
        # Frames 0 and 10 of each group of 20.
        ("H.264 of a camera", 2.5, 33),
        # Of every four frames two are references, and a fifth of the others is wanted.
        ("H.264 with B-frames", 5, 39),
        ("HEVC, open groups", 5, 42),
    ],
)
def test_what_nothing_depends_on_is_not_decoded(device, name, max_fps, most_decoded):
    *_, stats = read(make(*CLIPS[name]), device, f"max-fps={max_fps}")
    assert stats["decoded"] <= most_decoded


def test_of_motion_jpeg_only_the_wanted_frames_are_decoded():
    path = ffmpeg("thin.avi", *pattern(frames=FRAMES), "-c:v", "mjpeg", "-pix_fmt", "yuvj420p")
    whole, _, _ = read(path, "cpu")
    lumas, _, stats = read(path, "cpu", "max-fps=10")

    assert [whole.index(luma) for luma in lumas] == every(10)
    assert stats["decoded"] == len(lumas)


def test_both_together(device):
    path = make(*CLIPS["H.264 with B-frames"])
    lumas, _, stats = read(path, device, "keyframes-only=true max-fps=0.625")

    assert (numbers_of(lumas, path), stats["decoded"]) == ([0, 40], 2)


def test_periods_go_on_after_a_change_of_tracks(device, tmp_path):
    path = tmp_path / "evening.ts"
    with path.open("wb") as joined:
        for number in range(2):
            tables = ["-tables_version", number, "-mpegts_start_pid", 256 + 16 * number]
            joined.write(make("ts", [*x264("bframes=3"), *tables]).read_bytes())
    lumas, _, _ = read(path, device, "max-fps=1")

    assert numbers_of(lumas, make("ts", x264("bframes=3"))) == [
        n % FRAMES for n in range(0, 120, RATE)
    ]


def test_a_gradual_refresh_is_no_key_frame(device):
    path = make("mp4", x264("bframes=0:intra-refresh=1"))
    assert numbers_of(read(path, device, "keyframes-only=true")[0], path) == [0]


def test_rounded_timestamps_cost_no_frame(device):
    path = make("mkv", x264("bframes=3"), rate=30)
    for max_fps in (30, 10):
        assert numbers_of(read(path, device, f"max-fps={max_fps}")[0], path) == every(max_fps, 30)


def test_a_variable_frame_rate(device):
    uneven = ["-vf", "setpts=N+floor(N/7)*9", "-fps_mode", "passthrough"]
    path = make("mp4", [*uneven, *x264("bframes=3")])
    times = [Fraction(n + n // 7 * 9, RATE) for n in range(FRAMES)]

    assert numbers_of(read(path, device, "max-fps=4")[0], path) == first_of_each_period(times, 4)


@pytest.mark.parametrize(
    ("settings", "rate"),
    [("max-fps=2.5", "5/2"), ("max-fps=30", "25/1"), ("keyframes-only=1", "0/1")],
)
def test_the_caps_state_the_new_rate(settings, rate):
    source = f"dlpackurisrc uri={make(*CLIPS['VP8'])} device=cpu {settings}"
    with gstdlpack.Pipeline(f"{source} ! appsink") as pipeline:
        assert f"framerate=(fraction){rate}" in pipeline.pull().caps


@pytest.mark.parametrize("uri", ["{}", "pushfile://{} live=no"], ids=["file", "stream"])
@pytest.mark.parametrize(
    ("settings", "duration"), [("max-fps=2", "0:00:00.500000000"), ("keyframes-only=true", "none")]
)
def test_a_frame_lasts_until_the_next_that_is_given(uri, settings, duration):
    need("pushfilesrc")
    source = uri.format(make(*CLIPS["H.264 in TS, open groups"]))
    result = launch(f"-v dlpackurisrc uri={source} device=cpu {settings} ! fakesink silent=false")

    assert set(re.findall(r"chain .* duration: ([^,]+),", result.check().log)) == {duration}
