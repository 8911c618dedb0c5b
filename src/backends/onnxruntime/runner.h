/* Running a session: where its outputs go, and when a CUDA graph replaces it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "session.h"

typedef struct GdlOrtRunner GdlOrtRunner;

/* @session and @signature must outlive the runner. @varying: outputs cannot be allocated
 * ahead. @graphs: transient runs may be captured. */
GdlOrtRunner *gdl_ort_runner_new (const GdlOrtSession *session, const GdlOrtSignature *signature,
                                  gboolean varying, gboolean graphs, GError **error);
void gdl_ort_runner_free (GdlOrtRunner *runner);

/* As run() of GdlBackend. */
gboolean gdl_ort_runner_run (GdlOrtRunner *runner, GdlBackendRun *run, GError **error);

/* Equal for runs whose inputs have the same shapes. A graph also depends on their addresses. */
GBytes *gdl_ort_run_get_key (const GdlBackendRun *run, gboolean with_addresses);

/* Waits for the stream, where there are any. */
gboolean gdl_ort_runner_forget_graphs (GdlOrtRunner *runner, GError **error);

/* As interrupt() of GdlBackend. */
void gdl_ort_runner_interrupt (GdlOrtRunner *runner);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlOrtRunner, gdl_ort_runner_free)

/* sessions.c: one session for each shape that is replayed as a CUDA graph. */

typedef struct GdlOrtSessions GdlOrtSessions;
typedef GdlOrtSession *(*GdlOrtOpenFunc) (gpointer user_data, GError **error);

/* @first and @signature must outlive the result. @varying and @graphs are as in
 * gdl_ort_runner_new(). @open makes another session like @first; with NULL, that runs all shapes.
 */
GdlOrtSessions *gdl_ort_sessions_new (const GdlOrtSession *first, const GdlOrtSignature *signature,
                                      gboolean varying, gboolean graphs, GdlOrtOpenFunc open,
                                      gpointer user_data, GError **error);
void gdl_ort_sessions_free (GdlOrtSessions *sessions);

/* As run() and interrupt() of GdlBackend. */
gboolean gdl_ort_sessions_run (GdlOrtSessions *sessions, GdlBackendRun *run, GError **error);
void gdl_ort_sessions_interrupt (GdlOrtSessions *sessions);
