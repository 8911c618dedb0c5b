# The Python back end and the example models: embedded in gst-launch-1.0, and inside Python.
# SPDX-License-Identifier: LGPL-2.1-or-later

import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import gstdlpack
from support import ROOT, models
from support.launch import launch
from support.models import PLAIN, SIZE, as_input, infer, pictures, refusal, stacked

pytestmark = [
    models.needs_backend("python"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
]

EXAMPLES = ROOT / "examples" / "models"
RAW = f"{SIZE} postprocess=none"


@pytest.fixture
def model(tmp_path):
    """Writes a file, and returns the `model` property for the `run` in it."""

    def write(source):
        (tmp_path / "model.py").write_text(textwrap.dedent(source))
        return f"{tmp_path}/model.py:run"

    return write


@pytest.fixture(autouse=True)
def jax_shares_the_gpu(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def need(module):
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")


def command(model, settings="device=cpu", frames=3, end="fakesink"):
    infer = f"dlpackinfer model={model} {PLAIN} {RAW} {settings}"
    return f"{models.solid_source(frames)} ! {infer} ! {end}"


def sobel(pixels):
    gray = pixels.mean(1)
    down = gray[:, :-2] + 2 * gray[:, 1:-1] + gray[:, 2:]
    across = gray[..., :-2] + 2 * gray[..., 1:-1] + gray[..., 2:]
    return np.hypot(down[..., 2:] - down[..., :-2], across[:, 2:] - across[:, :-2])


def stretched(pixels):
    axes = {"axis": (1, 2, 3), "keepdims": True}
    return (pixels - pixels.min(**axes)) / np.ptp(pixels, **axes)


def on_gpu(*values):
    return pytest.param(*values, "cuda", marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("example", "output", "expected", "where"),
    [
        ("numpy_colour.py:mean_colour", "colour", lambda x: x.mean((2, 3)), "cpu"),
        ("torch_edges.py:Edges", "edges", sobel, "cpu"),
        ("jax_gamma.py:gamma", "linear", lambda x: x**2.2, "cpu"),
        on_gpu("torch_edges.py:Edges", "edges", sobel),
        on_gpu("jax_gamma.py:gamma", "linear", lambda x: x**2.2),
        on_gpu("cupy_contrast.py:stretch", "stretched", stretched),
        on_gpu("numba_threshold.py:threshold", "mask", lambda x: (x.sum(1) > 1.5) * 255),
    ],
)
def test_examples(example, output, expected, where):
    need(example.partition("_")[0])
    images = pictures(6)
    frames, _ = infer(EXAMPLES / example, f"device={where} {RAW}", images)
    assert frames[0].tensors[output].device.startswith(where)
    # TF32 convolutions keep 11 bits.
    tolerance = 1e-2 if (output, where) == ("edges", "cuda") else 1e-5
    np.testing.assert_allclose(stacked(frames, output), expected(as_input(images)), atol=tolerance)


# Each doubles its input and records both addresses. On a GPU it is late to read and to write, on a
# stream other than the pipeline's, so a missing wait in either direction gives wrong values.
FRAMEWORKS = {
    "torch": """
        import torch
        def double(x):
            x = torch.from_dlpack(x)
            if x.is_cuda:
                torch.cuda._sleep(20_000_000)
            y = x * 2
            return y, x.data_ptr(), y.data_ptr()
    """,
    "torch-own-stream": """
        import torch
        own = torch.cuda.Stream()
        def double(x):
            with torch.cuda.stream(own):
                x = torch.from_dlpack(x)
                y, address = x + 0, x.data_ptr()
                del x
                torch.cuda._sleep(20_000_000)
                return y.mul_(2), address, y.data_ptr()
    """,
    "cupy": """
        import cupy
        cupy.cuda.Stream(non_blocking=True).use()
        late = cupy.ElementwiseKernel("T x", "T y",
            "for (long long t = clock64(); clock64() - t < 20000000;); y = 2 * x")
        def double(x):
            x = cupy.from_dlpack(x)
            y = late(x)
            return y, x.data.ptr, y.data.ptr
    """,
    "numba": """
        from numba import cuda
        @cuda.jit
        def late(x, y):
            for _ in range(20):
                cuda.nanosleep(500_000)
            for row in range(x.shape[2]):
                at = (cuda.blockIdx.x, cuda.blockIdx.y, row, cuda.threadIdx.x)
                y[at] = 2 * x[at]
        def double(x):
            x = cuda.as_cuda_array(x)
            y = cuda.device_array(x.shape, x.dtype)
            late[x.shape[:2], x.shape[3]](x, y)
            return y, *(each.__cuda_array_interface__["data"][0] for each in (x, y))
    """,
    "jax": """
        import jax.numpy as jnp
        def double(x):
            x = jnp.from_dlpack(x)
            y = x * 2
            return y, x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()
    """,
}
REPORTING = """
def run(x):
    y, seen, made = double(x)
    print("addresses", x.data_ptr, seen, made)
    return y
"""


@pytest.mark.parametrize(
    ("framework", "where"), [("torch", "cpu"), ("jax", "cpu"), *map(on_gpu, FRAMEWORKS)]
)
def test_frameworks_share_memory_and_are_waited_for(model, capsys, framework, where):
    need(framework.partition("-")[0])
    images = pictures(10)
    source = textwrap.dedent(FRAMEWORKS[framework]) + REPORTING
    frames, _ = infer(model(source), f"device={where} {RAW} max-batch=1", images)
    np.testing.assert_allclose(stacked(frames, "output"), 2 * as_input(images), atol=1e-6)
    calls = [line.split()[1:] for line in capsys.readouterr().out.splitlines()][-10:]
    given, seen, made = np.array(calls, np.uint64).T.tolist()
    assert seen == given
    assert [frame.tensors["output"].data_ptr for frame in frames] == made


def test_a_class_is_made_once_and_stays_on_one_thread(model, device, capsys):
    source = """
        import threading
        import gstdlpack
        kept = threading.local()
        class run:
            def __init__(self):
                kept.calls = 0
                print("made")
            def __call__(self, x, *, stream):
                kept.calls += x.shape[0]
                self.last = kept.calls, isinstance(x, gstdlpack.Tensor), stream and stream > 2
                return x, x
            def __del__(self):
                print("gone", *self.last)
    """
    images = pictures(7)
    frames, warnings = infer(model(source), f"device={device} {RAW}", images)
    assert capsys.readouterr().out == f"made\ngone 7 True {device == 'cuda' or None}\n"
    assert not [text for text in warnings if "Return a new array" in text]
    for name in "output", "output1":
        np.testing.assert_allclose(stacked(frames, name), as_input(images), atol=1e-6)


def test_an_output_buffer_that_is_reused_is_reported(model):
    source = """
        import numpy as np
        out = np.zeros((1, 3))
        def run(x):
            out[:] = np.from_dlpack(x).mean((2, 3))
            return out
    """
    _, warnings = infer(model(source), f"device=cpu {RAW} max-batch=1", pictures(4))
    assert ["Return a new array" in text for text in warnings] == [True]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def run(:", ["Importing model.py", "SyntaxError", "line 1"]),
        ("import absent_module", ["Traceback", "No module named 'absent_module'"]),
        ("import sys; sys.exit(3)", ["SystemExit: 3"]),
        ("def walk(x): ...", ["defines no `run`"]),
        ("run = 5", ["cannot be called"]),
        ("class run:\n def __init__(self, size): ...", ["Creating run()", "size"]),
        ("def run(x):\n raise ValueError('%s é \\udc80')", ["line 2, in run", "%s é \\udc80"]),
        ("def run(x): ...", ["returned no arrays"]),
        ("def run(x): return [x] * 65", ["returned 65 arrays"]),
        ("def run(x): return {'a': 'text'}", ["Output `a`", "str has no __dlpack__"]),
        ("def run(x): return x.numpy()[..., ::2]", ["strided", "ascontiguousarray"]),
    ],
)
def test_bad_models(model, source, words):
    message = refusal(model(source), f"device=cpu {RAW}")
    assert [word for word in words if word not in message] == [], message


def test_bad_settings(model):
    name = model("def run(x): return x")
    assert "file.py:callable" in refusal(name.removesuffix(":run"), f"device=cpu {RAW}")
    assert "backend-options" in refusal(name, f"device=cpu {RAW} backend-options=a=b")
    assert "width" in refusal(name, "device=cpu")


@pytest.mark.gpu
def test_an_output_on_the_host_is_refused(model):
    message = refusal(model("def run(x): return x.numpy()"), f"device=cuda {RAW}")
    assert "is on cpu, but the model runs on cuda:0" in message


def test_embedded_python_is_the_chosen_one_and_ends_properly(model, device, tmp_path):
    (tmp_path / "neighbour.py").write_text("WORD = 'nearby'")
    name = model(f"""
        import atexit, sys
        import neighbour
        atexit.register(print, "farewell", end="")
        log = open({str(tmp_path / "log")!r}, "w")
        def run(x):
            print(sys.prefix, neighbour.WORD, (x.numpy()[0, :, 0, 0] * 255).round(), file=log)
            return x
    """)
    settings = f"device={device} max-batch=1"
    done = launch(command(name, settings), env={"GST_DLPACK_PYTHON": sys.executable}).check()
    assert (tmp_path / "log").read_text() == f"{sys.prefix} nearby [ 51. 153. 204.]\n" * 3
    assert done.log.endswith("farewell")


def test_embedded_python_is_the_active_environments(model, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    # Printed text would be mixed with gst-launch's own.
    name = model(f"""
        import pathlib, sys
        def run(x):
            pathlib.Path({str(tmp_path / "prefix")!r}).write_text(sys.prefix)
            return x
    """)
    environment = {"VIRTUAL_ENV": str(tmp_path / "env"), "GST_DLPACK_PYTHON": ""}
    launch(command(name), env=environment).check()
    assert (tmp_path / "prefix").read_text() == str(tmp_path / "env")


@pytest.mark.parametrize("program", ["/absent/python", "false"])
def test_no_python_to_embed(model, program):
    done = launch(command(model("def run(x): return x")), env={"GST_DLPACK_PYTHON": program})
    assert ["set GST_DLPACK_PYTHON" in text for text in done.errors] == [True]


def test_pytorch_under_gst_launch(model, device):
    need("torch")
    name = model("import torch\ndef run(x): return torch.from_dlpack(x).mean((2, 3))")
    settings = f"device={device} postprocess=classify activation=none threshold=0"
    done = launch(
        command(name, settings, end="dlpackjson ! fdsink"),
        env={"GST_DLPACK_PYTHON": sys.executable},
    ).check()
    scores = [[each["score"] for each in line["classes"]] for line in done.lines]
    assert scores == [pytest.approx([0.8, 0.6, 0.2], abs=1e-3)] * 3


def test_an_exception_under_gst_launch_is_one_error(model, device):
    done = launch(command(model("def run(x):\n    return 1 / 0"), f"device={device}"))
    (error,) = done.errors
    assert done.returncode == 1
    assert 'model.py", line 2, in run' in error
    assert "ZeroDivisionError" in error


SLOW = """
    import time
    def run(x):
        print("calling", flush=True)
        time.sleep(0.3)
        return x
"""


def interrupt(arguments):
    """Presses Ctrl-C during a call of SLOW. Returns the exit status and the errors."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, env={**os.environ, "LC_ALL": "C"}, **pipes) as process:
        try:
            assert "calling\n" in process.stdout
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    return process.returncode, errors


@pytest.mark.parametrize("rest", ["time.sleep(0.3)", "while True: time.sleep(0.001)"])
def test_ctrl_c_under_gst_launch(model, device, rest):
    words = shlex.split(
        command(model(SLOW.replace("time.sleep(0.3)", rest)), f"device={device}", frames=-1)
    )
    status, errors = interrupt(["gst-launch-1.0", "--no-fault", *words])
    assert (status, [line for line in errors.splitlines() if "uploaded" not in line]) == (0, [])


def test_ctrl_c_in_python(model, device):
    description = command(model(SLOW), f"device={device}", frames=-1)
    script = f"import gstdlpack; gstdlpack.Pipeline({description!r}).wait()"
    status, errors = interrupt([sys.executable, "-c", script])
    assert status == -signal.SIGINT
    assert errors.endswith("KeyboardInterrupt\n")


def test_stopping_in_the_middle_of_a_call(model, device, capsys):
    source = SLOW.replace("return x", "print('returning'); return x")
    printed = ""
    with gstdlpack.Pipeline(command(model(source), f"device={device}", frames=-1)):
        while "calling" not in printed:
            time.sleep(0.02)
            printed += capsys.readouterr().out
    assert (printed + capsys.readouterr().out).endswith("returning\n")


@pytest.mark.parametrize(
    ("stall", "stops"),
    [
        ("while True: time.sleep(0.001)", True),
        ("while True: time.sleep(0.001)", False),
        ("time.sleep(1000)", True),
    ],
)
def test_python_exits_during_a_call_and_holding_a_tensor(model, device, stall, stops):
    name = model(f"""
        import time, __main__
        def run(x):
            if __main__.taken.is_set():
                __main__.stalled.set()
                {stall}
            return x
    """)
    description = command(name, f"device={device}", frames=-1, end="appsink drop=true")
    script = f"""
import threading, gstdlpack
taken, stalled = threading.Event(), threading.Event()
running = gstdlpack.Pipeline({description!r})
held = running.pull().tensors["output"]
taken.set()
stalled.wait()
if not {stops}:  # As with PyGObject, which leaves pipelines running.
    gstdlpack._pipeline._pipelines.clear()
"""
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", script], capture_output=True, timeout=30
    )
    assert (done.returncode, done.stderr) == (0, b"")
