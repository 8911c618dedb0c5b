/* Blending colours into a frame of any format. Compiled both as C and as CUDA.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/pixel.h"

#define GDL_DRAW_THREADS 256

/* Pixels; @right and @bottom are just outside. */
typedef struct {
  int32_t left, top, right, bottom;
} GdlArea;

typedef struct {
  uint8_t *first;       /* NULL where the format has no such component */
  int32_t stride, step; /* bytes */
} GdlComponent;

/* A cell is the pixels that share their second and third component. One thread writes each. */
typedef struct {
  GdlComponent components[3]; /* Y, U, V or R, G, B, or gray alone */
  GdlComponent alpha;
  int32_t width, height;
  GdlSampling sampling;
} GdlSurface;

/* From red, green and blue in 0 to 255 to a surface's samples. */
typedef struct {
  float factors[3][3], bias[3];
} GdlColourMatrix;

/* A colour in a surface's samples, already multiplied by @cover, the share of the pixel it takes.
 */
typedef struct {
  float samples[3];
  float cover;
} GdlInk;

GDL_INLINE GdlInk
gdl_colour_matrix_apply (const GdlColourMatrix *matrix, GdlRgb colour)
{
  GdlInk ink = {{0, 0, 0}, 1};

  for (int i = 0; i < 3; i++)
    ink.samples[i] = matrix->factors[i][0] * colour.r + matrix->factors[i][1] * colour.g +
                     matrix->factors[i][2] * colour.b + matrix->bias[i];
  return ink;
}

GDL_INLINE GdlInk
gdl_ink_scale (GdlInk ink, float share)
{
  for (int i = 0; i < 3; i++)
    ink.samples[i] *= share;
  ink.cover *= share;
  return ink;
}

/* @ink plus @share of @more. */
GDL_INLINE GdlInk
gdl_ink_add (GdlInk ink, GdlInk more, float share)
{
  for (int i = 0; i < 3; i++)
    ink.samples[i] += more.samples[i] * share;
  ink.cover += more.cover * share;
  return ink;
}

GDL_INLINE uint8_t *
gdl_component_at (const GdlComponent *component, int column, int row)
{
  return component->first + (ptrdiff_t)row * component->stride +
         (ptrdiff_t)column * component->step;
}

/* The sample of component @index that the pixel at @x, @y shows; 0 where there is none. */
GDL_INLINE float
gdl_surface_read (const GdlSurface *surface, int index, int x, int y)
{
  const GdlSampling *sampling = &surface->sampling;

  if (!surface->components[index].first)
    return 0;
  return gdl_sample_read (sampling, gdl_component_at (&surface->components[index],
                                                      index ? x >> sampling->sub_x : x,
                                                      index ? y >> sampling->sub_y : y));
}

GDL_INLINE float
gdl_sample_peak (const GdlSampling *sampling)
{
  return (float)((1 << sampling->depth) - 1);
}

GDL_INLINE void
gdl_sample_blend (const GdlSampling *sampling, uint8_t *at, float sample, float cover)
{
  const float behind = cover < 1 ? gdl_sample_read (sampling, at) * (1 - cover) : 0;
  const uint32_t word = (uint32_t)(gdl_clamp (sample + behind, gdl_sample_peak (sampling)) + 0.5F)
                        << sampling->shift;

  at[sampling->big_endian] = (uint8_t)word;
  if (sampling->depth > 8)
    at[!sampling->big_endian] = (uint8_t)(word >> 8);
}

/* Blends the components that each pixel has for itself. */
GDL_INLINE void
gdl_surface_blend_pixel (const GdlSurface *surface, int x, int y, GdlInk ink)
{
  const GdlSampling *sampling = &surface->sampling;

  if (ink.cover <= 0)
    return;
  gdl_sample_blend (sampling, gdl_component_at (&surface->components[0], x, y), ink.samples[0],
                    ink.cover);
  if (surface->alpha.first)
    gdl_sample_blend (sampling, gdl_component_at (&surface->alpha, x, y),
                      ink.cover * gdl_sample_peak (sampling), ink.cover);
}

/* The cell that starts at @x, @y. The frame's last ones can be smaller than the others. */
GDL_INLINE GdlArea
gdl_surface_get_cell (const GdlSurface *surface, int x, int y)
{
  const int right = x + (1 << surface->sampling.sub_x), bottom = y + (1 << surface->sampling.sub_y);
  const GdlArea cell = {x, y, right < surface->width ? right : surface->width,
                        bottom < surface->height ? bottom : surface->height};

  return cell;
}

/* Blends the other components. @sum adds up the inks of the cell's pixels. */
GDL_INLINE void
gdl_surface_blend_cell (const GdlSurface *surface, GdlArea cell, GdlInk sum)
{
  const GdlSampling *sampling = &surface->sampling;

  if (sum.cover <= 0 || !surface->components[1].first)
    return;
  sum = gdl_ink_scale (sum, 1.0F / (float)((cell.right - cell.left) * (cell.bottom - cell.top)));
  for (int i = 1; i < 3; i++)
    gdl_sample_blend (sampling,
                      gdl_component_at (&surface->components[i], cell.left >> sampling->sub_x,
                                        cell.top >> sampling->sub_y),
                      sum.samples[i], sum.cover);
}
