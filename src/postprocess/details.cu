/* The masks or keypoints of the boxes that were kept, written straight to the host.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/details-math.h"

/* One block takes one box at a time; blockIdx.y is the row. */
extern "C" __global__ void
write_details (const GdlDetailJob job)
{
  const uint32_t count = gdl_count_detailed (&job.rows[blockIdx.y]);

  for (uint32_t index = blockIdx.x; index < count; index += gridDim.x)
    gdl_write_details (&job, blockIdx.y, index, threadIdx.x, GDL_DECODE_THREADS);
}
