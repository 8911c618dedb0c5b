# A compiled JAX function in the middle of a pipeline: gamma correction, on the CPU or the GPU.
#
#   XLA_PYTHON_CLIENT_PREALLOCATE=false gst-launch-1.0 videotestsrc num-buffers=5 \
#       ! dlpackinfer width=64 height=48 model=examples/models/jax_gamma.py:gamma ! fakesink
#
# SPDX-License-Identifier: LGPL-2.1-or-later

import jax
import jax.numpy as jnp

import gstdlpack


@jax.jit
def linearise(pixels: jax.Array) -> jax.Array:
    return pixels**2.2


def gamma(images: gstdlpack.Tensor) -> dict[str, jax.Array]:
    return {"linear": linearise(jnp.from_dlpack(images))}
