# The first field of interlaced frames, against float64 arithmetic.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

from support.converter import (
    CONVERTED,
    INTERPOLATIONS,
    RESAMPLED,
    Converter,
    assert_close,
    orientation_tag,
)
from support.pixels import ORIENTATIONS, Picture, resize

pytestmark = pytest.mark.filterwarnings("ignore:.*Frames arrive in system memory")
each_field = pytest.mark.parametrize("bottom", [False, True])


@pytest.fixture
def convert(device, tmp_path):
    return Converter(device, False, tmp_path)


def interleaved(bottom):
    return f",interlace-mode=interleaved,field-order={'bottom' if bottom else 'top'}-field-first"


@each_field
@pytest.mark.parametrize("height", [24, 25, 26, 27])
@pytest.mark.parametrize("name", ["NV12", "I420", "P010_10LE", "UYVY", "RGB"])
def test_luma_and_chroma_are_the_first_fields(convert, name, height, bottom):
    picture = Picture.noise(name, 38, height)
    wanted = picture.field(bottom).to_rgb()
    assert_close(convert(picture, 38, len(wanted), interleaved(bottom)), wanted, CONVERTED)


@each_field
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("orientation", ["rotate-0", "rotate-90", "rotate-180"])
def test_the_fit_is_the_whole_frames(convert, orientation, interpolation, bottom):
    picture = Picture.noise("NV12", 64, 48)
    wanted = np.full((40, 40, 3), 114.0)
    width, height = (30, 40) if orientation == "rotate-90" else (40, 30)
    upright = ORIENTATIONS[orientation](picture.field(bottom).to_rgb())
    wanted[:height, :width] = resize(upright, width, height, interpolation)
    properties = {"fit": "letterbox-top-left", "interpolation": interpolation}
    found = convert(
        picture, 40, 40, interleaved(bottom), orientation_tag(orientation), **properties
    )
    assert_close(found, wanted, RESAMPLED)


@each_field
@pytest.mark.parametrize(("top", "height"), [(5, 23), (6, 23), (7, 22), (46, 2)])
def test_roi_is_in_the_whole_frames_pixels(convert, top, height, bottom):
    picture = Picture.noise("NV12", 64, 48)
    rows = [y // 2 for y in range(top, top + height) if y % 2 == bottom]
    wanted = resize(picture.field(bottom).to_rgb()[rows, 7:48], 30, 20)
    found = convert(picture, 30, 20, interleaved(bottom), roi=f"7,{top},41,{height}")
    assert_close(found, wanted, RESAMPLED)


def test_a_region_that_misses_the_field_is_read_as_it_is(convert):
    picture = Picture.noise("NV12", 16, 8)
    found = convert(picture, 16, 1, interleaved(bottom=False), roi="0,3,16,1")
    assert_close(found, picture.to_rgb()[3:4], CONVERTED)


@pytest.mark.parametrize(
    ("mode", "flags", "bottom"),
    [
        ("mixed", "interlaced=true top-field-first=true", False),
        ("mixed", "interlaced=true top-field-first=false", True),
        ("mixed", "interlaced=false", None),
        ("interleaved", "interlaced=true top-field-first=true", False),
        ("interleaved", "interlaced=true top-field-first=false", True),
        ("progressive", "interlaced=true top-field-first=true", None),
    ],
)
def test_the_buffers_flags(convert, mode, flags, bottom):
    picture = Picture.noise("NV12", 16, 8)
    source = convert.source(picture, f",interlace-mode={mode}")
    (tensor,) = convert.tensors(source.replace("rawvideoparse", f"rawvideoparse {flags}"), 16, 8)
    wanted = picture if bottom is None else picture.field(bottom)
    assert_close(tensor.numpy()[0], resize(wanted.to_rgb(), 16, 8), RESAMPLED)


def test_switched_off(convert):
    picture = Picture.noise("NV12", 16, 8)
    found = convert(picture, 16, 8, interleaved(bottom=False), deinterlace="false")
    assert_close(found, picture.to_rgb(), CONVERTED)
