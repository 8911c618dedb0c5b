/* The shapes and values within an ONNX model, as ONNX Runtime's CPU provider works them out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "infer.h"

#include <string.h>

/* A larger constant is taken for a weight, whose values decide no shape. */
#define MAX_SHAPE_BYTES 1024

/* A model for the runtime that borrows messages and memory from another. */
typedef struct {
  GdlOnnx model; /* its index is the other's, so nothing that is indexed may be added */
  Onnx__ModelProto proto;
  Onnx__GraphProto graph;
  const OrtApi *api;
  OrtSession *session;
} Excerpt;

static void
excerpt_init (Excerpt *excerpt, const GdlOnnx *model)
{
  *excerpt = (Excerpt){*model, ONNX__MODEL_PROTO__INIT, ONNX__GRAPH_PROTO__INIT, NULL, NULL};
  excerpt->model.proto = &excerpt->proto;
  excerpt->model.graph = excerpt->proto.graph = &excerpt->graph;
  excerpt->graph.name = model->graph->name;
  excerpt->proto.has_ir_version = TRUE;
  excerpt->proto.ir_version = model->proto->ir_version;
  excerpt->proto.opset_import = model->proto->opset_import;
  excerpt->proto.n_opset_import = model->proto->n_opset_import;
}

static void
excerpt_clear (Excerpt *excerpt)
{
  if (excerpt->session)
    excerpt->api->ReleaseSession (excerpt->session);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (Excerpt, excerpt_clear)

static void
add_input (Excerpt *excerpt, const gchar *name, gint type, const gint64 *dims, gsize n_dims)
{
  GDL_ONNX_APPEND (&excerpt->model, &excerpt->graph, input,
                   gdl_onnx_new_value (&excerpt->model, name, type, dims, n_dims));
}

/* Makes an output of all that @nodes produce. The runtime fills in the types. */
static void
set_outputs (Excerpt *excerpt, GdlOnnxNode *const *nodes, gsize n_nodes)
{
  g_autoptr (GPtrArray) outputs = g_ptr_array_new ();

  for (gsize i = 0; i < n_nodes; i++)
    for (gsize k = 0; k < nodes[i]->n_output; k++) {
      GdlOnnxValue *value =
          gdl_onnx_new_message (&excerpt->model, &onnx__value_info_proto__descriptor);

      value->name = nodes[i]->output[k];
      /* An unused output may be one that costs extra, or has no kernel. */
      if (k == 0 || gdl_onnx_is_read (&excerpt->model, value->name))
        g_ptr_array_add (outputs, value);
    }
  excerpt->graph.n_output = outputs->len;
  excerpt->graph.output =
      gdl_onnx_memdup (&excerpt->model, outputs->pdata, outputs->len * sizeof (gpointer));
}

static gboolean
check (const Excerpt *excerpt, OrtStatus *status, GError **error)
{
  const GdlBackendHost *host = excerpt->model.host;

  if (gdl_ort_check (excerpt->api, host, status, host->error_model, error))
    return TRUE;
  g_prefix_error (error, "Its shapes cannot be worked out: ");
  return FALSE;
}

static gboolean
open_session (Excerpt *excerpt, GraphOptimizationLevel level, GError **error)
{
  const GdlOrtLibrary *library = gdl_ort_library_get (excerpt->model.host, error);
  const OrtApi *api = excerpt->api = library ? library->api : NULL;
  g_autoptr (GBytes) bytes = NULL;
  OrtSessionOptions *options = NULL;
  OrtStatus *status;

  if (!library)
    return FALSE;
  if (g_atomic_int_get (&excerpt->model.host->cancelled))
    return GDL_ONNX_FAIL (&excerpt->model, error, "The preparation was cancelled.");
  bytes = gdl_onnx_serialise (&excerpt->model, error);
  if (!bytes)
    return FALSE;
  status = api->CreateSessionOptions (&options);
  if (!status)
    status = api->SetSessionGraphOptimizationLevel (options, level);
  if (!status)
    status = api->SetSessionLogSeverityLevel (options, ORT_LOGGING_LEVEL_FATAL);
  if (!status)
    status = api->SetIntraOpNumThreads (options, 1);
  if (!status)
    status = api->DisableCpuMemArena (options);
  if (!status)
    status = api->CreateSessionFromArray (library->env, g_bytes_get_data (bytes, NULL),
                                          g_bytes_get_size (bytes), options, &excerpt->session);
  api->ReleaseSessionOptions (options);
  return check (excerpt, status, error);
}

static gboolean
succeeds (const OrtApi *api, OrtStatus *status)
{
  api->ReleaseStatus (status);
  return !status;
}

/* Whether every size is known, and their product cannot overflow. */
static gboolean
is_definite (const GdlOnnxShape *shape)
{
  guint64 count = 1;

  for (gint i = 0; i < shape->ndim; i++)
    if (shape->dims[i] < 0 || !g_uint64_checked_mul (&count, count, MAX (shape->dims[i], 1)))
      return FALSE;
  return count < G_MAXINT64 / 64;
}

/* Takes @info, which is nullable. */
static gboolean
read_shape (const OrtApi *api, OrtTypeInfo *info, GdlOnnxShape *shape)
{
  const OrtTensorTypeAndShapeInfo *tensor = NULL;
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  size_t ndim = 0;
  const gboolean is_read = info && succeeds (api, api->CastTypeInfoToTensorInfo (info, &tensor)) &&
                           tensor && succeeds (api, api->GetTensorElementType (tensor, &type)) &&
                           succeeds (api, api->GetDimensionsCount (tensor, &ndim)) &&
                           ndim <= GDL_MAX_DIMS &&
                           succeeds (api, api->GetDimensions (tensor, shape->dims, ndim));

  api->ReleaseTypeInfo (info);
  shape->type = (gint)type;
  shape->ndim = (gint)ndim;
  return is_read && is_definite (shape);
}

static void
note_shape (GHashTable *shapes, gchar *name, const GdlOnnxShape *shape)
{
  /* The runtime gives an unknown rank as 0 too. */
  if (shape->ndim > 0)
    g_hash_table_insert (shapes, name, g_memdup2 (shape, sizeof *shape));
}

static void
note_constants (const GdlOnnx *model, GHashTable *shapes)
{
  for (gsize i = 0; i < model->graph->n_initializer; i++) {
    const GdlOnnxTensor *tensor = model->graph->initializer[i];
    GdlOnnxShape shape = {tensor->data_type, tensor->n_dims <= GDL_MAX_DIMS ? tensor->n_dims : 0};

    for (gint k = 0; k < shape.ndim; k++)
      shape.dims[k] = tensor->dims[k];
    if (is_definite (&shape))
      note_shape (shapes, tensor->name, &shape);
  }
}

GHashTable *
gdl_onnx_infer_shapes (GdlOnnx *model, const GdlOnnxShape *input, GError **error)
{
  const Onnx__GraphProto *graph = model->graph;
  g_auto (Excerpt) excerpt;
  GHashTable *shapes;

  excerpt_init (&excerpt, model);
  excerpt.graph.node = graph->node;
  excerpt.graph.n_node = graph->n_node;
  add_input (&excerpt, graph->input[0]->name, input->type, input->dims, input->ndim);
  for (gsize i = 0; i < graph->n_initializer; i++) {
    const GdlOnnxTensor *tensor = graph->initializer[i];

    if (tensor->raw_data.len > MAX_SHAPE_BYTES)
      add_input (&excerpt, tensor->name, tensor->data_type, tensor->dims, tensor->n_dims);
    else
      GDL_ONNX_APPEND (&excerpt.model, &excerpt.graph, initializer, tensor);
  }
  set_outputs (&excerpt, graph->node, graph->n_node);
  /* Constant folding is what carries the inference past Shape nodes. */
  if (!open_session (&excerpt, ORT_ENABLE_BASIC, error))
    return NULL;

  shapes = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
  note_constants (model, shapes);
  if (is_definite (input))
    note_shape (shapes, graph->input[0]->name, input);
  for (gsize i = 0; i < excerpt.graph.n_output; i++) {
    OrtTypeInfo *info = NULL;
    GdlOnnxShape shape = {0};

    excerpt.api->ReleaseStatus (excerpt.api->SessionGetOutputTypeInfo (excerpt.session, i, &info));
    if (read_shape (excerpt.api, info, &shape))
      note_shape (shapes, excerpt.graph.output[i]->name, &shape);
  }
  return shapes;
}

static gint
clamp_axis (gint64 axis, gint ndim)
{
  return (gint)CLAMP (axis < 0 ? axis + ndim : axis, 0, ndim);
}

/* Adds the output of a Shape or Size node as a constant. */
static void
add_measure (Excerpt *excerpt, const GdlOnnxNode *node, const GdlOnnxShape *shape)
{
  GdlOnnx *model = &excerpt->model;
  GdlOnnxTensor *tensor = gdl_onnx_new_message (model, &onnx__tensor_proto__descriptor);
  const gint start = clamp_axis (gdl_onnx_get_int (node, "start", 0), shape->ndim);
  const gint end = clamp_axis (gdl_onnx_get_int (node, "end", shape->ndim), shape->ndim);
  const gint64 count = gdl_onnx_shape_span (shape, 0, shape->ndim);
  const gboolean is_size = gdl_onnx_is (node, "Size");
  const gint64 length = is_size ? 1 : MAX (end - start, 0);

  tensor->name = node->output[0];
  tensor->has_data_type = TRUE;
  tensor->data_type = GDL_ONNX_TYPE (INT64);
  tensor->dims = gdl_onnx_memdup (model, &length, sizeof length);
  tensor->n_dims = is_size ? 0 : 1;
  tensor->int64_data =
      gdl_onnx_memdup (model, is_size ? &count : shape->dims + start, length * sizeof count);
  tensor->n_int64_data = length;
  GDL_ONNX_APPEND (model, &excerpt->graph, initializer, tensor);
}

static void
add_node (Excerpt *excerpt, const GdlOnnxNode *node, GHashTable *added_constants)
{
  GDL_ONNX_APPEND (&excerpt->model, &excerpt->graph, node, node);
  for (gsize i = 0; i < node->n_input; i++) {
    GdlOnnxTensor *tensor = gdl_onnx_constant (&excerpt->model, node->input[i]);

    if (tensor && g_hash_table_add (added_constants, tensor))
      GDL_ONNX_APPEND (&excerpt->model, &excerpt->graph, initializer, tensor);
  }
}

/* Takes @value. NULL where it is not a tensor of numbers. */
static GdlOnnxArray *
read_array (const OrtApi *api, OrtValue *value)
{
  GdlOnnxArray *array = NULL;
  OrtTypeInfo *info = NULL;
  GdlOnnxShape shape = {0};
  void *data = NULL;

  if (value && succeeds (api, api->GetTypeInfo (value, &info)) && read_shape (api, info, &shape) &&
      gdl_onnx_type_size (shape.type) > 0 &&
      succeeds (api, api->GetTensorMutableData (value, &data))) {
    const gsize size = gdl_shape_count (shape.ndim, shape.dims) * gdl_onnx_type_size (shape.type);

    array = g_malloc (sizeof *array + size);
    array->shape = shape;
    array->size = size;
    if (size > 0)
      memcpy (array->data, data, size);
  }
  api->ReleaseValue (value);
  return array;
}

static GHashTable *
run (const Excerpt *excerpt, GError **error)
{
  const gsize count = excerpt->graph.n_output;
  g_autofree const gchar **names = g_new (const gchar *, count);
  g_autofree OrtValue **values = g_new0 (OrtValue *, count);
  GHashTable *arrays;

  for (gsize i = 0; i < count; i++)
    names[i] = excerpt->graph.output[i]->name;
  if (!check (excerpt,
              excerpt->api->Run (excerpt->session, NULL, NULL, NULL, 0, names, count, values),
              error))
    return NULL;
  arrays = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
  for (gsize i = 0; i < count; i++) {
    GdlOnnxArray *array = read_array (excerpt->api, values[i]);

    if (array)
      g_hash_table_insert (arrays, excerpt->graph.output[i]->name, array);
  }
  return arrays;
}

GHashTable *
gdl_onnx_evaluate (GdlOnnx *model, const GPtrArray *nodes, GHashTable *shapes, GError **error)
{
  g_autoptr (GHashTable) added_constants = g_hash_table_new (NULL, NULL);
  g_auto (Excerpt) excerpt;

  excerpt_init (&excerpt, model);
  for (guint i = 0; i < nodes->len; i++) {
    const GdlOnnxNode *node = nodes->pdata[i];
    const GdlOnnxShape *measured = g_hash_table_lookup (shapes, gdl_onnx_input (node, 0));

    if (measured && gdl_onnx_is (node, "Shape Size"))
      add_measure (&excerpt, node, measured);
    else
      add_node (&excerpt, node, added_constants);
  }
  set_outputs (&excerpt, (GdlOnnxNode **)nodes->pdata, nodes->len);
  return open_session (&excerpt, ORT_DISABLE_ALL, error) ? run (&excerpt, error) : NULL;
}
