# The tensors of dlpackconvert against float64 arithmetic, OpenCV, Pillow and FFmpeg.
# SPDX-License-Identifier: LGPL-2.1-or-later

import re

import cv2
import numpy as np
import pytest
from PIL import Image

import gstdlpack
from support import ROOT, media
from support.converter import (
    CONVERTED,
    INTERPOLATIONS,
    RESAMPLED,
    Converter,
    assert_close,
    orientation_tag,
)
from support.launch import launch
from support.pixels import FORMATS, ORIENTATIONS, Picture, fit, resize

pytestmark = pytest.mark.filterwarnings("ignore:.*Frames arrive in system memory")

FITS = ["stretch", "letterbox", "letterbox-top-left", "crop", "shortest-edge"]

# Formats that cudaupload does not take.
HOST_ONLY = {"NV16", "NV61", "NV24", "A420", "Y41B", "YVYU", "AYUV", "xRGB", "xBGR", "ARGB64"}
HOST_ONLY |= {"RGBA64_LE", "RGBA64_BE", "GRAY8", "GRAY16_LE", "GRAY16_BE"}


@pytest.fixture
def convert(device, tmp_path):
    """From system memory."""
    return Converter(device, False, tmp_path)


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("cudaupload", marks=pytest.mark.gpu),
    ]
)
def convert_any(request, tmp_path):
    """From system memory and from CUDA memory."""
    return Converter(request.param.removesuffix("upload"), request.param == "cudaupload", tmp_path)


def test_every_format_has_a_reference():
    header = (ROOT / "src" / "video" / "video.h").read_text()
    listed = re.search(r'"\{(.*?)\}"', header, re.S)[1]
    assert set(re.findall(r"\w+", listed)) == set(FORMATS)


@pytest.mark.parametrize("name", FORMATS)
def test_format(convert_any, name):
    convert_any.upload &= name not in HOST_ONLY
    # At odd sizes cudaupload itself loses the last chroma of YUY2, and overruns NV21.
    size = (38, 24) if convert_any.upload else (37, 23)
    picture = Picture.noise(name, *size)
    assert_close(convert_any(picture, *size), picture.to_rgb(), CONVERTED)


@pytest.mark.parametrize(
    ("width", "height"), [(642, 6), (854, 6), (1366, 6), (1918, 6), (241, 321), (2, 2), (16, 1080)]
)
@pytest.mark.parametrize("name", ["NV12", "I420"])
def test_padding_is_never_read(convert_any, name, width, height):
    picture = Picture.noise(name, width, height)
    wanted = picture.to_rgb("bt709" if height > 576 else "bt601")
    assert_close(convert_any(picture, width, height), wanted, CONVERTED)
    found = convert_any(picture, 50, 9, interpolation="bicubic")
    assert_close(found, resize(wanted, 50, 9, "bicubic"), RESAMPLED)


def test_8k(convert_any):
    # Blocks of 240 x 240 pixels keep the reference cheap. Each tensor pixel is centred in one.
    blocks = Picture.noise("Y444", 32, 18)
    luma = blocks.samples["Y"].astype(np.uint8).repeat(240, 0).repeat(240, 1)
    chroma = {c: blocks.samples[c].astype(np.uint8).repeat(120, 0).repeat(120, 1) for c in "UV"}
    source = convert_any.source(Picture("NV12", 7680, 4320, {"Y": luma, **chroma}))
    wanted = blocks.to_rgb("bt709")

    (tensor,) = convert_any.tensors(source, 32, 18)
    assert_close(tensor.numpy()[0], wanted, CONVERTED)

    # A triangle as wide as two blocks has an eighth of its area over each neighbour.
    def blur(image):
        return cv2.sepFilter2D(image, -1, (1, 6, 1), (1, 6, 1), borderType=cv2.BORDER_CONSTANT)

    (tensor,) = convert_any.tensors(source, 32, 18, interpolation="antialias")
    assert_close(tensor.numpy()[0], blur(wanted) / blur(np.ones_like(wanted)), RESAMPLED)


@pytest.mark.parametrize(
    ("name", "height", "tag", "override", "matrix", "full_range"),
    [
        ("NV12", 576, None, None, "bt601", False),
        ("NV12", 578, None, None, "bt709", False),
        ("NV12", 578, "bt601", None, "bt601", False),
        ("NV12", 8, "bt709", None, "bt709", False),
        ("NV12", 8, "bt2020", None, "bt2020", False),
        ("NV12", 8, "1:4:0:0", None, "bt601", True),
        ("NV12", 8, "1:3:5:1", None, "bt709", True),
        ("NV12", 8, "1:0:0:0", None, "bt601", True),
        ("I420", 578, "1:0:0:0", None, "bt709", True),
        ("P010_10LE", 8, "bt2020-10", None, "bt2020", False),
        ("P010_10LE", 8, "1:6:0:0", None, "bt2020", True),
        ("NV12", 8, "1:4:0:0", "bt709", "bt709", False),
        ("NV12", 8, "bt709", "full", "bt709", True),
        ("RGB", 8, "2:1:0:0", None, None, False),
        ("GRAY8", 8, "2:4:0:0", None, None, False),
    ],
)
def test_colorimetry(convert_any, name, height, tag, override, matrix, full_range):
    convert_any.upload &= name not in HOST_ONLY
    picture = Picture.noise(name, 16, height)
    caps = f",colorimetry=(string){tag}" if tag else ""
    properties = {"colorimetry": override} if override else {}
    found = convert_any(picture, 16, height, caps, **properties)
    assert_close(found, picture.to_rgb(matrix, full_range), CONVERTED)


def test_each_frame_uses_its_own_matrix(convert):
    picture = Picture.noise("NV12", 16, 8)
    matrices = ["bt601", "bt709", "bt2020", "bt601"]
    sources = [f"{convert.source(picture, f',colorimetry={m}')} ! joined." for m in matrices]
    tensors = convert.tensors(f"{' '.join(sources)} concat name=joined", 16, 8)
    for tensor, matrix in zip(tensors, matrices, strict=True):
        assert_close(tensor.numpy()[0], picture.to_rgb(matrix), CONVERTED)


def test_range_tagged_alone_in_a_real_clip(device, data):
    clip = data / "book.mkv"
    exact = ["-sws_flags", "neighbor+accurate_rnd+full_chroma_int", "-pix_fmt", "rgb24"]
    wanted = np.asarray(Image.open(media.ffmpeg("book.png", "-i", clip, "-frames:v", 1, *exact)))
    with gstdlpack.Pipeline(
        f'dlpackurisrc uri="{clip}" ! dlpackconvert device={device} width=640 height=480 scale=1 '
        "layout=nhwc ! appsink"
    ) as pipeline:
        assert_close(next(iter(pipeline)).tensors["image"].numpy()[0], wanted, 2)


@pytest.mark.parametrize("name", ["P010_10LE", "I420_10LE"])
def test_ten_bit_ramp(convert_any, name):
    luma = np.tile(np.arange(64, 941), (2, 1))
    gray = np.full((1, 439), 512)
    found = convert_any(Picture(name, 877, 2, {"Y": luma, "U": gray, "V": gray}), 877, 2)
    assert (np.diff(found, axis=1) > 0).all()
    assert_close(found[0, :, 1], np.linspace(0, 255, 877), CONVERTED)


@pytest.fixture(scope="module")
def zone_plate():
    y, x = np.ogrid[-540:540, -960:960]
    phase = np.pi * (x * x + y * y) / 2200
    waves = [np.cos(phase + shift) for shift in (0, 1, 2)]
    return np.rint(127.5 + 127.5 * np.stack(waves, -1)).astype(np.uint8)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_zone_plate_matches_the_libraries_8_bit_results(convert, zone_plate, interpolation):
    found = convert(Picture.from_rgb(zone_plate), 224, 224, interpolation=interpolation)
    if interpolation in ("bilinear", "nearest"):
        wanted = resize(zone_plate, 224, 224, interpolation)
    else:
        method = Image.Resampling["BICUBIC" if interpolation == "bicubic" else "BILINEAR"]
        wanted = np.asarray(Image.fromarray(zone_plate).resize((224, 224), method))
    assert_close(found, wanted, 0 if interpolation == "nearest" else 1.25)


@pytest.mark.parametrize("orientation", ["rotate-0", "rotate-90"])
@pytest.mark.parametrize("size", [(50, 45), (200, 170)])
@pytest.mark.parametrize("name", ["antialias-8bit", "bicubic-8bit"])
def test_8bit_forms_round_as_pillow_does(convert, orientation, size, name):
    method = Image.Resampling["BICUBIC" if name == "bicubic-8bit" else "BILINEAR"]
    picture = Picture.noise("NV12", 152, 100)
    upright = ORIENTATIONS[orientation](picture.to_rgb()).round().astype(np.uint8)
    # In two steps, since some versions of Pillow go down first for some shapes.
    across = Image.fromarray(upright).resize((size[0], len(upright)), method)
    wanted = np.asarray(across.resize(size, method))
    found = convert(picture, *size, then=orientation_tag(orientation), interpolation=name)
    # A value halfway between two levels may round either way. Enlarging makes many of those.
    assert np.abs(found - wanted).max() <= 2
    assert np.mean(found != wanted) < 0.02


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("name", FITS)
def test_fit(convert, name, interpolation):
    cropping = {"crop_fraction": 0.875} if name == "crop" else {}
    for size, (width, height) in [((151, 100), (48, 48)), ((27, 41), (71, 53))]:
        picture = Picture.noise("NV12", *size)
        found = convert(picture, width, height, fit=name, interpolation=interpolation, **cropping)
        assert_close(
            found, fit(picture.to_rgb(), name, width, height, interpolation, **cropping), RESAMPLED
        )


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_orientation(convert, orientation, interpolation):
    picture = Picture.noise("NV12", 61, 38)
    upright = ORIENTATIONS[orientation](picture.to_rgb())
    tag = orientation_tag(orientation)
    found = convert(picture, 50, 45, then=tag, fit="letterbox", interpolation=interpolation)
    assert_close(found, fit(upright, "letterbox", 50, 45, interpolation), RESAMPLED)


@pytest.mark.parametrize("orientation", ["rotate-0", "rotate-90"])
@pytest.mark.parametrize("name", FITS)
def test_non_square_pixels(convert, name, orientation):
    picture = Picture.noise("NV12", 45, 37)
    upright = ORIENTATIONS[orientation](picture.to_rgb())
    caps, tag = ",pixel-aspect-ratio=2/1", orientation_tag(orientation)
    found = convert(picture, 32, 32, caps, tag, fit=name)
    aspect = 2 if orientation == "rotate-0" else 0.5
    assert_close(found, fit(upright, name, 32, 32, aspect=aspect), RESAMPLED)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("roi", [(7, 5, 41, 23), (50, 31, 100, 100), (9, 9, 1, 1)], ids=str)
def test_roi_is_as_if_cropped_first(convert_any, roi, interpolation):
    x, y, width, height = roi
    picture = Picture.noise("NV12", 64, 48)
    upright = np.rot90(picture.to_rgb()[y : y + height, x : x + width], -1)
    found = convert_any(
        picture,
        30,
        20,
        then=orientation_tag("rotate-90"),
        roi=f"{x},{y},{width},{height}",
        interpolation=interpolation,
    )
    assert_close(found, resize(upright, 30, 20, interpolation), RESAMPLED)


def test_crop_metadata(convert):
    picture = Picture.noise("NV12", 64, 48)
    found = convert(
        picture, 40, 40, then="videocrop left=6 right=2 top=4 bottom=14", fit="letterbox"
    )
    assert_close(found, fit(picture.to_rgb()[4:34, 6:62], "letterbox", 40, 40), RESAMPLED)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
def test_channels_layout_and_normalisation(convert, channels, layout):
    picture = Picture.noise("RGB", 20, 11)
    image = np.pad(picture.to_rgb(), ((2, 3), (0, 0), (0, 0)), constant_values=30)
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    if channels == "gray":
        image = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)[..., None]
        mean, std = mean[:1], std[:1]
    wanted = ((image[..., ::-1] if channels == "bgr" else image) * 0.004 - mean) / std
    found = convert(
        picture,
        20,
        16,
        fit="letterbox",
        pad_value=30,
        channels=channels,
        layout=layout,
        scale=0.004,
        mean=",".join(map(str, mean)),
        std=",".join(map(str, std)),
    )
    assert_close(found, wanted.transpose(2, 0, 1) if layout == "nchw" else wanted, 1e-5)


def every_level():
    """Returns a picture, and the same as an image."""
    image = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, 2)
    return Picture.from_rgb(image), image.astype(np.float64)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("scale", [1, 1 + 2**-10, 33 * 2**-30, 1024])
def test_float16_rounds_to_nearest(convert, scale, layout):
    picture, image = every_level()
    found = convert(picture, 16, 16, dtype="float16", layout=layout, scale=scale, mean=100 * scale)
    with np.errstate(over="ignore"):
        wanted = ((image - 100) * scale).astype(np.float16)
    assert found.dtype == np.float16
    np.testing.assert_array_equal(found, wanted.transpose(2, 0, 1) if layout == "nchw" else wanted)


def test_bfloat16_rounds_to_nearest(convert):
    picture, image = every_level()
    (tensor,) = convert.tensors(
        convert.source(picture), 16, 16, dtype="bfloat16", scale=7, mean=500
    )
    assert tensor.dtype == "bfloat16"
    # NumPy has no bfloat16, so a view of the same memory fetches the bits.
    bits = gstdlpack.Tensor.from_pointer(
        tensor.data_ptr, tensor.shape, "uint16", owner=tensor, device=convert.device
    )
    fraction, exponent = np.frexp(image * 7 - 500)
    wanted = np.ldexp(np.rint(fraction * 256) / 256, exponent)
    assert_close((bits.numpy()[0].astype(np.uint32) << 16).view(np.float32), wanted, 0)


def test_uint8_rounds_and_saturates(convert):
    picture, image = every_level()
    found = convert(picture, 16, 16, dtype="uint8", scale=1.25, mean=20)
    assert found.dtype == np.uint8
    assert_close(found, np.rint(image * 1.25 - 20).clip(0, 255), 0)


@pytest.mark.parametrize("interpolation", [*INTERPOLATIONS, "bicubic-8bit"])
@pytest.mark.parametrize("orientation", ["rotate-0", "flip-rotate-0", "rotate-90"])
def test_bytes_of_the_same_size_are_exact(convert, orientation, interpolation):
    picture = Picture.noise("RGB", 37, 23)
    wanted = ORIENTATIONS[orientation](picture.to_rgb().round())
    size, tag = wanted.shape[1::-1], orientation_tag(orientation)
    found = convert(picture, *size, then=tag, dtype="uint8", interpolation=interpolation)
    assert_close(found, wanted, 0)


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ("width=8 height=8 colorimetry=rec709", "colorimetry=rec709"),
        ("width=4000 height=4000 fit=shortest-edge", "16384"),
    ],
)
def test_bad_settings_give_one_clear_error(properties, words):
    source = "videotestsrc num-buffers=3 ! video/x-raw,width=320,height=16"
    (error,) = launch(f"{source} ! dlpackconvert device=cpu {properties} ! fakesink").errors
    assert words in error
