/* Class maps for a batch. One thread takes one word of ids; blockIdx.y is the row.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/segment-math.h"

extern "C" __global__ void
write_coarse_ids (const GdlSegmentParams params)
{
  const uint32_t word = blockIdx.x * GDL_HEAD_THREADS + threadIdx.x;

  if (word < gdl_count_words (params.coarse))
    gdl_write_ids (&params, false, blockIdx.y, word);
}

extern "C" __global__ void
write_fine_ids (const GdlSegmentParams params)
{
  const uint32_t word = blockIdx.x * GDL_HEAD_THREADS + threadIdx.x;

  if (word < gdl_count_words (params.fine))
    gdl_write_ids (&params, true, blockIdx.y, word);
}
