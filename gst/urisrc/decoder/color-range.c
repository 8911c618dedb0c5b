/* Keeping a stream's full range on its way through a decoder.
 *
 * Upstream fault: the parsers of H.264 and HEVC state the range only where the stream names its
 * matrix, transfer and primaries too, which most cameras do not. NVIDIA's decoders go by the caps
 * alone. And GStreamer reads full range with an unknown matrix as limited, so the usual matrix is
 * stated with it. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst/videoparsers/gsth264parse.c
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/decode-bin.h"

#include "common/events.h"
#include "decode/nal.h"
#include "urisrc/decoder/codec-map.h"
#include "video/video.h"

/* The streaming thread's. */
typedef struct {
  GstCaps *given;       /* by upstream */
  GdlNalParser *parser; /* NULL but for H.264 and HEVC */
  gboolean is_full;     /* by the latest sequence parameter set */
  gboolean is_sending;
} RangeWatch;

/* Returns whether the range has changed. */
static gboolean
update_range (RangeWatch *watch)
{
  const gboolean was_full = watch->is_full;

  if (watch->parser && g_bytes_get_size (gdl_nal_parser_get_sets (watch->parser)) > 0)
    watch->is_full = gdl_nal_parser_get_slices (watch->parser)->is_full_range;
  return watch->is_full != was_full;
}

static GstEvent *
make_caps_event (const RangeWatch *watch)
{
  g_autoptr (GstCaps) caps = gst_caps_copy (watch->given);
  GstStructure *format = gst_caps_get_structure (caps, 0);
  const gchar *tagged = gst_structure_get_string (format, "colorimetry");
  GstVideoColorimetry colour = {0};
  gint height;

  if (tagged)
    gst_video_colorimetry_from_string (&colour, tagged);
  if (colour.range == GST_VIDEO_COLOR_RANGE_UNKNOWN && watch->is_full)
    colour.range = GST_VIDEO_COLOR_RANGE_0_255;
  if (colour.range == GST_VIDEO_COLOR_RANGE_0_255 &&
      !g_str_has_prefix (gst_structure_get_name (format), "image/")) {
    g_autofree gchar *text = NULL;

    if (colour.matrix == GST_VIDEO_COLOR_MATRIX_UNKNOWN &&
        gst_structure_get_int (format, "height", &height))
      colour.matrix = gdl_video_guess_matrix (height);
    text = gst_video_colorimetry_to_string (&colour);
    gst_structure_set (format, "colorimetry", G_TYPE_STRING, text, NULL);
  }
  return gst_event_new_caps (caps);
}

static GstPadProbeReturn
on_event (RangeWatch *watch, GstPadProbeInfo *info)
{
  GstCaps *caps = gdl_event_get_caps (info->data);

  if (!caps || watch->is_sending)
    return GST_PAD_PROBE_OK;
  gst_caps_replace (&watch->given, caps);
  GdlTrack *track = gdl_track_from_caps (caps);

  g_clear_pointer (&watch->parser, gdl_nal_parser_free);
  watch->parser = gdl_nal_parser_new (track->codec);
  gdl_track_free (track);
  update_range (watch);
  gst_event_unref (info->data);
  info->data = make_caps_event (watch);
  return GST_PAD_PROBE_OK;
}

/* New caps go before the packet that is about to enter, so no frame comes out with the old ones. */
static GstPadProbeReturn
on_data (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  RangeWatch *watch = user_data;
  GstMapInfo map;

  if (GST_IS_EVENT (info->data))
    return on_event (watch, info);
  if (!watch->parser ||
      gst_structure_has_field (gst_caps_get_structure (watch->given, 0), "codec_data") ||
      (GST_BUFFER_FLAG_IS_SET (info->data, GST_BUFFER_FLAG_DELTA_UNIT) &&
       !GST_BUFFER_FLAG_IS_SET (info->data, GST_BUFFER_FLAG_HEADER)) ||
      !gst_buffer_map (info->data, &map, GST_MAP_READ))
    return GST_PAD_PROBE_OK;
  gdl_nal_parser_parse (watch->parser, &(AVPacket){.data = map.data, .size = (gint)map.size});
  gst_buffer_unmap (info->data, &map);
  if (update_range (watch)) {
    watch->is_sending = TRUE;
    gst_pad_send_event (pad, make_caps_event (watch));
    watch->is_sending = FALSE;
  }
  return GST_PAD_PROBE_OK;
}

static void
watch_free (gpointer data)
{
  g_clear_pointer (&((RangeWatch *)data)->parser, gdl_nal_parser_free);
  gst_clear_caps (&((RangeWatch *)data)->given);
  g_free (data);
}

void
gdl_color_range_watch (GstElement *decoder)
{
  g_autoptr (GstPad) pad = gst_element_get_static_pad (decoder, "sink");

  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, on_data,
                     g_new0 (RangeWatch, 1), watch_free);
}
