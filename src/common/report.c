/* Errors and warnings on the bus.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/report.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpack", "Settings and messages")

static GError *
to_gstreamer_error (const GError *error)
{
  const gchar *text = error->message;

  if (error->domain != GST_DLPACK_ERROR)
    return g_error_copy (error);
  switch ((GstDLPackError)error->code) {
    case GST_DLPACK_ERROR_INVALID:
    case GST_DLPACK_ERROR_COPY:
      return g_error_new_literal (GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_SETTINGS, text);
    case GST_DLPACK_ERROR_NOT_FOUND:
    case GST_DLPACK_ERROR_NO_DEVICE:
      return g_error_new_literal (GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NOT_FOUND, text);
    case GST_DLPACK_ERROR_NO_MEMORY:
      return g_error_new_literal (GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NO_SPACE_LEFT, text);
    case GST_DLPACK_ERROR_UNSUPPORTED:
      return g_error_new_literal (GST_STREAM_ERROR, GST_STREAM_ERROR_FORMAT, text);
    case GST_DLPACK_ERROR_MODEL:
      return g_error_new_literal (GST_LIBRARY_ERROR, GST_LIBRARY_ERROR_FAILED, text);
    case GST_DLPACK_ERROR_DEVICE:
      break;
  }
  return g_error_new_literal (GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_FAILED, text);
}

void
gdl_report_error (GstElement *element, const GError *error)
{
  g_autoptr (GError) posted = to_gstreamer_error (error);

  GST_WARNING_OBJECT (element, "error: %s", error->message);
  gst_element_post_message (element, gst_message_new_error (GST_OBJECT (element), posted, NULL));
}

/* Upstream fault: gst-launch-1.0 prints warnings on standard output, and with -q not at all. JSON
 * on standard output needs -q, and a copy or a fallback must not be silent for that. No element is
 * told of -q, so there they always go to standard error too. Seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gstreamer/tools/gst-launch.c */
static GError *
announce (GstElement *element, const gchar *kind, const gchar *text)
{
  const gchar *program = g_get_prgname ();
  g_autofree gchar *valid = g_utf8_make_valid (text, -1);

  if (g_str_has_prefix (program ? program : "", "gst-launch"))
    g_printerr ("%s: from element %s: %s\n", kind, GST_ELEMENT_NAME (element), valid);
  return g_error_new_literal (GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_SETTINGS, valid);
}

void
gdl_report_copy (GstElement *element, const gchar *text, const gchar *kind)
{
  g_autoptr (GError) posted = announce (element, "WARNING", text);
  GstStructure *details =
      kind ? gst_structure_new ("details", "copy", G_TYPE_STRING, kind, NULL) : NULL;

  GST_WARNING_OBJECT (element, "%s", text);
  gst_element_post_message (
      element, gst_message_new_warning_with_details (GST_OBJECT (element), posted, NULL, details));
}

void
gdl_report_warning (GstElement *element, const gchar *text)
{
  gdl_report_copy (element, text, NULL);
}

void
gdl_report_info (GstElement *element, const gchar *text)
{
  g_autoptr (GError) posted = announce (element, "INFO", text);

  GST_INFO_OBJECT (element, "%s", text);
  gst_element_post_message (element, gst_message_new_info (GST_OBJECT (element), posted, NULL));
}
