/* What all users of FFmpeg's libraries need: clean-up, error texts and the log.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/libav.h"

GST_DEBUG_CATEGORY_STATIC (ffmpeg_debug);

static GPrivate current_capture;

gboolean
gdl_check_frame_size (gint width, gint height, GError **error)
{
  if (MAX (width, height) <= GDL_MAX_FRAME_SIDE && (gint64)width * height <= GDL_MAX_FRAME_PIXELS)
    return TRUE;
  return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                   "its frames are %dx%d, and the limit is %d pixels a side and %d megapixels. "
                   "Scale it down, or cut it into tiles.",
                   width, height, GDL_MAX_FRAME_SIDE, GDL_MAX_FRAME_PIXELS / 1000000);
}

/* The levels below a warning are left out: they repeat URLs and HTTP headers, secrets included. */
static void
on_log (void *context, int level, const char *format, va_list arguments)
{
  GdlLogCapture *capture = g_private_get (&current_capture);
  g_autofree gchar *text = NULL;

  if (level > AV_LOG_WARNING)
    return;
  text = g_strstrip (g_strdup_vprintf (format, arguments));
  GST_CAT_DEBUG (ffmpeg_debug, "%s", text);
  if (level <= AV_LOG_ERROR && capture && !capture->first_error && *text &&
      (!capture->context || capture->context == context))
    capture->first_error = g_utf8_make_valid (text, strlen (text) - g_str_has_suffix (text, "."));
}

void
gdl_libav_capture_log (GdlLogCapture *capture)
{
  static gsize has_category;

  if (g_once_init_enter (&has_category)) {
    GST_DEBUG_CATEGORY_INIT (ffmpeg_debug, "dlpackffmpeg", 0, "FFmpeg's warnings and errors");
    g_once_init_leave (&has_category, TRUE);
  }
  /* Each time, since the process has one callback and gst-libav sets its own when it is loaded. */
  av_log_set_callback (on_log);
  g_private_set (&current_capture, capture);
}

void
gdl_packet_free (AVPacket *packet)
{
  av_packet_free (&packet);
}

void
gdl_av_frame_free (AVFrame *frame)
{
  av_frame_free (&frame);
}
