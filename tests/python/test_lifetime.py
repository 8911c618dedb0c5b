# Ordering between streams, threads, contexts, Ctrl-C and the end of the process.
# SPDX-License-Identifier: LGPL-2.1-or-later

import concurrent.futures
import contextlib
import gc
import importlib.util
import os
import queue
import signal
import threading
import time
import weakref

import numpy as np
import pytest

from gstdlpack import Pipeline, Tensor, as_tensor
from support.tensors import converter, eventually, peek, pixels, place, run_python

# About a millisecond of torch.cuda._sleep().
MILLISECOND = 2_000_000

# The test frames come from the host.
pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")


def endless(device):
    """Frames whose `image` has the value 200 throughout."""
    return (
        "videotestsrc pattern=solid-color foreground-color=0xffc8c8c8"
        f" ! video/x-raw,format=RGB,width=8,height=6 ! {converter(device)} ! appsink"
    )


class Lease:
    pass


@pytest.mark.gpu
@pytest.mark.xdist_group("torch")
class TestStreams:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize("route", ["dlpack", "cuda array", "numpy", "through a kernel"])
    def test_a_reader_waits_for_a_delayed_producer(self, torch, route):
        producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
        source = torch.zeros(6, 8, 3, dtype=torch.uint8, device="cuda")
        read = {
            "dlpack": lambda frame: torch.from_dlpack(frame.tensors["x"]),
            "cuda array": lambda frame: torch.as_tensor(frame.tensors["x"], device="cuda"),
            "numpy": lambda frame: torch.from_numpy(frame.tensors["x"].numpy()),
            "through a kernel": lambda frame: torch.from_dlpack(frame.tensors["image"]),
        }[route]
        is_video = route == "through a kernel"
        with Pipeline(f"appsrc ! {converter('cuda') if is_video else 'queue'} ! appsink") as line:
            # The first rounds load kernels and allocate, which would hide a missing wait.
            for value in range(1, 5):
                with torch.cuda.stream(producer):
                    torch.cuda._sleep(50 * MILLISECOND)
                    source.fill_(value)
                    line.push(source if is_video else {"x": source})
                with torch.cuda.stream(consumer):
                    assert read(line.pull(60)).float().mean().item() == pytest.approx(value)

    def test_a_reader_that_declines_the_wait_is_too_early(self, torch):
        """Shows that the delay above is long enough to expose a missing wait."""
        producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
        source = torch.zeros(4, device="cuda")
        stale = []
        for value in range(1, 6):
            with torch.cuda.stream(producer):
                torch.cuda._sleep(50 * MILLISECOND)
                tensor = as_tensor(source.fill_(value))
            with torch.cuda.stream(consumer):
                stale.append(torch.from_dlpack(tensor.__dlpack__(stream=-1))[0].item() != value)
            producer.synchronize()
        assert any(stale)

    @pytest.mark.parametrize("route", ["dlpack", "record_stream"])
    def test_two_buffers_are_not_reused_under_a_reader_that_dropped_them(self, torch, route):
        producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
        free, sums = queue.SimpleQueue(), []
        for _ in range(2):
            free.put(torch.empty(1024, device="cuda"))

        def produce(value):
            buffer, lease = free.get(timeout=60), Lease()
            weakref.finalize(lease, free.put, buffer)
            with torch.cuda.stream(producer):
                buffer.fill_(value)
            return Tensor.from_pointer(
                buffer.data_ptr(), buffer.shape, buffer.dtype, owner=lease, stream=producer
            )

        def borrow(tensor):
            if route == "dlpack":
                return torch.from_dlpack(tensor)
            tensor.record_stream(consumer)
            return torch.as_tensor(tensor, device="cuda")

        with Pipeline("appsrc ! appsink") as pipeline, torch.cuda.stream(consumer):
            for value in range(6):
                pipeline.push({"x": produce(value)})
                borrowed = borrow(pipeline.pull(60).tensors["x"])
                torch.cuda._sleep(100 * MILLISECOND)
                sums.append(borrowed.sum())
                del borrowed
            assert [each.item() for each in sums] == [1024 * value for value in range(6)]

    def test_the_pool_is_not_reused_under_a_reader_that_dropped_its_tensor(self, torch):
        frames = [place(np.full((6, 8, 3), value, np.uint8), "cuda") for value in range(24)]
        means = []
        with (
            Pipeline(f"appsrc ! {converter('cuda')} ! appsink") as pipeline,
            torch.cuda.stream(torch.cuda.Stream()),
        ):
            for frame in frames:
                pipeline.push(frame)
                image = torch.from_dlpack(pipeline.pull(60).tensors["image"])
                torch.cuda._sleep(20 * MILLISECOND)
                means.append(image.mean())
                del image
            assert [each.item() for each in means] == pytest.approx(range(24), abs=1e-3)


def test_threads_take_and_release_while_another_stops_the_pipeline(device):
    def borrow(pipeline, busy):
        last = None
        for frame in pipeline:
            last = Tensor.from_dlpack(frame.tensors["image"])
            releaser = threading.Thread(target=[frame.planes[0].__dlpack__()].clear)
            releaser.start()
            busy.release()
            releaser.join()
        return last

    for _ in range(5):
        busy = threading.Semaphore(0)
        with concurrent.futures.ThreadPoolExecutor(4) as pool, Pipeline(endless(device)) as line:
            borrowers = [pool.submit(borrow, line, busy) for _ in range(4)]
            assert all(busy.acquire(timeout=30) for _ in range(20))
        del line
        survivors = [each.result() for each in borrowers if each.result()]
        assert survivors
        for tensor in survivors:
            np.testing.assert_allclose(peek(tensor), 200, atol=1e-3)


def test_an_abandoned_pipeline_stops_and_lets_go():
    array = pixels()
    alive = weakref.ref(array)
    pipeline = Pipeline("appsrc ! appsink")
    pipeline.push(array)
    del array
    assert alive() is not None
    gc.disable()
    try:
        del pipeline
        assert eventually(lambda: alive() is None)
    finally:
        gc.enable()


def test_a_streaming_thread_can_release_a_python_owner():
    threads = []
    with Pipeline("appsrc ! identity sleep-time=20000 ! fakesink enable-last-sample=0") as pipeline:
        array = pixels()
        weakref.finalize(array, lambda: threads.append(threading.get_ident()))
        pipeline.push({"x": Tensor.from_pointer(array.ctypes.data, (4,), "uint8", owner=array)})
        del array
        assert eventually(lambda: threads)
    assert threads != [threading.get_ident()]


@pytest.mark.parametrize("call", ["pull", "wait", "push"])
def test_ctrl_c_interrupts_a_wait_that_lets_other_threads_run(call):
    def push_forever():
        while True:
            pipeline.push(pixels())

    # The timer's thread can run only if the waiting one has released the GIL.
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with contextlib.ExitStack() as stack:
        stack.callback(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        pipeline = stack.enter_context(Pipeline("appsrc block=true max-buffers=1 ! appsink"))
        started = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            push_forever() if call == "push" else getattr(pipeline, call)(timeout=60)
        assert time.monotonic() - started < 30
    assert pipeline.pull() is None


EXITS = {
    "holding tensors": """
        pipeline = gstdlpack.Pipeline(sys.argv[1])
        frame = pipeline.pull()
        held = [frame.planes, frame.tensors["image"].__dlpack__(), numpy.asarray(frame.planes[0])]
        held += [held, gstdlpack.Tensor.from_dlpack(frame.tensors["image"])]
    """,
    "with daemon threads inside the package": """
        def feed(pipeline):
            with contextlib.suppress(ValueError):
                while True:
                    pipeline.push(numpy.zeros((4, 4), "uint8"))
        fed = gstdlpack.Pipeline("appsrc block=true max-buffers=2 ! queue ! fakesink")
        pulled = gstdlpack.Pipeline(sys.argv[1])
        pulled.pull()
        threading.Thread(target=feed, args=[fed], daemon=True).start()
        threading.Thread(target=pulled.wait, daemon=True).start()
        time.sleep(0.1)
    """,
    "with a deleter that runs after the interpreter": """
        owned = numpy.zeros(4)
        capsule = gstdlpack.as_tensor(owned).__dlpack__(max_version=(1, 0))
        api, name = ctypes.pythonapi, b"dltensor_versioned"
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        managed = api.PyCapsule_GetPointer(ctypes.py_object(capsule), name)
        api.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
        deleter = ctypes.c_void_p.from_address(managed + 16)
        ctypes.CDLL(None).__cxa_atexit(deleter, ctypes.c_void_p(managed), None)
    """,
}


@pytest.mark.parametrize("how", EXITS)
def test_the_process_exits_cleanly(how, device):
    imports = "\n        import contextlib, ctypes, sys, threading, time, numpy, gstdlpack"
    script = f"{imports}{EXITS[how]}    print('done')"
    assert run_python(script, endless(device)) == "done\n"


# How each starts, and then sums a tensor.
FRAMEWORKS = {
    "torch": ("import torch; torch.zeros(1, device=device)", "torch.from_dlpack(image).sum()"),
    "jax": ("import jax; jax.numpy.zeros(1)", "jax.numpy.from_dlpack(image).sum()"),
    "cupy": ("import cupy; cupy.zeros(1)", "cupy.from_dlpack(image).get().sum()"),
    "numba.cuda": (
        "from numba import cuda; cuda.device_array(1)",
        "cuda.as_cuda_array(image).copy_to_host().sum()",
    ),
    "pycuda.autoprimaryctx": (
        "import pycuda.autoprimaryctx, gstdlpack.pycuda",
        "gstdlpack.pycuda.to_gpuarray(image).get().sum()",
    ),
    "pycuda.autoinit": (
        "import pycuda.autoinit, gstdlpack.pycuda",
        "gstdlpack.pycuda.to_gpuarray(image).get().sum()",
    ),
}

START_IN_ORDER = """
    import ctypes, sys
    description, device, order, start, total = sys.argv[1:]

    def current_context():
        context = ctypes.c_void_p()
        if device == "cuda":
            ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        return context.value

    if order == "before":
        exec(start)
    context = current_context()
    import gstdlpack
    with gstdlpack.Pipeline(description) as pipeline:
        image = pipeline.pull().tensors["image"]
        gstdlpack.Tensor.from_dlpack(image).copy("cpu").wait()
        assert current_context() == context
        if order == "after":
            exec(start)
        try:
            print(round(float(eval(total))))
        except gstdlpack.ContextError as error:
            print(error)
        context = current_context()
        assert pipeline.pull()
    del image, pipeline
    assert current_context() == context
"""


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize(
    ("framework", "where"),
    [("torch", "cpu"), ("jax", "cpu")]
    + [pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in FRAMEWORKS],
)
def test_a_framework_starts_before_or_after_the_pipeline(framework, where, order):
    require(framework.partition(".")[0])
    env = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    arguments = endless(where), where, order, *FRAMEWORKS[framework]
    printed = run_python(START_IN_ORDER, *arguments, env=env)
    if framework == "pycuda.autoinit":
        assert "not the primary context" in printed
        assert "autoprimaryctx" in printed
    else:
        assert int(printed) == 200 * 6 * 8 * 3


@pytest.mark.gpu
def test_memory_of_another_context_is_refused_with_the_remedy():
    require("pycuda")
    script = """
        import gstdlpack, pycuda.autoinit, pycuda.gpuarray
        try:
            gstdlpack.as_tensor(pycuda.gpuarray.empty(4, "float32"))
        except gstdlpack.ContextError as error:
            print(error)
    """
    assert "autoprimaryctx" in run_python(script)


def require(package):
    """Skips as pytest.importorskip() does, without the cost of importing here too."""
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
