# A PyTorch module in the middle of a pipeline: the strength of edges, on the CPU or the GPU.
#
#   gst-launch-1.0 videotestsrc num-buffers=5 ! dlpackinfer width=64 height=48 \
#       model=examples/models/torch_edges.py:Edges ! fakesink
#
# SPDX-License-Identifier: LGPL-2.1-or-later

import torch

import gstdlpack


class Edges(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        across = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
        self.sobel = torch.stack([across, across.T]).unsqueeze(1)

    @torch.inference_mode()
    def forward(self, images: gstdlpack.Tensor) -> dict[str, torch.Tensor]:
        pixels = torch.from_dlpack(images)
        self.sobel = self.sobel.to(pixels.device)
        gradients = torch.conv2d(pixels.mean(1, keepdim=True), self.sobel)
        return {"edges": gradients.norm(dim=1)}
