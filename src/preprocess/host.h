/* What the C path and its AVX2 form share: the way from a row of pixels into the tensor.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/paths.h"

/* gdl_host_path_run() without the AVX2 form, which is tested against it. */
void gdl_host_path_run_plain (GdlHostPath *path, const GdlPreprocessItem *item);

/* Returns FALSE, with nothing written, if the processor or the item is not one that it serves.
 * @scratch is working memory. */
gboolean gdl_host_avx2_run (GByteArray *scratch, const GdlPreprocessItem *item);

/* One tensor row with its padding, in 0 to 255. Its functions are always inlined, so that each
 * caller has them with its own instruction set and a constant @step. */
typedef struct {
  const gfloat *red, *green, *blue;
  gsize step; /* floats from one pixel to the next */
  gsize width;
} GdlHostRow;

G_ALWAYS_INLINE static inline void
gdl_host_row_normalise (GdlHostRow row, const GdlEncoding *encoding, gint channel,
                        gfloat *restrict values)
{
  const gfloat gain = encoding->gain[channel], bias = encoding->bias[channel];
  const gint colour = encoding->bgr ? 2 - channel : channel;
  const gfloat *levels = colour == 0 ? row.red : colour == 1 ? row.green : row.blue;

  if (!encoding->gray) {
    for (gsize x = 0; x < row.width; x++)
      values[x] = levels[x * row.step] * gain + bias;
    return;
  }
  for (gsize x = 0; x < row.width; x++) {
    const GdlRgb pixel = {row.red[x * row.step], row.green[x * row.step], row.blue[x * row.step]};

    values[x] = gdl_rgb_to_gray (pixel) * gain + bias;
  }
}

/* With all three channels in one loop, its stores can be whole vectors. */
G_ALWAYS_INLINE static inline void
gdl_host_row_interleave (GdlHostRow row, const GdlEncoding *encoding, gfloat *restrict values)
{
  const gfloat *first = encoding->bgr ? row.blue : row.red;
  const gfloat *third = encoding->bgr ? row.red : row.blue;

  for (gsize x = 0; x < row.width; x++) {
    values[3 * x] = first[x * row.step] * encoding->gain[0] + encoding->bias[0];
    values[3 * x + 1] = row.green[x * row.step] * encoding->gain[1] + encoding->bias[1];
    values[3 * x + 2] = third[x * row.step] * encoding->gain[2] + encoding->bias[2];
  }
}

/* Stores @row as the row @y of @height. @spare has room for three floats for each pixel. */
G_ALWAYS_INLINE static inline void
gdl_host_row_store (GdlHostRow row, const GdlEncoding *encoding, gpointer tensor, gsize y,
                    gsize height, gfloat *spare)
{
  const GdlElement element = encoding->element;
  const gint n_planes = encoding->gray || encoding->interleaved ? 1 : 3;
  const gsize count = encoding->interleaved ? 3 * row.width : row.width;

  for (gint plane = 0; plane < n_planes; plane++) {
    const gsize start = (plane * height + y) * count;
    gfloat *values = element == GDL_ELEMENT_FLOAT32 ? (gfloat *)tensor + start : spare;

    if (encoding->interleaved)
      gdl_host_row_interleave (row, encoding, values);
    else
      gdl_host_row_normalise (row, encoding, plane, values);
    if (element != GDL_ELEMENT_FLOAT32)
      for (gsize i = 0; i < count; i++)
        gdl_element_store (element, tensor, start + i, values[i]);
  }
}
