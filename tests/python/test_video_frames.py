# gstdlpack.Video and Pipeline.seek: any frame is the one that reading through gives.
# SPDX-License-Identifier: LGPL-2.1-or-later

import concurrent.futures
import functools
import io
import itertools
import os
import pickle
import random
import shlex
import shutil
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gstdlpack
from support import frames
from support.media import ffmpeg
from support.sampling import KINDS, read_through, video
from support.tensors import run_python
from support.videos import H264, pattern
from test_c_api import compiler, pkg_config, run

# On a GPU that has no video decoder, frames are uploaded, and each video says so.
pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")


def open_video(source, device, **options):
    return gstdlpack.Video(source, size=frames.SIZE, device=device, **options)


@pytest.mark.parametrize("name", KINDS)
def test_any_frames_in_any_order(device, name):
    expected, choose = read_through(video(name), device), random.Random(name)
    with open_video(video(name), device) as picked:
        assert (len(picked), picked.error) == (50, None)
        for count in (1, 2, 3, 5, 8, 80):
            numbers = choose.choices(range(50), k=count)
            expected.assert_rows([picked[numbers]], numbers)
        for number in choose.sample(range(-50, 50), 12):
            np.testing.assert_array_equal(picked[number].numpy(), expected.images[number])
        np.testing.assert_array_equal([frame.numpy() for frame in picked], expected.images)


def test_slices_and_arrays(device):
    expected, picked = read_through(video(), device), open_video(video(), device)
    for key in np.s_[:, 11:13, -3:, ::-7, 5:500:12, np.array([49, -50, 3, 3]), range(20, 30, 4)]:
        expected.assert_rows([picked[key]], np.arange(50)[key].tolist())
    np.testing.assert_array_equal(picked[np.int64(7)].numpy(), expected.images[7], strict=True)
    np.testing.assert_array_equal([f.numpy() for f in reversed(picked)], expected.images[::-1])


@pytest.mark.parametrize("name", ["closed.mp4", "open.ts", "uneven.mp4"])
def test_the_frame_that_is_shown_at_a_time(device, name):
    expected, picked = read_through(video(name), device), open_video(video(name), device)
    seconds = np.array(expected.times) / 1e9
    expected.assert_rows([picked.at(seconds)], range(50))
    expected.assert_rows([picked.at(seconds[:0:-1] - 0.001)], range(48, -1, -1))
    expected.assert_rows([picked.at(0), picked.at(picked.duration - 0.001)], [0, 49])
    for outside in (-0.1, picked.duration, float("nan"), float("inf")):
        with pytest.raises(IndexError, match="the video lasts"):
            picked.at([0, outside])


def test_what_it_says_of_the_file(device):
    picked = open_video(video(), device)
    assert (picked.width, picked.height, picked.fps, picked.duration) == (176, 144, 25, 2)
    assert (picked.codec, picked.keyframes) == ("h264", [0, 12, 24, 36, 48])
    assert picked.stats["decoded"] == 0
    assert picked[36].device.startswith(device)
    assert picked.stats["decoded"] == 1


@pytest.mark.parametrize("turn", [0, 90])
def test_without_a_size_frames_are_as_a_player_shows_them(device, turn):
    path = video(count=3, width=178)
    path = ffmpeg("picked-turned.mp4", "-display_rotation", turn, "-i", path, "-c", "copy")
    exact = "-sws_flags neighbor+accurate_rnd+full_chroma_int -pix_fmt rgb24 -f rawvideo"
    shown = (178, 144) if turn else (144, 178)
    rgb = np.fromfile(ffmpeg("picked.rgb", "-i", path, *exact.split()), np.uint8)
    picked = gstdlpack.Video(path, device=device)
    pixels = picked[:].numpy()
    assert ((picked.height, picked.width), pixels.dtype) == (shown, np.uint8)
    np.testing.assert_allclose(pixels, rgb.reshape(3, *shown, 3).transpose(0, 3, 1, 2), atol=2)
    (batch,) = gstdlpack.open(path, batch=3, device=device)
    np.testing.assert_array_equal(batch.numpy(), pixels, strict=True)


def test_a_picture_is_a_video_of_one_frame(device):
    picked = gstdlpack.Video(ffmpeg("picked.png", "-i", video(), "-frames:v", 1), device=device)
    assert (len(picked), picked[0].shape) == (1, (3, 144, 176))
    assert picked.at(0).frame_numbers == [0]


def test_the_choice_of_track(device):
    tracks = [video(), video("open.mkv", 20, width=192)]
    inputs = ["-i", tracks[0], "-i", tracks[1], "-map", 0, "-map", 1]
    path = ffmpeg("picked-tracks.mkv", *inputs, "-c", "copy")
    for track, alone in enumerate(tracks):
        np.testing.assert_array_equal(
            open_video(path, device, video_track=track)[:].numpy(),
            read_through(alone, device).images,
        )
    with pytest.raises(gstdlpack.SourceError, match="track"):
        open_video(path, device, video_track=2)


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 1000))


@pytest.mark.parametrize("name", ["closed.mp4", "open.ts"])
def test_file_objects_and_memory(device, tmp_path, name):
    expected, content = read_through(video(name), device), video(name).read_bytes()
    just_written = io.BytesIO()
    just_written.write(content)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("member", content)
    with video(name).open("rb") as file, zipfile.ZipFile(tmp_path / "a.zip") as archive:
        views = [memoryview(content), np.frombuffer(content, np.uint8).data]
        for source in [file, just_written, Trickle(content), archive.open("member"), *views]:
            batch = open_video(source, device)[[49, 0, 25]]
            expected.assert_rows([batch], [49, 0, 25])
            assert batch.sources[0] is source
        assert not file.closed


@functools.cache
def large_video(suffix):
    """Too large for its packets to be kept, so they are read again. It is mostly filler."""
    if not shutil.which("ffmpeg"):
        pytest.skip("FFmpeg is not installed, and this file is too large for the test cache")
    x264 = "nal-hrd=cbr:bitrate=50000:vbv-maxrate=50000:vbv-bufsize=2000:open-gop=1"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"large.{suffix}"
        encoding = [*H264, "-g", "12", "-x264-params", x264, "-pix_fmt", "yuv420p"]
        subprocess.run(["ffmpeg", "-v", "error", *pattern(frames=200), *encoding, path], check=True)
        assert path.stat().st_size > 40 << 20
        return frames.Read(path, "cpu"), path.read_bytes()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_any_frames_of_a_large_file(suffix):
    (expected, content), choose = large_video(suffix), random.Random(suffix)
    picked = open_video(memoryview(content), "cpu")
    for count in (1, 1, 1, 2, 3, 5, 8, 40):
        numbers = choose.choices(range(200), k=count)
        expected.assert_rows([picked[numbers]], numbers)
    assert (len(picked), picked.error) == (200, None)


def test_a_file_object_that_fails_is_named():
    file = io.BytesIO(large_video("mp4")[1])
    picked = open_video(file, "cpu")
    file.close()
    with pytest.raises(gstdlpack.SourceError, match="closed file"):
        picked[0]


def test_ctrl_c_within_a_read_is_no_damage():
    class File(io.BytesIO):
        interrupts = True

        def read(self, size):
            if self.interrupts:
                self.interrupts = False
                signal.raise_signal(signal.SIGINT)
            return super().read(size)

    expected, content = large_video("mp4")
    file = File(content)
    with pytest.raises(KeyboardInterrupt):
        open_video(file, "cpu")
    picked = open_video(file, "cpu")
    file.interrupts = True
    with pytest.raises(KeyboardInterrupt):
        picked[0]
    expected.assert_rows([picked[[0, 100, 199]]], [0, 100, 199])


def test_what_cannot_be_opened_names_the_remedy(tmp_path):
    content = video().read_bytes()
    reading, writing = os.pipe()
    os.write(writing, video("open.ts", 3).read_bytes())
    os.close(writing)
    with open(reading, "rb") as pipe, video().open() as text:
        for source, exception, remedy in [
            (tmp_path / "missing.mp4", gstdlpack.SourceError, "missing.mp4"),
            (tmp_path, gstdlpack.SourceError, "folder"),
            (memoryview(b""), gstdlpack.SourceError, "memoryview.*not a video"),
            (io.BytesIO(b"not a video" * 100), gstdlpack.SourceError, "BytesIO"),
            (pipe, gstdlpack.SourceError, "Save it as a file"),
            (text, TypeError, "'rb'"),
            (content, ValueError, r"memoryview\(content\)"),
            (bytearray(content), TypeError, "bytearray.*memoryview"),
            ([video()], TypeError, "give a path"),
        ]:
            with pytest.raises(exception, match=remedy):
                open_video(source, "cpu")
    with pytest.raises(TypeError, match="no keyword 'batch'"):
        open_video(video(), "cpu", batch=2)


@pytest.mark.parametrize("key", [50, -51, 2**70, [0, 50]])
def test_a_frame_that_is_not_there(key):
    with pytest.raises(IndexError, match="the video has 50"):
        open_video(video(), "cpu")[key]


@pytest.mark.parametrize("key", [1.0, "1", b"1", (1, 2), True, [[1]], np.ones(50, bool), None])
def test_what_is_no_frame_number(key):
    with pytest.raises(TypeError, match="give a whole number"):
        open_video(video(), "cpu")[key]


@pytest.mark.parametrize("name", ["closed.mp4", "open.mkv"])
def test_the_frames_before_a_cut_can_be_had(device, name):
    options = ["-movflags", "+faststart"] if name.endswith("mp4") else []
    content = ffmpeg(f"picked-{name}", "-i", video(name), "-c", "copy", *options).read_bytes()
    with pytest.warns(gstdlpack.PipelineWarning, match="cut short"):
        picked = open_video(memoryview(content[: len(content) * 2 // 3]), device)
    assert "cut short" in picked.error
    assert 20 < len(picked) < 50
    read_through(video(name), device).assert_rows([picked[19::-1]], range(19, -1, -1))


def test_threads_share_one_video(device):
    expected, picked = read_through(video(), device), open_video(video(), device)
    numbers = random.Random(1).choices(range(50), k=24)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        singles = pool.map(lambda number: picked[number].numpy(), numbers)
        expected.assert_rows(list(pool.map(lambda number: picked[[number]], numbers)), numbers)
        np.testing.assert_array_equal(list(singles), [expected.images[n] for n in numbers])


def test_frames_outlive_their_video_and_its_file_is_closed(device, tmp_path):
    def is_open():
        links = (f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd"))
        return str(path) in map(os.path.realpath, links)

    path = tmp_path.resolve() / "own.mp4"
    path.write_bytes(video().read_bytes())
    with open_video(path, device) as picked:
        batch, rest = picked[3:6], iter(picked)
        first = list(itertools.islice(rest, 3))
        assert is_open()
    assert not is_open()
    for use in (lambda: picked[0], lambda: picked.at(0), lambda: next(rest)):
        with pytest.raises(ValueError, match="closed"):
            use()
    with pytest.raises(TypeError, match="open it in each process"):
        pickle.dumps(picked)
    expected = read_through(video(), device)
    expected.assert_rows([batch], [3, 4, 5])
    np.testing.assert_array_equal([frame.numpy() for frame in first], expected.images[:3])


def test_an_inherited_video_names_spawn_even_for_a_frame_that_was_read_ahead():
    script = """
        import os, sys, gstdlpack
        picked = gstdlpack.Video(sys.argv[1], size=8, device="cpu")
        picked[0], picked[1]
        if os.fork() == 0:
            for key in (2, 40, [1]):
                try:
                    picked[key]
                except RuntimeError as error:
                    print("spawn" in str(error), flush=True)
            sys.exit()
        os.wait()
        print(picked[[40]].frame_numbers)
    """
    assert run_python(script, video()).split() == ["True"] * 3 + ["[40]"]


@pytest.mark.parametrize("name", ["closed.mp4", "open.mkv", "open.ts", "uneven.mp4"])
def test_a_pipeline_goes_on_with_the_frame_that_is_shown_at_a_time(device, name):
    expected = read_through(video(name), device)
    with frames.pipeline(video(name), device) as pipeline:
        for number, late in [(23, 0), (3, 1_000_000), (35, 39_000_000), (0, 0), (13, 0)]:
            assert pipeline.seek(expected.times[number] + late)
            taken = [frames.identify(frame) for frame in itertools.islice(pipeline, 3)]
            assert taken == expected.frames[number : number + 3]
        assert pipeline.seek(expected.times[47])
        assert [frames.identify(frame) for frame in pipeline] == expected.frames[47:]


C_PROGRAM = r"""
#include <gst/dlpack/dlpack.h>

static void
print_rows (GstDLPackBatch *batch)
{
  for (guint row = 0; row < gst_dlpack_batch_get_n_rows (batch); row++)
    g_print ("%u ", (guint)gst_dlpack_batch_get_frame (batch, row, 0, NULL));
  gst_dlpack_batch_unref (batch);
}

int
main (int argc, char **argv)
{
  const gchar *settings[] = {"device=cpu", "width=32", "height=24", NULL};
  guint64 numbers[] = {49, 0, 49, 50};
  g_autoptr (GError) error = NULL;

  gst_init (&argc, &argv);
  g_autoptr (GFile) file = g_file_new_for_path (argv[1]);
  g_autoptr (GInputStream) stream = G_INPUT_STREAM (g_file_read (file, NULL, NULL));
  g_input_stream_skip (stream, 6, NULL, NULL);
  g_autoptr (GstDLPackVideo) video = gst_dlpack_video_open ("inner", stream, settings, NULL);
  numbers[1] = (guint64)gst_dlpack_video_find_frame (video, GST_SECOND);
  GstDLPackBatch *batch = gst_dlpack_video_get_frames (video, numbers, 3, NULL);
  GstMemory *memory = gst_dlpack_batch_get_memory (batch);
  g_file_set_contents (argv[2], gst_dlpack_memory_get_tensor (memory)->data, memory->size, NULL);
  print_rows (batch);
  if (!gst_dlpack_video_get_frames (video, numbers, 4, &error))
    g_print ("%s ", error->message);

  g_autoptr (GstDLPackReader) reader = gst_dlpack_reader_new ((const gchar *[]){argv[3], NULL});
  g_object_set (reader, "device", "cpu", "sample", 2, "batch", 2, "start", 0.4, "end", 1.2, NULL);
  gst_dlpack_reader_start (reader, NULL);
  print_rows (gst_dlpack_reader_next (reader, GST_CLOCK_TIME_NONE, NULL));
  return 0;
}
"""


def test_the_same_in_c(tmp_path):
    (tmp_path / "app.c").write_text(C_PROGRAM)
    (tmp_path / "archive").write_bytes(b"header" + video().read_bytes())
    flags = [*pkg_config("--cflags", "--libs"), *shlex.split(os.environ.get("LDFLAGS", ""))]
    run(*compiler("c"), "app.c", "-o", "app", *flags, cwd=tmp_path)
    printed = run(tmp_path / "app", "archive", "pixels", video(), cwd=tmp_path).stdout
    assert printed == "49 25 49 There is no frame 50: 'inner' has 50, counted from 0. 15 25 "
    expected = np.array(read_through(video(), "cpu").images)[[49, 25, 49]]
    assert (tmp_path / "pixels").read_bytes() == expected.tobytes()
