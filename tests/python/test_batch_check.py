# Each frame's outputs are those that it has alone, whatever a model's file declares of its batch.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import onnx
import onnxruntime
import pytest

import gstdlpack
from support import onnx_models
from support.models import needs_backend
from support.tensors import copies, place

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

SIDE = 8
LAST = 2**31
SINGLY = "Frames run one at a time"


def pictures(count, seed=0):
    colours = np.random.default_rng(seed).integers(130, 256, (count, 1, 1, 3), np.uint8)
    return list(np.tile(colours, (1, SIDE, SIDE, 1)))


def empty(count):
    """Pictures that differ, and in which `boxes` finds nothing."""
    return [picture // 2 for picture in pictures(count, seed=1)]


def start(batch="batch"):
    graph = onnx_models.Graph([batch, 3, SIDE, SIDE])
    return graph, graph("ReduceMean", "image", axes=[2, 3], keepdims=0)


def boxes(graph, means):
    """[batch,1,6]: one box in a bright picture, and zeros for a dark one."""
    weights = np.float32([[1, 0, 6, 1, 0.9, 0], [0, 1, 1, 6, 0, 0], [1, 1, 1, 1, 0, 0]])
    found = graph("Greater", graph("ReduceMin", means, axes=[1]), 0.5)
    box = graph("Mul", graph("MatMul", means, weights), graph("Cast", found, to=1))
    return graph("Unsqueeze", box, [1])


def traced(path, rows, **metadata):
    """A detector whose loop over pictures was traced for `rows`: later rows come back empty."""
    graph, means = start()
    found = boxes(graph, means)
    later = graph("Mul", graph("Slice", found, [rows], [LAST], [0]), 0.0)
    result = graph("Concat", graph("Slice", found, [0], [rows], [0]), later, axis=0)
    model = onnx.load(graph.save(path, result, ["batch", 1, 6]))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def alone(model, frames):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = (frame.transpose(2, 0, 1)[None].astype(np.float32) / 255 for frame in frames)
    return [session.run(["output"], {"image": feed})[0] for feed in feeds]


def describe(model, device, size, settings):
    return (
        f"appsrc max-bytes=0 max-buffers=0 ! dlpackinfer name=infer device={device} mean=0"
        f" model={gstdlpack.quote(model)} max-in-flight={size} max-wait=10000000000 {settings}"
        " ! appsink max-buffers=0"
    )


def run(model, device, frames, *, size=8, settings="postprocess=none"):
    """Runs batches of `size`. Returns the frames, the largest batch, and the warnings of it."""
    with gstdlpack.Pipeline(describe(model, device, size, settings)) as pipeline:
        for frame in frames:
            pipeline.push(frame, format="RGB")
        pipeline.end()
        results = list(pipeline)
        largest = pipeline.stats("infer")["batch-size-max"]
    return results, largest, [text for text in pipeline.warnings if SINGLY in text]


def check(model, device, frames, *, reference=None, **options):
    results, *rest = run(model, device, frames, **options)
    for result, right in zip(results, alone(reference or model, frames), strict=True):
        np.testing.assert_allclose(result.tensors["output"].numpy(), right, atol=1e-4)
    return rest


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("settings", ["", "max-batch=32"])
def test_an_export_with_nms_is_capped_at_its_traced_batch(device, tmp_path, rows, settings):
    arguments = f"{{'batch': {rows}, 'half': False, 'dynamic': True, 'nms': True}}"
    model = traced(tmp_path / "nms.onnx", rows, batch=str(rows), args=arguments)
    assert check(model, device, pictures(40), settings=f"postprocess=none {settings}") == [rows, []]


def test_an_export_without_nms_is_not_capped(device, tmp_path):
    arguments = "{'batch': 1, 'agnostic_nms': True, 'nms': False}"
    model = traced(tmp_path / "raw.onnx", 100, batch="1", args=arguments)
    assert check(model, device, pictures(16)) == [8, []]


def around_mean(graph, means):
    return graph("Sub", means, graph("ReduceMean", means, axes=[0]))


def over_maximum(graph, means):
    return graph("Div", means, graph("ReduceMax", means, keepdims=0))


def faintly_mixed(graph, means):
    return graph("Add", means, graph("Mul", graph("ReduceMean", means, axes=[0]), 0.02))


def reversed_rows(graph, means):
    return graph("Slice", means, [-1], [-LAST], [0], [-1])


def only_one_row(graph, means):
    return graph("Add", graph("Reshape", means, [1, 3]), means)


def mixing(path, mix, batch="batch"):
    graph, means = start(batch)
    return graph.save(path, mix(graph, means), [batch, 3])


@pytest.mark.parametrize("mix", [around_mean, over_maximum, faintly_mixed, reversed_rows])
@pytest.mark.parametrize("batch", ["batch", 4])
def test_a_model_that_mixes_rows_runs_singly_and_says_so_once(device, tmp_path, mix, batch):
    model, one = mixing(tmp_path / "many.onnx", mix, batch), mixing(tmp_path / "one.onnx", mix, 1)
    largest, (warning,) = check(model, device, pictures(21), reference=one)
    assert largest == 1
    assert "its output 'output' is not what the same frame gives alone" in warning


@pytest.mark.parametrize("mix", [over_maximum, reversed_rows])
def test_identical_frames_prove_nothing(device, tmp_path, mix):
    check(mixing(tmp_path / "net.onnx", mix), device, pictures(1) * 16 + pictures(40, seed=2))


def test_a_model_that_fails_on_a_batch_runs_singly(device, tmp_path):
    largest, (warning,) = check(mixing(tmp_path / "net.onnx", only_one_row), device, pictures(20))
    assert largest == 1
    assert "cannot be reshaped" in warning


@pytest.mark.parametrize(
    "beginning",
    [empty(24), [*pictures(1), *empty(7)] * 3, [*pictures(2), *empty(6)]],
    ids=["empty", "first row", "first rows"],
)
@pytest.mark.parametrize("rows", [1, 7])
def test_rows_that_had_no_content_are_not_trusted(device, tmp_path, beginning, rows):
    largest, warnings = check(traced(tmp_path / "net.onnx", rows), device, beginning + pictures(64))
    # A smaller batch may happen to be tried first, and be right.
    assert largest <= rows
    assert len(warnings) == 1


def test_another_output_does_not_vouch_for_an_empty_one(device, tmp_path):
    model = onnx.load(path := traced(tmp_path / "net.onnx", 1))
    model.graph.node.append(onnx.helper.make_node("Neg", ["image"], ["masks"]))
    model.graph.output.append(
        onnx.helper.make_tensor_value_info("masks", 1, ["batch", 3, SIDE, SIDE])
    )
    onnx.save(model, path)
    check(path, device, empty(16) + pictures(24))


def beside_scores(path, constant, rows=100):
    """Three scores that vary, and `constant` in the first `rows` of a batch, with zeros after."""
    graph, means = start()
    zeros = graph("Mul", graph("ReduceMean", means, axes=[1]), 0.0)
    first = graph("Add", graph("Slice", zeros, [0], [rows], [0]), np.float32(constant))
    later = graph("Mul", graph("Slice", zeros, [rows], [LAST], [0]), np.float32(constant))
    kind = onnx.helper.np_dtype_to_tensor_dtype(constant.dtype)
    other = graph("Cast", graph("Concat", first, later, axis=0), to=kind)
    model = onnx.load(graph.save(path, means, ["batch", 3]))
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(other, kind, ["batch", len(constant)])
    )
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("constant", "largest"),
    [
        pytest.param(np.int32([3]), 8, id="count"),
        pytest.param(np.float32([100]), 8, id="count in floats"),
        pytest.param(np.int64([0, 0, 0]), 8, id="one class"),
        pytest.param(np.float32([1, 1, 1]), 8, id="one class, from 1 in floats"),
        pytest.param(np.int32([0]), 1, id="count of nothing"),
        pytest.param(np.int32([-1]), 1, id="index of nothing"),
        pytest.param(np.float32([0, 0, 0]), 1, id="empty scores"),
        pytest.param(np.float32([-1, -1, -1]), 1, id="padding"),
        pytest.param(np.zeros(3, bool), 1, id="none is valid"),
        pytest.param(np.int64([0, 0]), 1, id="classes of another list"),
    ],
)
def test_an_output_may_be_constant_but_not_empty(device, tmp_path, constant, largest):
    model = beside_scores(tmp_path / "net.onnx", constant)
    assert check(model, device, pictures(16)) == [largest, []]


def test_a_constant_count_must_be_in_every_row(device, tmp_path):
    model = beside_scores(tmp_path / "net.onnx", np.int32([3]), rows=2)
    largest, warnings = check(model, device, pictures(16))
    assert (largest, len(warnings)) == (1, 1)


def torch_module(kind, path):
    torch = pytest.importorskip("torch")

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(2))

        def forward(self, images):
            means = images.mean((2, 3))
            if kind == "traced loop":
                found = torch.zeros_like(means)
                for row in range(len(means)):
                    found[row] = means[row]
                return found
            if kind == "counter":
                self.seen[:1].add_(torch.ones_like(means[:, 0]).sum())
                return means * 0 + self.seen[0]
            return means.relu_()

    module = torch.jit.trace(Module(), torch.zeros(1, 3, SIDE, SIDE), check_trace=False)
    module.seen.zero_()
    module.save(path)
    return path


@needs_backend("torch")
@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore::Warning")
class TestTorchScript:
    SETTINGS = f"postprocess=none width={SIDE} height={SIDE}"

    @pytest.mark.parametrize(("kind", "wanted"), [("right", (8, 0)), ("traced loop", (1, 1))])
    def test_its_batch_is_checked(self, device, tmp_path, kind, wanted):
        model, frames = torch_module(kind, tmp_path / "net.pt"), pictures(40)
        results, largest, warnings = run(model, device, frames, settings=self.SETTINGS)
        found = [each.tensors["output"].numpy() for each in results]
        np.testing.assert_allclose(found, [frame[:1, 0] / 255 for frame in frames], 1e-4)
        assert (largest, len(warnings)) == wanted

    def test_one_that_writes_to_a_buffer_sees_each_frame_once(self, tmp_path):
        model = torch_module("counter", tmp_path / "net.pt")
        results, *rest = run(model, "cpu", pictures(16), settings=self.SETTINGS)
        assert (results[-1].tensors["output"].numpy().max(), *rest) == (16, 8, [])


def test_a_small_batch_does_not_vouch_for_a_larger_one(device, tmp_path):
    model = traced(tmp_path / "net.onnx", 4)
    with gstdlpack.Pipeline(describe(model, device, 4, "postprocess=none")) as first:
        for frame in pictures(4):
            first.push(frame, format="RGB")
        first.pull(timeout=60)
        assert first.stats("infer")["batch-size-max"] == 4
        first.end()
        list(first)
        largest, warnings = check(model, device, pictures(24))
    assert (largest, len(warnings)) == (1, 1)


@pytest.mark.parametrize("count", [0, 64])
def test_a_right_model_is_batched_once_frames_have_content(device, tmp_path, count):
    model = traced(tmp_path / "net.onnx", 100)
    largest, warnings = check(model, device, empty(24) + pictures(count))
    # A frame that is still in flight takes one of the next batch's eight places.
    assert (largest > 1, warnings) == (count > 0, [])


def test_runs_of_one_frame_do_not_hide_the_others(device, tmp_path):
    frames = [frame for frame in pictures(2) for _ in range(16)]
    assert check(traced(tmp_path / "net.onnx", 100), device, frames, size=32) == [32, []]


@pytest.mark.parametrize("size", [5, 32])
def test_a_batch_that_outputs_do_not_declare_is_found(device, tmp_path, size):
    graph, means = start()
    flat = graph("Reshape", graph("Reshape", means, [-1]), [-1, 3])
    model = graph.save(tmp_path / "net.onnx", flat, ["rows", 3])
    assert check(model, device, pictures(2 * size), size=size) == [size, []]


def test_near_ties_that_change_places_do_not_cost_the_batch(device, tmp_path):
    """The tie between two boxes is broken by the batch's size, as rounding may break it."""
    graph, means = start()
    rows = graph("Cast", graph("Gather", graph("Shape", "image"), [0]), to=1)
    scores = graph("Concat", graph("Mul", rows, 1e-6), np.float32([1.5e-6]), axis=0)
    graph.nodes.append(onnx.helper.make_node("TopK", [scores, "two"], ["best", "order"]))
    graph.weights.append(onnx.numpy_helper.from_array(np.int64([2]), "two"))
    pair = graph("Mul", graph("Unsqueeze", means, [1]), np.float32([[1], [5]]))
    model = graph.save(
        tmp_path / "net.onnx", graph("Gather", pair, "order", axis=1), ["batch", 2, 3]
    )
    assert run(model, device, pictures(16))[1:] == (8, [])


@pytest.mark.parametrize(("dtype", "largest"), [(np.float16, 8), (np.float32, 1)])
def test_the_tolerance_follows_the_precision(device, tmp_path, dtype, largest):
    graph, means = start()
    rows = graph("Cast", graph("Gather", graph("Shape", "image"), [0]), to=1)
    off = graph("Mul", means, graph("Add", graph("Mul", rows, 0.001), 1.0))
    model = graph.save(tmp_path / "net.onnx", off, ["batch", 3], dtype)
    assert run(model, device, pictures(16))[1] == largest


@pytest.mark.parametrize("instances", [1, 3])
@pytest.mark.parametrize("rows", [2, 100])
def test_decoded_results_are_right_and_nothing_is_copied(device, tmp_path, rows, instances):
    """Without raw outputs, a GPU replays graphs around the comparison."""
    model, frames = traced(tmp_path / "net.onnx", rows), pictures(96)
    placed = [place(frame, device) for frame in frames] if device == "cuda" else frames
    settings = f"postprocess=yolo zero-copy=require instances={instances}"
    with copies(0):
        results, largest, _ = run(model, device, placed, settings=settings)
    found = [[each.score for each in result.objects] for result in results]
    np.testing.assert_allclose(found, [each[0, :, 4] for each in alone(model, frames)], atol=1e-3)
    assert largest == (8 if rows == 100 else 1)


def test_a_python_callable_sees_each_frame_once(tmp_path):
    (tmp_path / "counter.py").write_text(
        "import numpy as np\n"
        "seen = 0\n"
        "def count(images):\n"
        "    global seen\n"
        "    seen += images.shape[0]\n"
        "    return np.arange(seen - images.shape[0], seen)\n"
    )
    settings = f"postprocess=none width={SIDE} height={SIDE}"
    results, *rest = run(f"{tmp_path}/counter.py:count", "cpu", pictures(16), settings=settings)
    assert [result.tensors["output"].numpy().item() for result in results] == list(range(16))
    assert rest == [8, []]
