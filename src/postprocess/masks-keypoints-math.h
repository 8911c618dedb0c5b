/* The masks and keypoints of the boxes that were kept, for the C path and the kernels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/lists-math.h"

#define GDL_MASK_PROTOTYPES 32

/* A mask has a cell for each pixel of the model's input, up to this many along a side. */
#define GDL_MAX_MASK_SIDE 160
#define GDL_WORD_BITS 32
#define GDL_MASK_WORDS (GDL_MAX_MASK_SIDE * GDL_MAX_MASK_SIDE / GDL_WORD_BITS)

typedef struct {
  GdlColumn extras;     /* each anchor's coefficients, or its keypoints */
  GdlValues prototypes; /* [batch,GDL_MASK_PROTOTYPES,height,width] */
  uint32_t prototype_width, prototype_height;
  uint32_t width, height; /* of the input */
  uint32_t n_keypoints, keypoint_size;
  const GdlRow *rows;

  /* GDL_MAX_WITH_EXTRAS places for each row: GDL_MASK_WORDS words, or three floats a keypoint. */
  void *output;
} GdlExtrasParams;

/* The whole pixels of the input that a box touches, and the cells that they are divided into. */
typedef struct {
  float left, top, right, bottom;
  uint32_t width, height, words_per_line;
} GdlMaskExtent;

GDL_INLINE uint32_t
gdl_count_with_extras (const GdlRow *row)
{
  return row->count < GDL_MAX_WITH_EXTRAS ? row->count : GDL_MAX_WITH_EXTRAS;
}

GDL_INLINE GdlMaskExtent
gdl_mask_extent (GdlPrediction box, uint32_t width, uint32_t height)
{
  GdlMaskExtent extent;

  extent.left = fminf (fmaxf (floorf (box.left), 0), (float)width - 1);
  extent.top = fminf (fmaxf (floorf (box.top), 0), (float)height - 1);
  extent.right = fmaxf (fminf (ceilf (box.right), (float)width), extent.left + 1);
  extent.bottom = fmaxf (fminf (ceilf (box.bottom), (float)height), extent.top + 1);
  extent.width = (uint32_t)fminf (extent.right - extent.left, GDL_MAX_MASK_SIDE);
  extent.height = (uint32_t)fminf (extent.bottom - extent.top, GDL_MAX_MASK_SIDE);
  extent.words_per_line = (extent.width + GDL_WORD_BITS - 1) / GDL_WORD_BITS;
  return extent;
}

/* The mask's logit in one column of the prototypes, between two of their lines. */
GDL_INLINE float
gdl_mask_logit (const GdlExtrasParams *params, uint32_t row, const float *coefficients,
                uint32_t column, GdlTap down)
{
  const int64_t plane = (int64_t)params->prototype_width * params->prototype_height;
  const int64_t start = plane * GDL_MASK_PROTOTYPES * row + column;
  const int64_t upper = start + (int64_t)down.low * params->prototype_width;
  const int64_t lower = start + (int64_t)down.high * params->prototype_width;
  float above = 0, below = 0;

  for (int i = 0; i < GDL_MASK_PROTOTYPES; i++) {
    above += coefficients[i] * gdl_values_get (params->prototypes, upper + i * plane);
    below += coefficients[i] * gdl_values_get (params->prototypes, lower + i * plane);
  }
  return gdl_blend (above, below, down);
}

/* As Ultralytics does it: the logits are enlarged bilinearly, and then cut at 0. */
GDL_INLINE uint32_t
gdl_mask_word (const GdlExtrasParams *params, uint32_t row, const float *coefficients,
               GdlMaskExtent extent, uint32_t word)
{
  const uint32_t line = word / extent.words_per_line;
  const uint32_t first = word % extent.words_per_line * GDL_WORD_BITS;
  const float cell_width = (extent.right - extent.left) / (float)extent.width;
  const float cell_height = (extent.bottom - extent.top) / (float)extent.height;
  const GdlTap down = gdl_tap (extent.top + ((float)line + 0.5F) * cell_height, params->height,
                               params->prototype_height);
  GdlTap known = {UINT32_MAX, UINT32_MAX, 0};
  float low = 0, high = 0;
  uint32_t bits = 0;

  for (uint32_t i = 0; i < GDL_WORD_BITS && first + i < extent.width; i++) {
    const GdlTap across = gdl_tap (extent.left + ((float)(first + i) + 0.5F) * cell_width,
                                   params->width, params->prototype_width);

    if (across.low != known.low) {
      low = across.low == known.high ? high
                                     : gdl_mask_logit (params, row, coefficients, across.low, down);
      high = gdl_mask_logit (params, row, coefficients, across.high, down);
      known = across;
    }
    bits |= (uint32_t)(gdl_blend (low, high, across) > 0) << i;
  }
  return bits;
}

/* Does the share of worker @first among @n_workers. */
GDL_INLINE void
gdl_write_mask (const GdlExtrasParams *params, uint32_t row, uint32_t index, uint32_t first,
                uint32_t n_workers)
{
  const GdlPrediction box = params->rows[row].predictions[index];
  const GdlMaskExtent extent = gdl_mask_extent (box, params->width, params->height);
  uint32_t *words =
      (uint32_t *)params->output + ((int64_t)row * GDL_MAX_WITH_EXTRAS + index) * GDL_MASK_WORDS;
  float coefficients[GDL_MASK_PROTOTYPES];

  for (uint32_t i = 0; i < GDL_MASK_PROTOTYPES; i++)
    coefficients[i] = gdl_column_get (params->extras, row, box.anchor, i);
  for (uint32_t i = first; i < extent.words_per_line * extent.height; i += n_workers)
    words[i] = gdl_mask_word (params, row, coefficients, extent, i);
}

/* The same. A point without a score of its own gets 1. */
GDL_INLINE void
gdl_write_keypoints (const GdlExtrasParams *params, uint32_t row, uint32_t index, uint32_t first,
                     uint32_t n_workers)
{
  const uint32_t anchor = params->rows[row].predictions[index].anchor,
                 count = 3 * params->n_keypoints;
  float *values = (float *)params->output + ((int64_t)row * GDL_MAX_WITH_EXTRAS + index) * count;

  for (uint32_t i = first; i < count; i += n_workers)
    values[i] =
        i % 3 < params->keypoint_size
            ? gdl_column_get (params->extras, row, anchor, i / 3 * params->keypoint_size + i % 3)
            : 1;
}

GDL_INLINE void
gdl_write_extras (const GdlExtrasParams *params, uint32_t row, uint32_t index, uint32_t first,
                  uint32_t n_workers)
{
  if (params->n_keypoints > 0)
    gdl_write_keypoints (params, row, index, first, n_workers);
  else
    gdl_write_mask (params, row, index, first, n_workers);
}
