# A description reads our elements' values as the command and `set` do.
# SPDX-License-Identifier: LGPL-2.1-or-later

import pytest

from gstdlpack import Pipeline, PipelineError, Streams


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("scale=1/255", 1 / 255),
        ('scale = "1 / 255"', 1 / 255),
        ("scale='1/255'", 1 / 255),
        ("width=0224", 224),
        ("width=0xff", 255),
        ("fit=Letterbox_Top_Left", "letterbox-top-left"),
        ('labels="top-k=-1 scale=1/255"', "top-k=-1 scale=1/255"),
        (r"labels=a\ top-k=-1", "a top-k=-1"),
    ],
)
def test_a_value(setting, value):
    pipeline = Pipeline(f"appsrc ! video/x-raw, width=8 !dlpackinfer {setting} name=it ! appsink")
    assert pipeline.get("it", setting.partition("=")[0].strip()) == value


def test_stock_elements_and_caps_are_left_alone():
    pipeline = Pipeline(
        "videotestsrc name=a num-buffers=010 ! dlpackoverlay name=b show=boxes+labels"
        " ! video/x-raw, dlpackinfer=1, top-k=-1 ! fakesink"
    )
    assert (pipeline.get("a", "num-buffers"), pipeline.get("b", "show")) == (8, "boxes+labels")


@pytest.mark.parametrize("make", [Pipeline, Streams])
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("top-k=-1", "'-1' is not a value of top-k. Give a whole number"),
        ("top-k=4294967297", "'4294967297' is not a value of top-k"),
        ("top-k=-4294967295", "'-4294967295' is not a value of top-k"),
        ("scale=1/0", "'1/0' is not a value of scale"),
        ("threshold=0,5", "with a point for decimals"),
        ("fit=squash", "Give one of"),
    ],
)
def test_a_wrong_value_is_named_as_it_was_typed(make, setting, words):
    with pytest.raises(PipelineError, match=words):
        make(f"queue ! ( dlpackinfer {setting} ) ! fakesink")


@pytest.mark.parametrize(("name", "number"), [("retries", 2**32 - 1), ("transport", 2**32 + 1)])
def test_a_number_does_not_wrap_around(name, number):
    with pytest.raises(PipelineError, match=f"'{number}' is not a value of {name}"):
        Pipeline(f"dlpackurisrc {name}={number} ! fakesink")


def test_a_leading_zero_does_not_make_a_signed_number_octal():
    assert Pipeline("dlpackurisrc name=s retries=010 ! fakesink").get("s", "retries") == 10
