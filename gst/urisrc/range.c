/* Keeping a stream's full range on its way through a decoder.
 *
 * The parsers of H.264 and HEVC state the range only where the stream names its matrix, transfer
 * and primaries too, which most cameras do not. NVIDIA's decoders go by the caps alone. And
 * GStreamer reads full range with an unknown matrix as limited, so the usual matrix is stated with
 * it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/range.h"

#include "decode/nal.h"
#include "urisrc/to-libav.h"
#include "video/video.h"

#include <gst/codecparsers/gsth264parser.h>
#include <gst/codecparsers/gsth265parser.h>

/* The streaming thread's. */
typedef struct {
  GstCaps *given;   /* by upstream */
  gboolean is_full; /* by the latest sequence parameter set */
  gboolean is_sending;
} Watch;

static void
read_h264 (Watch *watch, const guint8 *data, gsize size)
{
  GstH264NalParser *parser = gst_h264_nal_parser_new ();
  GstH264ParserResult result = GST_H264_PARSER_OK;
  GstH264NalUnit unit = {0};
  GstH264SPS sps;

  while (result == GST_H264_PARSER_OK && unit.type != GST_H264_NAL_SPS)
    result = gst_h264_parser_identify_nalu (parser, data, unit.offset + unit.size, size, &unit);
  if ((result == GST_H264_PARSER_OK || result == GST_H264_PARSER_NO_NAL_END) &&
      unit.type == GST_H264_NAL_SPS && gst_h264_parse_sps (&unit, &sps) == GST_H264_PARSER_OK) {
    watch->is_full = sps.vui_parameters_present_flag && sps.vui_parameters.video_full_range_flag;
    gst_h264_sps_clear (&sps);
  }
  gst_h264_nal_parser_free (parser);
}

static void
read_h265 (Watch *watch, const guint8 *data, gsize size)
{
  GstH265Parser *parser = gst_h265_parser_new ();
  GstH265ParserResult result = GST_H265_PARSER_OK;
  GstH265NalUnit unit = {0};
  g_autofree GstH265SPS *sps = g_new0 (GstH265SPS, 1);

  while (result == GST_H265_PARSER_OK && unit.type != GST_H265_NAL_SPS)
    result = gst_h265_parser_identify_nalu (parser, data, unit.offset + unit.size, size, &unit);
  if ((result == GST_H265_PARSER_OK || result == GST_H265_PARSER_NO_NAL_END) &&
      unit.type == GST_H265_NAL_SPS &&
      gst_h265_parse_sps (parser, &unit, sps, TRUE) == GST_H265_PARSER_OK)
    watch->is_full = sps->vui_parameters_present_flag && sps->vui_params.video_full_range_flag;
  gst_h265_parser_free (parser);
}

/* @units have start codes. */
static void
read_units (Watch *watch, GstBuffer *units)
{
  GstMapInfo map;

  if (!gdl_caps_have_nal_units (watch->given) || !gst_buffer_map (units, &map, GST_MAP_READ))
    return;
  if (gdl_codec_from_caps (watch->given) == AV_CODEC_ID_H264)
    read_h264 (watch, map.data, map.size);
  else
    read_h265 (watch, map.data, map.size);
  gst_buffer_unmap (units, &map);
}

static void
read_configuration (Watch *watch)
{
  GdlTrack *track = gdl_track_from_caps (watch->given);
  GdlNalParser *parser = gdl_nal_parser_new (track->codec);

  if (parser && g_bytes_get_size (gdl_nal_parser_get_sets (parser)) > 0) {
    g_autoptr (GstBuffer) sets = gst_buffer_new_wrapped_bytes (gdl_nal_parser_get_sets (parser));

    read_units (watch, sets);
  }
  g_clear_pointer (&parser, gdl_nal_parser_free);
  gdl_track_free (track);
}

static GstEvent *
make_caps_event (const Watch *watch)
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
on_event (Watch *watch, GstPadProbeInfo *info)
{
  GstCaps *caps;

  if (GST_EVENT_TYPE (info->data) != GST_EVENT_CAPS || watch->is_sending)
    return GST_PAD_PROBE_OK;
  gst_event_parse_caps (info->data, &caps);
  gst_caps_replace (&watch->given, caps);
  read_configuration (watch);
  gst_event_unref (info->data);
  info->data = make_caps_event (watch);
  return GST_PAD_PROBE_OK;
}

/* New caps go before the packet that is about to enter, so no frame comes out with the old ones. */
static GstPadProbeReturn
on_data (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  Watch *watch = user_data;
  gboolean was_full;

  if (GST_IS_EVENT (info->data))
    return on_event (watch, info);
  if (!watch->given ||
      gst_structure_has_field (gst_caps_get_structure (watch->given, 0), "codec_data") ||
      (GST_BUFFER_FLAG_IS_SET (info->data, GST_BUFFER_FLAG_DELTA_UNIT) &&
       !GST_BUFFER_FLAG_IS_SET (info->data, GST_BUFFER_FLAG_HEADER)))
    return GST_PAD_PROBE_OK;
  was_full = watch->is_full;
  read_units (watch, info->data);
  if (watch->is_full != was_full) {
    watch->is_sending = TRUE;
    gst_pad_send_event (pad, make_caps_event (watch));
    watch->is_sending = FALSE;
  }
  return GST_PAD_PROBE_OK;
}

static void
watch_free (gpointer data)
{
  gst_clear_caps (&((Watch *)data)->given);
  g_free (data);
}

void
gdl_range_watch (GstElement *decoder)
{
  g_autoptr (GstPad) pad = gst_element_get_static_pad (decoder, "sink");

  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, on_data,
                     g_new0 (Watch, 1), watch_free);
}
