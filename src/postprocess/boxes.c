/* The `boxes` head: boxes and their scores, with or without classes and a count.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect.h"
#include "postprocess/output-map.h"

/* The lists, whose columns lack their values until those exist. */
typedef struct {
  GdlLists lists;
  GdlOutputMap named;
  gboolean batched;
  gint64 n_fields; /* of a box */
} Plan;

static gboolean
plan_boxes (const GdlModelShape *model, Plan *plan, GError **error)
{
  const GdlTensorInfo *boxes = &model->outputs[plan->named.of[GDL_OUTPUT_BOXES]];
  const gint64 last = boxes->shape[boxes->ndim - 1];
  const gboolean transposed = last < 4 || last > 6;

  plan->batched = boxes->ndim > 2;
  plan->n_fields = transposed ? 4 : last;

  const gint64 n_boxes = gdl_count_values (boxes, plan->batched) / plan->n_fields;

  if (n_boxes > G_MAXINT32)
    return gdl_head_refuse (model, error, "there are too many boxes.");
  plan->lists.n_anchors = n_boxes;
  plan->lists.boxes = gdl_column_of (n_boxes, plan->n_fields, transposed);
  return gdl_head_check_batch (model, plan->batched ? boxes->shape[0] : 1, error);
}

/* A fifth value of a box is its score, and a sixth its class. */
static gboolean
plan_scores (const GdlModelShape *model, Plan *plan, GError **error)
{
  GdlLists *lists = &plan->lists;
  gint *of = plan->named.of;

  lists->n_scores = 1;
  lists->classes = gdl_column_of (lists->n_anchors, 1, FALSE);
  if (of[GDL_OUTPUT_SCORES] < 0 && plan->n_fields > 4) {
    of[GDL_OUTPUT_SCORES] = of[GDL_OUTPUT_BOXES];
    lists->scores = lists->boxes;
    lists->scores.start = 4;
    if (plan->n_fields == 6 && of[GDL_OUTPUT_CLASSES] < 0) {
      of[GDL_OUTPUT_CLASSES] = of[GDL_OUTPUT_BOXES];
      lists->classes = lists->boxes;
      lists->classes.start = 5;
    }
    return TRUE;
  }
  if (of[GDL_OUTPUT_SCORES] < 0 || plan->n_fields > 4)
    return gdl_head_refuse (
        model, error,
        "beside boxes as [batch,boxes,4] it needs scores as [batch,boxes] or "
        "[batch,boxes,classes], in float32, float16 or bfloat16. " GDL_OTHER_HEAD);

  const GdlTensorInfo *scores = &model->outputs[of[GDL_OUTPUT_SCORES]];
  const gboolean transposed = scores->shape[plan->batched] != lists->n_anchors;
  const gint64 count = gdl_count_values (scores, plan->batched);

  if (lists->n_anchors > 0)
    lists->n_scores = MIN (count / lists->n_anchors, G_MAXINT32);
  else if (scores->ndim == plan->batched + 2)
    lists->n_scores = MIN (scores->shape[plan->batched + !transposed], G_MAXINT32);
  lists->scores = gdl_column_of (lists->n_anchors, lists->n_scores, transposed);
  if (lists->n_scores == 1 || (lists->n_scores > 1 && of[GDL_OUTPUT_CLASSES] < 0))
    return TRUE;
  return gdl_head_refuse (model, error,
                          "it needs one score and a class for each box, or else a score for each "
                          "class. Set outputs to the right names.");
}

static gboolean
plan_background (const GdlModelShape *model, GdlBackground stated, Plan *plan, GError **error)
{
  const gboolean counts_from_1 =
      stated == GDL_BACKGROUND_FIRST || gdl_output_map_counts_from_1 (model, &plan->named);
  GdlLists *lists = &plan->lists;
  GdlReading *reading = &lists->reading;

  reading->background = stated == GDL_BACKGROUND_AUTO ? GDL_BACKGROUND_NONE : stated;
  if (reading->has_classes && stated != GDL_BACKGROUND_LAST)
    return gdl_head_check_uncounted_labels (model, counts_from_1, error);
  if (lists->n_scores == 1)
    return reading->background == GDL_BACKGROUND_NONE
               ? gdl_head_check_labels (model, 1, error)
               : gdl_head_refuse (model, error,
                                  "it has one score for each box, and so none for the background. "
                                  "Leave background-class unset.");

  lists->labels_lack_background =
      stated != GDL_BACKGROUND_NONE && model->n_labels == lists->n_scores - 1;
  if (stated == GDL_BACKGROUND_AUTO) {
    reading->background =
        lists->labels_lack_background ? GDL_BACKGROUND_FIRST : GDL_BACKGROUND_NONE;
    if (reading->activation != GDL_ACTIVATION_SIGMOID)
      lists->question = GDL_QUESTION_BACKGROUND;
  }
  if (lists->labels_lack_background)
    return gdl_head_check_uncounted_labels (model, FALSE, error);
  return gdl_head_check_labels (model, lists->n_scores, error);
}

static gboolean
make_plan (const GdlModelShape *model, const GdlHeadOptions *options, Plan *plan, GError **error)
{
  GdlLists *lists = &plan->lists;

  if (!gdl_output_map_find (model, options, &plan->named, error) ||
      !plan_boxes (model, plan, error) || !plan_scores (model, plan, error) ||
      (lists->n_scores == 1 && !gdl_detect_check_options (options, error)))
    return FALSE;
  lists->has_count = plan->named.of[GDL_OUTPUT_COUNT] >= 0;
  lists->count = gdl_column_of (1, 1, FALSE);
  lists->reading.has_classes = plan->named.of[GDL_OUTPUT_CLASSES] >= 0;
  lists->reading.activation =
      options->activation == GDL_ACTIVATION_AUTO ? GDL_ACTIVATION_NONE : options->activation;
  lists->format = options->box_format;
  if (lists->format == GDL_BOX_FORMAT_AUTO)
    lists->format = gdl_output_map_is_tensorflow (model, &plan->named) ? GDL_BOX_FORMAT_YXYX
                                                                       : GDL_BOX_FORMAT_XYXY;
  return plan_background (model, options->background, plan, error);
}

static gboolean
check (const GdlModelShape *model, const GdlHeadOptions *options, GError **error)
{
  Plan plan = {0};

  /* In a list without a batch dimension, the dynamic one counts the boxes. */
  for (guint i = 0; i < model->n_outputs; i++)
    if (model->outputs[i].ndim == 2 && model->outputs[i].shape[0] < 0 &&
        model->outputs[i].shape[1] >= 4 && model->outputs[i].shape[1] <= 6)
      return TRUE;
  if (!make_plan (model, options, &plan, error))
    return FALSE;
  *model->info = gdl_detect_get_head_info (&plan.lists, plan.lists.has_count);
  if (plan.lists.reading.has_classes && gdl_output_map_counts_from_1 (model, &plan.named))
    model->info->first_class = 1;
  return TRUE;
}

static gboolean
launch (GdlWorkspace *workspace, const GdlModelShape *model, const GdlHeadBatch *batch,
        GError **error)
{
  Plan plan = {0};
  GdlLists *lists = &plan.lists;
  GdlColumn *const columns[GDL_N_OUTPUT_KINDS] = {&lists->boxes, &lists->scores, &lists->classes,
                                                  &lists->count};

  if (!make_plan (model, batch->options[0], &plan, error))
    return FALSE;
  for (GdlOutputKind kind = 0; kind < GDL_N_OUTPUT_KINDS; kind++)
    if (plan.named.of[kind] >= 0)
      columns[kind]->values = gdl_head_get_values (batch, plan.named.of[kind]);
  workspace->layout.units = batch->options[0]->box_units;
  if (batch->options[0]->box_format == GDL_BOX_FORMAT_AUTO && lists->format == GDL_BOX_FORMAT_XYXY)
    workspace->layout.assumption =
        "Nothing says how this model writes its boxes, so box-format=xyxy (left, top, right, "
        "bottom) "
        "is assumed. Set box-format to that, or to yxyx, cxcywh or xywh.";

  /* Only a model that has suppressed overlaps itself counts what is left. */
  return gdl_detect_launch_lists (workspace, batch, lists,
                                  lists->has_count ? GDL_ANCHOR_FINISHED : GDL_ANCHOR_APART, error);
}

/* No `identify`: neither names nor shapes tell how boxes are written. */
const GdlHeadFuncs gdl_head_boxes = {.finds_boxes = TRUE, .check = check, .launch = launch};
