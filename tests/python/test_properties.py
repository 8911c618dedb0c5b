# A number that is out of range is one clear error, for every property of every element.
# SPDX-License-Identifier: LGPL-2.1-or-later

import re
import subprocess

import pytest

from support import interface
from support.launch import launch

RANGE = r"^  ([\w-]+) *: .*\n.*\n +([\w ]+)\. Range: +(\S+) - +(\S+)"
# What gst-launch-1.0 can put into each type.
CAPACITY = {
    "Integer": range(-(2**31), 2**31),
    "Unsigned Integer": range(2**32),
    "Unsigned Integer64": range(2**64),
}
# GstBaseSink and GstVideoEncoder check these themselves.
INHERITED = {
    *("blocksize", "max-bitrate", "max-lateness", "processing-deadline", "render-delay"),
    *("throttle-time", "ts-offset", "min-force-key-unit-interval"),
}
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


def numeric_properties():
    """Each one's element, name, type and limits, as gst-inspect-1.0 shows them."""
    for element, own in interface.elements().items():
        shown = subprocess.check_output(["env", "LC_ALL=C", "gst-inspect-1.0", element], text=True)
        for name, kind, *limits in re.findall(RANGE, shown, re.M):
            if name in own and name not in INHERITED:
                yield element, name, kind, *map(int if kind in CAPACITY else float, limits)


def values_beyond_ranges():
    for element, name, kind, least, most in numeric_properties():
        beyond = (least - 1, most + 1) if kind in CAPACITY else (-2 * most, 2 * most)
        for value in beyond:
            if kind not in CAPACITY or value in CAPACITY[kind]:
                yield pytest.param(
                    element, name, value, least, most, id=f"{element}-{name}={value}"
                )


def refusal(element, settings):
    before = "" if element == "dlpackurisrc" else "videotestsrc num-buffers=1 !"
    result = launch(f"{before} {element} {settings} ! fakesink")
    assert result.returncode and "CRITICAL" not in result.stderr
    (error,) = result.errors
    return error


def test_the_walk_finds_the_numbers_of_every_element():
    found = {(element, name) for element, name, *_ in numeric_properties()}
    without_numbers = {"dlpackbrokersink", "dlpackedit", "dlpackh264enc", "dlpackjson"}
    assert {element for element, _ in found} == interface.elements().keys() - without_numbers
    assert {("dlpackurisrc", "retries"), ("dlpackinfer", "max-wait")} <= found


@pytest.mark.parametrize(("element", "name", "value", "least", "most"), [*values_beyond_ranges()])
def test_a_number_out_of_range_is_an_error(element, name, value, least, most):
    error = refusal(element, f"{name}={value}")
    said = re.fullmatch(
        rf"{name} is ({NUMBER})(?: \(or -\d+, wrapped around\))?\."
        rf" Give a (?:whole )?number (?:from ({NUMBER})|up) to ({NUMBER})\.",
        error,
    )
    assert said, error
    assert [float(number or 0) for number in said.groups()] == [value, least, most]


@pytest.mark.parametrize(
    ("element", "settings", "words"),
    [
        ("dlpacktrack", "min-iou=nan", "min-iou is nan."),
        ("dlpacktrack", "max-lost=600.0001", "max-lost is 600.0001."),
        ("dlpackurisrc", "on-error=skip latency=60001", "latency is 60001."),
    ],
)
def test_no_number_slips_through(element, settings, words):
    assert words in refusal(element, settings)


def test_the_limits_themselves_are_taken():
    launch(
        "videotestsrc num-buffers=1 ! dlpacktrack max-lost=600 min-iou=0 weak-threshold=1 "
        "! dlpackoverlay font-size=200 line-width=200 mask-opacity=1 ! fakesink"
    ).check()
