# The smallest model: each frame's mean colour, with NumPy.
#
#   gst-launch-1.0 videotestsrc num-buffers=5 ! dlpackinfer device=cpu width=64 height=48 \
#       model=examples/models/numpy_colour.py:mean_colour ! fakesink
#
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np

import gstdlpack


def mean_colour(images: gstdlpack.Tensor) -> dict[str, np.ndarray]:
    colours = np.from_dlpack(images).mean(axis=(2, 3))
    for red, green, blue in colours:
        print(f"red {red:.2f}, green {green:.2f}, blue {blue:.2f}")
    return {"colour": colours}
