# Decodes a head that no `postprocess` knows: CenterNet's, where each peak of a heat map is an
# object's centre. It runs on the first model's raw outputs, where they are, and returns what
# `postprocess=boxes` reads.
#
#   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 \
#       ! dlpackinfer model=centernet.onnx postprocess=none \
#       ! dlpackinfer model=examples/models/torch_centres.py:decode inputs=heat,sizes \
#         postprocess=boxes box-format=cxcywh ! dlpackjson ! fdsink
#
# SPDX-License-Identifier: LGPL-2.1-or-later

import torch

import gstdlpack

STRIDE = 4  # pixels of the model's input for each cell
MOST_OBJECTS = 100


@torch.inference_mode()
def decode(heat: gstdlpack.Tensor, sizes: gstdlpack.Tensor) -> dict[str, torch.Tensor]:
    """`heat` is logits, [batch,classes,rows,columns]. `sizes` is cells, [batch,2,rows,columns]."""
    logits, extents = torch.from_dlpack(heat), torch.from_dlpack(sizes).flatten(2)
    rows, columns = logits.shape[2:]
    is_peak = logits == torch.max_pool2d(logits, 3, stride=1, padding=1)
    scores, places = (logits.sigmoid() * is_peak).flatten(1).topk(MOST_OBJECTS)
    classes, cells = places // (rows * columns), places % (rows * columns)
    width, height = (extents[:, axis].gather(1, cells) for axis in (0, 1))
    boxes = torch.stack([cells % columns + 0.5, cells // columns + 0.5, width, height], dim=2)
    return {"boxes": boxes * STRIDE, "scores": scores, "classes": classes}
