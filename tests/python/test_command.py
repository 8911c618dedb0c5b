# The gst-dlpack command, as a user runs it.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import collections
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from support import archive, cameras, media
from support.archive import box_of, video
from support.command import (  # noqa: F401
    COMMAND,
    SETTINGS,
    files,
    frames_of,
    in_a_folder_of_its_own,
    model,
    put,
    run,
    start,
)
from support.tensors import run_python


def boxes_by_stream(text):
    boxes = collections.defaultdict(list)
    for line in map(json.loads, text.splitlines()):
        assert line["frame"] == len(boxes[line["stream"]])
        boxes[line["stream"]].append(line["objects"][0]["box"])
    return boxes


def moving(n_frames, top=40):
    return [box_of(frame, top) for frame in range(n_frames)]


def test_files_and_folders_with_broken_ones_among_them(run, device):
    odd_name = 'in/a "b" ! ü\\.MP4'
    put(odd_name, video(20))
    put(os.fsdecode(b"in/deep/latin-\xe9.mp4"), video(5, 8))
    put("in/still.png", video(1, suffix=".png"))
    put("alone.dat", video(5, 8))
    for name in ("in/broken.mp4", "in/notes.txt", "in/._hidden.mp4"):
        Path(name).write_text("not a video" * 50)
    Path("empty").mkdir()
    status, lines, said = run(
        "in", "gone.mp4", "--max-open=3", "empty", "alone.dat", odd_name, device=device
    )
    assert status == 1
    assert boxes_by_stream(lines) == {
        odd_name: moving(20),
        "in/deep/latin-\ufffd.mp4": moving(5, 8),
        "in/still.png": moving(1),
        "alone.dat": moving(5, 8),
    }
    errors = sorted(line.split("'")[1] for line in said.splitlines() if "error:" in line)
    assert errors == ["empty", "gone.mp4", "in/broken.mp4"]
    assert "4 of 7 inputs done, 3 failed; 31 frames" in said


def test_damage_is_an_error_that_names_each_file_that_it_is_about(run):
    whole = media.ffmpeg("archive.mkv", "-i", video(20), "-c", "copy").read_bytes()
    Path("whole.mkv").write_bytes(whole)
    for name in ("first.mkv", "second.mkv"):
        Path(name).write_bytes(whole[:-400])
    status, lines, said = run("first.mkv", "whole.mkv", "second.mkv")

    failed = {line.split("'")[1] for line in said.splitlines() if "error:" in line}
    assert (status, failed) == (1, {"first.mkv", "second.mkv"})
    assert len(boxes_by_stream(lines)) == 3


def test_properties_of_three_elements_are_options(run):
    Path("names").write_text("square\nother\n")
    Path("list").write_bytes(f"\ufeff# clips\r\n{video(20)}\r\n\r\n".encode())
    options = ["--labels=names", "--every=2", "--max-fps=12.5", "--max-lost=2", "--progress"]
    options += ["--threshold=1/4"]
    status, _, said = run("--list=list", *options, "-o", "new/lines.jsonl")
    assert (status, files()) == (0, ["list", "names", "new/lines.jsonl"])
    lines = [json.loads(line) for line in Path("new/lines.jsonl").read_text().splitlines()]
    assert np.diff([line["pts_ns"] for line in lines]).tolist() == [80_000_000] * 9
    assert [line["inferred"] for line in lines] == [True, False] * 5
    assert {(o["label"], o["track"]) for line in lines for o in line["objects"]} == {("square", 1)}
    assert "%|" in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_names_the_same_files_in_any_encoding(run, encoding):
    names = ["café.mp4", "caf\udce9.mp4"][: 2 if encoding == "utf-8" else 1]
    for name in names:
        put(name, video(5))
    Path("list").write_bytes("\r\n".join(["# clips", *names]).encode(encoding, "surrogateescape"))
    status, lines, _ = run("--list=list")
    assert status == 0 and "café.mp4" in boxes_by_stream(lines)
    assert len(lines.splitlines()) == 5 * len(names)


def test_a_list_may_be_joined_from_others_and_have_quotes(run):
    names = [put(name, video(5)) for name in ("a.mp4", "b c.mp4")]
    Path("list").write_text('\ufeffa.mp4\n\ufeff"b c.mp4"\n')
    status, lines, _ = run("--list=list")
    assert (status, set(boxes_by_stream(lines))) == (0, set(map(str, names)))


def test_a_list_that_is_not_lines_of_text_is_refused(run):
    Path("print0").write_bytes(b".\0./a.mp4\0./b.mp4\0")
    for name in (video(5), "print0"):
        status, _, said = run("--list", name)
        assert status == 2 and "is not text" in said


def test_the_model_is_loaded_once_and_cannot_print_among_the_lines(tmp_path):
    sources = [put(f"{number}.mp4", video(5, 8)) for number in range(4)]
    command = [*COMMAND, "-m", archive.python_model(tmp_path), *SETTINGS, "--device=cpu"]
    done = subprocess.run([*command, "--max-open=1", *sources], capture_output=True, check=True)
    assert boxes_by_stream(done.stdout) == dict.fromkeys(sources, moving(5, 8))
    assert len(Path("loads").read_text().split()) == 1


def test_annotated_videos_and_pictures(run):
    put("in/a.mp4", video(20))
    put("in/a.mov", video(5, 8))
    put("in/deep/still.png", video(1, suffix=".png"))
    put(
        "in/odd.mkv",
        media.ffmpeg("archive-odd.mkv", "-i", video(5), "-vf", "scale=191:143", "-c:v", "mjpeg"),
    )
    put(
        "in/turned.mp4",
        media.ffmpeg("archive-turned.mp4", "-display_rotation", 90, "-i", video(5), "-c", "copy"),
    )
    status, lines, _ = run("in", "--track", "--video", "out")
    assert (status, lines) == (0, "")
    videos = {path.name: frames_of(path) for path in Path("out").glob("*.mp4")}
    counts = {name: len(frames) for name, frames in videos.items()}
    assert counts == {"a.mp4": 5, "a-2.mp4": 20, "odd.mp4": 5, "turned.mp4": 5}
    assert videos["turned.mp4"][0].shape == (archive.WIDTH, archive.HEIGHT, 3)

    pairs = list(zip(videos["a-2.mp4"], frames_of(video(20)), strict=True))
    pairs[0] = (cv2.imread("out/deep/still.png"), pairs[0][1])
    for number, (drawn, plain) in enumerate(pairs):
        x, y, width, height = box_of(number, 40)
        changed = np.abs(drawn.astype(int) - plain).max(axis=2) > 40
        assert changed[y + height - 3 : y + height + 3, x + 4 : x + width - 4].any(axis=0).all()
        assert not changed[y + height + 8 :].any()


def test_a_folder_yields_every_kind_of_picture_and_counts_the_rest(run):
    picture = Image.open(video(1, suffix=".png"))
    Path("in").mkdir()
    for name in ("a.webp", "b.BMP", "c.tif", "d.tiff", "e.gif", "f.jfif"):
        picture.save(f"in/{name}", quality=95)
    put("in/g.avif", media.ffmpeg("archive.avif", "-i", video(1), "-c:v", "libaom-av1"))
    put("in/h.gif", media.ffmpeg("archive.gif", "-i", video(5)))
    put("in/i.vob", media.ffmpeg("archive.vob", "-i", video(5), "-q:v", 2))
    put("in/j.png", media.ffmpeg("archive.apng", "-i", video(5)))
    for name in ("notes.txt", "sound.wav", ".hidden"):
        Path("in", name).touch()
    status, lines, said = run("in", "--video=out", "-o", "-")
    assert status == 0 and "passed over 2 files" in said and "'in/notes.txt'" in said, said
    assert lines.count("\n") == 7 + 15
    stills = ["a.jpg", "b.png", "c.png", "d.png", "e.png", "f.jpg", "g.jpg"]
    assert sorted(os.listdir("out")) == [*stills, "h.mp4", "i.mp4", "j.mp4"]
    assert {Image.open(f"out/{name}").size for name in stills} == {picture.size}
    assert [len(frames_of(f"out/{name}.mp4")) for name in "hij"] == [5] * 3


def test_motion_jpeg_with_no_container_has_the_times_that_ffmpeg_gives_it(run):
    bare = media.ffmpeg("archive-bare.mjpeg", "-i", video(20))
    probe = ["ffprobe", "-v", "error", "-show_entries", "packet=pts_time", "-of", "csv=p=0", bare]
    times = media.cached(
        f"{bare.stem}.times", lambda path: path.write_bytes(subprocess.check_output(probe))
    )
    status, lines, _ = run(bare, "--max-fps=12.5", "--video=out.mp4", "-o", "-")

    expected = [round(float(time) * 1e9) for time in times.read_text().split()[::2]]
    assert [json.loads(line)["pts_ns"] for line in lines.splitlines()] == expected
    assert (status, len(frames_of("out.mp4"))) == (0, 10)


def test_nothing_is_overwritten_unasked_and_an_input_never(run):
    put("a.mp4", video(5))
    Path("lines").write_text("precious")
    for words, cause in [
        (["-o", "lines"], "--overwrite"),
        (["-o", "a.mp4", "--overwrite"], "is an input"),
        (["--video", ".", "--overwrite"], "is an input"),
        (["--video", "b.mp4", "another.mp4"], "a folder"),
        (["--video", "b.gif"], ".mp4"),
        (["--video", "b.png"], "cannot hold a video"),
        (["-o", "."], "is a folder"),
    ]:
        status, _, said = run("a.mp4", *words)
        assert status == 2 and cause in said, said
    status, _, said = run(video(1, suffix=".png"), "--video", "b.mp4")
    assert status == 2 and "cannot hold a picture" in said
    assert run("gone.mp4", "-o", "lines", "--video", "b.mp4", "--overwrite")[0] == 1
    assert (files(), Path("lines").read_text()) == (["a.mp4", "lines"], "precious")
    assert Path("a.mp4").read_bytes() == video(5).read_bytes()

    assert run("a.mp4", "-o", "lines", "--overwrite")[0] == 0
    assert boxes_by_stream(Path("lines").read_text()) == {"a.mp4": moving(5)}


def test_a_full_disk_is_an_error(run):
    status, _, said = run(video(5), "-o", "/dev/full")
    assert status == 1 and "No space left" in said
    Path("full.mp4").symlink_to("/dev/full")
    status, _, said = run(video(5), "--video", "full.mp4")
    assert status == 1 and "1 failed" in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--model", "gone.onnx"], "gone.onnx"),
        (["--threshold", "2"], "threshold"),
        (["--threshold", "high"], "threshold"),
        (["--fit", "pad"], "letterbox"),
        (["--max-fps", "-1"], "max-fps"),
        (["--max-open", "0"], "above 0"),
        (["--treshold", "0.5"], "no option --treshold"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--list", "gone.txt"], "gone.txt"),
        (["--fit", "rtsp://user:s3cret@127.0.0.1/live"], "letterbox"),
        (["--list", "rtsp://user:s3cret@127.0.0.1/live"], "not a URI"),
    ],
)
def test_a_wrong_option_is_one_message(run, words, cause):
    status, _, said = run(video(5), "-o", "lines", *words)
    assert (status, files()) == (2, [])
    assert cause in said and said.count("\n") == 1 and "s3cret" not in said


def test_version_is_the_projects(run):
    build = (Path(__file__).parents[2] / "meson.build").read_text()
    version = re.search(r"\bversion: '([\d.]+)'", build)[1]
    assert run("--version")[:2] == (0, f"gst-dlpack {version}\n")


def test_help_lists_the_properties(run):
    status, text, _ = run("--help")
    assert status == 0
    assert all(f"--{name}" in text for name in ("top-k", "keyframes-only", "min-iou", "overlay-"))
    assert "- (the default, unless there is --video)" in " ".join(text.split())


def long_video():
    """The test ends the run long before this does."""
    repeated = ["-stream_loop", 400, "-i", video(20), "-c", "copy"]
    return put("long.mp4", media.ffmpeg("archive-long.mp4", *repeated))


def test_ctrl_c_leaves_playable_files_that_are_marked_partial(start):
    process = start(long_video(), "-o", "lines.jsonl", "--video", "out.mp4")
    partial = Path("lines.partial.jsonl")
    while not (partial.exists() and partial.stat().st_size):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    _, said = process.communicate(timeout=60)
    assert process.returncode == 130
    assert files() == ["lines.partial.jsonl", "long.mp4", "out.partial.mp4"]
    assert b"out.partial.mp4" in said and b"lines.partial.jsonl" in said
    assert len(boxes_by_stream(partial.read_text())["long.mp4"]) == len(
        frames_of("out.partial.mp4")
    )


def test_no_input_begins_after_ctrl_c(start):
    Path("empty").mkdir()
    process = start(long_video(), "empty", "--max-open=1")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and b"empty" not in said


def test_a_named_pipe_in_a_folder_is_passed_over(start):
    put("in/a.mp4", video(5))
    os.mkfifo("in/pipe.ts")
    process = start("in")
    assert boxes_by_stream(process.communicate(timeout=60)[0]) == {"in/a.mp4": moving(5)}
    assert process.returncode == 0


def test_a_reader_that_leaves_ends_the_run_quietly(start):
    process = start(long_video())
    assert json.loads(process.stdout.readline())["frame"] == 0
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (141, b"")


def test_cameras_end_with_ctrl_c_and_never_show_their_password(start):
    login = ("user", "s3cret")
    with cameras.Server({"door": cameras.camera_clip()}, login=login) as server:
        uris = [server.uri(path, ":".join(login)) for path in ("door", "absent")]
        process = start(*uris, video(5), "--max-open=1", "--video=out", "-o", "lines")
        door, partial = server.uri("door"), Path("lines.partial")

        def has_all():
            assert process.poll() is None, process.stderr.read()
            finished = Path("out", video(5).name).exists()
            return finished and partial.read_text().count(door) >= 5

        cameras.wait_for(has_all, "the file, and some of the camera's frames")
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 130
    assert "absent' gave no frame" in said and "2 of 3 inputs done, 1 failed" in said
    text = Path("lines").read_text()
    (recording,) = Path("out").glob("*door*")
    assert "partial" not in str(files())
    assert len(frames_of(recording)) == text.count(door)
    assert "s3cret" not in said + text + str(files())


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("rtsp:/me:s3cret@camera/live", "rtsp:/camera/live"),
        ("rtsp//me:s3cret@camera/live", "rtsp//camera/live"),
        (" rtsp://me:s3cret@camera/live", " rtsp://camera/live"),
        ('"rtsp://me:s3cret@camera/live"', '"rtsp://camera/live"'),
        ("http:/camera/live?password=s3cret", "http:/camera/live?password=***"),
        ("nonsense://camera/live?api_key=s3cret", "nonsense://camera/live?api_key=***"),
        ("rtsp/12:30@door.mp4", "rtsp/12:30@door.mp4"),
    ],
)
def test_a_mistyped_uri_does_not_show_its_password(run, typed, shown):
    status, _, said = run(typed)
    assert status == 1 and f"error: Cannot read '{shown}'" in said and "s3cret" not in said


def test_sources_that_differ_only_in_a_secret_have_names_of_their_own(run):
    clips = {"/clip?key=one": video(20), "/clip?key=two": video(5, 8)}

    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        clip = media.ffmpeg("archive.mkv", "-i", clips[handler.path], "-c", "copy")
        handler.wfile.write(clip.read_bytes())

    with cameras.http_server(respond) as address:
        _, lines, _ = run(*(f"http://{address}{path}" for path in clips))
    name = f"http://{address}/clip?key=***"
    assert boxes_by_stream(lines) == {name: moving(20), f"{name}#2": moving(5, 8)}


def test_stop_after_is_a_camera_s_good_end(run):
    with cameras.Server({"door": cameras.camera_clip()}) as server:
        status, lines, said = run(server.uri("door"), "--stop-after=1")
    # On a busy machine, a second may not be enough for the first frame.
    assert (status, "gave no frame" in said) == ((0, False) if lines else (1, True))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("visible", "device", "refusal"),
    [("0", "cuda:0", None), ("0", "cuda:1", "cuda:1"), ("", "cuda", "CUDA_VISIBLE_DEVICES")],
)
def test_the_device_is_the_one_that_was_named(model, visible, device, refusal):
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    done = subprocess.run(
        [*COMMAND, *model, "--device", device, video(5)],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": visible and first},
        capture_output=True,
        text=True,
    )
    if refusal:
        assert (done.returncode, done.stdout) == (2, "") and refusal in done.stderr, done.stderr
    else:
        assert boxes_by_stream(done.stdout) == {str(video(5)): moving(5)}, done.stderr


@pytest.mark.gpu
def test_auto_keeps_off_a_hidden_gpu():
    script = "import sys, gstdlpack; print(next(gstdlpack.open(sys.argv[1], size=8)).device)"
    for hidden, device in [({}, "cuda:0"), ({"CUDA_VISIBLE_DEVICES": ""}, "cpu")]:
        picture = video(1, suffix=".png")
        assert run_python(script, picture, env={**os.environ, **hidden}).strip() == device
