/* Looking through an ONNX model in memory, and adding to it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "graph.h"

#include <string.h>

gpointer
gdl_onnx_memdup (GdlOnnx *model, gconstpointer data, gsize size)
{
  gpointer block = g_malloc0 (MAX (size, 1));

  g_ptr_array_add (model->blocks, block);
  return data && size > 0 ? memcpy (block, data, size) : block;
}

gchar *
gdl_onnx_strdup (GdlOnnx *model, const gchar *text)
{
  return gdl_onnx_memdup (model, text, strlen (text) + 1);
}

gpointer
gdl_onnx_new_message (GdlOnnx *model, const ProtobufCMessageDescriptor *descriptor)
{
  gpointer message = gdl_onnx_memdup (model, NULL, descriptor->sizeof_message);

  protobuf_c_message_init (descriptor, message);
  return message;
}

gpointer
gdl_onnx_append (GdlOnnx *model, gpointer array, size_t *length, gconstpointer item)
{
  /* Only the two lists of the graph grow long. Their spare room is noted, and nobody shares it. */
  gint list = length == &model->graph->n_node ? 0 : length == &model->graph->n_initializer ? 1 : -1;
  gconstpointer *items = array;

  if (list < 0 || array != model->spare[list].array || *length >= model->spare[list].room) {
    gsize room = list < 0 ? *length + 1 : 2 * *length + 1;

    items = gdl_onnx_memdup (model, NULL, room * sizeof *items);
    if (*length > 0)
      memcpy (items, array, *length * sizeof *items);
    if (list >= 0) {
      model->spare[list].array = items;
      model->spare[list].room = room;
    }
  }
  items[(*length)++] = item;
  return items;
}

GdlOnnxNode *
gdl_onnx_producer (const GdlOnnx *model, const gchar *name)
{
  return g_hash_table_lookup (model->producers, name);
}

GdlOnnxTensor *
gdl_onnx_constant (const GdlOnnx *model, const gchar *name)
{
  return g_hash_table_lookup (model->constants, name);
}

const GPtrArray *
gdl_onnx_consumers (const GdlOnnx *model, const gchar *name)
{
  static const GPtrArray none;
  const GPtrArray *nodes = g_hash_table_lookup (model->consumers, name);

  return nodes ? nodes : &none;
}

gboolean
gdl_onnx_is_output (const GdlOnnx *model, const gchar *name)
{
  for (gsize i = 0; i < model->graph->n_output; i++)
    if (g_strcmp0 (model->graph->output[i]->name, name) == 0)
      return TRUE;
  return FALSE;
}

gboolean
gdl_onnx_is_read (const GdlOnnx *model, const gchar *name)
{
  return gdl_onnx_consumers (model, name)->len > 0 || gdl_onnx_is_output (model, name);
}

gboolean
gdl_onnx_is (const GdlOnnxNode *node, const gchar *operators)
{
  gsize length = node && node->op_type ? strlen (node->op_type) : 0;

  if (length == 0 || (node->domain && *node->domain && !g_str_equal (node->domain, "ai.onnx")))
    return FALSE;
  for (const gchar *at = operators; (at = strstr (at, node->op_type)); at += length)
    if ((at == operators || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
      return TRUE;
  return FALSE;
}

const gchar *
gdl_onnx_input (const GdlOnnxNode *node, gsize index)
{
  return index < node->n_input ? node->input[index] : "";
}

GdlOnnxAttribute *
gdl_onnx_attribute (const GdlOnnxNode *node, const gchar *name)
{
  for (gsize i = 0; i < node->n_attribute; i++)
    if (g_strcmp0 (node->attribute[i]->name, name) == 0)
      return node->attribute[i];
  return NULL;
}

gint64
gdl_onnx_get_int (const GdlOnnxNode *node, const gchar *name, gint64 otherwise)
{
  const GdlOnnxAttribute *attribute = gdl_onnx_attribute (node, name);

  return attribute ? attribute->i : otherwise;
}

GdlOnnxInts
gdl_onnx_get_ints (const GdlOnnx *model, const GdlOnnxNode *node, const gchar *attribute,
                   gsize index)
{
  const GdlOnnxAttribute *listed = gdl_onnx_attribute (node, attribute);
  const GdlOnnxTensor *tensor = gdl_onnx_constant (model, gdl_onnx_input (node, index));
  const gsize item = tensor ? gdl_onnx_type_size (tensor->data_type) : 0;
  const gsize count = listed ? listed->n_ints : item ? tensor->raw_data.len / item : 0;
  GdlOnnxInts ints = {count <= GDL_MAX_DIMS ? count : 0, {0}};

  for (gsize i = 0; i < ints.count; i++) {
    gint32 narrow;

    if (listed) {
      ints.values[i] = listed->ints[i];
    } else if (item == sizeof narrow) {
      memcpy (&narrow, tensor->raw_data.data + i * item, item);
      ints.values[i] = narrow;
    } else {
      memcpy (&ints.values[i], tensor->raw_data.data + i * item, item);
    }
  }
  return ints;
}

DLDataType
gdl_onnx_dtype (gint type)
{
  static const DLDataType types[GDL_ONNX_N_TYPES] = {
      [GDL_ONNX_TYPE (FLOAT)] = {kDLFloat, 32, 1},  [GDL_ONNX_TYPE (FLOAT16)] = {kDLFloat, 16, 1},
      [GDL_ONNX_TYPE (DOUBLE)] = {kDLFloat, 64, 1}, [GDL_ONNX_TYPE (BFLOAT16)] = {kDLBfloat, 16, 1},
      [GDL_ONNX_TYPE (UINT8)] = {kDLUInt, 8, 1},    [GDL_ONNX_TYPE (UINT16)] = {kDLUInt, 16, 1},
      [GDL_ONNX_TYPE (UINT32)] = {kDLUInt, 32, 1},  [GDL_ONNX_TYPE (UINT64)] = {kDLUInt, 64, 1},
      [GDL_ONNX_TYPE (INT8)] = {kDLInt, 8, 1},      [GDL_ONNX_TYPE (INT16)] = {kDLInt, 16, 1},
      [GDL_ONNX_TYPE (INT32)] = {kDLInt, 32, 1},    [GDL_ONNX_TYPE (INT64)] = {kDLInt, 64, 1},
      [GDL_ONNX_TYPE (BOOL)] = {kDLBool, 8, 1},
  };

  return (guint)type < GDL_ONNX_N_TYPES ? types[type] : (DLDataType){0};
}

static void
index_node (GdlOnnx *model, GdlOnnxNode *node)
{
  if (node->name)
    g_hash_table_add (model->names, node->name);
  for (gsize i = 0; i < node->n_output; i++) {
    g_hash_table_add (model->names, node->output[i]);
    if (*node->output[i])
      g_hash_table_insert (model->producers, node->output[i], node);
  }
  for (gsize i = 0; i < node->n_input; i++) {
    GPtrArray *nodes = g_hash_table_lookup (model->consumers, node->input[i]);

    if (!nodes)
      g_hash_table_insert (model->consumers, node->input[i], nodes = g_ptr_array_new ());
    if (*node->input[i])
      g_ptr_array_add (nodes, node);
  }
}

static void
index_constant (GdlOnnx *model, GdlOnnxTensor *tensor)
{
  g_hash_table_add (model->names, tensor->name);
  g_hash_table_insert (model->constants, tensor->name, tensor);
}

static void
index_graph (GdlOnnx *model)
{
  const Onnx__GraphProto *graph = model->graph;

  g_hash_table_remove_all (model->producers);
  g_hash_table_remove_all (model->consumers);
  g_hash_table_remove_all (model->constants);
  for (gsize i = 0; i < graph->n_input; i++)
    g_hash_table_add (model->names, graph->input[i]->name);
  for (gsize i = 0; i < graph->n_initializer; i++)
    index_constant (model, graph->initializer[i]);
  for (gsize i = 0; i < graph->n_node; i++)
    index_node (model, graph->node[i]);
}

static GdlOnnxNode *
source_of (const GdlOnnx *model, const gchar *name)
{
  return gdl_onnx_constant (model, name) ? NULL : gdl_onnx_producer (model, name);
}

/* Adds to @ordered what @last depends on, and then itself. A deep model must not fill the stack. */
static void
visit (const GdlOnnx *model, GdlOnnxNode *last, GHashTable *seen, GPtrArray *ordered)
{
  g_autoptr (GPtrArray) path = g_ptr_array_new ();

  if (last && g_hash_table_add (seen, last))
    g_ptr_array_add (path, last);
  while (path->len > 0) {
    GdlOnnxNode *node = path->pdata[path->len - 1], *next = NULL;

    for (gsize i = 0; i < node->n_input && !next; i++) {
      next = source_of (model, node->input[i]);
      if (next && !g_hash_table_add (seen, next))
        next = NULL;
    }
    if (next)
      g_ptr_array_add (path, next);
    else
      g_ptr_array_add (ordered, g_ptr_array_remove_index (path, path->len - 1));
  }
}

static void
keep_needed_nodes (GdlOnnx *model)
{
  Onnx__GraphProto *graph = model->graph;
  g_autoptr (GHashTable) needed = g_hash_table_new (NULL, NULL);
  g_autoptr (GHashTable) seen = g_hash_table_new (NULL, NULL);
  g_autoptr (GPtrArray) ordered = g_ptr_array_new ();

  for (gsize i = 0; i < graph->n_output; i++)
    visit (model, source_of (model, graph->output[i]->name), needed, ordered);
  /* The given order is kept as far as it can be. */
  g_ptr_array_set_size (ordered, 0);
  for (gsize i = 0; i < graph->n_node; i++)
    if (g_hash_table_contains (needed, graph->node[i]))
      visit (model, graph->node[i], seen, ordered);
  graph->n_node = ordered->len;
  graph->node = gdl_onnx_memdup (model, ordered->pdata, ordered->len * sizeof (gpointer));
}

void
gdl_onnx_tidy (GdlOnnx *model)
{
  Onnx__GraphProto *graph = model->graph;
  gsize kept = 0;

  index_graph (model);
  keep_needed_nodes (model);
  index_graph (model);
  for (gsize i = 0; i < graph->n_initializer; i++) {
    GdlOnnxTensor *tensor = graph->initializer[i];

    if (gdl_onnx_constant (model, tensor->name) != tensor)
      continue;
    if (gdl_onnx_is_read (model, tensor->name))
      graph->initializer[kept++] = tensor;
    else
      g_hash_table_remove (model->constants, tensor->name);
  }
  graph->n_initializer = kept;
  kept = 0;
  for (gsize i = 0; i < graph->n_value_info; i++)
    if (graph->value_info[i]->name && gdl_onnx_producer (model, graph->value_info[i]->name))
      graph->value_info[kept++] = graph->value_info[i];
  graph->n_value_info = kept;
}

gchar *
gdl_onnx_new_name (GdlOnnx *model, const gchar *stem)
{
  gchar *name;

  do {
    name = g_strdup_printf ("%s_%u", stem, model->blocks->len);
    g_ptr_array_add (model->blocks, name);
  } while (g_hash_table_contains (model->names, name));
  g_hash_table_add (model->names, name);
  return name;
}

GdlOnnxNode *
gdl_onnx_add_node (GdlOnnx *model, const gchar *op_type, const gchar *output, ...)
{
  GdlOnnxNode *node = gdl_onnx_new_message (model, &onnx__node_proto__descriptor);
  va_list inputs;

  node->op_type = gdl_onnx_strdup (model, op_type);
  node->name = gdl_onnx_new_name (model, op_type);
  GDL_ONNX_APPEND (model, node, output, output ? gdl_onnx_strdup (model, output) : node->name);
  va_start (inputs, output);
  for (const gchar *input; (input = va_arg (inputs, const gchar *));)
    GDL_ONNX_APPEND (model, node, input, gdl_onnx_strdup (model, input));
  va_end (inputs);
  GDL_ONNX_APPEND (model, model->graph, node, node);
  index_node (model, node);
  return node;
}

void
gdl_onnx_set_int (GdlOnnx *model, GdlOnnxNode *node, const gchar *name, gint64 value)
{
  GdlOnnxAttribute *attribute = gdl_onnx_attribute (node, name);

  if (!attribute) {
    attribute = gdl_onnx_new_message (model, &onnx__attribute_proto__descriptor);
    attribute->name = gdl_onnx_strdup (model, name);
    GDL_ONNX_APPEND (model, node, attribute, attribute);
  }
  attribute->has_type = attribute->has_i = TRUE;
  attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
  attribute->i = value;
}

gchar *
gdl_onnx_add_cast (GdlOnnx *model, const gchar *from, const gchar *to, gint type)
{
  GdlOnnxNode *cast = gdl_onnx_add_node (model, "Cast", to, from, NULL);

  gdl_onnx_set_int (model, cast, "to", type);
  return cast->output[0];
}

GdlOnnxTensor *
gdl_onnx_add_constant (GdlOnnx *model, const gchar *name, gint type, const gint64 *dims,
                       gsize n_dims, gconstpointer data)
{
  GdlOnnxTensor *tensor = gdl_onnx_new_message (model, &onnx__tensor_proto__descriptor);

  tensor->name = name ? gdl_onnx_strdup (model, name) : gdl_onnx_new_name (model, "constant");
  tensor->has_data_type = tensor->has_raw_data = TRUE;
  tensor->data_type = type;
  tensor->dims = gdl_onnx_memdup (model, dims, n_dims * sizeof *dims);
  tensor->n_dims = n_dims;
  tensor->raw_data.len = gdl_onnx_count (tensor) * gdl_onnx_type_size (type);
  tensor->raw_data.data = gdl_onnx_memdup (model, data, tensor->raw_data.len);
  GDL_ONNX_APPEND (model, model->graph, initializer, tensor);
  index_constant (model, tensor);
  return tensor;
}

gchar *
gdl_onnx_add_ints (GdlOnnx *model, const gint64 *values, gsize count)
{
  const gint64 length = (gint64)count;

  return gdl_onnx_add_constant (model, NULL, GDL_ONNX_TYPE (INT64), &length, 1, values)->name;
}

GdlOnnxValue *
gdl_onnx_new_value (GdlOnnx *model, const gchar *name, gint type, const gint64 *dims, gsize n_dims)
{
  GdlOnnxValue *value = gdl_onnx_new_message (model, &onnx__value_info_proto__descriptor);
  Onnx__TypeProto__Tensor *tensor =
      gdl_onnx_new_message (model, &onnx__type_proto__tensor__descriptor);

  value->name = gdl_onnx_strdup (model, name);
  value->type = gdl_onnx_new_message (model, &onnx__type_proto__descriptor);
  value->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  value->type->tensor_type = tensor;
  tensor->has_elem_type = TRUE;
  tensor->elem_type = type;
  tensor->shape = gdl_onnx_new_message (model, &onnx__tensor_shape_proto__descriptor);
  for (gsize i = 0; i < n_dims; i++) {
    Onnx__TensorShapeProto__Dimension *size =
        gdl_onnx_new_message (model, &onnx__tensor_shape_proto__dimension__descriptor);

    if (dims[i] >= 0) {
      size->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
      size->dim_value = dims[i];
    }
    GDL_ONNX_APPEND (model, tensor->shape, dim, size);
  }
  return value;
}
