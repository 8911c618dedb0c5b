/* NVTX ranges, by which profilers such as Nsight Systems show our stages.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

/* Ranges nest, and belong to the calling thread. They cost a few nanoseconds without a profiler,
 * and nothing in a build without NVTX's header. */
void gdl_trace_begin (const gchar *stage);
void gdl_trace_end (void);

/* The same for a scope: g_autoptr (GdlTraced) traced = gdl_traced ("model"); */
typedef const gchar GdlTraced;

static inline GdlTraced *
gdl_traced (const gchar *stage)
{
  gdl_trace_begin (stage);
  return stage;
}

static inline void
gdl_traced_end (GdlTraced *traced)
{
  gdl_trace_end ();
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlTraced, gdl_traced_end)
