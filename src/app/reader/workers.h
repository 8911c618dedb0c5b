/* The threads that work through a reader's list of sources.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/context.h"
#include "app/source-scheduler.h"

/* Thread-safe. */
typedef struct GdlReaderWorkers GdlReaderWorkers;

typedef struct {
  gchar **locations;
  GHashTable *streams; /* a GInputStream by the place of the location that only names it */
  GArray *order;       /* of guint: the places of those to read */
} GdlSourceList;

/* Starts @n_at_once threads, and finishes the batcher after the last source. It takes @scheduler,
 * and borrows @context and @sources. */
GdlReaderWorkers *gdl_reader_workers_new (const GdlReaderContext *context,
                                          const GdlSourceList *sources,
                                          GdlSourceScheduler *scheduler, guint n_at_once);
void gdl_reader_workers_free (GdlReaderWorkers *workers);

/* Stops the batcher, and returns when every source is closed. */
void gdl_reader_workers_stop (GdlReaderWorkers *workers);

/* The oldest unread report of a source that has closed, or NULL. */
GstStructure *gdl_reader_workers_pop_report (GdlReaderWorkers *workers);

/* At the end: the place of the source whose failure has spoilt the reading, and its error; or -1.
 * Where broken sources are passed over, that is the first one if every source was broken. */
gint gdl_reader_workers_get_failure (GdlReaderWorkers *workers, GError **error);

/* Adds the sources' copies to the fields of gdl_copy_counter_describe() in @stats, and sets
 * `sources-open`, `sources-closed` and `sources-failed`. */
void gdl_reader_workers_describe (GdlReaderWorkers *workers, GstStructure *stats);
