/* Reading an ONNX file into memory, and writing it out again.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "graph.h"

#include <string.h>

#define MOST_BYTES ((gsize)G_MAXINT32) /* of a protocol buffer */
#define MOST_STACK (256 << 10)

typedef struct {
  GdlOnnx *model;
  guintptr stack;
} Unpacking;

/* protobuf-c recurses as deeply as the file nests, and allocates at each level. */
static void *
allocate (void *data, size_t size)
{
  const Unpacking *unpacking = data;
  gpointer block = NULL;

  if (unpacking->stack - (guintptr)__builtin_frame_address (0) < MOST_STACK)
    block = g_try_malloc (MAX (size, 1));
  g_ptr_array_add (unpacking->model->blocks, block);
  return block;
}

static void
leave_to_model (void *data, void *block)
{
}

static const gchar *
explain_bad_file (const gchar *data, gsize size)
{
  static const gchar pointer[] = "version https://git-lfs";

  if (size == 0)
    return "it is empty. Export or download it again";
  if (size >= strlen (pointer) && memcmp (data, pointer, strlen (pointer)) == 0)
    return "it is a Git LFS pointer. Fetch the model with `git lfs pull`";
  return "it is cut short, damaged or of another format. Export or download it again";
}

static GdlOnnx *
model_new (const GdlBackendHost *host)
{
  GdlOnnx *model = g_new0 (GdlOnnx, 1);

  model->host = host;
  model->blocks = g_ptr_array_new_with_free_func (g_free);
  model->names = g_hash_table_new (g_str_hash, g_str_equal);
  model->producers = g_hash_table_new (g_str_hash, g_str_equal);
  model->constants = g_hash_table_new (g_str_hash, g_str_equal);
  model->consumers =
      g_hash_table_new_full (g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
  return model;
}

void
gdl_onnx_free (GdlOnnx *model)
{
  g_hash_table_unref (model->names);
  g_hash_table_unref (model->producers);
  g_hash_table_unref (model->constants);
  g_hash_table_unref (model->consumers);
  g_ptr_array_unref (model->blocks);
  g_free (model);
}

GdlOnnx *
gdl_onnx_read (const GdlBackendHost *host, const gchar *path, GError **error)
{
  g_autoptr (GError) cause = NULL;
  g_autoptr (GMappedFile) file = g_mapped_file_new (path, FALSE, &cause);
  g_autoptr (GdlOnnx) model = model_new (host);
  Unpacking unpacking = {model, (guintptr)__builtin_frame_address (0)};
  ProtobufCAllocator allocator = {allocate, leave_to_model, &unpacking};
  const gchar *data;
  gsize size;

  if (!file) {
    GDL_BACKEND_FAIL (host, error, not_found, "Cannot read the model: %s", cause->message);
    return NULL;
  }
  data = g_mapped_file_get_contents (file);
  size = g_mapped_file_get_length (file);
  if (size > 0 && size <= MOST_BYTES)
    model->proto = onnx__model_proto__unpack (&allocator, size, (const guint8 *)data);
  if (!model->proto || !model->proto->graph) {
    GDL_ONNX_FAIL (model, error, "%s is not an ONNX model: %s.", path,
                   explain_bad_file (data, size));
    return NULL;
  }
  model->graph = model->proto->graph;
  for (gsize i = 0; i < model->proto->n_opset_import; i++) {
    const Onnx__OperatorSetIdProto *set = model->proto->opset_import[i];

    if (!set->domain || !*set->domain || g_str_equal (set->domain, "ai.onnx"))
      model->opset = set->version;
  }
  return g_steal_pointer (&model);
}

static const gchar *
external_entry (const GdlOnnxTensor *tensor, const gchar *key)
{
  for (gsize i = 0; i < tensor->n_external_data; i++)
    if (g_strcmp0 (tensor->external_data[i]->key, key) == 0)
      return tensor->external_data[i]->value;
  return NULL;
}

gchar *
gdl_onnx_external_file (const GdlOnnxTensor *tensor, const gchar *path)
{
  const gchar *location = external_entry (tensor, "location");
  g_autofree gchar *folder = NULL;

  if (tensor->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL || !location)
    return NULL;
  folder = g_path_get_dirname (path);
  return g_build_filename (folder, location, NULL);
}

static gboolean
read_external (GdlOnnx *model, GdlOnnxTensor *tensor, const gchar *path, gsize size)
{
  g_autoptr (GMappedFile) file = g_mapped_file_new (path, FALSE, NULL);
  const gchar *stated = external_entry (tensor, "offset");
  const guint64 offset = stated ? g_ascii_strtoull (stated, NULL, 10) : 0;
  const gsize length = file ? g_mapped_file_get_length (file) : 0;

  if (!file || offset > length || size > length - offset)
    return FALSE;
  tensor->raw_data.data = gdl_onnx_memdup (model, g_mapped_file_get_contents (file) + offset, size);
  tensor->raw_data.len = size;
  return TRUE;
}

/* Values of less than 32 bits, and uint32, are listed in a wider type. */
static void
read_listed (GdlOnnxTensor *tensor, gsize size)
{
  const struct {
    gpointer values;
    gsize count, size;
  } lists[] = {
      {tensor->float_data, tensor->n_float_data, 4},
      {tensor->int32_data, tensor->n_int32_data, 4},
      {tensor->int64_data, tensor->n_int64_data, 8},
      {tensor->uint64_data, tensor->n_uint64_data, 8},
      {tensor->double_data, tensor->n_double_data, 8},
  };

  G_STATIC_ASSERT (G_BYTE_ORDER == G_LITTLE_ENDIAN);
  for (gsize i = 0; i < G_N_ELEMENTS (lists); i++) {
    guint8 *values = lists[i].values;

    if (lists[i].count == 0 || lists[i].size < size)
      continue;
    for (gsize j = 0; lists[i].size > size && j < lists[i].count; j++)
      memmove (values + j * size, values + j * lists[i].size, size);
    tensor->raw_data = (ProtobufCBinaryData){lists[i].count * size, values};
  }
}

/* Puts the values into raw_data, and takes their size from @room. */
static gboolean
load_tensor (GdlOnnx *model, GdlOnnxTensor *tensor, const gchar *path, gsize *room, GError **error)
{
  g_autofree gchar *external = gdl_onnx_external_file (tensor, path);
  const gsize item_size = gdl_onnx_type_size (tensor->data_type);
  gsize size = item_size;

  if (tensor->data_type == GDL_ONNX_TYPE (STRING))
    return TRUE;
  if (item_size == 0)
    return GDL_ONNX_FAIL (model, error, "It has a constant of an unusual type.");
  for (gsize i = 0; i < tensor->n_dims; i++)
    if (!g_size_checked_mul (&size, size, (gsize)tensor->dims[i]) || size > *room)
      return GDL_ONNX_FAIL (model, error, "It is larger than 2 GB.");
  *room -= MIN (size, *room);
  if (external && !read_external (model, tensor, external, size))
    return GDL_ONNX_FAIL (model, error, "Its weights cannot be read from %s.", external);
  if (!external && !tensor->has_raw_data)
    read_listed (tensor, item_size);
  tensor->has_raw_data = TRUE;
  tensor->has_data_location = FALSE;
  tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT;
  tensor->n_external_data = tensor->n_float_data = tensor->n_int32_data = tensor->n_int64_data =
      tensor->n_uint64_data = tensor->n_double_data = 0;
  return tensor->raw_data.len == size ||
         GDL_ONNX_FAIL (model, error, "One of its constants has the wrong length.");
}

/* Gives the value of a Constant node an initializer, which gdl_onnx_tidy() prefers to the node. */
static void
add_initializer (GdlOnnx *model, const GdlOnnxNode *node)
{
  GdlOnnxAttribute *value = node->attribute[0];
  const gchar *name = node->output[0];
  const gint64 n_ints = (gint64)value->n_ints, n_floats = (gint64)value->n_floats;

  if (value->t) {
    value->t->name = node->output[0];
    GDL_ONNX_APPEND (model, model->graph, initializer, value->t);
  } else if (g_strcmp0 (value->name, "value_int") == 0) {
    gdl_onnx_add_constant (model, name, GDL_ONNX_TYPE (INT64), NULL, 0, &value->i);
  } else if (g_strcmp0 (value->name, "value_ints") == 0) {
    gdl_onnx_add_constant (model, name, GDL_ONNX_TYPE (INT64), &n_ints, 1, value->ints);
  } else if (g_strcmp0 (value->name, "value_float") == 0) {
    gdl_onnx_add_constant (model, name, GDL_ONNX_TYPE (FLOAT), NULL, 0, &value->f);
  } else if (g_strcmp0 (value->name, "value_floats") == 0) {
    gdl_onnx_add_constant (model, name, GDL_ONNX_TYPE (FLOAT), &n_floats, 1, value->floats);
  }
}

static gboolean
load_node (GdlOnnx *model, const GdlOnnxNode *node, const gchar *path, gsize *room, GError **error)
{
  if (gdl_onnx_is (node, "Constant") && node->n_attribute == 1 && node->n_output == 1) {
    add_initializer (model, node);
    return TRUE;
  }
  if (!node->op_type || node->n_output == 0)
    return GDL_ONNX_FAIL (model, error, "One of its nodes is incomplete.");
  for (gsize i = 0; i < node->n_attribute; i++) {
    const GdlOnnxAttribute *attribute = node->attribute[i];

    if (attribute->g || attribute->n_graphs > 0)
      return GDL_ONNX_FAIL (model, error, "It has a subgraph.");
    if (attribute->t && !load_tensor (model, attribute->t, path, room, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
has_all_names (const Onnx__GraphProto *graph)
{
  gboolean named = TRUE;

  for (gsize i = 0; i < graph->n_input; i++)
    named &= graph->input[i]->name != NULL;
  for (gsize i = 0; i < graph->n_output; i++)
    named &= graph->output[i]->name != NULL;
  for (gsize i = 0; i < graph->n_initializer; i++)
    named &= graph->initializer[i]->name != NULL;
  return named;
}

static void
unlist_weights (GdlOnnx *model)
{
  Onnx__GraphProto *graph = model->graph;
  g_autoptr (GHashTable) weights = g_hash_table_new (g_str_hash, g_str_equal);
  gsize kept = 0;

  for (gsize i = 0; i < graph->n_initializer; i++)
    g_hash_table_add (weights, graph->initializer[i]->name);
  for (gsize i = 0; i < graph->n_input; i++)
    if (!g_hash_table_contains (weights, graph->input[i]->name))
      graph->input[kept++] = graph->input[i];
  graph->n_input = kept;
  /* Earlier versions demand that they are listed. */
  model->proto->ir_version = MAX (model->proto->ir_version, 4);
}

static gboolean
load_graph (GdlOnnx *model, const gchar *path, GError **error)
{
  const Onnx__GraphProto *graph = model->graph;
  gsize room = MOST_BYTES;

  if (model->proto->n_functions > 0 || graph->n_sparse_initializer > 0 || !has_all_names (graph))
    return GDL_ONNX_FAIL (model, error, "It has functions, sparse weights or unnamed tensors.");
  for (gsize i = 0; i < graph->n_node; i++)
    if (!load_node (model, graph->node[i], path, &room, error))
      return FALSE;
  unlist_weights (model);
  gdl_onnx_tidy (model);
  for (gsize i = 0; i < graph->n_initializer; i++)
    if (!load_tensor (model, graph->initializer[i], path, &room, error))
      return FALSE;
  return TRUE;
}

GdlOnnx *
gdl_onnx_load (const GdlBackendHost *host, const gchar *path, GError **error)
{
  g_autoptr (GdlOnnx) model = gdl_onnx_read (host, path, error);

  return model && load_graph (model, path, error) ? g_steal_pointer (&model) : NULL;
}

GBytes *
gdl_onnx_serialise (const GdlOnnx *model, GError **error)
{
  const gsize size = onnx__model_proto__get_packed_size (model->proto);
  ProtobufCBufferSimple buffer = {.base.append = protobuf_c_buffer_simple_append, .alloced = size};

  buffer.data = size <= MOST_BYTES ? g_try_malloc (size) : NULL;
  if (!buffer.data) {
    GDL_ONNX_FAIL (model, error, "It is too large to be written.");
    return NULL;
  }
  /* Packing straight into memory would move the weights once for each level of nesting. */
  onnx__model_proto__pack_to_buffer (model->proto, &buffer.base);
  return g_bytes_new_take (buffer.data, size);
}
