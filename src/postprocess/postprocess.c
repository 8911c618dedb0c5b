/* The table of heads, and the checks that come before and after any of them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/details.h"
#include "postprocess/head.h"

/* A box in pixels that lay within this of the origin would be no object. */
#define LARGEST_NORMALIZED 2

/* YOLOX's offsets and logarithms, read as pixels, lie within this of the origin. */
#define LARGEST_UNDECODED 8

static const GdlHeadFuncs *const heads[] = {
    [GDL_HEAD_CLASSIFY] = &gdl_head_classify, [GDL_HEAD_YOLO] = &gdl_head_yolo,
    [GDL_HEAD_YOLOX] = &gdl_head_yolox,       [GDL_HEAD_DETR] = &gdl_head_detr,
    [GDL_HEAD_BOXES] = &gdl_head_boxes,       [GDL_HEAD_SEGMENT] = &gdl_head_segment,
};

struct GdlPostprocessor {
  GdlWorkspace workspace;
  GArray *outputs; /* GdlTensorInfo */

  /* Of the batch that was launched last. */
  const GdlHeadFuncs *head;
  guint n_rows, n_labels;
  GdlLabelsSource labels;
  GdlTraits traits; /* as far as its shapes tell */
};

gboolean
gdl_head_finds_boxes (GdlHead head)
{
  return heads[head] && heads[head]->finds_boxes;
}

GdlHead
gdl_head_identify (const GdlTensorInfo *outputs, guint n_outputs, guint n_labels,
                   GHashTable *metadata)
{
  const GdlModelShape model = {.outputs = outputs, .n_outputs = n_outputs, .n_labels = n_labels};

  for (GdlHead head = 0; head < G_N_ELEMENTS (heads); head++)
    if (heads[head] && heads[head]->identify && heads[head]->identify (&model, metadata))
      return head;
  return GDL_HEAD_NONE;
}

static gboolean
is_known (const GdlTensorInfo *output)
{
  for (gint i = 1; i < output->ndim; i++)
    if (output->shape[i] < 0)
      return FALSE;
  return output->ndim >= 0 && output->dtype.bits > 0;
}

gboolean
gdl_head_check (const GdlDecodeOptions *options, const GdlTensorInfo *outputs, guint n_outputs,
                gint width, gint height, GdlTraits *traits, GError **error)
{
  GdlTraits unwanted = {0};
  const GdlModelShape model = {
      outputs,        n_outputs,       options->n_labels, 0,
      MAX (width, 0), MAX (height, 0), options->labels,   traits ? traits : &unwanted,
  };

  *model.traits = (GdlTraits){.is_finished = options->head == GDL_HEAD_DETR};
  if (!gdl_decode_options_check (options, error))
    return FALSE;
  if (!heads[options->head] || n_outputs == 0)
    return TRUE;
  for (guint i = 0; i < n_outputs; i++)
    if (!is_known (&outputs[i]))
      return TRUE;
  return heads[options->head]->check (&model, options, error);
}

GdlPostprocessor *
gdl_postprocessor_new (GdlDevice *device)
{
  GdlPostprocessor *decoder = g_new0 (GdlPostprocessor, 1);

  decoder->workspace.device = device;
  decoder->outputs = g_array_new (FALSE, FALSE, sizeof (GdlTensorInfo));
  return decoder;
}

void
gdl_postprocessor_free (GdlPostprocessor *decoder)
{
  if (!decoder)
    return;
  gdl_workspace_clear (&decoder->workspace);
  g_array_unref (decoder->outputs);
  g_free (decoder);
}

static GdlModelShape
describe_batch (GdlPostprocessor *decoder, const GdlDecodeBatch *batch)
{
  g_array_set_size (decoder->outputs, batch->n_outputs);
  for (guint i = 0; i < batch->n_outputs; i++)
    g_array_index (decoder->outputs, GdlTensorInfo, i) = gdl_tensor_info_of (
        batch->outputs[i].name, gst_dlpack_memory_get_tensor (batch->outputs[i].memory));
  return (GdlModelShape){
      .outputs = (const GdlTensorInfo *)decoder->outputs->data,
      .n_outputs = batch->n_outputs,
      .n_labels = batch->options[0]->n_labels,
      .labels = batch->options[0]->labels,
      .traits = &decoder->traits,
      .model_rows = batch->model_rows,
      .width = MAX (batch->width, 0),
      .height = MAX (batch->height, 0),
  };
}

gboolean
gdl_postprocessor_launch (GdlPostprocessor *decoder, GdlStream stream, const GdlDecodeBatch *batch,
                          GError **error)
{
  g_return_val_if_fail (batch->n_rows > 0 && batch->n_rows <= batch->model_rows, FALSE);
  g_return_val_if_fail (heads[batch->options[0]->head], FALSE);

  const GdlModelShape model = describe_batch (decoder, batch);

  decoder->head = heads[batch->options[0]->head];
  decoder->n_labels = model.n_labels;
  decoder->labels = model.labels;
  decoder->traits = (GdlTraits){0};
  decoder->n_rows = 0;
  decoder->workspace.stream = stream;
  decoder->workspace.yield =
      (GdlYield){.width = model.width, .height = model.height, .units = GDL_BOX_UNITS_PIXELS};
  if (!gdl_workspace_reserve_rows (&decoder->workspace, batch->n_rows, error) ||
      !decoder->head->launch (&decoder->workspace, &model, batch, error))
    return FALSE;
  decoder->n_rows = batch->n_rows;
  return TRUE;
}

/* Models that name each box's class do not declare how many classes they have. */
static gboolean
check_class (gint class_index, guint n_labels, GdlLabelsSource labels, GError **error)
{
  if (class_index == GDL_NOT_A_CLASS)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "The model's output is not laid out as its shape suggests: a box's class is "
        "not a whole number from 0 up, or its scores are not those of one class. Set labels, whose "
        "number "
        "tells the layout, or postprocess to the model's kind, or to none for the raw tensors.");
  if (n_labels > 0 && (guint)class_index >= n_labels)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The model found class %d, counted from 0, but there are only %u labels. Set "
                     "labels to this model's file, with one line for each class.",
                     class_index, n_labels) ||
           gdl_labels_explain (labels, error);
  return TRUE;
}

/* The best box decides, so that a lower threshold changes nothing. */
static gboolean
is_normalized (const GdlResults *results, GdlBoxUnits units)
{
  const GdlFinding *best = &results->findings[0];

  if (units != GDL_BOX_UNITS_AUTO)
    return units == GDL_BOX_UNITS_NORMALIZED;
  return MAX (best->right, best->bottom) <= LARGEST_NORMALIZED &&
         MIN (best->left, best->top) >= -LARGEST_NORMALIZED;
}

/* Overlaps are the same in any units, so this can wait until they are suppressed. */
static gboolean
scale_to_pixels (GdlResults *results, const GdlYield *yield, GError **error)
{
  if (results->count == 0 || !is_normalized (results, yield->units))
    return TRUE;
  if (yield->width == 0 || yield->height == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The model's boxes run from 0 to 1, and its input is no picture that could "
                     "give their size. Set postprocess=none for the raw tensors.");
  for (GdlFinding *box = results->findings; box < results->findings + results->count; box++) {
    box->left *= (gfloat)yield->width;
    box->right *= (gfloat)yield->width;
    box->top *= (gfloat)yield->height;
    box->bottom *= (gfloat)yield->height;
  }
  return TRUE;
}

static gboolean
are_all_in_the_corner (const GdlResults *results, const GdlYield *yield)
{
  for (const GdlFinding *box = results->findings; box < results->findings + results->count; box++)
    if (MAX (box->right, box->bottom) > LARGEST_UNDECODED)
      return FALSE;
  return MIN (yield->width, yield->height) >= 20 * LARGEST_UNDECODED;
}

static gboolean
collect_class_map (const GdlPostprocessor *decoder, guint row, GdlResults *results, GError **error)
{
  const GdlYield *yield = &decoder->workspace.yield;
  const gsize size = (gsize)yield->map_stride * yield->map_height;

  if (results->remark == GDL_REMARK_NOT_AN_ID)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The model's class map has an id that is not a whole number from 0 to %u. Set "
                     "labels to this model's file, or postprocess=none for the raw tensors.",
                     MIN (decoder->n_labels - 1, G_MAXUINT8)) ||
           gdl_labels_explain (decoder->labels, error);
  results->class_map = (GdlGrid){
      .cells = g_memdup2 ((const guint8 *)decoder->workspace.details.data + row * size, size),
      .width = yield->map_width,
      .height = yield->map_height,
      .stride = yield->map_stride,
      .box = {0, 0, (gfloat)(yield->width ? yield->width : yield->map_width),
              (gfloat)(yield->height ? yield->height : yield->map_height)},
  };
  return TRUE;
}

GdlResults *
gdl_postprocessor_collect (GdlPostprocessor *decoder, guint row, GError **error)
{
  g_return_val_if_fail (row < decoder->n_rows, NULL);

  const GdlYield *yield = &decoder->workspace.yield;
  g_autoptr (GdlResults) results = gdl_results_new (
      (const GdlRow *)decoder->workspace.rows.data + row, decoder->head->finds_boxes);

  for (guint i = 0; i < results->count; i++)
    if (!check_class (results->findings[i].class_index, decoder->n_labels, decoder->labels, error))
      return NULL;
  if (!scale_to_pixels (results, yield, error) ||
      (yield->map_width > 0 && !collect_class_map (decoder, row, results, error)))
    return NULL;
  if (yield->has_masks || yield->n_keypoints > 0)
    gdl_details_collect (&decoder->workspace, row, results);
  if (!results->are_boxes)
    results->traits = decoder->traits;
  results->assumption = yield->assumption;
  if (decoder->head == &gdl_head_yolo && are_all_in_the_corner (results, yield))
    results->assumption =
        "All of a frame's boxes lie in the first few pixels of the model's input. If it is YOLOX, "
        "set postprocess=yolox; if its boxes run from 0 to 1, export it with boxes in pixels.";
  return g_steal_pointer (&results);
}
