# SPDX-License-Identifier: LGPL-2.1-or-later
"""One library's GPU array in another: PyCUDA to PyTorch and back, and Numba to PyCUDA."""

from typing import Any

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401  The context that the other frameworks use.
import torch
from numba import cuda
from pycuda import gpuarray

import gstdlpack
from gstdlpack.pycuda import to_gpuarray


def pycuda_to_torch_and_back() -> Any:
    array = gpuarray.to_gpu(np.arange(4, dtype=np.float32))
    tensor = torch.from_dlpack(gstdlpack.as_tensor(array))
    tensor *= 10
    again = to_gpuarray(tensor)
    assert array.ptr == tensor.data_ptr() == again.ptr
    again += 1
    return array.get()


def numba_to_pycuda() -> Any:
    numba_array = cuda.to_device(np.arange(4, dtype=np.float32))
    array = to_gpuarray(numba_array)
    assert array.ptr == numba_array.__cuda_array_interface__["data"][0]
    array *= 2
    return numba_array.copy_to_host()


def main() -> None:
    print("PyCUDA to PyTorch and back:", pycuda_to_torch_and_back().tolist())
    print("Numba to PyCUDA:", numba_to_pycuda().tolist())
    print("Copies:", gstdlpack.copy_stats()["copies"])


if __name__ == "__main__":
    main()
