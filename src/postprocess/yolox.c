/* The `yolox` head: [batch,cells,5+classes], with each box relative to its cell.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect.h"

static gboolean
find_table (const GdlModelShape *model, GdlTable *table, GError **error)
{
  const gint64 cells = gdl_count_cells (model, GDL_FINEST_STRIDE, 32);
  const gint64 p6_cells = gdl_count_cells (model, GDL_FINEST_STRIDE, 64);

  if (!gdl_table_find (model, table, error) || !gdl_table_check_batch (model, table, error))
    return FALSE;
  if (table->columns < 6)
    return gdl_head_refuse (model, error, "it needs [batch,cells,5+classes]. " GDL_OTHER_HEAD);
  if (cells > 0 && table->lines >= 0 && table->lines != cells && table->lines != p6_cells)
    return gdl_head_refuse (
        model, error,
        "an input of %dx%d has %" G_GINT64_FORMAT " grid cells (%" G_GINT64_FORMAT
        " with stride 64), not %" G_GINT64_FORMAT ". For other YOLO models set postprocess=yolo.",
        model->width, model->height, cells, p6_cells, table->lines);
  return gdl_head_check_labels (model, table->columns - 5, error);
}

static gboolean
check (const GdlModelShape *model, const GdlHeadOptions *options, GError **error)
{
  GdlTable table;

  return find_table (model, &table, error) && gdl_detect_check_options (options, error);
}

static gboolean
launch (GdlWorkspace *workspace, const GdlModelShape *model, const GdlHeadBatch *batch,
        GError **error)
{
  GdlAnchors anchors;
  GdlTable table;

  if (model->width == 0 || model->height == 0)
    return gdl_head_refuse (model, error,
                            "its grids follow from the size of the input picture, and the model's "
                            "input is not one. " GDL_NO_HEAD);
  if (!find_table (model, &table, error))
    return FALSE;
  anchors = gdl_table_to_anchors (&table, GDL_ANCHOR_GRID, FALSE);
  anchors.width = model->width;
  anchors.height = model->height;
  return gdl_detect_launch (workspace, batch, table.output, anchors, error);
}

/* No `identify`: an export that decodes its own boxes has the same shape. */
const GdlHeadFuncs gdl_head_yolox = {.finds_boxes = TRUE, .check = check, .launch = launch};
