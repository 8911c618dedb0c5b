# Each framework borrows from a pipeline and lends to one, and the examples run.
# SPDX-License-Identifier: LGPL-2.1-or-later

import functools
import gc
import hashlib
import os
import runpy
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import gstdlpack
from gstdlpack import as_tensor
from support import ROOT, chain
from support.tensors import (
    converter,
    copies,
    eventually,
    peek,
    pixels,
    place,
    poke,
    run_python,
    through,
)

EXAMPLES = ROOT / "examples" / "python"
PIXELS = pixels()
PLANAR = PIXELS.transpose(2, 0, 1)[None].astype(np.float32)

# The test frames come from the host, and are too small to fill a GPU.
pytestmark = pytest.mark.filterwarnings(
    "ignore::gstdlpack.PipelineWarning", "ignore:.*Grid size.*under-utilization"
)


def group(name):
    return pytest.mark.xdist_group(name)


def image_on(device):
    """A pipeline's output, with the values of PLANAR."""
    return through(converter(device), place(PIXELS, device)).tensors["image"]


def pitched_plane_on(device):
    """A frame's plane, with the values of PIXELS[:, :7]."""
    whole = place(PIXELS, device)
    rows = whole.from_pointer(whole.data_ptr, (6, 7, 3), "uint8", owner=whole, strides=(24, 3, 1))
    return through("queue", rows).planes[0]


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3)


def check_borrows(device, *, view, address, read, add_one):
    """The framework's array is the pipeline's memory, and keeps it; each sees the other's write."""
    tensor = image_on(device)
    with copies(0):
        array = view(tensor)
    assert address(array) == tensor.data_ptr
    close(read(array), PLANAR)
    if add_one:
        add_one(array)
        close(peek(tensor), PLANAR + 1)
    poke(tensor, 300)
    del tensor
    image_on(device)
    close(read(array), np.full_like(PLANAR, 300))


def check_lends(device, array, *, address, read, wrap=as_tensor):
    """`array` holds PIXELS. A pipeline reads it in place, and a write to the frame shows in it."""
    with copies(0):
        frame = through(converter(device), wrap(array))
    (plane,) = frame.planes
    assert (plane.data_ptr, plane.is_cuda) == (address, device == "cuda")
    close(peek(frame.tensors["image"]), PLANAR)
    poke(plane, 77)
    assert (np.asarray(read(array)) == 77).all()


def example(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]


class TestNumpy:
    @pytest.mark.parametrize("view", [np.from_dlpack, np.asarray])
    def test_borrows(self, view):
        check_borrows(
            "cpu",
            view=view,
            address=lambda array: array.ctypes.data,
            read=np.array,
            add_one=lambda array: np.add(array, 1, out=array),
        )

    def test_lends(self):
        array = PIXELS.copy()
        check_lends("cpu", array, address=array.ctypes.data, read=np.array)


@group("torch")
class TestTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def test_borrows(self, torch, device):
        check_borrows(
            device,
            view=torch.from_dlpack,
            address=torch.Tensor.data_ptr,
            read=lambda array: array.cpu().numpy(),
            add_one=lambda array: array.add_(1),
        )

    def test_lends(self, torch, device):
        array = torch.tensor(PIXELS, device=device)
        check_lends(device, array, address=array.data_ptr(), read=torch.Tensor.cpu)

    def test_takes_a_pitched_plane(self, torch, device):
        plane = pitched_plane_on(device)
        array = torch.from_dlpack(plane)
        assert (array.data_ptr(), array.stride()) == (plane.data_ptr, (24, 3, 1))
        np.testing.assert_array_equal(array.cpu(), PIXELS[:, :7])

    def test_bfloat16_both_ways(self, torch, device):
        array = torch.arange(4, dtype=torch.bfloat16, device=device)
        tensor = through("queue", {"x": array}).tensors["x"]
        assert tensor.dtype == "bfloat16"
        assert torch.equal(torch.from_dlpack(tensor), array)

    @pytest.mark.gpu
    def test_takes_the_cuda_array_interface(self, torch):
        tensor = image_on("cuda")
        array = torch.as_tensor(tensor, device="cuda")
        assert array.data_ptr() == tensor.data_ptr
        array += 1
        close(tensor.numpy(), PLANAR + 1)

    def test_the_training_example_learns(self, torch, device):
        losses = example("train_step.py")(device)
        assert len(losses) == 20
        assert losses[-1] < losses[0] / 10

    def test_the_numba_autograd_example_learns(self, torch, device):
        pytest.importorskip("numba")
        assert example("numba_autograd.py")(device) == pytest.approx(2.2, abs=0.05)


@group("cupy")
@pytest.mark.gpu
class TestCupy:
    @pytest.fixture
    def cupy(self):
        return pytest.importorskip("cupy")

    @pytest.mark.parametrize("route", ["from_dlpack", "asarray"])
    def test_borrows(self, cupy, route):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            check_borrows(
                "cuda",
                view=getattr(cupy, route),
                address=lambda array: array.data.ptr,
                read=cupy.asnumpy,
                add_one=lambda array: cupy.add(array, 1, out=array),
            )
            stream.synchronize()

    def test_lends(self, cupy):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.asarray(PIXELS)
            check_lends("cuda", array, address=array.data.ptr, read=cupy.asnumpy)

    def test_takes_a_pitched_plane(self, cupy):
        plane = pitched_plane_on("cuda")
        plane.record_stream(cupy.cuda.Stream.null)
        np.testing.assert_array_equal(cupy.from_dlpack(plane).get(), PIXELS[:, :7])


@group("jax")
class TestJax:
    @pytest.fixture
    def jax(self, device):
        # JAX would take most of the GPU's memory from the other tests.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax = pytest.importorskip("jax")
        if device == "cuda" and jax.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA plugin")
        return jax

    def test_borrows(self, jax, device):
        # JAX's arrays cannot be written. A sum is computed afresh, where a download is cached.
        check_borrows(
            device,
            view=jax.numpy.from_dlpack,
            address=lambda array: array.unsafe_buffer_pointer(),
            read=lambda array: np.array(array + 0),
            add_one=None,
        )

    def test_lends(self, jax, device):
        array = jax.device_put(PIXELS, jax.devices(device)[0]) + 0
        check_lends(device, array, address=array.unsafe_buffer_pointer(), read=lambda x: x + 0)

    def test_takes_a_read_only_plane_and_pitched_rows_once_contiguous(self, jax, device):
        (plane,) = through("queue", place(PIXELS, device)).planes
        assert jax.numpy.from_dlpack(plane).unsafe_buffer_pointer() == plane.data_ptr
        with pytest.raises(Exception, match="strid"):
            jax.numpy.from_dlpack(pitched_plane_on(device))
        array = jax.numpy.from_dlpack(pitched_plane_on(device).contiguous())
        np.testing.assert_array_equal(array, PIXELS[:, :7])


@group("numba")
class TestNumba:
    @pytest.fixture
    def numba(self):
        return pytest.importorskip("numba")

    @pytest.fixture
    def cuda(self):
        return pytest.importorskip("numba.cuda")

    @pytest.fixture
    def add_one(self, cuda):
        @cuda.jit
        def kernel(image):
            image[0, cuda.threadIdx.z, cuda.threadIdx.y, cuda.threadIdx.x] += 1

        return lambda image, stream=0: kernel[1, (8, 6, 3), stream](image)

    def test_borrows_on_the_host(self, numba):
        @numba.njit
        def add_one(image):
            for index in range(image.size):
                image.flat[index] += 1

        address = lambda array: array.ctypes.data  # noqa: E731
        check_borrows("cpu", view=np.asarray, address=address, read=np.array, add_one=add_one)

    @pytest.mark.gpu
    def test_borrows(self, cuda, add_one):
        check_borrows(
            "cuda",
            view=cuda.as_cuda_array,
            address=lambda array: array.__cuda_array_interface__["data"][0],
            read=lambda array: array.copy_to_host(),
            add_one=add_one,
        )

    @pytest.mark.gpu
    def test_lends(self, cuda):
        array = cuda.to_device(PIXELS, stream=cuda.stream())
        address = array.__cuda_array_interface__["data"][0]
        check_lends("cuda", array, address=address, read=lambda x: x.copy_to_host())

    @pytest.mark.gpu
    def test_a_kernel_takes_a_tensor_on_any_stream(self, cuda, add_one):
        own = cuda.stream()
        external = cuda.external_stream(gstdlpack._cuda.stream_handle(own))
        tensor = image_on("cuda")
        add_one(tensor)
        tensor.record_stream(external)
        add_one(tensor, external)
        close(tensor.numpy(), PLANAR + 2)
        del tensor


@group("numba")
class TestPytensor:
    @pytest.fixture
    def increment(self):
        """Adds one to its argument in place."""
        pytensor = pytest.importorskip("pytensor")

        def make(dtype, ndim):
            x = pytensor.tensor.tensor(dtype=dtype, shape=(None,) * ndim)
            # The Python linker spares the test a C compiler.
            mode = pytensor.compile.Mode(linker="py", optimizer="fast_run")
            result = pytensor.Out(
                pytensor.tensor.inc_subtensor(x[:1], np.ones((), dtype)), borrow=True
            )
            return pytensor.function([pytensor.In(x, mutable=True)], result, mode=mode)

        return make

    def test_borrows(self, increment):
        address = lambda array: array.ctypes.data  # noqa: E731
        add_one = increment("float32", 4)
        check_borrows("cpu", view=np.asarray, address=address, read=np.array, add_one=add_one)

    def test_lends(self, increment):
        argument = PIXELS.copy()
        argument[:1] -= 1
        array = increment("uint8", 3)(argument)
        check_lends("cpu", array, address=array.ctypes.data, read=np.array)


@functools.cache
def primary_context():
    """Kept for good, since PyCUDA detaches from a context when its object goes."""
    driver = pytest.importorskip("pycuda.driver")
    driver.init()
    return driver.Device(0).retain_primary_context()


@pytest.fixture
def pycuda_context():
    context = primary_context()
    context.push()
    yield context
    gc.collect()
    context.pop()


@group("pycuda")
@pytest.mark.gpu
@pytest.mark.usefixtures("pycuda_context")
class TestPycuda:
    def test_borrows(self):
        from gstdlpack.pycuda import to_gpuarray

        check_borrows(
            "cuda",
            view=to_gpuarray,
            address=lambda array: array.ptr,
            read=lambda array: array.get(),
            add_one=lambda array: array.__iadd__(np.float32(1)),
        )

    def test_lends(self):
        from pycuda import gpuarray

        array = gpuarray.to_gpu(PIXELS)
        check_lends("cuda", array, address=array.ptr, read=lambda x: x.get())

    def test_borrows_an_allocation(self):
        from pycuda import compiler, driver

        from gstdlpack.pycuda import to_allocation

        module = compiler.SourceModule("__global__ void add(float *x) { x[threadIdx.x] += 1; }")
        check_borrows(
            "cuda",
            view=to_allocation,
            address=int,
            read=lambda pointer: driver.from_device(pointer, PLANAR.shape, np.float32),
            add_one=lambda pointer: module.get_function("add")(pointer, block=(PLANAR.size, 1, 1)),
        )

    def test_lends_an_allocation(self):
        from pycuda import driver

        from gstdlpack.pycuda import from_allocation

        allocation = driver.to_device(PIXELS)
        check_lends(
            "cuda",
            allocation,
            address=int(allocation),
            read=lambda pointer: driver.from_device(pointer, PIXELS.shape, np.uint8),
            wrap=lambda pointer: from_allocation(pointer, PIXELS.shape, np.uint8),
        )

    def test_takes_a_pitched_plane_and_refuses_the_host(self):
        from gstdlpack.pycuda import to_gpuarray

        np.testing.assert_array_equal(to_gpuarray(pitched_plane_on("cuda")).get(), PIXELS[:, :7])
        with pytest.raises(BufferError, match="upload"):
            to_gpuarray(PIXELS)

    def test_its_memory_is_kept_and_then_freed_from_any_thread(self):
        from pycuda import gpuarray

        array = gpuarray.to_gpu(PIXELS)
        held, alive, address = [as_tensor(array)], weakref.ref(array), array.ptr
        del array
        assert alive() is not None
        releaser = threading.Thread(target=held.clear)
        releaser.start()
        releaser.join()
        assert eventually(lambda: gstdlpack._cuda.device_of(address) is None)

    def test_reikna_borrows_and_lends(self, pycuda_context):
        cluda = pytest.importorskip("reikna.cluda")
        from gstdlpack.reikna import from_array, to_array

        thread = cluda.cuda_api().Thread(pycuda_context)
        program = thread.compile("KERNEL void add(GLOBAL_MEM float *x) { x[get_global_id(0)]++; }")
        check_borrows(
            "cuda",
            view=lambda tensor: to_array(thread, tensor),
            address=lambda array: array.ptr,
            read=lambda array: array.get(),
            add_one=lambda array: program.add(array, global_size=PLANAR.size, local_size=48),
        )
        array = thread.to_device(PIXELS)
        check_lends("cuda", array, address=array.ptr, read=lambda x: x.get(), wrap=from_array)


def run_example(name, *arguments, python=(sys.executable,)):
    script = f"import runpy; runpy.run_path({str(EXAMPLES / name)!r}, run_name='__main__')"
    return run_python(script, *arguments, python=python).splitlines()


@pytest.mark.gpu
def test_the_example_that_bridges_pycuda_torch_and_numba():
    pytest.importorskip("pycuda")
    assert run_example("pycuda_bridges.py") == [
        "PyCUDA to PyTorch and back: [1.0, 11.0, 21.0, 31.0]",
        "Numba to PyCUDA: [0.0, 2.0, 4.0, 6.0]",
        "Copies: 0",
    ]


@pytest.mark.gpu
def test_the_example_that_gives_a_pycuda_allocation_to_two_models(tmp_path):
    pytest.importorskip("pycuda")
    chain.two_models(tmp_path, "cuda")
    lines = run_example("pycuda_model.py", tmp_path / "doubled.onnx", tmp_path / "sum.onnx")
    assert lines == ["Result: [[3.0, 5.0, 7.0, 9.0]]", "Copies: 0"]


@pytest.fixture(scope="module")
def pygobject_python():
    """PyGObject comes with GStreamer, so the Python under a virtual environment may have it."""
    for python in (sys.executable, sys._base_executable):
        if subprocess.run([python, "-c", "import gi"], capture_output=True).returncode == 0:
            return (python,)
    pytest.skip("PyGObject is not installed")


def test_the_pygobject_example(pygobject_python):
    lines = run_example("pygobject_app.py", python=pygobject_python)
    assert [line.split()[0] for line in lines] == ["0", "100000000", "200000000"]
    assert all("uint8[48, 64]" in line and "float32[1, 3, 32, 32]" in line for line in lines)


def test_a_pygobject_buffer_is_viewed_in_place_and_never_written(pygobject_python):
    script = """
        import ctypes, gi, gstdlpack
        gi.require_version("Gst", "1.0")
        from gi.repository import Gst
        Gst.init([])
        buffer = Gst.Buffer.new_wrapped(b"abcdefgh")
        caps = Gst.Caps.from_string("video/x-raw,format=GRAY8,width=4,height=2")
        frame = gstdlpack.Frame.from_buffer(buffer, caps)
        view = frame.planes[0]
        assert gstdlpack.copy_stats()["copies"] == 0
        ctypes.memset(frame.writable_planes()[0].data_ptr, 0, 8)
        assert gstdlpack.Frame.from_buffer(buffer).data == b"abcdefgh"
        del buffer, frame
        print(ctypes.string_at(view.data_ptr, 8).decode())
        try:
            gstdlpack.Frame.from_sample(caps)
        except TypeError:
            print("refused")
    """
    assert run_python(script, python=pygobject_python).split() == ["abcdefgh", "refused"]


@pytest.fixture(scope="module")
def mxnet_packages():
    """MXNet needs a NumPy older than the other frameworks do, so it has a folder of its own."""
    requirements = ROOT / "scripts" / "requirements" / "mxnet.txt"
    key = hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]
    folder = ROOT / ".cache" / f"mxnet-{sys.implementation.cache_tag}-{key}"
    if not folder.exists():
        if sys.version_info >= (3, 13):
            pytest.skip("MXNet 1.9 needs NumPy 1, and so Python 3.12 or older")
        draft = folder.with_suffix(f".{os.getpid()}")
        pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:"]
        done = subprocess.run([*pip, "--target", draft, "-r", requirements], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        draft.rename(folder)
    return folder


@pytest.mark.timeout(600)
def test_mxnet_borrows_and_lends(mxnet_packages):
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import setuptools  # Brings distutils, which MXNet imports and Python 3.12 removed.
        import numpy as np
        np.bool = bool  # MXNet uses this alias, which NumPy 1.24 removed.
        import gstdlpack, mxnet
        from gstdlpack.mxnet import from_ndarray, to_ndarray

        values = np.arange(144, dtype=np.uint8).reshape(6, 8, 3)
        planar = values.transpose(2, 0, 1)[None]
        lent = mxnet.nd.array(values - 1, dtype="uint8") + 1
        address = from_ndarray(lent).data_ptr
        with gstdlpack.Pipeline(f"appsrc ! {sys.argv[2]} ! appsink") as pipeline:
            pipeline.push(from_ndarray(lent))
            frame = pipeline.pull()
        assert frame.planes[0].data_ptr == address
        lent[:] = 77
        lent.wait_to_read()
        assert (frame.planes[0].numpy() == 77).all()

        tensor = frame.tensors["image"]
        borrowed = to_ndarray(tensor)
        assert from_ndarray(borrowed).data_ptr == tensor.data_ptr
        borrowed += 1
        borrowed.wait_to_read()
        assert np.allclose(tensor.numpy(), planar + 1, atol=1e-3)
        tensor.numpy()[:] = 300
        del frame, tensor
        assert (borrowed.asnumpy() == 300).all()

        row = gstdlpack.as_tensor(np.arange(12, dtype=np.float32).reshape(2, 6)[1:, :3])
        assert to_ndarray(row).asnumpy().tolist() == [[6, 7, 8]]
        try:
            to_ndarray(values[:, :7])
        except BufferError as error:
            print("contiguous" in str(error))
        print(mxnet.__version__, gstdlpack.copy_stats()["copies"])
    """
    # With -S, the packages of this environment are out of sight.
    printed = run_python(script, mxnet_packages, converter("cpu"), python=(sys.executable, "-S"))
    assert printed.split() == ["True", "1.9.1", "0"]
