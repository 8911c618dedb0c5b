# dlpackurisrc: what it decodes, with which decoder and how many copies, and how it fails.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.launch import launch
from support.media import ffmpeg
from support.videos import TONE, VP9, need

WIDTH, HEIGHT, FRAMES = 320, 240, 12
H264 = ["-c:v", "libx264", "-pix_fmt", "yuv420p"]
HEVC = ["-c:v", "libx265", "-x265-params", "log-level=none"]
CONVERT = ["dlpackconvert", "width=32", "height=32"]
NOT_FOR_THE_GPU = [("16x16", "yuv420p"), (f"{WIDTH}x{HEIGHT}", "yuv422p")]


def pattern(size=f"{WIDTH}x{HEIGHT}", frames=FRAMES):
    return ["-f", "lavfi", "-i", f"testsrc2=size={size}:rate=25:duration={frames / 25}"]


def clip(frames=FRAMES):
    return ffmpeg("source.mp4", *pattern(frames=frames), *H264)


def broadcast():
    return ffmpeg("source.ts", *pattern(), *H264)


def odd_clip(size, pixel_format):
    return ffmpeg("source-odd.webm", *pattern(size), *VP9, "-pix_fmt", pixel_format)


@pytest.fixture(scope="module", autouse=True)
def files_of_the_gpu_tests():
    """A run on the CPU makes them too, because a GPU machine may have no FFmpeg."""
    if shutil.which("ffmpeg"):
        clip(100)
        broadcast()
        for kind in NOT_FOR_THE_GPU:
            odd_clip(*kind)


def play(uri, *rest, env=None):
    """Runs the source, with `rest` after its `uri`, and returns the result and its `stats`."""
    result = launch(["dlpackurisrc", "name=source", f"uri={uri}", *rest], env=env).check()
    (stats,) = result.messages("dlpack-stats", "source")
    return result, stats


def to_host(device):
    download = ["cudadownload", "!"] if device == "cuda" else []
    return [f"device={device}", "!", *download, "video/x-raw", "!", "fdsink", "sync=false"]


def luma(raw, frames, dtype=np.uint8):
    return np.frombuffer(raw, dtype).reshape(frames, -1)[:, : WIDTH * HEIGHT].astype(int)


def ffmpeg_luma(path, pixel_format="yuv420p", dtype=np.uint8):
    arguments = ["-map", "0:v:0", "-fps_mode", "passthrough", "-pix_fmt", pixel_format]
    raw = ffmpeg("source-frames.yuv", "-i", path, *arguments).read_bytes()
    return luma(raw, FRAMES, dtype)


@pytest.mark.parametrize(
    ("name", "encoding", "hardware", "software"),
    [
        ("source.mp4", H264, "nvh264dec", "h264"),
        ("source.ts", H264, "nvh264dec", "h264"),
        ("source.h264", H264, "nvh264dec", "h264"),
        ("source.flv", [*TONE, *H264], "nvh264dec", "h264"),
        ("source.mkv", [*HEVC, "-pix_fmt", "yuv420p"], "nvh265dec", "hevc"),
        ("source.webm", [*VP9, "-pix_fmt", "yuv420p"], "nvvp9dec", "vp9"),
        ("source.avi", ["-c:v", "libvpx", "-pix_fmt", "yuv420p"], "nvvp8dec", "vp8"),
    ],
)
def test_every_frame_is_ffmpegs_and_none_is_copied(device, name, encoding, hardware, software):
    path = ffmpeg(name, *pattern(), *encoding)
    result, stats = play(path, *to_host(device))

    assert stats["decoder"] == (hardware if device == "cuda" else software)
    assert (stats["frames"], stats["copies"], result.warnings) == (FRAMES, 0, [])
    np.testing.assert_array_equal(luma(result.output, FRAMES), ffmpeg_luma(path))


def test_only_the_first_video_stream_is_decoded(device):
    streams = [*TONE, *pattern(), *pattern("160x120"), "-map", "0", "-map", "1", "-map", "2"]
    path = ffmpeg("source-streams.mkv", *streams, "-c:a", "ac3", *H264)
    result, stats = play(path, f"device={device}", "!", "fakesink")

    assert (stats["frames"], result.warnings) == (FRAMES, [])
    result, _ = play(path, *to_host(device))
    assert len(result.output) == FRAMES * WIDTH * HEIGHT * 3 // 2


def test_raw_video_is_not_copied():
    path = ffmpeg("source-raw.mkv", *pattern(), "-c:v", "rawvideo", "-pix_fmt", "yuv420p")
    result, stats = play(path, *to_host("cpu"))

    assert (stats["decoder"], stats["copies"]) == ("rawvideo", 0)
    np.testing.assert_array_equal(luma(result.output, FRAMES), ffmpeg_luma(path))


def gradient(width=68, height=45):
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.dstack([x * 255 // 67, y * 255 // 44, 255 - x - y]).astype(np.uint8))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_png(device, tmp_path, mode):
    picture = gradient().convert(mode)
    picture.save(tmp_path / "still.png")
    result, stats = play(tmp_path / "still.png", f"device={device}", "!", "fdsink")

    assert (stats["frames"], stats["copies"], result.warnings) == (1, 0, [])
    assert result.output == picture.tobytes()


def test_a_file_needs_no_plugin_of_gstreamers(tmp_path):
    details = subprocess.check_output(["gst-inspect-1.0", "coreelements"], text=True)
    core = Path(re.search(r"Filename\s+(.*)", details)[1])
    plugins = tmp_path / "plugins"
    plugins.mkdir()
    (plugins / core.name).symlink_to(core)
    env = {"GST_PLUGIN_SYSTEM_PATH": str(plugins), "GST_REGISTRY": str(tmp_path / "registry.bin")}
    result, _ = play(clip(), *to_host("cpu"), env=env)

    np.testing.assert_array_equal(luma(result.output, FRAMES), ffmpeg_luma(clip()))


def as_stream(path):
    """An address that GStreamer's own source and decoders read, as they do a camera's."""
    need("pushfilesrc")
    return f"pushfile://{path}"


def test_a_streams_missing_decoder_is_one_error(tmp_path):
    gradient().save(tmp_path / "still.png")
    uri = as_stream(tmp_path / "still.png")
    hidden = {"GST_PLUGIN_FEATURE_RANK": "pngdec:0,avdec_png:0,gdkpixbufdec:0"}
    (error,) = launch(
        ["dlpackurisrc", f"uri={uri}", "device=cpu", "!", "fakesink"], env=hidden
    ).errors

    assert "no decoder is installed for PNG" in error


@pytest.mark.parametrize(("codec", "layout"), [("ffv1", "yuv440p"), ("rawvideo", "pal8")])
def test_a_format_that_we_do_not_take_is_converted_and_counted(codec, layout):
    path = ffmpeg("source-rare.avi", *pattern(), "-c:v", codec, "-pix_fmt", layout)
    result, stats = play(path, "device=cpu", "!", "fakesink")

    assert (stats["frames"], stats["copies"], stats["host-copies"]) == (FRAMES, FRAMES, FRAMES)
    (warning,) = result.warnings
    assert f"decoded as {layout}" in warning

    refused = launch(["dlpackurisrc", f"uri={path}", "zero-copy=require", *to_host("cpu")])
    (error,) = refused.errors
    assert layout in error
    assert refused.output == b""


def test_a_format_that_downstream_asks_for_is_a_counted_copy(tmp_path):
    gradient().save(tmp_path / "still.png")
    bgr = ["device=cpu", "!", "video/x-raw,format=BGR", "!", "fdsink"]
    result, stats = play(tmp_path / "still.png", *bgr)

    assert stats["host-copies"] == 1
    assert result.output == gradient().tobytes("raw", "BGR")


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_jpeg_is_decoded_as_pillow_does(device, tmp_path, options):
    gradient().save(tmp_path / "still.jpg", **options)
    result, stats = play(tmp_path / "still.jpg", f"device={device}", "!", "fdsink")

    with Image.open(tmp_path / "still.jpg") as reference:
        reference.draft("YCbCr", reference.size)
        expected = np.asarray(reference)[..., 0].astype(int)
    decoded = np.frombuffer(result.output, np.uint8)[: expected.size].reshape(expected.shape)
    assert (stats["frames"], result.warnings) == (1, [])
    assert np.abs(decoded - expected).max() <= 1


@pytest.mark.parametrize(("code", "tag"), [(3, "rotate-180"), (6, "rotate-90")])
def test_exif_orientation_becomes_a_tag(tmp_path, code, tag):
    exif = Image.Exif()
    exif[0x0112] = code
    gradient().save(tmp_path / "turned.jpg", exif=exif)
    result, _ = play(tmp_path / "turned.jpg", "device=cpu", "!", "fakesink")

    assert f"image-orientation=(string){tag}" in result.log.replace("\\", "")


def stream_name(result):
    events = [line for line in result.log.splitlines() if "dlpack-stream," in line]
    return events[0].partition("name=(string)")[2].rpartition(";")[0].replace("\\", "").strip('"')


@pytest.mark.parametrize("form", ["absolute", "relative", "uri", "unescaped uri"])
def test_awkward_paths(tmp_path, monkeypatch, form):
    path = tmp_path / "take:1 café #2 100%25.png"
    gradient().save(path)
    monkeypatch.chdir(tmp_path)
    uri = {
        "absolute": path,
        "relative": path.name,
        "uri": path.as_uri(),
        "unescaped uri": f"file://{path}",
    }[form]

    assert play(uri, "device=cpu", "!", "fdsink")[0].output == gradient().tobytes()


def test_the_name_travels_downstream(tmp_path, monkeypatch):
    gradient().save(tmp_path / "still.png")
    monkeypatch.chdir(tmp_path)
    sink = ["device=cpu", "!", "fakesink", "silent=false", "-v"]

    assert stream_name(play("./still.png", *sink)[0]) == "./still.png"
    assert stream_name(play("./still.png", "stream-name=cam1", *sink)[0]) == "cam1"


def make_bad(kind, path):
    if kind == "empty":
        path.touch()
    elif kind == "folder":
        path.mkdir()
    elif kind == "unreadable":
        if os.geteuid() == 0:
            pytest.skip("root can read any file")
        path.touch(mode=0)
    elif kind == "link loop":
        path.symlink_to(path)
    elif kind == "text":
        path.write_text("These are notes, not a video.\n" * 100)
    elif kind == "noise":
        path.write_bytes(np.random.default_rng(1).bytes(20000))
    elif kind == "one byte":
        path.write_bytes(b"\0")
    elif kind == "archive":
        shutil.move(shutil.make_archive(path, "zip", clip().parent, clip().name), path)
    elif kind.startswith("audio"):
        shutil.copy(ffmpeg(f"source-{kind}", *TONE), path)
    elif kind == "no index":
        path.write_bytes(clip().read_bytes()[:3000])
    elif kind == "half a picture":
        gradient().save(path, "PNG")
        path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("missing", "no such file"),
        ("empty", "is empty"),
        ("folder", "is a folder"),
        ("unreadable", "Permission denied"),
        ("link loop", "symbolic links"),
        ("text", "not a video or a picture"),
        ("noise", "not a video or a picture"),
        ("one byte", "not a video or a picture"),
        ("archive", "not a video or a picture"),
        ("audio.m4a", "no video stream"),
        ("audio.wav", "no video stream"),
        ("audio.flac", "no video stream"),
        ("audio.ts", "no video stream"),
        ("no index", "cut short"),
        ("half a picture", "cut short"),
    ],
)
def test_a_bad_file_is_one_error(tmp_path, kind, cause):
    path = tmp_path / "bad input.mp4"
    make_bad(kind, path)
    result = launch(["dlpackurisrc", f"uri={path}", "device=cpu", "!", "fakesink"], timeout=20)

    assert result.returncode > 0
    (error,) = result.errors
    assert f"'{path}'" in error
    assert cause in error
    assert "WARNING **" not in result.stderr
    assert "CRITICAL" not in result.stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([], "Set `uri`"),
        (["uri=nonsense://place/clip.mp4"], "no installed GStreamer plugin"),
        (["uri=clip.mp4", "device=cuda:99"], "cuda"),
    ],
)
def test_a_bad_setting_is_one_error(settings, words):
    (error,) = launch(["dlpackurisrc", *settings, "!", "fakesink"]).errors
    assert words in error


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "/hunter2"])
def test_a_password_is_never_shown(password):
    place = "camera:554/clip.mp4"
    result = launch(["dlpackurisrc", f"uri=nonsense://me:{password}@{place}", "!", "fakesink"])

    assert f"'nonsense://{place}'" in result.errors[0]
    assert "ter2" not in result.log + result.stderr


def test_a_missing_decoder_is_one_error(tmp_path):
    known = ffmpeg("source.avi", *pattern(), "-c:v", "libvpx", "-pix_fmt", "yuv420p")
    path = tmp_path / "unknown.avi"
    path.write_bytes(known.read_bytes().replace(b"VP80", b"QQ77"))
    (error,) = launch(["dlpackurisrc", f"uri={path}", "device=cpu", "!", "fakesink"]).errors

    assert all(words in error for words in [str(path), "no decoder", "QQ77", "Convert"])


@pytest.mark.parametrize(
    ("downstream", "words"),
    [
        (["video/x-raw,width=7", "!", "fakesink"], "could not be negotiated"),
        (["identity", "error-after=3", "!", "fakesink"], "Failed after iterations"),
    ],
)
def test_a_failure_downstream_is_one_error(downstream, words):
    (error,) = launch(["dlpackurisrc", f"uri={clip()}", "device=cpu", "!", *downstream]).errors
    assert words in error


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "pixel_format"), NOT_FOR_THE_GPU)
def test_what_the_gpu_cannot_decode_is_decoded_in_software(size, pixel_format):
    result, stats = play(odd_clip(size, pixel_format), "device=cuda", "!", "fakesink")

    assert (stats["decoder"], stats["frames"]) == ("vp9", FRAMES)
    (warning,) = result.warnings
    assert "in software" in warning
    assert size in warning


@pytest.mark.gpu
def test_system_memory_downstream_is_decoded_in_software():
    result, stats = play(clip(), "device=cuda", "!", "video/x-raw", "!", "fakesink")

    assert stats["decoder"] == "h264"
    assert (stats["frames"], stats["copies"], result.warnings) == (FRAMES, 0, [])


@pytest.mark.gpu
def test_with_no_stock_software_decoder_a_stream_needs_no_download():
    hidden = {"GST_PLUGIN_FEATURE_RANK": "avdec_h264:0,openh264dec:0"}
    to_system_memory = ["live=no", "device=cuda", "!", "video/x-raw", "!", "fakesink"]
    result, stats = play(as_stream(broadcast()), *to_system_memory, env=hidden)

    assert (stats["decoder"], stats["frames"]) == ("h264", FRAMES)
    assert (stats["download-copies"], result.warnings) == (0, [])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "downstream",
    [
        "{convert} ! fakesink",
        "queue ! {convert} ! identity sleep-time=2000 ! fakesink",
        "tee name=t ! queue ! {convert} ! identity sleep-time=2000 ! fakesink "
        "t. ! queue ! fakesink",
    ],
)
def test_no_copies_however_slow_downstream_is(downstream):
    words = downstream.format(convert=" ".join(CONVERT)).split()
    result, stats = play(clip(100), "device=cuda", "zero-copy=require", "!", *words)

    assert (stats["decoder"], stats["frames"], stats["copies"]) == ("nvh264dec", 100, 0)
    assert result.warnings == []


@pytest.mark.gpu
def test_too_few_surfaces_are_counted_or_refused():
    hoard = ["!", "queue", "min-threshold-buffers=8", "!", "fakesink"]
    result, stats = play(clip(), "device=cuda", "surfaces=3", *hoard)

    assert (stats["frames"], stats["surfaces"]) == (FRAMES, 3)
    assert 0 < stats["device-copies"] <= FRAMES - 2
    (warning,) = result.warnings
    assert "`surfaces`" in warning

    settings = ["device=cuda", "surfaces=3", "zero-copy=require"]
    (error,) = launch(["dlpackurisrc", f"uri={clip()}", *settings, *hoard]).errors
    assert "`surfaces`" in error


@pytest.mark.gpu
def test_a_plain_decodebin3_gets_the_primary_context():
    source = ["filesrc", f"location={clip()}", "!", "decodebin3", "!"]
    sink = ["name=convert", "!", "fakesink", "silent=false", "-v"]
    result = launch([*source, *CONVERT, "device=cuda", *sink]).check()

    (stats,) = result.messages("dlpack-stats", "convert")
    assert (stats["frames"], stats["copies"]) == (FRAMES, 0)
    # Frames from any other context would be warned of.
    assert result.warnings == []
    assert "memory:CUDAMemory" in result.log


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_a_descriptor_gives_ffmpegs_frames(kind):
    command = ["gst-launch-1.0", "-q", "dlpackurisrc", "uri=fd://0", "start=0.2", *to_host("cpu")]
    with clip().open("rb") as file:
        given = {"stdin": file} if kind == "file" else {"input": file.read()}
        raw = subprocess.run(command, capture_output=True, check=True, timeout=60, **given).stdout

    np.testing.assert_array_equal(luma(raw, FRAMES - 5), ffmpeg_luma(clip())[5:])


@pytest.mark.parametrize("is_file", [True, False])
def test_the_log_says_why(is_file):
    uri = broadcast() if is_file else as_stream(broadcast())
    result, _ = play(
        uri, "live=no", "device=cpu", "!", "video/x-raw,format=RGB", "!", "fakesink",
        env={"GST_DEBUG": "dlpack*:5"},
    )  # fmt: skip
    of_a_file = ["demuxer mpegts", "reading stream 0 (h264)", "in software: its device is the CPU"]
    of_a_stream = ["pushfilesrc reads it to its end", "chosen tsdemux", "new decoder in software"]

    for words in [*(of_a_file if is_file else of_a_stream), "format=(string)RGB"]:
        assert words in result.stderr


@pytest.mark.parametrize("suffix", ["ts", "flv"])
@pytest.mark.parametrize("encoding", [H264, HEVC], ids=["H.264", "HEVC"])
@pytest.mark.parametrize("levels", ["pc", "tv"])
def test_a_streams_decoder_is_told_of_a_full_range(suffix, encoding, levels):
    """NVIDIA's decoders go by these caps alone."""
    need("avdec_h264", "avdec_h265")
    path = ffmpeg(f"source-range.{suffix}", *pattern(frames=2), *encoding, "-color_range", levels)
    result, _ = play(as_stream(path), "live=no", "device=cpu", "!", "fakesink", "-v")
    caps = re.findall(r"avdec_h26\S+:sink: caps = (.*)", result.log)[-1]

    assert ("colorimetry=(string)1:" in caps) == (levels == "pc")
