# What Pipeline and Streams have in common: how they end, and the descriptions that they take.
# SPDX-License-Identifier: LGPL-2.1-or-later

import http.server
import threading
import time
import warnings

import numpy as np
import pytest

from gstdlpack import Pipeline, PipelineError, PipelineWarning, Streams, _native, quote
from support import media, models
from support.tensors import eventually, run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*decoded in software")

GOOD = 20
RAW = "video/x-raw,format=RGB,width=8,height=6,framerate=25/1"
FRAME_BYTES = 8 * 6 * 3
SOURCE = f"videotestsrc ! {RAW}"
FAULTY = f"identity name=faulty error-after={GOOD + 1}"
# Longer than the runner waits for an EOS that does not come.
LONG_SECONDS = 2.5

MODEL = """
import itertools, time

calls = itertools.count(1)

def fails(image):
    if next(calls) > {good}:
        raise RuntimeError("one frame too many")
    return image

def slow(image):
    if next(calls) == {good}:
        time.sleep({seconds})
    return image
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.py").write_text(MODEL.format(good=GOOD, seconds=LONG_SECONDS))
    return lambda name: (
        f"dlpackinfer name={name} model={quote(f'{tmp_path}/model.py:{name}')} device=cpu"
        " width=8 height=6 scale=1 postprocess=none max-batch=1"
    )


def clip(frames=40):
    source = ["-f", "lavfi", "-i", "testsrc2=s=192x144:r=25", "-frames:v", frames]
    return media.ffmpeg("runner.mkv", *source, "-pix_fmt", "yuv420p", "-c:v", "libx264")


def until_error(pipeline, element, pause=0):
    """The numbers of the frames before the error, by sink."""
    numbers = {}
    with pytest.raises(PipelineError) as caught:
        while frame := pipeline.pull(timeout=30):
            numbers.setdefault(frame.sink, []).append(frame.pts_ns // 40_000_000)
            time.sleep(pause)
    assert caught.value.element == element
    return numbers


@models.needs_backend("python")
@pytest.mark.parametrize(
    "between", ["", "queue !", "dlpackconvert device=cpu width=4 height=4 ! queue !"]
)
def test_a_model_that_raises_on_frame_21_gives_20_frames_and_then_the_error(model, between):
    with Pipeline(f"{SOURCE} ! {model('fails')} ! {between} appsink name=out") as pipeline:
        assert until_error(pipeline, "fails", pause=0.005) == {"out": [*range(GOOD)]}


@pytest.mark.parametrize(
    "description",
    [
        f"{SOURCE} ! {FAULTY} ! queue ! appsink name=out",
        f"{SOURCE} ! queue ! {FAULTY} ! queue ! appsink name=out",
        f"{SOURCE} ! ( queue ! {FAULTY} ) ! ( queue ! appsink name=out )",
        f"{SOURCE} ! {FAULTY} ! tee name=t ! queue ! appsink name=out t. ! queue ! fakesink",
        f"{SOURCE} ! {FAULTY} ! queue ! appsink name=out  appsrc ! fakesink",
    ],
    ids=["queue", "queues", "bins", "tee", "another-sink-never-prerolls"],
)
def test_the_frames_before_a_stock_elements_error_are_delivered(description):
    with Pipeline(description) as pipeline:
        assert until_error(pipeline, "faulty", pause=0.005) == {"out": [*range(GOOD)]}


def test_the_frames_before_an_error_are_delivered_from_either_device(device):
    source = f"dlpackurisrc uri={quote(clip())} device={device}"
    convert = f"dlpackconvert device={device} width=8 height=8"
    with Pipeline(f"{source} ! {FAULTY} ! {convert} ! queue ! appsink name=out") as pipeline:
        assert until_error(pipeline, "faulty", pause=0.005) == {"out": [*range(GOOD)]}


@pytest.mark.parametrize("failing", [f"{FAULTY} ! fakesink", f"queue ! {FAULTY} ! appsink"])
@pytest.mark.parametrize("before", ["", "queue !"])
def test_the_other_branch_of_a_tee_keeps_its_frames_with_none_missing(before, failing):
    source = f"dlpackurisrc uri={quote(clip())} device=cpu"
    description = f"{source} ! {before} tee name=t ! {failing} t. ! queue ! appsink name=out"
    with Pipeline(description) as pipeline:
        numbers = until_error(pipeline, "faulty")["out"]
    assert len(numbers) >= GOOD and numbers == [*range(len(numbers))]


@pytest.mark.parametrize("is_live", [True, False])
def test_the_error_comes_though_another_branch_would_go_on_for_ever(is_live):
    other = f"videotestsrc is-live={is_live} ! {RAW} ! appsink"
    with Pipeline(f"{SOURCE} ! {FAULTY} ! queue ! appsink name=out  {other}") as pipeline:
        assert until_error(pipeline, "faulty", pause=0.005)["out"] == [*range(GOOD)]


def test_an_ordinary_error_ends_by_eos_and_not_by_waiting():
    description = f"{SOURCE} ! queue ! {FAULTY} ! queue ! appsink"
    script = f"""
        import os
        os.dup2(1, 2)
        os.environ["GST_DEBUG"] = "dlpack*:5"
        import gstdlpack
        for description in {description!r}, {description + " t. ! valve drop=true ! fakesink"!r}:
            try:
                gstdlpack.Pipeline(description.replace("queue", "tee name=t ! queue", 1)).wait()
            except gstdlpack.PipelineError as error:
                print("raised by", error.element, flush=True)
    """
    ordinary, swallowed, _ = run_python(script).split("raised by faulty")
    assert "gave up waiting for EOS" not in ordinary
    assert "gave up waiting for EOS" in swallowed


@models.needs_backend("python")
def test_a_slow_model_behind_the_error_finishes_its_frames(model):
    ends = []
    with Streams(f"{FAULTY} ! {model('slow')}", on_end=lambda *end: ends.append(end)) as streams:
        streams.add("door", clip(), device="cpu")
        assert len(list(streams)) == GOOD
    assert [(name, error.element) for name, error in ends] == [("door", "faulty")]


def test_wait_raises_only_when_the_frames_before_the_error_are_written(tmp_path):
    path = tmp_path / "raw"
    writer = f"queue ! identity sleep-time=5000 ! filesink location={quote(path)}"
    with Pipeline(f"{SOURCE} ! {FAULTY} ! {writer}") as pipeline:
        with pytest.raises(PipelineError, match=r"^faulty: "):
            pipeline.wait(timeout=30)
        assert path.stat().st_size == GOOD * FRAME_BYTES


def test_push_leaves_the_error_until_the_finished_frames_are_pulled():
    picture = np.zeros((6, 8, 3), np.uint8)
    counted = f"identity name=seen ! {FAULTY} ! queue"
    with Pipeline(f"appsrc caps={RAW} ! {counted} ! appsink name=out") as pipeline:
        for _ in range(GOOD + 1):
            pipeline.push(picture)
        assert eventually(lambda: pipeline.stats("seen")["num-buffers"] > GOOD)
        for _ in range(GOOD):
            pipeline.push(picture)
            time.sleep(0.001)
        pipeline.end()
        assert until_error(pipeline, "faulty") == {"out": [*range(GOOD)]}
        with pytest.raises(PipelineError, match=r"^faulty: "):
            pipeline.push(picture)


@pytest.mark.parametrize("block", [True, False])
def test_push_raises_the_error_where_there_is_nothing_to_pull(block):
    description = f"appsrc block={block} max-buffers=1 ! {FAULTY} ! fakesink"
    with Pipeline(description) as pipeline, pytest.raises(PipelineError, match=r"^faulty: "):
        eventually(lambda: pipeline.push(np.zeros((6, 8, 3), np.uint8)))


def test_leaving_the_block_writes_all_that_was_pushed(tmp_path):
    path = tmp_path / "raw"
    with Pipeline(f"appsrc ! identity sleep-time=5000 ! filesink location={quote(path)}") as pipe:
        for _ in range(GOOD):
            pipe.push(np.zeros((6, 8, 3), np.uint8))
    assert path.stat().st_size == GOOD * FRAME_BYTES


def test_leaving_the_block_early_completes_a_file(tmp_path):
    path = tmp_path / "film.mp4"
    writer = f"queue ! h264parse ! mp4mux ! filesink location={quote(path)}"
    source = f"filesrc location={quote(clip(400))} ! matroskademux"
    with Pipeline(f"{source} ! tee name=t ! {writer} t. ! appsink") as pipeline:
        for _ in range(GOOD):
            pipeline.pull(timeout=30)
    with Pipeline(f"filesrc location={quote(path)} ! qtdemux ! appsink") as pipeline:
        assert GOOD <= len(list(pipeline)) < 400


def test_leaving_a_set_early_completes_its_files(tmp_path):
    writer = "queue ! videoconvert ! jpegenc ! qtmux ! filesink name=file async=false"
    with Streams(f"tee name=t ! {writer} t. ! identity") as streams:
        for name in "door", "yard":
            streams.add(name, clip(400), {"file.location": tmp_path / name}, device="cpu")
        taken = []
        while min(taken.count("door"), taken.count("yard")) < GOOD:
            taken.append(streams.pull(timeout=30)[0])
        streams.pause("yard")
    for name in "door", "yard":
        with Pipeline(f"filesrc location={quote(tmp_path / name)} ! qtdemux ! appsink") as pipeline:
            assert len(list(pipeline)) >= taken.count(name)


def test_leaving_the_block_raises_a_failure_to_write():
    description = "appsrc ! filesink name=file location=/dev/full"
    with pytest.raises(PipelineError, match=r"^file: "), Pipeline(description) as pipeline:
        pipeline.push(np.zeros((6, 8, 3), np.uint8))


@pytest.mark.parametrize(
    "description",
    [
        "videoconvert ! video/x-raw,format=RGB",
        "videoconvert!video/x-raw, format=(string)RGB\n",
        "videoconvert ! video/x-raw,format=RGB !",
        "videoconvert ! 'video/x-raw(memory:SystemMemory),format=RGB'",
        'videoconvert ! "video/x-raw,format=RGB" ! queue',
        "video/x-raw ! videoconvert ! video/x-raw,format=RGB",
        "! videoconvert ! video/x-raw,format=RGB ! queue !\n",
        "# Don't scale!\nvideoconvert \\\r\n ! video/x-raw,format=RGB  # it's for a model ! x/y\n",
    ],
)
def test_a_description_is_taken_as_users_type_it(description):
    with Streams(description) as streams:
        streams.add("door", clip(), device="cpu")
        assert [frame.format for _, frame in streams] == ["RGB"] * 40


@pytest.mark.parametrize("description", ["video/x-raw", " 'video/x-raw,width=192' ", "# nothing"])
def test_a_description_may_be_only_caps_or_a_comment(description):
    with Streams(description) as streams:
        streams.add("door", clip(), device="cpu")
        assert [frame.width for _, frame in streams] == [192] * 40


def test_a_pipeline_takes_the_same_forms():
    description = f"""
        videotestsrc num-buffers=3 \\
        ! '{RAW}'  # the model's size
        ! appsink name=out !  # it's read below
    """
    with Pipeline(description) as pipeline:
        assert [frame.width for frame in pipeline] == [8] * 3
        assert pipeline.get("out", "sync") is False
    with pytest.raises(ValueError, match="no appsink; end it in one"):
        Pipeline(SOURCE).pull()
    with pytest.raises(PipelineError, match="begins with caps"):
        Pipeline(f"{RAW} ! appsink")


@pytest.mark.parametrize(
    ("typed", "value"),
    [(quote(text), text) for text in ("a # b", "a !", "! video/x-raw", "! 'a/b' !", "a\\\nb")]
    + [(text, text) for text in ("#1", "a#b", "a!", "a!b/c")],
)
def test_a_value_is_not_taken_for_a_comment_a_link_or_caps(typed, value):
    assert (
        Pipeline(f"fakesrc ! filesink name=file location={typed}").get("file", "location") == value
    )


def test_a_second_open_branch_is_refused_and_not_dropped():
    with pytest.raises(PipelineError, match="Only one branch"):
        Streams("tee name=t ! queue t. ! queue")


@pytest.mark.parametrize("make", [Pipeline, Streams])
@pytest.mark.parametrize(
    "description",
    [
        "nonesuch://me:hunter2@host/door ! fakesink",
        "identity ! nonesuch://host/door?token=hunter2",
        'identity sleep-time="rtsp://me:the hunter2@host/door"',
        "identity sleep-time=rtsp:/me:hunter2@host/door",
    ],
)
def test_a_wrong_description_does_not_repeat_a_secret(make, description):
    with pytest.raises(PipelineError, match="host/door") as caught:
        make(description)
    assert "hunter2" not in f"{caught.value} {caught.value.__context__}"


def test_other_errors_do_not_repeat_a_secret(tmp_path):
    uri, texts = "rtsp://me:hunter2@host/door?token=hunter2", []
    with Streams("identity name=it") as streams:
        for attempt in (
            lambda: Pipeline("identity name=it").set("it", "sleep-time", uri),
            lambda: streams.add("door", clip(), {"it.sleep-time": uri}),
            lambda: streams.stats(uri),
        ):
            with pytest.raises((ValueError, KeyError)) as caught:
                attempt()
            texts.append(str(caught.value))
        streams.add(uri, tmp_path / "missing.mp4")
        with pytest.warns(PipelineWarning) as shown:
            list(streams)
    for text in [*texts, str(shown[0].message)]:
        assert "host/door" in text and "hunter2" not in text


@pytest.mark.skipif(_native.Element.properties("souphttpsrc") is None, reason="no souphttpsrc")
def test_a_stock_sources_error_does_not_repeat_a_secret():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        uri = f"http://127.0.0.1:{server.server_port}/door?token=hunter2"
        with pytest.raises(PipelineError) as caught:
            Pipeline(f'souphttpsrc location={uri} proxy="" retries=0 ! fakesink').wait(timeout=30)
    assert "/door" in caught.value.debug
    assert "hunter2" not in f"{caught.value} {caught.value.debug}"


def test_a_set_that_is_read_late_loses_no_message(tmp_path):
    writer = (
        "videoscale ! video/x-raw,width=8,height=6"
        f" ! multifilesink post-messages=true location={quote(tmp_path / '%d')}"
    )
    names = []
    with Streams(writer, on_message=lambda _, message: names.append(message.name)) as streams:
        streams.add("door", clip(400), device="cpu")
        eventually(lambda: streams.stats("door")["frames"] == 400)
        list(streams)
    assert names.count("GstMultiFileSink") == 400


def test_on_message_gets_more_messages_than_a_pipeline_keeps():
    tone, seen = "audiotestsrc num-buffers=1100 samplesperbuffer=441", []
    with Pipeline(
        f"{tone} ! level interval=10000000 ! fakesink", on_message=seen.append
    ) as pipeline:
        pipeline.wait(timeout=30)
    assert seen[0]["timestamp"] == 0 and len(seen) >= 1100
    assert pipeline.messages == seen[-1000:]


def test_each_failure_of_a_stream_is_shown(tmp_path):
    with Streams() as streams, warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for _ in range(3):
            streams.add("door", tmp_path / "missing.mp4")
            list(streams)
    assert [each.filename for each in shown if "failed" in str(each.message)] == [__file__] * 3


def test_set_raises_for_a_property_that_cannot_change_any_more():
    with Streams() as streams:
        streams.add("door", clip(), device="cpu")
        with pytest.raises(ValueError, match="cannot change"):
            streams.set("door", "source", "uri", "other.mp4")
    description = f"dlpackurisrc name=source device=cpu uri={quote(clip())} ! appsink"
    with Pipeline(description) as pipeline, pytest.raises(ValueError, match="cannot change"):
        pipeline.set("source", "uri", "other.mp4")


@pytest.mark.skipif(not hasattr(threading, "_shutdown_locks_lock"), reason="no such lock")
def test_a_pipeline_may_be_collected_while_another_thread_is_starting():
    script = """
        import faulthandler, threading, gstdlpack
        faulthandler.dump_traceback_later(20, exit=True)
        pipelines = [gstdlpack.Pipeline("fakesrc ! appsink")]
        pipelines[0].start()

        def collect():
            # Thread.start() needs this lock, and the collector may run wherever it is held.
            with threading._shutdown_locks_lock:
                pipelines.clear()

        thread = threading.Thread(target=collect)
        thread.start()
        thread.join()
        print("done")
    """
    assert run_python(script) == "done\n"


def test_an_appsrc_s_partial_caps_reach_no_element(capfd):
    description = "appsrc caps=video/x-raw,framerate=10/1 ! videoconvert ! appsink"
    with Pipeline(description) as pipeline:
        # Its thread sends the caps that it has as soon as it runs.
        with pytest.raises(TimeoutError):
            pipeline.pull(timeout=0.2)
        for _ in range(2):
            pipeline.push(np.zeros((8, 8, 3), np.uint8), format="RGB")
        assert [pipeline.pull(timeout=60).pts_ns for _ in range(2)] == [0, 100_000_000]
    assert "CRITICAL" not in capfd.readouterr().err
