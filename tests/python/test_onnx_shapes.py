# Lifting the batch of ONNX models and folding their shape arithmetic, against single runs of the
# model as given in Python's onnxruntime.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import random
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

BUILD = Path(os.environ.get("GST_DLPACK_BUILD") or Path(__file__).parents[2] / "build")
PROGRAM = BUILD / "tests/check/onnx-shapes"
SHAPE_OPERATORS = {"Shape", "Size", "Range", "ConstantOfShape"}
SIZE = (4, 16)  # The exporter fixes the length of a sequence, so the area is that of 8 x 8.

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the C tests are not built")


def parse(body, shape, *, opset=18, kind="float"):
    """A model from `x` to `y`. Its body can use a few constants."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]> model ({kind}[{shape}] x) => (y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}".replace("(y)", f"({kind}[] y)", 1))
    constants = {f"i{n}": np.array([n]) for n in range(4)} | {
        f"s{n}": np.array(n) for n in range(4)
    }
    constants["token"] = np.arange(16, dtype="f4").reshape(1, 1, 4, 4)
    constants["rows"] = np.arange(2, dtype="f4").reshape(2, 1, 1, 1)
    constants["heads"] = np.arange(3, dtype="f4").reshape(3, 1, 1)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.helper.set_model_props(model, {"stride": "32"})
    return model


def ints(name, *values):
    return f"{name} = Constant<value_ints={list(values)}>() "


@pytest.fixture
def attempt(tmp_path):
    def run(model, *size):
        onnx.save(model, tmp_path / "given.onnx")
        command = [PROGRAM, tmp_path / "given.onnx", tmp_path / "changed.onnx", *map(str, size)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")

    return run


@pytest.fixture
def change(attempt, tmp_path):
    """Folds for a size, or lifts without one."""

    def run(model, *size):
        done = attempt(model, *size)
        assert done.returncode == 0, done.stderr
        changed = onnx.load(tmp_path / "changed.onnx")
        assert changed.metadata_props == model.metadata_props
        assert [o.name for o in changed.graph.output] == [o.name for o in model.graph.output]
        return changed

    return run


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def operators(model):
    return {node.op_type for node in model.graph.node}


def assert_same_rows(changed, given, *, count=5, tolerance=1e-5):
    """Each row of a batch is what the model as given makes of that picture."""
    changed, given = session(changed), session(given)
    (image,) = changed.get_inputs()
    rows = given.get_inputs()[0].shape[0]
    kind = np.float16 if "float16" in image.type else np.float32
    pictures = np.random.default_rng(0).random((count, *image.shape[1:])).astype(kind)
    batch = changed.run(None, {image.name: pictures})
    assert not np.array_equal(batch[0][0], batch[0][1])
    for row, picture in enumerate(pictures):
        alone = np.repeat(picture[None], rows if isinstance(rows, int) else 1, axis=0)
        for got, wanted in zip(batch, given.run(None, {image.name: alone}), strict=True):
            assert got.shape == (count, *wanted.shape[1:])
            np.testing.assert_allclose(got[row], wanted[0], rtol=tolerance, atol=tolerance)


LIFTED = {
    "shared shape": ints("s", 1, 3, -1) + "a = Reshape(x, s) b = Reshape(x, s) y = Mul(a, b)",
    "allowzero": ints("s", 1, -1, 4) + "y = Reshape<allowzero=1>(x, s)",
    "class token": "y = Concat<axis=1>(token, x)",
    "expanded token": ints("s", 1, 2, 4, 4) + "t = Expand(token, s) y = Concat<axis=1>(t, x)",
    "mask": "m = Cast<to=9>(token) b = Cast<to=9>(x) c = Concat<axis=1>(m, b) "
    "f = Cast<to=1>(c) g = Concat<axis=1>(x, token) y = Add(f, g)",
    "batch times heads": ints("s", 3, 4, 4)
    + ints("t", 1, 48)
    + "a = Reshape(x, s) b = Add(a, heads) c = MatMul(b, a) y = Reshape(c, t)",
    "squeeze of all": "p = GlobalAveragePool(x) a = Squeeze(p) y = Unsqueeze(a, i0)",
    "stack": "a = Unsqueeze(x, i0) n = Neg(a) b = Concat<axis=0>(a, n) y = Gather(b, s1)",
    "first row": "a = Gather(x, s0) y = Unsqueeze(a, i0)",
    "slice of every axis": ints("b", 0, 1, 0, 0) + ints("e", 1, 3, 4, 2) + "y = Slice(x, b, e)",
    "sizes": ints("s", 1, 3, 7, 13) + 'y = Resize<mode="linear">(x, , , s)',
    "sizes of the nearest": ints("s", 1, 3, 8, 6) + "y = Resize(x, , , s)",
    "einsum": 'y = Einsum<equation="bchw,bkhw->bck">(x, token)',
    "indexing by frame": ints("s", 12, 4)
    + ints("t", 1, 3, 4)
    + "a = Reshape(x, s) f = Flatten<axis=2>(x) b = ArgMax<axis=1, keepdims=0>(f) "
    "i = Div(b, i2) g = Gather(a, i) y = Reshape(g, t)",
    "best places": ints("s", 1, 12, 4)
    + ints("e", 1, 2, 4)
    + "a = Reshape(x, s) m = ReduceMax(a, i2) v, i = TopK<axis=1>(m, i2) "
    "j = Expand(i, e) y = GatherElements<axis=1>(a, j)",
}


@pytest.mark.parametrize("name", LIFTED)
def test_a_batch_of_one_is_lifted(change, name):
    given = parse(LIFTED[name], "1,3,4,4")
    lifted = change(given)
    assert not operators(lifted) & SHAPE_OPERATORS
    assert_same_rows(lifted, given)


@pytest.mark.parametrize(
    "body, rows, culprit",
    [
        ("m = ReduceMean(x, i0) y = Sub(x, m)", 1, "ReduceMean"),
        ("m = ReduceMax(x) y = Sub(x, m)", 1, "ReduceMax"),
        ("y = Softmax<axis=0>(x)", 1, "Softmax"),
        ("y = Concat<axis=0>(x, x)", 1, "Concat"),
        ("y = Add(x, rows)", 2, "Add"),
        ("y = Slice(x, i0, i1, i0)", 2, "Slice"),
        (ints("last", -1) + "y = Slice(x, last, i1, i0)", 1, "Slice"),
        ("i = NonZero(x) y = Cast<to=1>(i)", 1, "NonZero"),
        ('y = Einsum<equation="bchw,kchw->bk">(x, x)', 1, "Einsum"),
        ("y = Transpose<perm=[1,0,2,3]>(x)", 1, 'output "y"'),
        (ints("s", 12, 4) + "y = Reshape(x, s)", 1, 'output "y"'),
    ],
)
def test_a_model_that_works_across_its_batch_is_refused(attempt, body, rows, culprit):
    done = attempt(parse(body, f"{rows},3,4,4"))
    assert done.returncode == 1 and culprit in done.stderr


@pytest.mark.parametrize("name", ["yolox_nano", "version-RFB-320", "SqueezeNet_fp16"])
def test_real_models_are_lifted(change, data, name):
    given = onnx.load(data / f"{name}.onnx")
    lifted = change(given)
    assert not operators(lifted) & SHAPE_OPERATORS
    assert_same_rows(lifted, given, count=3, tolerance=1e-3)


def export(path, name, rows, dynamic=False):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Transformer(nn.Module):
        """A class token, interpolated positions and attention with the sequence first."""

        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(3, 8, 2, 2)
            self.token = nn.Parameter(torch.randn(1, 1, 8))
            self.positions = nn.Parameter(torch.randn(1, 8, 7, 7))
            self.attention = nn.MultiheadAttention(8, 2)

        def forward(self, x):
            x = self.patches(x)
            x = x + nn.functional.interpolate(self.positions, x.shape[2:], mode="bicubic")
            x = torch.cat([self.token.expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1)
            x = x.transpose(0, 1)
            return self.attention(x, x, x)[0][0]

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.columns = nn.LSTM(3, 4, bidirectional=True)

        def forward(self, x):
            return self.columns(x.mean(2).permute(2, 0, 1))[0].transpose(0, 1)

    class Detector(nn.Module):
        """Anchors made of the height and width, in float16."""

        def forward(self, x):
            x = nn.functional.interpolate(x.float(), size=(x.shape[2] * 2, x.shape[3] * 2)).half()
            rows, _, height, width = x.shape
            ys, xs = (torch.arange(n).half() + 0.5 for n in (height, width))
            anchors = torch.stack(torch.meshgrid(ys, xs, indexing="ij"), -1).view(-1, 2)
            strides = torch.full((height * width, 1), 8, dtype=x.dtype)
            boxes, scores = x.view(rows, 3, -1).chunk(2, 1)
            return torch.cat([(boxes + anchors.T) * strides.T, scores], 1)

    torch.manual_seed(0)
    network = {"transformer": Transformer, "reader": Reader, "detector": Detector}[name]().eval()
    image = torch.rand(rows, 3, 8, 8, dtype=torch.half if name == "detector" else torch.float)
    axes = {"x": {0: "n", 2: "h", 3: "w"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, image, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return onnx.load(path)


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("name", ["transformer", "reader", "detector"])
def test_exports_are_lifted(change, tmp_path, name, rows):
    given = export(tmp_path / "export.onnx", name, rows)
    lifted = change(given)
    assert not operators(lifted) & SHAPE_OPERATORS
    assert_same_rows(lifted, given, tolerance=2e-3 if name == "detector" else 1e-5)


@pytest.mark.parametrize("name", ["transformer", "reader", "detector"])
def test_dynamic_exports_are_folded(change, tmp_path, name):
    given = export(tmp_path / "export.onnx", name, 2, dynamic=True)
    folded = change(given, *SIZE)
    assert "Shape" in operators(given) and not operators(folded) & SHAPE_OPERATORS
    inferred = onnx.shape_inference.infer_shapes(folded, strict_mode=True).graph.value_info
    assert onnx.TensorProto.INT64 not in {value.type.tensor_type.elem_type for value in inferred}
    kept = {node.name: node.output for node in folded.graph.node}
    assert all(kept.get(node.name, node.output) == node.output for node in given.graph.node)
    assert_same_rows(folded, given, tolerance=2e-3 if name == "detector" else 1e-5)


def test_arithmetic_on_the_batch_stays_where_it_is_needed(change):
    given = parse(
        "s = Shape(x) n = Gather(s, s0) h = Gather(s, s2) "
        + ints("column", -1, 1, 1, 1)
        + "r = Range(s0, n, s1) c = Reshape(r, column) k = Mul(c, h) "
        "f = Cast<to=1>(k) y = Add(x, f)",
        "N,3,H,W",
    )
    folded = change(given, *SIZE)
    assert [node.op_type for node in folded.graph.node].count("Gather") == 1
    y = session(folded).run(None, {"x": np.zeros((7, 3, *SIZE), "f4")})[0]
    assert y[:, 0, 0, 0].tolist() == [row * SIZE[0] for row in range(7)]


def test_a_shape_that_float16_arithmetic_gives_is_folded(change):
    given = parse(
        "s = Shape<start=3>(x) f = Cast<to=10>(s) r = Sqrt(f) e = Cast<to=7>(r) "
        "a = Slice(x, i0, e, i3) t = Shape(a) o = ConstantOfShape(t) y = Add(a, o)",
        "N,3,H,W",
    )
    folded = change(given, *SIZE)
    assert not operators(folded) & SHAPE_OPERATORS
    assert_same_rows(folded, given)


def test_a_fixed_batch_needs_a_size_to_be_lifted(attempt, change):
    given = parse(LIFTED["shared shape"], "1,3,H,W")
    assert "size" in attempt(given).stderr
    assert_same_rows(change(change(given, *SIZE)), given)


def damage(model, rng):
    node = rng.choice(model.graph.node)
    names = [name for other in model.graph.node for name in other.output] + ["", "x", "absent"]
    kind = rng.randrange(5)
    if kind == 0 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(names)
    elif kind == 1 and node.input:
        del node.input[-1]
    elif kind == 2:
        node.output[0] = rng.choice(names)
    elif kind == 3:
        node.op_type = rng.choice(["Shape", "Reshape", "Gather", "Slice", "Squeeze", "MatMul"])
    else:
        for attribute in node.attribute:
            values = attribute.ints
            values[:] = [rng.choice([value, 0, -1, -9, 2**62]) for value in values]
            attribute.i = rng.choice([-9, 9]) if attribute.HasField("i") else 0


def test_malformed_graphs_do_not_crash(attempt):
    rng = random.Random(0)
    for body in LIFTED.values():
        for shape, size in (("1,3,4,4", ()), ("N,3,H,W", (4, 4))):
            model = parse(body, shape)
            damage(model, rng)
            done = attempt(model, *size)
            assert done.returncode in (0, 1), (onnx.printer.to_text(model), done.stderr)
