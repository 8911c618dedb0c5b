/* Writing H.264 to an MP4 or QuickTime file that plays up to its latest frame at every moment.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <gst/video/video.h>

typedef struct GdlMp4Writer GdlMp4Writer;

/* @fd is an empty file or a pipe, and stays the caller's. @avcc is the caps' `codec_data`. */
GdlMp4Writer *gdl_mp4_writer_new (gint fd, gboolean is_quicktime, const GstVideoInfo *info,
                                  GstBuffer *avcc);
void gdl_mp4_writer_free (GdlMp4Writer *writer);

/* Frames come in the order in which they are shown. The file's times count from the first @time.
 * After a failure, here or in finishing, the file holds the frames that were added before. */
gboolean gdl_mp4_writer_add (GdlMp4Writer *writer, GstBuffer *frame, GstClockTime time,
                             GError **error);

/* Adds the index of all frames, which some players need for the duration and for seeking. */
gboolean gdl_mp4_writer_finish (GdlMp4Writer *writer, GError **error);
