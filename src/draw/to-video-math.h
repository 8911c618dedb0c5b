/* From a tensor's values to a frame's pixels. Compiled both as C and as CUDA.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/surface.h"
#include "postprocess/row.h"

typedef enum {
  GDL_NUMBER_FLOAT32,
  GDL_NUMBER_FLOAT16,
  GDL_NUMBER_BFLOAT16,
  GDL_NUMBER_FLOAT64,
  GDL_NUMBER_UINT8,
  GDL_NUMBER_INT8,
  GDL_NUMBER_UINT16,
  GDL_NUMBER_INT16,
  GDL_NUMBER_INT32,
  GDL_NUMBER_INT64,
} GdlNumber;

/* The ranks of the greatest finite value, and of the least one negated; 0 while there is none. */
typedef struct {
  uint32_t greatest, least;
} GdlExtremes;

/* The kernels' parameter. The surface has the picture's size. */
typedef struct {
  GdlSurface surface;
  GdlColourMatrix matrix;
  const void *values;
  int32_t number;         /* a GdlNumber */
  int64_t step_x, step_y; /* elements */
  int64_t starts[3];      /* the first element of red, green and blue */
  float gain[3], bias[3]; /* to 0 to 255, unless there are @extremes */
  GdlExtremes *extremes;
} GdlPictureParams;

GDL_INLINE float
gdl_picture_read (const GdlPictureParams *params, int colour, int x, int y)
{
  const int64_t at = params->starts[colour] + x * params->step_x + y * params->step_y;

  switch (params->number) {
    case GDL_NUMBER_FLOAT32:
      return ((const float *)params->values)[at];
    case GDL_NUMBER_FLOAT16:
      return gdl_float_from_half (((const uint16_t *)params->values)[at]);
    case GDL_NUMBER_BFLOAT16:
      return gdl_float_from_bits ((uint32_t)((const uint16_t *)params->values)[at] << 16);
    case GDL_NUMBER_FLOAT64:
      return (float)((const double *)params->values)[at];
    case GDL_NUMBER_UINT8:
      return ((const uint8_t *)params->values)[at];
    case GDL_NUMBER_INT8:
      return ((const int8_t *)params->values)[at];
    case GDL_NUMBER_UINT16:
      return ((const uint16_t *)params->values)[at];
    case GDL_NUMBER_INT16:
      return ((const int16_t *)params->values)[at];
    case GDL_NUMBER_INT32:
      return (float)((const int32_t *)params->values)[at];
    default:
      return (float)((const int64_t *)params->values)[at];
  }
}

/* Whole numbers in the order of the values, which a GPU can compare atomically. */
GDL_INLINE uint32_t
gdl_value_to_rank (float value)
{
  return (uint32_t)(gdl_rank (value, 0) >> 32);
}

GDL_INLINE float
gdl_value_from_rank (uint32_t rank)
{
  return gdl_float_from_bits (rank >> 31 ? rank & 0x7fffffff : ~rank);
}

GDL_INLINE GdlExtremes
gdl_extremes_join (GdlExtremes a, GdlExtremes b)
{
  const GdlExtremes both = {a.greatest > b.greatest ? a.greatest : b.greatest,
                            a.least > b.least ? a.least : b.least};

  return both;
}

/* Of every @step_x-th pixel of every @step_y-th row, from @x and @y. */
GDL_INLINE GdlExtremes
gdl_picture_get_extremes (const GdlPictureParams *params, int x, int y, int step_x, int step_y)
{
  const int n_colours = params->starts[0] == params->starts[1] ? 1 : 3;
  GdlExtremes extremes = {0, 0};

  for (int row = y; row < params->surface.height; row += step_y) {
    for (int column = x; column < params->surface.width; column += step_x) {
      for (int colour = 0; colour < n_colours; colour++) {
        const float value = gdl_picture_read (params, colour, column, row);
        const GdlExtremes own = {gdl_value_to_rank (value), gdl_value_to_rank (-value)};

        if (fabsf (value) < INFINITY)
          extremes = gdl_extremes_join (extremes, own);
      }
    }
  }
  return extremes;
}

/* From 0 to 255. NaN is 0, and so is everything in a flat picture that is stretched. */
GDL_INLINE float
gdl_picture_get_level (const GdlPictureParams *params, int colour, int x, int y)
{
  const float value = gdl_picture_read (params, colour, x, y);

  if (!params->extremes)
    return gdl_clamp (value * params->gain[colour] + params->bias[colour], 255);

  const float least = -gdl_value_from_rank (params->extremes->least);

  return gdl_clamp (
      (value - least) / (gdl_value_from_rank (params->extremes->greatest) - least) * 255, 255);
}

/* @column and @row count cells. */
GDL_INLINE void
gdl_picture_draw_cell (const GdlPictureParams *params, int column, int row)
{
  const GdlSurface *surface = &params->surface;
  const GdlArea cell = gdl_surface_get_cell (surface, column << surface->sampling.sub_x,
                                             row << surface->sampling.sub_y);
  GdlInk sum = {{0, 0, 0}, 0};

  for (int y = cell.top; y < cell.bottom; y++) {
    for (int x = cell.left; x < cell.right; x++) {
      const GdlRgb colour = {gdl_picture_get_level (params, 0, x, y),
                             gdl_picture_get_level (params, 1, x, y),
                             gdl_picture_get_level (params, 2, x, y)};
      const GdlInk ink = gdl_colour_matrix_apply (&params->matrix, colour);

      gdl_surface_blend_pixel (surface, x, y, ink);
      sum = gdl_ink_add (sum, ink, 1);
    }
  }
  gdl_surface_blend_cell (surface, cell, sum);
}
