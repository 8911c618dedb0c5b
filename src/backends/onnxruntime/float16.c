/* Rewriting a float32 model to run in float16, or to report how near it comes to that range.
 *
 * Every name keeps its type. The float16 form of a tensor has a name of its own, and a Cast joins
 * the two where both are needed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "float16.h"

#include "steps.h"

#include <string.h>

#define NOTHING_TO_ROUND "None of its steps can run in float16."

/* To the nearest, with ties to even; @value is within the range. It has no branches, so that it is
 * vectorised on any processor. */
static inline guint16
round_to_half (gfloat value)
{
  union {
    gfloat real;
    gint32 bits;
  } whole = {value}, size, shifted;
  gint32 normal, is_subnormal;

  size.bits = whole.bits & G_MAXINT32;
  /* Adding 0.5 rounds to multiples of 2^-24, which is the step of float16's subnormal values. */
  shifted.real = size.real + 0.5F;
  normal = (size.bits - ((127 - 15) << 23) + 0xfff + ((size.bits >> 13) & 1)) >> 13;
  is_subnormal = -(size.bits < (127 - 14) << 23);
  return (guint16)(((whole.bits >> 16) & 0x8000) | (normal & ~is_subnormal) |
                   ((shifted.bits - (126 << 23)) & is_subnormal));
}

static gchar *
round_constant (GdlOnnx *model, const GdlOnnxTensor *single)
{
  const GdlOnnxTensor *half = gdl_onnx_add_constant (model, NULL, GDL_ONNX_TYPE (FLOAT16),
                                                     single->dims, single->n_dims, NULL);
  const gfloat *from = (gconstpointer)single->raw_data.data;
  guint16 *to = (gpointer)half->raw_data.data;
  const gsize count = gdl_onnx_count (single);

#pragma omp simd
  for (gsize i = 0; i < count; i++)
    to[i] = round_to_half (from[i]);
  return half->name;
}

static gchar *
half_form (const GdlOnnxSteps *steps, const gchar *name)
{
  const GdlOnnxTensor *constant = gdl_onnx_constant (steps->model, name);
  GdlOnnxFacts *facts = gdl_onnx_facts (steps, name);

  if (!facts->half_name)
    facts->half_name = constant && constant->data_type == GDL_ONNX_TYPE (FLOAT)
                           ? round_constant (steps->model, constant)
                           : gdl_onnx_add_cast (steps->model, name, NULL, GDL_ONNX_TYPE (FLOAT16));
  return facts->half_name;
}

static void
rewrite_node (const GdlOnnxSteps *steps, GdlOnnxNode *node)
{
  GdlOnnx *model = steps->model;

  if (gdl_onnx_is (node, "Shape Size") && node->n_input == 1 &&
      gdl_onnx_facts (steps, node->input[0])->is_half)
    node->input[0] = half_form (steps, node->input[0]);
  if (!gdl_onnx_runs_in_half (steps, node))
    return;
  for (gsize i = 0; i < node->n_input; i++)
    if (gdl_onnx_is_operand (node, i))
      node->input[i] = half_form (steps, node->input[i]);
  if (gdl_onnx_is (node, "Cast"))
    gdl_onnx_set_int (model, node, "to", GDL_ONNX_TYPE (FLOAT16));
  for (gsize i = 0; i < node->n_output; i++) {
    gchar *name = node->output[i];

    if (!gdl_onnx_facts (steps, name)->is_half)
      continue;
    node->output[i] = gdl_onnx_new_name (model, name);
    gdl_onnx_facts (steps, name)->half_name = node->output[i];
    gdl_onnx_add_cast (model, node->output[i], name, GDL_ONNX_TYPE (FLOAT));
  }
}

static gchar *
add_reduction (GdlOnnx *model, const gchar *op_type, const gchar *name)
{
  GdlOnnxNode *node = gdl_onnx_add_node (model, op_type, NULL, name, NULL);

  gdl_onnx_set_int (model, node, "keepdims", 0);
  return node->output[0];
}

static void
add_vector_output (GdlOnnx *model, const GPtrArray *scalars)
{
  const gint64 one = 1, length = scalars->len;
  const gchar *shape = gdl_onnx_add_ints (model, &one, 1);
  GdlOnnxNode *vector = gdl_onnx_add_node (model, "Concat", NULL, NULL);

  gdl_onnx_set_int (model, vector, "axis", 0);
  for (guint i = 0; i < scalars->len; i++) {
    const GdlOnnxNode *item =
        gdl_onnx_add_node (model, "Reshape", NULL, scalars->pdata[i], shape, NULL);

    GDL_ONNX_APPEND (model, vector, input, item->output[0]);
  }
  GDL_ONNX_APPEND (
      model, model->graph, output,
      gdl_onnx_new_value (model, vector->output[0], GDL_ONNX_TYPE (FLOAT), &length, 1));
  gdl_onnx_tidy (model);
}

/* Exporters pass on weights that two layers share through Identity nodes. */
static void
bypass_identities (GdlOnnx *model)
{
  for (gsize i = 0; i < model->graph->n_node; i++) {
    GdlOnnxNode *node = model->graph->node[i];

    for (gsize j = 0; j < node->n_input; j++) {
      const GdlOnnxNode *source = gdl_onnx_producer (model, node->input[j]);

      if (gdl_onnx_is (source, "Identity") && gdl_onnx_constant (model, gdl_onnx_input (source, 0)))
        node->input[j] = source->input[0];
    }
  }
  gdl_onnx_tidy (model);
}

static GdlOnnxSteps *
find_steps (GdlOnnx *model, const gchar *const *large)
{
  bypass_identities (model);
  return gdl_onnx_steps_new (model, large);
}

gboolean
gdl_onnx_to_float16 (GdlOnnx *model, const gchar *const *large, GError **error)
{
  g_autoptr (GdlOnnxSteps) steps = find_steps (model, large);
  g_autoptr (GPtrArray) watched = gdl_onnx_watched_tensors (steps);
  const gsize n_nodes = model->graph->n_node;
  gchar *last = NULL;

  for (gsize i = 0; i < n_nodes; i++) {
    GdlOnnxNode *node = model->graph->node[i];

    if (gdl_onnx_runs_in_half (steps, node))
      last = node->output[0];
    rewrite_node (steps, node);
  }
  if (!last)
    return GDL_ONNX_FAIL (model, error, NOTHING_TO_ROUND);
  if (watched->len == 0)
    g_ptr_array_add (watched, last);

  /* The CUDA provider has a fast kernel for sums alone. In float32 they cannot overflow, and with
   * no axes they suit either order of the channels. */
  for (guint i = 0; i < watched->len; i++)
    watched->pdata[i] = add_reduction (model, "ReduceSum", watched->pdata[i]);
  add_vector_output (model, watched);
  return TRUE;
}

gboolean
gdl_onnx_add_peaks (GdlOnnx *model, GError **error)
{
  g_autoptr (GdlOnnxSteps) steps = find_steps (model, NULL);
  g_auto (GStrv) names = gdl_onnx_steps_measured (steps);
  g_autoptr (GPtrArray) peaks = g_ptr_array_new ();

  if (!names[0])
    return GDL_ONNX_FAIL (model, error, NOTHING_TO_ROUND);
  for (GStrv name = names; *name; name++) {
    const GdlOnnxNode *magnitudes = gdl_onnx_add_node (model, "Abs", NULL, *name, NULL);

    g_ptr_array_add (peaks, add_reduction (model, "ReduceMax", magnitudes->output[0]));
  }
  add_vector_output (model, peaks);
  return TRUE;
}

GStrv
gdl_onnx_peak_names (GdlOnnx *model, const guint *places, guint n_places, GError **error)
{
  g_autoptr (GdlOnnxSteps) steps = find_steps (model, NULL);
  g_auto (GStrv) names = gdl_onnx_steps_measured (steps);
  g_autoptr (GStrvBuilder) chosen = g_strv_builder_new ();
  const guint n_names = g_strv_length (names);

  for (guint i = 0; i < n_places; i++) {
    if (places[i] >= n_names) {
      GDL_ONNX_FAIL (model, error, "It has no step %u.", places[i]);
      return NULL;
    }
    g_strv_builder_add (chosen, names[places[i]]);
  }
  return g_strv_builder_end (chosen);
}
