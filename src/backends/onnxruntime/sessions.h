/* The sessions of one model: one for each shape that is replayed as a CUDA graph.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "signature.h"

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
