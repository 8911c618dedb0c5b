# What may be secret in a source's address reaches no name, line, message, graph or log of ours.
# SPDX-License-Identifier: LGPL-2.1-or-later

import random
import string
import urllib.parse

import pytest

import gstdlpack
from gstdlpack import _native
from support.cameras import Server, camera_clip, http_server
from support.launch import launch
from support.media import ffmpeg

SECRET = "s3cret"


def name_of(uri):
    """Nothing is opened for this."""
    source = _native.Pipeline.parse("dlpackurisrc name=source").bin().child("source")
    source.set("uri", uri)
    assert source.get("uri") == source.get("stream-name")
    return source.get("stream-name")


NAMES = {
    "rtsp://me:s3cret@door/live": "rtsp://door/live",
    "rtsp://s3cret@door:554/live": "rtsp://door:554/live",
    "rtsp://me:s3/cret@door/live": "rtsp://door/live",
    "rtsp://me:s3?cr#et@door/live": "rtsp://door/live",
    "rtsp://me@work.example:s3@cret@[::1]:554/live": "rtsp://[::1]:554/live",
    "rtsp://me:12/s3cret@10.0.0.5/live": "rtsp://10.0.0.5/live",
    "rtsp://me:12/s3cret@door/live": "rtsp://***@door/live",
    "rtsp://me:s3@cr/et@door/live": "rtsp://***@door/live",
    "rtsp://me:s3cret%40door/live": "rtsp://***",
    "rtsp://door/cam?channel=1&subtype=0": "rtsp://door/cam?channel=1&subtype=0",
    "rtsp://door/cam?channel=123456&pin=12": "rtsp://door/cam?channel=***&pin=***",
    "rtsp://door/cam?jwt=s3.cr-et&p=s3cret&Channel=2": "rtsp://door/cam?jwt=***&***&Channel=2",
    "rtsp://door/cam?pwd=ab&s3cret=x&token=y": "rtsp://door/cam?pwd=***&***&token=***",
    "rtsp://door:554/cam?p=s3@cret&channel=2": "rtsp://door:554/cam?p=***&channel=2",
    "http://door/cam?s3cret&czNjcmV0MQ==": "http://door/cam?***&***",
    "http://door/cam?channel=1#s3cret": "http://door/cam?channel=1#***",
    "http://door/cam#token=s3cret": "http://door/cam#***",
    "srt://door:9000?streamid=#!::r=door,u=me,s=s3cret": "srt://door:9000?streamid=***",
    "srt://door:9000?streamid=read:door:me:s3cret": "srt://door:9000?streamid=***",
    "rtsp://door/user=me&password=s3/cret&channel=1&stream=0.sdp": (
        "rtsp://door/user=***&password=***&channel=1&stream=0.sdp"
    ),
    "rtsp://door/user=me_password=s3cret_channel=1_stream=0.sdp?real_stream": (
        "rtsp://door/user=***_channel=1_stream=0.sdp?***"
    ),
    "http://door/live;session=s3cret": "http://door/live;session=***",
    "https://door/exp=1~hmac=s3cret/index.m3u8?p=x": "https://door/exp=***/index.m3u8?***",
    "http://door/rtsp://me:s3cret@yard/live": "http://***@yard/live",
    "rtmp://door/live/s3cret": "rtmp://door/live/***",
    "rtmp://door/yard": "rtmp://door/yard",
    "https://door/@me/clip@2x.mp4": "https://door/@me/clip@2x.mp4",
    "http://10.0.0.5:8080/clip@2x.mp4": "http://10.0.0.5:8080/clip@2x.mp4",
    "v4l2:///dev/video0": "v4l2:///dev/video0",
    "rtsp:/me:s3cret@door/live": "rtsp:/door/live",
    "rtsp//me:s3cret@door/live": "rtsp//door/live",
    "rtsp;//me:s3cret@door/live": "rtsp;//door/live",
    "rtsp:me:s3cret@door/live": "door/live",
    ' "rtsp://me:s3cret@door:554"': ' "rtsp://door:554"',
    "rtsp%3A%2F%2Fme%3As3cret%40door": "rtsp%3A%2F%2F***",
    "me:s3/cret@door/live": "door/live",
    "door/live?jwt=s3cret": "door/live?jwt=***",
    "10.0.0.5:554/live?s3cret": "10.0.0.5:554/live?***",
    "rtsp/12:30@door.mp4": "rtsp/12:30@door.mp4",
    "clips/who?.mp4": "clips/who?.mp4",
    "/clips/day=1/me@home.mp4": "/clips/day=1/me@home.mp4",
}


@pytest.mark.parametrize("typed", NAMES)
def test_a_name_shows_only_what_is_harmless(typed):
    assert name_of(typed) == NAMES[typed]


def test_no_part_of_any_password_is_shown():
    chance = random.Random(1)
    parts = ["Q", "Z", "7", "77", "é", *string.punctuation, *"//@@?#: "]
    for _ in range(1500):
        password = "".join(chance.choices(parts, k=chance.randint(1, 8)))
        host = chance.choice(["door", "door.example:554", "10.0.0.5", "[::1]:554"])
        name = name_of(f"rtsp://Quinn:{password}@{host}/live?p={password}")
        assert not set(name) & set("QZ7é"), (password, name)


def test_a_file_keeps_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("12:30@door.mp4", "clip?take=2.mp4"):
        (tmp_path / name).touch()
        for location in (name, f"file://{tmp_path}/{name}"):
            assert name_of(location) == location


def watch(uri, folder):
    """Runs it with every way out open, and fails if the secret takes one."""
    result = launch(
        [
            *("dlpackurisrc", f"uri={uri}", "device=cpu", "retries=0"),
            *["!", "identity", "eos-after=3", "!", "dlpackjson", "!", "fdsink", "-v", "-t"],
        ],
        env={"GST_DEBUG": "dlpack*:9", "GST_DEBUG_DUMP_DOT_DIR": str(folder)},
    )
    graphs = [path.read_text() for path in folder.glob("*.dot")]
    assert graphs
    for text in (result.log, result.stderr, result.output.decode(), *graphs):
        assert SECRET not in text
    return result


def test_a_camera_s_query_is_hidden(tmp_path):
    with Server({}, running=False) as absent:
        (error,) = watch(absent.uri(f"cam?jwt={SECRET}&channel=1"), tmp_path).errors
        assert absent.uri("cam?jwt=***&channel=1") in error


@pytest.mark.parametrize("password", [f"12/{SECRET}", f"a@b/{SECRET}#?"])
def test_a_password_with_a_slash_opens_the_camera(password, tmp_path):
    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(ffmpeg("camera.mkv", "-i", camera_clip(), "-c", "copy").read_bytes())

    with http_server(respond, login=f"me:{password}") as address:
        # Where the password is misread, no other host is to be asked.
        uri = f"http://me:{password}@{address}/clip?p={SECRET}"
        assert name_of(uri) == f"http://{address}/clip?p=***"
        assert watch(uri, tmp_path).check().lines[0]["stream"] == name_of(uri)


def test_the_advice_on_a_wrong_password_keeps_its_example():
    with (
        http_server(lambda handler: None, login="me:right") as address,
        pytest.raises(gstdlpack.PipelineError) as refusal,
    ):
        list(gstdlpack.Pipeline(f"dlpackurisrc uri=http://me:{SECRET}@{address}/clip ! appsink"))
    assert "as in user:password@host/path." in str(refusal.value)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("query", ["p", "channel=1&unusual"])
def test_a_server_s_answer_is_quoted_without_secrets(query, tmp_path):
    def respond(handler):
        if handler.path.startswith("/clip"):
            handler.send_response(302)
            handler.send_header("Location", f"/moved/{SECRET}?key={SECRET}")
        else:
            handler.send_response(500, f"No {urllib.parse.quote(f'a+{SECRET}')} or a+{SECRET}")
        handler.send_header("Content-Length", "0")
        handler.end_headers()

    with http_server(respond) as address:
        assert watch(f"http://{address}/clip?{query}=a+{SECRET}", tmp_path).errors


@pytest.mark.parametrize("segment", ["there", "missing"])
def test_a_playlist_s_segments_keep_their_secrets(segment, tmp_path):
    files = {
        "/list.m3u8": b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n"
        + f"{segment}.ts?key={SECRET}\n#EXT-X-ENDLIST\n".encode(),
        "/there.ts": ffmpeg("camera.ts", "-i", camera_clip(), "-c", "copy").read_bytes(),
    }

    def respond(handler):
        body = files.get(handler.path.partition("?")[0], b"")
        handler.send_response(200 if body else 404)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    with http_server(respond, login=f"me:{SECRET}") as address:
        result = watch(f"http://me:{SECRET}@{address}/list.m3u8?jwt={SECRET}", tmp_path)
    assert (len(result.lines), len(result.errors)) == ((2, 0) if segment == "there" else (0, 1))
