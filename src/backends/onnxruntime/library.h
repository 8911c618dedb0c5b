/* Choosing and loading the ONNX Runtime library, and turning its statuses into errors.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"

#include <onnxruntime_c_api.h>

/* Lives as long as the process. */
typedef struct {
  const OrtApi *api;
  OrtEnv *env;
  gchar *path;
  const gchar *version;
  guint minor_version;

  /* cudaGetLastError() of the CUDA provider's runtime; NULL until that is loaded. */
  int (*take_cuda_error) (void);
} GdlOrtLibrary;

/* The library for the host's device, with its CUDA provider loaded where that is a GPU. */
const GdlOrtLibrary *gdl_ort_library_get (const GdlBackendHost *host, GError **error);

/* Sends what the runtime logs on this thread, outside any session, to @host; NULL discards it. */
void gdl_ort_log_to (const GdlBackendHost *host);

/* Takes @status and returns whether it means success. Otherwise @error gets the runtime's words,
 * with the code error_no_memory where they say so, and @code where not. */
gboolean gdl_ort_check (const OrtApi *api, const GdlBackendHost *host, OrtStatus *status, gint code,
                        GError **error);
