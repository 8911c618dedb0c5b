# Tone mapping of PQ and HLG, against float64 arithmetic and against the SDR picture.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest
from PIL import Image

import gstdlpack
from support import hdr
from support.converter import (
    CONVERTED,
    INTERPOLATIONS,
    RESAMPLED,
    Converter,
    assert_close,
    orientation_tag,
)
from support.pixels import KR_KB, ORIENTATIONS, Picture, fit

pytestmark = pytest.mark.filterwarnings("ignore:.*Frames arrive in system memory")
each_transfer = pytest.mark.parametrize("transfer", ["pq", "hlg"])


@pytest.fixture
def convert(device, tmp_path):
    return Converter(device, False, tmp_path)


def tagged(transfer):
    return f",colorimetry=bt2100-{transfer}"


def assert_mapped(found, wanted):
    """The SDR curve is infinitely steep at black, which shows on the edge of BT.709's colours."""
    assert_close(found, wanted, 3)
    assert np.mean(np.abs(found - wanted) > RESAMPLED) < 0.005


def as_hdr_video(image, transfer):
    """An SDR image in 10-bit BT.2020, with chroma at full size."""
    r, g, b = np.moveaxis(hdr.from_sdr(image, transfer) / 255, -1, 0)
    kr, kb = KR_KB["bt2020"]
    y = kr * r + (1 - kr - kb) * g + kb * b
    codes = [64 + 876 * y, 512 + 448 * (b - y) / (1 - kb), 512 + 448 * (r - y) / (1 - kr)]
    samples = dict(zip("YUV", np.rint(codes).astype(np.uint16), strict=True))
    return Picture("Y444_10LE", *y.shape[::-1], samples)


@each_transfer
@pytest.mark.parametrize("name", ["P010_10LE", "I420_10LE", "Y444_12LE", "NV12", "GBR_16LE"])
def test_every_colour(convert, name, transfer):
    picture = Picture.noise(name, 150, 100)
    wanted = hdr.tone_map(picture.to_rgb("bt2020", False), transfer)
    assert_mapped(convert(picture, 150, 100, tagged(transfer)), wanted)


@each_transfer
def test_gray_rises_from_black_to_white(convert, transfer):
    gray = np.full((1, 439), 512)
    luma = np.tile(np.arange(64, 941), (2, 1))
    picture = Picture("P010_10LE", 877, 2, {"Y": luma, "U": gray, "V": gray})
    found = convert(picture, 877, 2, tagged(transfer))
    assert_close(found, hdr.tone_map(picture.to_rgb("bt2020"), transfer), RESAMPLED)
    assert_close(found[0, [0, -1], 1], np.array([0, 255]), 0.01)


@each_transfer
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("orientation", ["rotate-0", "rotate-90"])
def test_it_comes_before_resizing_and_spares_the_padding(
    convert, orientation, interpolation, transfer
):
    picture = Picture.noise("P010_10LE", 152, 100)
    upright = ORIENTATIONS[orientation](hdr.tone_map(picture.to_rgb("bt2020"), transfer))
    tag = orientation_tag(orientation)
    found = convert(
        picture, 64, 64, tagged(transfer), tag, fit="letterbox", interpolation=interpolation
    )
    assert_mapped(found, fit(upright, "letterbox", 64, 64, interpolation))


@pytest.mark.parametrize("orientation", ["rotate-0", "rotate-90"])
@pytest.mark.parametrize(("name", "method"), [("antialias", "BILINEAR"), ("bicubic", "BICUBIC")])
def test_8bit_forms_round_the_mapped_picture(convert, orientation, name, method):
    picture = Picture.noise("P010_10LE", 152, 100)
    upright = ORIENTATIONS[orientation](hdr.tone_map(picture.to_rgb("bt2020"), "hlg"))
    wanted = Image.fromarray(upright.round().astype(np.uint8))
    for size in (50, len(upright)), (50, 45):
        wanted = wanted.resize(size, Image.Resampling[method])
    tag = orientation_tag(orientation)
    found = convert(picture, 50, 45, tagged("hlg"), tag, interpolation=f"{name}-8bit")
    assert_close(found, np.asarray(wanted), 2)
    assert np.mean(found != np.asarray(wanted)) < 0.02


@pytest.mark.parametrize(
    ("tag", "override", "matrix", "transfer", "primaries"),
    [
        ("0:0:14:0", "", "bt2020", "pq", "bt2020"),
        ("2:3:15:1", "", "bt709", "hlg", "bt709"),
        ("2:4:14:11", "", "bt601", "pq", "p3"),
        ("bt709", "bt2100-hlg", "bt2020", "hlg", "bt2020"),
        ("bt2100-hlg", "0:0:14:0", "bt2020", "pq", "bt2020"),
        ("bt2100-pq", "limited", "bt2020", "pq", "bt2020"),
    ],
)
def test_tags_and_override(convert, tag, override, matrix, transfer, primaries):
    picture = Picture.noise("P010_10LE", 64, 48)
    found = convert(picture, 64, 48, f",colorimetry=(string){tag}", colorimetry=override)
    assert_mapped(found, hdr.tone_map(picture.to_rgb(matrix), transfer, primaries))


@each_transfer
@pytest.mark.parametrize("off", [{"tone_map": "false"}, {"colorimetry": "bt2020"}], ids=str)
def test_switched_off(convert, off, transfer):
    picture = Picture.noise("P010_10LE", 16, 8)
    found = convert(picture, 16, 8, tagged(transfer), **off)
    assert_close(found, picture.to_rgb("bt2020"), CONVERTED)


@each_transfer
def test_a_photo_converted_to_hdr_gives_the_same_detections(convert, data, transfer):
    image = np.asarray(Image.open(data / "chelsea.png").convert("RGB"))
    picture = as_hdr_video(image, transfer)
    found = convert(picture, picture.width, picture.height, tagged(transfer))
    assert np.abs(found - image).mean() < 1

    def detect(source):
        with gstdlpack.Pipeline(
            f"{source} ! dlpackinfer model={gstdlpack.quote(data / 'yolox_nano.onnx')} "
            f"device={convert.device} postprocess=yolox channels=bgr scale=1 "
            "fit=letterbox-top-left threshold=0.5 ! appsink"
        ) as pipeline:
            return [(int(each.label), each.score) for frame in pipeline for each in frame.objects]

    wanted = detect(convert.source(Picture.from_rgb(image)))
    assert wanted
    found = detect(convert.source(picture, tagged(transfer)))
    assert_close(np.array(found), np.array(wanted), 0.03)
