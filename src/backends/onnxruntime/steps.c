/* Which steps of a float32 model can run in float16.
 *
 * Convolutions and matrix products do, up to the last learnt layer. Any other step follows its
 * inputs, so that casts are rare: it runs in float16 if they all arrive so and nothing forbids it.
 * After the last learnt layer only steps that move values stay in float16, which rounds nothing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "steps.h"

#include <math.h>
#include <string.h>

#define SMALLEST_NORMAL 6.103515625e-5 /* of float16 */

/* With moves, pools and layers, the operators that have a float16 CUDA kernel and are safe in it.
 * Sums, powers and roots are left out on purpose. */
#define GROWING "Add BatchNormalization InstanceNormalization LayerNormalization Mul Sub Sum"
#define SHRINKING "Abs Div Elu Gelu HardSwish LeakyRelu Max Min Mish Neg PRelu Relu Selu Softplus"
#define BOUNDED "Clip Erf HardSigmoid Sigmoid Softmax Softsign Tanh"

GdlOnnxFacts *
gdl_onnx_facts (const GdlOnnxSteps *steps, const gchar *name)
{
  GdlOnnxFacts *facts = g_hash_table_lookup (steps->facts, name);

  if (!facts)
    g_hash_table_insert (steps->facts, g_strdup (name), facts = g_new0 (GdlOnnxFacts, 1));
  return facts;
}

gboolean
gdl_onnx_runs_in_half (const GdlOnnxSteps *steps, const GdlOnnxNode *node)
{
  return gdl_onnx_facts (steps, node->output[0])->is_half;
}

gboolean
gdl_onnx_is_operand (const GdlOnnxNode *node, gsize index)
{
  if (!*gdl_onnx_input (node, index))
    return FALSE;
  if (gdl_onnx_is (node, "Where"))
    return index > 0;
  if (gdl_onnx_is (node, "Pad"))
    return index == 0 || index == 2;
  return index == 0 || gdl_onnx_is (node, "Concat") ||
         !gdl_onnx_is (node, GDL_ONNX_MOVES " " GDL_ONNX_POOLS);
}

/* The bits of floats without their signs are in the order of their magnitudes. */
static gdouble
largest_magnitude (const GdlOnnxTensor *tensor)
{
  const gint32 *bits = (gconstpointer)tensor->raw_data.data;
  const gsize count = tensor->raw_data.len / sizeof *bits;
  gint32 most = 0;
  gfloat value;

#pragma omp simd reduction(max : most)
  for (gsize i = 0; i < count; i++)
    most = MAX (most, bits[i] & G_MAXINT32);
  memcpy (&value, &most, sizeof value);
  return isnan (value) ? INFINITY : value;
}

static gint
result_type (const GdlOnnxSteps *steps, const GdlOnnxNode *node, gsize index)
{
  const GdlOnnxAttribute *value = gdl_onnx_attribute (node, "value");

  if (!gdl_onnx_is (node, node->op_type))
    return 0;
  if (gdl_onnx_is (node, "ArgMax ArgMin Shape Size") ||
      (index == 1 && gdl_onnx_is (node, "MaxPool TopK")))
    return GDL_ONNX_TYPE (INT64);
  if (gdl_onnx_is (node, "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual") ||
      (index == 1 && gdl_onnx_is (node, "Dropout")))
    return GDL_ONNX_TYPE (BOOL);
  if (gdl_onnx_is (node, "Cast"))
    return (gint)gdl_onnx_get_int (node, "to", 0);
  if (gdl_onnx_is (node, "ConstantOfShape"))
    return value && value->t ? value->t->data_type : GDL_ONNX_TYPE (FLOAT);
  index = gdl_onnx_is (node, "OneHot") ? 2 : gdl_onnx_is (node, "CastLike Where") ? 1 : 0;
  /* The weights tell what an operator of another domain has left unknown. */
  if (gdl_onnx_is (node, "Conv ConvTranspose Gemm"))
    index = 1;
  return (gint)gdl_onnx_get_int (node, "dtype",
                                 gdl_onnx_facts (steps, gdl_onnx_input (node, index))->type);
}

static void
find_types (const GdlOnnxSteps *steps)
{
  const Onnx__GraphProto *graph = steps->model->graph;

  for (gsize i = 0; i < graph->n_input; i++) {
    const Onnx__TypeProto__Tensor *type = gdl_onnx_tensor_type (graph->input[i]);
    GdlOnnxFacts *facts = gdl_onnx_facts (steps, graph->input[i]->name);

    facts->varies = TRUE;
    facts->type = type ? type->elem_type : 0;
  }
  for (gsize i = 0; i < graph->n_initializer; i++) {
    GdlOnnxFacts *facts = gdl_onnx_facts (steps, graph->initializer[i]->name);

    facts->type = graph->initializer[i]->data_type;
    if (facts->type == GDL_ONNX_TYPE (FLOAT))
      facts->magnitude = largest_magnitude (graph->initializer[i]);
  }
  for (gsize i = 0; i < graph->n_node; i++) {
    const GdlOnnxNode *node = graph->node[i];
    gboolean varies = FALSE;

    for (gsize j = 0; j < node->n_input && !gdl_onnx_is (node, "Shape Size"); j++)
      varies |= gdl_onnx_facts (steps, node->input[j])->varies;
    for (gsize j = 0; j < node->n_output; j++) {
      GdlOnnxFacts *facts = gdl_onnx_facts (steps, node->output[j]);

      facts->type = result_type (steps, node, j);
      facts->varies = varies && *node->output[j];
      /* A mask is often a constant that has been spread out. */
      for (gsize k = 0; !varies && gdl_onnx_is (node, GDL_ONNX_MOVES) && k < node->n_input; k++)
        facts->magnitude =
            MAX (facts->magnitude, gdl_onnx_facts (steps, node->input[k])->magnitude);
    }
  }
}

static gboolean
is_vector (const GdlOnnxTensor *tensor)
{
  guint n_axes = 0;

  for (gsize i = 0; i < tensor->n_dims; i++)
    n_axes += tensor->dims[i] > 1;
  return n_axes == 1;
}

gboolean
gdl_onnx_is_expectation (const GdlOnnx *model, const GdlOnnxNode *node)
{
  const GdlOnnxTensor *weights = gdl_onnx_constant (model, gdl_onnx_input (node, 1));
  const GdlOnnxNode *source = gdl_onnx_producer (model, gdl_onnx_input (node, 0));

  if (!gdl_onnx_is (node, GDL_ONNX_LAYERS) || !weights || !is_vector (weights))
    return FALSE;
  /* The limit is for a file whose nodes form a ring. */
  for (guint i = 0; i < 8 && gdl_onnx_is (source, GDL_ONNX_MOVES); i++)
    source = gdl_onnx_producer (model, gdl_onnx_input (source, 0));
  return gdl_onnx_is (source, "Softmax");
}

static gboolean
is_learnt (const GdlOnnxSteps *steps, const GdlOnnxNode *node)
{
  return gdl_onnx_is (node, GDL_ONNX_LAYERS) &&
         gdl_onnx_facts (steps, gdl_onnx_input (node, 0))->varies !=
             gdl_onnx_facts (steps, gdl_onnx_input (node, 1))->varies &&
         !gdl_onnx_is_expectation (steps->model, node);
}

/* The runtime folds these into the layer before them, if they have its type. */
static gboolean
completes_layer (const GdlOnnxSteps *steps, const GdlOnnxNode *node)
{
  const GdlOnnxNode *source = gdl_onnx_producer (steps->model, gdl_onnx_input (node, 0));

  return gdl_onnx_is (node, "BatchNormalization") && source && is_learnt (steps, source);
}

static void
find_inner_tensors (const GdlOnnxSteps *steps)
{
  const Onnx__GraphProto *graph = steps->model->graph;

  for (gsize i = graph->n_node; i-- > 0;) {
    const GdlOnnxNode *node = graph->node[i];
    gboolean is_inner = is_learnt (steps, node) || completes_layer (steps, node);

    for (gsize j = 0; j < node->n_output; j++)
      is_inner |= gdl_onnx_facts (steps, node->output[j])->is_inner;
    gdl_onnx_facts (steps, node->output[0])->is_inner = is_inner;
    for (gsize j = 0; is_inner && j < node->n_input; j++) {
      GdlOnnxFacts *input = gdl_onnx_facts (steps, node->input[j]);

      input->is_inner = input->varies && gdl_onnx_facts (steps, node->output[0])->varies;
    }
  }
}

static gboolean
has_half_kernel (const GdlOnnxSteps *steps, const GdlOnnxNode *node)
{
  if (gdl_onnx_is (node, "Clip"))
    return steps->model->opset >= 12;
  if (gdl_onnx_is (node, "Div"))
    return !gdl_onnx_facts (steps, gdl_onnx_input (node, 1))->varies;
  /* A second result of these has a type of its own. */
  if (gdl_onnx_is (node, GROWING) && node->n_output > 1)
    return FALSE;
  return gdl_onnx_is (node, GDL_ONNX_MOVES " " GDL_ONNX_POOLS " " GDL_ONNX_LAYERS " " GROWING
                                           " " SHRINKING " " BOUNDED);
}

/* A bias that small changes nothing, whereas an epsilon, a factor or a divisor does. */
static gboolean
would_flush (const GdlOnnxSteps *steps, const GdlOnnxNode *node, gsize index)
{
  const GdlOnnxTensor *constant = gdl_onnx_constant (steps->model, node->input[index]);
  const gdouble magnitude = gdl_onnx_facts (steps, node->input[index])->magnitude;

  if (magnitude == 0 || magnitude >= SMALLEST_NORMAL)
    return FALSE;
  if (gdl_onnx_is (node, "Add Concat Sub"))
    return constant && gdl_onnx_count (constant) == 1;
  if (gdl_onnx_is (node, "BatchNormalization"))
    return index == 1 || index == 4;
  return index < 2;
}

static gboolean
can_grow (const GdlOnnxSteps *steps, const GdlOnnxNode *node)
{
  for (gsize i = 0; gdl_onnx_is (node, "Mul") && i < node->n_input; i++)
    if (gdl_onnx_is (gdl_onnx_producer (steps->model, node->input[i]), "HardSigmoid Sigmoid"))
      return FALSE;
  if (gdl_onnx_is (node, "Div Mul")) {
    const GdlOnnxTensor *factor = gdl_onnx_constant (steps->model, gdl_onnx_input (node, 1));
    const gdouble size = gdl_onnx_facts (steps, gdl_onnx_input (node, 1))->magnitude;

    return !factor || gdl_onnx_count (factor) > 1 ||
           (gdl_onnx_is (node, "Div") ? size < 1 : size > 1);
  }
  return gdl_onnx_is (node, GDL_ONNX_LAYERS " " GROWING);
}

static void
decide (const GdlOnnxSteps *steps, const GdlOnnxNode *node)
{
  const GdlOnnxFacts *first = gdl_onnx_facts (steps, node->output[0]);
  const gboolean is_layer =
      gdl_onnx_is (node, GDL_ONNX_LAYERS) && !gdl_onnx_is_expectation (steps->model, node);
  gboolean is_half = first->varies && first->type == GDL_ONNX_TYPE (FLOAT) &&
                     has_half_kernel (steps, node) &&
                     (first->is_inner || gdl_onnx_is (node, GDL_ONNX_MOVES));
  gboolean reads_large = FALSE, reads_half = FALSE, has_large_constant = FALSE;

  for (gsize i = 0; i < node->n_input; i++) {
    const GdlOnnxFacts *input = gdl_onnx_facts (steps, node->input[i]);

    if (!gdl_onnx_is_operand (node, i))
      continue;
    reads_half |= input->is_half;
    reads_large |= input->is_large;
    has_large_constant |= input->magnitude > GDL_ONNX_FLOAT16_MAX;
    is_half &= input->varies ? is_layer || input->is_half
                             : first->is_inner && !would_flush (steps, node, i);
  }
  is_half &= (is_layer || reads_half) && !reads_large && !has_large_constant;
  for (gsize i = 0; i < node->n_output; i++) {
    GdlOnnxFacts *facts = gdl_onnx_facts (steps, node->output[i]);

    facts->is_large |= facts->varies && !gdl_onnx_is (node, BOUNDED) &&
                       (has_large_constant || (reads_large && !can_grow (steps, node)));
    is_half &= !facts->is_large;
  }
  for (gsize i = 0; i < node->n_output; i++) {
    GdlOnnxFacts *facts = gdl_onnx_facts (steps, node->output[i]);

    facts->is_half = is_half && facts->varies && facts->type == GDL_ONNX_TYPE (FLOAT);
  }
}

GdlOnnxSteps *
gdl_onnx_steps_new (GdlOnnx *model, const gchar *const *large)
{
  GdlOnnxSteps *steps = g_new0 (GdlOnnxSteps, 1);

  steps->model = model;
  steps->facts = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, g_free);
  for (; large && *large; large++)
    gdl_onnx_facts (steps, *large)->is_large = TRUE;
  find_types (steps);
  find_inner_tensors (steps);
  for (gsize i = 0; i < model->graph->n_node; i++)
    decide (steps, model->graph->node[i]);
  return steps;
}

void
gdl_onnx_steps_free (GdlOnnxSteps *steps)
{
  g_hash_table_unref (steps->facts);
  g_free (steps);
}

static gboolean
is_rounded (const GdlOnnxSteps *steps, const gchar *name)
{
  const GPtrArray *readers = gdl_onnx_consumers (steps->model, name);
  const GdlOnnxFacts *facts = gdl_onnx_facts (steps, name);

  if (!facts->varies || facts->is_half || facts->type != GDL_ONNX_TYPE (FLOAT))
    return FALSE;
  for (guint i = 0; i < readers->len; i++)
    if (gdl_onnx_runs_in_half (steps, readers->pdata[i]))
      return TRUE;
  return FALSE;
}

GStrv
gdl_onnx_steps_measured (const GdlOnnxSteps *steps)
{
  const Onnx__GraphProto *graph = steps->model->graph;
  g_autoptr (GStrvBuilder) names = g_strv_builder_new ();

  for (gsize i = 0; i < graph->n_input; i++)
    if (is_rounded (steps, graph->input[i]->name))
      g_strv_builder_add (names, graph->input[i]->name);
  for (gsize i = 0; i < graph->n_node; i++) {
    const GdlOnnxNode *node = graph->node[i];
    const gboolean grows = gdl_onnx_runs_in_half (steps, node) && can_grow (steps, node);

    for (gsize j = 0; j < node->n_output; j++)
      if (grows || is_rounded (steps, node->output[j]))
        g_strv_builder_add (names, node->output[j]);
  }
  return g_strv_builder_end (names);
}
