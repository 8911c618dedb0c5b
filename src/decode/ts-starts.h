/* Where a recording may begin within a transport stream. libavformat tells of a packet only where
 * its continuity counter breaks, and a pipe cannot be read again, so the bytes are searched as they
 * are read.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

/* A PAT with a muxer's first counter, which is 0 for FFmpeg's and 1 for GStreamer's. */
typedef struct {
  gint64 position;
  gint counter;
  gint64 clock_position; /* of the next packet that has a clock and no payload, or 0 */
} GdlTsStart;

/* It begins zeroed. */
typedef struct {
  GdlTsStart latest[128]; /* a ring, with room for all that libavformat reads ahead */
  guint count;            /* of all that were found */
  guint64 bytes;          /* the latest that were looked at, since a read can end within a header */
  guint n_wanted;         /* to complete the header that may have begun among them */
} GdlTsStarts;

/* For each read. @position is that of @data. */
void gdl_ts_starts_search (GdlTsStarts *starts, gint64 position, const guint8 *data, gsize size);

/* The last one between two positions, or NULL. */
const GdlTsStart *gdl_ts_starts_find (const GdlTsStarts *starts, gint64 after, gint64 before);
