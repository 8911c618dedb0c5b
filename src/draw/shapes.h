/* The shapes that an overlay is made of, and how each colours a pixel. Compiled both as C and as
 * CUDA.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/surface.h"

/* A multiple of every cell's width and height. */
#define GDL_DRAW_TILE 32

/* A blurred area keeps the mean colours of at most this many patches across and down. */
#define GDL_BLUR_SIDE 4
#define GDL_BLUR_PATCHES (GDL_BLUR_SIDE * GDL_BLUR_SIDE)

typedef enum {
  GDL_SHAPE_FILL,
  GDL_SHAPE_LINE,    /* with round ends; a dot where they coincide */
  GDL_SHAPE_TEXT,    /* a byte of coverage for each pixel, in the atlas */
  GDL_SHAPE_MASK,    /* a grid of bytes that are 0 outside the object */
  GDL_SHAPE_CLASSES, /* a grid of bytes that each choose one of 256 inks */
  GDL_SHAPE_BLUR,    /* a grid of patches */
} GdlShapeKind;

typedef struct {
  int32_t kind;   /* a GdlShapeKind */
  GdlArea bounds; /* nothing outside is touched */
  GdlInk ink;
  union {
    struct {
      float x[2], y[2], radius;
    } line;
    struct {
      int32_t x, y;                  /* a pixel of the frame */
      int32_t start, step_x, step_y; /* its byte in the atlas, and the way to its neighbours' */
    } text;
    struct {
      GdlArea extent; /* what the grid is stretched over */
      int32_t columns, rows;
      uint32_t bytes, inks; /* offsets in the params' data */
    } grid;
  };
} GdlShape;

/* The whole cells of one tile that shapes reach, and where the params' order lists those shapes. */
typedef struct {
  GdlArea area;
  uint32_t first, count;
} GdlTile;

/* The kernels' parameter. */
typedef struct {
  GdlSurface surface;
  const GdlShape *shapes; /* from the back to the front; the blurs are first */
  const GdlTile *tiles;
  const uint32_t *order;
  const uint8_t *data, *atlas;
  GdlInk *means; /* GDL_BLUR_PATCHES for each blur */
} GdlDrawParams;

GDL_INLINE float
gdl_line_cover (const GdlShape *shape, int x, int y)
{
  const float along_x = shape->line.x[1] - shape->line.x[0];
  const float along_y = shape->line.y[1] - shape->line.y[0];
  const float to_x = (float)x + 0.5F - shape->line.x[0], to_y = (float)y + 0.5F - shape->line.y[0];
  const float length = along_x * along_x + along_y * along_y;
  const float share = length > 0 ? gdl_clamp ((to_x * along_x + to_y * along_y) / length, 1) : 0;
  const float off_x = to_x - share * along_x, off_y = to_y - share * along_y;

  return gdl_clamp (shape->line.radius + 0.5F - sqrtf (off_x * off_x + off_y * off_y), 1);
}

/* The two entries of a grid whose centres a pixel lies between. */
typedef struct {
  int before, after;
  float share; /* of @after */
  float scale; /* pixels for each entry */
} GdlBetween;

GDL_INLINE GdlBetween
gdl_between (int pixel, int start, int end, int entries)
{
  const float scale = (float)(end - start) / (float)entries;
  const float at = gdl_clamp (((float)(pixel - start) + 0.5F) / scale - 0.5F, (float)(entries - 1));
  const int before = (int)at;
  const GdlBetween between = {before, before + (before + 1 < entries), at - (float)before, scale};

  return between;
}

GDL_INLINE float
gdl_mask_row (const uint8_t *row, GdlBetween across)
{
  return (row[across.before] ? 1 - across.share : 0) + (row[across.after] ? across.share : 0);
}

/* The outline is where the interpolated mask is a half, softened over one pixel. */
GDL_INLINE float
gdl_mask_cover (const uint8_t *bytes, int columns, GdlBetween across, GdlBetween down)
{
  const float inside =
      gdl_mask_row (bytes + (ptrdiff_t)down.before * columns, across) * (1 - down.share) +
      gdl_mask_row (bytes + (ptrdiff_t)down.after * columns, across) * down.share;

  return gdl_clamp ((inside - 0.5F) * fmaxf (fminf (across.scale, down.scale), 1) + 0.5F, 1);
}

GDL_INLINE GdlInk
gdl_blur_row (const GdlInk *row, GdlBetween across)
{
  return gdl_ink_add (gdl_ink_scale (row[across.before], 1 - across.share), row[across.after],
                      across.share);
}

GDL_INLINE GdlInk
gdl_blur_ink (const GdlInk *means, int columns, GdlBetween across, GdlBetween down)
{
  GdlInk ink = gdl_ink_scale (gdl_blur_row (means + down.before * columns, across), 1 - down.share);

  ink = gdl_ink_add (ink, gdl_blur_row (means + down.after * columns, across), down.share);
  ink.cover = 1;
  return ink;
}

/* In whole numbers, so that C and CUDA choose the same entry. */
GDL_INLINE ptrdiff_t
gdl_nearest (int pixel, int start, int end, int entries)
{
  return (ptrdiff_t)((2 * (int64_t)(pixel - start) + 1) * entries / (2 * (int64_t)(end - start)));
}

GDL_INLINE GdlInk
gdl_grid_ink (const GdlDrawParams *params, uint32_t index, int x, int y)
{
  const GdlShape *shape = &params->shapes[index];
  const GdlArea extent = shape->grid.extent;
  const int columns = shape->grid.columns, rows = shape->grid.rows;
  const uint8_t *bytes = params->data + shape->grid.bytes;

  if (shape->kind == GDL_SHAPE_CLASSES) {
    const GdlInk *inks = (const GdlInk *)(params->data + shape->grid.inks);

    return inks[bytes[gdl_nearest (y, extent.top, extent.bottom, rows) * columns +
                      gdl_nearest (x, extent.left, extent.right, columns)]];
  }

  const GdlBetween across = gdl_between (x, extent.left, extent.right, columns);
  const GdlBetween down = gdl_between (y, extent.top, extent.bottom, rows);

  if (shape->kind == GDL_SHAPE_MASK)
    return gdl_ink_scale (shape->ink, gdl_mask_cover (bytes, columns, across, down));
  return gdl_blur_ink (params->means + (size_t)index * GDL_BLUR_PATCHES, columns, across, down);
}

/* @x and @y are inside the shape's bounds. */
GDL_INLINE GdlInk
gdl_shape_ink (const GdlDrawParams *params, uint32_t index, int x, int y)
{
  const GdlShape *shape = &params->shapes[index];

  if (shape->kind == GDL_SHAPE_FILL)
    return shape->ink;
  if (shape->kind == GDL_SHAPE_LINE)
    return gdl_ink_scale (shape->ink, gdl_line_cover (shape, x, y));
  if (shape->kind != GDL_SHAPE_TEXT)
    return gdl_grid_ink (params, index, x, y);

  const int at = shape->text.start + (x - shape->text.x) * shape->text.step_x +
                 (y - shape->text.y) * shape->text.step_y;

  return gdl_ink_scale (shape->ink, (float)params->atlas[at] / 255);
}

/* One patch of a blur, whose extent lies inside the frame. */
GDL_INLINE GdlArea
gdl_blur_get_patch (const GdlShape *blur, int patch)
{
  const GdlArea all = blur->grid.extent;
  const int columns = blur->grid.columns, column = patch % columns;
  const int rows = blur->grid.rows, row = patch / columns;
  const GdlArea area = {all.left + (all.right - all.left) * column / columns,
                        all.top + (all.bottom - all.top) * row / rows,
                        all.left + (all.right - all.left) * (column + 1) / columns,
                        all.top + (all.bottom - all.top) * (row + 1) / rows};

  return area;
}

/* What every @step_x-th pixel of every @step_y-th row of @area, from @x and @y within it, adds to
 * the mean of component @index. */
GDL_INLINE double
gdl_area_get_mean (const GdlSurface *surface, GdlArea area, int index, int x, int y, int step_x,
                   int step_y)
{
  uint64_t sum = 0;

  for (int row = area.top + y; row < area.bottom; row += step_y)
    for (int column = area.left + x; column < area.right; column += step_x)
      sum += (uint32_t)gdl_surface_read (surface, index, column, row);
  return (double)sum / ((double)(area.right - area.left) * (area.bottom - area.top));
}
