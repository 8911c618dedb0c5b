# SPDX-License-Identifier: LGPL-2.1-or-later
"""A PyCUDA allocation through one model and into the next, never leaving the GPU.

Usage: pycuda_model.py FIRST.onnx SECOND.onnx
The first model takes `x`, float32 [1, 4], and gives `doubled`; the second takes that as `term`,
and gives `sum`.
"""

import sys

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401  The context that the pipeline uses.
from pycuda import driver

import gstdlpack
from gstdlpack.pycuda import from_allocation, to_gpuarray


def main(first: str, second: str) -> None:
    values = np.array([[1, 2, 3, 4]], np.float32)
    allocation = driver.mem_alloc(values.nbytes)
    driver.memcpy_htod(allocation, values)

    common = "device=cuda postprocess=none zero-copy=require"
    with gstdlpack.Pipeline(
        f"appsrc ! dlpackinfer model={gstdlpack.quote(first)} inputs=x=x {common}"
        f" ! dlpackinfer model={gstdlpack.quote(second)} inputs=term=doubled {common} ! appsink"
    ) as pipeline:
        pipeline.push({"x": from_allocation(allocation, values.shape, values.dtype)})
        pipeline.end()
        for frame in pipeline:
            print("Result:", to_gpuarray(frame.tensors["sum"]).get().tolist())
    print("Copies:", gstdlpack.copy_stats()["copies"])


if __name__ == "__main__":
    main(*sys.argv[1:])
