/* The `yolo` head: telling apart the layouts of YOLO's exports.
 *
 * The shape alone does not settle a layout: six columns are one class of YOLOv5, or finished boxes.
 * The evidence is the number of anchors that the input's size implies, and the number of labels.
 * In any layout, mask coefficients or keypoints follow an anchor's other fields.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect.h"

#define MAX_KEYPOINTS 1000
#define V5_ANCHORS_PER_CELL 3
#define COCO_KEYPOINT_VALUES (17 * 3)

/* End-to-end exports hold 100 to 1,000 boxes; a table of raw anchors is longer. */
#define MOST_FINAL_BOXES 1000

gboolean
gdl_head_options_set_keypoints (GdlHeadOptions *options, const gchar *text, GHashTable *metadata,
                                GError **error)
{
  const gchar *shape = text ? text : gdl_metadata_get (metadata, "kpt_shape");
  g_autofree gchar *bare = g_strdup (shape ? shape : "");
  g_auto (GStrv) numbers = g_strsplit (g_strdelimit (bare, "[]()", ' '), ",", -1);
  guint64 count, size;

  if (!shape)
    return TRUE;
  if (g_strv_length (numbers) != 2 ||
      !g_ascii_string_to_unsigned (g_strstrip (numbers[0]), 10, 1, MAX_KEYPOINTS, &count, NULL) ||
      !g_ascii_string_to_unsigned (g_strstrip (numbers[1]), 10, 2, 3, &size, NULL))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s is '%s'. Set keypoint-shape to the number of points, up to %d, and the "
                     "values of each: 17,3 for x, y and a score, or 17,2.",
                     text ? "keypoint-shape" : "The model's kpt_shape", shape, MAX_KEYPOINTS);
  options->n_keypoints = (guint)count;
  options->keypoint_size = (guint)size;
  return TRUE;
}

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

/* The output of mask prototypes, or -1. */
static gint
find_prototypes (const GdlModelShape *model)
{
  for (guint i = 0; i < model->n_outputs; i++) {
    const GdlTensorInfo *output = &model->outputs[i];

    if (output->ndim == 4 && output->shape[1] == GDL_MASK_PROTOTYPES &&
        gdl_head_reads (output->dtype))
      return (gint)i;
  }
  return -1;
}

static gboolean
is_end_to_end (const GdlModelShape *model, const GdlTable *table)
{
  if (table->columns != 6 + table->extras)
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
  return !table->batched && table->columns == 7 && table->extras == 0 &&
         (model->model_rows != 1 || table->lines <= MOST_FINAL_BOXES);
}

static gboolean
settle_by_labels (const GdlModelShape *model, const GdlTable *table, GdlAnchors *anchors,
                  GError **error)
{
  const guint extras = (guint)table->extras, n_fields = 4 + model->n_labels + extras;
  const gboolean in_columns = table->lines == n_fields;
  const gboolean on_lines = table->columns == n_fields || table->columns == n_fields + 1;

  if (model->n_labels == 0)
    return gdl_head_refuse (model, error,
                            "for an input of %dx%d, the shape does not tell which YOLO layout this "
                            "is. Set labels, whose number does; for YOLOX set postprocess=yolox.",
                            model->width, model->height);
  if (in_columns == on_lines)
    return gdl_head_refuse (model, error,
                            "with %u labels it needs one of [batch,%u,anchors], "
                            "[batch,anchors,%u], [batch,anchors,%u] and [batch,boxes,%u]. Set "
                            "labels to this model's file, or postprocess to the model's kind.",
                            model->n_labels, n_fields, n_fields, n_fields + 1, 6 + extras) ||
           gdl_labels_explain (model->labels, error);
  if (in_columns || table->columns == n_fields)
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_CLASSES, in_columns);
  else
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_OBJECTNESS, FALSE);
  /* A line too many or too few would choose the other of the two layouts. */
  return in_columns || gdl_head_check_uncounted_labels (model, FALSE, error);
}

/* Has each frame's six columns answer @question. */
static void
ask (const GdlTable *table, GdlQuestion question, GdlAnchors *anchors)
{
  GdlLists *lists = &anchors->lists;

  lists->question = question;
  lists->n_anchors = table->lines;
  lists->n_scores = 2;
  lists->boxes = lists->scores = gdl_column_of (table->lines, table->columns, FALSE);
  lists->scores.start = 4;
  anchors->n_classes = MAX (anchors->n_classes, 1);
}

/* Every published YOLO with an anchor on each line has objectness, so six columns are one class.
 * Only probabilities can show that they are not. */
static gboolean
may_be_one_class (const GdlModelShape *model, const GdlHeadOptions *options, const GdlTable *table)
{
  return model->n_labels == 0 && table->columns == 6 + table->extras &&
         options->activation != GDL_ACTIVATION_SIGMOID;
}

static gboolean
settle_layout (const GdlModelShape *model, const GdlHeadOptions *options, const GdlTable *table,
               GdlAnchors *anchors, GError **error)
{
  if (is_list (model, table)) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_LISTED, FALSE);
    return gdl_head_check_uncounted_labels (model, FALSE, error);
  }
  if (!gdl_table_check_batch (model, table, error))
    return FALSE;
  if (is_end_to_end (model, table)) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_FINAL, FALSE);
    if (model->n_labels == 1)
      ask (table, GDL_QUESTION_FINISHED, anchors);
    return gdl_head_check_uncounted_labels (model, FALSE, error);
  }

  const gboolean v5 = table->columns > 5 + table->extras &&
                      is_anchor_count (model, table->lines, V5_ANCHORS_PER_CELL);
  const gboolean v8 =
      table->lines > 4 + table->extras && is_anchor_count (model, table->columns, 1);

  /* A count that fits both is the longer dimension's: no detector has more classes than anchors. */
  if (v8 && table->columns > table->lines) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_CLASSES, TRUE);
  } else if (v5 && table->lines > table->columns) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_OBJECTNESS, FALSE);
  } else if (may_be_one_class (model, options, table)) {
    *anchors = gdl_table_to_anchors (table, GDL_ANCHOR_OBJECTNESS, FALSE);
    ask (table, GDL_QUESTION_ONE_CLASS, anchors);
  } else if (!settle_by_labels (model, table, anchors, error)) {
    return FALSE;
  }
  /* Corners, a score and a class have six columns too, and any number of classes. */
  if (table->columns == 6 + table->extras && anchors->field_step == 1) {
    if (anchors->lists.question == GDL_QUESTION_NONE)
      ask (table, GDL_QUESTION_CORNERS, anchors);
    if (model->n_labels == 0)
      return TRUE;
  }
  if (model->n_labels == 1 && table->extras == 0 && anchors->n_classes == 1 + COCO_KEYPOINT_VALUES)
    return gdl_head_refuse (model, error,
                            "it has room for one class and 17 keypoints. If that is what it holds, "
                            "set keypoint-shape=17,3; if not, set labels to this model's file.") ||
           gdl_labels_explain (model->labels, error);
  return gdl_head_check_labels (model, anchors->n_classes, error);
}

static gboolean
find_table (const GdlModelShape *model, const GdlHeadOptions *options, GdlTable *table,
            GError **error)
{
  const gboolean has_masks = find_prototypes (model) >= 0;

  if (!gdl_table_find (model, table, error))
    return FALSE;
  if (has_masks && options->n_keypoints > 0)
    return gdl_head_refuse (
        model, error, "it has mask prototypes, and so no keypoints. Leave keypoint-shape unset.");
  table->extras = has_masks ? GDL_MASK_PROTOTYPES : options->n_keypoints * options->keypoint_size;
  return TRUE;
}

static gboolean
identify (const GdlModelShape *model, GHashTable *metadata)
{
  const gchar *task = gdl_metadata_get (metadata, "task");
  const gboolean has_masks = find_prototypes (model) >= 0;
  GdlTable table = {0};

  if (!gdl_table_find (model, &table, NULL) || !table.batched)
    return FALSE;
  if (gdl_metadata_get (metadata, "stride") && gdl_metadata_get (metadata, "names"))
    return !task || g_str_equal (task, has_masks ? "segment" : "detect") ||
           (g_str_equal (task, "pose") && gdl_metadata_get (metadata, "kpt_shape"));
  return !task && model->n_outputs == 1 && model->n_labels > 0 &&
         table.lines == 4 + model->n_labels && table.columns > MOST_FINAL_BOXES;
}

static gboolean
check (const GdlModelShape *model, const GdlHeadOptions *options, GError **error)
{
  GdlAnchors anchors = {0};
  GdlTable table = {0};

  if (!find_table (model, options, &table, error) || !gdl_detect_check_options (options, error))
    return FALSE;
  if (model->width == 0 || model->height == 0 || table.lines < 0)
    return TRUE;
  if (!settle_layout (model, options, &table, &anchors, error))
    return FALSE;
  model->info->is_finished =
      anchors.lists.question == GDL_QUESTION_NONE && !gdl_needs_suppression (anchors.form);
  return TRUE;
}

static gboolean
add_prototypes (const GdlModelShape *model, const GdlHeadBatch *batch, GdlExtrasParams *params,
                GError **error)
{
  const gint output = find_prototypes (model);
  const gint64 *shape = model->outputs[output].shape;

  if (model->width == 0 || model->height == 0 || MIN (shape[2], shape[3]) < 1 ||
      MAX (shape[2], shape[3]) > GDL_MAX_TENSOR_SIDE)
    return gdl_head_refuse (model, error,
                            "masks need a picture as the input, and prototypes of 1 to %d cells "
                            "along a side. " GDL_NO_HEAD,
                            GDL_MAX_TENSOR_SIDE);
  params->prototypes = gdl_head_get_values (batch, output);
  params->prototype_height = shape[2];
  params->prototype_width = shape[3];
  return gdl_head_check_batch (model, shape[0], error);
}

static gboolean
launch_extras (GdlWorkspace *workspace, const GdlModelShape *model, const GdlHeadBatch *batch,
               const GdlTable *table, const GdlAnchors *anchors, GError **error)
{
  const gint64 first_field = anchors->form == GDL_ANCHOR_FINAL
                                 ? 6
                                 : 4 + (anchors->form != GDL_ANCHOR_CLASSES) + anchors->n_classes;
  GdlExtrasParams params = {
      .extras = {gdl_head_get_values (batch, table->output), first_field * anchors->field_step,
                 anchors->row_step, anchors->anchor_step, anchors->field_step},
      .width = model->width,
      .height = model->height,
      .n_keypoints = batch->options[0]->n_keypoints,
      .keypoint_size = batch->options[0]->keypoint_size,
  };

  return (params.n_keypoints > 0 || add_prototypes (model, batch, &params, error)) &&
         gdl_extras_launch (workspace, batch->n_rows, params, error);
}

static gboolean
launch (GdlWorkspace *workspace, const GdlModelShape *model, const GdlHeadBatch *batch,
        GError **error)
{
  GdlAnchors anchors = {0};
  GdlTable table = {0};

  return find_table (model, batch->options[0], &table, error) &&
         settle_layout (model, batch->options[0], &table, &anchors, error) &&
         gdl_detect_launch (workspace, batch, table.output, anchors, error) &&
         (table.extras == 0 || launch_extras (workspace, model, batch, &table, &anchors, error));
}

const GdlHeadFuncs gdl_head_yolo = {
    .finds_boxes = TRUE,
    .identify = identify,
    .check = check,
    .launch = launch,
};
