# SPDX-License-Identifier: LGPL-2.1-or-later
"""--metrics: figures of each stream for Prometheus, and a health check."""

from __future__ import annotations

import collections
import dataclasses
import json
import socket
import socketserver
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

try:
    import prometheus_client
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
except ModuleNotFoundError:
    # pip brings it with the package, but `meson install` cannot.
    raise ValueError("--metrics needs a package. Run: pip install prometheus-client") from None

from ._inference import Inference
from ._parts import Job

_STATES = ("connecting", "streaming", "reconnecting", "stalled", "ended", "failed")
_COPIES = ("upload", "download", "device", "host")
# In seconds.
_READING_PERIOD, _LONGEST_STALL, _CLIENT_TIMEOUT = 1, 30, 10
_READINGS_IN_RATE = 6
# Each name, with its labels after `stream` and its meaning. A counter's ends in _total.
_OF_STREAMS = {
    "frames_total": ([], "Frames that have been processed"),
    "frames_per_second": ([], "Frames processed in each of the last five seconds"),
    "dropped_frames_total": ([], "Frames that were dropped as late or damaged"),
    "reconnections_total": ([], "Attempts to connect after the first"),
    "up": ([], "1 while the source gives frames"),
    "state": (["state"], "1 for the state that the source is in"),
    "latency_median_seconds": (["model"], "The time that recent frames spent in a model"),
    "latency_p99_seconds": (["model"], "The 99th percentile of that time"),
    "copies_total": (["kind"], "Copies of frames and tensors"),
    "copied_bytes_total": (["kind"], "The bytes of those copies"),
}
_OF_RUN = {
    "broker_connected": "1 while the broker is connected",
    "broker_queued_messages": "Messages that the broker has not acknowledged yet",
    "broker_delivered_messages_total": "Messages that it has acknowledged",
    "broker_lost_messages_total": "Messages that were dropped from a full queue, or refused",
    "unsaved_snapshots_total": "Snapshots that could not be saved",
    "config_reloads_total": "Reloads of the configuration that were accepted",
    "config_last_reload_successful": "0 if the last reload was refused",
}


@dataclasses.dataclass(frozen=True)
class _Reading:
    state: str
    frames: int
    rate: float
    stats: Mapping[str, Mapping[str, Any]]
    """By element."""

    def _sum(self, field: str) -> int:
        return sum(each.get(field, 0) for each in self.stats.values())

    def list_samples(self) -> Iterator[tuple[str, list[str], float]]:
        yield "frames_total", [], self.frames
        yield "frames_per_second", [], self.rate
        yield "dropped_frames_total", [], self._sum("drops")
        yield "reconnections_total", [], self._sum("reconnections")
        yield "up", [], self.state == "streaming"
        for state in _STATES:
            yield "state", [state], self.state == state
        models = (each for name, each in self.stats.items() if name.startswith("dlpackinfer"))
        for number, model in enumerate(models, 1):
            yield "latency_median_seconds", [str(number)], model["latency-p50-ns"] / 1e9
            yield "latency_p99_seconds", [str(number)], model["latency-p99-ns"] / 1e9
        for kind in _COPIES:
            yield "copies_total", [kind], self._sum(f"{kind}-copies")
            yield "copied_bytes_total", [kind], self._sum(f"{kind}-bytes")


def _make_family(name: str, meaning: str, labels: list[str]) -> Any:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"gst_dlpack_{name}", meaning, labels=labels)


class Metrics:
    """The run's thread takes the readings, and replaces them whole. The server's only read them."""

    def __init__(self, host: str, port: int) -> None:
        self._streams: Mapping[str, _Reading] = {}
        self._run: Mapping[str, float] = {}
        self._counts: dict[str, collections.deque[tuple[float, int]]] = {}
        self._read_at: float | None = None
        registry = prometheus_client.CollectorRegistry()
        registry.register(self)
        prometheus_client.ProcessCollector(registry=registry)
        try:
            self._server = _make_server(host, port, registry, self)
        except OSError as error:
            raise ValueError(
                f"Cannot serve metrics on port {port} of '{host}': {error.strerror}."
                " Give --metrics another address."
            ) from None
        shown = f"[{host}]" if ":" in host else host
        self.address = f"http://{shown}:{self._server.server_address[1]}/metrics"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def is_due(self) -> bool:
        return self._read_at is None or time.monotonic() - self._read_at >= _READING_PERIOD

    def read(self, inference: Inference, jobs: Iterable[Job], run: Mapping[str, float]) -> None:
        now, streams = time.monotonic(), dict(self._streams)
        for job in jobs:
            if not (stats := inference.read_stats(job)):
                continue
            name = job.input.name
            counts = self._counts.setdefault(name, collections.deque(maxlen=_READINGS_IN_RATE))
            counts.append((now, job.frames))
            rate = (job.frames - counts[0][1]) / max(now - counts[0][0], 1e-3)
            state = "stalled" if job.is_stalled else stats["source"]["state"]
            streams[name] = _Reading(state, job.frames, rate, stats)
        self._streams, self._run, self._read_at = streams, run, now

    def finish(self, job: Job) -> None:
        """A camera that has failed stays, so that an alert can name it."""
        name = job.input.name
        last = self._streams.get(name)
        if job.error and not job.input.is_file:
            failed = _Reading("failed", job.frames, 0, last.stats if last else {})
            self._streams = {**self._streams, name: failed}
            self._counts.pop(name, None)
        else:
            self.forget(name)

    def forget(self, name: str) -> None:
        self._counts.pop(name, None)
        self._streams = {other: each for other, each in self._streams.items() if other != name}

    def collect(self) -> Iterator[Metric]:
        families = {
            name: _make_family(name, meaning, ["stream", *labels])
            for name, (labels, meaning) in _OF_STREAMS.items()
        }
        for stream, reading in self._streams.items():
            for name, labels, value in reading.list_samples():
                families[name].add_metric([stream, *labels], value)
        yield from families.values()
        for name, value in self._run.items():
            family = _make_family(name, _OF_RUN[name], [])
            family.add_metric([], value)
            yield family

    def check_health(self) -> dict[str, object]:
        """A restart would mend neither one camera nor the broker, so they do not count."""
        streams, read_at = self._streams, self._read_at
        down = [name for name, each in streams.items() if each.state not in ("streaming", "ended")]
        if read_at is None or time.monotonic() - read_at > _LONGEST_STALL:
            status = "starting" if read_at is None else "stalled"
        else:
            status = "down" if down and len(down) == len(streams) else "ok"
        return {"status": status, "sources": len(streams), "down": down}


def _make_server(
    host: str, port: int, figures: prometheus_client.CollectorRegistry, metrics: Metrics
) -> socketserver.TCPServer:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]

    class Handler(prometheus_client.MetricsHandler):
        registry, timeout = figures, _CLIENT_TIMEOUT

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in ("/", "/metrics"):
                super().do_GET()
            elif path == "/health":
                health = metrics.check_health()
                self.send_response(200 if health["status"] == "ok" else 503)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(health).encode() + b"\n")
            else:
                self.send_error(404, explain="There are /metrics and /health")

    class Server(socketserver.ThreadingTCPServer):
        address_family, allow_reuse_address, daemon_threads = family, True, True

        def handle_error(self, *client: object) -> None:
            """A client that hangs up is no news."""

    return Server(address, Handler)  # type: ignore[arg-type]
