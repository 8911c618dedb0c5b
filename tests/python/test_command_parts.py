# The command on parts of a file: --start and --end, several parts at once, and --resume.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import random
import signal
import time
from pathlib import Path

import pytest

import gstdlpack
from gstdlpack._command import Command
from support import archive, cameras, media
from support.archive import video
from support.command import (  # noqa: F401
    files,
    frames_of,
    in_a_folder_of_its_own,
    model,
    parse,
    put,
    run,
    start,
)

N_FRAMES = 800
THINNINGS = ["--every=1", "--every=7", "--max-fps=5 --every=2", "--max-fps=7", "--keyframes-only"]


def long_video(name="long.mp4", n_frames=N_FRAMES):
    """With open groups of pictures, which are out of step with the square's 20 places."""
    looped = ["-stream_loop", -1, "-i", video(20), "-frames:v", n_frames]
    encoding = ["-c:v", "libx264", "-g", 13, "-x264-params", "open-gop=1:scenecut=0"]
    return put(name, media.ffmpeg(f"parts{Path(name).suffix}", *looped, *encoding))


@pytest.fixture
def opened(monkeypatch):
    """The name and the `start` of each stream, and how many were open with it."""
    streams, add = [], gstdlpack.Streams.add

    def note(self, name, uri, *settings, **source):
        add(self, name, uri, *settings, **source)
        streams.append((uri, source.get("start", 0), len(self)))

    monkeypatch.setattr(gstdlpack.Streams, "add", note)
    return streams


def by_stream(path):
    return sorted(parse(Path(path).read_text()), key=lambda line: line["stream"])


@pytest.mark.parametrize("name", ["long.mp4", "long.ts"])
def test_a_line_has_its_frame_s_number_in_the_file(run, device, name):
    status, text, _ = run(long_video(name), "--start=0:20.5", "--end=21", device=device)
    found = [(each["frame"], each["pts_ns"], each["objects"][0]["box"]) for each in parse(text)]
    expected = [(n, n * 40_000_000, archive.box_of(n % 20, 40)) for n in range(513, 525)]
    assert (status, found) == (0, expected)


def test_a_part_with_no_frame_is_a_warning(run):
    status, _, said = run(video(5), "--start=9", "-o", "lines", "--video=out.mp4")
    assert (status, files()) == (0, ["lines"]) and "has no frame" in said


def test_the_video_track_is_chosen(run):
    both = ["-i", video(20), "-i", video(5, 8), "-map", 0, "-map", 1, "-c", "copy"]
    source = media.ffmpeg("two-tracks.mkv", *both)
    boxes = [each["objects"][0]["box"] for each in parse(run(source, "--video-track=1")[1])]
    assert boxes == [archive.box_of(n, 8) for n in range(5)]
    assert run(source, "--video-track=2")[0] == 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("long.mp4", each) for each in THINNINGS),
        ("long.mkv", "--start=1.3 --end=29 --every=4"),
        ("long.ts", "--every=3"),
        ("long.mp4", "--track --every=2 --max-lost=0.1"),
    ],
)
def test_parts_give_the_lines_of_reading_through(run, opened, device, name, options):
    words = [long_video(name), *options.split()]
    through = run(*words, "--max-open=1", device=device)
    assert through[0] == 0 and len(opened) == 1
    assert run(*words, "--max-open=4", device=device)[:2] == through[:2]
    # The periods of 7 frames a second begin at no frame's time.
    assert (max(n_open for *_, n_open in opened) > 1) == (options != "--max-fps=7")


def test_weak_boxes_keep_a_track_alive_across_parts(run, opened):
    weakening = archive.MODEL.replace("0.9, 0", "0.15 if 20 < columns.min() < 60 else 0.9, 0")
    Path("weak.py").write_text(weakening)
    words = ["--model", "weak.py:find", long_video(n_frames=400), "--start=5", "--max-lost=0.1"]
    through = run(*words, "--max-open=1")[1]
    assert run(*words, "--max-open=4")[1] == through and len(opened) == 3
    assert run(*words, "--max-open=4", "--weak-threshold=1")[1] != through


@pytest.mark.parametrize("name", ["long.mkv", "long.ts", "long.mp4"])
def test_parts_of_a_damaged_file_give_the_lines_and_the_error_of_reading_through(run, device, name):
    whole, rng = Path(long_video(name)).read_bytes(), random.Random(1)
    place = int(len(whole) * rng.uniform(0.1, 0.9))
    kinds = [whole[:place] + rng.randbytes(900) + whole[place + 900 :]]
    kinds += [] if name == "long.mp4" else [whole[: len(whole) * 9 // 10 + 7]]
    for content, options in zip(kinds, (["--every=5"], ["--track", "--every=4"]), strict=False):
        Path(name).write_bytes(content)
        through, parts = (run(name, *options, f"--max-open={n}", device=device) for n in (1, 4))
        assert through[0] == 1 and through[1].count("\n") > 700
        assert parts[:2] == through[:2]
        assert parts[2].splitlines()[0] == through[2].splitlines()[0]


def test_ctrl_c_among_parts_leaves_no_gap(start):
    looped = ["-stream_loop", 400, "-i", video(20), "-c", "copy"]
    process = start(media.ffmpeg("archive-long.mp4", *looped), "--max-open=4", "--track")
    lines = [process.stdout.readline() for _ in range(300)]
    process.send_signal(signal.SIGINT)
    times = [each["pts_ns"] for each in parse(b"".join(lines) + process.stdout.read())]
    assert (process.wait(60), times) == (130, [n * 40_000_000 for n in range(len(times))])


def test_a_cut_file_gives_its_lines_and_its_video_s_frames(run, device):
    whole = Path(long_video("cut.mkv", 60)).read_bytes()
    Path("cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    status, _, said = run("cut.mkv", "-o", "lines", "--video=out.mp4", device=device)
    n_frames = len(frames_of("cut.mkv"))
    assert status == 1 and "error: Cannot read 'cut.mkv': after 1." in said, said
    assert len(by_stream("lines")) == len(frames_of("out.partial.mp4")) == n_frames > 20
    assert "'out.partial.mp4'" in said


@pytest.mark.parametrize("options", [*THINNINGS, "--track --every=3", "--start=3 --every=5"])
def test_resume_goes_on_from_any_byte(run, opened, device, options):
    sources = [put("short.mp4", video(20)), long_video()]
    words = [*sources, *options.split(), "-o", "lines.jsonl"]
    assert run(*words, "--max-open=1", device=device)[0] == 0
    whole, rng = Path("lines.jsonl").read_bytes(), random.Random(options)
    for max_open, share in [(1, rng.uniform(0.7, 1)), (4, rng.uniform(0.1, 0.7))]:
        Path("lines.jsonl").unlink()
        Path("lines.partial.jsonl").write_bytes(whole[: int(len(whole) * share)])
        opened.clear()
        status, _, said = run(*words, "--resume", f"--max-open={max_open}", device=device)
        assert status == 0 and "2 of 2 inputs done" in said, said
        assert Path("lines.jsonl").read_bytes() == whole
        assert {uri for uri, *_ in opened} == {"long.mp4"}
        if max_open == 1 and "--track" not in options and options != "--max-fps=7":
            assert opened[0][1] > 9


def test_resume_needs_only_the_lines(run, opened, monkeypatch):
    words = [put("short.mp4", video(20)), long_video(), "--every=9", "-o", "lines", "--max-open=1"]
    assert run(*words, "--resume")[0] == 0
    whole = Path("lines").read_bytes()
    Path("lines").write_bytes(whole[:-5000] + bytes(300))
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    opened.clear()
    assert run(*words, "--resume")[0] == 0
    assert Path("lines").read_bytes() == whole and [uri for uri, *_ in opened] == ["long.mp4"]

    Path("lines").write_bytes(whole[: whole.index(b'"frame":100,')])
    status, _, said = run(*words[1:], "--resume")
    assert status == 2 and "'short.mp4', which is no source" in said
    status, _, said = run(*words, "--resume", "--max-fps=5")
    assert status == 2 and "do not fit its frames" in said


@pytest.mark.parametrize("options", ["--every=2 --max-open=6 --overwrite", "--track --video=out"])
def test_resume_after_kills(run, start, options):
    sources = [put("short.mp4", video(20)), long_video("a.mp4", 400), long_video("b.mkv", 400)]
    assert run(*sources, *options.replace("=out", "=through").split(), "-o", "whole")[0] == 0
    words, partial = [*sources, *options.split(), "-o", "lines"], Path("lines.partial")
    if "--overwrite" in options:
        Path("lines").write_text("an older run's")
    rng = random.Random(options)
    for resume, share in [([], rng.uniform(0.1, 0.2)), (["--resume"], rng.uniform(0.4, 0.6))]:
        process, size = start(*words, *resume), Path("whole").stat().st_size * share
        while not (partial.exists() and partial.stat().st_size > size) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        assert process.wait() in (0, -9), process.stderr.read()
    status, _, said = run(*words, "--resume")
    assert status == 0, said
    assert by_stream("lines") == by_stream("whole")
    assert not [name for name in files() if "partial" in name]
    if "--video" in options:
        assert [len(frames_of(path)) for path in sorted(Path("out").iterdir())] == [400, 400, 20]


def test_resume_refuses_other_settings_and_reports_damage_again(run):
    whole = Path(long_video("cut.mkv", 60)).read_bytes()
    Path("cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    assert run("cut.mkv", "-o", "lines")[0] == 1
    lines = Path("lines").read_bytes()
    for option in ("--threshold=0.7", "--track", "--every=2"):
        status, _, said = run("cut.mkv", "-o", "lines", "--resume", option)
        assert status == 2 and f"differs in {option.partition('=')[0]}." in said
    status, _, said = run("cut.mkv", "-o", "lines", "--resume")
    assert (status, Path("lines").read_bytes()) == (1, lines) and "cut short" in said


def test_resume_refuses_a_run_that_is_still_going(run, start):
    process = start("/dev/stdin", "-o", "lines", stdin=-1)
    cameras.wait_for(Path("lines.partial").exists, "the output")
    time.sleep(0.2)
    status, _, said = run("/dev/stdin", "-o", "lines", "--resume")
    assert status == 2 and "still writing" in said and process.poll() is None


def test_resume_reports_damage_that_only_the_interrupted_run_has_decoded(run, monkeypatch):
    whole = Path(long_video()).read_bytes()
    at = whole.index(b"\x65\x88", whole.index(b"mdat")) + 40
    Path("long.mp4").write_bytes(whole[:at] + b"\xff" * 60 + whole[at + 60 :])
    words = ["long.mp4", "--every=9", "--max-open=1", "--resume", "-o"]
    assert gstdlpack.Video("long.mp4", device="cpu").error is None
    status, _, said = run(*words, "whole")
    assert status == 1

    def take(self, job, line, take=Command.take):
        if job.frames > 600:
            raise SystemExit
        take(self, job, line)

    with monkeypatch.context() as patch:
        patch.setattr(Command, "take", take)
        run(*words, "lines")
    resumed = run(*words, "lines")
    assert resumed[0] == 1 and said.splitlines()[1] in resumed[2]
    assert by_stream("lines") == by_stream("whole")
