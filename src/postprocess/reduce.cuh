/* Reductions over a block of GDL_HEAD_THREADS threads. All of them must call, and all get the
 * result.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/row.h"

constexpr int WARP_THREADS = 32;
constexpr int BLOCK_WARPS = GDL_HEAD_THREADS / WARP_THREADS;

template <typename Value, typename Combine>
GDL_INLINE Value
block_reduce (Value value, Combine combine)
{
  __shared__ Value of_warp[BLOCK_WARPS];

  for (int distance = WARP_THREADS / 2; distance > 0; distance /= 2)
    value = combine (value, __shfl_xor_sync (0xffffffff, value, distance));
  if (threadIdx.x % WARP_THREADS == 0)
    of_warp[threadIdx.x / WARP_THREADS] = value;
  __syncthreads ();

  value = of_warp[0];
  for (int warp = 1; warp < BLOCK_WARPS; warp++)
    value = combine (value, of_warp[warp]);
  /* The next call writes of_warp again. */
  __syncthreads ();
  return value;
}

GDL_INLINE GdlRank
block_best (GdlRank rank)
{
  return block_reduce (rank, [] (GdlRank a, GdlRank b) { return a > b ? a : b; });
}

GDL_INLINE double
block_sum (double value)
{
  return block_reduce (value, [] (double a, double b) { return a + b; });
}
