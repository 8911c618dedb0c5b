/* Ways for an ONNX model to take any batch with constants alone. A Shape node would do it too, but
 * the CUDA provider leaves the arithmetic after one to the CPU.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "infer.h"

/* Where the batch lies in a tensor. It may share its axis: in [batch * heads, ...], @inner is the
 * number of heads, and in [tokens * batch, ...] it is 1. */
typedef struct {
  gint axis;
  gint64 inner;
} GdlOnnxBatchAxis;

/* The shape of the only input, with -1 for what varies. */
gboolean gdl_onnx_get_input_shape (const GdlOnnx *model, GdlOnnxShape *shape, GError **error);

/* States @shape for an input or output. -1 on the first axis is the batch. */
void gdl_onnx_declare_shape (GdlOnnx *model, GdlOnnxValue *value, const GdlOnnxShape *shape);

/* These give a node constants in place of its target shape. @output is its shape for some batch,
 * and on @axis it follows the data from then on. Any node that only changes a shape can become a
 * Reshape. A Resize is left alone where no scales give the same pixels. */
void gdl_onnx_reshape_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *output,
                                 gint axis);
void gdl_onnx_expand_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *output,
                                gint axis);
gboolean gdl_onnx_resize_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *input,
                                    const GdlOnnxShape *output);

/* For a Gather on the first axis whose data and indices have the given shapes for one frame, with
 * the batch outermost: each frame's indices then choose among that frame's data. */
void gdl_onnx_gather_any_batch (GdlOnnx *model, GdlOnnxNode *node, const GdlOnnxShape *data,
                                const GdlOnnxShape *indices, const GdlOnnxShape *output);

/* Whether @data, of @shape, is the same for each of its @rows. */
gboolean gdl_onnx_rows_are_equal (const guint8 *data, const GdlOnnxShape *shape,
                                  GdlOnnxBatchAxis place, gint64 rows);

/* Adds nodes that repeat the first of the @rows of the tensor @name for every row of the model's
 * input, and returns the last of them. NULL where the operator set is too old. */
GdlOnnxNode *gdl_onnx_repeat_for_batch (GdlOnnx *model, const gchar *name,
                                        const GdlOnnxShape *shape, GdlOnnxBatchAxis place,
                                        gint64 rows);
