/* The arithmetic of class maps, for the C path and the kernels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/row.h"

/* Ids are written four at a time, because single bytes cross the bus slowly. */
#define GDL_IDS_PER_WORD 4

/* An id for each cell, for each row of the batch. */
typedef struct {
  uint32_t *words;
  uint32_t width, height, words_per_line;
} GdlIdMap;

typedef struct {
  GdlValues values;
  int64_t row_step, cell_step, class_step; /* in values */
  uint32_t n_scores;                       /* for each cell; 0 where the values are ids */
  uint32_t n_ids;                          /* the ids from this on are errors */
  float cut;                               /* a single score above it is class 1 */
  GdlIdMap coarse;                         /* of the output's size */
  GdlIdMap fine;                           /* of the input's size, where it is enlarged */
  GdlRow *rows;                            /* for warnings */
} GdlSegmentParams;

GDL_INLINE uint32_t
gdl_count_words (GdlIdMap map)
{
  return map.words_per_line * map.height;
}

GDL_INLINE float
gdl_cell_value (const GdlSegmentParams *params, uint32_t row, uint32_t x, uint32_t y,
                uint32_t index)
{
  return gdl_values_get_number (params->values,
                                row * params->row_step + index * params->class_step +
                                    ((int64_t)y * params->coarse.width + x) * params->cell_step);
}

/* Of equal scores the first wins, and NaN never does. */
GDL_INLINE uint32_t
gdl_coarse_id (const GdlSegmentParams *params, uint32_t row, uint32_t x, uint32_t y)
{
  const float first = gdl_cell_value (params, row, x, y, 0);
  float best = -INFINITY;
  uint32_t id = 0;

  if (params->n_scores == 1)
    return first > params->cut;
  if (params->n_scores == 0) {
    if (first >= 0 && first < (float)params->n_ids && first == floorf (first))
      return (uint32_t)first;
    /* Any number of threads may store this one value. */
    params->rows[row].warning = GDL_WARNING_NOT_AN_ID;
  }
  for (uint32_t i = 0; i < params->n_scores; i++) {
    const float value = gdl_cell_value (params, row, x, y, i);

    if (value > best) {
      best = value;
      id = i;
    }
  }
  return id;
}

GDL_INLINE uint32_t
gdl_id_at (GdlIdMap map, uint32_t row, uint32_t x, uint32_t y)
{
  const uint32_t *line = map.words + ((int64_t)row * map.height + y) * map.words_per_line;

  return line[x / GDL_IDS_PER_WORD] >> x % GDL_IDS_PER_WORD * 8 & 0xff;
}

/* The best of the bilinearly enlarged scores. A class that wins all four neighbours wins every
 * blend of them, so only the borders between classes are computed. */
GDL_INLINE uint32_t
gdl_fine_id (const GdlSegmentParams *params, uint32_t row, uint32_t x, uint32_t y)
{
  const GdlTap across = gdl_tap ((float)x + 0.5F, params->fine.width, params->coarse.width);
  const GdlTap down = gdl_tap ((float)y + 0.5F, params->fine.height, params->coarse.height);
  uint32_t id = gdl_id_at (params->coarse, row, across.low, down.low);
  float best = -INFINITY;

  if (id == gdl_id_at (params->coarse, row, across.high, down.low) &&
      id == gdl_id_at (params->coarse, row, across.low, down.high) &&
      id == gdl_id_at (params->coarse, row, across.high, down.high))
    return id;
  for (uint32_t i = 0; i < params->n_scores; i++) {
    const float above = gdl_blend (gdl_cell_value (params, row, across.low, down.low, i),
                                   gdl_cell_value (params, row, across.high, down.low, i), across);
    const float below = gdl_blend (gdl_cell_value (params, row, across.low, down.high, i),
                                   gdl_cell_value (params, row, across.high, down.high, i), across);
    const float value = gdl_blend (above, below, down);

    if (value > best) {
      best = value;
      id = i;
    }
  }
  return params->n_scores == 1 ? best > params->cut : id;
}

GDL_INLINE void
gdl_write_ids (const GdlSegmentParams *params, bool fine, uint32_t row, uint32_t word)
{
  const GdlIdMap map = fine ? params->fine : params->coarse;
  const uint32_t y = word / map.words_per_line, x = word % map.words_per_line * GDL_IDS_PER_WORD;
  uint32_t ids = 0;

  for (uint32_t i = 0; i < GDL_IDS_PER_WORD && x + i < map.width; i++)
    ids |= (fine ? gdl_fine_id (params, row, x + i, y) : gdl_coarse_id (params, row, x + i, y))
           << 8 * i;
  map.words[(int64_t)row * gdl_count_words (map) + word] = ids;
}
