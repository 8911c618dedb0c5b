# Each element logs its decisions in a category of its own.
# SPDX-License-Identifier: LGPL-2.1-or-later

import re

from support.launch import launch


def test_each_element_says_what_it_chose_and_why():
    result = launch(
        "videotestsrc num-buffers=2 ! video/x-raw,format=RGB,width=32,height=32 "
        "! dlpackconvert device=cpu width=8 height=8 every=2 ! dlpacktrack "
        "! dlpackoverlay device=cpu font=built-in ! dlpacktovideo device=cpu "
        "! dlpackjson ! fakesink",
        env={"GST_DEBUG": "dlpack*:5", "GST_DEBUG_NO_COLOR": "1"},
    ).check()
    for category, words in [
        ("dlpackconvert", "running on cpu, for device=cpu"),
        (
            "dlpackconvert",
            "10 frames of a file (max-in-flight=0 every=2), and then making upstream",
        ),
        ("dlpackconvert", "downstream reads tensors, and wants weak boxes from a score of 0.1"),
        ("dlpacktrack", "ids begin after 0"),
        ("dlpackoverlay", "the output is video/x-raw"),
        ("dlpackdraw", "in the built-in font"),
        ("dlpacktovideo", "the tensor is in system memory"),
        ("dlpackjson", "the output is application/x-ndjson"),
    ]:
        assert re.search(rf" {category} .*{re.escape(words)}", result.stderr), (category, words)
