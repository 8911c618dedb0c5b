/* Packs a strided tensor. Only explicit copies use it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/gather.h"

/* A block's rows take a run each, and its columns share the run's bytes. */
extern "C" __global__ void
gather (const __grid_constant__ GdlGather params)
{
  const int64_t step = (int64_t)gridDim.x * blockDim.y;

  for (int64_t run = (int64_t)blockIdx.x * blockDim.y + threadIdx.y; run < params.n_runs;
       run += step) {
    const uint8_t *from = gdl_gather_find_run (&params, run);

    for (int64_t at = threadIdx.x; at < params.run_bytes; at += blockDim.x)
      params.to[run * params.run_bytes + at] = from[at];
  }
}
