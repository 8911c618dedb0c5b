/* The inside of GdlResults.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "meta/keypoints.h"
#include "postprocess/postprocess.h"

/* Cells that are stretched over @box, which is in tensor pixels. */
typedef struct {
  guint8 *cells;
  gboolean are_bits;          /* the lowest first; or else bytes */
  gint width, height, stride; /* in cells */
  GdlBox box;
} GdlGrid;

struct GdlResults {
  gboolean are_boxes; /* or else a class map, or classes of the whole picture */
  GdlRowWarning warning;
  GdlHeadInfo info;
  const gchar *assumption; /* nullable, static */
  GdlGrid class_map;       /* its cells are NULL where there is none */

  /* For each of the first n_with_extras predictions; NULL where the model has none. */
  guint n_with_extras, n_keypoints;
  GdlGrid *masks;
  GdlKeypoint *keypoints;

  guint count;
  GdlPrediction predictions[]; /* the best first */
};

GdlResults *gdl_results_new (const GdlRow *row, gboolean are_boxes);
