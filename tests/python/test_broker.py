# dlpackbrokersink and its publisher, against Mosquitto and librdkafka's mock of Kafka.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import json
import signal
import socket
import subprocess
import threading
import types
import urllib.parse

import numpy as np
import pytest

import gstdlpack
from gstdlpack import Detection, Pipeline, PipelineError, _native, quote
from support import FULL, interface
from support.brokers import Kafka, Mosquitto, make_certificate, without_repeats
from support.cameras import HOST, reserve_port, wait_for
from support.launch import launch

SECRET = "s3cr/t?@#&%"

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")


def lines(name, count, settings=""):
    video = "video/x-raw,format=GRAY8,width=8,height=8,framerate=2000/1"
    source = f"videotestsrc num-buffers={count} {settings}"
    return f"{source} ! {video} ! dlpackjson stream-name={quote(name)}"


def sink(uri, name="sink"):
    return f"dlpackbrokersink name={name} uri={quote(uri)}"


def frames_by_stream(messages):
    """In the order of their first arrival."""
    found = {}
    for _, message in without_repeats(messages):
        found.setdefault(message["stream"], []).append(message["frame"])
    return found


@contextlib.contextmanager
def publisher(uri, *streams):
    """Only its methods hold it, so that it closes at the end of the block."""
    native = _native.Publisher.new(uri.encode())
    made = types.SimpleNamespace(**{name: getattr(native, name) for name in dir(native)})
    del native
    try:
        for stream in streams:
            made.add(stream.encode())
        yield made
    finally:
        vars(made).clear()


def publish(made, stream, numbers, is_live=False, padding=0):
    """Returns whether there is room left."""
    for number in numbers:
        line = json.dumps({"stream": stream, "frame": number, "padding": "x" * padding})
        has_room = made.publish(stream.encode(), line.encode(), is_live)
    return has_room


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def nobody():
    """The URI of a broker that is not there."""
    with reserve_port() as holder:
        yield f"mqtt://{HOST}:{holder.getsockname()[1]}/t"


def test_a_message_is_the_line_with_a_run_and_a_number(mosquitto):
    with mosquitto.subscriber() as subscriber:
        both = f"tee name=t ! fdsink async=false t. ! {sink(mosquitto.uri('a/b'))}"
        description = f"{lines('door', 3)} ! {both}"
        results = [launch(description).check() for _ in range(2)]
        topics, messages = zip(*subscriber.wait_for(6), strict=True)
    assert set(topics) == {"a/b"}
    runs = [each.pop("run") for each in messages]
    assert runs == [runs[0]] * 3 + [runs[3]] * 3 and runs[0] != runs[3]
    assert [each.pop("seq") for each in messages] == [0, 1, 2] * 2
    assert [*messages] == results[0].lines + results[1].lines
    (stats,) = results[0].messages("dlpack-broker-stats")
    assert (stats["published"], stats["delivered"], results[0].warnings) == (3, 3, [])


def test_streams_share_a_connection_and_their_names_stay_text(mosquitto):
    names = ["a/b", "a%2Fb", "#", "+", "$SYS", "Tür 1", 'a"\\\t\x85\ufffe', "{stream}"]
    uri = mosquitto.uri("{stream}/events", client_id="ours")
    branches = [f"{lines(name, 20)} ! {sink(uri, f's{i}')}" for i, name in enumerate(names)]
    with mosquitto.subscriber() as subscriber, Pipeline(" ".join(branches)) as pipeline:
        pipeline.wait(60)
        messages = subscriber.wait_for(20 * len(names))
    assert frames_by_stream(messages) == {name: [*range(20)] for name in names}
    for topic, message in messages:
        level, rest = topic.split("/")
        assert (urllib.parse.unquote(level), rest) == (message["stream"], "events")
    assert "Tür 1/events" in dict(messages)
    assert mosquitto.log.count(" as ours ") == 1


@pytest.mark.parametrize("joined", [False, True])
def test_two_streams_of_one_name_are_refused(mosquitto, joined):
    uri = mosquitto.uri("t")
    ends = ("funnel name=f ! " + sink(uri), "f.") if joined else (sink(uri, "a"), sink(uri, "b"))
    pipeline = Pipeline(" ".join(f"{lines('door', 5)} ! {end}" for end in ends))
    with pytest.raises(PipelineError, match="Two streams are called 'door'"):
        pipeline.wait(60)
    pipeline.close()


def test_a_funnel_keeps_its_streams_apart(mosquitto):
    ending = sink(mosquitto.uri("{stream}"))
    with mosquitto.subscriber() as subscriber:
        with Pipeline(
            f"{lines('a', 9)} ! funnel name=f ! {ending} {lines('b', 9)} ! f."
        ) as pipeline:
            pipeline.wait(60)
        messages = subscriber.wait_for(18)
    assert all((topic, each["seq"]) == (each["stream"], each["frame"]) for topic, each in messages)


def test_a_file_of_lines_is_published_as_it_was_saved(mosquitto, tmp_path):
    path = tmp_path / "lines.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"n":1, "stream": "\\u00e9"}\r\n\r\n  { }  \r\n{"stream":7}')
    source = f"filesrc blocksize=5 location={quote(path)} ! {sink(mosquitto.uri('{stream}'))}"
    with mosquitto.subscriber() as subscriber:
        launch(source).check()
        found = [(topic, each["seq"], len(each)) for topic, each in subscriber.wait_for(3)]
    assert sorted(found) == [("sink", 0, 2), ("sink", 1, 3), ("é", 0, 4)]
    path.write_text("{broken}\n")
    (error,) = launch(source).errors
    assert "no JSON object" in error


def test_the_broker_is_killed_under_load_and_nothing_is_lost(tmp_path):
    """What it had acknowledged and not yet saved is lost with it, unless that is sent again."""
    count, n_kills = (40_000, 6) if FULL else (600, 1)
    names = {"door": "is-live=true", "yard": "is-live=true", "a.mp4": "", "b.mp4": ""}
    with Mosquitto(tmp_path, saves=True) as broker, broker.subscriber() as subscriber:
        # This saves the subscriber's session.
        broker.stop(signal.SIGTERM)
        broker.start()
        uri = broker.uri("{stream}")
        branches = [f"{lines(name, count, how)} ! {sink(uri, name)}" for name, how in names.items()]
        with Pipeline(" ".join(branches)) as pipeline:

            def wait_until(field, least, most):
                wait_for(lambda: least <= pipeline.stats("door")[field] <= most, field)

            for kill in range(n_kills):
                wait_until("delivered", count * (kill + 1) // (n_kills + 3), count)
                broker.stop()
                wait_until("connected", False, False)
                broker.start()
                wait_until("reconnects", kill + 1, n_kills)
            pipeline.wait(300)
        subscriber.wait_for(count * len(names))
    assert frames_by_stream(subscriber.messages) == {name: [*range(count)] for name in names}
    print(f"{len(subscriber.messages) - count * len(names)} repeats")


def test_what_a_frozen_broker_never_answered_is_sent_again(tmp_path):
    with Mosquitto(tmp_path, saves=True) as broker, broker.subscriber() as subscriber:
        broker.stop(signal.SIGTERM)
        broker.start()
        with publisher(broker.uri("t"), "a") as made:
            wait_for(lambda: made.stats()["connected"], "the connection")
            broker.freeze()
            publish(made, "a", range(1000))
            assert not made.flush(0.05)
            broker.stop()
            broker.start()
            assert made.flush(60)
            assert "is away" in made.pop_warning() and "is back" in made.pop_warning()
        assert frames_by_stream(subscriber.wait_for(1000)) == {"a": [*range(1000)]}


def test_the_end_waits_for_what_a_killed_broker_had_only_acknowledged(mosquitto):
    with publisher(mosquitto.uri("t", timeout=0.2), "a") as made:
        publish(made, "a", range(5))
        wait_for(lambda: made.stats()["delivered"] == 5, "the acknowledgements")
        # While an answer is owed, what was acknowledged is kept however long this takes.
        with publisher(mosquitto.uri("t", timeout=0.2), "b") as other:
            mosquitto.freeze()
            publish(other, "b", [0])
            mosquitto.stop()
            wait_for(lambda: not made.stats()["connected"], "the loss")
            with pytest.raises(gstdlpack.Error, match="5 of 5 messages may not have reached"):
                made.flush(60)
            mosquitto.start()
            wait_for(lambda: other.stats()["delivered"], "the return")
        made.publish(b"a", b"{}", False)
        wait_for(lambda: made.stats()["delivered"] == 6, "what was sent again")
        assert made.flush(0)


def test_a_file_waits_for_the_broker_and_a_camera_goes_on(tmp_path):
    with Mosquitto(tmp_path, saves=True) as broker, broker.subscriber() as subscriber:
        broker.stop(signal.SIGTERM)
        uri = broker.uri("t", queue_size=0.05, timeout=60)
        with (
            Pipeline(f"{lines('file', 500)} ! {sink(uri)}") as file,
            Pipeline(f"{lines('quiet', 5, 'is-live=true')} ! {sink(uri)}") as quiet,
            Pipeline(f"{lines('busy', 500, 'is-live=true')} ! {sink(uri)}") as busy,
        ):
            wait_for(lambda: busy.stats("sink")["published"] == 500, "the camera")
            wait_for(lambda: quiet.stats("sink")["published"] == 5, "the other camera")
            wait_for(lambda: file.stats("sink")["published"] > 20, "the file")
            assert file.stats("sink")["published"] < 100
            n_dropped = busy.stats("sink")["dropped"]
            broker.start()
            file.wait(60)
            quiet.wait(60)
            with pytest.raises(PipelineError, match=f"{n_dropped} of 500 .* full queue"):
                busy.wait(60)
            warnings = file.warnings + quiet.warnings + busy.warnings
        assert frames_by_stream(subscriber.wait_for(1005 - n_dropped)) == {
            "file": [*range(500)],
            "quiet": [*range(5)],
            "busy": [*range(n_dropped, 500)],
        }
    assert 200 < n_dropped < 500
    assert [sum(words in text for text in warnings) for words in ("away", "are dropped")] == [1, 1]


@pytest.mark.parametrize("count", [3, 3000])
def test_a_broker_that_never_comes_is_an_error_with_a_count(nobody, count):
    result = launch(f"{lines('a', count)} ! {sink(nobody + '?timeout=0.1&queue-size=0.1')}")
    (error,) = result.errors
    assert result.returncode and "were still queued" in error and "refused" in error
    assert error.startswith("3 of 3 messages") == (count == 3)


def test_stopping_interrupts_a_wait_and_says_what_was_left(nobody):
    pipeline = Pipeline(f"{lines('a', 3)} ! {sink(nobody + '?timeout=1000')}")
    pipeline.start()
    wait_for(lambda: pipeline.stats("sink")["queued"] == 3, "the lines")
    pipeline.close()
    assert pipeline.warnings[-1].startswith("3 of 3 messages had not reached")
    assert pipeline.stats("sink")["queued"] == 3


def test_what_the_broker_refuses_is_counted(tmp_path):
    (tmp_path / "acl").write_text("topic write open\n")
    settings = f"acl_file {tmp_path / 'acl'}\nmax_packet_size 1000"
    with Mosquitto(tmp_path, settings=settings) as broker, broker.subscriber() as subscriber:
        with publisher(broker.uri("{stream}"), "open", "shut") as made:
            publish(made, "shut", range(2))
            publish(made, "open", [0], padding=2000)
            publish(made, "open", [1])
            with pytest.raises(gstdlpack.Error, match=r"3 of 4 messages .* 3 were refused"):
                made.flush(60)
            warnings = "".join(iter(made.pop_warning, None))
        assert frames_by_stream(subscriber.wait_for(1)) == {"open": [1]}
    assert "Not authorized" in warnings and "too large" in warnings


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_the_status_topic_outlives_the_publisher(mosquitto, version):
    uri = mosquitto.uri("t", status_topic="status/a", version=version)
    command = ["gst-launch-1.0", "-q", "appsrc", "!", "dlpackbrokersink", f"uri={uri}"]
    with mosquitto.subscriber() as subscriber:

        def wait_until(count):
            wait_for(lambda: len(subscriber.statuses) >= count, "the status")
            assert subscriber.statuses == (["online", "offline"] * count)[:count]

        with subprocess.Popen(command) as process:
            try:
                wait_until(1)
                # As after a power cut, the broker still has the connection when the next comes.
                process.send_signal(signal.SIGSTOP)
                with publisher(uri):
                    wait_until(3)
                wait_until(4)
                process.send_signal(signal.SIGCONT)
                wait_until(5)
            finally:
                process.kill()
        wait_until(6)
    with mosquitto.subscriber("late") as subscriber:
        assert wait_for(lambda: subscriber.statuses, "the retained status") == ["offline"]


def test_a_status_topic_that_is_refused_is_a_warning(tmp_path):
    (tmp_path / "rights").write_text("topic t\n")
    with (
        Mosquitto(tmp_path, settings=f"acl_file {tmp_path / 'rights'}") as broker,
        publisher(broker.uri("t", status_topic="status/a")) as made,
    ):
        assert "refuses status-topic" in wait_for(made.pop_warning, "the warning")


def test_a_last_will_that_is_refused_is_no_wrong_password(tmp_path):
    with (
        Mosquitto(tmp_path, settings="retain_available false") as broker,
        pytest.raises(PipelineError, match="leave status-topic out"),
        Pipeline(f"{lines('a', 1)} ! {sink(broker.uri('t', status_topic='s'))}") as pipeline,
    ):
        pipeline.wait()


@pytest.mark.parametrize("key", ["status_topic", "client_id"])
def test_two_uris_cannot_have_one_client_id(mosquitto, key):
    first, second = (mosquitto.uri(topic, **{key: "same"}) for topic in "ab")
    with publisher(first), pytest.raises(ValueError, match="its own"), publisher(second):
        pass


def test_tls_and_a_password(tmp_path, monkeypatch):
    with Mosquitto(tmp_path, login=("me@home", SECRET), tls=True) as broker:
        stranger, _ = make_certificate(tmp_path, "stranger")
        for uri, words in [
            (broker.uri("t", login=("me@home", SECRET + "x")), "refuses the login"),
            (broker.uri("t", login=()), "refuses the login"),
            (broker.uri("t", ca_file=stranger), "certificate verify failed"),
            (broker.uri("t", ca_file=None), "certificate verify failed"),
            (broker.uri("t").replace(HOST, "localhost"), "host name verification failed"),
        ]:
            with (
                pytest.raises(PipelineError, match=words) as refusal,
                Pipeline(f"{lines('a', 1)} ! {sink(uri)}") as pipeline,
            ):
                pipeline.wait(60)
            assert "s3cr" not in str(refusal.value)
        with broker.subscriber() as subscriber:
            description = f"{lines('a', 300)} ! {sink(broker.uri('t'))}"
            result = launch(description, env={"GST_DEBUG": "dlpack*:7"}).check()
            assert "dlpackbroker" in result.stderr and "s3cr" not in result.stderr + result.log
            monkeypatch.setenv("GST_DLPACK_BROKER_PASSWORD", SECRET)
            monkeypatch.setenv("SSL_CERT_FILE", str(broker.certificate))
            with publisher(broker.uri("t", login=("me@home",), ca_file=None), "b") as made:
                publish(made, "b", [0])
                assert made.flush(60)
            assert frames_by_stream(subscriber.wait_for(301)) == {"a": [*range(300)], "b": [0]}


def test_a_certificate_of_our_own(tmp_path):
    certificate, key = make_certificate(tmp_path, "client", password="unlock")
    settings = f"require_certificate true\ncafile {certificate}"
    with Mosquitto(tmp_path, tls=True, settings=settings) as broker:

        def send(**query):
            with publisher(broker.uri("t", timeout=20, **query), "a") as made:
                publish(made, "a", [0])
                return made.flush(60)

        assert send(cert_file=certificate, key_file=key, key_password="unlock")
        with pytest.raises(ValueError, match="Unable to load client key"):
            send(cert_file=certificate, key_file=key)


def test_a_broker_with_only_mqtt_3(mosquitto):
    """A relay turns MQTT 5 away as such a broker does."""

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                target.sendall(data)

    def relay(listener):
        with listener.accept()[0] as client:
            assert b"MQTT\5" in client.recv(4096)
            client.sendall(b"\x20\2\0\1")
        with (
            listener.accept()[0] as client,
            socket.create_connection((HOST, mosquitto.port)) as broker,
        ):
            threading.Thread(target=copy, args=(broker, client), daemon=True).start()
            copy(client, broker)

    with socket.create_server((HOST, 0)) as listener, mosquitto.subscriber() as subscriber:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        with publisher(f"mqtt://{HOST}:{listener.getsockname()[1]}/t", "a") as made:
            publish(made, "a", range(50))
            assert made.flush(60)
            assert "only MQTT 3.1.1" in made.pop_warning()
        assert frames_by_stream(subscriber.wait_for(50)) == {"a": [*range(50)]}


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("amqp://me:hunter2@HOST/t", "malformed"),
        ("mqtt://me:hunter2/t", "malformed"),
        ("mqtt://me:12/hunter2@HOST/t", "malformed"),
        ("mqtt://me:hunter2?x@HOST/t", "malformed"),
        ("mqtt://me:hunter2%@HOST/t", "malformed"),
        ("mqtt:///t", "malformed"),
        ("mqtt://:hunter2@HOST/t", "no user"),
        ("mqtt://HOST,HOST/t", "one host"),
        ("mqtt://me:hunter2@HOST", "no topic"),
        ("mqtt://HOST/a/#", "wildcards"),
        ("mqtt://HOST/a%0Ab", "control"),
        ("mqtt://HOST/{name}", "Use {stream}"),
        ("mqtt://HOST/t?timout=1", "The nearest is timeout"),
        ("mqtt://HOST/t?key-password=a&hunter2=", "The keys are"),
        ("mqtt://HOST/t?queue-size=64M", "number of MiB"),
        ("mqtt://HOST/t?timeout=nan", "number of seconds"),
        ("mqtt://HOST/t?status-topic=", "one topic for all"),
        ("mqtt://HOST/t?status-topic=a/%23", "one topic for all"),
        ("mqtt://HOST/t?status-topic=a/{stream}", "one topic for all"),
        ("mqtt://HOST/t?status-topic=t", "not that of the lines"),
        ("kafka://HOST/t?status-topic=a", "Kafka lacks"),
        ("mqtt://HOST/t?version=4", "5 or 3.1.1"),
        ("mqtt://HOST/t?ca-file=FILE", "scheme to mqtts"),
        ("mqtts://HOST/t?ca-file=FILE.absent", "cannot be read"),
        ("mqtts://HOST/t?cert-file=FILE", "go together"),
        ("kafka://HOST/{stream}", "Kafka cannot have that topic"),
        ("kafka://HOST/t?sasl.password=a&hunter2=", "does not know"),
        ("kafka://HOST/t?compression.type=hunter2", "value of compression.type"),
        ("kafkas://me:hunter2@HOST/t?ca-file=FILE", "ssl.ca.location"),
    ],
)
def test_a_wrong_uri_is_explained_and_no_secret_shown(nobody, uri, words):
    uri = uri.replace("HOST", nobody.split("/")[2]).replace("FILE", __file__)
    with pytest.raises(ValueError) as refusal, publisher(uri) as made:
        wait_for(lambda: not made.flush(0), "the refusal")
    assert words in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_the_libraries_are_loaded_on_first_use():
    needed = subprocess.check_output(["ldd", interface.library()], text=True)
    assert "libgstreamer" in needed and "mosquitto" not in needed and "kafka" not in needed


def test_kafka_is_keyed_by_stream_and_outlasts_its_broker():
    names, count = ("a/b", "Tür", "c", "d"), 5000 if FULL else 200
    with Kafka() as kafka, publisher(kafka.uri("events"), *names) as made:
        for first in range(0, count, count // 4):
            for name in names:
                publish(made, name, range(first, first + count // 4), is_live=True)
            if first == count // 4:
                wait_for(lambda: made.stats()["delivered"], "a delivery")
                kafka.stop()
            if first == count // 2:
                wait_for(lambda: not made.stats()["connected"], "the loss to be noticed")
                kafka.start()
        assert made.flush(60)
        messages = kafka.read("events", count * len(names))
    assert all(key == message["stream"] for key, message in messages)
    assert frames_by_stream(messages) == {name: [*range(count)] for name in names}


def test_kafka_with_tls_and_a_password(tmp_path):
    stranger, _ = make_certificate(tmp_path, "stranger")
    with Kafka() as kafka:
        with kafka.behind_login(tmp_path, ("me", SECRET)) as make_uri:
            for uri, words in [
                (make_uri("t", ("me", SECRET + "x")), "refuses the login"),
                (make_uri("t", ca_file=stranger), "certificate verify failed"),
            ]:
                with pytest.raises(ValueError, match=words) as refusal, publisher(uri, "a") as made:
                    publish(made, "a", [0])
                    made.flush(60)
                assert "s3cr" not in str(refusal.value)
            result = launch(
                f"{lines('a', 30)} ! {sink(make_uri('t'))}", env={"GST_DEBUG": "dlpack*:7"}
            )
            assert "s3cr" not in result.check().stderr + result.log
        assert frames_by_stream(kafka.read("t", 30)) == {"a": [*range(30)]}


def test_kafka_from_a_pipeline_and_its_refusals():
    with Kafka() as kafka:
        assert not launch(f"{lines('a', 30)} ! {sink(kafka.uri('t'))}").check().warnings
        assert frames_by_stream(kafka.read("t", 30)) == {"a": [*range(30)]}
        with publisher(kafka.uri("t", **{"message.max.bytes": 1000}), "b") as made:
            publish(made, "b", [0], padding=2000)
            with pytest.raises(gstdlpack.Error, match=r"1 were refused: .* too large"):
                made.flush(60)
        topic_authorization_failed = 29
        kafka.control("topic_set_error", b"shut", topic_authorization_failed)
        (error,) = launch(f"{lines('a', 1)} ! {sink(kafka.uri('shut'))}").errors
        assert "authorization failed" in error


@pytest.mark.parametrize(
    ("only", "frames"), [("all", range(8)), ("objects", [2, 3, 4, 5]), ("events", [4])]
)
def test_only_some_frames_get_a_line(only, frames):
    zones = json.dumps({"lines": [{"name": "gate", "from": [32, 0], "to": [32, 64]}]})

    def edit(frame):
        number = frame.pts_ns // 40_000_000
        x = 10 if number < 4 else 44
        return [Detection("cat", 1, (x, 20, 10, 10), track=1)] if 2 <= number < 6 else []

    with Pipeline(
        f"appsrc caps=video/x-raw,framerate=25/1 ! dlpackedit ! dlpackzones zones={quote(zones)}"
        f" ! tee name=t ! dlpackjson only={only} ! appsink name=lines max-buffers=0 async=true"
        " t. ! queue ! appsink name=frames max-buffers=0",
        edit=edit,
    ) as pipeline:
        for _ in range(8):
            pipeline.push(np.zeros((64, 64), np.uint8))
        pipeline.end()
        found = [*pipeline]
    assert [json.loads(each.data)["frame"] for each in found if each.sink == "lines"] == [*frames]
    seen = [each for each in found if each.sink == "frames"]
    assert [event for each in seen for event in each.events] == [
        gstdlpack.Event("cross", "gate", 1, "cat", 1, "left")
    ]
    assert seen[-1].counts == {"gate": {"left": 1, "right": 0}}


def test_only_events_without_zones_is_reported():
    result = launch(f"{lines('a', 3)} only=events ! fdsink").check()
    assert (
        result.lines == [] and len(result.warnings) == 1 and "no dlpackzones" in result.warnings[0]
    )
