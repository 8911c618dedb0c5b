# What the ONNX back end makes of a model: float16 with its guard, the peaks, and the cache.
# SPDX-License-Identifier: LGPL-2.1-or-later
#
# ONNX's reference evaluator judges the float16 files, because ONNX Runtime's CPU provider computes
# them in float32 and so hides an overflow.

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.models import needs_backend
from support.onnx_models import Graph

pytestmark = [needs_backend("onnxruntime"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

BATCH, SIZE, FLOAT16, FUSE, PEAKS = 1, 2, 4, 8, 16
SHAPE = [1, 3, 4, 4]
DIM, BRIGHT = np.full(SHAPE, 0.01, np.float32), np.ones(SHAPE, np.float32)
PICTURE = np.random.default_rng(0).random(SHAPE, np.float32)


class Backend:
    """Runs tests/check/onnx-prepare.c, with a cache of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache/gst-dlpack/models"
        places = os.environ["GST_DLPACK_BACKEND_PATH"].split(os.pathsep)
        modules = (Path(place, "libgstdlpack-onnxruntime.so") for place in places)
        self.module = next(module for module in modules if module.exists())

    def start(self, model, **settings):
        flags = [f"--{key}" if to is True else f"--{key}={to}" for key, to in settings.items()]
        return subprocess.Popen(
            [self.module.with_name("onnx-prepare"), self.module, model, *flags],
            env={**os.environ, "XDG_CACHE_HOME": str(self.folder / "cache")},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def open(self, model, **settings):
        process = self.start(model, **settings)
        printed, error = process.communicate()
        assert process.returncode == 0, error
        return json.loads(printed)

    def refusal(self, model, **settings):
        process = self.start(model, **settings)
        error = process.communicate()[1]
        assert process.returncode == 1
        return error

    def rewritten(self, model, changes=FLOAT16, **settings):
        before = set(self.cache.glob("*.onnx"))
        self.open(model, changes=changes, approve=1, **settings)
        (path,) = set(self.cache.glob("*.onnx")) - before
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)

    def peaks(self, model, picture, **settings):
        picture.tofile(self.folder / "picture")
        found = self.open(model, changes=PEAKS, picture=self.folder / "picture", **settings)
        return np.float32(found["peaks"])


@pytest.fixture
def backend(tmp_path):
    return Backend(tmp_path)


def weights(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.3, shape).astype(np.float32)


def evaluate(model, picture):
    model = onnx.load(model) if isinstance(model, Path) else model
    return ReferenceEvaluator(model).run(None, {"image": picture})


def operators(model, kind):
    """Those whose result has that type, in order, without the guard's own."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.value_info, *graph.output]}
    found = [node.op_type for node in graph.node if types[node.output[0]] == kind]
    return found[: found.index("ReduceSum")] if "ReduceSum" in found else found


def n_watched(model):
    return model.graph.output[-1].type.tensor_type.shape.dim[0].dim_value


def between_layers(path, middle, shape=SHAPE):
    """A model with `middle(graph, x)` between two convolutions of 16 channels."""
    g = Graph(shape)
    x = middle(g, g("Conv", "image", weights(16, 3, 1, 1)))
    return g.save(path, g("Conv", x, weights(2, 16, 1, 1)), [shape[0], 2, *shape[2:]])


@pytest.fixture
def plain(tmp_path):
    return between_layers(tmp_path / "plain.onnx", lambda g, x: g("Relu", x))


def silu(g, x):
    return g("Mul", x, g("Sigmoid", x))


def gelu(g, x):
    return g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, 1.4142)), 1.0)), 0.5)


def layer_norm(g, x):
    centred = g("Sub", x, g("ReduceMean", x, axes=[-1]))
    variance = g("ReduceMean", g("Pow", centred, 2.0), axes=[-1])
    return g("Div", centred, g("Sqrt", g("Add", variance, 1e-12)))


def test_a_detector_has_float16_layers_and_float32_boxes(backend, tmp_path):
    g = Graph(SHAPE)
    x = silu(g, g("Conv", "image", weights(16, 3, 3, 3), weights(16), pads=[1] * 4))
    x = g("Resize", x, "", np.float32([1, 1, 2, 2]))
    bins = g("Reshape", g("Conv", x, weights(16, 16, 1, 1)), [1, 16, 4, 16])
    steps = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)
    offsets = g("Conv", g("Softmax", bins, axis=1), steps)
    path = g.save(tmp_path / "m.onnx", g("Add", offsets, 4000.3), [1, 1, 4, 16])

    half = backend.rewritten(path)
    assert operators(half, TensorProto.FLOAT16) == (
        ["Cast", "Conv", "Sigmoid", "Mul", "Resize", "Conv", "Reshape"]
    )
    assert operators(half, TensorProto.FLOAT) == ["Cast", "Softmax", "Conv", "Add", "Cast"]
    boxes, guard = evaluate(half, PICTURE)
    # float16 has steps of 2 there.
    np.testing.assert_allclose(boxes, evaluate(path, PICTURE)[0], atol=0.02)
    assert np.isfinite(guard).all() and guard.shape == (1,)
    said = backend.open(path, changes=FLOAT16)
    assert (said["precision"], said["outputs"], said["has_peaks"]) == ("float16", 1, 1)
    assert said["keeps_rows"]


def test_weights_are_rounded_as_numpy_rounds_them(backend, tmp_path):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e5)])
    values = np.stack([values, -values, values * 1e-9], 1).reshape(-1, 3, 1, 1)
    g = Graph(SHAPE)
    path = g.save(tmp_path / "m.onnx", g("Conv", "image", values), [1, len(values), 4, 4])
    stored = max(backend.rewritten(path).graph.initializer, key=lambda t: len(t.raw_data))
    assert stored.raw_data == values.astype(np.float16).tobytes()


DELICATE = {
    "epsilon": (
        lambda g, x: g("Mul", g("Add", g("Mul", x, 0.0), 1e-9), 1e9),
        ["Add", "Mul", "Conv"],
    ),
    "mask": (
        lambda g, x: g("Softmax", g("Add", x, np.float32([0, 0, -1e9, -3e38]))),
        ["Add", "Softmax"],
    ),
    "normalisation": (
        lambda g, x: layer_norm(g, g("Mul", x, 3000.0)),
        ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div"],
    ),
    "exponential": (lambda g, x: g("Log", g("Exp", g("Add", x, 12.0))), ["Exp", "Log"]),
}


@pytest.mark.parametrize("name", DELICATE)
def test_delicate_steps_stay_in_float32(name, backend, tmp_path):
    middle, single = DELICATE[name]
    path = between_layers(tmp_path / "m.onnx", middle)
    half = backend.rewritten(path)
    assert [each for each in operators(half, TensorProto.FLOAT) if each != "Cast"] == single
    result, guard = evaluate(half, PICTURE)
    np.testing.assert_allclose(result, evaluate(path, PICTURE)[0], atol=0.03)
    assert np.isfinite(guard).all()


def test_a_tiny_class_token_does_not_hold_the_model_in_float32(backend, tmp_path):
    def with_token(g, x):
        token = g("Expand", weights(1, 16, 1, 1) * 1e-6, [1, 16, 1, 4])
        return g("Slice", g("Concat", token, x, axis=2), [0], [4], [2])

    half = backend.rewritten(between_layers(tmp_path / "m.onnx", with_token))
    assert {"Concat", "Slice"} <= set(operators(half, TensorProto.FLOAT16))


def overflowing(path, hide):
    """A bright picture takes the first layer to 90,000, and the second brings that back to 0.9."""
    g = Graph(SHAPE)
    x = g("Relu", g("Conv", "image", np.full([16, 3, 1, 1], 3e4, np.float32)))
    x = hide(g, g("Conv", x, np.full([16, 1, 1, 1], 1e-4, np.float32), group=16))
    return g.save(path, g("Conv", x, weights(2, 16, 1, 1)), [1, 2, 4, 4])


HIDING = {
    "nothing": lambda g, x: x,
    "sigmoid": lambda g, x: g("Sigmoid", x),
    "tanh": lambda g, x: g("Tanh", x),
    "clip": lambda g, x: g("Clip", x, 0.0, 20.0),
    "hard sigmoid": lambda g, x: g("HardSigmoid", x, alpha=0.01),
    "min": lambda g, x: g("Min", x, 20.0),
    "divisor": lambda g, x: g("Div", 1.0, x),
    "negative power": lambda g, x: g("Pow", x, -1.0),
    "exp": lambda g, x: g("Exp", g("Neg", x)),
    "comparison": lambda g, x: g("Cast", g("Less", x, 20.0), to=TensorProto.FLOAT),
    "integer": lambda g, x: g("Cast", g("Cast", x, to=TensorProto.INT8), to=TensorProto.FLOAT),
    "narrow relu": lambda g, x: g(
        "Tile", g("Relu", g("Conv", x, -np.ones([1, 16, 1, 1], np.float32), [np.float32(200)])),
        [1, 16, 1, 1],
    ),
    "negated relu": lambda g, x: g("Relu", g("Sub", 20.0, x)),
    "scaled softplus": lambda g, x: g("Softplus", g("Add", g("Mul", x, -0.1), 1.0)),
    "another's gate": lambda g, x: g(
        "Mul", g("Sigmoid", x), g("Conv", "image", weights(16, 3, 1, 1))
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", HIDING)
def test_the_guard_shows_an_overflow_that_the_output_hides(name, backend, tmp_path):
    half = backend.rewritten(overflowing(tmp_path / "m.onnx", HIDING[name]))
    assert np.isfinite(evaluate(half, DIM)[1]).all()
    result, guard = evaluate(half, BRIGHT)
    assert np.isfinite(result).all() == (name != "nothing")
    assert not np.isfinite(guard).all()


def relu6(g, x):
    x = g("Conv", g("Clip", x, 0.0, 6.0), weights(16, 16, 1, 1))
    return g("Clip", g("Conv", x, weights(16, 16, 1, 1)), 0.0, 6.0)


@pytest.mark.parametrize("middle", [silu, gelu, layer_norm, relu6])
def test_usual_activations_need_no_watch_of_their_own(middle, backend, tmp_path):
    assert n_watched(backend.rewritten(between_layers(tmp_path / "m.onnx", middle))) == 1
    if middle is not relu6:
        half = backend.rewritten(overflowing(tmp_path / "n.onnx", middle))
        assert n_watched(half) == 1 and not np.isfinite(evaluate(half, BRIGHT)[1]).all()


def test_many_large_values_are_no_overflow(backend, tmp_path):
    g = Graph(SHAPE)
    x = g("Conv", "image", np.full([16, 3, 1, 1], 2e4, np.float32))
    result, guard = evaluate(
        backend.rewritten(g.save(tmp_path / "m.onnx", x, [1, 16, 4, 4])), BRIGHT
    )
    assert (result == 6e4).all() and np.isfinite(guard).all()


@pytest.mark.parametrize("changes", [FLOAT16, BATCH | SIZE | FLOAT16])
def test_a_step_with_a_high_peak_can_stay_in_float32(changes, backend, tmp_path):
    path = overflowing(tmp_path / "m.onnx", HIDING["sigmoid"])
    expected = evaluate(path, -BRIGHT)[0]
    peaks = backend.peaks(path, -BRIGHT)
    np.testing.assert_allclose(peaks, [1, 9e4, 0, abs(expected).max()], rtol=1e-5)

    half = backend.rewritten(path, changes, large=peaks.argmax())
    assert operators(half, TensorProto.FLOAT16).count("Conv") == 1
    result, guard = evaluate(half, BRIGHT)
    np.testing.assert_allclose(result, evaluate(path, BRIGHT)[0], atol=0.005)
    assert np.isfinite(guard).all()
    assert "no step 4" in backend.refusal(path, changes=FLOAT16, large=4)


def test_an_old_export_is_converted(backend, tmp_path):
    """It lists weights as inputs and as numbers, shares them, and has Constant and Cast nodes."""
    shared = helper.make_tensor("w", TensorProto.FLOAT, [3, 3, 1, 1], weights(9))
    nodes = [
        helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(weights(3, 1, 1))),
        helper.make_node("Identity", ["w"], ["w2"]),
        helper.make_node("Conv", ["image", "w"], ["a"]),
        helper.make_node("Cast", ["a"], ["b"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["b", "k"], ["c"]),
        helper.make_node("Clip", ["c"], ["d"], min=0.0, max=6.0),
        helper.make_node("Conv", ["d", "w2"], ["e"]),
        helper.make_node("Add", ["e", "k"], ["output"]),
    ]
    image, listed, output, inner = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in {"image": SHAPE, "w": shared.dims, "output": SHAPE, "a": SHAPE}.items()
    )
    graph = helper.make_graph(nodes, "old", [image, listed], [output, inner], [shared])
    path = tmp_path / "m.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=3), path
    )

    half = backend.rewritten(path)
    # That version of Clip has no float16 kernel on a GPU.
    assert [each for each in operators(half, TensorProto.FLOAT) if each != "Cast"] == [
        "Clip",
        "Add",
    ]
    assert [len(each.dims) for each in half.graph.initializer].count(4) == 1
    for found, expected in zip(evaluate(half, PICTURE)[:2], evaluate(path, PICTURE), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.002)


def test_real_detectors_are_cast_only_at_their_ends(backend, data):
    for name, n_outputs in {"yolox_nano.onnx": 9, "version-RFB-320.onnx": 4}.items():
        half = backend.rewritten(data / name)
        casts = [node.attribute[0].i for node in half.graph.node if node.op_type == "Cast"]
        assert (casts.count(TensorProto.FLOAT16), casts.count(TensorProto.FLOAT)) == (1, n_outputs)


def test_only_what_can_work_is_offered(backend, plain, tmp_path):
    def offered(middle, shape=SHAPE):
        return backend.open(between_layers(tmp_path / "m.onnx", middle, shape))["possible_changes"]

    def reshaped(g, x):
        return g("Reshape", x, g("Shape", x))

    def quantised(g, x):
        return g("DequantizeLinear", g("QuantizeLinear", x, 0.1), 0.1)

    assert offered(silu) == BATCH | FLOAT16 | PEAKS
    assert offered(silu, ["n", 3, 4, 4]) == FLOAT16 | PEAKS
    assert offered(reshaped, ["n", 3, 4, 4]) == SIZE | FLOAT16 | PEAKS
    assert offered(silu, [1, 3, "h", "w"]) == BATCH | SIZE | FLOAT16 | PEAKS
    assert offered(lambda g, x: g("Add", x, g("RandomNormalLike", x))) == 0
    assert offered(quantised) == 0
    assert backend.open(plain, option="tf32=off")["possible_changes"] == BATCH


def test_work_that_nobody_waits_for_fails(backend, plain, tmp_path):
    assert "cancelled" in backend.refusal(plain, changes=FLOAT16, cancel=True)
    PICTURE.tofile(tmp_path / "picture")
    error = backend.refusal(plain, changes=PEAKS, picture=tmp_path / "picture", interrupt=True)
    assert "interrupted" in error


def test_a_file_that_was_replaced_meanwhile_is_not_prepared(backend, plain, tmp_path):
    other = between_layers(tmp_path / "other.onnx", silu)
    assert "has changed" in backend.refusal(plain, changes=FLOAT16, replace=other)


def test_a_file_that_nests_without_end_is_refused(backend, tmp_path):
    def field(tag, size):
        return bytes([tag, *(size >> shift & 127 | 128 for shift in (0, 7, 14)), size >> 21])

    # A model's graph, and in turn its node, that one's attribute and that one's graph.
    tags = [0x3A, *[0x0A, 0x2A, 0x32] * 20_000]
    path = tmp_path / "m.onnx"
    path.write_bytes(b"".join(field(tag, 5 * (len(tags) - 1 - i)) for i, tag in enumerate(tags)))
    assert "is not an ONNX model" in backend.refusal(path)


def approved(backend, model, **settings):
    return backend.open(model, **{"changes": FLOAT16, **settings})["approved_rows"]


def test_an_approval_holds_for_the_same_content_and_settings(backend, plain, tmp_path):
    assert approved(backend, plain) == 0 and not backend.cache.exists()
    assert approved(backend, plain, approve=8) == 0
    (stored,) = backend.cache.glob("*.onnx")
    first = stored.stat().st_ino
    assert approved(backend, plain, approve=32) == 8
    assert approved(backend, plain, approve=4) == 32
    assert approved(backend, plain.rename(tmp_path / "moved.onnx")) == 32
    assert stored.stat().st_ino == first
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in [backend.cache, *backend.cache.iterdir()]
    )

    for other in ({"fingerprint": "another GPU"}, {"option": "graphs=off"}, {"large": 2}):
        assert approved(backend, tmp_path / "moved.onnx", **other) == 0
    assert approved(backend, between_layers(tmp_path / "moved.onnx", silu)) == 0


def test_external_weights_are_read_and_count_as_content(backend, plain, tmp_path):
    expected = evaluate(plain, PICTURE)[0]
    onnx.save(onnx.load(plain), plain, save_as_external_data=True, location="w", size_threshold=0)
    np.testing.assert_allclose(evaluate(backend.rewritten(plain), PICTURE)[0], expected, atol=0.002)
    assert approved(backend, plain) == 1
    (tmp_path / "w").write_bytes((-np.fromfile(tmp_path / "w", np.float32)).tobytes())
    assert approved(backend, plain) == 0


@pytest.mark.parametrize("ending", ["onnx", "approved"])
def test_a_damaged_entry_is_made_again(ending, backend, plain):
    backend.open(plain, changes=FLOAT16, approve=8)
    (path,) = backend.cache.glob(f"*.{ending}")
    whole = path.read_bytes()
    middle = len(whole) // 2 if ending == "onnx" else 8
    for damaged in (b"", whole[:-3], whole[:middle] + b"\xff" + whole[middle + 1 :]):
        path.write_bytes(damaged)
        if ending == "onnx":
            assert approved(backend, plain) == 8
        else:
            assert approved(backend, plain, approve=8) == 0
        assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_done_without(backend, plain, tmp_path):
    (tmp_path / "cache").touch()
    assert [approved(backend, plain, approve=8) for _ in range(2)] == [0, 0]


def test_processes_that_start_together_leave_one_entry(backend, plain):
    for process in [backend.start(plain, changes=FLOAT16, approve=8) for _ in range(4)]:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    assert sorted(path.suffix for path in backend.cache.iterdir()) == [".approved", ".onnx"]
    assert approved(backend, plain) == 8


def test_leftovers_and_the_least_recently_used_go(backend, plain):
    def put(name, size, hours):
        with (backend.cache / name).open("wb") as file:
            file.truncate(size)
        os.utime(backend.cache / name, (time.time() - hours * 3600,) * 2)

    backend.open(plain, changes=FLOAT16, approve=8)
    for path in backend.cache.iterdir():
        os.utime(path, (0, 0))
    put("old.onnx", 1200 << 20, 48)
    put("recent.onnx", 1200 << 20, 24)
    put("killed.onnx.AB12CD", 10, 2)
    put("under-way.onnx.AB12CD", 10, 0)
    assert approved(backend, plain) == 8
    backend.open(plain, changes=FLOAT16, approve=8, fingerprint="another GPU")
    names = {path.name for path in backend.cache.iterdir()}
    assert {name for name in names if len(name) < 32} == {"recent.onnx", "under-way.onnx.AB12CD"}
    assert len(names) == 6
    (backend.cache / "recent.onnx").unlink()
