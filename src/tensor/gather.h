/* Packing a strided tensor: what the C path and the kernel share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define GDL_GATHER_FUNCTION static __device__ inline
#else
#define GDL_GATHER_FUNCTION static inline
#endif

/* The tensor as runs of adjacent bytes, over the dimensions that are left. */
typedef struct {
  const uint8_t *from;
  uint8_t *to;
  int64_t run_bytes, n_runs;
  int64_t shape[8], byte_strides[8];
  int32_t ndim;
} GdlGather;

GDL_GATHER_FUNCTION const uint8_t *
gdl_gather_find_run (const GdlGather *gather, int64_t run)
{
  const uint8_t *from = gather->from;

  for (int i = gather->ndim - 1; i >= 0; i--) {
    from += run % gather->shape[i] * gather->byte_strides[i];
    run /= gather->shape[i];
  }
  return from;
}
