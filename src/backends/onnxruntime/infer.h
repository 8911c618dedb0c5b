/* The shapes and values within an ONNX model, as ONNX Runtime's CPU provider works them out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "graph.h"
#include "library.h"

typedef struct {
  gint type; /* ONNX's */
  gint ndim;
  gint64 dims[GDL_MAX_DIMS];
} GdlOnnxShape;

typedef struct {
  GdlOnnxShape shape;
  gsize size;
  guint8 data[];
} GdlOnnxArray;

#define gdl_onnx_count_elements(shape) gdl_shape_count ((shape)->ndim, (shape)->dims)

/* The product of the dimensions from @first up to, but without, @end. */
static inline gint64
gdl_onnx_shape_span (const GdlOnnxShape *shape, gint first, gint end)
{
  return (gint64)gdl_shape_count (end - first, shape->dims + first);
}

/* The shapes in a tidy model whose only input has the shape @input, as a table from names to
 * GdlOnnxShape. Nothing runs, and the weights are not read. Scalars are left out, and so are
 * shapes that depend on the data. */
GHashTable *gdl_onnx_infer_shapes (GdlOnnx *model, const GdlOnnxShape *input, GError **error);

/* Runs @nodes, which are in order and read only constants and each other's outputs, apart from
 * Shape and Size nodes whose inputs are in @shapes. Returns a table from the names of their outputs
 * to GdlOnnxArray, without those that are not tensors of numbers. */
GHashTable *gdl_onnx_evaluate (GdlOnnx *model, const GPtrArray *nodes, GHashTable *shapes,
                               GError **error);
