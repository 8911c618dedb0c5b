/* NVTX ranges, by which profilers such as Nsight Systems show our stages.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

/* A range for a scope: g_autoptr (GdlTraced) traced = gdl_traced ("model");
 *
 * Ranges nest, and belong to the calling thread. They cost a few nanoseconds without a profiler,
 * and next to nothing in a build without NVTX's header. */
typedef const gchar GdlTraced;

GdlTraced *gdl_traced (const gchar *stage);
void gdl_traced_end (GdlTraced *traced);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlTraced, gdl_traced_end)
