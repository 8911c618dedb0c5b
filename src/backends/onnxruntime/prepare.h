/* From the file as given to the model that a GdlPreparation asks for.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "cache.h"
#include "library.h"

#define GDL_ORT_REWRITES \
  (GDL_CHANGE_BATCH | GDL_CHANGE_SIZE | GDL_CHANGE_FLOAT16 | GDL_CHANGE_PEAKS)

/* The files of a model as given. Its prepared models share it, from any thread. */
typedef struct GdlOrtSource GdlOrtSource;

/* Takes @paths: the model's, then those of its external data. */
GdlOrtSource *gdl_ort_source_new (GStrv paths);
void gdl_ort_source_free (GdlOrtSource *source);

/* Fails where the files have changed since the source was made. */
gboolean gdl_ort_source_check (const GdlOrtSource *source, const GdlBackendHost *host,
                               GError **error);

/* For the host's preparation with the `backend-options` @options (nullable). It checks the files.
 */
GdlOrtCacheEntry *gdl_ort_source_open_entry (GdlOrtSource *source, const GdlBackendHost *host,
                                             const GdlOrtLibrary *library, GHashTable *options,
                                             GError **error);

/* The ONNX file with the host's preparation, from @entry (nullable) where that has it. */
GBytes *gdl_ort_source_rewrite (GdlOrtSource *source, const GdlBackendHost *host,
                                GdlOrtCacheEntry *entry, GError **error);

/* FALSE, with an error, once the host has been cancelled. */
gboolean gdl_ort_is_wanted (const GdlBackendHost *host, GError **error);
