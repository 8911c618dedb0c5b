/* What the examples share: starting and stopping a pipeline, and exiting on any error.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "example.h"

void
example_fail (const gchar *message)
{
  g_printerr ("error: %s\n", message);
  /* Not exit(), which would unload CUDA under a pipeline that is still running. */
  _Exit (1);
}

void
example_check (const GError *error)
{
  if (error)
    example_fail (error->message);
}

GstElement *
example_parse (const gchar *description)
{
  g_autoptr (GError) error = NULL;
  g_autoptr (GstElement) sink = NULL;
  GstElement *pipeline = gst_parse_launch (description, &error);

  example_check (error);
  sink = gst_bin_get_by_name (GST_BIN (pipeline), "sink");
  g_object_set (sink, "sync", FALSE, "max-buffers", 4, NULL);
  gst_dlpack_app_sink_prepare (sink);
  return gst_object_ref_sink (pipeline);
}

void
example_set (GstElement *pipeline, const gchar *name, const gchar *property, const gchar *value)
{
  g_autoptr (GstElement) element = gst_bin_get_by_name (GST_BIN (pipeline), name);

  gst_util_set_object_arg (G_OBJECT (element), property, value);
}

static void
check_bus (GstElement *pipeline)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);
  g_autoptr (GstMessage) message = gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR);
  g_autoptr (GError) error = NULL;

  if (message)
    gst_message_parse_error (message, &error, NULL);
  example_check (error);
}

GstBuffer *
example_pull (GstElement *pipeline, GstCaps **caps)
{
  g_autoptr (GstElement) sink = gst_bin_get_by_name (GST_BIN (pipeline), "sink");
  GstBuffer *buffer;

  do {
    buffer = gst_dlpack_app_sink_pull (sink, 100 * GST_MSECOND, caps);
    check_bus (pipeline);
  } while (!buffer && !gst_app_sink_is_eos (GST_APP_SINK (sink)));
  return buffer;
}

void
example_stop (GstElement *pipeline)
{
  gst_element_set_state (pipeline, GST_STATE_NULL);
  gst_object_unref (pipeline);
}

int
example_finish (gboolean right)
{
  g_autoptr (GstStructure) stats = gst_dlpack_get_copy_stats ();
  guint64 copies = 0;

  gst_structure_get_uint64 (stats, "copies", &copies);
  g_print ("copies: %" G_GUINT64_FORMAT "\n%s\n", copies, right ? "results match" : "MISMATCH");
  return right && copies == 0 ? 0 : 1;
}
