/* Working through a list of sources, a bounded number at a time.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/reading.h"

/* Thread-safe. */
typedef struct GdlSchedule GdlSchedule;

typedef struct {
  gchar **locations;
  GHashTable *streams; /* a GInputStream by the place of the location that only names it */
  GArray *order;       /* of guint: the places of those to read */
} GdlSourceList;

/* Starts at once, and finishes the batcher after the last source. It borrows @reading and @sources.
 */
GdlSchedule *gdl_schedule_new (const GdlReading *reading, const GdlSourceList *sources,
                               guint max_open);
void gdl_schedule_free (GdlSchedule *schedule);

/* Stops the batcher, and returns when every source is closed. */
void gdl_schedule_stop (GdlSchedule *schedule);

/* The oldest unread report of a source that has closed, or NULL. */
GstStructure *gdl_schedule_pop_report (GdlSchedule *schedule);

/* At the end: the place of the source whose failure has spoilt the reading, and its error; or -1.
 * Where broken sources are passed over, that is the first one if every source was broken. */
gint gdl_schedule_get_failure (GdlSchedule *schedule, GError **error);

/* Adds the sources' copies to the fields of gdl_copy_counter_describe() in @stats, and sets
 * `sources-open`, `sources-closed` and `sources-failed`. */
void gdl_schedule_describe (GdlSchedule *schedule, GstStructure *stats);
