/* The kernels of dlpackoverlay and dlpacktovideo. Blocks have GDL_DRAW_THREADS threads in a row.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/shapes.h"
#include "draw/to-video-math.h"
#include "postprocess/reduce.cuh"

static_assert (GDL_DRAW_THREADS == BLOCK_WARPS * WARP_THREADS, "block_reduce() needs every thread");

/* blockIdx.x is the blur and blockIdx.y its patch. It must end before draw_tiles begins. */
extern "C" __global__ void
measure_blurs (const __grid_constant__ GdlDrawParams params)
{
  const GdlShape *blur = &params.shapes[blockIdx.x];
  GdlInk mean = {{0, 0, 0}, 1};

  if ((int)blockIdx.y >= blur->grid.columns * blur->grid.rows)
    return;

  const GdlArea patch = gdl_blur_get_patch (blur, blockIdx.y);

  for (int i = 0; i < 3; i++)
    mean.samples[i] = (float)block_sum (
        gdl_area_get_mean (&params.surface, patch, i, threadIdx.x % WARP_THREADS,
                           threadIdx.x / WARP_THREADS, WARP_THREADS, BLOCK_WARPS));
  if (threadIdx.x == 0)
    params.means[(size_t)blockIdx.x * GDL_BLUR_PATCHES + blockIdx.y] = mean;
}

GDL_INLINE GdlInk
get_ink (const GdlDrawParams *params, const GdlTile *tile, int x, int y)
{
  GdlInk ink = {{0, 0, 0}, 0};

  for (uint32_t i = tile->count; i-- > 0 && ink.cover < 1;) {
    const uint32_t index = params->order[tile->first + i];
    const GdlArea bounds = params->shapes[index].bounds;

    if (x >= bounds.left && x < bounds.right && y >= bounds.top && y < bounds.bottom)
      ink = gdl_ink_add (ink, gdl_shape_ink (params, index, x, y), 1 - ink.cover);
  }
  return ink;
}

/* A thread takes whole cells. */
GDL_INLINE void
draw_tile (const GdlDrawParams *params, const GdlTile *tile)
{
  const GdlSurface *surface = &params->surface;
  const int sub_x = surface->sampling.sub_x, sub_y = surface->sampling.sub_y;
  const int columns = (tile->area.right - tile->area.left) >> sub_x;
  const int rows = (tile->area.bottom - tile->area.top) >> sub_y;

  for (int i = threadIdx.x; i < columns * rows; i += GDL_DRAW_THREADS) {
    const GdlArea cell = gdl_surface_get_cell (surface, tile->area.left + (i % columns << sub_x),
                                               tile->area.top + (i / columns << sub_y));
    GdlInk sum = {{0, 0, 0}, 0};

    for (int y = cell.top; y < cell.bottom; y++) {
      for (int x = cell.left; x < cell.right; x++) {
        const GdlInk ink = get_ink (params, tile, x, y);

        gdl_surface_blend_pixel (surface, x, y, ink);
        sum = gdl_ink_add (sum, ink, 1);
      }
    }
    gdl_surface_blend_cell (surface, cell, sum);
  }
}

/* A block for each tile. */
extern "C" __global__ void
draw_tiles (const __grid_constant__ GdlDrawParams params)
{
  const GdlTile tile = params.tiles[blockIdx.x];

  draw_tile (&params, &tile);
}

/* The blocks share out the rows. The params' extremes start as 0. */
extern "C" __global__ void
measure_picture (const __grid_constant__ GdlPictureParams params)
{
  const GdlExtremes own =
      gdl_picture_get_extremes (&params, threadIdx.x, blockIdx.x, GDL_DRAW_THREADS, gridDim.x);
  const uint32_t greatest = (uint32_t)block_best (own.greatest);
  const uint32_t least = (uint32_t)block_best (own.least);

  if (threadIdx.x == 0) {
    atomicMax (&params.extremes->greatest, greatest);
    atomicMax (&params.extremes->least, least);
  }
}

/* A thread for each cell; blockIdx.x is the row. Cells beyond the frame have no pixels. */
extern "C" __global__ void
draw_picture (const __grid_constant__ GdlPictureParams params)
{
  gdl_picture_draw_cell (&params, blockIdx.y * GDL_DRAW_THREADS + threadIdx.x, blockIdx.x);
}
