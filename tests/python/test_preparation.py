# The engine makes a model faster by itself, and never at the price of a wrong answer.
# The right values are those of the file as it was saved, one frame at a time, on the CPU.
# SPDX-License-Identifier: LGPL-2.1-or-later

import itertools
import json
import time
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import gstdlpack
from support import onnx_models
from support.launch import launch
from support.models import needs_backend

pytestmark = [
    needs_backend("onnxruntime"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
]

SIDE, CLASSES = 32, 8
LAST = 2**31


@pytest.fixture(autouse=True)
def prepared_anywhere(monkeypatch):
    monkeypatch.setenv("GST_DLPACK_PREPARE_ON_CPU", "1")


def pictures(count, seed=0, brightest=160):
    random = np.random.default_rng(seed)
    tints = 0.4 + 0.6 * random.random((count, 1, 1, 3))
    return list((random.integers(0, brightest, (count, SIDE, SIDE, 3)) * tints).astype(np.uint8))


def dark(count):
    return [np.zeros((SIDE, SIDE, 3), np.uint8)] * count


def weights(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class Network:
    """A small classifier, with places to put a fault in. No two tests share a cache entry."""

    def __init__(self, path, batch=1):
        self.path, self.batch = path, batch
        self.graph = graph = onnx_models.Graph([batch, 3, SIDE, SIDE])
        seed = abs(hash(str(path)))
        maps = graph("Relu", graph("Conv", "image", weights(16, 3, 3, 3) / 3))
        # With a bias near 0, a dark frame would have the same scores in any precision.
        maps = graph("Add", maps, np.float32((2**20 + seed % 2**20) / 2**25))
        self.features = graph("Flatten", graph("GlobalAveragePool", maps))

    def save(self, features=None):
        logits = self.graph("MatMul", features or self.features, weights(16, CLASSES, seed=1))
        return self.graph.save(self.path, logits, [self.batch, CLASSES])


@pytest.fixture
def network(tmp_path):
    return Network(tmp_path / "model.onnx")


def logits_of(model, frames):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = (frame.transpose(2, 0, 1)[None].astype(np.float32) / 255 for frame in frames)
    return np.concatenate([session.run(["output"], {"image": feed})[0] for feed in feeds])


def scores_of(model, frames):
    powers = np.exp(logits_of(model, frames).astype(np.float64))
    return powers / powers.sum(axis=1, keepdims=True)


class Run(NamedTuple):
    frames: list
    descriptions: list
    stats: dict
    warnings: list

    @property
    def scores(self):
        by_label = ({each.label: each.score for each in frame.classes} for frame in self.frames)
        return np.array([[scores[str(index)] for index in range(CLASSES)] for scores in by_label])

    @property
    def last(self):
        return self.descriptions[-1]


def describe(model, device, settings, source=""):
    head = f"postprocess=classify top-k={CLASSES} activation=softmax"
    return (
        f"appsrc max-bytes=0 max-buffers=0 {source} ! dlpackinfer name=infer device={device} mean=0"
        f" model={gstdlpack.quote(model)} {'' if 'postprocess' in settings else head} {settings}"
        " ! appsink max-buffers=0 sync=false"
    )


def descriptions_of(pipeline):
    return [each.fields for each in pipeline.messages if each.name == "dlpack-description"]


def run(model, device, frames, settings=""):
    """In batches of 8, however fast the frames are pushed. None is a file's first."""
    settings += " max-in-flight=8 max-wait=10000000000"
    with gstdlpack.Pipeline(describe(model, device, settings)) as pipeline:
        for number, frame in enumerate(frames):
            pipeline.push(frame, format="RGB", pts_ns=1 + number)
        pipeline.end()
        results = list(pipeline)
        stats = pipeline.stats("infer")
    return Run(results, descriptions_of(pipeline), stats, pipeline.warnings)


def check(model, device, frames, settings="", tolerance=0.01):
    result = run(model, device, frames, settings)
    np.testing.assert_allclose(result.scores, scores_of(model, frames), atol=tolerance)
    return result


def test_a_default_export_runs_in_float16_batches(device, network):
    result = check(network.save(), device, pictures(40))
    assert result.descriptions[0]["precision"] == "float32"
    assert result.descriptions[0]["pending"]
    assert (result.last["precision"], result.last["batch-size"]) == ("float16", 32)
    assert result.last["changes"] == "dynamic batch, float16"
    assert "rejected" not in result.last
    assert result.stats["batch-size-max"] == 8
    assert not [text for text in result.warnings if "upload" not in text.lower()]


def test_every_frame_of_a_file_has_the_same_precision(device, network):
    """The first frames are dark, and prove nothing. A float32 result would be far nearer."""
    model, frames = network.save(), dark(12) + pictures(20)
    half = check(model, device, frames)
    exact = check(model, device, frames, "precision=float32", tolerance=2e-6)
    assert exact.last["precision"] == "float32"
    assert np.abs(half.scores - exact.scores).max(axis=1).min() > 5e-7


def test_a_single_picture_does_not_wait_for_float16(device, network):
    model, frames = network.save(), pictures(9)
    with gstdlpack.Pipeline(describe(model, device, "")) as pipeline:
        results = []
        for number, frame in enumerate(frames):
            pipeline.push(frame, format="RGB", pts_ns=number)
            results.append(pipeline.pull(timeout=60))
            assert descriptions_of(pipeline)[-1]["precision"] == (
                "float16" if number else "float32"
            )
    scores = Run(results, [], {}, []).scores
    np.testing.assert_allclose(scores[0], scores_of(model, frames)[0], atol=2e-6)


@pytest.mark.parametrize(
    "settings", ["precision=float32", "dtype=float32", "backend-options=tf32=off", "prepare=false"]
)
def test_a_stated_precision_is_kept(device, network, settings):
    result = check(network.save(), device, pictures(16), settings, tolerance=2e-6)
    assert {each["precision"] for each in result.descriptions} == {"float32"}


def run_until(model, device, settings, is_done, source=""):
    """Sends the same 8 pictures again and again. Gives each round's frames."""
    frames, rounds = pictures(8), []
    deadline = time.monotonic() + 60
    with gstdlpack.Pipeline(describe(model, device, settings, source)) as pipeline:
        results = iter(pipeline)
        while not is_done(descriptions_of(pipeline)[-1], rounds):
            assert time.monotonic() < deadline, descriptions_of(pipeline)
            for frame in frames:
                pipeline.push(frame, format="RGB")
            rounds.append([next(results) for _ in frames])
        return rounds, descriptions_of(pipeline), pipeline.stats("infer")


@pytest.mark.parametrize("settings", ["postprocess=none", "attach-tensors=always"])
def test_raw_tensors_are_batched_in_their_own_precision(device, network, settings):
    model = network.save()
    rounds, descriptions, _ = run_until(model, device, settings, lambda last, _: last["changes"])
    assert descriptions[-1]["changes"] == "dynamic batch"
    assert {each["precision"] for each in descriptions} == {"float32"}
    for frames in rounds[0], rounds[-1]:
        logits = np.concatenate([frame.tensors["output"].numpy() for frame in frames])
        np.testing.assert_allclose(logits, logits_of(model, pictures(8)), atol=1e-4)


def test_a_live_stream_changes_to_a_model_that_is_prepared(device, network, tmp_path):
    first, second = network.save(), Network(tmp_path / "second.onnx").save()
    with gstdlpack.Pipeline(describe(first, device, "", "is-live=true")) as pipeline:
        (frame,), deadline = pictures(1), time.monotonic() + 120
        pipeline.push(frame)
        pipeline.pull(timeout=60)
        pipeline.set("infer", "model", second)
        while descriptions_of(pipeline)[-1]["model"] != str(second):
            assert time.monotonic() < deadline
            pipeline.push(frame)
            result = pipeline.pull(timeout=60)
        assert descriptions_of(pipeline)[-1]["precision"] == "float16"
    assert Run([result], [], {}, []).scores == pytest.approx(scores_of(second, [frame]), abs=0.02)


@pytest.mark.gpu
def test_many_cameras_get_one_size_of_batch_first_and_then_all(network):
    model, frames, n_streams = network.save(), pictures(40), 10
    one = describe(model, "cuda", "leaky=no", "is-live=true name=in{0}") + " name=out{0}"
    text = " ".join(one.replace("=infer", "=infer{0}").format(i) for i in range(n_streams))
    expected, deadline, n_rounds_left = scores_of(model, frames), time.monotonic() + 120, 10
    with gstdlpack.Pipeline(text) as pipeline:
        for start in itertools.count():
            chosen = {f"out{i}": (start + i) % len(frames) for i in range(n_streams)}
            for i, index in enumerate(chosen.values()):
                pipeline.push(frames[index], source=f"in{i}")
            results = [pipeline.pull(timeout=60) for _ in chosen]
            right = expected[[chosen[each.sink] for each in results]]
            assert Run(results, [], {}, []).scores == pytest.approx(right, abs=0.02)
            prepared = [each for each in descriptions_of(pipeline) if each["changes"]]
            n_rounds_left -= bool(prepared) and not prepared[-1]["pending"]
            if not n_rounds_left:
                break
            assert time.monotonic() < deadline
    assert prepared[0]["pending"] and prepared[0]["precision"] == "float16"
    assert (prepared[-1]["precision"], prepared[-1]["instances"]) == ("float16", 1)


def test_a_live_stream_runs_on_the_model_as_given_meanwhile(device, network):
    model = network.save()
    rounds, descriptions, stats = run_until(
        model, device, "max-in-flight=8", lambda last, _: last["changes"], "is-live=true"
    )
    first, right = Run(rounds[0], [], {}, []), scores_of(model, pictures(8))
    np.testing.assert_allclose(first.scores, right, atol=2e-6)
    np.testing.assert_allclose(Run(rounds[-1], [], {}, []).scores, right, atol=0.01)
    assert descriptions[-1]["precision"] == "float16"
    assert stats["drops"] == 0


def mixes_rows(network):
    graph, features = network.graph, network.features
    mean = graph("ReduceMean", features, axes=[0])
    return graph("Add", graph("Mul", features, 0.5), graph("Mul", mean, 0.5))


def hides_its_batch_in_a_slice(network):
    graph = network.graph
    first = graph("Slice", network.features, [0], [1], [0])
    return graph("Add", graph("Mul", network.features, 0.0), first)


def hides_its_batch_in_a_shape(network):
    graph = network.graph
    turned = graph("Reshape", graph("Transpose", network.features), [16])
    return graph("Unsqueeze", turned, [0])


def hides_its_batch_in_a_table(network):
    """An operator that the lift takes to keep rows, with a constant that pairs them off."""
    graph = network.graph
    return graph("GatherElements", network.features, np.zeros((1, 16), np.int64), axis=0)


@pytest.mark.parametrize(
    "fault",
    [
        mixes_rows,
        hides_its_batch_in_a_slice,
        hides_its_batch_in_a_shape,
        hides_its_batch_in_a_table,
    ],
)
def test_a_batch_of_one_that_is_built_in(device, network, fault):
    result = check(network.save(fault(network)), device, dark(10) + pictures(40))
    assert result.last["precision"] == "float16"
    assert not [text for text in result.warnings if "one at a time" in text]
    assert (result.last["batch-size"] == 1) == ("dynamic batch" in result.last.get("rejected", ""))
    if fault is mixes_rows:
        assert result.last["batch-size"] == 1


def test_a_change_that_only_a_batch_shows_to_be_wrong_is_given_up(device, network):
    """Nothing in the graph tells that this operator counts the rows."""
    triangle = network.graph("Trilu", network.features)
    result = check(network.save(triangle), device, dark(10) + pictures(40))
    assert (result.last["precision"], result.last["batch-size"]) == ("float16", 1)
    assert result.last["rejected"].startswith("Not dynamic batch: Once changed, the model gives")


def test_a_dynamic_model_that_mixes_rows_runs_singly(device, tmp_path):
    network = Network(tmp_path / "model.onnx", "batch")
    result = check(network.save(mixes_rows(network)), device, pictures(48))
    assert result.last["batch-size"] == 1
    assert len([text for text in result.warnings if "one at a time" in text]) == 1


def overflowing(network, hiding):
    """Beyond float16 only for pixels over 200. After that, infinity stays so where 2 would be
    right, and `hiding` makes a plausible number of it."""
    graph = network.graph
    excess = graph(
        "Relu",
        graph("Conv", "image", np.full((4, 3, 1, 1), 1, np.float32), np.float32([-2.35] * 4)),
    )
    large = graph("Conv", excess, np.full((4, 4, 1, 1), 4e4, np.float32))
    small = graph("Conv", large, np.full((16, 4, 1, 1), 2e-6, np.float32))
    gate = graph("Flatten", graph("GlobalAveragePool", hiding(graph, small)))
    return graph("Mul", network.features, gate)


def behind_a_sigmoid(graph, values):
    return graph("Sigmoid", values)


def behind_a_relu(graph, values):
    """Infinity less infinity is NaN, which some kernels for the maximum drop."""
    mixed = np.zeros((16, 16, 1, 1), np.float32)
    mixed[:, 0], mixed[:, 1] = 2, -1
    return graph("Add", graph("Relu", graph("Conv", values, mixed)), 0.5)


def bright():
    picture = pictures(1)[0]
    picture[:16] = 255
    return picture


@pytest.mark.gpu
@pytest.mark.parametrize("hiding", [behind_a_sigmoid, behind_a_relu])
def test_an_overflow_on_a_late_bright_frame_is_run_again_in_float32(network, hiding):
    """On the CPU the runtime computes a float16 model in float32."""
    features = overflowing(network, hiding)
    model = network.save(features)
    frames = [*pictures(100), bright(), *pictures(30, seed=1)]
    result = check(model, "cuda", frames)
    assert result.descriptions[1]["precision"] == "float16"
    assert result.last["precision"] == "float32"
    assert result.last["rejected"] == "Not float16: Values in the model exceed float16's range."
    np.testing.assert_allclose(result.scores[100:], scores_of(model, frames[100:]), atol=1e-5)

    stated = check(model, "cuda", frames, "precision=float16")
    assert stated.last["precision"] == "float16"


def test_steps_near_the_range_stay_in_float32(device, network):
    features = overflowing(network, behind_a_sigmoid)
    result = check(network.save(features), device, [bright(), *pictures(30), bright()])
    assert result.last["precision"] == "float16"
    assert "rejected" not in result.last


def loses_precision(network, source="image"):
    """The difference of two nearly equal weights, which are equal in float16. Black hides that."""
    graph = network.graph
    pair = np.zeros((2, 3, 1, 1), np.float32)
    pair[0], pair[1] = 1.0004, 1
    back = np.zeros((16, 2, 1, 1), np.float32)
    back[:8, 0], back[:8, 1] = 2000, -2000
    lost = graph("Conv", graph("Conv", source, pair), back)
    return graph("Add", network.features, graph("Flatten", graph("GlobalAveragePool", lost)))


@pytest.mark.parametrize("n_dark", [60, 400])
def test_dark_frames_prove_nothing(device, network, n_dark):
    result = check(network.save(loses_precision(network)), device, dark(n_dark) + pictures(24))
    assert result.last["precision"] == "float32"
    assert result.last["rejected"].startswith("Not float16: ")


def drifting_boxes(network, field, amount):
    """Eight squares. Float16 takes between 0.3 and 0.75 of `amount` from one of their fields."""
    graph = network.graph
    lost = graph("Sub", loses_precision(network), network.features)
    lost = graph("Unsqueeze", graph("Slice", lost, [0], [8], [1]), [1])
    boxes = np.float32([[150 * index, 16, 100, 100, 0.8, 0.5] for index in range(8)]).T[None]
    drift = graph("Mul", lost, amount * np.eye(6, dtype=np.float32)[field, :, None])
    return graph.save(network.path, graph("Add", drift, boxes), [1, 6, 8])


@pytest.mark.parametrize(
    ("field", "amount"), [(0, 3), (1, 3), (2, 3), (3, 3), (4, 0.02), (5, 0.03)]
)
def test_oriented_boxes_that_float16_moves_stay_in_float32(device, network, field, amount):
    model, frames = drifting_boxes(network, field, amount), pictures(16)
    result = run(model, device, frames, "postprocess=obb")
    assert (result.last["precision"], result.last["changes"]) == ("float32", "dynamic batch")
    assert "results were not those" in result.last["rejected"]
    for frame, right in zip(result.frames, logits_of(model, frames), strict=True):
        found = [(each.score, each.rotation) for each in frame.objects]
        np.testing.assert_allclose(found, right[4:].T, atol=1e-4)


@pytest.mark.parametrize(
    ("amount", "settings"),
    [(0.3, "postprocess=obb"), (3, "postprocess=obb precision=float16"), (3, "postprocess=yolo")],
    ids=["hardly moved", "stated", "upright"],
)
def test_other_boxes_that_float16_moves_keep_it(device, network, tmp_path, amount, settings):
    if "yolo" in settings:
        (tmp_path / "labels.txt").write_text("one\ntwo\n")
        settings += f" labels={tmp_path / 'labels.txt'}"
    result = run(drifting_boxes(network, 0, amount), device, pictures(16), settings)
    assert result.last["changes"] == "dynamic batch, float16"
    assert all(frame.objects for frame in result.frames)


def test_a_logit_near_zero_is_no_disagreement(device, network):
    """Its sign is all rounding, and its score is a half either way."""
    graph, frames = network.graph, pictures(1) * 20
    logit = graph("MatMul", network.features, weights(16, 1))
    centre = logits_of(graph.save(network.path, logit, [1, 1]), frames[:1])
    model = graph.save(network.path, graph("Sub", logit, centre), [1, 1])
    result = run(model, device, frames, "postprocess=classify activation=sigmoid")
    assert result.last["precision"] == "float16"
    assert [frame.classes[0].score for frame in result.frames] == pytest.approx(
        [0.5] * 20, abs=1e-3
    )


def test_what_another_file_has_shown_proves_nothing(device, network):
    """Only bright pixels show the loss. The first run leaves the model in the cache."""
    graph = network.graph
    excess = graph("Relu", graph("Sub", "image", 0.7))
    model = network.save(loses_precision(network, excess))
    assert check(model, device, pictures(24)).last["precision"] == "float16"
    for _ in range(3):
        assert check(model, device, [bright()] * 24).last["precision"] == "float32"


def test_frames_are_sampled_long_after_the_start(device, network):
    """Only bright pixels show the loss, and they come once every other check has passed."""
    excess = network.graph("Relu", network.graph("Sub", "image", 0.7))
    model = network.save(loses_precision(network, excess))
    frames = pictures(200) + [bright()] * 4200
    result = run(model, device, frames)
    assert "float16" in [each["precision"] for each in result.descriptions]
    assert result.last["precision"] == "float32"
    np.testing.assert_allclose(result.scores[-1:], scores_of(model, frames[-1:]), atol=1e-4)


def test_small_values_that_are_lost_beside_large_ones_are_noticed(device, network):
    """As a detector's scores are beside its coordinates: the cosine and the best class agree."""
    graph = network.graph
    lost = graph("Sub", loses_precision(network), network.features)
    small = graph("MatMul", lost, np.full((16, 300), 1e-3, np.float32))
    large = graph("MatMul", network.features, 10 * weights(16, CLASSES))
    model = graph.save(network.path, graph("Concat", large, small, axis=1), [1, CLASSES + 300])
    result = run(model, device, pictures(24), "postprocess=classify activation=softmax top-k=1")
    assert "Not float16: An output's values differ" in result.last["rejected"]


def test_float16_that_is_stated_is_used_with_a_warning_where_it_differs(device, network):
    model = network.save(loses_precision(network))
    result = run(model, device, pictures(24), "precision=float16")
    assert result.last["precision"] == "float16"
    assert len(result.frames) == 24
    assert [text for text in result.warnings if "changes this model's results" in text]


@pytest.mark.gpu
def test_an_earlier_size_of_batch_can_be_replayed(data):
    """cuDNN unloads any kernels that it has compiled for a convolution when its shape changes."""
    photo = np.asarray(Image.open(data / "astronaut.png").convert("RGB"))
    frames = [np.roll(photo, 16 * index, axis=1) for index in range(8)]
    settings = "postprocess=yolox scale=1 channels=bgr max-wait=200000000 max-in-flight=8"
    with gstdlpack.Pipeline(describe(data / "yolox_nano.onnx", "cuda", settings)) as pipeline:
        for burst in 1, 1, 8, 8, 1, 8, 1:
            for number, frame in enumerate(frames[:burst]):
                pipeline.push(frame, format="RGB", pts_ns=1 + number)
            assert all(pipeline.pull(timeout=60).inferred for _ in range(burst))
        assert descriptions_of(pipeline)[-1]["changes"].startswith("dynamic batch")
        assert pipeline.stats("infer")["batch-size-max"] == 8


def test_a_precision_that_cannot_be_had_is_refused(device, tmp_path):
    model = onnx_models.constant(tmp_path / "none.onnx", [[1] * CLASSES], width=SIDE, height=SIDE)
    with pytest.raises(gstdlpack.PipelineError, match="cannot be converted"):
        run(model, device, pictures(1), "precision=float16")


def test_an_error_in_the_settings_is_that_of_the_model_as_given(device, network, tmp_path):
    graph = network.graph
    box = graph("Add", graph("MatMul", network.features, weights(16, 6) / 1e3), 0.0)
    box = graph("Add", box, np.float32([1, 1, 20, 20, 0.9, 0]))
    box = graph("Concat", graph("Slice", box, [0], [5], [1]), np.float32([[7]]), axis=1)
    model = graph.save(network.path, graph("Unsqueeze", box, [1]), [1, 1, 6])
    (tmp_path / "labels.txt").write_text("one\ntwo\nthree\n")
    with pytest.raises(gstdlpack.PipelineError, match="only 3 labels"):
        run(model, device, pictures(4), f"postprocess=yolo labels={tmp_path / 'labels.txt'}")


@pytest.mark.parametrize("count", [0, 1, 9])
def test_stopping_while_it_is_prepared(device, network, count):
    model = network.save()
    for _ in range(3):
        with gstdlpack.Pipeline(describe(model, device, "")) as pipeline:
            for frame in pictures(count):
                pipeline.push(frame, format="RGB")
    check(model, device, pictures(9))


@pytest.mark.gpu
def test_raw_tensors_are_checked_without_recording_a_graph(network):
    """A program that reads them may wait for the whole device, which fails during a recording."""
    result = launch(
        f"videotestsrc num-buffers=20 pattern=snow ! video/x-raw,format=RGB,width={SIDE},"
        f"height={SIDE} ! dlpackinfer model={network.save()} device=cuda mean=0 postprocess=none"
        " precision=float16 ! fakesink",
        env={"GST_DEBUG": "dlpack*:5"},
    ).check()
    assert "Against the model as given" in result.stderr
    assert "CUDA graph" not in result.stderr


def test_the_log_says_why_a_batch_size_was_chosen(network):
    result = launch(
        f"videotestsrc num-buffers=4 pattern=snow ! video/x-raw,format=RGB,width={SIDE},"
        f"height={SIDE} ! dlpackinfer model={network.save()} device=cpu mean=0 max-batch=16"
        " postprocess=classify precision=float32 ! fakesink",
        env={"GST_DEBUG": "dlpackengine:5"},
    ).check()
    assert "max-batch is 16 (stated), the input's batch is 1" in result.stderr
    assert "offers (dynamic batch, float16), the settings allow (dynamic batch)" in result.stderr
    assert "allow batches of 16" in result.stderr


@pytest.mark.gpu
def test_a_lone_live_frame_runs_on_its_own_thread_with_the_same_result(network):
    model = network.save()

    def classify(is_live):
        result = launch(
            f"videotestsrc is-live={is_live} num-buffers=120 pattern=ball ! video/x-raw,format=RGB,"
            f"width={SIDE},height={SIDE} ! dlpackinfer model={model} device=cuda mean=0 leaky=no"
            " postprocess=classify precision=float32 ! dlpackjson ! fdsink sync=false",
            env={"GST_DEBUG": "dlpackengine:6"},
        ).check()
        lines = map(json.loads, result.output.splitlines())
        scores = [[each["score"] for each in line["classes"]] for line in lines]
        return scores, "on the thread that brought it" in result.stderr

    (live, live_ran_there), (file, file_ran_there) = classify("true"), classify("false")
    assert (live_ran_there, file_ran_there) == (True, False)
    np.testing.assert_allclose(live, file, atol=1e-3)
