# dlpacktovideo against float64 arithmetic.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

import gstdlpack
from support import onnx_models, raw_video
from support.launch import launch
from support.models import needs_backend
from support.pixels import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore:.*(Frames arrive in|Frames are downloaded)")

# Half a level of rounding, and float32.
ROUNDED = 0.501


def levels(*shape):
    return np.random.default_rng(shape).random(shape) * 255


def on(device, array):
    array = np.ascontiguousarray(array)
    return gstdlpack.Tensor.from_dlpack(array).copy(device=device)


def show(device, buffers, properties="", then=""):
    """The frames for `buffers`, each an array or a mapping of them, and the element's stats."""
    with gstdlpack.Pipeline(
        f"appsrc max-bytes=0 max-buffers=0 ! dlpacktovideo name=it device={device} {properties}"
        f" ! {then and then + ' ! '}appsink max-buffers=0"
    ) as pipeline:
        for number, tensors in enumerate(buffers):
            named = tensors if isinstance(tensors, dict) else {"output": tensors}
            pipeline.push({k: on(device, v) for k, v in named.items()}, pts_ns=1000 * number + 7)
        pipeline.end()
        return list(pipeline), pipeline.stats("it")


def picture(device, tensor, properties=""):
    (frame,), stats = show(device, [tensor], f"zero-copy=require {properties}")
    assert frame.planes[0].is_cuda == (device == "cuda") and stats["copies"] == 0
    return frame.planes[0].numpy()


def assert_shows(found, wanted):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, np.clip(wanted, 0, 255), 0, ROUNDED)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint8", "int64", "bool"])
def test_layouts_and_types(device, dtype):
    whole = np.dtype(dtype).kind in "iu"
    tensor = levels(23, 301, 3) / (1 if whole else 255)
    tensor = tensor > 0.5 if dtype == "bool" else tensor.astype(dtype)
    wanted = np.float64(tensor) * (1 if whole else 255)
    for given in tensor, tensor[None], tensor.transpose(2, 0, 1), tensor.transpose(2, 0, 1)[None]:
        assert_shows(picture(device, given), wanted)
    gray = tensor[..., 0]
    for given in gray, gray[None], gray[None, None], gray[None, ..., None]:
        assert_shows(picture(device, given), wanted[..., 0])


def test_layout_and_channels_can_be_stated(device):
    tensor = np.float32(levels(3, 5, 3) / 255)
    assert_shows(picture(device, tensor), tensor.transpose(1, 2, 0) * 255)
    assert_shows(picture(device, tensor, "layout=nhwc channels=bgr"), tensor[..., ::-1] * 255)
    many = np.float32(levels(1, 21, 6, 8) / 255)
    assert_shows(picture(device, many, "channel=15"), many[0, 15] * 255)
    assert_shows(picture(device, many, "channel=7 layout=nhwc"), many[0, ..., 7] * 255)


def test_normalisation_is_undone(device):
    image, mean, std = levels(9, 7, 3), np.array([104, 117, 123]), np.array([57, 58, 59])
    tensor = np.float32((image[..., ::-1] * 0.5 - mean) / std)
    found = picture(device, tensor, "channels=bgr scale=0.5 mean=104,117,123 std=57,58,59")
    assert_shows(found, image)


def test_ranges(device):
    depth = np.float32(levels(300, 270) / 10 - 20)
    assert_shows(picture(device, depth, "range=-8,2"), (np.float64(depth) + 8) * 25.5)
    assert_shows(picture(device, depth, "range=2,-8"), (2 - np.float64(depth)) * 25.5)

    depth[0, :3] = np.nan, np.inf, -np.inf
    depth[-1, -2:] = -30, 21
    wanted = np.nan_to_num((np.float64(depth) + 30) * 5)
    flat, negative = np.ones((4, 4), np.float32), np.float32([[-9, -4, -8], [-5, -7, -6]])
    frames, _ = show(device, [depth, negative, flat, flat * np.nan], "range=auto")
    for frame, each in zip(frames, [wanted, (negative + 9) * 51, flat * 0, flat * 0], strict=True):
        assert_shows(frame.planes[0].numpy(), each)


def test_every_format_that_downstream_asks_for(device, tmp_path):
    image = levels(6, 32, 3)
    cases = [(name, "", "bt601", None) for name in FORMATS]
    cases += [("NV12", ",colorimetry=bt709", "bt709", None)]
    cases += [("P010_10LE", ",colorimetry=(string)1:6:13:7", "bt2020", True)]
    for name, caps, matrix, full_range in cases:
        with gstdlpack.Pipeline(
            f"appsrc ! dlpacktovideo name=it device={device} ! video/x-raw,format={name}{caps}"
            f" ! filesink location={tmp_path / 'frame'}"
        ) as pipeline:
            pipeline.push({"output": on(device, np.float32(image / 255))})
            pipeline.end()
            pipeline.wait()
            stats = pipeline.stats("it")
        assert stats["copies"] == stats["download-copies"] == (device == "cuda")
        wanted = raw_video.encode(image, name, matrix, full_range)
        raw_video.assert_samples((tmp_path / "frame").read_bytes(), name, 32, 6, wanted, 0.52)


def test_sizes_change_and_held_frames_keep_their_pixels_and_times(device):
    images = [levels(*size, 3) for size in [(5, 7), (8, 2), (601, 9), (5, 7)]]
    images = [each / n for each in images for n in (1, 2)]
    any_memory = "video/x-raw(ANY),format=NV12"
    frames, stats = show(device, [np.float32(each / 255) for each in images], "", any_memory)
    assert stats["frames"] == 8 and stats["copies"] == 0
    for number, (frame, image) in enumerate(zip(frames, images, strict=True)):
        matrix = "bt709" if len(image) > 576 else "bt601"
        assert frame.pts_ns == 1000 * number + 7 and f"colorimetry=(string){matrix}" in frame.caps
        wanted = raw_video.encode(image, "NV12", matrix)
        assert_shows(frame.planes[0].numpy(), wanted["Y"])
        assert_shows(frame.planes[1].numpy(), np.stack([wanted["U"], wanted["V"]], -1))


def test_a_tensor_is_chosen_by_name(device):
    tensors = {"depth": np.uint8(levels(4, 6)), "mask": np.uint8(levels(2, 5))}
    assert_shows(picture(device, tensors, "tensor=mask"), tensors["mask"])


GRAY = np.zeros((4, 4), np.float32)


@pytest.mark.parametrize(
    ("tensors", "properties", "words"),
    [
        ({"a": GRAY, "b": GRAY}, "", "Set tensor to one of: a, b"),
        (GRAY, "tensor=depth", "no tensor 'depth'. Name one of: output"),
        (np.zeros((1, 21, 4, 4)), "", r"float64 \[1,21,4,4\].*choose one with channel"),
        (np.zeros((2, 3, 4, 4)), "", "more than one picture"),
        (np.zeros(9), "", "no rows and columns"),
        (np.zeros((3, 0, 4)), "", "sides must be"),
        (np.zeros((4, 4), np.complex64), "", "type cannot be shown"),
        (GRAY, "channel=1", "fewer channels"),
        (GRAY, "channels=rgb", "another number of channels"),
        (GRAY, "range=1,1", "range=1,1 is not understood"),
        (GRAY, "range=0,1,2,3", "is not understood"),
        (GRAY, "mean=1,2", "one number, or three"),
        (GRAY, "range=auto std=2", "only range"),
        (GRAY, "! video/x-raw,width=8", "4x4 pixels.*videoscale"),
    ],
)
def test_refusals_name_the_remedy(tensors, properties, words):
    with pytest.raises(gstdlpack.PipelineError, match=words):
        show("cpu", [tensors], properties)


@needs_backend("onnxruntime")
def test_a_models_picture_is_upright_and_skipped_frames_are_gaps(device, tmp_path):
    graph = onnx_models.Graph([1, 3, 16, 8])
    doubled = graph("Resize", "image", "", np.float32([1, 1, 2, 2]), mode="nearest")
    model = graph.save(tmp_path / "double.onnx", doubled, [1, 3, 32, 16])
    images = np.uint8(levels(4, 8, 16, 3))
    (tmp_path / "clip").write_bytes(images.tobytes())
    result = launch(
        f"filesrc location={tmp_path / 'clip'} ! rawvideoparse format=rgb width=16 height=8"
        f" ! taginject tags=image-orientation=rotate-90 ! dlpackinfer device={device}"
        f" model={model} postprocess=none mean=0 std=1 every=2 ! dlpacktovideo device={device}"
        " ! videoflip method=automatic ! video/x-raw,format=RGB,framerate=25/1 ! fdsink"
    ).check()
    said = [line for line in result.stderr.splitlines() if "system memory" not in line]
    assert not [line for line in said if "WARNING" in line or "CRITICAL" in line]
    wanted = np.rot90(images[::2], -1, (1, 2)).repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(np.frombuffer(result.output, np.uint8), wanted.ravel())


def test_a_stream_without_frames_ends():
    result = launch("videotestsrc num-buffers=0 ! dlpacktovideo device=cpu ! fakesink").check()
    assert "WARNING" not in result.stderr
