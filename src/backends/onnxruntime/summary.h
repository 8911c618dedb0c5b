/* What must be known of an ONNX file before its session is made; the runtime does not tell.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"

typedef struct {
  gboolean has_convolutions;
  gboolean is_half;   /* most of its weights have 16 bits */
  gboolean is_coarse; /* some of them have, or it quantises */
  gboolean sorts;
  gboolean has_layers; /* convolutions or matrix products */
  gboolean reads_shapes;
  gboolean is_quantised;
  gboolean is_rewritable;
  gdouble n_weights;
  const gchar *precision; /* as in GdlModelInfo */

  /* Why its convolutions must not be fused, as a static sentence, or NULL. That says something
   * only of a model that the runtime has rewritten as channels-last. */
  const gchar *fusing_obstacle;

  /* An operator of the model, as a static string, or NULL. */
  const gchar *varying_operator; /* the shape of its result can depend on the data */
  const gchar *eager_operator;   /* it cannot be replayed; varying ones are such, too */
} GdlOrtSummary;

/* Fails for a file that is not a whole ONNX model. @external_files is optional. */
gboolean gdl_ort_summarise (const GdlBackendHost *host, const gchar *path, GdlOrtSummary *summary,
                            GStrv *external_files, GError **error);
