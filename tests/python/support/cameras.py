# Cameras on loopback: a real RTSP server that loops clips, and an HTTP server of Motion JPEG.
# SPDX-License-Identifier: LGPL-2.1-or-later

import base64
import contextlib
import http.server
import json
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from support.media import ffmpeg

HOST = "127.0.0.1"
_OTHER_LISTENERS = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")


def camera_clip(size="320x240", rate=25, seconds=2, key_interval=10, codec="libx264"):
    """A clip for `Server`. It has no B-frames, which the server would mistime."""
    source = ["-f", "lavfi", "-i", f"testsrc2=size={size}:rate={rate}:duration={seconds}"]
    encoding = ["-c:v", codec, "-pix_fmt", "yuv420p", "-preset", "veryfast", "-bf", 0]
    keys = ["-g", key_interval, "-sc_threshold", 0]
    if codec == "libx265":
        keys += ["-x265-params", "log-level=none:open-gop=0:scenecut=0"]
    return ffmpeg("camera.mp4", *source, *encoding, *keys)


def wait_for(condition, what, timeout=60):
    """Returns the first true result of `condition()`. The limit only keeps a test from hanging."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return result


def reserve_port():
    """A socket that holds a TCP port and refuses connections. A server can still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return holder


def _find_udp_pair():
    while True:
        with (
            socket.socket(type=socket.SOCK_DGRAM) as first,
            socket.socket(type=socket.SOCK_DGRAM) as second,
            contextlib.suppress(OSError),
        ):
            first.bind((HOST, 0))
            port = first.getsockname()[1]
            second.bind((HOST, port ^ 1))
            return port & ~1, port | 1


class Server:
    """MediaMTX, with a path for each of `clips` (a dict of MP4 files) and any number of readers.

    `with` starts it, unless `running` is false. Its address stays the same, and its own, while it
    is stopped. `login` is a user name and a password that readers must give.
    """

    def __init__(self, clips, *, udp=False, login=None, running=True):
        self._program = shutil.which("mediamtx") or pytest.skip("mediamtx is not installed")
        self._clips, self._udp, self._login, self._running = clips, udp, login, running
        self._holder = reserve_port()
        self._folder = tempfile.TemporaryDirectory(prefix="cameras-")
        self._log = Path(self._folder.name, "log")
        self._process = None
        self.port = self._holder.getsockname()[1]

    def __enter__(self):
        if self._running:
            self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._holder.close()
        self._folder.cleanup()

    def uri(self, path, login=None):
        return f"rtsp://{f'{login}@' if login else ''}{HOST}:{self.port}/{path}"

    @property
    def log(self):
        """What it has printed since it was last started."""
        return self._log.read_text()

    def start(self):
        settings = Path(self._folder.name, "mediamtx.yml")
        settings.write_text(json.dumps(self._settings()))
        with open(self._log, "w") as log:
            self._process = subprocess.Popen(
                [self._program, settings], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def is_ready():
            assert self._process.poll() is None, self.log
            log = self.log
            return "listener opened" in log and log.count("is available") >= len(self._clips)

        try:
            wait_for(is_ready, "mediamtx to start")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        """As when the camera restarts: connections are closed, and new ones refused."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def freeze(self):
        """As when the camera hangs: connections are accepted and stay open, and nothing is sent."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _settings(self):
        user, password = self._login or ("any", "")
        settings = {
            **dict.fromkeys(_OTHER_LISTENERS, False),
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["udp", "tcp"] if self._udp else ["tcp"],
            "writeQueueSize": 4096,
            "authInternalUsers": [
                {"user": user, "pass": password, "permissions": [{"action": "read"}]}
            ],
            "paths": {
                path: {"alwaysAvailable": True, "alwaysAvailableFile": str(clip)}
                for path, clip in self._clips.items()
            },
        }
        if self._udp:
            rtp, rtcp = _find_udp_pair()
            settings |= {"rtpAddress": f"{HOST}:{rtp}", "rtcpAddress": f"{HOST}:{rtcp}"}
        return settings


@contextlib.contextmanager
def http_server(respond, login=None):
    """Yields the address of a server that calls `respond(handler)` for each authorised GET."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            expected = login and f"Basic {base64.b64encode(login.encode()).decode()}"
            if expected and self.headers["Authorization"] != expected:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.end_headers()
                return
            with contextlib.suppress(ConnectionError):
                respond(self)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def send_motion_jpeg(handler, pictures, interval=0.04):
    """Answers as an HTTP camera does, with each of `pictures` (bytes), and hangs up."""
    handler.send_response(200)
    handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    handler.end_headers()
    for picture in pictures:
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
        handler.wfile.write(head.encode() + picture + b"\r\n")
        time.sleep(interval)
