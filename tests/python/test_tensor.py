# gstdlpack.Tensor: DLPack, the array interfaces, raw pointers and malformed foreign tensors.
# SPDX-License-Identifier: LGPL-2.1-or-later

import copy
import ctypes
import types
import weakref

import numpy as np
import pytest

import gstdlpack
from gstdlpack import Tensor, as_tensor
from support.tensors import (
    IS_COPIED,
    READ_ONLY,
    Foreign,
    copies,
    eventually,
    inside,
    peek,
    place,
    poke,
    through,
)

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
CPU, CUDA = (1, 0), (2, 0)


class Owner:
    pass


@pytest.fixture
def tensor(device):
    return place(VALUES, device)


@pytest.fixture
def pitched(tensor):
    """The first five columns, read-only."""
    return Tensor.from_pointer(
        tensor.data_ptr, (4, 5), "float32", owner=tensor, strides=(6, 1), readonly=True
    )


def test_describes_itself(pitched, device):
    assert (pitched.shape, pitched.strides, pitched.ndim) == ((4, 5), (6, 1), 2)
    assert (pitched.dtype, pitched.itemsize, pitched.nbytes) == ("float32", 4, 80)
    assert pitched.device == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert pitched.__dlpack_device__() == {"cpu": CPU, "cuda": CUDA}[device]
    assert pitched.readonly and not pitched.is_contiguous


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint8", "int16", "uint32", "int64", "float16", "float64", "complex64"],
)
def test_every_type_survives_each_route(dtype):
    array = VALUES.astype(dtype)
    interface = types.SimpleNamespace(__array_interface__=array.__array_interface__)
    raw = Tensor.from_pointer(array.ctypes.data, array.shape, array.dtype.type, owner=array)
    for tensor in (as_tensor(array), as_tensor(interface), raw):
        assert tensor.dtype == dtype
        for view in (np.from_dlpack(tensor), np.asarray(tensor)):
            assert view.ctypes.data == array.ctypes.data
            np.testing.assert_array_equal(view, array, strict=True)


@pytest.mark.parametrize("array", [VALUES[1, 2, ...], VALUES[:0], VALUES.T, VALUES[1:, ::2]])
def test_scalar_empty_and_strided_tensors(array):
    tensor = as_tensor(array)
    np.testing.assert_array_equal(np.from_dlpack(tensor), array, strict=True)
    np.testing.assert_array_equal(tensor.contiguous().numpy(), array, strict=True)
    assert tensor.is_contiguous == array.flags.c_contiguous


@pytest.mark.parametrize(
    ("max_version", "versioned"), [(None, False), ((0, 8), False), ((1, 0), True), ((7, 0), True)]
)
def test_the_capsule_is_the_newest_kind_that_the_consumer_takes(pitched, max_version, versioned):
    with copies(0):
        managed = inside(pitched.__dlpack__(max_version=max_version), versioned=versioned)
    lent = managed.tensor
    assert (lent.data, lent.byte_offset) == (pitched.data_ptr, 0)
    assert (lent.shape[:2], lent.strides[:2]) == ([4, 5], [6, 1])
    if versioned:
        assert (managed.major, managed.flags) == (1, READ_ONLY)


def test_copy_true_copies_and_says_so(pitched):
    with copies(1):
        capsule = pitched.__dlpack__(max_version=(1, 0), copy=True)
    assert inside(capsule).flags == IS_COPIED
    copied = as_tensor(capsule)
    assert copied.data_ptr != pitched.data_ptr
    np.testing.assert_array_equal(peek(copied), VALUES[:, :5])


def test_copy_false_on_the_same_device_lends(tensor):
    here = tensor.__dlpack_device__()
    managed = inside(tensor.__dlpack__(max_version=(1, 0), dl_device=here, copy=False))
    assert (managed.tensor.data, managed.flags) == (tensor.data_ptr, 0)


def test_a_device_that_cannot_be_reached_is_a_buffer_error(tensor):
    with pytest.raises(BufferError, match="copy=False"):
        tensor.__dlpack__(dl_device=CPU if tensor.is_cuda else CUDA, copy=False)
    with pytest.raises(BufferError, match="only to CPU or CUDA"):
        tensor.__dlpack__(dl_device=(10, 0))
    with pytest.raises(BufferError, match="cuda:99"):
        tensor.__dlpack__(dl_device=(2, 99))


@pytest.mark.gpu
def test_export_to_another_device_is_a_counted_copy():
    with copies(2):
        capsule = as_tensor(VALUES).__dlpack__(max_version=(1, 0), dl_device=CUDA)
        assert inside(capsule).flags == IS_COPIED
        uploaded = as_tensor(capsule)
        assert uploaded.is_cuda
        np.testing.assert_array_equal(np.from_dlpack(uploaded, device="cpu"), VALUES)


def test_stream_values(tensor):
    for stream in (None, -1, 1, 2) if tensor.is_cuda else (None, -1):
        assert as_tensor(tensor.__dlpack__(stream=stream)).data_ptr == tensor.data_ptr
    for stream in (0, -2) if tensor.is_cuda else (0, 1, -2):
        with pytest.raises(ValueError, match="stream"):
            tensor.__dlpack__(stream=stream)
    with pytest.raises(TypeError, match="stream"):
        tensor.__dlpack__(stream="default")


def test_record_stream_takes_ints_and_stream_objects(tensor):
    spellings = [
        0,
        types.SimpleNamespace(cuda_stream=0),
        types.SimpleNamespace(ptr=1),
        types.SimpleNamespace(handle=ctypes.c_void_p()),
        types.SimpleNamespace(__cuda_stream__=lambda: (0, 2)),
    ]
    for stream in spellings:
        tensor.record_stream(stream)
    np.testing.assert_array_equal(tensor.numpy(), VALUES)
    for wrong in (None, "1", 1.5, object()):
        with pytest.raises(TypeError, match="CUDA stream"):
            tensor.record_stream(wrong)


def test_only_the_interface_of_its_device_is_present(tensor, pitched):
    names = ["__array_interface__", "__cuda_array_interface__"]
    absent, present = names if tensor.is_cuda else names[::-1]
    assert not hasattr(tensor, absent)
    common = {"version": 3, "typestr": "<f4", **({"stream": None} if tensor.is_cuda else {})}
    address = tensor.data_ptr
    compact = {"shape": (4, 6), "strides": None, "data": (address, False)}
    padded = {"shape": (4, 5), "strides": (24, 4), "data": (address, True)}
    assert getattr(tensor, present) == common | compact
    assert getattr(pitched, present) == common | padded


@pytest.mark.gpu
def test_a_cuda_array_is_borrowed_and_kept_alive():
    tensor, array = place(VALUES, "cuda"), Owner()
    array.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"stream": 1}
    borrowed, alive = as_tensor(array), weakref.ref(array)
    del array
    assert (borrowed.data_ptr, borrowed.device) == (tensor.data_ptr, "cuda:0")
    assert alive()
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.asarray(borrowed)
    del borrowed
    assert eventually(lambda: not alive())


def test_contiguous_copies_only_pitched_rows(tensor, pitched):
    with copies(0):
        assert tensor.contiguous() is tensor
    with copies(1):
        compact = pitched.contiguous()
    assert (compact.strides, compact.device, compact.readonly) == ((5, 1), pitched.device, False)
    np.testing.assert_array_equal(peek(compact), VALUES[:, :5])


def test_numpy_is_a_view_on_the_host_and_a_counted_download_from_cuda(tensor, pitched):
    before = gstdlpack.copy_stats()["download-copies"]
    np.testing.assert_array_equal(pitched.numpy(), VALUES[:, :5])
    poke(tensor, 7)
    np.testing.assert_array_equal(pitched.numpy(), np.full((4, 5), 7))
    assert gstdlpack.copy_stats()["download-copies"] - before == (2 if tensor.is_cuda else 0)
    assert pitched.numpy().flags.writeable == tensor.is_cuda


def test_bfloat16_travels_by_dlpack_alone():
    tensor = Tensor.from_pointer(VALUES.ctypes.data, (4,), "bfloat16", owner=VALUES)
    lent = inside(tensor.__dlpack__(max_version=(1, 0))).tensor
    assert (lent.code, lent.bits) == (4, 16)
    with pytest.raises(TypeError, match="bfloat16"):
        tensor.numpy()


def test_the_owner_lives_until_the_last_borrower_is_gone(tensor):
    owner = Owner()
    alive = weakref.ref(owner)
    view = Tensor.from_pointer(tensor.data_ptr, (24,), "float32", owner=owner)
    unused, second_hand = view.__dlpack__(), Tensor.from_dlpack(view)
    del owner, view
    assert alive()
    del unused
    assert alive()
    del second_hand
    assert eventually(lambda: not alive())


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"shape": (2**62, 2**62)}, ValueError, "."),
        ({"shape": (2**64,)}, ValueError, "64-bit"),
        ({"shape": (-1,)}, ValueError, "."),
        ({"strides": (1, 1)}, ValueError, "needs 1 strides"),
        ({"pointer": 0}, ValueError, "."),
        ({"dtype": "float24"}, TypeError, "float32"),
        ({"dtype": np.dtype(">f4")}, TypeError, "float32"),
        ({"device": "gpu"}, ValueError, "cuda:N"),
        ({"device": "cuda"}, (ValueError, gstdlpack.Error), "."),
    ],
)
def test_a_wrong_pointer_description_is_refused(changes, error, text):
    arguments = {"pointer": VALUES.ctypes.data, "shape": (24,), "dtype": "float32", **changes}
    owner = Owner()
    alive = weakref.ref(owner)
    with pytest.raises(error, match=text):
        Tensor.from_pointer(**arguments, owner=owner)
    del owner
    assert not alive()


@pytest.mark.parametrize("versioned", [True, False])
def test_a_foreign_tensor_is_deleted_once_and_its_capsule_used_once(versioned):
    foreign = Foreign(versioned=versioned, byte_offset=8)
    tensor = as_tensor(foreign.capsule)
    assert tensor.numpy().tolist() == [[2, 3, 4], [5, 6, 7]]
    with pytest.raises(ValueError, match="consumed once"):
        as_tensor(foreign.capsule)
    assert foreign.deletions == 0
    del tensor
    assert foreign.deletions == 1


def test_a_foreign_read_only_flag_is_kept():
    foreign = Foreign(flags=READ_ONLY)
    assert not np.from_dlpack(as_tensor(foreign.capsule)).flags.writeable


MALFORMED = {
    "another kind of device": {"device_type": 10},
    "host memory that claims to be CUDA's": {"device_type": 2},
    "an absent GPU": {"device_type": 2, "device_id": 99},
    "an overflowing shape": {"shape": (2**62, 2**62)},
    "overflowing strides": {"strides": (2**62, 2**62)},
    "a negative size": {"shape": (2, -3)},
    "a negative rank": {"ndim": -1},
    "no data": {"data": None},
    "vector elements": {"lanes": 4},
    "no bits": {"bits": 0},
}


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_tensor_is_refused_and_deleted_once(fault, versioned):
    foreign = Foreign(versioned=versioned, **MALFORMED[fault])
    with pytest.raises((ValueError, BufferError, gstdlpack.Error), match=r"\w+ \w+"):
        as_tensor(foreign.capsule)
    assert foreign.deletions == 1


def test_an_unknown_major_version_is_refused_and_deleted_once():
    foreign = Foreign(major=2)
    with pytest.raises(BufferError, match="2"):
        as_tensor(foreign.capsule)
    assert foreign.deletions == 1


def test_a_layout_that_a_buffer_cannot_carry_is_refused_and_deleted_once():
    foreign = Foreign(strides=(6, 2))
    with pytest.raises(BufferError, match=r"compact|contiguous"):
        through("identity", {"x": foreign.capsule})
    assert foreign.deletions == 1


def test_a_producer_older_than_dlpack_1_is_asked_again():
    class Old:
        def __dlpack_device__(self):
            return CPU

        def __dlpack__(self, stream=None):
            return VALUES.__dlpack__(stream=stream)

    assert as_tensor(Old()).data_ptr == VALUES.ctypes.data


def test_what_is_not_an_array_is_refused():
    with pytest.raises(TypeError, match="from_pointer"):
        as_tensor([1, 2])
    with pytest.raises(TypeError, match="as_tensor"):
        Tensor(VALUES)
    with pytest.raises(TypeError, match="view"):
        copy.deepcopy(as_tensor(VALUES))
    odd = VALUES.__array_interface__ | {"shape": (3,), "strides": (6,)}
    with pytest.raises(BufferError, match="whole elements"):
        as_tensor(types.SimpleNamespace(__array_interface__=odd))
