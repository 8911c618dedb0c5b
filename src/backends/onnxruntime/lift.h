/* Making the fixed batch of an ONNX model dynamic.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "graph.h"

/* The only input must have a fixed size. Fails where a node works across the batch, or the batch
 * cannot be followed through one. The model is tidy before and after; on failure it is only fit to
 * be freed. */
gboolean gdl_onnx_lift_batch (GdlOnnx *model, GError **error);
