# A damaged file gives the frames that it has, is reported as failed, and shows nothing of another.
# SPDX-License-Identifier: LGPL-2.1-or-later

import io
import os
import re
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest

import gstdlpack
from support import cameras
from support.frames import SIZE, Read, by_ffmpeg
from support.launch import launch
from support.media import cached, ffmpeg, named_pipe
from support.videos import H264, HEVC, TONE, VP9, WITH_DURATIONS, pattern

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

YUV = ["-pix_fmt", "yuv420p"]
KEYS = 10
PAT_PID, VIDEO_PID = 0, 0x100
PLACE = r"(after|at) \d+\.\d\d s, "


def check_failure(path, device, whole=None, has_hole=False):
    """FFmpeg's count, and its pixels up to the damage."""
    expected, read = by_ffmpeg(path), Read(path, device)
    assert re.search(PLACE, read.error or "") and f"'{path}'" in read.error
    # Decoders differ in whether they give the frame of which they have only a part, and those
    # from a hole to the next key frame.
    fewer, more = (0, 0) if device == "cpu" else (1, KEYS - 1 if has_hole else 1)
    assert -fewer <= len(read.frames) - len(expected) <= more
    assert read.frames[:10] == expected[:10]

    good = whole or ffmpeg("file.mp4", *pattern(), *H264, *YUV)
    for max_open in (1, 2):
        reader = gstdlpack.open([path, good], SIZE, batch=8, max_open=max_open, device=device)
        times = [
            t for b in reader for i, t in zip(b.source_indices, b.pts_ns, strict=True) if i == 0
        ]
        (failure,) = reader.failures
        assert (times, failure.frames, failure.complete) == (read.times, len(times), False)
        assert re.search(PLACE, failure.error)
    return read


@pytest.mark.parametrize("name", ["cut-short.mp4", "hole.mkv", "joined.mp4", "zero-tail.mp4"])
def test_files_that_users_brought(device, faults, name):
    check_failure(faults / "damaged" / name, device)
    assert re.search(PLACE, gstdlpack.Video(faults / "damaged" / name, device=device).error)


CONTAINERS = {
    "mp4": ("mp4", ["-movflags", "faststart"]),
    "mp4 with sound": ("mp4", [*TONE, "-movflags", "faststart"]),
    "fragmented mp4": ("mp4", ["-movflags", "frag_keyframe+empty_moov"]),
    "mkv": ("mkv", []),
    "live mkv": ("mkv", ["-live", "1"]),
    "avi": ("avi", []),
    "flv": ("flv", []),
    "ts": ("ts", []),
    "m2ts": ("m2ts", []),
}


def sound_file(name):
    suffix, muxing = CONTAINERS[name]
    return ffmpeg(f"file.{suffix}", *pattern(frames=60), *muxing, *H264, *YUV, "-bf", 0, "-g", KEYS)


def spoil(whole, kind):
    data = whole.read_bytes()
    at = len(data) * 3 // 5 | 1
    length = len(data) // 10
    changed = {
        "cut": data[:at],
        "zeros": data[:at] + bytes(len(data) - at),
        "hole": data[:at] + bytes(length) + data[at + length :],
        "joined": data + data,
    }[kind]
    return cached(f"{whole.stem}-{kind}{whole.suffix}", lambda path: path.write_bytes(changed))


@pytest.mark.parametrize("kind", ["cut", "zeros", "hole"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_damage_in_each_container(device, name, kind):
    whole = sound_file(name)
    assert Read(whole, device).error is None
    check_failure(spoil(whole, kind), device, whole, has_hole=kind == "hole")
    # A GPU's decoder seldom notices, so it must show without decoding.
    assert re.search(PLACE, gstdlpack.Video(spoil(whole, kind), device=device).error or "")


def transport_packets(path):
    """All of them, and the places of those with which a frame begins."""
    data = path.read_bytes()
    packets = [data[at : at + 188] for at in range(0, len(data), 188)]
    return packets, [n for n, packet in enumerate(packets) if packet[1:3] == b"\x41\x00"]


@pytest.mark.parametrize("frame", [15, 18, 19, 20, 59])
def test_a_lost_packet_of_a_transport_stream_is_reported_also_near_a_key_frame(tmp_path, frame):
    packets, starts = transport_packets(sound_file("ts"))
    lost = starts[frame] + 1
    assert packets[lost][1:3] == packets[lost + 1][1:3] == b"\x01\x00"
    (tmp_path / "lost.ts").write_bytes(b"".join(packets[:lost] + packets[lost + 1 :]))
    error = gstdlpack.Video(tmp_path / "lost.ts", device="cpu").error

    assert "part of it is missing" in (error or "")
    assert float(re.search(r"after (\S+) s", error)[1]) == pytest.approx(frame / 25, abs=0.1)


def recounted(packets, pid, index, counter):
    """With the counters of `pid` shifted, so that the one at `index` among them is `counter`."""
    own = [n for n, each in enumerate(packets) if int.from_bytes(each[1:3], "big") & 0x1FFF == pid]
    shift, changed = counter - packets[own[index]][3], [bytearray(each) for each in packets]
    for n in own:
        changed[n][3] = packets[n][3] & 0xF0 | (packets[n][3] + shift) & 0x0F
    return changed


def read_packets(packets, path, is_pipe):
    if not is_pipe:
        path.write_bytes(b"".join(packets))
        return Read(path, "cpu")
    with named_pipe(path, b"".join(packets)):
        return Read(path, "cpu")


@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize("next_counter", [0, 7])
@pytest.mark.parametrize("frame", [15, 19, 20])
def test_a_lost_frame_of_a_transport_stream_is_reported(tmp_path, frame, next_counter, is_pipe):
    stated_lengths = ["-i", sound_file("ts"), "-c", "copy", "-omit_video_pes_length", 0]
    packets, starts = transport_packets(ffmpeg("file.ts", *stated_lengths))
    n_before = sum(each[1:3] in (b"\x41\x00", b"\x01\x00") for each in packets[: starts[frame + 1]])
    packets = recounted(packets, VIDEO_PID, n_before, next_counter)
    kept = packets[: starts[frame]] + packets[starts[frame + 1] :]
    read = read_packets(kept, tmp_path / "lost.ts", is_pipe)

    expected = f"after {(frame - 1) / 25:.2f} s, part of it is missing"
    assert "part of it is missing" in (read.error or "")
    if not is_pipe:
        video = gstdlpack.Video(tmp_path / "lost.ts", device="cpu")
        assert len(video) == 59 and expected in (video.error or "")


def test_a_loss_after_a_frame_that_has_no_position_is_no_join(tmp_path):
    packets, starts = transport_packets(sound_file("ts"))
    # Without its PES header, this frame is a part of the PES packet before it.
    packet = packets[starts[17]]
    pes = packet[5 + packet[4] if packet[3] & 0x20 else 4 :]
    payload = pes[9 + pes[8] :]
    header = b"\x47\x01\x00" + bytes([packet[3] | 0x20, 183 - len(payload), 0])
    packets[starts[17]] = header.ljust(188 - len(payload), b"\xff") + payload
    n_before = sum(each[1:3] in (b"\x41\x00", b"\x01\x00") for each in packets[: starts[20]])
    packets = recounted(packets, VIDEO_PID, n_before, 0)
    # Every PAT now counts 0, and the lost frames take the key frame's own with them.
    for each in packets:
        each[3] &= 0xF0 if each[1:3] == b"\x40\x00" else 0xFF
    (tmp_path / "lost.ts").write_bytes(b"".join(packets[: starts[18]] + packets[starts[20] :]))
    video = gstdlpack.Video(tmp_path / "lost.ts", device="cpu")

    assert len(video) == 58 and "part of it is missing" in (video.error or "")


def starting_at(seconds):
    return ffmpeg("file.ts", "-i", sound_file("ts"), "-c", "copy", "-output_ts_offset", seconds)


# After a PAT with the counter 15, the next recording's PAT shows no break.
@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize("last_pat", [7, 15])
@pytest.mark.parametrize("pause", [0, 3, 100])
def test_transport_streams_that_were_joined_are_whole(tmp_path, pause, last_pat, is_pipe):
    first, _ = transport_packets(starting_at(0))
    second, _ = transport_packets(starting_at(2.4 + pause))
    first = recounted(recounted(first, VIDEO_PID, -1, 7), PAT_PID, -1, last_pat)
    read = read_packets(first + second, tmp_path / "joined.ts", is_pipe)

    assert (len(read.frames), read.error) == (120, None)


@pytest.mark.parametrize("is_pipe", [False, True])
def test_a_joined_recording_may_begin_with_much_else_than_video(tmp_path, is_pipe):
    first, _ = transport_packets(sound_file("ts"))
    second, starts = transport_packets(starting_at(5.4))
    first = recounted(recounted(first, VIDEO_PID, -1, 7), PAT_PID, -1, 15)
    null_packets = [b"\x47\x1f\xff\x10".ljust(188, b"\xff")] * 1000
    packets = first + second[: starts[0]] + null_packets + second[starts[0] :]
    read = read_packets(packets, tmp_path / "joined.ts", is_pipe)

    assert (len(read.frames), read.error) == (120, None)


@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize("pause", [0, 3, 100])
def test_a_joined_recording_may_send_its_clock_before_its_first_frame(tmp_path, pause, is_pipe):
    """At a constant bit rate, the video's PID has packets with no payload while sound plays."""
    late_video = ["-itsoffset", 0.3, "-i", sound_file("ts"), "-f", "lavfi", "-i", "sine=d=2.4"]
    coding = ["-map", "0:v", "-map", "1:a", "-c:v", "copy", "-muxrate", "2M"]
    (first, _), (second, starts) = (
        transport_packets(ffmpeg("file.ts", *late_video, *coding, "-output_ts_offset", start))
        for start in (0, 2.4 + pause)
    )
    assert any(each[1:4] == b"\x01\x00\x2f" for each in second[: starts[0]])
    first = recounted(first, VIDEO_PID, -1, 7)
    read = read_packets(first + second, tmp_path / "joined.ts", is_pipe)

    assert (len(read.frames), read.error) == (120, None)


@pytest.mark.parametrize(
    ("counter", "flags"), [(1, 0x40), (0, 0x60)], ids=["GStreamer", "priority"]
)
def test_a_joined_recording_may_begin_as_other_muxers_do(tmp_path, counter, flags):
    first, _ = transport_packets(sound_file("ts"))
    second, _ = transport_packets(starting_at(5.4))
    second = recounted(recounted(second, VIDEO_PID, 0, counter), PAT_PID, 0, counter)
    next(each for each in second if each[1:3] == b"\x40\x00")[1] = flags
    read = read_packets(recounted(first, VIDEO_PID, -1, 7) + second, tmp_path / "joined.ts", False)

    assert (len(read.frames), read.error) == (120, None)


def test_a_loss_within_a_frame_is_no_join_whatever_the_counters(tmp_path):
    packets, starts = transport_packets(sound_file("ts"))
    own = [n for n in range(starts[KEYS]) if packets[n][1:3] in (b"\x41\x00", b"\x01\x00")]
    assert own[-2] > starts[KEYS - 1]
    packets = recounted(packets, VIDEO_PID, len(own) - 1, 15)
    # A first PAT takes the lost packet's place, and the key frame's own goes.
    is_pat = [each[1:3] == b"\x40\x00" for each in packets]
    packets[own[-2]] = recounted(packets, PAT_PID, 0, 0)[is_pat.index(True)]
    del packets[is_pat.index(True, own[-1])]
    (tmp_path / "lost.ts").write_bytes(b"".join(packets))

    assert "part of it is missing" in (
        gstdlpack.Video(tmp_path / "lost.ts", device="cpu").error or ""
    )


@pytest.mark.parametrize("kind", ["whole", "cut short", "overwritten"])
def test_a_transport_stream_with_parity_bytes(tmp_path, kind):
    packets, starts = transport_packets(sound_file("ts"))
    if kind == "overwritten":
        packets[starts[15]] = packets[starts[15]][:4].ljust(188, b"\x55")
    data = b"".join(each + bytes(range(16)) for each in packets)
    (tmp_path / "dvb.ts").write_bytes(data[:-50] if kind == "cut short" else data)
    error = gstdlpack.Video(tmp_path / "dvb.ts", device="cpu").error

    expected = {"cut short": "it is cut short", "overwritten": "part of it is missing"}.get(kind)
    assert expected in (error or "") if expected else error is None


@pytest.mark.parametrize("n_before", [1, 2, 3, 4])
def test_a_join_is_found_where_a_read_ends_within_its_pat(n_before):
    first, _ = transport_packets(sound_file("ts"))
    second = starting_at(5.4).read_bytes()
    first = b"".join(recounted(first, VIDEO_PID, -1, 7))
    edge = len(first) + second.index(b"\x47\x40\x00\x10") + n_before

    class ShortRead(io.BytesIO):
        def read(self, size):
            return super().read(min(size, edge - self.tell()) if self.tell() < edge else size)

    reader = gstdlpack.open(ShortRead(first + second), SIZE, device="cpu")
    assert (sum(len(batch) for batch in reader), reader.failures) == (120, [])


def recording(*options, suffix="ts"):
    """It is longer than what libavformat reads ahead."""
    return ffmpeg(f"file.{suffix}", *pattern(frames=200), *YUV, *options).read_bytes()


@pytest.mark.parametrize("is_pipe", [False, True])
def test_a_track_that_another_interrupts_is_reported(tmp_path, is_pipe):
    first, other = recording(*H264), recording(*H264, "-mpegts_start_pid", 0x200)
    read = read_packets([first, other, first], tmp_path / "joined.ts", is_pipe)

    assert len(read.frames) == 400 and "in another track for a while" in (read.error or "")
    if not is_pipe:
        rest = Read(tmp_path / "joined.ts", "cpu", "video-track=1")
        assert (len(rest.frames), rest.error) == (200, None)


def test_a_track_that_begins_beside_the_first_is_no_interruption():
    late = ["-itsoffset", 3, *pattern(frames=50), "-map", 0, "-map", 1]
    read = Read(ffmpeg("file.ts", *pattern(frames=200), *late, *YUV, *H264), "cpu")
    assert (len(read.frames), read.error) == (200, None)


@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize("second", ["HEVC", "MPEG-2", "M2TS"])
def test_frames_that_are_lost_between_unlike_recordings_are_reported(tmp_path, second, is_pipe):
    codecs = {"HEVC": HEVC, "MPEG-2": ["-c:v", "mpeg2video"], "M2TS": H264}
    parts = [
        recording(*H264),
        recording(*codecs[second], suffix="m2ts" if second == "M2TS" else "ts"),
    ]
    read = read_packets(parts, tmp_path / "joined.ts", is_pipe)

    assert len(read.frames) < 400 and read.error
    assert ("its codec changes" in read.error) == (second != "M2TS")


def test_an_avi_that_repeats_frames_with_empty_chunks_is_whole():
    uneven = ["-vf", "setpts=N+floor(N/7)*9", "-fps_mode", "passthrough"]
    path = ffmpeg("file.avi", *pattern(frames=30), *TONE, *uneven, *H264, *YUV, "-bf", 0)
    read = Read(path, "cpu")

    assert (read.frames, read.error) == (by_ffmpeg(path), None)


@pytest.mark.parametrize("name", CONTAINERS)
def test_joined_files_are_all_given_or_a_failure(name):
    read = Read(spoil(sound_file(name), "joined"), "cpu")
    assert len(read.frames) >= 60 and (len(read.frames) == 120 or re.search(PLACE, read.error))


@pytest.mark.parametrize("encoding", [H264, HEVC], ids=["H.264", "HEVC"])
def test_damage_that_only_the_decoder_sees(device, encoding):
    whole = ffmpeg(
        "file.mp4", *pattern(640, 480, 30), *encoding, "-g", 10, "-movflags", "faststart", *YUV
    )
    keys = [
        "-i",
        whole,
        "-map",
        0,
        "-c",
        "copy",
        "-bsf",
        r"noise=drop=not(key*gt(n\,15))",
        "-frames:v",
        1,
    ]
    key, data = ffmpeg("file.bin", *keys, "-f", "data").read_bytes(), whole.read_bytes()
    third = len(key) // 3
    spoilt = data.replace(key, key[:third] + b"\xff" * third + key[2 * third :])
    assert spoilt != data
    path = cached(f"{whole.stem}-key.mp4", lambda to: to.write_bytes(spoilt))

    assert "at 0.80 s" in (Read(path, device).error or "")
    assert Read(path, device, "end=0.5").error is None


def serve(data, length, ranges):
    def respond(handler):
        asked = re.fullmatch(r"bytes=(\d+)-", handler.headers.get("Range", "")) if ranges else None
        start = int(asked[1]) if asked else 0
        handler.send_response(206 if asked else 200)
        if asked:
            handler.send_header("Content-Range", f"bytes {start}-{length - 1}/{length}")
        handler.send_header("Content-Length", str(length - start))
        handler.end_headers()
        handler.wfile.write(data[start:])

    return cameras.http_server(respond)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["mp4", "mkv", "ts"])
def test_a_download_that_breaks_off(name, ranges):
    whole = sound_file(name)
    cut = spoil(whole, "cut")
    with serve(cut.read_bytes(), whole.stat().st_size, ranges) as address:
        read = Read(f"http://{address}/clip", "cpu")

    assert re.search(PLACE, read.error)
    assert 0 <= len(by_ffmpeg(cut)) - len(read.frames) <= 2
    assert read.frames[:-1] == by_ffmpeg(whole)[: len(read.frames) - 1]


@pytest.mark.parametrize("ranges", [True, False])
def test_an_mp4_with_its_index_at_its_end_over_http(ranges):
    path = ffmpeg("file.mp4", *pattern(640, 480, 40), *H264, *YUV, "-qp", 5)
    assert path.stat().st_size > 200_000
    with serve(path.read_bytes(), path.stat().st_size, ranges) as address:
        read = Read(f"http://{address}/clip", "cpu")
        read.assert_rows(
            [gstdlpack.Video(f"http://{address}/clip", SIZE, device="cpu")[[30, 2]]], [30, 2]
        )
    assert (read.frames, read.error) == (by_ffmpeg(path), None)


def test_gst_launch_gives_the_frames_before_its_error():
    path = spoil(sound_file("mp4"), "cut")
    slowly = "queue ! identity sleep-time=3000"
    result = launch(f"dlpackurisrc uri={path} device=cpu ! {slowly} ! dlpackjson ! fdsink")

    assert result.returncode != 0 and "cut short" in result.errors[0]
    assert len(result.lines) == len(by_ffmpeg(path))


@pytest.mark.parametrize("has_header", [False, True])
def test_endless_zeros_are_refused(tmp_path, has_header):
    head = ffmpeg("file.h264", *pattern(frames=40), *H264, *YUV).read_bytes() if has_header else b""
    os.mkfifo(tmp_path / "pipe")

    def flood():
        with pytest.raises(BrokenPipeError), open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            pipe.write(head)
            for _ in range(400):
                pipe.write(bytes(1 << 20))

    writer = threading.Thread(target=flood)
    writer.start()
    read = Read(tmp_path / "pipe", "cpu")
    writer.join()
    assert ("MB of zeros in a row" if has_header else "not a video") in read.error
    assert len(read.frames) >= (39 if has_header else 0)


PEAK = """
import re, sys, gstdlpack
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
list(gstdlpack.open(sys.argv[1], device="cpu"))
before, reader = peak(), gstdlpack.open(sys.argv[1:], device="cpu")
list(reader)
print(peak() - before, reader.failures[0].frames, reader.failures[0].error)
"""


@pytest.mark.parametrize("suffix", ["avi", "h264"])
def test_gigabytes_of_zeros_are_not_gathered(tmp_path, suffix):
    whole = ffmpeg(f"file.{suffix}", *pattern(frames=40), *H264, *YUV)
    with open(tmp_path / "zeros", "wb") as file:
        file.write(whole.read_bytes().partition(b"idx1")[0])
        file.truncate(20 << 30)
    printed = subprocess.check_output([sys.executable, "-c", PEAK, whole, file.name], text=True)
    megabytes, n_frames, error = printed.split(maxsplit=2)
    assert int(megabytes) < 250 and int(n_frames) >= 39 and "MB of zeros in a row" in error


def test_the_frames_after_a_long_hole_are_given(tmp_path):
    whole = ffmpeg("file.ts", *pattern(frames=40), *H264, *YUV, "-g", KEYS)
    content = whole.read_bytes()
    middle = len(content) // 188 // 2 * 188
    with open(tmp_path / "hole.ts", "wb") as file:
        file.write(content[:middle])
        file.seek(188 << 16, os.SEEK_CUR)
        file.write(content[middle:])
    assert Read(tmp_path / "hole.ts", "cpu").frames[-KEYS:] == by_ffmpeg(whole)[-KEYS:]


@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize("layout", ["+faststart", "-faststart"])
def test_an_absurd_count_of_frames_is_refused(tmp_path, layout, is_pipe):
    path = ffmpeg("two.mp4", *pattern(frames=2), *H264, *YUV, "-movflags", layout)
    content, count = bytearray(path.read_bytes()), 5_000_000
    for box, offset, value in [("stsz", 8, 1), ("stsz", 12, count), ("stsc", 16, count)]:
        struct.pack_into(">I", content, content.rindex(box.encode()) + offset, value)
    struct.pack_into(">I", content, content.rindex(b"stts") + 12, count)
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(content)
    with open(reading, "rb") as pipe, pytest.raises(gstdlpack.SourceError, match=f"{count} frames"):
        list(gstdlpack.open(pipe if is_pipe else io.BytesIO(content), device="cpu"))


def test_uncompressed_sound_may_count_more_samples_than_a_cut_file_has_bytes(tmp_path):
    sound = ["-f", "lavfi", "-i", "anullsrc=r=192000:cl=mono:d=23"]
    coding = [*H264, *YUV, "-c:a", "pcm_u8", "-movflags", "+faststart"]
    path = ffmpeg("pcm.mov", *sound, *pattern(frames=23, rate=1), *coding)
    (tmp_path / "cut.mov").write_bytes(path.read_bytes()[:1_000_000])
    assert len(Read(tmp_path / "cut.mov", "cpu").frames) >= 4


def test_a_named_pipe_with_no_writer_can_be_stopped(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with gstdlpack.open(tmp_path / "pipe", device="cpu") as reader, pytest.raises(TimeoutError):
        reader.pull(0.1)
    description = f"dlpackurisrc uri={tmp_path}/pipe ! appsink"
    with gstdlpack.Pipeline(description) as pipeline, pytest.raises(TimeoutError):
        pipeline.pull(0.1)
    assert not reader.reports[0].complete


LEAKS = {
    "H.264": ("h264", [*H264, "-x264-params", "slices=4"]),
    "HEVC": ("hevc", [*HEVC[:-1], "log-level=none:slices=4"]),
    "VP9": ("ivf", VP9),
}


def lose_part(whole, kind):
    """Of its first key frame."""
    data = whole.read_bytes()
    first = ffmpeg(
        "file.bin", "-i", whole, "-map", 0, "-c", "copy", "-frames:v", 1, "-f", "data"
    ).read_bytes()
    end = data.index(first[-64:]) + 64
    if kind == "zeros":
        spoilt = data[: end - len(first) // 2] + bytes(len(first) // 2) + data[end:]
    else:
        spoilt = data[: data.rindex(b"\0\0\1", 0, data.rindex(b"\0\0\1", 0, end))] + data[end:]
    return cached(f"{whole.stem}-{kind}{whole.suffix}", lambda path: path.write_bytes(spoilt))


AFTER_ANOTHER = """
import sys, time, warnings, numpy as np, gstdlpack
warnings.simplefilter("ignore")
device, pause, result, damaged, *others = sys.argv[1:]
outcomes = []
for other in others:
    list(gstdlpack.open(other, device=device))
    time.sleep(float(pause))
    batches = gstdlpack.open([damaged, other], max_open=1, device=device)
    outcomes.append([batch.numpy()[0] for batch in batches if batch.source_indices == [0]])
np.save(result, outcomes)
"""


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name in LEAKS
        for kind in ("zeros", "slices")
        if (name, kind) != ("VP9", "slices")
    ],
)
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_damaged_frame_shows_nothing_of_the_file_before(device, tmp_path, name, kind, is_closed):
    """An idle decoder is closed after two seconds, and a new one may get its memory."""
    pause = "2.5" if is_closed and device == "cuda" else "0"
    suffix, encoding = LEAKS[name]

    def make(look):
        return ffmpeg(f"leak.{suffix}", *pattern(640, 360, 20), "-vf", look, *encoding, *YUV)

    files = [lose_part(make("null"), kind), make("negate"), make("vflip")]
    done = subprocess.run(
        [sys.executable, "-c", AFTER_ANOTHER, device, pause, tmp_path / "frames.npy", *files],
        env={**os.environ, "GST_DEBUG": "dlpackdecode:5"},
        capture_output=True,
        text=True,
        check=True,
    )
    one, other = np.load(tmp_path / "frames.npy")

    assert len(one) >= 15
    np.testing.assert_array_equal(one, other)
    if device == "cuda":
        # We have no gray picture of VP9 to overwrite a decoder's surfaces with.
        assert ("reusing a decoder" in done.stderr) == (name != "VP9")


@pytest.mark.parametrize("place", ["PES header", "start codes"])
@pytest.mark.parametrize("name", ["ts", "m2ts"])
def test_a_frame_of_a_transport_stream_that_is_overwritten_is_reported(name, place):
    data = bytearray(sound_file(name).read_bytes())
    header = [found.start() for found in re.finditer(b"\0\0\1\xe0", data)][15]
    at = header if place == "PES header" else header + 9 + data[header + 8]
    data[at : at + 12] = b"\x55" * 12
    video = gstdlpack.Video(memoryview(data), device="cpu")

    assert len(video) == 59
    assert re.search(r"after 0\.(56|60) s, part of it is missing", video.error or "")


@pytest.mark.parametrize("suffix", ["ts", "m2ts", "mp4"])
@pytest.mark.parametrize("pause", [0.04, 1000])
def test_pauses_between_frames_are_no_damage(suffix, pause):
    uneven = ["-vf", f"setpts=PTS+floor(N/7)*{pause}/TB", "-fps_mode", "passthrough"]
    path = ffmpeg(f"file.{suffix}", *pattern(frames=30), *uneven, *WITH_DURATIONS, *H264, *YUV)
    video = gstdlpack.Video(path, device="cpu")

    assert (len(video), video.error) == (30, None)


@pytest.mark.parametrize("frame", [15, 20])
def test_a_frame_of_an_avi_that_has_lost_its_start_code_is_reported(frame):
    keys = ["-g", KEYS, "-x264-params", "open-gop=1:scenecut=0"]
    data = bytearray(ffmpeg("file.avi", *pattern(frames=40), *H264, *YUV, *keys).read_bytes())
    slices = [found.start() for found in re.finditer(b"\0\0\1[\x01\x21\x41\x61\x65]", data)]
    keyed = data.index(b"\0\0\1\x06\x06", slices[15])
    at = slices[frame] if frame == 15 else next(each for each in slices if each > keyed)
    data[at : at + 3] = b"\x55" * 3
    video = gstdlpack.Video(memoryview(data), device="cpu")

    assert len(video) == 39 and "a frame of it is unreadable" in (video.error or "")


@pytest.mark.parametrize("offset", [0x0F00_0000, -0x0F00_0000])
def test_an_overwritten_time_in_an_mp4_is_no_trim(offset):
    data = bytearray(ffmpeg("file.mp4", *pattern(frames=60), *H264, *YUV, "-g", KEYS).read_bytes())
    at = data.rindex(b"ctts") + 12 + 8 * 10 + 4
    data[at : at + 4] = offset.to_bytes(4, "big", signed=True)

    assert "table of times" in (gstdlpack.Video(memoryview(data), device="cpu").error or "")


@pytest.mark.parametrize("codec", ["mpeg1video", "mpeg2video"])
def test_a_program_stream_whose_times_slip_to_a_neighbour_is_whole(device, codec):
    """They do where a picture's start code is split between two packs."""
    moving = "color=gray:96x64[still];color=red:16x16[box];[still][box]overlay=x=mod(n\\,80)"
    encoding = ["-frames:v", 300, "-c:v", codec, "-bf", 2, "-packetsize", 512]
    path = ffmpeg("file.mpg", "-f", "lavfi", "-i", moving, *encoding)
    read = Read(path, device)

    assert (len(read.frames), read.error) == (300, None)


@pytest.mark.parametrize("suffix", ["gif", "mjpeg"])
def test_a_cut_in_a_format_without_lengths(suffix, tmp_path):
    whole = ffmpeg(f"lengthless.{suffix}", *pattern(frames=20))
    assert gstdlpack.Video(whole, device="cpu").error is None
    cut = tmp_path / f"cut.{suffix}"
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size * 5 // 8].rstrip(b"\0;"))
    assert "it is cut short" in gstdlpack.Video(cut, device="cpu").error


@pytest.mark.parametrize("kind", ["cut", "hole"])
def test_damage_that_is_met_while_a_file_opens_has_its_own_place(kind, tmp_path):
    """The demuxer reads all of so short a file ahead, to learn its frame rate."""
    data = bytearray(sound_file("flv").read_bytes())
    middle = len(data) * 3 // 5
    data[middle : len(data) if kind == "cut" else middle + 600] = (
        b"" if kind == "cut" else bytes(600)
    )
    (tmp_path / "file.flv").write_bytes(data)
    error = gstdlpack.Video(tmp_path / "file.flv", device="cpu").error
    assert 0.8 < float(re.search(r"(\d+\.\d\d) s, ", error)[1]) < 1.8
