/* What has to be known about the stock source elements of each protocol.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/protocol.h"

#include "urisrc/location.h"

#include <gst/base/gstbasesrc.h>
#include <gst/pbutils/pbutils.h>
#include <gst/sdp/sdp.h>
#include <math.h>

#define VIDEO_STREAM_KEY "gdl-video-stream"

static gboolean
is_a (GstElement *element, const gchar *factory_prefix)
{
  return g_str_has_prefix (GST_OBJECT_NAME (gst_element_get_factory (element)), factory_prefix);
}

/* The addresses that Axis, Dahua, Foscam, D-Link and mjpg-streamer give their Motion JPEG. For any
 * other, only the answer tells a camera from a file. */
static gboolean
is_http_camera (const gchar *location)
{
  return g_regex_match_simple (
      "^(?i:https?)://(?:[^?]*/(?:mjpg/"
      "video\\.mjpg|(?:video|videostream|mjpe?g)\\.cgi)(?:\\?|$)|.*/\\?action=stream$)",
      location, G_REGEX_RAW, 0);
}

gboolean
gdl_protocol_may_be_file (const gchar *location, GdlLiveness stated)
{
  g_autofree gchar *path = gdl_location_get_path (location);

  return path || stated == GDL_LIVENESS_NO ||
         (stated == GDL_LIVENESS_AUTO && !is_http_camera (location));
}

gboolean
gdl_protocol_is_live (const gchar *location, GstElement *source_element, GdlLiveness stated)
{
  if (is_a (source_element, "filesrc"))
    return FALSE;
  if (stated != GDL_LIVENESS_AUTO)
    return stated == GDL_LIVENESS_YES;
  /* The bins are those of RTSP, RTP and RIST. */
  return GST_IS_BIN (source_element) || is_a (source_element, "rtmp") ||
         is_http_camera (location) ||
         (GST_IS_BASE_SRC (source_element) && gst_base_src_is_live (GST_BASE_SRC (source_element)));
}

static const gchar *
find_video_control (const GstSDPMessage *description)
{
  for (guint i = 0; i < gst_sdp_message_medias_len (description); i++) {
    const GstSDPMedia *track = gst_sdp_message_get_media (description, i);

    if (g_strcmp0 (gst_sdp_media_get_media (track), "video") == 0)
      return gst_sdp_media_get_attribute_val (track, "control");
  }
  return NULL;
}

/* Upstream fault: rtspsrc resolves a track's relative control URL as RFC 3986 says, which loses the
 * query and the last part of the path. Servers expect it to be appended, as FFmpeg and live555 do.
 * rtspsrc tries that second, but on a connection that the server may have closed by then. So it
 * comes first here, and a live source makes a second connection for a server that refuses it.
 * Needed in GStreamer 1.28.1.
 * https://gitlab.freedesktop.org/gstreamer/gstreamer/-/issues/1447 */
static void
choose_control_url (GstElement *rtspsrc, const GstSDPMessage *description, GdlSource *source)
{
  const gchar *control = find_video_control (description);
  g_autofree gchar *uri = NULL;

  g_object_get (rtspsrc, "location", &uri, NULL);

  const gboolean appends = !source->must_resolve_control && strchr (uri, '?') && control &&
                           !strchr ("*/?", control[0]) && !gst_uri_is_valid (control);
  source->appended_control = appends;
  g_object_set (rtspsrc, "force-non-compliant-url", appends, NULL);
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
configure_rtsp (GstElement *rtspsrc, GdlSource *source)
{
  const GdlSourceOptions *options = &source->options;
  const gdouble timeout = options->stall_timeout + GDL_HANDSHAKE_SECONDS;
  const gboolean over_tcp = options->transport == GDL_TRANSPORT_TCP;

  gst_util_set_object_arg (G_OBJECT (rtspsrc), "protocols", over_tcp ? "tcp" : "udp+udp-mcast");
  gst_util_set_object_arg (G_OBJECT (rtspsrc), "buffer-mode", "none");
  g_object_set (rtspsrc, "latency", over_tcp ? 0 : options->latency, "udp-reconnect", FALSE,
                "timeout", (guint64)0, "tcp-timeout", (guint64)(2 * timeout * G_USEC_PER_SEC),
                NULL);
  /* Closing the socket ends such a session anyway, and a pipeline stops its sources one by one. */
  if (over_tcp)
    g_object_set (rtspsrc, "teardown-timeout", (guint64)(5 * GST_MSECOND), NULL);
  g_signal_connect (rtspsrc, "select-stream", G_CALLBACK (select_first_video), NULL);
  g_signal_connect (rtspsrc, "on-sdp", G_CALLBACK (choose_control_url), source);
}

void
gdl_protocol_configure (GstElement *source_element, GdlSource *source)
{
  const GdlSourceOptions *options = &source->options;

  if (is_a (source_element, "rtspsrc")) {
    configure_rtsp (source_element, source);
  } else if (is_a (source_element, "souphttpsrc")) {
    g_object_set (source_element, "timeout",
                  (guint)ceil (options->stall_timeout) + GDL_HANDSHAKE_SECONDS, NULL);
    gst_util_set_object_arg (G_OBJECT (source_element), "http-log-level", "none");
  }
}

/* Progress, headers, redirections and statistics quote URIs. Buffering would have an application
 * pause the pipeline, and for good where the source then turns out to be live. */
gboolean
gdl_protocol_is_private (GstMessage *message)
{
  const GstMessageType type = GST_MESSAGE_TYPE (message);

  return type == GST_MESSAGE_PROGRESS || type == GST_MESSAGE_INFO ||
         type == GST_MESSAGE_BUFFERING ||
         (type == GST_MESSAGE_ELEMENT && !gst_is_missing_plugin_message (message));
}

gchar *
gdl_protocol_explain (const GdlSource *source, GstElement *source_element, GstMessage *message,
                      const gchar *cause)
{
  g_autoptr (GError) error = NULL;
  const GstStructure *details = NULL;
  guint status;

  gst_message_parse_error (message, &error, NULL);
  gst_message_parse_error_details (message, &details);
  /* souphttpsrc has no words of its own for this. */
  if (error->domain != GST_RESOURCE_ERROR)
    cause = "the connection failed";
  if (g_error_matches (error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NOT_AUTHORIZED))
    return g_strdup ("the server refused the user name or the password. Give them in `uri`, as "
                     "in rtsp://user:password@host/path.");
  if (is_a (source_element, "rtspsrc") && error->domain == GST_RESOURCE_ERROR) {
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
  const gboolean may_be_camera =
      is_a (source_element, "souphttpsrc") && !source->is_live &&
      source->options.live == GDL_LIVENESS_AUTO &&
      !(details && gst_structure_has_field (details, "http-status-code"));
  return g_strdup_printf ("%s. Check `uri`, and that the source can be reached.%s", cause,
                          may_be_camera ? " If it is a camera, set live=yes to wait for it." : "");
}
