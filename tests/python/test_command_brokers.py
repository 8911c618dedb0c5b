# The command's lines in a broker.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import FULL, ROOT, archive, brokers, cameras, media, onnx_models, placeholders, service
from support.archive import video
from support.cameras import wait_for
from support.command import COMMAND, in_a_folder_of_its_own, model, put, run, start  # noqa: F401
from support.launch import launch

slow = pytest.mark.skipif(not FULL, reason="it is slow")


def without_numbers(message):
    return {key: value for key, value in message.items() if key not in ("run", "seq")}


def test_a_broker_gets_the_lines_of_a_file(run, tmp_path):
    words = [put("a.mp4", video(20)), put("b.mp4", video(5)), "--max-open=1"]
    lines = [json.loads(line) for line in run(*words)[1].splitlines()]
    with (
        brokers.Mosquitto(tmp_path, login=("me", "s3cret")) as broker,
        broker.subscriber() as reader,
    ):
        status, text, said = run(*words, "-o", broker.uri("{stream}/boxes.mp4"))
        reader.wait_for(25)
        found = [(topic, without_numbers(message)) for topic, message in reader.messages]
        assert (status, text) == (0, "") and "s3cret" not in said
        assert found == [(f"{line['stream']}/boxes.mp4", line) for line in lines]

        status, _, said = run(*words, "-o", broker.uri("boxes", login=("me", "s3cret2")))
        assert status == 2 and "refuses the login" in said and "s3cret" not in said


def test_a_broker_gets_no_embeddings_of_tracked_objects_unless_asked(run, model, tmp_path):
    graph = onnx_models.Graph(["batch", 3, 8, 8])
    graph.save("colour.onnx", graph("ReduceMean", "image", axes=[2, 3], keepdims=0), ["batch", 3])
    words = [put("a.mp4", video(1)), "-m", "colour.onnx", "--postprocess=embed", "--regions=*"]
    detector = " ".join(f"{name}={value}" for name, value in archive.SETTINGS.items())
    with brokers.Mosquitto(tmp_path) as broker, broker.subscriber() as reader:
        for options in [[], ["--track"], ["--track", "--tracked-embeddings"]]:
            assert run(*words, *options, "-o", broker.uri("lines"))[0] == 0
        launch(
            f"dlpackurisrc uri=a.mp4 device=cpu ! dlpackinfer device=cpu model={model[1]}"
            f" {detector} ! dlpackinfer device=cpu model=colour.onnx postprocess=embed regions=*"
            f" ! dlpacktrack ! dlpackjson ! queue ! dlpackbrokersink uri={broker.uri('lines')}"
        ).check()
        found = ["embedding" in message["objects"][0] for _, message in reader.wait_for(4)]
    assert found == [True, False, True, False]


@slow
@pytest.mark.timeout(600)
def test_no_event_is_lost_when_the_broker_is_killed(run, start, tmp_path):
    """The files are long enough to go on through five outages with the default queue."""
    looped = ["-stream_loop", -1, "-i", video(20), "-frames:v", 40_000, "-c", "copy"]
    gates = [{"name": str(x), "from": [x, 0], "to": [x, 144]} for x in range(22, 90, 4)]
    sources = {f"file/{number}": {"uri": media.ffmpeg("waits.mp4", *looped)} for number in range(4)}
    service.write_config("c.toml", {"lines": gates, "only": "events", "max-open": 4}, sources)
    expected, n_kills = [json.loads(line) for line in run("--config=c.toml")[1].splitlines()], 5
    with brokers.Mosquitto(tmp_path, saves=True) as broker, broker.subscriber() as reader:
        # This saves the subscriber's session.
        broker.stop(signal.SIGTERM)
        broker.start()
        process = start("--config=c.toml", "-o", broker.uri("{stream}"))
        for kill in range(1, n_kills + 1):
            reader.wait_for(len(expected) * kill // (n_kills + 5))
            broker.stop()
            next(line for line in process.stderr if b"is away" in line)
            # The files would end before the subscriber is back.
            process.send_signal(signal.SIGSTOP)
            n_before = reader.n_subscriptions
            broker.start()
            wait_for(lambda n=n_before: reader.n_subscriptions > n, "the subscriber")
            process.send_signal(signal.SIGCONT)
            next(line for line in process.stderr if b"is back" in line)
        assert process.wait(300) == 0
        found = [without_numbers(message) for _, message in reader.wait_for(len(expected))]
    for name in sources:
        assert [e for e in found if e["stream"] == name] == [
            e for e in expected if e["stream"] == name
        ]
    n_events = sum(len(line["events"]) for line in expected)
    assert n_events > 1000
    print(f"{n_events} events, {len(found)} messages, {len(reader.messages) - len(found)} repeats")


def test_kafka_gets_the_lines_by_stream(run, monkeypatch):
    monkeypatch.setenv("ID", "a&b@c")
    words = [put("a.mp4", video(5)), put("b.mp4", video(5)), "--max-open=1"]
    lines = [json.loads(line) for line in run(*words)[1].splitlines()]
    with brokers.Kafka() as kafka:
        service.write_config("c.toml", {"output": kafka.uri("lines", client_id="${ID}")}, {})
        status, _, said = run(*words, "--config=c.toml")
        assert status == 0, said
        found = sorted(kafka.read("lines", 10), key=lambda message: message[0])
    assert [(key, without_numbers(each)) for key, each in found] == [
        (e["stream"], e) for e in lines
    ]


@slow
def test_files_wait_for_a_broker_and_cameras_go_on(start, tmp_path):
    n_frames = 2500
    looped = ["-stream_loop", -1, "-i", video(20), "-frames:v", n_frames, "-c", "copy"]
    # Long lines fill the queue soon.
    name, clips = "f" * 1000, {"live": cameras.camera_clip("64x48", rate=10, key_interval=2)}
    with (
        brokers.Mosquitto(tmp_path, running=False) as broker,
        cameras.Server(clips) as server,
        cameras.reserve_port() as holder,
    ):
        port = holder.getsockname()[1]
        sources = {
            name: {"uri": media.ffmpeg("waits.mp4", *looped)},
            "door": {"uri": server.uri("live")},
        }
        options = {"metrics": port, "output": broker.uri("lines", queue_size=1, timeout=600)}
        service.write_config("c.toml", options, sources)
        process = start("--config=c.toml")
        assert b"serving" in process.stderr.readline()
        counts = {}

        def has_only_the_camera_gone_on():
            figures = service.scrape(port)
            of_file, of_camera = (figures.get(("frames_total", each), 0) for each in sources)
            return of_file and of_camera > counts.setdefault(of_file, of_camera) + 5 and of_file

        assert wait_for(has_only_the_camera_gone_on, "the file to wait") < n_frames
        broker.start()

        def is_file_delivered():
            figures = service.scrape(port)
            is_over = ("frames_total", name) not in figures
            return is_over and figures["broker_delivered_messages_total",] > n_frames and figures

        n_lost = wait_for(is_file_delivered, "the file")["broker_lost_messages_total",]
        process.terminate()
        assert process.wait(60) == (1 if n_lost else 128 + signal.SIGTERM)


def test_what_is_not_delivered_fails_a_service(start, tmp_path):
    clips = {"live": cameras.camera_clip("64x48", rate=10, key_interval=2)}
    with brokers.Mosquitto(tmp_path) as broker, cameras.Server(clips) as server:
        with broker.subscriber() as reader:
            process = start(server.uri("live"), "-o", broker.uri("lines", timeout=3))
            reader.wait_for(2)
        assert reader.messages[0][1]["events"] == [{"type": "up"}]
        broker.stop()
        server.stop()
        next(line for line in process.stderr if b"rtsp://" in line and b"warning" in line)
        process.terminate()
        assert process.wait(60) == 1 and b"error: " in process.stderr.read()


def test_the_guide_s_configuration_works(tmp_path, monkeypatch):
    guide = (ROOT / "docs/guide/events.md").read_text()
    files = dict(re.findall(r"<!-- test: file (\S+) -->\n```\w+\n(.*?)```", guide, re.S))
    placeholders.detector(Path("yolo.onnx"))
    monkeypatch.setenv("BROKER_PASSWORD", "one@/"), monkeypatch.setenv("CAMERA_PASSWORD", "two")
    clips = dict.fromkeys(["yard", "gate"], cameras.camera_clip("320x192", rate=10, key_interval=2))
    with (
        brokers.Mosquitto(tmp_path, login=("events", "one@/")) as broker,
        broker.subscriber() as reader,
        cameras.Server(clips, login=("admin", "two")) as server,
    ):
        changes = {
            "localhost:8554": f"{cameras.HOST}:{server.port}",
            "9464": "0",
            "/var/lib/gst-dlpack/": "",
        }
        for name, text in files.items():
            for old, new in (changes | {"localhost": f"{cameras.HOST}:{broker.port}"}).items():
                text = re.sub(rf"(?<![\d:]){old}", new, text)
            Path(name).write_text(text)
        with subprocess.Popen([*COMMAND, "--config", "cameras.toml", "--device=cpu"]) as process:
            try:
                reader.wait_for(3)
                assert reader.statuses == ["online"]
            finally:
                process.terminate()
        wait_for(lambda: reader.statuses == ["online", "offline"], "the last will")
    found = {
        (topic, each["events"][0]["type"]): each["events"][0] for topic, each in reader.messages
    }
    assert {*found} >= {("cameras/gate", "up"), ("cameras/yard", "up"), ("cameras/yard", "enter")}
    assert Path(found["cameras/yard", "enter"]["snapshot"]).is_file()
    assert process.returncode == 128 + signal.SIGTERM
