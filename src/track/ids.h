/* The ids that the trackers of one pipeline give out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Thread-safe. */
typedef struct GdlTrackIds GdlTrackIds;

/* The ids of the pipeline around @tracker, which is starting. They begin again with each run of
 * that pipeline. */
GdlTrackIds *gdl_track_ids_join (GstElement *tracker);
void gdl_track_ids_leave (GdlTrackIds *ids);

/* Never 0. */
guint64 gdl_track_ids_next (GdlTrackIds *ids);

/* A frame came with @id. If it is another tracker's, ours keep clear of those that will follow. */
void gdl_track_ids_avoid (GdlTrackIds *ids, guint64 id);
