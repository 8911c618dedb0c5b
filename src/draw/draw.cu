/* The kernels of dlpackoverlay and dlpacktovideo. Blocks have GDL_DRAW_THREADS threads in a row.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/picture-math.h"
#include "draw/shapes.h"
#include "postprocess/reduce.cuh"

static_assert (GDL_DRAW_THREADS == BLOCK_WARPS * WARP_THREADS, "block_reduce() needs every thread");

/* blockIdx.x is the blur and blockIdx.y its patch. It must end before draw_tiles begins. */
extern "C" __global__ void
measure_blurs (const __grid_constant__ GdlDrawJob job)
{
  const GdlShape *blur = &job.shapes[blockIdx.x];
  GdlInk mean = {{0, 0, 0}, 1};

  if ((int)blockIdx.y >= blur->grid.columns * blur->grid.rows)
    return;

  const GdlArea patch = gdl_blur_get_patch (blur, blockIdx.y);

  for (int i = 0; i < 3; i++)
    mean.samples[i] = (float)block_sum (
        gdl_area_get_mean (&job.surface, patch, i, threadIdx.x % WARP_THREADS,
                           threadIdx.x / WARP_THREADS, WARP_THREADS, BLOCK_WARPS));
  if (threadIdx.x == 0)
    job.means[(size_t)blockIdx.x * GDL_BLUR_PATCHES + blockIdx.y] = mean;
}

/* A block for each tile. */
extern "C" __global__ void
draw_tiles (const __grid_constant__ GdlDrawJob job)
{
  const GdlTile tile = job.tiles[blockIdx.x];

  gdl_tile_paint (&job, &tile, threadIdx.x, GDL_DRAW_THREADS);
}

/* The blocks share out the rows. The job's extremes start as 0. */
extern "C" __global__ void
measure_picture (const __grid_constant__ GdlPictureJob job)
{
  const GdlExtremes own =
      gdl_picture_get_extremes (&job, threadIdx.x, blockIdx.x, GDL_DRAW_THREADS, gridDim.x);
  const uint32_t greatest = (uint32_t)block_best (own.greatest);
  const uint32_t least = (uint32_t)block_best (own.least);

  if (threadIdx.x == 0) {
    atomicMax (&job.extremes->greatest, greatest);
    atomicMax (&job.extremes->least, least);
  }
}

/* A thread for each cell; blockIdx.x is the row. Cells beyond the frame have no pixels. */
extern "C" __global__ void
draw_picture (const __grid_constant__ GdlPictureJob job)
{
  gdl_picture_paint_cell (&job, blockIdx.y * GDL_DRAW_THREADS + threadIdx.x, blockIdx.x);
}
