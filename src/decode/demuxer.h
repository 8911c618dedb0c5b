/* Opening libavformat's demuxer on an input.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"
#include "decode/ts-starts.h"

/* Opening fails with this where the address is a camera's or a playlist's. */
#define GDL_NOT_A_FILE (g_quark_from_static_string ("gst-dlpack-not-a-file"))

/* For one thread at a time. */
typedef struct {
  enum AVCodecID whole_picture; /* its codec, where gdl_picture_file_read() gives the packet */

  GdlInput *input; /* borrowed */
  AVFormatContext *format;
  AVIOContext *io;
  gboolean is_playlist;    /* a finished one of HLS, read as one file */
  gboolean is_picture;     /* the whole file is one */
  gchar *logged;           /* an error among the packets that were read ahead while it opened */
  gint64 logged_position;  /* packets that end before this are not affected by it */
  GArray *discontinuities; /* of GdlDiscontinuity, which the packets given have yet to reach */
  GdlTsStarts ts_starts;

  gint64 position;
  gint64 n_zeros;      /* those of the next that came after the last packet */
  gint64 n_last_zeros; /* at the end of what was read */
  GError *failure; /* the first of the input's; libavformat takes some for the end of the file */

  /* For a playlist. */
  gchar *folder;           /* with its last slash; NULL on a server */
  GHashTable *ts_segments; /* the open ones, as AVIOContext */
  guint n_lists;
  gboolean is_live; /* opening was given up because it has no end */
} GdlAvDemuxer;

/* Opens it, or opens it again. @input is open and at its start. Close it also after a failure. */
gboolean gdl_av_demuxer_open (GdlAvDemuxer *demuxer, GdlInput *input, GError **error);
void gdl_av_demuxer_close (GdlAvDemuxer *demuxer);

/* @name is one of those that `ffmpeg -demuxers` lists. */
gboolean gdl_av_demuxer_is (const GdlAvDemuxer *demuxer, const gchar *name);

/* hls.c */

/* Sets up the demuxer's `format` for a playlist, and the @options with which to open it. */
void gdl_hls_set_up (GdlAvDemuxer *demuxer, AVDictionary **options);

/* Marks the largest video as the default one, where there are several variants. */
void gdl_hls_prefer_largest (AVFormatContext *format);

/* mp4.c */

/* Fails where a track claims far more frames than the file can hold. It reads no further than
 * @reach, and leaves @io at its start. */
gboolean gdl_mp4_check_counts (AVIOContext *io, gint64 reach, GError **error);
