/* Which source pixels make a tensor pixel, and their weights. Compiled both as C and as CUDA.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/pixel.h"

typedef enum {
  GDL_FILTER_NEAREST,
  GDL_FILTER_LINEAR,           /* two taps, whatever the ratio */
  GDL_FILTER_TRIANGLE,         /* this and the rest widen as the picture shrinks */
  GDL_FILTER_ROUNDED_TRIANGLE, /* this and the next may round: see GdlEncoding */
  GDL_FILTER_CUBIC,
} GdlFilter;

/* One axis of the buffer, and the axis of the tensor that it becomes. */
typedef struct {
  double ratio;                        /* buffer pixels for each tensor pixel */
  int32_t start, length;               /* the region, in the buffer */
  int32_t placed_start, placed_length; /* the resized region, in the tensor */
  int32_t side;                        /* of the tensor */
  bool mirror;
} GdlAxis;

/* The buffer pixels from @first to before @end, all inside the region. Their weights do not add up
 * to 1: dividing by their sum is what clamps at the region's edge. */
typedef struct {
  int32_t first, end;
  float offset, step; /* the filter's argument at @first, and its growth from pixel to pixel */
} GdlWindow;

/* Whether the tensor's @position shows the picture, and not padding. */
GDL_INLINE bool
gdl_axis_shows (const GdlAxis *axis, int position)
{
  return position >= axis->placed_start && position < axis->placed_start + axis->placed_length;
}

/* @position, in the tensor, shows the picture. The bounds are OpenCV's for the nearest pixel, and
 * otherwise Pillow's, less a last pixel of no weight: shrinking by 1 or 3 then takes one tap. */
GDL_INLINE GdlWindow
gdl_axis_window (const GdlAxis *axis, GdlFilter filter, int position)
{
  const int index = position - axis->placed_start;
  GdlWindow window = {0, 0, 0, 1};

  if (filter == GDL_FILTER_NEAREST) {
    window.first = (int)(index * axis->ratio);
    window.end = window.first + 1;
  } else {
    const double widening = filter != GDL_FILTER_LINEAR && axis->ratio > 1 ? axis->ratio : 1;
    const double reach = filter == GDL_FILTER_CUBIC ? 2 * widening : widening;
    const double centre = (index + 0.5) * axis->ratio;
    const int first = (int)(centre - reach + 0.5), end = (int)ceil (centre + reach - 0.5);

    window.first = first > 0 ? first : 0;
    window.end = end < axis->length ? end : axis->length;
    window.step = 1 / (float)widening;
    window.offset = window.step *
                    (float)(axis->mirror ? centre + 0.5 - window.end : window.first + 0.5 - centre);
  }

  const int count = window.end - window.first;

  window.first = axis->start + (axis->mirror ? axis->length - window.end : window.first);
  window.end = window.first + count;
  return window;
}

/* The weight of the buffer pixel @source, which is in the region. Beyond the window it is 0, but
 * for the nearest pixel. */
GDL_INLINE float
gdl_window_weight (const GdlWindow *window, GdlFilter filter, int source)
{
  const float x = fabsf (window->offset + (float)(source - window->first) * window->step);

  if (filter != GDL_FILTER_CUBIC)
    return gdl_saturate (1 - x, 1);
  /* Keys' kernel with a = -0.5, as in Pillow. */
  if (x < 1)
    return (1.5F * x - 2.5F) * x * x + 1;
  return x < 2 ? ((2.5F - 0.5F * x) * x - 4) * x + 2 : 0;
}
