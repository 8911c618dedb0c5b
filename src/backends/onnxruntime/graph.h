/* An ONNX model in memory, as the messages of ONNX's schema, to look through and to change.
 *
 * Everything that a model points to lives until the model is freed, so nothing is freed singly,
 * and messages may share strings and arrays. Strings that are passed in are copied.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"
#include "onnx.pb-c.h"

typedef Onnx__NodeProto GdlOnnxNode;
typedef Onnx__TensorProto GdlOnnxTensor;
typedef Onnx__AttributeProto GdlOnnxAttribute;
typedef Onnx__ValueInfoProto GdlOnnxValue;

#define GDL_ONNX_TYPE(NAME) ONNX__TENSOR_PROTO__DATA_TYPE__##NAME
#define GDL_ONNX_N_TYPES (GDL_ONNX_TYPE (BFLOAT16) + 1) /* we handle none of the later ones */

typedef struct {
  const GdlBackendHost *host; /* for errors */
  Onnx__ModelProto *proto;
  Onnx__GraphProto *graph;
  gint64 opset; /* of the default domain */

  /* Private. */
  GPtrArray *blocks;
  GHashTable *names, *producers, *consumers, *constants;
  struct {
    gpointer array;
    gsize room;
  } spare[2];
} GdlOnnx;

/* graph-file.c */

/* The file as it is, without its external data and with no index. Fails for a file that is not a
 * whole ONNX model. */
GdlOnnx *gdl_onnx_read (const GdlBackendHost *host, const gchar *path, GError **error);

/* The file in the form that the rest of this header expects: external data is read in, Constant
 * nodes are initializers, initializers are not listed as inputs and have their values in raw_data
 * (strings apart), and the model is tidy. Fails for subgraphs, functions and over 2 GB. */
GdlOnnx *gdl_onnx_load (const GdlBackendHost *host, const gchar *path, GError **error);

/* The file that holds the values of @tensor of the model at @path, or NULL. */
gchar *gdl_onnx_external_file (const GdlOnnxTensor *tensor, const gchar *path);

/* Tidy the model first if nodes were added. */
GBytes *gdl_onnx_serialise (const GdlOnnx *model, GError **error);
void gdl_onnx_free (GdlOnnx *model);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlOnnx, gdl_onnx_free)

/* graph.c: memory. */

/* With NULL @data, zeros. */
gpointer gdl_onnx_memdup (GdlOnnx *model, gconstpointer data, gsize size);
gchar *gdl_onnx_strdup (GdlOnnx *model, const gchar *text);
gpointer gdl_onnx_new_message (GdlOnnx *model, const ProtobufCMessageDescriptor *descriptor);

/* Adds to a repeated field of pointers: GDL_ONNX_APPEND (model, node, input, name). */
#define GDL_ONNX_APPEND(model, message, field, item) \
  ((message)->field = gdl_onnx_append (model, (message)->field, &(message)->n_##field, item))
gpointer gdl_onnx_append (GdlOnnx *model, gpointer array, size_t *length, gconstpointer item);

/* Sets an error of the host's, and returns FALSE. */
#define GDL_ONNX_FAIL(onnx, error, ...) GDL_BACKEND_FAIL ((onnx)->host, error, model, __VA_ARGS__)

/* Looking up. What is added through this header is found at once. After changing the inputs or
 * outputs of a node, producers and consumers are those of before until gdl_onnx_tidy(). */

/* Drops the nodes, initializers and value_info that no output needs, puts the nodes in order and
 * indexes them. Where a node and an initializer have one name, the initializer counts. */
void gdl_onnx_tidy (GdlOnnx *model);

GdlOnnxNode *gdl_onnx_producer (const GdlOnnx *model, const gchar *name);   /* nullable */
GdlOnnxTensor *gdl_onnx_constant (const GdlOnnx *model, const gchar *name); /* nullable */
/* Of GdlOnnxNode, once for each use; never NULL. */
const GPtrArray *gdl_onnx_consumers (const GdlOnnx *model, const gchar *name);
gboolean gdl_onnx_is_output (const GdlOnnx *model, const gchar *name);
gboolean gdl_onnx_is_read (const GdlOnnx *model, const gchar *name); /* or is an output */

/* Whether @node (nullable) is of the default domain, and among the space-separated @operators. */
gboolean gdl_onnx_is (const GdlOnnxNode *node, const gchar *operators);
/* "" where the node has no such input. */
const gchar *gdl_onnx_input (const GdlOnnxNode *node, gsize index);
GdlOnnxAttribute *gdl_onnx_attribute (const GdlOnnxNode *node, const gchar *name); /* nullable */
gint64 gdl_onnx_get_int (const GdlOnnxNode *node, const gchar *name, gint64 otherwise);

static inline const Onnx__TypeProto__Tensor *
gdl_onnx_tensor_type (const GdlOnnxValue *value)
{
  const Onnx__TypeProto *type = value->type;

  return type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ? type->tensor_type : NULL;
}

typedef struct {
  gsize count; /* 0 where they are absent, too many or not constant */
  gint64 values[GDL_MAX_DIMS];
} GdlOnnxInts;

/* What older operator sets have in @attribute, and newer ones in the input at @index. */
GdlOnnxInts gdl_onnx_get_ints (const GdlOnnx *model, const GdlOnnxNode *node,
                               const gchar *attribute, gsize index);

/* It has 0 bits for strings, complex numbers and types of less than a byte. The runtime numbers its
 * types as the schema does. */
DLDataType gdl_onnx_dtype (gint type);
#define gdl_onnx_type_size(type) gdl_dtype_size (gdl_onnx_dtype (type))
#define gdl_onnx_count(tensor) gdl_shape_count ((gint)(tensor)->n_dims, (tensor)->dims)

/* Adding. */

/* A name that the model does not use yet. */
gchar *gdl_onnx_new_name (GdlOnnx *model, const gchar *stem);

/* At the end of the graph. The inputs end with NULL. With @output NULL, it gets a new name. */
GdlOnnxNode *gdl_onnx_add_node (GdlOnnx *model, const gchar *op_type, const gchar *output,
                                ...) G_GNUC_NULL_TERMINATED;
void gdl_onnx_set_int (GdlOnnx *model, GdlOnnxNode *node, const gchar *name, gint64 value);

/* Returns @to, or with NULL a new name. */
gchar *gdl_onnx_add_cast (GdlOnnx *model, const gchar *from, const gchar *to, gint type);

/* With @name NULL, it gets a new one. @data is copied; with NULL the values are 0. */
GdlOnnxTensor *gdl_onnx_add_constant (GdlOnnx *model, const gchar *name, gint type,
                                      const gint64 *dims, gsize n_dims, gconstpointer data);
/* A vector of int64. Returns its name. */
gchar *gdl_onnx_add_ints (GdlOnnx *model, const gint64 *values, gsize count);

/* For an input or an output; it is not added to the graph. A size of -1 is not stated. */
GdlOnnxValue *gdl_onnx_new_value (GdlOnnx *model, const gchar *name, gint type, const gint64 *dims,
                                  gsize n_dims);
