/* Reduces the difference of two tensors to a few sums for each block.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/compare-math.h"
#include "postprocess/reduce.cuh"

extern "C" __global__ void
compare (const __grid_constant__ GdlCompareJob job)
{
  const GdlCompareSums own = gdl_compare_terms (&job, blockIdx.x * GDL_HEAD_THREADS + threadIdx.x,
                                                GDL_COMPARE_BLOCKS * GDL_HEAD_THREADS);
  const GdlCompareSums all = {block_sum (own.difference),
                              block_sum (own.count),
                              block_sum (own.first),
                              block_sum (own.products),
                              {block_sum (own.squares[0]), block_sum (own.squares[1])}};

  if (threadIdx.x == 0)
    job.sums[blockIdx.x] = all;
}
