/* Doing the shape arithmetic of an ONNX model ahead, for one size of input.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "infer.h"

/* Fixes the only input at the size of @input. A dynamic batch stays dynamic, and so does any
 * arithmetic on it that constants cannot replace. The model is tidy before and after; on failure it
 * is only fit to be freed. */
gboolean gdl_onnx_fold_shapes (GdlOnnx *model, const GdlTensorInfo *input, GError **error);

/* The same for the shape @input, whose batch may be -1. Returns the shapes as
 * gdl_onnx_infer_shapes() does, for 1 row where the batch is dynamic. */
GHashTable *gdl_onnx_fold_for (GdlOnnx *model, const GdlOnnxShape *input, GError **error);
