# SPDX-License-Identifier: LGPL-2.1-or-later
"""A Numba kernel inside a PyTorch autograd.Function, over a pipeline's tensors.

Usage: numba_autograd.py [auto|cpu|cuda]
"""

import math
import sys
from typing import Any

import numba
import torch
from numba import cuda

import gstdlpack

THREADS = 128


@cuda.jit
def gamma_on_gpu(pixels: Any, exponent: Any, result: Any, slope: Any) -> None:
    i = cuda.grid(1)
    if i < pixels.size:
        base = max(pixels[i], 1e-6)
        result[i] = base ** exponent[0]
        slope[i] = result[i] * math.log(base)


@numba.njit
def gamma_on_cpu(pixels: Any, exponent: Any, result: Any, slope: Any) -> None:
    for i in range(pixels.size):
        base = max(pixels[i], 1e-6)
        result[i] = base ** exponent[0]
        slope[i] = result[i] * math.log(base)


class Gamma(torch.autograd.Function):
    """image ** exponent, with a gradient for the exponent."""

    @staticmethod
    def forward(ctx: Any, image: torch.Tensor, exponent: torch.Tensor) -> torch.Tensor:
        result, slope = torch.empty_like(image), torch.empty_like(image)
        arrays = [each.detach().view(-1) for each in (image, exponent, result, slope)]
        if image.is_cuda:
            # On PyTorch's stream the kernel is ordered with the pipeline and with autograd.
            stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
            launch = gamma_on_gpu[math.ceil(image.numel() / THREADS), THREADS, stream]
            launch(*(cuda.as_cuda_array(each, sync=False) for each in arrays))
        else:
            gamma_on_cpu(*(each.numpy() for each in arrays))
        ctx.save_for_backward(slope)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        (slope,) = ctx.saved_tensors
        return None, (gradient * slope).sum().view(1)


def main(device: str = "auto") -> float:
    description = (
        "videotestsrc pattern=gradient num-buffers=40 ! video/x-raw,format=NV12,width=96,height=96"
        f" ! dlpackconvert device={device} width=96 height=96 ! appsink"
    )
    exponent = torch.ones(1, requires_grad=True)
    with gstdlpack.Pipeline(description) as pipeline:
        for frame in pipeline:
            image = torch.from_dlpack(frame.tensors["image"])
            corrected = Gamma.apply(image, exponent.to(image.device))
            loss = torch.nn.functional.mse_loss(corrected, image**2.2)
            (gradient,) = torch.autograd.grad(loss, exponent)
            with torch.no_grad():
                exponent -= 10 * gradient
    print(f"The exponent was 2.2, and {exponent.item():.2f} was learnt")
    return exponent.item()


if __name__ == "__main__":
    main(*sys.argv[1:])
