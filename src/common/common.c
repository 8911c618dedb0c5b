/* The error domain.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/common.h"

GQuark
gst_dlpack_error_quark (void)
{
  return g_quark_from_static_string ("gst-dlpack-error-quark");
}

gboolean
gdl_fail (GError **error, GstDLPackError code, const gchar *format, ...)
{
  va_list arguments;

  if (!error)
    return FALSE;
  va_start (arguments, format);
  g_propagate_error (error, g_error_new_valist (GST_DLPACK_ERROR, code, format, arguments));
  va_end (arguments);
  return FALSE;
}

gboolean
gdl_fail_with_copy (const GError *failure, GError **error)
{
  g_propagate_error (error, g_error_copy (failure));
  return FALSE;
}

GstClockTime
gdl_buffer_get_position (GstBuffer *buffer, const GstSegment *segment)
{
  if (segment->format != GST_FORMAT_TIME)
    return GST_BUFFER_PTS (buffer);
  return gst_segment_to_stream_time (segment, GST_FORMAT_TIME, GST_BUFFER_PTS (buffer));
}
