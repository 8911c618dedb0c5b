/* The `yolo` head: telling apart the layouts of YOLO's exports.
 *
 * The shape alone does not settle a layout: six columns are one class of YOLOv5, or finished boxes.
 * The evidence is the number of anchors that the input's size implies, and the number of labels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect.h"

#define HEAD "yolo"
#define V5_ANCHORS_PER_CELL 3
#define MASK_PROTOTYPES 32

/* End-to-end exports hold 100 to 1,000 boxes; a table of raw anchors is longer. */
#define MOST_FINAL_BOXES 1000

static gboolean
is_anchor_count (const GdlModelShape *model, gint64 count, gint per_cell)
{
  /* The usual pyramid, and those of the P6 and P2 variants. */
  static const gint strides[][2] = {{8, 32}, {8, 64}, {4, 32}};

  for (gsize i = 0; count > 0 && i < G_N_ELEMENTS (strides); i++)
    if (count == per_cell * gdl_count_cells (model, strides[i][0], strides[i][1]))
      return TRUE;
  return FALSE;
}

static gboolean
has_anchor_on_each_line (const GdlModelShape *model, const GdlTable *table)
{
  return is_anchor_count (model, table->lines, 1) ||
         is_anchor_count (model, table->lines, V5_ANCHORS_PER_CELL);
}

static gboolean
has_masks (const GdlModelShape *model)
{
  for (guint i = 0; i < model->n_outputs; i++)
    if (model->outputs[i].ndim == 4 && model->outputs[i].shape[1] == MASK_PROTOTYPES)
      return TRUE;
  return FALSE;
}

static gboolean
is_end_to_end (const GdlModelShape *model, const GdlTable *table)
{
  if (table->columns != 6)
    return FALSE;
  /* Six columns of raw anchors have room for two classes at most. */
  if (model->n_labels > 2)
    return table->lines <= MOST_FINAL_BOXES || !has_anchor_on_each_line (model, table);
  return table->lines <= MOST_FINAL_BOXES && !has_anchor_on_each_line (model, table);
}

/* YOLOv7's list of a whole batch's boxes. Its length can be anything, an anchor count too. */
static gboolean
is_list (const GdlModelShape *model, const GdlTable *table)
{
  return !table->batched && table->columns == 7 &&
         (model->model_rows != 1 || table->lines <= MOST_FINAL_BOXES);
}

static gboolean
settle_by_labels (const GdlModelShape *model, const GdlTable *table, GdlAnchors *anchors,
                  GError **error)
{
  const gint64 n_labels = model->n_labels;
  const gboolean in_columns = table->lines == 4 + n_labels;
  const gboolean on_lines = table->columns == 4 + n_labels || table->columns == 5 + n_labels;

  if (n_labels == 0)
    return gdl_head_refuse (HEAD, model, error,
                            "for an input of %dx%d, the shape does not tell which YOLO layout "
                            "this is. Set labels, whose number does; for YOLOX set "
                            "postprocess=yolox.",
                            model->width, model->height);
  if (in_columns == on_lines)
    return gdl_head_refuse (
        HEAD, model, error,
        "with %u labels it needs one of [batch,%u,anchors], [batch,anchors,%u], "
        "[batch,anchors,%u] and [batch,boxes,6]. Set labels to this model's "
        "file, or postprocess to the model's kind.",
        model->n_labels, model->n_labels + 4, model->n_labels + 4, model->n_labels + 5);
  if (in_columns || table->columns == 4 + n_labels)
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_CLASSES, in_columns);
  else
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_OBJECTNESS, FALSE);
  return TRUE;
}

static gboolean
settle_layout (const GdlModelShape *model, const GdlTable *table, GdlAnchors *anchors,
               GError **error)
{
  if (is_list (model, table)) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_LISTED, FALSE);
    return TRUE;
  }
  if (!gdl_table_check_batch (HEAD, model, table, error))
    return FALSE;
  if (is_end_to_end (model, table)) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_FINAL, FALSE);
    return TRUE;
  }

  const gboolean v5 =
      table->columns > 5 && is_anchor_count (model, table->lines, V5_ANCHORS_PER_CELL);
  const gboolean v8 = table->lines > 4 && is_anchor_count (model, table->columns, 1);

  /* A count that fits both is the longer dimension's: no detector has more classes than anchors. */
  if (v8 && table->columns > table->lines)
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_CLASSES, TRUE);
  else if (v5 && table->lines > table->columns)
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_OBJECTNESS, FALSE);
  else
    return settle_by_labels (model, table, anchors, error);
  return gdl_head_check_labels (HEAD, model, anchors->n_classes, error);
}

static gboolean
find_table (const GdlModelShape *model, GdlTable *table, GError **error)
{
  if (has_masks (model))
    return gdl_head_refuse (HEAD, model, error,
                            "this is a segmentation model, with mask coefficients among its "
                            "scores. Set postprocess=none for the raw tensors.");
  return gdl_table_find (HEAD, model, table, error);
}

/* Ultralytics exports RT-DETR with the same task, and with boxes from 0 to 1. */
static gboolean
is_rt_detr (GHashTable *metadata)
{
  const gchar *description = gdl_metadata_get (metadata, "description");

  return description && (strstr (description, "DETR") || strstr (description, "detr"));
}

static gboolean
identify (const GdlModelShape *model, GHashTable *metadata)
{
  const gchar *task = gdl_metadata_get (metadata, "task");
  GdlTable table = {0};

  if (!find_table (model, &table, NULL) || !table.batched || is_rt_detr (metadata))
    return FALSE;
  if (gdl_metadata_get (metadata, "stride") && gdl_metadata_get (metadata, "names"))
    return !task || g_str_equal (task, "detect");
  return !task && model->n_outputs == 1 && model->n_labels > 0 &&
         table.lines == 4 + model->n_labels && table.columns > MOST_FINAL_BOXES;
}

static gboolean
check (const GdlModelShape *model, const GdlDecodeOptions *options, GError **error)
{
  GdlAnchors anchors;
  GdlTable table = {0};

  if (!find_table (model, &table, error) || !gdl_detect_check_options (options, error))
    return FALSE;
  if (model->width == 0 || model->height == 0 || table.lines < 0)
    return TRUE;
  return settle_layout (model, &table, &anchors, error);
}

static gboolean
launch (GdlWorkspace *workspace, const GdlModelShape *model, const GdlDecodeBatch *batch,
        GError **error)
{
  GdlAnchors anchors = {0};
  GdlTable table = {0};

  return find_table (model, &table, error) && settle_layout (model, &table, &anchors, error) &&
         gdl_detect_launch (workspace, batch, table.output, anchors, error);
}

const GdlHeadFuncs gdl_head_yolo = {
    .finds_boxes = TRUE,
    .identify = identify,
    .check = check,
    .launch = launch,
};
