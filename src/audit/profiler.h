/* Hearing from CUPTI of every copy that the driver makes. The caller serialises these calls.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "audit/totals.h"

/* Called late and in any thread: CUPTI's own, or one that flushes. */
typedef struct {
  void (*copied) (const GdlDriverCopy *copy);
  void (*lost) (guint64 records);
} GdlCopyListener;

/* @listener must live as long as the process. */
gboolean gdl_profiler_start (const GdlCopyListener *listener, GError **error);

/* Tells the listener of everything so far. */
void gdl_profiler_flush (void);

/* Leaves CUPTI free for another profiler. */
void gdl_profiler_stop (void);
