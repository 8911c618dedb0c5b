/* Running a session: where its outputs go, and when a CUDA graph replaces it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "signature.h"

typedef struct GdlOrtRunner GdlOrtRunner;

/* @session and @signature must outlive the runner. @varying: outputs cannot be allocated
 * ahead. @graphs: transient runs may be captured. */
GdlOrtRunner *gdl_ort_runner_new (const GdlOrtSession *session, const GdlOrtSignature *signature,
                                  gboolean varying, gboolean graphs, GError **error);
void gdl_ort_runner_free (GdlOrtRunner *runner);

/* As run() of GdlBackend. */
gboolean gdl_ort_runner_run (GdlOrtRunner *runner, GdlBackendRun *run, GError **error);

/* Equal for runs whose inputs have the same shapes. */
GBytes *gdl_ort_run_get_shapes (const GdlBackendRun *run);

/* Waits for the stream, where there are any. */
gboolean gdl_ort_runner_forget_graphs (GdlOrtRunner *runner, GError **error);

/* As interrupt() of GdlBackend. */
void gdl_ort_runner_interrupt (GdlOrtRunner *runner);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlOrtRunner, gdl_ort_runner_free)
