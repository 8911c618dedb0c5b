/* The `detr` head: a box and class scores for each query, with no suppression.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect.h"
#include "postprocess/output-map.h"

/* The lists, whose columns lack their values until those exist. */
typedef struct {
  GdlLists lists;
  guint boxes, scores; /* outputs */
  GdlAnchorForm form;
} Plan;

/* Ultralytics' one table: a box and probabilities or, in later exports, a box, score and class. */
static gboolean
plan_table (const GdlModelShape *model, const GdlHeadOptions *options, Plan *plan, GError **error)
{
  GdlLists *lists = &plan->lists;
  GdlTable table = {0};

  if (!gdl_table_find (model, &table, error) || !gdl_table_check_batch (model, &table, error) ||
      !gdl_detect_check_options (options, error))
    return FALSE;
  if (table.columns < 5)
    return gdl_head_refuse (
        model, error,
        "it needs [batch,queries,4+classes], or logits and boxes as two outputs. " GDL_OTHER_HEAD);
  plan->form = GDL_ANCHOR_FINISHED;
  plan->boxes = plan->scores = table.output;
  lists->n_anchors = table.lines;
  lists->n_scores = table.columns - 4;
  lists->boxes = lists->scores = lists->classes = gdl_column_of (table.lines, table.columns, FALSE);
  lists->scores.start = 4;
  lists->classes.start = 5;
  lists->reading = (GdlReading){
      options->activation == GDL_ACTIVATION_SIGMOID ? GDL_ACTIVATION_SIGMOID : GDL_ACTIVATION_NONE,
      GDL_BACKGROUND_NONE, lists->n_scores == 2};
  if (lists->n_scores != 2)
    return gdl_head_check_labels (model, lists->n_scores, error);
  if (model->n_labels == 0 || model->n_labels == 2)
    lists->question = GDL_QUESTION_CLASSES;
  return gdl_head_check_uncounted_labels (model, FALSE, error);
}

/* A softmax has a last class for "no object", which the labels may or may not name. */
static gboolean
plan_activation (const GdlModelShape *model, GdlActivation activation, GdlLists *lists,
                 GError **error)
{
  const gboolean one_unnamed = model->n_labels > 0 && model->n_labels == lists->n_scores - 1;

  /* A line too many would pass for the name of "no object", or choose the sigmoid. */
  if (activation != GDL_ACTIVATION_SIGMOID && model->n_labels == lists->n_scores &&
      !gdl_head_check_uncounted_labels (model, FALSE, error))
    return FALSE;
  if (activation == GDL_ACTIVATION_AUTO) {
    const gboolean all_named = lists->n_scores == 1 || model->n_labels == lists->n_scores;

    activation = all_named ? GDL_ACTIVATION_SIGMOID : GDL_ACTIVATION_SOFTMAX;
    if (!all_named && !one_unnamed)
      lists->question = GDL_QUESTION_ACTIVATION;
  }

  const gboolean softmax = activation == GDL_ACTIVATION_SOFTMAX;

  if (softmax && lists->n_scores == 1)
    return gdl_head_refuse (model, error,
                            "the softmax of a single score is always 1. Set activation=sigmoid.");
  lists->reading.activation = activation;
  lists->reading.background = softmax ? GDL_BACKGROUND_LAST : GDL_BACKGROUND_NONE;
  return (softmax && one_unnamed) || gdl_head_check_labels (model, lists->n_scores, error);
}

static gboolean
plan_pairs (const GdlModelShape *model, const GdlHeadOptions *options, Plan *plan, GError **error)
{
  GdlLists *lists = &plan->lists;
  const GdlTensorInfo *boxes, *scores;
  GdlOutputMap named;

  if (!gdl_output_map_find (model, options, &named, error))
    return FALSE;
  boxes = &model->outputs[named.of[GDL_OUTPUT_BOXES]];
  scores = &model->outputs[MAX (named.of[GDL_OUTPUT_SCORES], 0)];
  if (named.of[GDL_OUTPUT_SCORES] < 0 || boxes->ndim != 3 || boxes->shape[2] != 4 ||
      scores->ndim != 3 || scores->shape[1] != boxes->shape[1] || scores->shape[2] < 1 ||
      gdl_count_values (scores, TRUE) > G_MAXINT32)
    return gdl_head_refuse (
        model, error,
        "it needs logits as [batch,queries,classes] and boxes as [batch,queries,4]. For an export "
        "that picks its own classes, set postprocess=boxes.");
  plan->form = GDL_ANCHOR_PAIRS;
  plan->boxes = named.of[GDL_OUTPUT_BOXES];
  plan->scores = named.of[GDL_OUTPUT_SCORES];
  lists->n_anchors = scores->shape[1];
  lists->n_scores = scores->shape[2];
  lists->boxes = gdl_column_of (lists->n_anchors, 4, FALSE);
  lists->scores = gdl_column_of (lists->n_anchors, lists->n_scores, FALSE);
  return gdl_head_check_batch (model, boxes->shape[0], error) &&
         plan_activation (model, options->activation, lists, error);
}

static gboolean
make_plan (const GdlModelShape *model, const GdlHeadOptions *options, Plan *plan, GError **error)
{
  plan->lists.format =
      options->box_format == GDL_BOX_FORMAT_AUTO ? GDL_BOX_FORMAT_CXCYWH : options->box_format;
  return model->n_outputs == 1 ? plan_table (model, options, plan, error)
                               : plan_pairs (model, options, plan, error);
}

static gboolean
identify (const GdlModelShape *model, GHashTable *metadata)
{
  return gdl_find_output (model, "logits") >= 0 && gdl_find_output (model, "pred_boxes") >= 0;
}

static gboolean
check (const GdlModelShape *model, const GdlHeadOptions *options, GError **error)
{
  Plan plan = {0};

  if (!make_plan (model, options, &plan, error))
    return FALSE;
  *model->info = gdl_detect_get_head_info (&plan.lists, TRUE);
  return TRUE;
}

static gboolean
launch (GdlWorkspace *workspace, const GdlModelShape *model, const GdlHeadBatch *batch,
        GError **error)
{
  Plan plan = {0};

  if (!make_plan (model, batch->options[0], &plan, error))
    return FALSE;
  plan.lists.boxes.values = gdl_head_get_values (batch, plan.boxes);
  plan.lists.scores.values = plan.lists.classes.values = gdl_head_get_values (batch, plan.scores);
  workspace->layout.units = batch->options[0]->box_units;
  if (plan.lists.question == GDL_QUESTION_ACTIVATION)
    workspace->layout.assumption =
        "Without labels, each frame's logits have to show whether this model is scored as DETR or "
        "as RT-DETR. Set labels, or activation=softmax for the one and sigmoid for the other.";
  return gdl_detect_launch_lists (workspace, batch, &plan.lists, plan.form, error);
}

const GdlHeadFuncs gdl_head_detr = {
    .finds_boxes = TRUE,
    .identify = identify,
    .check = check,
    .launch = launch,
};
