# CuPy in the middle of a pipeline: stretches each frame's contrast. Needs a GPU.
#
#   gst-launch-1.0 videotestsrc num-buffers=5 ! dlpackinfer device=cuda width=64 height=48 \
#       model=examples/models/cupy_contrast.py:stretch ! fakesink
#
# SPDX-License-Identifier: LGPL-2.1-or-later

import cupy

import gstdlpack


def stretch(images: gstdlpack.Tensor) -> dict[str, cupy.ndarray]:
    pixels = cupy.from_dlpack(images)
    low = pixels.min(axis=(1, 2, 3), keepdims=True)
    high = pixels.max(axis=(1, 2, 3), keepdims=True)
    return {"stretched": (pixels - low) / cupy.maximum(high - low, 1e-6)}
