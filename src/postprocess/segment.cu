/* Class maps for a batch. One thread takes one word of ids; blockIdx.y is the row.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/segment-math.h"

extern "C" __global__ void
write_coarse_ids (const GdlSegmentJob job)
{
  const uint32_t word = blockIdx.x * GDL_DECODE_THREADS + threadIdx.x;

  if (word < gdl_count_words (job.coarse))
    gdl_write_ids (&job, false, blockIdx.y, word);
}

extern "C" __global__ void
write_fine_ids (const GdlSegmentJob job)
{
  const uint32_t word = blockIdx.x * GDL_DECODE_THREADS + threadIdx.x;

  if (word < gdl_count_words (job.fine))
    gdl_write_ids (&job, true, blockIdx.y, word);
}
