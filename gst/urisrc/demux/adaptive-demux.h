/* What has to be known about the demuxers of HLS and DASH, which fetch their own segments.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef enum {
  GDL_PLAYLIST_NONE, /* the source is of another kind */
  GDL_PLAYLIST_OPENING,
  GDL_PLAYLIST_LIVE,
  GDL_PLAYLIST_FINISHED,
} GdlPlaylistState;

/* Called from a streaming thread before each track's first packet, and before its EOS. FALSE drops
 * that, and the rest of the track. */
typedef gboolean (*GdlPlaylistFunc) (GdlPlaylistState state, gpointer data);

/* Does nothing, and returns FALSE, unless @element is such a demuxer. @location is as typed. */
gboolean gdl_playlist_watch (GstElement *element, const gchar *location, GdlPlaylistFunc func,
                             gpointer data);

/* Ends the stream of every such demuxer within @bin, after the frames that its parsers still hold.
 * It blocks for as long as downstream does. */
void gdl_playlist_drain (GstBin *bin);
