/* What every internal file needs: the debug category, the error domain and small shared types.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/gstreamer-1.26.h"

#include <gst/dlpack/dlpack.h>

/* The category of a file that logs. Files that give the same name share one. It is made when the
 * library loads, since that has many ways in, and a level only reaches categories that exist. */
#define GDL_DEFINE_DEBUG_CATEGORY(name, description)                   \
  GST_DEBUG_CATEGORY_STATIC (debug_category);                          \
  __attribute__ ((constructor)) static void make_debug_category (void) \
  {                                                                    \
    GST_DEBUG_CATEGORY_INIT (debug_category, name, 0, description);    \
  }
#undef GST_CAT_DEFAULT
#define GST_CAT_DEFAULT debug_category

/* Pixels; x and y are the top left corner. */
typedef struct {
  gint x, y, width, height;
} GdlRect;

/* Sets @error in our domain. Always FALSE, so that a caller can return it. */
gboolean gdl_fail (GError **error, GstDLPackError code, const gchar *format, ...)
    G_GNUC_PRINTF (3, 4);

/* For a @failure that lasts, and is given each time. Always FALSE. */
gboolean gdl_fail_with_copy (const GError *failure, GError **error);

/* The time in its stream that a player would show for @buffer. Timestamps can start above 0, as
 * they do in an MP4 with B-frames. */
GstClockTime gdl_buffer_get_position (GstBuffer *buffer, const GstSegment *segment);
