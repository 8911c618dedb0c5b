# Brokers on loopback: a real Mosquitto, and librdkafka's own mock of a Kafka cluster.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import ctypes
import getpass
import json
import os
import shutil
import signal
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from pathlib import Path
from urllib.parse import quote

import pytest

from support.cameras import HOST, reserve_port, wait_for

_PROBE = "test-probe"


def _find(program):
    """The broker is in sbin, which few have on their path."""
    folders = os.get_exec_path()
    path = os.pathsep.join([*folders, *(str(Path(each).parent / "sbin") for each in folders)])
    return shutil.which(program, path=path) or pytest.skip(f"{program} is not installed")


def make_certificate(folder, name="broker", address=HOST, password=None):
    """A certificate that signs itself, and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-days", "2"]
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{address}"]
    lock = ["-passout", f"pass:{password}"] if password else ["-nodes"]
    command = [_find("openssl"), "req", *kind, *names, *lock, "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def _uri(scheme, login, port, topic, query):
    user = ":".join(quote(each, safe="") for each in login) + "@" if login else ""
    pairs = [f"{key.replace('_', '-')}={value}" for key, value in query.items() if value]
    return f"{scheme}://{user}{HOST}:{port}/{topic}{'?' if pairs else ''}{'&'.join(pairs)}"


class Mosquitto:
    """`with` starts it, unless `running` is false. Its port stays its own while it is stopped.

    `login` is a user and a password. `settings` are further lines for the listener that `uri`
    names; subscribers use another, which is open. With `saves`, sessions outlive a restart.
    """

    def __init__(self, folder, *, login=None, tls=False, settings="", saves=False, running=True):
        self._program, self._running = _find("mosquitto"), running
        self._folder = Path(folder, "mosquitto")
        self._folder.mkdir()
        self._holders = [reserve_port(), reserve_port()]
        self.port, self._open_port = (each.getsockname()[1] for each in self._holders)
        self._login, self._process = login, None
        self.certificate, key = make_certificate(self._folder) if tls else (None, None)
        lines = [f"user {getpass.getuser()}", "per_listener_settings true", "max_queued_messages 0"]
        if saves:
            lines += ["persistence true", f"persistence_location {self._folder}/"]
            lines += ["autosave_interval 1"]
        lines += [f"listener {self._open_port} {HOST}", "allow_anonymous true"]
        lines += [f"listener {self.port} {HOST}", f"allow_anonymous {str(not login).lower()}"]
        if login:
            passwords = self._folder / "passwords"
            subprocess.run([_find("mosquitto_passwd"), "-b", "-c", passwords, *login], check=True)
            lines += [f"password_file {passwords}"]
        if tls:
            lines += [f"certfile {self.certificate}", f"keyfile {key}"]
        (self._folder / "settings").write_text("\n".join([*lines, settings, ""]))

    def __enter__(self):
        if self._running:
            self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        for holder in self._holders:
            holder.close()

    def uri(self, topic, login=None, **query):
        """With its own login and certificate, unless others are given."""
        scheme, query = (
            "mqtts" if self.certificate else "mqtt",
            {"ca_file": self.certificate} | query,
        )
        return _uri(scheme, self._login if login is None else login, self.port, topic, query)

    @property
    def log(self):
        """What it has printed since it was last started."""
        return (self._folder / "log").read_text(errors="replace")

    def start(self):
        with open(self._folder / "log", "w") as log:
            command = [self._program, "-c", self._folder / "settings"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: " running" in self.log or self._process.poll(), "Mosquitto to start")
        assert self._process.poll() is None, self.log

    def stop(self, how=signal.SIGKILL):
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def freeze(self):
        """Connections stay open, and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def subscriber(self, name="reader"):
        """Mosquitto's own client, on every topic. It comes back when the broker does."""
        address = ["-h", HOST, "-p", str(self._open_port)]
        command = [_find("mosquitto_sub"), *address, "-t", "#", "-q", "1", "-c", "-i", name]
        probe = [_find("mosquitto_pub"), *address, "-t", _PROBE, "-m", "{}", "-q", "1", "-r"]
        subprocess.run(probe, check=True)
        with subprocess.Popen([*command, "-F", r"%t\t%p"], stdout=subprocess.PIPE) as process:
            try:
                subscriber = Subscriber(process.stdout)
                wait_for(lambda: subscriber.n_subscriptions, "the subscription")
                yield subscriber
            finally:
                process.kill()
                subscriber.thread.join()


class Subscriber:
    """`messages` has each one's topic and JSON, as they came. `statuses` are from status/#."""

    def __init__(self, output):
        self.messages, self.statuses, self.n_subscriptions = [], [], 0
        self.thread = threading.Thread(target=self._read, args=(output,))
        self.thread.start()

    def _read(self, output):
        for line in output:
            topic, _, payload = line.partition(b"\t")
            if topic == _PROBE.encode():
                self.n_subscriptions += 1
            elif topic.startswith(b"status/"):
                self.statuses.append(payload.decode().strip())
            elif line.endswith(b"\n"):
                self.messages.append((topic.decode(), json.loads(payload)))

    def wait_for(self, count):
        """The messages without repeats, once there are so many."""

        def enough():
            found = len(self.messages) >= count and without_repeats([*self.messages])
            return found if found and len(found) >= count else None

        return wait_for(enough, f"{count} messages")


def without_repeats(messages):
    first = {}
    for topic, message in messages:
        assert first.setdefault((message["run"], message["seq"]), (topic, message))[1] == message
    return [*first.values()]


class _KafkaMessage(ctypes.Structure):
    _fields_ = (
        ("error", ctypes.c_int),
        ("topic", ctypes.c_void_p),
        ("partition", ctypes.c_int32),
        ("payload", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("key", ctypes.c_void_p),
        ("key_size", ctypes.c_size_t),
    )


class _KafkaRelay(socketserver.BaseRequestHandler):
    """Ends TLS and answers SASL PLAIN. Before the login it passes on only ApiVersions."""

    SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE, LOGIN_FAILED = 17, 18, 36, 58

    def handle(self):
        self._is_in = False
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection((HOST, self.server.port)) as broker,
            client.makefile("rb") as requests,
            broker.makefile("rb") as replies,
        ):

            def ask(request):
                self._write(broker, request)
                return self._read(replies)

            while (request := self._read(requests)) and (reply := self._answer(request, ask)):
                self._write(client, reply)

    def _answer(self, request, ask):
        kind, version = struct.unpack_from(">hh", request)
        if kind == self.SASL_HANDSHAKE:
            return request[4:8] + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
        if kind == self.SASL_AUTHENTICATE:
            self._is_in = request.endswith("\0".join(["", *self.server.login]).encode())
            return request[4:8] + struct.pack(">hhi", 0 if self._is_in else self.LOGIN_FAILED, 0, 0)
        if kind != self.API_VERSIONS:
            return self._is_in and ask(request)
        reply = ask(request)
        if any(reply[4:6]):
            return reply
        # From version 3 on, the count has one byte and each entry ends in a count of tags.
        end, tags = (7, b"\0") if version >= 3 else (10, b"")
        added = [(self.SASL_HANDSHAKE, 0, 1), (self.SASL_AUTHENTICATE, 0, 0)]
        entries = b"".join(struct.pack(">hhh", *each) + tags for each in added)
        return reply[: end - 1] + bytes([reply[end - 1] + len(added)]) + entries + reply[end:]

    @staticmethod
    def _read(file):
        return file.read(int.from_bytes(file.read(4), "big"))

    @staticmethod
    def _write(connection, data):
        connection.sendall(len(data).to_bytes(4, "big") + data)


class Kafka:
    """One broker, which speaks Kafka's protocol on a socket and makes topics on first use.

    It keeps only the last few MiB of a partition.
    """

    PARTITIONS = 4

    def __init__(self):
        try:
            self._library = ctypes.CDLL("librdkafka.so.1")
        except OSError:
            pytest.skip("librdkafka is not installed")

    def __enter__(self):
        self._owner = self._client(0, {})
        self._cluster = self._call("mock_cluster_new", self._owner, 1)
        address = ctypes.string_at(self._call("mock_cluster_bootstraps", self._cluster))
        self.port = int(address.rpartition(b":")[2])
        return self

    def __exit__(self, *exception):
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._owner)

    def _call(self, name, *arguments):
        if name.startswith("mock_") and not hasattr(self._library, f"rd_kafka_{name}"):
            pytest.skip(f"this librdkafka is too old to have rd_kafka_{name}")
        function = self._library[f"rd_kafka_{name}"]
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def _client(self, kind, settings):
        conf, none = self._call("conf_new"), (None, ctypes.c_size_t(0))
        for key, value in (settings | {"log_level": "0"}).items():
            self._call("conf_set", conf, key.encode(), value.encode(), *none)
        return self._call("new", kind, conf, *none)

    def control(self, name, *arguments):
        """Calls rd_kafka_mock_NAME."""
        self._call(f"mock_{name}", self._cluster, *arguments)

    def uri(self, topic, **query):
        return _uri("kafka", None, self.port, topic, query)

    def stop(self):
        """Connections are closed, and new ones refused."""
        self.control("broker_set_down", 1)

    def start(self):
        self.control("broker_set_up", 1)

    @contextlib.contextmanager
    def behind_login(self, folder, login):
        """The mock has no TLS and no logins, so a relay adds them. Yields a maker of its URIs."""
        certificate, key = make_certificate(folder)
        with socketserver.ThreadingTCPServer((HOST, 0), _KafkaRelay) as server:
            server.daemon_threads, server.login, server.port = True, login, self.port
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(certificate, key)
            port = server.server_address[1]
            self.control("broker_set_host_port", 1, HOST.encode(), port)
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield lambda topic, login=login, ca_file=certificate: _uri(
                    "kafkas", login, port, topic, {"ca_file": ca_file}
                )
            finally:
                server.shutdown()
                self.control("broker_set_host_port", 1, HOST.encode(), self.port)

    def read(self, topic, count):
        """Each message's key and JSON, once there are so many without repeats."""
        consumer = self._client(1, {"bootstrap.servers": f"{HOST}:{self.port}"})
        handle, queue = (
            self._call("topic_new", consumer, topic.encode(), None),
            self._call("queue_new", consumer),
        )
        messages, beginning = [], ctypes.c_int64(-2)
        for partition in range(self.PARTITIONS):
            self._call("consume_start_queue", handle, partition, beginning, queue)

        def enough():
            while (taken := self._call("consume_queue", queue, 0)).value:
                message = _KafkaMessage.from_address(taken.value)
                if not message.error:
                    key = ctypes.string_at(message.key, message.key_size).decode()
                    payload = ctypes.string_at(message.payload, message.size)
                    messages.append((key, json.loads(payload)))
                self._call("message_destroy", taken)
            return len(without_repeats(messages)) >= count

        try:
            wait_for(enough, f"{count} messages")
        finally:
            for partition in range(self.PARTITIONS):
                self._call("consume_stop", handle, partition)
            self._call("queue_destroy", queue)
            self._call("topic_destroy", handle)
            self._call("destroy", consumer)
        return messages
