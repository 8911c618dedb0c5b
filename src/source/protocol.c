/* What has to be known about the stock source elements of each protocol.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/protocol.h"

#include <gst/base/gstbasesrc.h>
#include <math.h>

#define VIDEO_STREAM_KEY "gdl-video-stream"

static gboolean
is_a (GstElement *element, const gchar *factory_prefix)
{
  return g_str_has_prefix (GST_OBJECT_NAME (gst_element_get_factory (element)), factory_prefix);
}

gboolean
gdl_protocol_is_live (GstElement *origin, GdlLiveness stated)
{
  if (is_a (origin, "filesrc"))
    return FALSE;
  if (stated != GDL_LIVENESS_AUTO)
    return stated == GDL_LIVENESS_YES;
  /* The bins are those of RTSP, RTP and RIST. */
  return GST_IS_BIN (origin) || is_a (origin, "rtmp") ||
         (GST_IS_BASE_SRC (origin) && gst_base_src_is_live (GST_BASE_SRC (origin)));
}

/* The server is not even asked for the other streams. It offers them again after a redirection. */
static gboolean
select_first_video (GstElement *rtspsrc, guint index, GstCaps *caps, gpointer unused)
{
  const gchar *media = gst_structure_get_string (gst_caps_get_structure (caps, 0), "media");
  const guint chosen = GPOINTER_TO_UINT (g_object_get_data (G_OBJECT (rtspsrc), VIDEO_STREAM_KEY));

  if (g_strcmp0 (media, "video") != 0 || (chosen && chosen != index + 1))
    return FALSE;
  g_object_set_data (G_OBJECT (rtspsrc), VIDEO_STREAM_KEY, GUINT_TO_POINTER (index + 1));
  return TRUE;
}

/* Timestamps stay the camera's own, which `max-fps` needs; they meet the pipeline's clock after
 * decoding. Stalls are noticed, and connections made again, by the caller. */
static void
configure_rtsp (GstElement *rtspsrc, const GdlSourceOptions *options)
{
  const gdouble patience = options->stall_timeout + GDL_HANDSHAKE_SECONDS;
  const gboolean over_tcp = options->transport == GDL_TRANSPORT_TCP;

  gst_util_set_object_arg (G_OBJECT (rtspsrc), "protocols", over_tcp ? "tcp" : "udp+udp-mcast");
  gst_util_set_object_arg (G_OBJECT (rtspsrc), "buffer-mode", "none");
  g_object_set (rtspsrc, "latency", over_tcp ? 0 : options->latency, "udp-reconnect", FALSE,
                "timeout", (guint64)0, "tcp-timeout", (guint64)(2 * patience * G_USEC_PER_SEC),
                NULL);
  /* Closing the socket ends such a session anyway, and a pipeline stops its sources one by one. */
  if (over_tcp)
    g_object_set (rtspsrc, "teardown-timeout", (guint64)(5 * GST_MSECOND), NULL);
  g_signal_connect (rtspsrc, "select-stream", G_CALLBACK (select_first_video), NULL);
}

void
gdl_protocol_configure (GstElement *origin, const GdlSourceOptions *options)
{
  if (is_a (origin, "rtspsrc")) {
    configure_rtsp (origin, options);
  } else if (is_a (origin, "souphttpsrc")) {
    g_object_set (origin, "timeout", (guint)ceil (options->stall_timeout) + GDL_HANDSHAKE_SECONDS,
                  NULL);
    gst_util_set_object_arg (G_OBJECT (origin), "http-log-level", "none");
  }
}

gchar *
gdl_protocol_explain (GstElement *origin, GstMessage *message, const gchar *cause)
{
  g_autoptr (GError) error = NULL;
  const GstStructure *details = NULL;
  guint status;

  gst_message_parse_error (message, &error, NULL);
  gst_message_parse_error_details (message, &details);
  if (error->code == GST_RESOURCE_ERROR_NOT_AUTHORIZED)
    return g_strdup ("the server refused the user name or the password. Give them in `uri`, as "
                     "in rtsp://user:password@host/path.");
  if (is_a (origin, "rtspsrc")) {
    if (error->code == GST_RESOURCE_ERROR_NOT_FOUND)
      return g_strdup ("the server has no such stream. Check the path in `uri`.");
    if (error->code == GST_RESOURCE_ERROR_OPEN_READ_WRITE)
      return g_strdup ("nothing answers at that address. Check `uri`, and that the camera is on.");
    if (details && gst_structure_get_uint (details, "rtsp-status-code", &status))
      return g_strdup_printf ("the server refused it with status %u. Check the path in `uri`, or "
                              "try the other `transport`.",
                              status);
    return g_strdup_printf ("%s. Check that it has video, and try the other `transport`.", cause);
  }
  return g_strdup_printf ("%s. Check `uri`, and that the source can be reached.", cause);
}
