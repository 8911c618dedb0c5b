/* Making the fixed batch of an ONNX model dynamic.
 *
 * With the shape arithmetic folded, the batch is followed from the input through every node, and
 * the constants that spell out its size are replaced.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "lift.h"

#include "fold.h"

static gboolean
declare_batch (const GdlOnnxLift *lift, GdlOnnxValue *value, GError **error)
{
  const GdlOnnxBatchAxis *place = g_hash_table_lookup (lift->places, value->name);
  const GdlOnnxShape *fixed = g_hash_table_lookup (lift->shapes, value->name);
  GdlOnnxShape shape;

  if (!place || place->axis != 0 || fixed->dims[0] != lift->rows)
    return GDL_ONNX_FAIL (lift->model, error,
                          "The output \"%s\" does not have a row for each frame.", value->name);
  shape = *fixed;
  shape.dims[0] = -1;
  gdl_onnx_declare_shape (lift->model, value, &shape);
  return TRUE;
}

static gboolean
lift_graph (const GdlOnnxLift *lift, GError **error)
{
  const Onnx__GraphProto *graph = lift->model->graph;
  const gsize n_given = graph->n_node;
  const GdlOnnxBatchAxis first = {0, 1};

  if (!g_hash_table_contains (lift->shapes, graph->input[0]->name))
    return GDL_ONNX_FAIL (lift->model, error, "Its input is too large.");
  g_hash_table_insert (lift->places, graph->input[0]->name, g_memdup2 (&first, sizeof first));
  for (gsize i = 0; i < n_given; i++)
    if (!gdl_onnx_lift_node (lift, graph->node[i], error))
      return FALSE;
  for (gsize i = 0; i < graph->n_output; i++)
    if (!declare_batch (lift, graph->output[i], error))
      return FALSE;
  gdl_onnx_tidy (lift->model);
  return declare_batch (lift, graph->input[0], error);
}

gboolean
gdl_onnx_lift_batch (GdlOnnx *model, GError **error)
{
  g_autoptr (GHashTable) places = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
  g_autoptr (GHashTable) shapes = NULL;
  GdlOnnxShape input = {0};

  if (!gdl_onnx_get_input_shape (model, &input, error))
    return FALSE;
  if (input.dims[0] < 0)
    return TRUE;
  for (gint i = 1; i < input.ndim; i++)
    if (input.dims[i] < 0)
      return GDL_ONNX_FAIL (model, error, "Its batch is fixed, but its size is not.");
  shapes = gdl_onnx_fold_for (model, &input, error);
  return shapes && lift_graph (&(GdlOnnxLift){model, input.dims[0], shapes, places}, error);
}
