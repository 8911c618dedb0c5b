/* The masks or keypoints of the boxes that were kept, written straight to the host.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/masks-keypoints-math.h"

/* One block takes one box at a time; blockIdx.y is the row. */
extern "C" __global__ void
write_extras (const GdlExtrasParams params)
{
  const uint32_t count = gdl_count_with_extras (&params.rows[blockIdx.y]);

  for (uint32_t index = blockIdx.x; index < count; index += gridDim.x)
    gdl_write_extras (&params, blockIdx.y, index, threadIdx.x, GDL_HEAD_THREADS);
}
