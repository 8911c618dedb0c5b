# dlpackurisrc on RTSP servers with their own ways, and on a network that loses packets.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import re
import socket
import socketserver
import threading

import numpy as np
import pytest

from support.cameras import HOST, Server, camera_clip
from support.launch import launch
from support.videos import numbers_of

PATH, QUERY = "cam/realmonitor", "?channel=1&subtype=0"
WIDTH, HEIGHT, CLIP_FRAMES = 320, 240, 50


@pytest.fixture(scope="module")
def server():
    with Server({PATH: camera_clip()}, udp=True) as running:
        yield running


@contextlib.contextmanager
def relay(server, request=bytes, answer=bytes, loses=lambda packet: False):
    """Yields the URI of `server`'s camera, behind functions that edit or lose what passes."""

    def pass_requests(client, camera):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                camera.sendall(request(data))
            camera.shutdown(socket.SHUT_RDWR)

    def read_message(stream):
        head = stream.read(4)
        if head.startswith(b"$"):
            packet = stream.read(int.from_bytes(head[2:], "big"))
            return b"" if head[1] == 0 and loses(packet) else head + packet
        while not head.endswith(b"\r\n\r\n"):
            line = stream.readline()
            if not line:
                raise ConnectionError
            head += line
        length = re.search(rb"Content-Length: (\d+)", head)
        message = answer(head + stream.read(int(length[1]) if length else 0))
        head, _, body = message.partition(b"\r\n\r\n")
        return re.sub(rb"(?<=Content-Length: )\d+", b"%d" % len(body), head) + b"\r\n\r\n" + body

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                socket.create_connection((HOST, server.port)) as camera,
                camera.makefile("rb") as stream,
                contextlib.suppress(OSError),
            ):
                pair = (self.request, camera)
                threading.Thread(target=pass_requests, args=pair, daemon=True).start()
                while True:
                    self.request.sendall(read_message(stream))

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"rtsp://{HOST}:{front.server_address[1]}/{PATH}"
        finally:
            front.shutdown()


def assert_plays(uri, settings=""):
    result = launch(
        f"dlpackurisrc uri={uri} {settings} retries=0 stall-timeout=30 device=cpu "
        "! identity eos-after=3 ! dlpackjson ! fdsink"
    ).check()
    assert [line["stream"] for line in result.lines] == [uri] * 2
    assert result.warnings == []


@pytest.mark.parametrize("settings", ["", "transport=udp", "live=no"])
def test_an_address_with_a_query_plays(server, settings):
    assert_plays(server.uri(PATH + QUERY), settings)


def test_a_server_that_wants_its_control_url_resolved_plays(server):
    def request(data):
        resolved = re.sub(rb"^(SETUP \S+)/cam/trackID", rb"\1/%s/trackID" % PATH.encode(), data)
        return (
            data.replace(b"realmonitor", b"wrong") if re.match(rb"SETUP \S+\?", data) else resolved
        )

    with relay(server, request) as uri:
        assert_plays(uri + QUERY)


def test_a_server_that_states_a_whole_control_url_plays(server):
    setups = []

    def request(data):
        setups.extend(re.findall(rb"^SETUP (\S+)", data))
        return data

    def answer(message):
        return message.replace(b"a=control:trackID", f"a=control:{uri}/trackID".encode())

    with relay(server, request, answer) as uri:
        assert_plays(uri + QUERY)
    assert setups == [f"{uri}/trackID=0".encode()]


def test_frames_that_a_lost_packet_damages_are_dropped_and_counted(server, device, tmp_path):
    packets = iter(range(10**9))
    download = "cudadownload !" if device == "cuda" else ""
    with relay(server, loses=lambda packet: next(packets) in (45, 110)) as uri:
        result = launch(
            f"dlpackurisrc uri={uri} stall-timeout=30 device={device} ! {download} video/x-raw "
            f"! identity eos-after=41 ! filesink location={tmp_path / 'frames'}"
        ).check()

    raw, size = (tmp_path / "frames").read_bytes(), WIDTH * HEIGHT
    lumas = [raw[at : at + size] for at in range(0, len(raw), size * 3 // 2)]
    missing = (np.diff(numbers_of(lumas, camera_clip())) - 1) % CLIP_FRAMES
    (stats,) = result.messages("dlpack-stats")
    # A frame that is lost whole never arrives to be counted.
    assert missing.sum() > 0
    assert stats["drops"] >= missing.sum() - 2
