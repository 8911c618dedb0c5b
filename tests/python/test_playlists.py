# dlpackurisrc on HLS and DASH: live where the playlist has no end, and a file where it has one.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import datetime
import itertools
import re
import shutil
import subprocess
import time

import numpy as np
import pytest

import gstdlpack
from support.cameras import camera_clip, http_server, wait_for
from support.launch import launch
from support.media import ffmpeg
from support.videos import need, numbers_of

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

RATE, SEGMENTS = 25, 4
FRAMES = RATE * SEGMENTS
LUMA = 320 * 240


def clip():
    """With B-frames and sound, and a key frame each second."""
    sources = ["-i", camera_clip(seconds=SEGMENTS), "-f", "lavfi", "-i", f"sine=d={SEGMENTS}"]
    keys = ["-g", RATE, "-sc_threshold", 0]
    return ffmpeg("broadcast.mp4", *sources, "-c:v", "libx264", "-preset", "veryfast", *keys)


class Hls:
    """Lists the first `count` segments, each a second long, and ends the list if `is_finished`."""

    path = "/list.m3u8"

    def __init__(self, count, is_finished=False):
        need("hlsdemux2")
        self.count, self.is_finished, self.polls = count, is_finished, 0
        written = ["-c", "copy", "-f", "mpegts", "-mpegts_flags", "pat_pmt_at_frames"]
        stream = ffmpeg("broadcast.ts", "-i", clip(), *written).read_bytes()
        # Video packets that state random access, each after its two tables.
        keys = [at - 2 * 188 for at in range(0, len(stream), 188) if self._is_key(stream[at:][:6])]
        assert len(keys) == SEGMENTS
        self._segments = [stream[a:b] for a, b in itertools.pairwise([*keys, None])]

    @staticmethod
    def _is_key(head):
        return head[1:3] == b"\x41\x00" and head[3] & 0x20 and head[4] and head[5] & 0x40

    def get(self, path):
        if path != self.path:
            return self._segments[int(path[1:-3])]
        self.polls += 1
        entries = "".join(f"#EXTINF:1,\n{number}.ts\n" for number in range(self.count))
        end = "#EXT-X-ENDLIST\n" * self.is_finished
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{entries}{end}".encode()


class Dash:
    """Its segments become available one each second, from the first request."""

    path = "/list.mpd"

    def __init__(self, is_finished):
        need("dashdemux2")
        written = ["-an", "-c", "copy", "-movflags", "frag_keyframe+empty_moov+default_base_moof"]
        stream = ffmpeg("fragments.mp4", "-i", clip(), *written).read_bytes()
        starts = [found.start() for found in re.finditer(rb"....moof....mfhd", stream, re.S)]
        self._segments = [stream[a:b] for a, b in itertools.pairwise([0, *starts, None])]
        self._is_finished, self._began = is_finished, None

    def get(self, path):
        if path != self.path:
            return b"".join(self._segments[int(path[1:-4]) :][:1])
        self._began = self._began or datetime.datetime.fromtimestamp(
            int(time.time()) - 1, datetime.timezone.utc
        )
        kind = (
            f'type="static" mediaPresentationDuration="PT{SEGMENTS}S"'
            if self._is_finished
            else f'type="dynamic" availabilityStartTime="{self._began:%Y-%m-%dT%H:%M:%SZ}" '
            'suggestedPresentationDelay="PT60S" minimumUpdatePeriod="PT60S"'
        )
        return f"""<?xml version="1.0"?>
            <MPD xmlns="urn:mpeg:dash:schema:mpd:2011" minBufferTime="PT1S" {kind}
              profiles="urn:mpeg:dash:profile:isoff-live:2011"><Period id="0" start="PT0S">
            <AdaptationSet contentType="video" mimeType="video/mp4">
            <Representation id="0" codecs="avc1.64000d" bandwidth="300000" width="320" height="240">
            <SegmentTemplate duration="1" initialization="0.m4s" media="$Number$.m4s"/>
            </Representation></AdaptationSet></Period></MPD>""".encode()


@contextlib.contextmanager
def serve(playlist):
    def respond(handler):
        body = playlist.get(handler.path)
        handler.send_response(200 if body else 404)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    with http_server(respond) as address:
        yield f"http://{address}{playlist.path}"


def numbers_in(path):
    raw = path.read_bytes()
    lumas = [raw[at : at + LUMA] for at in range(0, len(raw), LUMA * 3 // 2)]
    return numbers_of(lumas, reference())


def assert_all_given(numbers, stats, count):
    """A machine that stands still for a second drops frames, and says so."""
    assert (np.diff(numbers) > 0).all()
    assert len(numbers) + stats["drops"] == count
    assert stats["drops"] < count / 3


@pytest.mark.parametrize("live", ["auto", "yes"])
def test_live_hls_gives_every_frame_at_its_rate(device, live, tmp_path):
    class Growing(Hls):
        def get(self, path):
            # Nothing new comes for longer than `stall-timeout`, as between any two segments.
            if path == "/2.ts" and self.polls >= 2:
                self.grows_at = self.polls + 2
            if self.polls >= getattr(self, "grows_at", np.inf):
                self.count, self.is_finished = SEGMENTS, True
            return super().get(path)

    download = "cudadownload !" if device == "cuda" else ""
    with serve(Growing(3)) as uri:
        result = launch(
            f"dlpackurisrc uri={uri} live={live} retries=0 stall-timeout=0.3 device={device} "
            f"! {download} video/x-raw ! tee name=both ! filesink location={tmp_path / 'frames'} "
            "async=false both. ! dlpackjson ! fdsink async=false"
        ).check()

    (stats,) = result.messages("dlpack-stats")
    assert stats["live"] and result.warnings == []
    assert_all_given(numbers_in(tmp_path / "frames"), stats, FRAMES)
    intervals = np.diff([line["pts_ns"] for line in result.lines if "pts_ns" in line])
    assert np.median(intervals) == pytest.approx(1e9 / RATE, rel=0.01)


def test_a_playlist_that_stands_still_is_an_outage_and_repeats_no_frame(tmp_path):
    playlist = Hls(1)
    with (
        serve(playlist) as uri,
        gstdlpack.Pipeline(
            f"dlpackurisrc name=camera uri={uri} stall-timeout=0.2 device=cpu "
            f"! filesink location={tmp_path / 'frames'}"
        ) as pipeline,
    ):
        wait_for(lambda: pipeline.stats("camera")["reconnections"], "a reconnection", timeout=20)
        playlist.count, playlist.is_finished = 2, True
        wait_for(lambda: pipeline.stats("camera")["state"] == "ended", "the end")
        stats = pipeline.stats("camera")
        assert any("no new video" in warning for warning in pipeline.warnings)

    numbers = numbers_in(tmp_path / "frames")
    assert_all_given(numbers, stats, 2 * RATE)


def test_live_dash_gives_every_frame(tmp_path):
    with serve(Dash(is_finished=False)) as uri:
        result = launch(
            f"dlpackurisrc uri={uri} retries=0 stall-timeout=3 device=cpu "
            f"! identity eos-after={2 * RATE + 1} ! filesink location={tmp_path / 'frames'}"
        ).check()

    (stats,) = result.messages("dlpack-stats")
    numbers = numbers_in(tmp_path / "frames")
    assert stats["live"] and result.warnings == []
    assert_all_given(numbers, stats, numbers[-1] + 1)


@pytest.mark.parametrize("kind", ["hls", "dash"])
def test_a_finished_playlist_is_a_file(kind, tmp_path):
    with serve(Hls(SEGMENTS, True) if kind == "hls" else Dash(True)) as uri:
        sink = f"filesink location={tmp_path / 'frames'}"
        result = launch(f"dlpackurisrc uri={uri} device=cpu ! {sink}").check()

    assert not result.messages("dlpack-stats")[0]["live"]
    assert numbers_in(tmp_path / "frames") == list(range(FRAMES))


def reference():
    return ffmpeg("silent.mp4", "-i", clip(), "-an", "-c", "copy")


def read(uri, tmp_path, settings=""):
    """The numbers of the frames given, and the errors."""
    sink = f"filesink location={tmp_path / 'frames'} buffer-mode=unbuffered"
    result = launch(f"dlpackurisrc uri={uri} device=cpu {settings} ! {sink}")
    return numbers_in(tmp_path / "frames"), result.errors


class Listed:
    """Any playlist, with `Hls`'s segments and whatever else `files` has."""

    path = "/list.m3u8"

    def __init__(self, names, head="", files=()):
        segments = Hls(SEGMENTS)
        self.files = {f"/{n}.ts": segments.get(f"/{n}.ts") for n in range(SEGMENTS)} | dict(files)
        entries = "".join(f"#EXTINF:1,\n{name}\n" for name in names)
        text = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{head}{entries}#EXT-X-ENDLIST\n"
        self.files[self.path] = text.encode()

    def get(self, path):
        return self.files.get(path, b"")

    def save(self, folder):
        folder.mkdir()
        for name, body in self.files.items():
            (folder / name[1:]).write_bytes(body)
        return folder / self.path[1:]


ALL = [f"{number}.ts" for number in range(SEGMENTS)]


def test_a_part_of_finished_hls(tmp_path):
    with serve(Listed(ALL)) as uri:
        assert read(uri, tmp_path, "start=1.2 end=2.4") == (list(range(30, 60)), [])


def test_any_frame_of_finished_hls(device, tmp_path):
    picked = [70, 3, 99]
    expected = gstdlpack.Video(reference(), device=device)[picked].numpy()
    with serve(Listed(ALL)) as uri:
        for source in (uri, Listed(ALL).save(tmp_path / "what? #1")):
            video = gstdlpack.Video(source, device=device)

            assert len(video) == FRAMES
            np.testing.assert_array_equal(video[picked].numpy(), expected)


def test_of_variants_the_largest_is_read(tmp_path):
    small = ffmpeg("small.ts", "-i", clip(), "-an", "-t", 1, "-s", "160x120", "-c:v", "libx264")
    playlist = Listed(ALL, files={"/small.ts": small.read_bytes()})
    playlist.files |= {
        "/large": playlist.get(playlist.path),
        "/small": Listed(["small.ts"]).get(playlist.path),
        playlist.path: b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nsmall\n"
        b"#EXT-X-STREAM-INF:BANDWIDTH=2\nlarge\n",
    }
    with serve(playlist) as uri:
        assert read(uri, tmp_path) == (list(range(FRAMES)), [])


def test_one_segment_can_share_a_decoder(tmp_path):
    with serve(Listed(ALL[:1])) as uri:
        assert read(uri, tmp_path, "keyframes-only=true share-decoder=true") == ([0], [])


@pytest.mark.parametrize("lost", [0, 2, 3])
@pytest.mark.parametrize("kind", [Hls, Dash])
def test_a_missing_segment_is_a_failure(kind, lost, tmp_path):
    class Holed(kind):
        def get(self, path):
            return b"" if path in (f"/{lost}.ts", f"/{lost + 1}.m4s") else super().get(path)

    with serve(Holed(SEGMENTS, True) if kind is Hls else Holed(True)) as uri:
        numbers, errors = read(uri, tmp_path)

    assert len(errors) == 1
    assert kind is Dash or numbers == [n for n in range(FRAMES) if n // RATE != lost]


@pytest.mark.parametrize("cut", [1, 3])
@pytest.mark.parametrize("kind", [Hls, Dash])
def test_a_segment_that_is_cut_short_is_a_failure(kind, cut):
    class Cut(kind):
        def get(self, path):
            body = super().get(path)
            return body[: len(body) // 4 | 1] if path in (f"/{cut}.ts", f"/{cut + 1}.m4s") else body

    with serve(Cut(SEGMENTS, True) if kind is Hls else Cut(True)) as uri:
        assert launch(f"dlpackurisrc uri={uri} device=cpu stall-timeout=0.1 ! fakesink").errors


@pytest.mark.parametrize("layout", ["encrypted", "fragments in one file"])
def test_hls_as_ffmpeg_writes_it(layout, tmp_path):
    program = shutil.which("ffmpeg") or pytest.skip("ffmpeg is not installed")
    options = {
        "encrypted": ["-hls_enc", "1"],
        "fragments in one file": ["-hls_segment_type", "fmp4", "-hls_flags", "single_file"],
    }[layout]
    written = ["-c", "copy", "-hls_time", "1", "-hls_list_size", "0", *options, "list.m3u8"]
    subprocess.run([program, "-v", "error", "-i", clip(), *written], cwd=tmp_path, check=True)
    playlist = Listed([])
    playlist.files = {f"/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}

    assert read(tmp_path / "list.m3u8", tmp_path) == (list(range(FRAMES)), [])
    if layout == "encrypted":
        with serve(playlist) as uri:
            assert read(uri, tmp_path) == (list(range(FRAMES)), [])


def test_dash_that_downstream_ends_early_is_no_failure():
    with serve(Dash(True)) as uri:
        launch(f"dlpackurisrc uri={uri} device=cpu ! fakesink num-buffers=5").check()


def test_a_playlist_that_names_itself_is_refused(tmp_path):
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlist.m3u8\n")
    reader = gstdlpack.open(tmp_path / "list.m3u8", device="cpu")
    with reader, pytest.raises(gstdlpack.SourceError, match="further playlists"):
        reader.pull(5)


def test_a_playlist_reaches_only_what_is_beside_it(tmp_path):
    outside = tmp_path / "outside.ts"
    outside.write_bytes(Hls(SEGMENTS).get("/1.ts"))
    names = [f"file://{outside}", f"concat:{outside}"]
    with serve(Listed(["0.ts", *names])) as uri:
        numbers, errors = read(uri, tmp_path)
        assert (numbers, len(errors)) == (list(range(RATE)), 1)

        names += [outside, "../outside.ts", uri.replace("list.m3u8", "1.ts")]
        path = Listed(["0.ts", *names]).save(tmp_path / "local")
        numbers, errors = read(path, tmp_path)
        assert (numbers, len(errors)) == (list(range(RATE)), 1)

    with pytest.raises(gstdlpack.Error, match="it is a playlist"):
        gstdlpack.Video(path.rename(path.with_name("upload.mp4")), device="cpu")


@pytest.mark.parametrize("kind", ["live", "dash"])
def test_a_part_of_other_playlists_is_refused(kind):
    with serve(Hls(SEGMENTS) if kind == "live" else Dash(True)) as uri:
        (error,) = launch(f"dlpackurisrc uri={uri} start=1 device=cpu ! fakesink").errors
        assert "`start` is for files" in error
        with pytest.raises(gstdlpack.Error, match="a live playlist or DASH"):
            gstdlpack.Video(uri, device="cpu")
