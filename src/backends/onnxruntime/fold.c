/* Doing the shape arithmetic of an ONNX model ahead, for one size of input.
 *
 * What follows from shapes and constants is computed for two batches. A tensor that is the same for
 * both becomes a constant. One that differs is done without, where any-batch.h has a way.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "fold.h"

#include "any-batch.h"

#include <string.h>

#define OTHER_BATCH 3

/* Inference stops at float16 arithmetic, so a shape that depends on some takes another pass. */
#define MAX_PASSES 8

/* The runtime must see quantised weights as such, and the rest give another value each time. */
#define NEVER_FOLDED                                                                            \
  "DequantizeLinear Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform " \
  "RandomUniformLike"

typedef struct {
  GdlOnnx *model;
  /* For a batch of 1 and for OTHER_BATCH. With a fixed batch, both are for that. */
  GHashTable *shapes[2], *arrays[2];
  gboolean has_unknown_shapes, has_folded;
} Pass;

static void
pass_clear (Pass *pass)
{
  for (gint i = 0; i < 2; i++) {
    g_clear_pointer (&pass->shapes[i], g_hash_table_unref);
    g_clear_pointer (&pass->arrays[i], g_hash_table_unref);
  }
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (Pass, pass_clear)

static gboolean
get_shapes (const Pass *pass, const gchar *name, const GdlOnnxShape *shapes[2])
{
  shapes[0] = g_hash_table_lookup (pass->shapes[0], name);
  shapes[1] = g_hash_table_lookup (pass->shapes[1], name);
  return shapes[0] && shapes[1];
}

static void
add_names (GHashTable *set, gchar **names, gsize count)
{
  for (gsize i = 0; i < count; i++)
    g_hash_table_add (set, names[i]);
}

static gboolean
has_any (GHashTable *set, gchar **names, gsize count)
{
  for (gsize i = 0; i < count; i++)
    if (*names[i] && g_hash_table_contains (set, names[i]))
      return TRUE;
  return FALSE;
}

/* Whether @node needs no pixels, given that the tensors in @known need none. */
static gboolean
is_computable (Pass *pass, const GdlOnnxNode *node, GHashTable *known)
{
  const GdlOnnxShape *shapes[2];
  const gboolean measures = gdl_onnx_is (node, "Shape Size");

  if (measures && get_shapes (pass, gdl_onnx_input (node, 0), shapes))
    return TRUE;
  pass->has_unknown_shapes |= measures;
  for (gsize i = 0; i < node->n_input; i++)
    if (*node->input[i] && !gdl_onnx_constant (pass->model, node->input[i]) &&
        !g_hash_table_contains (known, node->input[i]))
      return FALSE;
  return !(node->domain && *node->domain) && !gdl_onnx_is (node, NEVER_FOLDED);
}

/* Arithmetic on weights alone is left to the runtime, so that they are not copied. */
static gboolean
starts_shape_arithmetic (const Pass *pass, const GdlOnnxNode *node)
{
  const GdlOnnxShape *shape = g_hash_table_lookup (pass->shapes[0], node->output[0]);

  return !shape || shape->type == GDL_ONNX_TYPE (INT64) ||
         gdl_onnx_is (node, "Range ConstantOfShape");
}

/* The shape arithmetic, all that follows from it without pixels, and what that reads. */
static GPtrArray *
choose_nodes (Pass *pass)
{
  const Onnx__GraphProto *graph = pass->model->graph;
  g_autoptr (GHashTable) known = g_hash_table_new (g_str_hash, g_str_equal);
  g_autoptr (GHashTable) wanted = g_hash_table_new (g_str_hash, g_str_equal);
  GPtrArray *nodes = g_ptr_array_new ();

  for (gsize i = 0; i < graph->n_node; i++) {
    GdlOnnxNode *node = graph->node[i];

    if (!is_computable (pass, node, known))
      continue;
    g_ptr_array_add (nodes, node);
    add_names (known, node->output, node->n_output);
    if (starts_shape_arithmetic (pass, node) || has_any (wanted, node->input, node->n_input))
      add_names (wanted, node->output, node->n_output);
  }
  for (guint i = nodes->len; i-- > 0;) {
    const GdlOnnxNode *node = nodes->pdata[i];

    if (!has_any (wanted, node->output, node->n_output))
      g_ptr_array_remove_index (nodes, i);
    else if (!gdl_onnx_is (node, "Shape Size") ||
             !g_hash_table_contains (pass->shapes[0], node->input[0]))
      add_names (wanted, node->input, node->n_input);
  }
  return nodes;
}

/* The only axis on which the shapes differ; -1 for none, and -2 for several. */
static gint
varying_axis (const GdlOnnxShape *one, const GdlOnnxShape *other)
{
  gint axis = one->ndim == other->ndim ? -1 : -2;

  for (gint i = 0; i < one->ndim && axis != -2; i++)
    if (one->dims[i] != other->dims[i])
      axis = axis == -1 ? i : -2;
  return axis;
}

static gboolean
is_repeated (const GdlOnnxArray *one, const GdlOnnxArray *other, GdlOnnxBatchAxis place)
{
  const GdlOnnxShape *shape = &one->shape;
  const gsize row =
      gdl_onnx_type_size (shape->type) * gdl_onnx_shape_span (shape, place.axis, shape->ndim);

  if (one->size == 0 || other->size != one->size * OTHER_BATCH)
    return FALSE;
  for (gsize at = 0; at < one->size; at += row)
    if (memcmp (one->data + at, other->data + at * OTHER_BATCH, row) != 0)
      return FALSE;
  return gdl_onnx_rows_are_equal (other->data, &other->shape, place, OTHER_BATCH);
}

static const gchar *
add_array (GdlOnnx *model, const gchar *name, const GdlOnnxArray *array)
{
  const GdlOnnxShape *shape = &array->shape;

  return gdl_onnx_add_constant (model, name, shape->type, shape->dims, shape->ndim, array->data)
      ->name;
}

/* Gives the tensor @name a source that needs no shape arithmetic, if there is one. */
static gboolean
replace_tensor (const Pass *pass, gchar *name)
{
  const GdlOnnxArray *one = g_hash_table_lookup (pass->arrays[0], name);
  const GdlOnnxArray *other = g_hash_table_lookup (pass->arrays[1], name);
  GdlOnnxBatchAxis place = {one && other ? varying_axis (&one->shape, &other->shape) : -2, 0};
  GdlOnnxNode *repeated;

  if (place.axis == -1 && memcmp (one->data, other->data, one->size) == 0) {
    add_array (pass->model, name, one);
    return TRUE;
  }
  if (place.axis < 0)
    return FALSE;
  place.inner = one->shape.dims[place.axis];
  if (!is_repeated (one, other, place))
    return FALSE;
  repeated = gdl_onnx_repeat_for_batch (pass->model, add_array (pass->model, NULL, one),
                                        &one->shape, place, 1);
  if (repeated)
    repeated->output[0] = name;
  return repeated != NULL;
}

/* Takes the batch out of the target shape of @node, where its data brings the batch along. */
static void
replace_target_shape (const Pass *pass, GdlOnnxNode *node)
{
  const gchar *target = gdl_onnx_input (node, gdl_onnx_is (node, "Resize") ? 3 : 1);
  const GdlOnnxShape *in[2], *out[2];
  gint axis, in_axis;

  if (!gdl_onnx_is (node, "Reshape Expand Resize") || !gdl_onnx_producer (pass->model, target) ||
      !get_shapes (pass, node->input[0], in) || !get_shapes (pass, node->output[0], out) ||
      gdl_onnx_count_elements (out[0]) == 0)
    return;
  axis = varying_axis (out[0], out[1]);
  in_axis = axis - out[0]->ndim + in[0]->ndim;
  if (axis < 0)
    return;
  if (gdl_onnx_is (node, "Reshape"))
    gdl_onnx_reshape_any_batch (pass->model, node, out[0], axis);
  else if (in_axis < 0 || in[0]->dims[in_axis] != out[0]->dims[axis] ||
           in[1]->dims[in_axis] != out[1]->dims[axis])
    return;
  else if (gdl_onnx_is (node, "Expand"))
    gdl_onnx_expand_any_batch (pass->model, node, out[0], axis);
  else if (varying_axis (in[0], in[1]) == axis)
    gdl_onnx_resize_any_batch (pass->model, node, in[0], out[0]);
}

/* From the outputs backwards, so that only what is still read becomes a constant. */
static void
replace_arithmetic (Pass *pass)
{
  Onnx__GraphProto *graph = pass->model->graph;
  g_autoptr (GHashTable) needed = g_hash_table_new (g_str_hash, g_str_equal);

  for (gsize i = 0; i < graph->n_output; i++)
    g_hash_table_add (needed, graph->output[i]->name);
  for (gsize i = graph->n_node; i-- > 0;) {
    GdlOnnxNode *node = graph->node[i];

    for (gsize k = 0; k < node->n_output; k++)
      if (g_hash_table_contains (needed, node->output[k]) &&
          replace_tensor (pass, node->output[k])) {
        node->output[k] = gdl_onnx_new_name (pass->model, "folded");
        pass->has_folded = TRUE;
      }
    if (has_any (needed, node->output, node->n_output)) {
      replace_target_shape (pass, node);
      add_names (needed, node->input, node->n_input);
    }
  }
  gdl_onnx_tidy (pass->model);
}

static gboolean
run_pass (Pass *pass, const GdlOnnxShape *input, GError **error)
{
  const gboolean is_dynamic = input->dims[0] < 0;
  g_autoptr (GPtrArray) nodes = NULL;

  for (gint i = 0; i < 2; i++) {
    GdlOnnxShape shape = *input;

    if (is_dynamic)
      shape.dims[0] = i == 0 ? 1 : OTHER_BATCH;
    pass->shapes[i] = i == 0 || is_dynamic ? gdl_onnx_infer_shapes (pass->model, &shape, error)
                                           : g_hash_table_ref (pass->shapes[0]);
    if (!pass->shapes[i])
      return FALSE;
  }
  nodes = choose_nodes (pass);
  if (nodes->len == 0)
    return TRUE;
  for (gint i = 0; i < 2; i++) {
    pass->arrays[i] = i == 0 || is_dynamic
                          ? gdl_onnx_evaluate (pass->model, nodes, pass->shapes[i], error)
                          : g_hash_table_ref (pass->arrays[0]);
    if (!pass->arrays[i])
      return FALSE;
  }
  replace_arithmetic (pass);
  return TRUE;
}

static void
declare_shapes (const Pass *pass, const GdlOnnxShape *input)
{
  Onnx__GraphProto *graph = pass->model->graph;

  graph->n_value_info = 0;
  gdl_onnx_declare_shape (pass->model, graph->input[0], input);
  for (gsize i = 0; i < graph->n_output; i++) {
    const GdlOnnxShape *shapes[2];
    GdlOnnxShape shape;
    gint axis;

    if (!get_shapes (pass, graph->output[i]->name, shapes))
      continue;
    shape = *shapes[0];
    axis = varying_axis (shapes[0], shapes[1]);
    if (axis == 0 && shape.dims[0] == 1 && shapes[1]->dims[0] == OTHER_BATCH)
      shape.dims[0] = -1;
    else if (axis != -1 || input->dims[0] < 0)
      continue;
    gdl_onnx_declare_shape (pass->model, graph->output[i], &shape);
  }
}

GHashTable *
gdl_onnx_fold_for (GdlOnnx *model, const GdlOnnxShape *input, GError **error)
{
  for (gint count = 1;; count++) {
    g_auto (Pass) pass = {.model = model};

    if (!run_pass (&pass, input, error))
      return NULL;
    if (!pass.has_unknown_shapes || !pass.has_folded || count == MAX_PASSES) {
      declare_shapes (&pass, input);
      return g_hash_table_ref (pass.shapes[0]);
    }
  }
}

gboolean
gdl_onnx_fold_shapes (GdlOnnx *model, const GdlTensorInfo *input, GError **error)
{
  g_autoptr (GHashTable) shapes = NULL;
  GdlOnnxShape shape = {0};

  if (!gdl_onnx_get_input_shape (model, &shape, error))
    return FALSE;
  for (gint i = 1; i < shape.ndim; i++) {
    if (input->ndim != shape.ndim || input->shape[i] <= 0 ||
        (shape.dims[i] > 0 && shape.dims[i] != input->shape[i]))
      return GDL_ONNX_FAIL (model, error, "Its input does not have the size to fold for.");
    shape.dims[i] = input->shape[i];
  }
  shapes = gdl_onnx_fold_for (model, &shape, error);
  return shapes != NULL;
}
