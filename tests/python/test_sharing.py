# `share-decoder`: streams take turns at one decoder, and each gets FFmpeg's frames of its own clip.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import re

import pytest

import gstdlpack
from support.cameras import Server, camera_clip, wait_for
from support.launch import launch
from support.media import cached, ffmpeg
from support.videos import AV1, H264, HEVC, VP9, need, numbers_of, pattern

pytestmark = pytest.mark.filterwarnings("ignore:.*is decoded in software")

FRAMES, KEYS = 40, 5
EVERY_KEY = list(range(0, FRAMES, KEYS))
SHARED = "keyframes-only=true share-decoder=true"
LOOKS = ["null", "hflip", "vflip"]
GROUPS = ["-g", KEYS, "-keyint_min", KEYS]


def x264(options="bframes=2"):
    return [*H264, "-x264-params", f"keyint={KEYS}:scenecut=0:{options}"]


def x265(options):
    return [*HEVC[:-1], f"log-level=none:keyint={KEYS}:scenecut=0:b-adapt=0:{options}"]


# Each has its container, its encoding, and its software decoder.
CLIPS = {
    "H.264": ("mp4", x264(), "avdec_h264"),
    "H.264 in TS": ("ts", x264(), "avdec_h264"),
    "H.264, full range": ("mkv", x264("fullrange=on"), "avdec_h264"),
    "HEVC, open groups": ("mkv", x265("bframes=2"), "avdec_h265"),
    "HEVC in TS": ("ts", x265("bframes=2:open-gop=0"), "avdec_h265"),
    "VP8": ("webm", ["-c:v", "libvpx", "-cpu-used", 8, *GROUPS], "vp8dec"),
    "VP9": ("webm", [*VP9, *GROUPS], "vp9dec"),
    "AV1": ("mkv", [*AV1, *GROUPS], None),
}


def make(suffix, encoding, look="null"):
    source = [*pattern(frames=FRAMES), "-vf", look]
    return ffmpeg(f"shared.{suffix}", *source, *encoding, "-pix_fmt", "yuv420p")


@pytest.fixture
def h264(device):
    if device == "cpu":
        need("avdec_h264")
    return device


@contextlib.contextmanager
def opened(uris, device, settings=SHARED):
    with contextlib.ExitStack() as stack:
        sources = (f"dlpackurisrc name=source uri={uri} device={device} {settings}" for uri in uris)
        yield [
            stack.enter_context(gstdlpack.Pipeline(f"{source} ! appsink max-buffers=1"))
            for source in sources
        ]


def read_in_turn(pipelines):
    """For each pipeline, the luma, the time and the caps of every frame."""
    taken = [[] for _ in pipelines]
    while any(frames := [pipeline.pull(60) for pipeline in pipelines]):
        for own, frame in zip(taken, frames, strict=True):
            if frame:
                own.append((frame.planes[0].numpy().tobytes(), frame.pts_ns, frame.caps))
    return taken


def numbers(frames, path):
    return numbers_of([luma for luma, *_ in frames], path)


def stat(pipelines, name):
    return [pipeline.stats("source")[name] for pipeline in pipelines]


@pytest.mark.parametrize("name", CLIPS)
def test_each_stream_gets_its_own_frames_times_and_caps(device, name):
    suffix, encoding, software = CLIPS[name]
    paths = [make(suffix, encoding, look) for look in LOOKS]
    if device == "cpu" and software:
        need(software)
    with opened(paths[:1], device, "keyframes-only=true") as pipelines:
        (alone,), (decoder,) = read_in_turn(pipelines), stat(pipelines, "decoder")
        assert stat(pipelines, "decoder-streams") == [1]

    with opened(paths, device) as pipelines:
        for path, frames in zip(paths, read_in_turn(pipelines), strict=True):
            assert numbers(frames, path) == EVERY_KEY
            assert [rest for _, *rest in frames] == [rest for _, *rest in alone]
        assert stat(pipelines, "decoder-streams") == [len(paths)] * len(paths)
        assert stat(pipelines, "decoder") == [decoder] * len(paths)
        assert stat(pipelines, "copies") == [0] * len(paths)


def joined(name, parts):
    """Raw H.264 in a container, with the parameter sets of each part only at its start."""

    def write(target):
        with target.open("wb") as file:
            for part in parts:
                _, *units = re.split(b"\0\0\1", part.read_bytes())
                kept = units[:2] + [unit for unit in units[2:] if unit[0] & 31 not in (7, 8)]
                file.write(b"\0" + b"".join(b"\0\0\1" + unit for unit in kept))

    raw = cached(f"{'-'.join(part.stem for part in parts)}-joined.h264", write)
    return ffmpeg(name, "-r", 25, "-i", raw, "-c", "copy")


@pytest.mark.parametrize("suffix", ["avi", "mp4"])
def test_no_stream_is_decoded_with_anothers_parameter_sets(h264, suffix):
    common = make("h264", x264("bframes=0:qp=28"))
    others = {"hflip": "qp=20", "vflip": "qp=35:cabac=0"}
    ends = (make("h264", x264(f"bframes=0:{each}"), look) for look, each in others.items())
    paths = [joined(f"joined.{suffix}", [common, end]) for end in ends]
    with opened(paths, h264) as pipelines:
        for path, frames in zip(paths, read_in_turn(pipelines), strict=True):
            assert numbers(frames, path) == list(range(0, 2 * FRAMES, KEYS))
        assert stat(pipelines, "decoder-streams") == [2, 2]


def test_many_streams_of_several_formats_spread_over_decoders(h264):
    small = [make("mp4", x264(), look) for look in LOOKS]
    paths = [*small * 8, make("mp4", x264(), "scale=320:240")]
    with opened(paths, h264) as pipelines:
        for path, frames in zip(paths, read_in_turn(pipelines), strict=True):
            assert numbers(frames, path) == EVERY_KEY
        *most, odd_one = stat(pipelines, "decoder-streams")
        assert 3 < max(most) < len(most) and odd_one == 1
        assert not any(stat(pipelines, "copies"))


def test_a_stream_that_keeps_failing_ends_with_an_error_and_costs_only_itself(device, tmp_path):
    good, bad = make(*CLIPS["VP8"][:2]), tmp_path / "bad.webm"
    # All but the first key frame lose their start code, which libvpx checks, and claim more data
    # than they have, which GStreamer's parser checks.
    head, code, tail = good.read_bytes().partition(b"\x9d\x01\x2a")
    bad.write_bytes(head + code + re.sub(b"(?s).." + re.escape(code), b"\xff\xffbad", tail))
    with opened([good], device) as (survivor,):
        first = survivor.pull(60).planes[0].numpy().tobytes()
        with opened([bad], device) as other:
            with pytest.raises(gstdlpack.PipelineError, match="damaged"):
                read_in_turn(other)
            assert (stat(other, "frames"), stat(other, "decoder-streams")) == ([1], [2])
        (rest,) = read_in_turn([survivor])

    assert numbers([(first,), *rest], good) == EVERY_KEY


@pytest.mark.gpu
def test_a_stream_that_takes_up_a_whole_decoder_is_told():
    source = f"dlpackurisrc uri={make('mp4', x264())} device=cuda {SHARED}"
    (warning,) = launch(f"{source} ! queue max-size-time=0 ! fakesink").check().warnings
    assert "max-size-buffers" in warning


def test_cameras_share_a_decoder_and_keep_their_arrival_times(h264):
    with Server({"cam": camera_clip()}) as server:
        sources = f"uri={server.uri('cam')} device={h264} stall-timeout=30 {SHARED}"
        description = f"dlpackurisrc name=source {sources} ! dlpackjson ! appsink"
        with gstdlpack.Pipeline(description) as one, gstdlpack.Pipeline(description) as other:
            wait_for(lambda: stat([one, other], "decoder-streams") == [2, 2], "both cameras")
            assert b'"time":' in one.pull(60).data


@pytest.mark.parametrize(
    ("suffix", "encoding"),
    [("mkv", x264("interlaced=1")), ("ts", x264("bframes=2:b-adapt=0:open-gop=1"))],
)
def test_a_stream_that_cannot_share_says_so_and_loses_nothing(suffix, encoding):
    need("avdec_h264")
    path = make(suffix, encoding)
    with (
        pytest.warns(gstdlpack.PipelineWarning, match="has a decoder of its own"),
        opened([path], "cpu") as pipelines,
    ):
        assert numbers(*read_in_turn(pipelines), path) == EVERY_KEY


def test_only_key_frames_can_be_shared():
    result = launch(f"dlpackurisrc uri={make('mp4', x264())} share-decoder=true ! fakesink")
    assert "Set keyframes-only=true" in result.errors[0]
