/* Loading the CUDA provider, and the little that this module asks of the driver itself.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "library.h"

/* Loads the provider with the NVIDIA libraries that it needs. Fails with error_no_device. */
gboolean gdl_ort_cuda_load_provider (GdlOrtLibrary *library, const GdlBackendHost *host,
                                     GError **error);

/* Creating and destroying sessions synchronises the whole device, which fails, and spoils the
 * capture, while any stream is being captured. Those take this lock to read, captures to write. */
extern GRWLock gdl_ort_capture_lock;

/* Releases a value that owns GPU memory, on any thread, and keeps that thread's context. */
void gdl_ort_cuda_release_value (const OrtApi *api, OrtValue *value);

/* Queues a copy within the device on the host's stream. */
gboolean gdl_ort_cuda_copy (const GdlBackendHost *host, gpointer to, gconstpointer from, gsize size,
                            GError **error);
