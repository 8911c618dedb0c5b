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

  gboolean has_varying_shapes; /* the shape of a result can depend on the data */
  gboolean is_eager;           /* it cannot be replayed, for that reason or another */
} GdlOrtSummary;

/* Fails for a file that is not a whole ONNX model. @files (optional) gets @path, then those of its
 * external data. */
gboolean gdl_ort_summarise (const GdlBackendHost *host, const gchar *path, GdlOrtSummary *summary,
                            GStrv *files, GError **error);
