/* Ways for an ONNX model to take any batch with constants alone.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "any-batch.h"

#include <float.h>
#include <string.h>

#define FIRST_OPSET_WITH_WHERE 9
#define BATCH_COLUMN "gst_dlpack_batch_column"

#define INTS(model, ...) \
  gdl_onnx_add_ints (model, (gint64[]){__VA_ARGS__}, G_N_ELEMENTS (((gint64[]){__VA_ARGS__})))

gboolean
gdl_onnx_get_input_shape (const GdlOnnx *model, GdlOnnxShape *shape, GError **error)
{
  const Onnx__TypeProto__Tensor *type =
      model->graph->n_input == 1 ? gdl_onnx_tensor_type (model->graph->input[0]) : NULL;

  if (!type || !type->shape || type->shape->n_dim == 0 || type->shape->n_dim > GDL_MAX_DIMS)
    return GDL_ONNX_FAIL (model, error, "It does not have a single input of a stated rank.");
  *shape = (GdlOnnxShape){type->elem_type, (gint)type->shape->n_dim, {0}};
  for (gint i = 0; i < shape->ndim; i++) {
    const Onnx__TensorShapeProto__Dimension *size = type->shape->dim[i];
    const gboolean is_number =
        size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;

    shape->dims[i] = is_number && size->dim_value > 0 ? size->dim_value : -1;
  }
  return TRUE;
}

void
gdl_onnx_declare_shape (GdlOnnx *model, GdlOnnxValue *value, const GdlOnnxShape *shape)
{
  value->type = gdl_onnx_new_value (model, "", shape->type, shape->dims, shape->ndim)->type;
  if (shape->dims[0] < 0) {
    Onnx__TensorShapeProto__Dimension *first = value->type->tensor_type->shape->dim[0];

    first->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    first->dim_param = gdl_onnx_strdup (model, "batch");
  }
}

static gchar *
add_dims_with (GdlOnnx *model, const GdlOnnxShape *shape, gint axis, gint64 size)
{
  GdlOnnxShape changed = *shape;

  changed.dims[axis] = size;
  return gdl_onnx_add_ints (model, changed.dims, changed.ndim);
}

void
gdl_onnx_reshape_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *output,
                            gint axis)
{
  node->op_type = gdl_onnx_strdup (model, "Reshape");
  node->n_attribute = 0;
  node->n_input = 1;
  GDL_ONNX_APPEND (model, node, input, add_dims_with (model, output, axis, -1));
}

void
gdl_onnx_expand_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *output, gint axis)
{
  node->n_input = 1;
  GDL_ONNX_APPEND (model, node, input, add_dims_with (model, output, axis, 1));
}

static gboolean
takes_nearest (const GdlOnnxNode *resize)
{
  const GdlOnnxAttribute *mode = gdl_onnx_attribute (resize, "mode");

  return !mode ||
         (mode->s.len == strlen ("nearest") && !memcmp (mode->s.data, "nearest", mode->s.len));
}

gboolean
gdl_onnx_resize_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *input,
                           const GdlOnnxShape *output)
{
  const GdlOnnxAttribute *axes = gdl_onnx_attribute (node, "axes");
  const gint64 count = axes ? (gint64)axes->n_ints : input->ndim;
  gfloat scales[GDL_MAX_DIMS];

  if (count > input->ndim || input->ndim != output->ndim)
    return FALSE;
  for (gint i = 0; i < count; i++) {
    const gint64 axis = axes ? (axes->ints[i] % input->ndim + input->ndim) % input->ndim : i;
    const gfloat from = (gfloat)input->dims[axis], to = (gfloat)output->dims[axis];

    /* The runtime divides sizes like this, and rounds down the product of a scale. */
    scales[i] = to / from;
    if (scales[i] * from >= to)
      continue;
    if (takes_nearest (node))
      return FALSE;
    scales[i] *= 1 + FLT_EPSILON;
  }
  node->n_input = 2;
  GDL_ONNX_APPEND (
      model, node, input,
      gdl_onnx_add_constant (model, NULL, GDL_ONNX_TYPE (FLOAT), &count, 1, scales)->name);
  return TRUE;
}

/* The elements from one row to the next. */
static gint64
row_stride (const GdlOnnxShape *shape, GdlOnnxBatchAxis place)
{
  return place.inner * gdl_onnx_shape_span (shape, place.axis + 1, shape->ndim);
}

gboolean
gdl_onnx_rows_are_equal (const guint8 *data, const GdlOnnxShape *shape, GdlOnnxBatchAxis place,
                         gint64 rows)
{
  const gsize item = gdl_onnx_type_size (shape->type);
  const gsize size = item * gdl_onnx_count_elements (shape);
  const gsize stride = item * row_stride (shape, place);

  for (gsize at = 0; at < size; at += stride * rows)
    if (memcmp (data + at, data + at + stride, stride * (rows - 1)) != 0)
      return FALSE;
  return TRUE;
}

static const gchar *
add_reshape (GdlOnnx *model, const gchar *name, const gchar *shape)
{
  return gdl_onnx_add_node (model, "Reshape", NULL, name, shape, NULL)->output[0];
}

void
gdl_onnx_gather_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *data,
                           const GdlOnnxShape *indices, const GdlOnnxShape *output)
{
  const gint64 width = gdl_onnx_shape_span (data, 1, data->ndim);
  const gint64 count = gdl_onnx_shape_span (indices, 0, indices->ndim);
  const gchar *rows = add_reshape (model, node->input[0], INTS (model, -1, data->dims[0], width));
  const gchar *column = add_reshape (model, node->input[1], INTS (model, -1, count, 1));
  const GdlOnnxNode *spread =
      gdl_onnx_add_node (model, "Expand", NULL, column, INTS (model, 1, 1, width), NULL);
  GdlOnnxNode *chosen =
      gdl_onnx_add_node (model, "GatherElements", NULL, rows, spread->output[0], NULL);

  gdl_onnx_set_int (model, chosen, "axis", 1);
  node->input[0] = chosen->output[0];
  gdl_onnx_reshape_any_batch (model, node, output, 0);
}

static const gchar *
add_first_column (GdlOnnx *model, const gchar *name)
{
  GdlOnnxNode *node = gdl_onnx_add_node (model, "Gather", NULL, name, INTS (model, 0), NULL);

  gdl_onnx_set_int (model, node, "axis", 1);
  return node->output[0];
}

/* Booleans of the shape [batch, 1], whose values mean nothing. */
static const gchar *
batch_column (GdlOnnx *model)
{
  if (!gdl_onnx_producer (model, BATCH_COLUMN)) {
    const gchar *rows = add_reshape (model, model->graph->input[0]->name, INTS (model, 0, -1));

    gdl_onnx_add_cast (model, add_first_column (model, rows), BATCH_COLUMN, GDL_ONNX_TYPE (BOOL));
  }
  return BATCH_COLUMN;
}

GdlOnnxNode *
gdl_onnx_repeat_for_batch (GdlOnnx *model, const gchar *name, const GdlOnnxShape *shape,
                           GdlOnnxBatchAxis place, gint64 rows)
{
  /* Where has no kernel for booleans. */
  const gboolean is_boolean = shape->type == GDL_ONNX_TYPE (BOOL);

  if (model->opset < FIRST_OPSET_WITH_WHERE)
    return NULL;
  name = add_reshape (model, name, INTS (model, -1, rows, row_stride (shape, place)));
  if (rows > 1)
    name = add_first_column (model, name);
  if (is_boolean)
    name = gdl_onnx_add_cast (model, name, NULL, GDL_ONNX_TYPE (UINT8));
  /* Unlike adding zeros made of the input, this broadcasts exactly whatever the input holds. */
  name =
      gdl_onnx_add_node (model, "Where", NULL, batch_column (model), name, name, NULL)->output[0];
  if (is_boolean)
    name = gdl_onnx_add_cast (model, name, NULL, GDL_ONNX_TYPE (BOOL));
  return gdl_onnx_add_node (model, "Reshape", NULL, name,
                            add_dims_with (model, shape, place.axis, -1), NULL);
}
