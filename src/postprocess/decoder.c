/* The table of heads, and the checks that come before and after any of them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/head.h"
#include "postprocess/results.h"

static const GdlHeadFuncs *const heads[GDL_HEAD_SEGMENT + 1] = {
    [GDL_HEAD_CLASSIFY] = &gdl_head_classify,
    [GDL_HEAD_YOLO] = &gdl_head_yolo,
    [GDL_HEAD_YOLOX] = &gdl_head_yolox,
};

struct GdlDecoder {
  GdlWorkspace workspace;
  GArray *outputs; /* GdlTensorInfo */

  /* Of the batch that was launched last. */
  const GdlHeadFuncs *head;
  guint n_rows, n_labels;
};

gboolean
gdl_decode_options_share_batch (const GdlDecodeOptions *a, const GdlDecodeOptions *b)
{
  return a->head == b->head && a->n_labels == b->n_labels;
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
                gint width, gint height, GError **error)
{
  const GdlModelShape model = {
      outputs, n_outputs, options->n_labels, 0, MAX (width, 0), MAX (height, 0),
  };

  if (!heads[options->head] || n_outputs == 0)
    return TRUE;
  for (guint i = 0; i < n_outputs; i++)
    if (!is_known (&outputs[i]))
      return TRUE;
  return heads[options->head]->check (&model, options, error);
}

GdlDecoder *
gdl_decoder_new (GdlDevice *device)
{
  GdlDecoder *decoder = g_new0 (GdlDecoder, 1);

  decoder->workspace.device = device;
  decoder->outputs = g_array_new (FALSE, FALSE, sizeof (GdlTensorInfo));
  return decoder;
}

void
gdl_decoder_free (GdlDecoder *decoder)
{
  if (!decoder)
    return;
  gdl_workspace_clear (&decoder->workspace);
  g_array_unref (decoder->outputs);
  g_free (decoder);
}

static GdlModelShape
describe_batch (GdlDecoder *decoder, const GdlDecodeBatch *batch)
{
  g_array_set_size (decoder->outputs, batch->n_outputs);
  for (guint i = 0; i < batch->n_outputs; i++)
    g_array_index (decoder->outputs, GdlTensorInfo, i) = gdl_tensor_info_of (
        batch->outputs[i].name, gst_dlpack_memory_get_tensor (batch->outputs[i].memory));
  return (GdlModelShape){
      .outputs = (const GdlTensorInfo *)decoder->outputs->data,
      .n_outputs = batch->n_outputs,
      .n_labels = batch->options[0]->n_labels,
      .model_rows = batch->model_rows,
      .width = MAX (batch->width, 0),
      .height = MAX (batch->height, 0),
  };
}

gboolean
gdl_decoder_launch (GdlDecoder *decoder, GdlStream stream, const GdlDecodeBatch *batch,
                    GError **error)
{
  g_return_val_if_fail (batch->n_rows > 0 && batch->n_rows <= batch->model_rows, FALSE);
  g_return_val_if_fail (heads[batch->options[0]->head], FALSE);

  const GdlModelShape model = describe_batch (decoder, batch);

  decoder->head = heads[batch->options[0]->head];
  decoder->n_labels = model.n_labels;
  decoder->n_rows = 0;
  decoder->workspace.stream = stream;
  if (!gdl_workspace_reserve_rows (&decoder->workspace, batch->n_rows, error) ||
      !decoder->head->launch (&decoder->workspace, &model, batch, error))
    return FALSE;
  decoder->n_rows = batch->n_rows;
  return TRUE;
}

/* Models that name each box's class do not declare how many classes they have. */
static gboolean
check_class (gint class_index, guint n_labels, GError **error)
{
  if (class_index == GDL_NOT_A_CLASS)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The model's output has the shape of finished boxes, but a box's class is not "
                     "a whole number from 0 up, so its layout is another. Set postprocess to the "
                     "model's kind, or to none for the raw tensors.");
  if (n_labels > 0 && (guint)class_index >= n_labels)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The model found class %d, counted from 0, but there are only %u labels. Set "
                     "labels to this model's file, with one line for each class.",
                     class_index, n_labels);
  return TRUE;
}

GdlResults *
gdl_decoder_collect (GdlDecoder *decoder, guint row, GError **error)
{
  g_return_val_if_fail (row < decoder->n_rows, NULL);

  const GdlRow *found = (const GdlRow *)decoder->workspace.rows.data + row;

  for (guint i = 0; i < found->count; i++)
    if (!check_class (found->findings[i].class_index, decoder->n_labels, error))
      return NULL;
  return gdl_results_new (found, decoder->head->finds_boxes);
}
