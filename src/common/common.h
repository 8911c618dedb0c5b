/* What every internal file needs: the debug category, the error domain and small shared types.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/dlpack/dlpack.h>

GST_DEBUG_CATEGORY_EXTERN (gdl_debug);
#ifdef GST_CAT_DEFAULT
#undef GST_CAT_DEFAULT
#endif
#define GST_CAT_DEFAULT gdl_debug

/* Pixels; x and y are the top left corner. */
typedef struct {
  gint x, y, width, height;
} GdlRect;

/* Sets up the debug category. Every public entry point that can come first calls it. */
void gdl_init (void);

/* Sets @error in our domain. Always FALSE, so that a caller can return it. */
gboolean gdl_fail (GError **error, GstDLPackError code, const gchar *format, ...)
    G_GNUC_PRINTF (3, 4);

/* The time in its stream that a player would show for @buffer. Timestamps can start above 0, as
 * they do in an MP4 with B-frames. */
GstClockTime gdl_buffer_get_position (GstBuffer *buffer, const GstSegment *segment);
