/* From a location to the packets of its first video stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/demux/adaptive-demux.h"
#include "urisrc/source.h"

/* An element message, posted in place of any data by what was opened as a file and is a camera. */
#define GDL_TURNS_OUT_LIVE "gdl-turns-out-live"

/* A bin with the pad `src`. It is played once and thrown away, and posts at most one error, which
 * names the source, the cause and the remedy. What follows from that is up to its owner. */
#define GDL_TYPE_DEMUX_BIN (gdl_demux_bin_get_type ())
G_DECLARE_FINAL_TYPE (GdlDemuxBin, gdl_demux_bin, GDL, DEMUX_BIN, GstBin)

/* Floating. */
GstElement *gdl_demux_bin_new (GdlSource *source, GError **error);

/* The monotonic time at which a live source last gave any data, or 0. Thread-safe. */
gint64 gdl_demux_bin_get_received_at (GdlDemuxBin *self);

/* Thread-safe. */
GdlPlaylistState gdl_demux_bin_get_playlist_state (GdlDemuxBin *self);

/* Sets it to NULL, where nothing downstream blocks. It takes as long as the source element does. */
void gdl_demux_bin_stop (GdlDemuxBin *self);
