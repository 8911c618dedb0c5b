/* Following the batch of an ONNX model through one node, with a rule for each kind of operator.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "any-batch.h"

typedef struct {
  GdlOnnx *model;
  gint64 rows;        /* of the fixed batch */
  GHashTable *shapes; /* names to GdlOnnxShape */
  GHashTable *places; /* names to GdlOnnxBatchAxis, for the tensors that have the batch */
} GdlOnnxLift;

/* Notes where the outputs of @node have the batch, and changes the node so that it takes any. */
gboolean gdl_onnx_lift_node (const GdlOnnxLift *lift, GdlOnnxNode *node, GError **error);
