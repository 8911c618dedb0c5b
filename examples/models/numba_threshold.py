# A Numba kernel on the pipeline's stream: marks the bright pixels. Needs a GPU.
#
#   gst-launch-1.0 videotestsrc num-buffers=5 ! dlpackinfer device=cuda width=64 height=48 \
#       model=examples/models/numba_threshold.py:threshold ! fakesink
#
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
from numba import cuda

import gstdlpack


@cuda.jit
def mark(pixels, mask):
    x, y, frame = cuda.grid(3)
    if y < mask.shape[1] and x < mask.shape[2]:
        total = pixels[frame, 0, y, x] + pixels[frame, 1, y, x] + pixels[frame, 2, y, x]
        mask[frame, y, x] = 255 if total > 1.5 else 0


def threshold(images: gstdlpack.Tensor, stream: int) -> dict[str, object]:
    frames, _, height, width = images.shape
    ours = cuda.external_stream(stream)
    # A new array for each call: earlier results may still be on their way downstream.
    mask = cuda.device_array((frames, height, width), np.uint8, stream=ours)
    blocks = ((width + 15) // 16, (height + 15) // 16, frames)
    mark[blocks, (16, 16, 1), ours](cuda.as_cuda_array(images), mask)
    return {"mask": mask}
