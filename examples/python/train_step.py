# SPDX-License-Identifier: LGPL-2.1-or-later
"""Trains a small PyTorch model on a pipeline's tensors, where they are.

Usage: train_step.py [auto|cpu|cuda]
"""

import sys

import torch

import gstdlpack


def main(device: str = "auto") -> list[float]:
    description = (
        "videotestsrc pattern=ball num-buffers=20 ! video/x-raw,format=NV12,width=64,height=64"
        f" ! dlpackconvert device={device} width=32 height=32 ! appsink"
    )
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 3, 3, padding=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    losses = []
    with gstdlpack.Pipeline(description) as pipeline:
        for frame in pipeline:
            # No copy and no synchronize: PyTorch's current stream waits for the pipeline's, and
            # the memory is not reused until autograd, too, has finished with it.
            image = torch.from_dlpack(frame.tensors["image"])
            model.to(image.device)
            loss = torch.nn.functional.mse_loss(model(image), 1 - image)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    print(f"Learning to invert the picture, the loss went from {losses[0]:.3f} to {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main(*sys.argv[1:])
