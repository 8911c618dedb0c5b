# The sound of the command's --video.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import cameras, media
from support.command import frames_of, in_a_folder_of_its_own, model, put, run, start  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg is not installed")
QUICK = ["--overlay-show=none", "--every=1000"]
# With the codec that each of .mp4, .mov and .mkv gets.
SOURCES = {
    "aac.mp4": ("aac", "aac aac aac"),
    "adts.ts": ("aac", "aac aac aac"),
    "ac3.mkv": ("ac3 -ac 6", "ac3 ac3 ac3"),
    "opus.mkv": ("libopus", "opus aac opus"),
    "mp2.ts": ("mp2", "aac aac mp2"),
    "pcm.avi": ("pcm_mulaw -ar 8000", "aac aac aac"),
}


def flashing(name, codec="aac", seconds=3, sound_seconds=None, delay=0):
    """A flash with a beep, 1.4 seconds before its end."""
    when = f"between(T,{seconds - 1.401},{seconds - 1.21})"
    picture = f"color=size=32x32:rate=25:d={seconds},geq=lum='16+200*{when}':cb=128:cr=128"
    beeps = f"aevalsrc='0.8*sin(3000*t)*{when.replace('T', f'(t-{delay})')}'"
    inputs = ["-itsoffset", delay, "-f", "lavfi", "-i", picture]
    inputs += ["-f", "lavfi", "-i", f"{beeps}:d={sound_seconds or seconds + delay}"]
    encoding = ["-c:v", "libx264", "-bf", 0, "-fps_mode", "passthrough", "-c:a", *codec.split()]
    return put(name, media.ffmpeg(name, *inputs, *encoding, "-metadata:s:a", "title=Private"))


def probe(path, stream, entries):
    command = ["ffprobe", "-v", "error", "-select_streams", stream, "-show_entries", entries]
    return json.loads(subprocess.check_output([*command, "-of", "json", path]))


def times_of(path, stream):
    frames = probe(path, stream, "frame=best_effort_timestamp_time")["frames"]
    return [float(each["best_effort_timestamp_time"]) for each in frames]


def sound_of(path):
    """The time of each sample, and whether it is loud."""
    command = ["ffmpeg", "-v", "error", "-i", path, "-ac", "1", "-ar", "8000", "-f", "f32le", "-"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert not done.stderr
    samples = np.abs(np.frombuffer(done.stdout, np.float32))
    return times_of(path, "a")[0] + np.arange(len(samples)) / 8000, samples > samples.max() / 2


def lag_of(path):
    """The seconds from the first flash to the first beep."""
    times, is_loud = sound_of(path)
    is_bright = [frame.mean() > 128 for frame in frames_of(path)]
    return times[is_loud][0] - times_of(path, "v")[is_bright.index(True)]


@pytest.mark.parametrize("place", range(3))
def test_sound_is_kept_in_step(run, place):
    suffix = (".mp4", ".mov", ".mkv")[place]
    for turn, (name, (codec, codecs)) in enumerate(SOURCES.items(), place):
        part = ["--start=1.01", "--end=2.2"] if turn % 2 else []
        output = f"{name}{suffix}"
        status, _, said = run(flashing(name, codec), "--video", output, *QUICK, *part)
        assert status == 0 and "warning" not in said, said
        (stream,) = probe(output, "a", "stream=codec_name")["streams"]
        assert stream["codec_name"] == codecs.split()[place], name
        assert lag_of(output) == pytest.approx(lag_of(name), abs=0.008), name
        assert sound_of(output)[0][-1] == pytest.approx(1.16 if part else 3, abs=0.08), name
        assert b"Private" not in Path(output).read_bytes()


@pytest.mark.parametrize("name", ["long.mp4", "long.mkv"])
def test_sound_is_in_step_after_a_seek_and_with_thinning(run, name):
    words = [flashing(name, seconds=70), "--start=68", "--max-fps=5", "--video=out.mp4", *QUICK]
    assert run(*words)[0] == 0
    assert abs(lag_of("out.mp4")) < 0.03


def test_sound_before_and_after_the_picture_is_kept(run):
    source = flashing("late.mp4", delay=1, sound_seconds=6)
    assert run(source, "--video=out.mp4", *QUICK)[0] == 0
    assert sound_of("out.mp4")[0][[0, -1]] == pytest.approx([0, 6], abs=0.05)
    assert abs(lag_of("out.mp4")) < 0.008


def test_a_blurred_video_has_no_sound(run):
    assert run(flashing("in.mp4"), "--video=out.mp4", "--overlay-blur=0")[0] == 0
    assert probe("out.mp4", "a", "stream=index")["streams"] == []


def test_a_pipe_s_sound_is_left_out_with_a_warning(start):
    process = start("/dev/stdin", "--video=out.mp4", *QUICK, stdin=subprocess.PIPE)
    said = process.communicate(Path(flashing("in.ts")).read_bytes(), 60)[1]
    assert (process.returncode, len(frames_of("out.mp4"))) == (0, 75)
    assert b"Any sound of '/dev/stdin' is left out" in said


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_partial_video_has_the_sound_of_its_frames(start, ending):
    looped = ["-stream_loop", 300, "-i", Path(flashing("in.mp4")).absolute(), "-c", "copy"]
    process = start(media.ffmpeg("looped.mp4", *looped), "--video=out.mp4")
    partial = Path("out.partial.mp4")
    cameras.wait_for(lambda: partial.exists() and partial.stat().st_size > 20_000, "frames")
    process.send_signal(ending)
    process.wait(60)
    assert sound_of(partial)[0][-1] == pytest.approx(times_of(partial, "v")[-1], abs=0.5)
