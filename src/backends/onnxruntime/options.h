/* The `backend-options` of this back end.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "summary.h"

typedef struct {
  gboolean tf32;
  gboolean graphs;
  gboolean fuse; /* cuDNN compiles each convolution with its bias, for one input shape */
  gboolean tensorrt;
  gboolean nhwc; /* our choice, where the user made none */
  gint threads;  /* 0 leaves it to the runtime */
  gboolean states_threads, states_tf32, states_fuse;

  /* The `provider.KEY` options, without the prefix. Both texts belong to the caller's table. */
  GHashTable *provider;
} GdlOrtOptions;

/* Reads @given, with defaults that suit the model and the host's preparation. Unref
 * options->provider afterwards, on failure too. */
gboolean gdl_ort_options_parse (GdlOrtOptions *options, const GdlBackendHost *host,
                                const GdlOrtSummary *summary, GHashTable *given, GError **error);
