# The ONNX Runtime back end, against Python's onnxruntime on the CPU, with small generated models.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import gstdlpack
from support.launch import launch

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

WHEEL = Path(onnxruntime.__file__).parent / "capi"
CLASSES = 8
RELU = "(float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Relu(x) }"


@pytest.fixture
def make(tmp_path):
    """Saves a model, given in ONNX's text form without its name, and returns its path."""

    def save(text, *, ir_version=8, **weights):
        header = f'<ir_version: {ir_version}, opset_import: ["": 17]> model '
        model = onnx.parser.parse_model(header + text)
        for name, value in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        path = tmp_path / f"model-{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(model, path)
        return path

    return save


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def pictures(count, size=16):
    """RGB pictures that differ in colour, so that a stale result is a wrong one."""
    rng = np.random.default_rng(count)
    tints = rng.integers(0, 200, (count, 1, 1, 3))
    return list((tints + rng.integers(0, 56, (count, size, size, 3))).astype(np.uint8))


def as_input(picture, dtype=np.float32):
    return (picture.transpose(2, 0, 1)[None] / 255).astype(dtype)


def classifier(make, dtype=np.float32, size="16,16"):
    kind = "float16" if dtype == np.float16 else "float"
    return make(
        f"""({kind}[N,3,{size}] x) => ({kind}[N,{CLASSES}] y) {{
          a = Conv<pads=[1,1,1,1]>(x, first, bias)
          b = Relu(a)
          c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
          d = Conv(c, second)
          e = GlobalAveragePool(d)
          f = Flatten(e)
          y = Softmax(f)
        }}""",
        first=noise(16, 3, 3, 3, dtype=dtype) / 4,
        bias=noise(16, dtype=dtype, seed=1) / 4,
        second=noise(CLASSES, 16, 1, 1, dtype=dtype, seed=2) / 4,
    )


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


def pipeline(model, device, settings="postprocess=none", options=""):
    if options:
        settings += f" backend-options={gstdlpack.quote(options)}"
    return gstdlpack.Pipeline(
        f"appsrc ! dlpackinfer name=infer model={gstdlpack.quote(str(model))} device={device} "
        f"{settings} ! appsink"
    )


def binding(model, device, feed, options=""):
    """A pipeline that takes tensors like those of `feed`, and no video."""
    inputs = ",".join(f"{name}={name}" for name in feed)
    return pipeline(model, device, f"postprocess=none inputs={gstdlpack.quote(inputs)}", options)


def step(running, item):
    """The frame for one picture, or for one mapping of tensors."""
    running.push(item, format=None if isinstance(item, dict) else "RGB")
    return running.pull(timeout=60)


def assert_outputs(frames, expected, tolerance=1e-5):
    for frame, outputs in zip(frames, expected, strict=True):
        for name, value in outputs.items():
            found = frame.tensors[name].numpy()
            assert (found.dtype, found.shape) == (value.dtype, value.shape), name
            np.testing.assert_allclose(found, value, rtol=tolerance, atol=tolerance, err_msg=name)


def check(model, device, feeds, tolerance=1e-5, options=""):
    """Compares the outputs once the model has been closed. Returns the warnings."""
    with binding(model, device, feeds[0], options) as running:
        frames = [step(running, feed) for feed in feeds]
    assert_outputs(frames, reference(model, feeds), tolerance)
    return running.warnings


def scores(frame):
    by_label = {int(re.search(r"\d+", item.label)[0]): item.score for item in frame.classes}
    return [by_label[index] for index in range(CLASSES)]


def classifying(model, device, options="", settings=""):
    """Decoded results with no raw tensors, which is what lets the engine ask for graphs."""
    decode = f"postprocess=classify activation=none threshold=0 top-k={CLASSES} {settings}"
    decode += " prepare=false"
    return pipeline(model, device, decode, options)


def check_bursts(model, device, options, dtype, tolerance):
    """Classifies batches of changing size. Returns the warnings."""
    bursts = [1, 1, 4, 1, 8, 4, 1, 8]
    frames = pictures(sum(bursts))
    waiting = iter(frames)
    found = []
    with classifying(model, device, options, "max-wait=20000000") as running:
        for burst in bursts:
            for _ in range(burst):
                running.push(next(waiting), format="RGB")
            found += [scores(running.pull(timeout=60)) for _ in range(burst)]
    expected = reference(model, [{"x": as_input(picture, dtype)} for picture in frames])
    np.testing.assert_allclose(found, [outputs["y"][0] for outputs in expected], atol=tolerance)
    return running.warnings


def failure(model, device="cpu", options="", feed=None):
    feed = feed or {"x": noise(1, 3, 8, 8)}
    with (
        pytest.raises(gstdlpack.PipelineError) as raised,
        binding(model, device, feed, options) as running,
    ):
        step(running, feed)
    return str(raised.value)


def backend_warnings(warnings):
    return [text for text in warnings if re.search("on the CPU|CUDA graph|fuse=on", text)]


# Inputs and outputs


def test_weights_listed_as_inputs_are_not_asked_for(make, device):
    model = make(
        "(float[1,3,16,16] x, float[4,3,3,3] w) => (float[1,4,14,14] y) { y = Conv(x, w) }",
        ir_version=3,
        w=noise(4, 3, 3, 3),
    )
    (picture,) = pictures(1)
    with pipeline(model, device) as running:
        assert_outputs([step(running, picture)], reference(model, [{"x": as_input(picture)}]), 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 5e-3)])
def test_convolutions_follow_changes_of_size(make, device, dtype, tolerance):
    model = classifier(make, dtype, size="H,W")
    shapes = [(1, 3, 16, 16), (2, 3, 10, 24), (1, 3, 16, 16), (2, 3, 10, 24), (3, 3, 7, 5)]
    feeds = [{"x": noise(*shape, dtype=dtype, seed=seed)} for seed, shape in enumerate(shapes)]
    assert not backend_warnings(check(model, device, feeds, tolerance))


def test_uint8_channels_last_input(make, device):
    model = make(
        """(uint8[N,16,16,3] x) => (float[N,3,16,16] y) {
          a = Cast<to=1>(x)
          y = Transpose<perm=[0,3,1,2]>(a)
        }"""
    )
    (picture,) = pictures(1)
    with pipeline(model, device, "postprocess=none scale=1") as running:
        assert_outputs([step(running, picture)], reference(model, [{"x": picture[None]}]), 0)


def test_several_inputs_and_outputs_of_every_kind(make, device):
    model = make(
        """(float[N,5] a, float[N,5] b)
        => (float[N,5] difference, bool[N,5] greater, int64[N,1] best, float total) {
          difference = Sub(a, b)
          greater = Greater(a, b)
          best = ArgMax<axis=1>(a)
          total = ReduceSum<keepdims=0>(b)
        }"""
    )
    feeds = [{"b": noise(3, 5, seed=seed), "a": noise(3, 5, seed=seed + 9)} for seed in range(3)]
    check(model, device, feeds)


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,4] x) => (int64[2,M] y) { y = NonZero(x) }",
        # No operator here says that the length varies, and the first two runs suggest otherwise.
        """(float[1,4] x) => (float[M] y) <float zero = {0}, float one = {1}> {
          count = ReduceSum<keepdims=0>(x)
          y = Range(zero, count, one)
        }""",
    ],
    ids=["evident", "hidden"],
)
def test_outputs_of_varying_length(make, device, text):
    feeds = [{"x": (np.arange(4) < n).astype(np.float32)[None]} for n in (2, 2, 4, 0, 1, 2)]
    check(make(text), device, feeds)


def test_output_that_is_always_empty(make, device):
    model = make(
        """(float[N,4] x) => (float[N,0] y, float[N,4] z) <int64[1] at = {2}, int64[1] axis = {1}> {
          y = Slice(x, at, at, axis)
          z = Neg(x)
        }"""
    )
    check(model, device, [{"x": noise(2, 4, seed=seed)} for seed in range(3)])


def test_wrongly_declared_output_shape(make, device):
    # Exporters often give an output the symbols of the input, whatever its size.
    model = make(
        """(float[N,3,H,W] x) => (float[N,3,H,W] y) {
          y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        }"""
    )
    check(model, device, [{"x": noise(1, 3, 8, 12, seed=seed)} for seed in range(3)])


def test_input_and_constant_as_outputs(make, device):
    model = make(
        """(float[N,4] x) => (float[N,4] x, float[N,4] y, float[2] anchors) {
          y = Relu(x)
          anchors = Constant<value = float[2] {1, 2}>()
        }"""
    )
    check(model, device, [{"x": noise(2, 4, seed=seed)} for seed in range(3)])


def test_rows_are_not_split_where_the_model_mixes_them(make, device):
    model = make(
        "(float[N,3,16,16] x) => (float[3,16,16,N] y) { y = Transpose<perm=[1,2,3,0]>(x) }"
    )
    frames = pictures(3)
    with pipeline(model, device, "postprocess=none max-wait=200000000") as running:
        for picture in frames:
            running.push(picture, format="RGB")
        running.end()
        assert_outputs(list(running), reference(model, [{"x": as_input(p)} for p in frames]))


@pytest.mark.gpu
def test_misaligned_input_is_copied_with_a_warning(make):
    model = make("(float[2,4] x) => (float[2,4] y) { y = Neg(x) }")
    values = noise(9)
    whole = gstdlpack.as_tensor(values).copy("cuda:0")
    whole.wait()
    shifted = gstdlpack.Tensor.from_pointer(
        whole.data_ptr + 4, (2, 4), "float32", owner=whole, device="cuda:0"
    )
    with binding(model, "cuda", ["x"]) as running:
        assert_outputs([step(running, {"x": shifted})], [{"y": -values[1:].reshape(2, 4)}])
    assert any("not aligned" in text for text in running.warnings)


# Placement


@pytest.mark.parametrize("body", ["a = Neg(x) b = Det(a) y = Neg(b)", "y = Det(x)"])
def test_node_without_a_cuda_kernel_is_reported(make, device, body):
    model = make(f"(float[N,3,3] x) => (float[N] y) {{ {body} }}")
    warnings = check(model, device, [{"x": noise(2, 3, 3, seed=seed)} for seed in range(4)])
    assert ["Det" in text for text in backend_warnings(warnings)] == [True] * (device == "cuda")


def test_arithmetic_on_shapes_is_not_reported(make, device):
    model = make(
        """(float[N,4,W] x) => (float[N,K] y) <int64[1] rest = {-1}, int64[1] first = {0}> {
          shape = Shape(x)
          rows = Gather(shape, first)
          flat = Concat<axis=0>(rows, rest)
          a = Reshape(x, flat)
          y = Neg(a)
        }"""
    )
    assert not backend_warnings(check(model, device, [{"x": noise(2, 4, 3)}] * 2))


# Graphs


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 5e-3)])
@pytest.mark.parametrize("graphs", ["on", "off"])
def test_results_with_and_without_graphs(make, device, graphs, dtype, tolerance):
    # Each return to a batch size replays a graph that is older than another size's first run.
    warnings = check_bursts(classifier(make, dtype), device, f"graphs={graphs}", dtype, tolerance)
    assert not backend_warnings(warnings)


@pytest.mark.gpu
def test_one_shape_is_captured_once(make):
    result = launch(
        "videotestsrc num-buffers=9 ! video/x-raw,format=RGB,width=16,height=16 ! dlpackinfer "
        f"model={classifier(make)} device=cuda scale=1 postprocess=classify max-batch=1"
        " prepare=false ! fakesink",
        env={"GST_DEBUG": "dlpack*:6"},
    ).check()
    assert result.stderr.count("Captured the model as a CUDA graph") == 1


def test_graph_that_reads_tables_from_the_host(make, device):
    # Concat and Split of unequal parts upload their tables in every run.
    model = make(
        """(float[N,3,16,16] x) => (float[N,8] y) <int64[2] parts = {1, 2}> {
          a = GlobalAveragePool(x)
          b = Flatten(a)
          red, others = Split<axis=1>(b, parts)
          c = Concat<axis=1>(others, b, red, others)
          y = Softmax(c)
        }"""
    )
    frames = pictures(6)
    expected = reference(model, [{"x": as_input(picture)} for picture in frames])
    with classifying(model, device) as replaying, pipeline(model, device) as eager:
        for picture, outputs in zip(frames, expected, strict=True):
            np.testing.assert_allclose(scores(step(replaying, picture)), outputs["y"][0], atol=1e-5)
            assert_outputs([step(eager, picture)], [outputs])
    assert not backend_warnings(replaying.warnings)


def test_held_outputs_survive_the_graphs_of_another_element(make, device):
    model = classifier(make)
    frames = pictures(12)
    expected = reference(model, [{"x": as_input(picture)} for picture in frames])
    held = []
    with classifying(model, device) as replaying, pipeline(model, device) as raw:
        for picture, other, outputs in zip(frames, frames[::-1], expected[::-1], strict=True):
            np.testing.assert_allclose(scores(step(replaying, other)), outputs["y"][0], atol=1e-5)
            held.append(step(raw, picture))
    assert_outputs(held, expected)


def test_many_eager_runs(make, device):
    # More than the runs between two returns of the provider's pinned buffers.
    model = make("(float[1,4] x) => (float[1,6] y) { y = Concat<axis=1>(x, w) }", w=noise(1, 2))
    check(model, device, [{"x": noise(1, 4, seed=seed)} for seed in range(530)])


# Fused convolutions


@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.float16, "fuse=on"), (np.float16, "fuse=on,graphs=off"), (np.float32, "fuse=on,tf32=on")],
)
def test_fused_model_sees_one_batch_size(make, device, dtype, options):
    assert not backend_warnings(check_bursts(classifier(make, dtype), device, options, dtype, 5e-3))


@pytest.mark.gpu
def test_fusing_is_stated_and_leaves_no_file(make, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    result = launch(
        "videotestsrc num-buffers=3 ! video/x-raw,format=RGB,width=16,height=16 ! dlpackinfer "
        f"model={classifier(make, np.float16)} device=cuda scale=1 postprocess=classify "
        "backend-options=fuse=on ! fakesink",
        env={"TMPDIR": str(scratch)},
    ).check()
    assert "channels last, fused, graphs on" in result.log.replace("\\", "")
    assert not list(scratch.glob("gst-dlpack-*"))


def assert_classifies(running, model, size=16):
    frames = pictures(3, size)
    expected = reference(model, [{"x": as_input(each, np.float16)} for each in frames])
    found = [scores(step(running, picture)) for picture in frames]
    np.testing.assert_allclose(found, [each["y"][0] for each in expected], atol=5e-3)


@pytest.mark.gpu
def test_another_size_fails_only_its_own_element_of_a_fused_model(make):
    model = classifier(make, np.float16, "H,W")
    with classifying(model, "cuda", "fuse=on", "width=16 height=16") as first:
        assert_classifies(first, model)
        with (
            pytest.raises(gstdlpack.PipelineError, match="same max-batch, width and height"),
            classifying(model, "cuda", "fuse=on", "width=32 height=32") as larger,
        ):
            assert_classifies(larger, model, 32)
        assert_classifies(first, model)


def test_elements_share_a_fused_model_whatever_they_keep_of_it(make, device):
    model = classifier(make, np.float16)
    frames = pictures(3)
    expected = reference(model, [{"x": as_input(each, np.float16)} for each in frames])
    with (
        classifying(model, device, "fuse=on") as first,
        classifying(model, device, "fuse=on", "max-batch=2 instances=2") as smaller,
        pipeline(model, device, options="fuse=on") as raw,
    ):
        for running in (first, smaller):
            assert_classifies(running, model)
        held = [step(raw, picture) for picture in frames]
        assert_classifies(first, model)
    assert_outputs(held, expected, 5e-3)
    assert not backend_warnings(first.warnings)


@pytest.mark.gpu
def test_channels_first_convolution_is_not_fused(make):
    options = "fuse=on,provider.prefer_nhwc=0"
    warnings = check_bursts(classifier(make, np.float16), "cuda", options, np.float16, 5e-3)
    assert "cannot run channels-last" in "".join(backend_warnings(warnings))


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ("a = Compress<axis=0>(x, keep)", "can depend on the data"),
        (
            "a = If(keep) <then_branch = yes () => (float[N,3,8,8] b) { b = Relu(x) },"
            " else_branch = no () => (float[N,3,8,8] c) { c = Neg(x) }>",
            "It has a subgraph",
        ),
    ],
    ids=["varying", "subgraph"],
)
def test_convolution_that_may_change_shape_is_not_fused(make, device, choice, reason):
    text = f"(float[N,3,8,8] x, bool[1] keep) => (float[M,4,8,8] y) {{ {choice} y = Conv(a, w) }}"
    feed = {"x": noise(1, 3, 8, 8), "keep": np.array([True])}
    warnings = check(make(text, w=noise(4, 3, 1, 1) / 4), device, [feed], 1e-2, "fuse=on,tf32=on")
    assert (reason in "".join(warnings)) == (device == "cuda")


@pytest.mark.gpu
def test_fusing_does_not_turn_on_tf32(make):
    assert "tf32=on" in failure(classifier(make), "cuda", "fuse=on", {"x": noise(1, 3, 16, 16)})


# Bad files and options


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: np.random.default_rng(0).bytes(4096), "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data.replace(b"Softmax", b"Softmin"), "Softmin"),
    ],
    ids=["empty", "half", "last byte", "noise", "pointer", "unknown operator"],
)
def test_bad_file(make, capfd, damage, reason):
    model = classifier(make)
    model.write_bytes(damage(model.read_bytes()))
    message = failure(model)
    assert model.name in message
    assert reason in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("output", "body", "reason"),
    [
        ("seq(float[N,3,8,8]) y", "y = SequenceConstruct(x)", "not a tensor"),
        ("string[N,3,8,8] y", "y = Cast<to=8>(x)", "strings"),
    ],
)
def test_output_that_is_no_tensor_of_numbers(make, output, body, reason):
    message = failure(make(f"(float[N,3,8,8] x) => ({output}) {{ {body} }}"))
    assert "`y`" in message
    assert reason in message


def test_failure_inside_the_model(make, device, capfd):
    model = make("(float[N,K] x) => (float[3] y) <int64[1] three = {3}> { y = Reshape(x, three) }")
    message = failure(model, device, feed={"x": noise(2, 2)})
    assert "cannot be reshaped" in message
    assert "onnxruntime::" not in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("option", "remedy"),
    [
        ("colour=blue", "tf32, graphs, fuse, threads"),
        ("tf32=maybe", "on or off"),
        ("threads=-1", "a number"),
        ("threads=1.5", "a number"),
        ("provider=metal", "cuda or tensorrt"),
        ("fuse=maybe", "on or off"),
        ("provider.fuse_conv_bias=1", "option fuse"),
        ("provider.enable_cuda_graph=1", "option graphs"),
        ("provider.user_compute_stream=1", "stream"),
    ],
)
def test_bad_option(make, option, remedy):
    message = failure(make(RELU), options=option)
    assert option in message
    assert remedy in message


def test_good_options(make, device):
    options = "tf32=on,graphs=off,threads=2,provider=cuda,provider.cudnn_conv_use_max_workspace=0"
    check(make(RELU), device, [{"x": noise(1, 3, 8, 8)}], options=options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("option", "reason"),
    [("provider.colour=blue", "colour"), ("provider.gpu_mem_limit=16", "Out of GPU memory")],
)
def test_options_reach_the_cuda_provider(make, option, reason):
    assert reason in failure(classifier(make), "cuda", option, {"x": noise(1, 3, 16, 16)})


# Finding the library. A process chooses once, so each of these is a process.


def launch_with(model, **env):
    return launch(
        "videotestsrc num-buffers=2 ! video/x-raw,format=RGB,width=8,height=8 "
        f"! dlpackinfer model={model} device=cpu scale=1 postprocess=none ! fakesink",
        env={"GST_DEBUG": "dlpack*:6", **env},
    )


@pytest.mark.parametrize(
    "place", [WHEEL, *WHEEL.glob("libonnxruntime.so*")], ids=["folder", "file"]
)
def test_named_library_is_used(make, place):
    result = launch_with(make(RELU), GST_DLPACK_ONNXRUNTIME=str(place)).check()
    assert f"{WHEEL}/libonnxruntime.so" in result.stderr


@pytest.mark.parametrize(
    ("name", "reason"),
    [("absent.so", "does not exist"), ("", "no libonnxruntime.so"), ("text.so", "text.so: ")],
)
def test_wrongly_named_library_is_an_error(make, tmp_path, name, reason):
    (tmp_path / "text.so").write_text("not a library")
    (error,) = launch_with(make(RELU), GST_DLPACK_ONNXRUNTIME=str(tmp_path / name)).errors
    assert "GST_DLPACK_ONNXRUNTIME" in error
    assert reason in error


@pytest.mark.parametrize("route", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
def test_wheel_is_found(make, tmp_path, route):
    # The loader takes the first file of this name, so the system's library is out of reach.
    hiding = tmp_path / "hiding"
    hiding.mkdir()
    (hiding / "libonnxruntime.so.1").write_text("not a library")
    packages = tmp_path / "an [odd] name" / "lib" / "python3.12" / "site-packages"
    packages.mkdir(parents=True)
    (packages / "onnxruntime").symlink_to(WHEEL.parent)
    env = {
        "GST_DLPACK_ONNXRUNTIME": "",
        "VIRTUAL_ENV": "",
        "CONDA_PREFIX": "",
        "LD_LIBRARY_PATH": f"{hiding}:{os.environ.get('LD_LIBRARY_PATH', hiding)}",
    }
    if route == "PATH":
        (hiding / "python3").symlink_to(sys.executable)
        env |= {"PATH": f"{hiding}:{os.environ['PATH']}", "PYTHONPATH": str(packages)}
    else:
        env[route] = str(packages.parents[2])
    result = launch_with(make(RELU), **env).check()
    assert f"{packages}/onnxruntime/capi/libonnxruntime.so" in result.stderr
