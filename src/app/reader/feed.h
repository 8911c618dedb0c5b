/* One source of a reader, from its opening to its report.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/reading.h"
#include "app/reader/report.h"

typedef struct GdlFeed GdlFeed;

/* One thread makes these four calls, in this order. A failure to start is given at the end.
 *
 * With a @stream, @location is only its name. @n_sources are read at once, this one included. */
GdlFeed *gdl_feed_new (const GdlReading *reading, const gchar *location, GInputStream *stream,
                       guint index, guint n_sources);
void gdl_feed_start (GdlFeed *feed);
gboolean gdl_feed_run_to_end (GdlFeed *feed, GError **error);
void gdl_feed_free (GdlFeed *feed);

/* After its end. @error is what the end gave. */
GdlReport gdl_feed_make_report (GdlFeed *feed, const GError *error);

/* The rest is thread-safe. */

guint gdl_feed_get_index (const GdlFeed *feed);

/* Known once it has started. */
gboolean gdl_feed_is_live (GdlFeed *feed);

/* Ends it early, without an error. It does not wait. */
void gdl_feed_cancel (GdlFeed *feed);

/* Its copy counts. */
GstStructure *gdl_feed_get_stats (GdlFeed *feed);
