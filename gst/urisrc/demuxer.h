/* From a location to the packets of its first video stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/playlist.h"
#include "urisrc/source.h"

/* An element message, posted in place of any data by what was opened as a file and is a camera. */
#define GDL_TURNS_OUT_LIVE "gdl-turns-out-live"

/* A bin with the pad `src`. It is played once and thrown away, and posts at most one error, which
 * names the source, the cause and the remedy. What follows from that is up to its owner. */
#define GDL_TYPE_DEMUXER (gdl_demuxer_get_type ())
G_DECLARE_FINAL_TYPE (GdlDemuxer, gdl_demuxer, GDL, DEMUXER, GstBin)

/* Floating. */
GstElement *gdl_demuxer_new (GdlSource *source, GError **error);

/* The monotonic time at which a live source last gave any data, or 0. Thread-safe. */
gint64 gdl_demuxer_get_received_at (GdlDemuxer *self);

/* Thread-safe. */
GdlPlaylistState gdl_demuxer_get_playlist_state (GdlDemuxer *self);

/* Sets it to NULL, where nothing downstream blocks. It takes as long as the source element does. */
void gdl_demuxer_stop (GdlDemuxer *self);
