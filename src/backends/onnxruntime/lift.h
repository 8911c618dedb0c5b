/* Making the fixed batch of an ONNX model dynamic.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "any-batch.h"

/* The only input must have a fixed size. Fails where a node works across the batch, or the batch
 * cannot be followed through one. The model is tidy before and after; on failure it is only fit to
 * be freed. */
gboolean gdl_onnx_lift_batch (GdlOnnx *model, GError **error);

/* lift-node.c */

typedef struct {
  GdlOnnx *model;
  gint64 rows;        /* of the fixed batch */
  GHashTable *shapes; /* names to GdlOnnxShape */
  GHashTable *places; /* names to GdlOnnxBatchAxis, for the tensors that have the batch */
} GdlOnnxLift;

/* Notes where the outputs of @node have the batch, and changes the node so that it takes any. */
gboolean gdl_onnx_lift_node (const GdlOnnxLift *lift, GdlOnnxNode *node, GError **error);
