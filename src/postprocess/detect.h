/* What detection heads share: finding the table of anchors, and turning it into boxes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/detect-math.h"
#include "postprocess/head.h"
#include "postprocess/masks-keypoints-math.h"
#include "postprocess/results.h"

/* An output of the shape [batch,lines,columns], or [lines,columns]. */
typedef struct {
  guint output;
  gboolean batched;
  gint64 lines, columns; /* lines can be dynamic, where the table is not batched */
  gint64 extras;         /* mask coefficients or keypoints, which end each anchor's fields */
} GdlTable;

/* The model's only table. Outputs of other ranks, such as feature maps, are passed over. */
gboolean gdl_table_find (const GdlModelShape *model, GdlTable *table, GError **error);

/* Refuses a table without a batch dimension where the model ran on several frames. */
gboolean gdl_table_check_batch (const GdlModelShape *model, const GdlTable *table, GError **error);

/* A table with an anchor on each line or, where @transposed, in each column. */
GdlAnchors gdl_table_to_anchors (const GdlTable *table, GdlAnchorForm form, gboolean transposed);

/* A compact [batch,anchors,fields] or, where @transposed, [batch,fields,anchors]. It has no values
 * yet. */
GdlColumn gdl_column_of (gint64 n_anchors, gint64 n_fields, gboolean transposed);

/* The cells of the grids over the model's input, with strides that double from @finest to
 * @coarsest; 0 where the input's size is unknown. */
gint64 gdl_count_cells (const GdlModelShape *model, gint finest, gint coarsest);

/* For detectors that score each class by itself. */
gboolean gdl_detect_check_options (const GdlHeadOptions *options, GError **error);

/* What holds for @lists whatever a frame answers to their question. */
GdlHeadInfo gdl_detect_get_head_info (const GdlLists *lists, gboolean is_finished);

/* Thresholds @anchors, whose values are the batch's @output, and suppresses overlaps. */
gboolean gdl_detect_launch (GdlWorkspace *workspace, const GdlHeadBatch *batch, guint output,
                            GdlAnchors anchors, GError **error);

/* The same for @lists, which have their values. */
gboolean gdl_detect_launch_lists (GdlWorkspace *workspace, const GdlHeadBatch *batch,
                                  const GdlLists *lists, GdlAnchorForm form, GError **error);

/* masks-keypoints.c */

/* Follows gdl_detect_launch(). @params lacks only its rows and output. */
gboolean gdl_extras_launch (GdlWorkspace *workspace, guint n_rows, GdlExtrasParams params,
                            GError **error);

/* Copies a row's into @results, which has its boxes. */
void gdl_extras_collect (const GdlWorkspace *workspace, guint row, GdlResults *results);
