# For every file that FFmpeg reads we give its frames: read through, after a seek, and by number.
# SPDX-License-Identifier: LGPL-2.1-or-later

import itertools
import random
import shutil
import subprocess
import tempfile

import numpy as np
import pytest

import gstdlpack
from support import frames
from support.frames import SIZE, Read, assert_same_frames, by_ffmpeg
from support.media import cached, ffmpeg
from support.videos import AV1, H264, HEVC, TONE, VP9, pattern

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

YUV = ["-pix_fmt", "yuv420p"]
WHOLE = {
    "alpha.webm": 25,
    "b-frames.avi": 50,
    "intra-refresh-cut.ts": 46,
    "no-edit-list.mp4": 75,
    "open-gop-cut.mp4": 72,
    "open-gop-cut.ts": 76,
    "recorder.mpg": 75,
    "recorder.vob": 75,
    "short-video-track.mp4": 25,
    "still-first.mkv": 75,
    "trimmed-inside-a-frame.mp4": 62,
}


def check_every_way(path, device, seed=0, is_exact=True):
    expected, whole = by_ffmpeg(path), Read(path, device)
    count, chance = len(expected), random.Random(seed)
    assert whole.error is None
    if not is_exact:
        expected = [(a[0], b[1]) for a, b in zip(whole.frames, expected, strict=True)]
    assert_same_frames(whole.frames, expected)

    with gstdlpack.open(path, SIZE, batch=7, device=device) as reader:
        whole.assert_rows(list(reader), range(count))
        assert reader.reports[0].complete
    with gstdlpack.Video(path, SIZE, device=device) as video:
        assert (len(video), video.error) == (count, None)
        for length in (1, 1, 1, 3, 9):
            numbers = chance.choices(range(count), k=length)
            whole.assert_rows([video[numbers]], numbers)
        assert video.error is None
    with frames.pipeline(path, device) as pipeline:
        for number in chance.choices(range(count), k=3):
            assert pipeline.seek(whole.times[number] + 1000)
            after = [*map(frames.identify, itertools.islice(pipeline, 3))]
            assert after == whole.frames[number : number + 3]
    return whole


@pytest.mark.parametrize("name", WHOLE)
def test_files_that_users_brought(device, faults, name):
    assert len(check_every_way(faults / "whole" / name, device).frames) == WHOLE[name]


def x264(chance, keys, b_frames):
    extras = ["", "open-gop=1", "open-gop=1", "b-pyramid=none", "slices=3", "interlaced=1"]
    extra = chance.choice([*extras, "intra-refresh=1", "ref=6"])
    return [*H264, "-x264-params", f"keyint={keys}:scenecut=0:b-adapt=0:bframes={b_frames}:{extra}"]


def x265(chance, keys, b_frames):
    extra = chance.choice(["open-gop=0", "open-gop=1", "open-gop=0:temporal-layers=2"])
    return [
        *HEVC[:-1],
        f"log-level=none:keyint={keys}:scenecut=0:b-adapt=0:bframes={b_frames}:{extra}",
    ]


def generate(seed):
    """A file, and whether its decoders all give the same pixels."""
    chance = random.Random(seed)
    keys, b_frames = chance.choice([1, 5, 12, 30, 250]), chance.choice([0, 1, 2, 3])
    groups = ["-g", keys, "-keyint_min", keys]
    vp8 = ["-c:v", "libvpx", "-auto-alt-ref", 1, "-lag-in-frames", 8, "-cpu-used", 8]
    encoding, suffixes = [
        (x264(chance, keys, b_frames), "mp4 mkv ts flv mov"),
        (x264(chance, keys, b_frames), "ts ts mpg avi h264"),
        (x264(chance, keys, b_frames), "mp4 ts"),
        (x265(chance, keys, b_frames), "mp4 mkv ts"),
        (x265(chance, keys, b_frames), "mp4 ts hevc"),
        ([*VP9, *groups], "webm mp4 ivf"),
        (chance.choice([[*vp8, *groups], [*AV1, *groups]]), "webm mkv"),
        (
            ["-c:v", chance.choice(["mpeg2video", "mpeg4"]), "-bf", b_frames, *groups],
            "avi mkv ts mov",
        ),
    ][seed % 8]
    suffix = chance.choice(suffixes.split())
    source = pattern(frames=chance.randint(45, 80), rate=chance.choice([25, "30000/1001"]))
    path = ffmpeg(f"generated.{suffix}", *source, *encoding, *YUV)
    if keys <= 12 and suffix == "ts" and chance.random() < 0.7:
        whole, share = path, chance.uniform(0.05, 0.4)
        start = int(whole.stat().st_size * share) // 188 * 188
        path = cached(
            f"{whole.stem}-{start}.ts", lambda to: to.write_bytes(whole.read_bytes()[start:])
        )
    elif suffix in ("mp4", "mov") and chance.random() < 0.7:
        path = ffmpeg(
            f"generated.{suffix}", "-ss", f"{chance.uniform(0.1, 1):.2f}", "-i", path, "-c", "copy"
        )
    return path, "mpeg2video" not in encoding


@pytest.mark.parametrize("seed", range(48))
def test_generated_files(device, seed):
    path, is_exact = generate(seed)
    whole = check_every_way(path, device, seed, is_exact or device == "cpu")
    # Software is right too, so it would hide a hardware decoder that is never used.
    if (
        device == "cuda"
        and seed % 8 < 6
        and not any("first key" in text for text in whole.warnings)
    ):
        assert whole.stats["decoder"].startswith("nv")


def test_mpeg_2_differs_only_by_rounding(device):
    path = ffmpeg("file.mpg", *pattern(frames=30), "-c:v", "mpeg2video", "-bf", 2, "-q:v", 4, *YUV)
    expected = ffmpeg("file.yuv", "-i", path, "-vf", "extractplanes=y", "-fps_mode", "passthrough")
    with frames.pipeline(path, device) as pipeline:
        lumas = np.stack([frame.planes[0].numpy().ravel().astype(int) for frame in pipeline])
    difference = np.abs(lumas.ravel() - np.fromfile(expected, np.uint8))
    assert difference.max() <= 4 and difference.mean() < 0.2


def test_an_mp4_made_from_a_raw_stream_is_given_in_the_order_shown(device):
    raw = ffmpeg("file.h264", *pattern(frames=40), *H264, "-g", 10, *YUV)
    path = ffmpeg("file.mp4", "-r", 25, "-i", raw, "-c", "copy", "-bsf", "setts=ts=N/25/TB")
    whole = Read(path, device)

    assert [luma for luma, _ in whole.frames] == [luma for luma, _ in by_ffmpeg(raw)]
    assert np.diff(whole.times).tolist() == [40_000_000] * 39
    whole.assert_rows([gstdlpack.Video(path, SIZE, device=device)[[33, 2, 17]]], [33, 2, 17])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_video_that_begins_long_after_the_sound(device, suffix):
    late = ["-f", "lavfi", "-i", "sine=duration=14", "-itsoffset", 12, *pattern(frames=10)]
    path = ffmpeg(f"late.{suffix}", *late, "-fps_mode", "passthrough", *H264, *YUV, "-c:a", "aac")
    whole = Read(path, device)
    alone = by_ffmpeg(ffmpeg("file.mp4", *pattern(frames=10), *H264, *YUV))

    assert ([luma for luma, _ in whole.frames], whole.error) == ([luma for luma, _ in alone], None)
    assert whole.times[0] / 1e9 == pytest.approx(12, abs=0.1)


def test_recordings_that_were_joined_go_on_in_time(device, tmp_path):
    parts = [ffmpeg("file.ts", *pattern(size, frames=12), *H264, *YUV) for size in (176, 176, 240)]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    whole = Read(tmp_path / "joined.ts", device)

    assert whole.error is None
    assert [luma for luma, _ in whole.frames] == [luma for p in parts for luma, _ in by_ffmpeg(p)]
    assert whole.times == [40_000_000 * n for n in range(36)]
    video = gstdlpack.Video(tmp_path / "joined.ts", SIZE, device=device)
    whole.assert_rows([video[[35, 0, 13, 24]]], [35, 0, 13, 24])


def long_clip(suffix):
    encoding = [*H264, "-x264-params", "keyint=20:open-gop=1:b-adapt=0:scenecut=0"]
    return ffmpeg(f"long.{suffix}", *pattern(frames=400, rate=2), *encoding, *YUV)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_start_and_end_give_the_frames_between_with_their_own_times(device, suffix):
    path = long_clip(suffix)
    whole = Read(path, device)
    for start, end in [(0, 1.5), (3.2, 11), (149.5, 151.1), (198, 999), (500, 600)]:
        numbers = [n for n, time in enumerate(whole.times) if start <= time / 1e9 < end]
        part = Read(path, device, f"start={start} end={end}")

        assert (part.frames, part.error) == ([whole.frames[n] for n in numbers], None)
        assert part.stats["decoded"] <= len(numbers) + 24
        whole.assert_rows(
            list(gstdlpack.open(path, SIZE, start=start, end=end, device=device)), numbers
        )
    with frames.pipeline(path, device) as pipeline:
        for number in (339, 10, 200, 399, 199):
            assert pipeline.seek(whole.times[number])
            assert frames.identify(pipeline.pull(30)) == whole.frames[number]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "h264", "flv"])
def test_a_file_too_large_to_keep_is_read_again_where_it_is_needed(suffix):
    noise = ["-f", "lavfi", "-i", "color=size=320x240,noise=alls=99:allf=t,trim=end_frame=12"]
    group = ffmpeg("noise.mp4", *noise, *H264, "-preset", "veryfast", "-qp", 1, *YUV)
    if not shutil.which("ffmpeg"):
        pytest.skip("FFmpeg is not installed")
    with tempfile.NamedTemporaryFile(suffix=f".{suffix}") as file:
        loop = ["-stream_loop", "34", "-i", group, "-c", "copy", "-y", file.name]
        subprocess.run(["ffmpeg", "-v", "error", *loop], check=True)
        assert file.seek(0, 2) > 40 << 20
        expected = gstdlpack.Video(group, SIZE, device="cpu")[:].numpy()
        video = gstdlpack.Video(file.name, SIZE, device="cpu")

        assert len(video) == 35 * 12
        for number in (5, 419, 100, 13, 250, 0, 131):
            np.testing.assert_array_equal(video[number].numpy(), expected[number % 12])
        assert video.error is None


def two_tracks():
    inputs = [*TONE, *pattern(frames=1), *pattern(frames=6), *pattern(240, 160, frames=9)]
    tracks = [word for n in range(4) for word in ("-map", n)]
    default = ["-disposition:v:0", 0, "-disposition:v:1", 0, "-disposition:v:2", "default"]
    return ffmpeg(
        "tracks.mkv",
        *inputs,
        *tracks,
        *H264,
        *YUV,
        "-c:v:0",
        "png",
        "-pix_fmt:v:0",
        "rgb24",
        *default,
    )


@pytest.mark.parametrize(("track", "stream"), [(None, 2), (0, 1), (1, 2)])
def test_the_choice_of_track(device, track, stream):
    path = two_tracks()
    whole = Read(path, device, "" if track is None else f"video-track={track}")

    assert_same_frames(whole.frames, by_ffmpeg(path, "-map", f"0:v:{stream}"))
    assert len(gstdlpack.Video(path, video_track=track, device=device)) == len(whole.frames)
    assert len([*gstdlpack.open(path, video_track=track, device=device)]) == len(whole.frames)


def test_a_track_that_is_not_there():
    assert "2 moving video tracks" in Read(two_tracks(), "cpu", "video-track=2").error


def rgb_by_ffmpeg(path):
    exact = ["-sws_flags", "neighbor+accurate_rnd+full_chroma_int", "-pix_fmt", "rgb24"]
    return np.fromfile(ffmpeg("file.rgb", "-i", path, "-frames:v", 1, *exact), np.uint8)


def contradictory():
    coded = ffmpeg("file.mp4", *pattern(), "-vf", "setparams=colorspace=bt709", *H264, *YUV)
    stated = ["-colorspace", "bt470bg", "-color_primaries", "bt470bg", "-color_trc", "smpte170m"]
    return ffmpeg("file.mp4", "-i", coded, "-c", "copy", *stated, "-movflags", "write_colr")


COLOURS = {
    "untagged 720p VP8": lambda: ffmpeg("file.ivf", *pattern(1280, 720, 1), "-c:v", "libvpx", *YUV),
    "a colr box against the bitstream": contradictory,
    "a container's crop": lambda: ffmpeg(
        "file.mp4", *pattern(), *H264, *YUV, "-bsf", "h264_metadata=crop_left=16:crop_top=8"
    ),
    "bottom-up BGR": lambda: ffmpeg(
        "file.avi", *pattern(), "-c:v", "rawvideo", "-pix_fmt", "bgr24"
    ),
    "a palette": lambda: ffmpeg("file.avi", *pattern(), "-c:v", "rawvideo", "-pix_fmt", "pal8"),
    "4:4:0": lambda: ffmpeg("file.mkv", *pattern(), "-c:v", "ffv1", "-pix_fmt", "yuv440p"),
    "RGB H.264": lambda: ffmpeg("file.mkv", *pattern(), "-c:v", "libx264rgb"),
    "RGB HEVC": lambda: ffmpeg("file.mkv", *pattern(), *HEVC, "-pix_fmt", "gbrp"),
    "gray HEVC": lambda: ffmpeg("file.mkv", *pattern(), *HEVC, "-pix_fmt", "gray10le"),
}


@pytest.mark.parametrize("name", COLOURS)
def test_colours_are_ffmpegs(device, name):
    path = COLOURS[name]()
    ours = gstdlpack.Video(path, layout="nhwc", device=device)[0].numpy().astype(int)
    assert np.abs(ours.ravel() - rgb_by_ffmpeg(path)).max() <= 1


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_that_states_no_matrix_is_bt_2020(device, transfer):
    coded = ffmpeg("file.mp4", *pattern(320, 192, 1), *HEVC, "-pix_fmt", "yuv420p10le")
    code = {"smpte2084": 16, "arib-std-b67": 18}[transfer]
    frames = []
    for stated in (2, 9):
        tags = f"transfer_characteristics={code}:matrix_coefficients={stated}"
        tags += f":colour_primaries={stated}"
        path = ffmpeg("file.mp4", "-i", coded, "-c", "copy", "-bsf", f"hevc_metadata={tags}")
        frames.append(gstdlpack.Video(path, device=device)[0].numpy())
    np.testing.assert_array_equal(*frames)
