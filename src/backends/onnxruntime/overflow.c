/* Where a float16 model must be watched, so that no overflow goes unseen.
 *
 * Most operators pass an Inf or a NaN on, so it is followed through the graph, and looked for only
 * where it could vanish or leaves the model. Bounds on the values rule out many such places.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "steps.h"

#include <math.h>

/* Their results are not all finite unless their inputs were. The CUDA provider's Relu and pools
 * keep a NaN. */
#define PASSING                                                                                  \
  GDL_ONNX_MOVES " " GDL_ONNX_POOLS " " GDL_ONNX_LAYERS " Abs Add BatchNormalization Div Elu "   \
                 "GatherND Gelu HardSwish InstanceNormalization LayerNormalization LeakyRelu "   \
                 "Mish Mul Neg Pow PRelu ReduceL2 ReduceMean ReduceSum Relu Selu Softplus Sqrt " \
                 "Sub Sum"

/* They give an Inf the result that its true value would have had. */
#define SATURATING "Clip Erf HardSigmoid Sigmoid Tanh"

/* These turn -Inf into a number. A layer spreads an Inf over its channels with either sign, so one
 * is left, unless the channels are very few. */
#define ONE_SIDED "Elu GlobalMaxPool MaxPool Relu Selu Softplus"
#define FEWEST_CHANNELS 16

#define LONGEST_CHAIN 6

typedef enum {
  FINITE,  /* unless a watched tensor is not */
  CLIPPED, /* an Inf stands for a large value of its sign */
  SPOILT,  /* an Inf or a NaN may stand for anything */
} State;

typedef struct {
  State state;
  gdouble bound; /* on the magnitude of its finite values */
} Range;

typedef struct {
  const GdlOnnxSteps *steps;
  const GdlOnnx *model;
  GHashTable *ranges;
  GPtrArray *watched;
} Search;

static Range *
range_of (const Search *search, const gchar *name)
{
  Range *range = g_hash_table_lookup (search->ranges, name);

  if (!range) {
    const GdlOnnxFacts *facts = gdl_onnx_facts (search->steps, name);

    range = g_new0 (Range, 1);
    /* The picture's range is a setting of the engine's, and is among the peaks. */
    range->bound = gdl_onnx_constant (search->model, name) ? facts->magnitude
                   : facts->varies                         ? GDL_ONNX_FLOAT16_MAX
                                                           : INFINITY;
    g_hash_table_insert (search->ranges, (gpointer)name, range);
  }
  return range;
}

static gboolean
varies (const Search *search, const gchar *name)
{
  return gdl_onnx_facts (search->steps, name)->varies;
}

static void
watch (const Search *search, const gchar *name)
{
  if (range_of (search, name)->state == FINITE)
    return;
  g_ptr_array_add (search->watched, (gpointer)name);
  range_of (search, name)->state = FINITE;
}

/* A detector's output is mostly scores, which have been watched already. */
static void
watch_output (const Search *search, const gchar *name)
{
  const GdlOnnxNode *node = gdl_onnx_producer (search->model, name);

  if (!gdl_onnx_is (node, "Concat") || gdl_onnx_runs_in_half (search->steps, node)) {
    watch (search, name);
    return;
  }
  for (gsize i = 0; i < node->n_input; i++)
    watch (search, node->input[i]);
}

/* The only input of @node that varies, where @node is among @operators; otherwise NULL. */
static const gchar *
sole_operand (const Search *search, const GdlOnnxNode *node, const gchar *operators)
{
  const gchar *found = NULL;

  for (gsize i = 0; gdl_onnx_is (node, operators) && i < node->n_input; i++) {
    if (!varies (search, node->input[i]))
      continue;
    if (found && !g_str_equal (found, node->input[i]))
      return NULL;
    found = node->input[i];
  }
  return found;
}

/* Whether @name is @origin, or is made from it alone by a few of @operators. */
static gboolean
stems_from (const Search *search, const gchar *name, const gchar *origin, const gchar *operators)
{
  for (guint i = 0; name && origin && i < LONGEST_CHAIN; i++) {
    if (g_str_equal (name, origin))
      return TRUE;
    name = sole_operand (search, gdl_onnx_producer (search->model, name), operators);
  }
  return FALSE;
}

static const GdlOnnxNode *
sole_reader (const Search *search, const GdlOnnxNode *node)
{
  const GPtrArray *readers = gdl_onnx_consumers (search->model, node->output[0]);

  return readers->len == 1 && !gdl_onnx_is_output (search->model, node->output[0])
             ? readers->pdata[0]
             : NULL;
}

/* As in x * sigmoid (x), GELU and their kin, where the other factor passes an Inf on. */
static gboolean
is_gate (const Search *search, const GdlOnnxNode *gate)
{
  const GdlOnnxNode *last = gate, *product = sole_reader (search, gate);
  const gchar *factor, *unscaled;

  for (guint i = 0; i < LONGEST_CHAIN && sole_operand (search, product, "Add Div Mul"); i++) {
    last = product;
    product = sole_reader (search, last);
  }
  if (!gdl_onnx_is (product, "Mul") || product->n_input != 2)
    return FALSE;
  factor = product->input[g_strcmp0 (product->input[0], last->output[0]) == 0 ? 1 : 0];
  unscaled = sole_operand (search, gdl_onnx_producer (search->model, factor), "Mul");
  return stems_from (search, gate->input[0], factor, "Add Div Mul Softplus") ||
         stems_from (search, gate->input[0], unscaled, "Add Div Mul");
}

/* Attention's values come from the same tokens as its scores, and a box's bins from one layer, so
 * an Inf that stands for anything leaves a NaN. */
static gboolean
weighs_values (const Search *search, const GdlOnnxNode *softmax)
{
  const GdlOnnxNode *reader = sole_reader (search, softmax);

  for (guint i = 0; i < LONGEST_CHAIN && gdl_onnx_is (reader, GDL_ONNX_MOVES); i++)
    reader = sole_reader (search, reader);
  return gdl_onnx_is (reader, GDL_ONNX_LAYERS) &&
         (gdl_onnx_is_expectation (search->model, reader) ||
          (varies (search, gdl_onnx_input (reader, 0)) &&
           varies (search, gdl_onnx_input (reader, 1))));
}

static gboolean
follows_narrow_layer (const Search *search, const GdlOnnxNode *node)
{
  const GdlOnnxNode *layer = gdl_onnx_producer (search->model, gdl_onnx_input (node, 0));
  const GdlOnnxTensor *weights;
  gboolean is_first;

  if (gdl_onnx_is (layer, "Add BatchNormalization"))
    layer = gdl_onnx_producer (search->model, gdl_onnx_input (layer, 0));
  if (!gdl_onnx_is (layer, "Conv Gemm MatMul"))
    return FALSE;
  weights = gdl_onnx_constant (search->model, gdl_onnx_input (layer, 1));
  is_first = gdl_onnx_is (layer, "Conv") || gdl_onnx_get_int (layer, "transB", 0);
  return weights && weights->n_dims > 0 &&
         weights->dims[is_first ? 0 : weights->n_dims - 1] < FEWEST_CHANNELS;
}

/* Unlike a layer, or a batch normalisation that is written out, one factor for all channels can
 * give every Inf the same sign. Also with a bias added afterwards. */
static gboolean
follows_scaling (const Search *search, const GdlOnnxNode *node)
{
  const GdlOnnxNode *before = gdl_onnx_producer (search->model, gdl_onnx_input (node, 0));
  const GdlOnnxTensor *factor;

  if (gdl_onnx_is (before, "Add"))
    before = gdl_onnx_producer (search->model, gdl_onnx_input (before, 0));
  if (!gdl_onnx_is (before, "Div Mul"))
    return gdl_onnx_is (before, "Neg Sub");
  factor = gdl_onnx_constant (search->model, gdl_onnx_input (before, 1));
  return factor && gdl_onnx_count (factor) == 1;
}

/* Such as a mask, after which a sum could overflow even float32. */
static gboolean
has_large_constant (const Search *search, const GdlOnnxNode *node)
{
  for (gsize i = 0; i < node->n_input; i++)
    if (gdl_onnx_facts (search->steps, node->input[i])->magnitude > GDL_ONNX_FLOAT16_MAX)
      return TRUE;
  return FALSE;
}

/* The worst state of an input that @node does not hide the effects of. */
static State
tolerance (const Search *search, const GdlOnnxNode *node, gsize index)
{
  if (gdl_onnx_is (node, "Shape Size"))
    return SPOILT;
  if (gdl_onnx_is (node, SATURATING))
    return index == 0 && is_gate (search, node) ? SPOILT : CLIPPED;
  if (gdl_onnx_is (node, "Softmax"))
    return weighs_values (search, node) ? SPOILT : FINITE;
  if (gdl_onnx_facts (search->steps, node->output[0])->type != GDL_ONNX_TYPE (FLOAT) ||
      !gdl_onnx_is (node, PASSING) || !gdl_onnx_is_operand (node, index) ||
      has_large_constant (search, node))
    return FINITE;
  /* A normalisation divides an Inf by an Inf. */
  if (gdl_onnx_is (node, "Div") && index == 1)
    return stems_from (search, node->input[1], node->input[0],
                       "Add Mul Pow ReduceL2 ReduceMean ReduceSum Sqrt")
               ? SPOILT
               : FINITE;
  if (gdl_onnx_is (node, "Pow")) {
    const GdlOnnxTensor *power = gdl_onnx_constant (search->model, gdl_onnx_input (node, 1));
    const gsize size = power ? power->raw_data.len : 0;

    /* The last byte of any type has its sign. */
    return size > 0 && gdl_onnx_count (power) == 1 && power->raw_data.data[size - 1] < 0x80
               ? SPOILT
               : FINITE;
  }
  if (gdl_onnx_is (node, "MaxPool")) {
    const GdlOnnxAttribute *dilations = gdl_onnx_attribute (node, "dilations");

    /* Those get a kernel that drops a NaN. */
    for (gsize i = 0; dilations && i < dilations->n_ints; i++)
      if (dilations->ints[i] > 1)
        return FINITE;
    if (node->n_output > 1)
      return FINITE;
  }
  return gdl_onnx_is (node, ONE_SIDED) &&
                 (follows_narrow_layer (search, node) || follows_scaling (search, node))
             ? CLIPPED
             : SPOILT;
}

static gdouble
input_bound (const Search *search, const GdlOnnxNode *node, gsize index)
{
  return gdl_onnx_is_operand (node, index) ? range_of (search, node->input[index])->bound : 0;
}

static gdouble
clip_bound (const Search *search, const GdlOnnxNode *clip)
{
  const GdlOnnxAttribute *low = gdl_onnx_attribute (clip, "min");
  const GdlOnnxAttribute *high = gdl_onnx_attribute (clip, "max");

  if (low && high)
    return MAX (fabsf (low->f), fabsf (high->f));
  if (*gdl_onnx_input (clip, 1) && *gdl_onnx_input (clip, 2))
    return MAX (input_bound (search, clip, 1), input_bound (search, clip, 2));
  return INFINITY;
}

static gdouble
result_bound (const Search *search, const GdlOnnxNode *node)
{
  const GdlOnnxTensor *weights = gdl_onnx_constant (search->model, gdl_onnx_input (node, 1));
  gdouble sum = 0, most = 0;

  for (gsize i = 0; i < node->n_input; i++) {
    sum += input_bound (search, node, i);
    most = MAX (most, input_bound (search, node, i));
  }
  if (gdl_onnx_is (node, "Erf HardSigmoid Sigmoid Softmax Softsign Tanh"))
    return 1;
  if (gdl_onnx_is (node, "Clip"))
    return clip_bound (search, node);
  if (gdl_onnx_is (node, "Add Sub Sum"))
    return sum;
  if (gdl_onnx_is (node, "Mul"))
    return input_bound (search, node, 0) * input_bound (search, node, 1);
  if (gdl_onnx_is (node, "Conv") && weights && weights->n_dims > 0 && weights->dims[0] > 0)
    return (gdouble)gdl_onnx_count (weights) / (gdouble)weights->dims[0] *
               input_bound (search, node, 0) * input_bound (search, node, 1) +
           input_bound (search, node, 2);
  return gdl_onnx_is (node, GDL_ONNX_MOVES " " GDL_ONNX_POOLS " Abs Max Min Neg Relu") ? most
                                                                                       : INFINITY;
}

static void
follow (const Search *search, const GdlOnnxNode *node)
{
  const gboolean is_half = gdl_onnx_runs_in_half (search->steps, node);
  const gboolean only_moves = gdl_onnx_is (node, GDL_ONNX_MOVES " Abs Neg Relu");
  Range result = {FINITE, result_bound (search, node)};

  for (gsize i = 0; i < node->n_input; i++) {
    const GdlOnnxFacts *facts = gdl_onnx_facts (search->steps, node->input[i]);
    const Range *range = range_of (search, node->input[i]);
    State state;

    if (range->state != FINITE && range->state > tolerance (search, node, i))
      watch (search, node->input[i]);
    state = range->state;
    /* Rounding to float16 can overflow, too. */
    if (is_half && facts->varies && !facts->is_half && gdl_onnx_is_operand (node, i) &&
        !(range->bound <= GDL_ONNX_FLOAT16_MAX))
      state = SPOILT;
    result.state = MAX (result.state, state == FINITE || only_moves ? state : SPOILT);
  }
  if (gdl_onnx_is (node, "Shape Size") ||
      (gdl_onnx_is (node, SATURATING) && isfinite (result.bound)))
    result.state = FINITE;
  if (is_half && !(result.bound <= GDL_ONNX_FLOAT16_MAX))
    result = (Range){MAX (result.state, CLIPPED), GDL_ONNX_FLOAT16_MAX};
  for (gsize i = 0; i < node->n_output; i++)
    if (gdl_onnx_facts (search->steps, node->output[i])->type == GDL_ONNX_TYPE (FLOAT) &&
        varies (search, node->output[i]))
      *range_of (search, node->output[i]) = result;
}

GPtrArray *
gdl_onnx_watched_tensors (const GdlOnnxSteps *steps)
{
  const Onnx__GraphProto *graph = steps->model->graph;
  g_autoptr (GHashTable) ranges = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
  const Search search = {steps, steps->model, ranges, g_ptr_array_new ()};

  for (gsize i = 0; i < graph->n_node; i++)
    follow (&search, graph->node[i]);
  for (gsize i = 0; i < graph->n_output; i++)
    watch_output (&search, graph->output[i]->name);
  return search.watched;
}
