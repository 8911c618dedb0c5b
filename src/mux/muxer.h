/* Writing H.264 and audio to a file that plays up to its latest frame at every moment.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "mux/audio.h"

#include <gst/video/video.h>

/* For one thread at a time. */
typedef struct GdlMuxer GdlMuxer;

/* @fd is an empty file or a pipe, and stays the caller's. @format is mp4, mov or matroska. @avcc is
 * the caps' `codec_data`. Takes @audio, which may be NULL, also on failure. */
GdlMuxer *gdl_muxer_new (gint fd, const gchar *format, const GstVideoInfo *info, GstBuffer *avcc,
                         GdlAudioReader *audio, GError **error);
void gdl_muxer_free (GdlMuxer *muxer);

/* Frames come in the order in which they are shown. Each is written with the audio up to its end.
 * After a failure, here or in finishing, the file holds the frames that were added before. */
gboolean gdl_muxer_add (GdlMuxer *muxer, GstBuffer *frame, GstClockTimeDiff time, GError **error);

/* Adds the audio up to @end, and the index that players need for the duration and for seeking. */
gboolean gdl_muxer_finish (GdlMuxer *muxer, GstClockTimeDiff end, GError **error);
