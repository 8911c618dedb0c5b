/* Noticing a decoder that cannot open.
 *
 * Upstream fault: GstVideoDecoder passes over every error, so that damage costs only some frames.
 * That includes the error of a GPU with no room for another decoder, and a camera would then stay
 * silent for ever. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst-libs/gst/video/gstvideodecoder.c
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/decode-bin.h"

#include <gst/video/gstvideodecoder.h>

/* Errors count from the third key frame, or where those are rare, 40 frames after the first. */
#define KEY_FRAMES_TO_OPEN 3
#define KEY_FRAME_WEIGHT 20
#define GRACE (KEY_FRAMES_TO_OPEN * KEY_FRAME_WEIGHT)

/* The streaming thread's. The probe of the sink pad owns it. */
typedef struct {
  GstVideoDecoder *decoder;
  gint usual_errors;
  gint grace; /* what is left of it */
  gboolean is_open;
} ErrorWatch;

static GstPadProbeReturn
on_packet (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  ErrorWatch *watch = user_data;
  const gboolean is_key = !GST_BUFFER_FLAG_IS_SET (info->data, GST_BUFFER_FLAG_DELTA_UNIT);

  if (watch->is_open || watch->grace <= 0 || (!is_key && watch->grace == GRACE))
    return GST_PAD_PROBE_OK;
  watch->grace -= is_key ? KEY_FRAME_WEIGHT : 1;
  if (watch->grace <= 0)
    gst_video_decoder_set_max_errors (watch->decoder, KEY_FRAMES_TO_OPEN - 1);
  return GST_PAD_PROBE_OK;
}

static GstPadProbeReturn
on_output (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  ErrorWatch *watch = user_data;

  if (GST_IS_EVENT (info->data)) {
    if (GST_EVENT_TYPE (info->data) == GST_EVENT_CAPS)
      watch->is_open = FALSE;
  } else if (!watch->is_open) {
    watch->is_open = TRUE;
    watch->grace = GRACE;
    gst_video_decoder_set_max_errors (watch->decoder, watch->usual_errors);
  }
  return GST_PAD_PROBE_OK;
}

void
gdl_max_errors_watch (GstElement *decoder)
{
  if (!GST_IS_VIDEO_DECODER (decoder))
    return;

  ErrorWatch *watch = g_new0 (ErrorWatch, 1);
  watch->decoder = GST_VIDEO_DECODER (decoder);
  watch->usual_errors = gst_video_decoder_get_max_errors (watch->decoder);
  watch->grace = GRACE;
  gst_pad_add_probe (watch->decoder->sinkpad, GST_PAD_PROBE_TYPE_BUFFER, on_packet, watch, g_free);
  gst_pad_add_probe (watch->decoder->srcpad,
                     GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, on_output,
                     watch, NULL);
}
