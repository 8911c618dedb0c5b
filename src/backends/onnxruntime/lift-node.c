/* Following the batch of an ONNX model through one node, with a rule for each kind of operator.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "lift.h"

#include <string.h>

/* A node that reads the batch. */
typedef struct {
  const GdlOnnxLift *lift;
  GdlOnnx *model;
  GdlOnnxNode *node;
  gsize index;            /* of its first input that has the batch */
  const GdlOnnxShape *in; /* of that input */
  GdlOnnxBatchAxis from;  /* in that input */
  const GdlOnnxShape *out;
  GdlOnnxBatchAxis to; /* in its outputs; as @from until a rule says otherwise */
} Step;

static gint
wrap_axis (gint64 axis, gint ndim)
{
  return (gint)((axis % ndim + ndim) % ndim);
}

static gint
get_axis (const Step *step, gint64 otherwise)
{
  return wrap_axis (gdl_onnx_get_int (step->node, "axis", otherwise), step->in->ndim);
}

/* The place of @axis among @axes, or -1. */
static gint
find_axis (const GdlOnnxInts *axes, gint axis, gint ndim)
{
  for (gsize i = 0; i < axes->count; i++)
    if (wrap_axis (axes->values[i], ndim) == axis)
      return (gint)i;
  return -1;
}

static gboolean
is_only_batch_input (const Step *step, gsize index)
{
  for (gsize i = step->index + 1; i < step->node->n_input; i++)
    if (g_hash_table_contains (step->lift->places, step->node->input[i]))
      return FALSE;
  return step->index == index;
}

/* Gives an input that is the same for every frame as many rows as there are frames. */
static gboolean
repeat_input (const Step *step, gsize index, const GdlOnnxShape *shape, GdlOnnxBatchAxis place)
{
  const GdlOnnxLift *lift = step->lift;
  const GdlOnnxTensor *constant = gdl_onnx_constant (lift->model, step->node->input[index]);
  const gsize count = gdl_onnx_count_elements (shape);
  const GdlOnnxNode *repeated;

  if (count == 0 ||
      (constant && (constant->raw_data.len != count * gdl_onnx_type_size (shape->type) ||
                    !gdl_onnx_rows_are_equal (constant->raw_data.data, shape, place, lift->rows))))
    return FALSE;
  repeated =
      gdl_onnx_repeat_for_batch (lift->model, step->node->input[index], shape, place, lift->rows);
  if (repeated)
    step->node->input[index] = repeated->output[0];
  return repeated != NULL;
}

/* Makes the input at @index fit the batch of the output, counting axes from the last. */
static gboolean
align_input (const Step *step, gsize index, gboolean broadcasts)
{
  const gchar *name = gdl_onnx_input (step->node, index);
  const GdlOnnxShape *shape = g_hash_table_lookup (step->lift->shapes, name);
  const GdlOnnxBatchAxis *found = g_hash_table_lookup (step->lift->places, name);
  GdlOnnxBatchAxis place = step->to;

  if (!shape)
    return broadcasts;
  place.axis += shape->ndim - step->out->ndim;
  if (!found && broadcasts && (place.axis < 0 || shape->dims[place.axis] == 1))
    return TRUE;
  if (place.axis < 0 || shape->dims[place.axis] != step->out->dims[step->to.axis])
    return FALSE;
  return found ? found->axis == place.axis && found->inner == place.inner
               : repeat_input (step, index, shape, place);
}

static gboolean
align_inputs (Step *step, gboolean broadcasts)
{
  step->to.axis += step->out->ndim - step->in->ndim;
  for (gsize i = 0; i < step->node->n_input; i++)
    if (step->to.axis < 0 || !align_input (step, i, broadcasts))
      return FALSE;
  return TRUE;
}

static gboolean
lift_broadcast (Step *step)
{
  return align_inputs (step, TRUE);
}

static gboolean
lift_joined (Step *step)
{
  return get_axis (step, 0) != step->from.axis && align_inputs (step, FALSE);
}

static gboolean
lift_grid_sample (Step *step)
{
  return step->from.axis == 0 && align_inputs (step, FALSE);
}

static gboolean
lift_matmul (Step *step)
{
  const gint from_last = step->in->ndim - step->from.axis;

  if (from_last > 2)
    return step->out->ndim >= step->in->ndim && align_inputs (step, TRUE);
  /* The rows of the first matrix stay apart, and so do the columns of the second. */
  step->to.axis = step->out->ndim - from_last;
  return step->in->ndim >= 2 && step->out->ndim >= step->in->ndim &&
         is_only_batch_input (step, from_last == 2 ? 0 : 1);
}

static gboolean
lift_gemm (Step *step)
{
  step->to.axis = 0;
  return step->index == 0 && step->from.axis == gdl_onnx_get_int (step->node, "transA", 0) &&
         !g_hash_table_contains (step->lift->places, gdl_onnx_input (step->node, 1)) &&
         align_input (step, 2, TRUE);
}

/* A batch of 1 between two axes could belong to either. Exporters give it an axis of its own where
 * there is one, or else put it before heads or windows, but not into the features at the end. */
static gboolean
lift_reshape (Step *step)
{
  const GdlOnnxShape *in = step->in, *out = step->out;
  const gint64 stride = step->from.inner * gdl_onnx_shape_span (in, step->from.axis + 1, in->ndim);
  gint chosen = -1;

  for (gint axis = 0; axis < out->ndim; axis++) {
    const gint64 after = gdl_onnx_shape_span (out, axis + 1, out->ndim);

    if (stride % after != 0 || out->dims[axis] * after % (stride * step->lift->rows) != 0)
      continue;
    if (chosen < 0 || (out->dims[chosen] != 1 && (out->dims[axis] == 1 || axis < out->ndim - 1)))
      chosen = axis;
  }
  if (chosen < 0 || !is_only_batch_input (step, 0))
    return FALSE;
  step->to = (GdlOnnxBatchAxis){chosen, stride / gdl_onnx_shape_span (out, chosen + 1, out->ndim)};
  gdl_onnx_reshape_any_batch (step->model, step->node, out, chosen);
  return TRUE;
}

static void
drop_axes (Step *step, const GdlOnnxInts *axes)
{
  for (gsize i = 0; i < axes->count; i++)
    step->to.axis -= wrap_axis (axes->values[i], step->in->ndim) < step->from.axis;
}

static gboolean
lift_squeeze (Step *step)
{
  const GdlOnnxInts axes = gdl_onnx_get_ints (step->model, step->node, "axes", 1);

  if (axes.count == 0 || find_axis (&axes, step->from.axis, step->in->ndim) >= 0)
    return lift_reshape (step);
  drop_axes (step, &axes);
  return TRUE;
}

static gboolean
lift_unsqueeze (Step *step)
{
  const GdlOnnxInts axes = gdl_onnx_get_ints (step->model, step->node, "axes", 1);
  const GPtrArray *readers = gdl_onnx_consumers (step->model, step->node->output[0]);

  /* The new axis may be the one that the batch has lost, unless tensors are stacked on it. */
  if (step->in->dims[step->from.axis] != step->lift->rows &&
      !(readers->len > 0 && gdl_onnx_is (readers->pdata[0], "Concat")))
    return lift_reshape (step);
  for (gint axis = 0; axis <= step->to.axis && axis < step->out->ndim; axis++)
    step->to.axis += find_axis (&axes, axis, step->out->ndim) >= 0;
  return axes.count > 0;
}

static gboolean
lift_transpose (Step *step)
{
  const GdlOnnxInts order = gdl_onnx_get_ints (step->model, step->node, "perm", 1);

  step->to.axis = order.count > 0 ? find_axis (&order, step->from.axis, step->in->ndim)
                                  : step->in->ndim - 1 - step->from.axis;
  return TRUE;
}

static gboolean
lift_reduction (Step *step)
{
  const GdlOnnxInts axes = gdl_onnx_is (step->node, "ArgMax ArgMin")
                               ? (GdlOnnxInts){1, {get_axis (step, 0)}}
                               : gdl_onnx_get_ints (step->model, step->node, "axes", 1);

  if (step->out->ndim < step->in->ndim)
    drop_axes (step, &axes);
  return axes.count > 0 && find_axis (&axes, step->from.axis, step->in->ndim) < 0;
}

/* As x[frame, index] is exported: the frames are flattened, and the only one adds no offset. */
static gboolean
lift_gather_by_frame (Step *step, const GdlOnnxBatchAxis *place)
{
  const GdlOnnxShape *indices = g_hash_table_lookup (step->lift->shapes, step->node->input[1]);

  if (step->lift->rows != 1 || step->model->opset < 11 || step->from.axis != 0 ||
      step->from.inner != step->in->dims[0] || place->axis != 0 || place->inner != indices->dims[0])
    return FALSE;
  step->to = *place;
  gdl_onnx_gather_any_batch (step->model, step->node, step->in, indices, step->out);
  return TRUE;
}

static gboolean
lift_gather (Step *step)
{
  const gint64 stated = gdl_onnx_get_int (step->node, "axis", 0);
  const gint added = step->out->ndim - step->in->ndim;
  const GdlOnnxBatchAxis *in_indices =
      g_hash_table_lookup (step->lift->places, gdl_onnx_input (step->node, 1));
  gint axis;

  if (step->index == 1) {
    step->to.axis += (gint)(stated < 0 ? stated + added + 1 : stated);
    return TRUE;
  }
  axis = get_axis (step, 0);
  if (in_indices)
    return axis == 0 && lift_gather_by_frame (step, in_indices);
  if (axis == step->from.axis)
    return step->in->dims[axis] == 1 && added == -1 && lift_reshape (step);
  if (axis < step->from.axis)
    step->to.axis += added;
  return TRUE;
}

static gboolean
lift_slice (Step *step)
{
  const GdlOnnxInts axes = gdl_onnx_get_ints (step->model, step->node, "axes", 3),
                    steps = gdl_onnx_get_ints (step->model, step->node, "steps", 4);
  const GdlOnnxTensor *listed = gdl_onnx_constant (step->model, gdl_onnx_input (step->node, 2));
  const gint at =
      axes.count > 0 ? find_axis (&axes, step->from.axis, step->in->ndim) : step->from.axis;
  GdlOnnxInts ends = gdl_onnx_get_ints (step->model, step->node, "ends", 2);

  if (ends.count == 0 || !is_only_batch_input (step, 0))
    return FALSE;
  if (at < 0 || (gsize)at >= ends.count)
    return TRUE;
  if (gdl_onnx_get_ints (step->model, step->node, "starts", 1).values[at] != 0 ||
      (steps.count > 0 && steps.values[at] != 1))
    return FALSE;
  ends.values[at] = G_MAXINT64;
  if (!listed)
    gdl_onnx_attribute (step->node, "ends")->ints[at] = G_MAXINT64;
  else if (listed->data_type == GDL_ONNX_TYPE (INT64))
    step->node->input[2] = gdl_onnx_add_ints (step->model, ends.values, ends.count);
  return !listed || listed->data_type == GDL_ONNX_TYPE (INT64);
}

static gboolean
lift_expand (Step *step)
{
  step->to.axis += step->out->ndim - step->in->ndim;
  if (step->to.axis < 0 || !is_only_batch_input (step, 0))
    return FALSE;
  gdl_onnx_expand_any_batch (step->model, step->node, step->out, step->to.axis);
  return TRUE;
}

static gboolean
lift_resize (Step *step)
{
  const GdlOnnxShape *sizes =
      g_hash_table_lookup (step->lift->shapes, gdl_onnx_input (step->node, 3));
  const GdlOnnxInts axes = gdl_onnx_get_ints (step->model, step->node, "axes", G_MAXSIZE);

  if (!is_only_batch_input (step, 0))
    return FALSE;
  if (!sizes || sizes->dims[0] == 0 ||
      (axes.count > 0 && find_axis (&axes, step->from.axis, step->in->ndim) < 0))
    return TRUE;
  return gdl_onnx_resize_any_batch (step->model, step->node, step->in, step->out);
}

static gboolean
lift_softmax (Step *step)
{
  /* Before operator set 13, it works on all the axes from its own to the last. */
  return step->model->opset < 13 ? get_axis (step, 1) > step->from.axis
                                 : get_axis (step, -1) != step->from.axis;
}

static gboolean
lift_layer_normalization (Step *step)
{
  return get_axis (step, -1) > step->from.axis && align_inputs (step, TRUE);
}

static gboolean
lift_along_axis (Step *step)
{
  const gint64 otherwise = gdl_onnx_is (step->node, "Split") ? 0 : -1;
  const GdlOnnxInts axis = gdl_onnx_is (step->node, "CumSum")
                               ? gdl_onnx_get_ints (step->model, step->node, "axis", 1)
                               : (GdlOnnxInts){1, {get_axis (step, otherwise)}};

  return axis.count == 1 && find_axis (&axis, step->from.axis, step->in->ndim) < 0 &&
         is_only_batch_input (step, 0);
}

static gboolean
lift_batch_first (Step *step)
{
  return step->from.axis == 0 && is_only_batch_input (step, 0);
}

/* The batch keeps its letter. Operands that have that letter must have the batch. */
static gboolean
lift_einsum (Step *step)
{
  const GdlOnnxAttribute *equation = gdl_onnx_attribute (step->node, "equation");
  g_autofree gchar *text = equation ? g_strndup ((gchar *)equation->s.data, equation->s.len) : NULL;
  g_auto (GStrv) terms = text ? g_regex_split_simple (" *(?:,|->) *", text, 0, 0) : NULL;
  const gsize count = step->node->n_input;
  const gchar *found;
  gchar letter;

  if (!terms || strchr (text, '.') || g_strv_length (terms) != count + 1 ||
      strlen (terms[step->index]) != (gsize)step->in->ndim)
    return FALSE;
  letter = terms[step->index][step->from.axis];
  for (gsize i = 0; i < count; i++) {
    const GdlOnnxBatchAxis *place = g_hash_table_lookup (step->lift->places, step->node->input[i]);
    const GdlOnnxShape *shape = g_hash_table_lookup (step->lift->shapes, step->node->input[i]);
    const gchar *at = strchr (terms[i], letter);
    const GdlOnnxBatchAxis wanted = {at ? (gint)(at - terms[i]) : -1, step->from.inner};

    if (place ? place->axis != wanted.axis || place->inner != wanted.inner
              : at && !(shape && wanted.axis < shape->ndim &&
                        shape->dims[wanted.axis] == step->in->dims[step->from.axis] &&
                        repeat_input (step, i, shape, wanted)))
      return FALSE;
  }
  found = strchr (terms[count], letter);
  step->to.axis = found ? (gint)(found - terms[count]) : -1;
  return TRUE;
}

/* The batch is the last axis but one in the sequences and the states alike. Only the output
 * sequence is followed. */
static gboolean
lift_recurrent (Step *step)
{
  enum {
    LENGTHS = 4,
    HIDDEN_STATE,
    CELL_STATE
  };

  if (step->index != 0 || step->from.axis != 1 || gdl_onnx_get_int (step->node, "layout", 0) != 0 ||
      *gdl_onnx_input (step->node, LENGTHS) || step->out->ndim != 4)
    return FALSE;
  step->to.axis = 2;
  for (gsize i = 1; i < step->node->n_output; i++)
    if (gdl_onnx_is_read (step->model, step->node->output[i]))
      return FALSE;
  for (gsize i = HIDDEN_STATE; i <= CELL_STATE; i++)
    if (*gdl_onnx_input (step->node, i) && !align_input (step, i, FALSE))
      return FALSE;
  return TRUE;
}

/* Any other operator is taken to leave the batch where it is. */
static gboolean
lift_other (Step *step)
{
  if (step->out->ndim != step->in->ndim)
    return FALSE;
  for (gsize i = 0; i < step->node->n_input; i++)
    if (g_hash_table_contains (step->lift->places, step->node->input[i]) &&
        !align_input (step, i, FALSE))
      return FALSE;
  return TRUE;
}

static gboolean
apply_rule (Step *step)
{
  static const struct {
    gboolean (*apply) (Step *step); /* NULL where the batch cannot be followed */
    const gchar *operators;
  } rules[] = {
      {lift_broadcast,
       "Add Sub Mul Div Pow Mod Max Min Sum Mean Where PRelu And Or Xor Equal Less "
       "Greater LessOrEqual GreaterOrEqual BitShift BitwiseAnd BitwiseOr BitwiseXor"},
      {lift_batch_first,
       "Conv ConvTranspose ConvInteger QLinearConv MaxPool AveragePool LpPool LRN "
       "GlobalAveragePool GlobalMaxPool BatchNormalization GroupNormalization "
       "InstanceNormalization DepthToSpace SpaceToDepth"},
      {lift_reduction, "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 "
                       "ReduceSumSquare ReduceLogSum ReduceLogSumExp ArgMax ArgMin"},
      {lift_joined, "Concat GatherElements ScatterElements"},
      {lift_grid_sample, "GridSample"},
      {lift_matmul, "MatMul MatMulInteger"},
      {lift_gemm, "Gemm"},
      {lift_reshape, "Reshape Flatten"},
      {lift_squeeze, "Squeeze"},
      {lift_unsqueeze, "Unsqueeze"},
      {lift_transpose, "Transpose"},
      {lift_gather, "Gather"},
      {lift_slice, "Slice"},
      {lift_expand, "Expand"},
      {lift_resize, "Resize"},
      {lift_softmax, "Softmax LogSoftmax Hardmax"},
      {lift_layer_normalization, "LayerNormalization RMSNormalization"},
      {lift_along_axis, "Split TopK CumSum LpNormalization"},
      {lift_einsum, "Einsum"},
      {lift_recurrent, "LSTM GRU RNN"},
      {NULL, "GatherND ScatterND RoiAlign MeanVarianceNormalization"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (rules); i++)
    if (gdl_onnx_is (step->node, rules[i].operators))
      return rules[i].apply && rules[i].apply (step);
  return lift_other (step);
}

static gboolean
note_outputs (const Step *step)
{
  const GdlOnnxLift *lift = step->lift;

  for (gsize i = 0; i < step->node->n_output; i++) {
    gchar *name = step->node->output[i];
    const GdlOnnxShape *shape = g_hash_table_lookup (lift->shapes, name);

    if (!gdl_onnx_is_read (lift->model, name))
      continue;
    if (!shape || step->to.axis < 0 || step->to.axis >= shape->ndim ||
        (shape->dims[step->to.axis] != step->in->dims[step->from.axis] &&
         !gdl_onnx_is (step->node, "Reshape")))
      return FALSE;
    g_hash_table_insert (lift->places, name, g_memdup2 (&step->to, sizeof step->to));
  }
  return TRUE;
}

gboolean
gdl_onnx_lift_node (const GdlOnnxLift *lift, GdlOnnxNode *node, GError **error)
{
  Step step = {.lift = lift, .model = lift->model, .node = node};
  const GdlOnnxBatchAxis *place = NULL;

  while (step.index < node->n_input &&
         !(place = g_hash_table_lookup (lift->places, node->input[step.index])))
    step.index++;
  if (!place)
    return TRUE;
  step.from = step.to = *place;
  step.in = g_hash_table_lookup (lift->shapes, node->input[step.index]);
  step.out = g_hash_table_lookup (lift->shapes, node->output[0]);
  if (step.in && gdl_onnx_count_elements (step.in) > 0 && step.out &&
      gdl_onnx_count_elements (step.out) > 0 && apply_rule (&step) && note_outputs (&step))
    return TRUE;
  return GDL_ONNX_FAIL (lift->model, error, "The %s that gives \"%s\" ties the batch to %d.",
                        node->op_type, node->output[0], (gint)lift->rows);
}
