/* Rewriting a float32 model to run in float16, or to report how near it comes to that range.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "graph.h"

/* Each takes a tidy model, leaves it so, and adds the last output that has_peaks describes. */

/* The tensors that @large (nullable) names stay in float32. */
gboolean gdl_onnx_to_float16 (GdlOnnx *model, const gchar *const *large, GError **error);
gboolean gdl_onnx_add_peaks (GdlOnnx *model, GError **error);

/* The names of the tensors at @places among the peaks of @model. */
GStrv gdl_onnx_peak_names (GdlOnnx *model, const guint *places, guint n_places, GError **error);
