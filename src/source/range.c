/* Keeping a stream's full range on its way through a decoder.
 *
 * The parsers of H.264 and HEVC state the range only where the stream names its matrix, transfer
 * and primaries too, which most cameras do not. NVIDIA's decoders go by the caps alone. And
 * GStreamer reads full range with an unknown matrix as limited, so the usual matrix is stated with
 * it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/range.h"

#include "preprocess/video.h"

#include <gst/codecparsers/gsth264parser.h>
#include <gst/codecparsers/gsth265parser.h>

/* The streaming thread's. */
typedef struct {
  GstCaps *given;   /* by upstream */
  gboolean is_full; /* by the latest sequence parameter set */
  gboolean is_sending;
} Watch;

static void
read_h264_unit (Watch *watch, GstH264NalUnit *unit)
{
  GstH264SPS sps;

  if (unit->type != GST_H264_NAL_SPS || gst_h264_parse_sps (unit, &sps) != GST_H264_PARSER_OK)
    return;
  watch->is_full = sps.vui_parameters_present_flag && sps.vui_parameters.video_full_range_flag;
  gst_h264_sps_clear (&sps);
}

/* @map holds a configuration record, or else units with start codes. */
static void
read_h264 (Watch *watch, const GstMapInfo *map, gboolean is_record)
{
  GstH264NalParser *parser = gst_h264_nal_parser_new ();
  GstH264DecoderConfigRecord *record = NULL;
  GstH264ParserResult result = is_record ? GST_H264_PARSER_NO_NAL : GST_H264_PARSER_OK;
  GstH264NalUnit unit = {0};

  if (is_record && gst_h264_parser_parse_decoder_config_record (parser, map->data, map->size,
                                                                &record) == GST_H264_PARSER_OK) {
    for (guint i = 0; i < record->sps->len; i++)
      read_h264_unit (watch, &g_array_index (record->sps, GstH264NalUnit, i));
    gst_h264_decoder_config_record_free (record);
  }
  while (result == GST_H264_PARSER_OK && unit.type != GST_H264_NAL_SPS) {
    result = gst_h264_parser_identify_nalu (parser, map->data, unit.offset + unit.size, map->size,
                                            &unit);
    if (result == GST_H264_PARSER_OK || result == GST_H264_PARSER_NO_NAL_END)
      read_h264_unit (watch, &unit);
  }
  gst_h264_nal_parser_free (parser);
}

static void
read_h265_unit (Watch *watch, GstH265Parser *parser, GstH265NalUnit *unit)
{
  g_autofree GstH265SPS *sps = unit->type == GST_H265_NAL_SPS ? g_new0 (GstH265SPS, 1) : NULL;

  if (sps && gst_h265_parse_sps (parser, unit, sps, TRUE) == GST_H265_PARSER_OK)
    watch->is_full = sps->vui_parameters_present_flag && sps->vui_params.video_full_range_flag;
}

static void
read_h265 (Watch *watch, const GstMapInfo *map, gboolean is_record)
{
  GstH265Parser *parser = gst_h265_parser_new ();
  GstH265DecoderConfigRecord *record = NULL;
  GstH265ParserResult result = is_record ? GST_H265_PARSER_NO_NAL : GST_H265_PARSER_OK;
  GstH265NalUnit unit = {0};

  if (is_record && gst_h265_parser_parse_decoder_config_record (parser, map->data, map->size,
                                                                &record) == GST_H265_PARSER_OK) {
    for (guint i = 0; i < record->nalu_array->len; i++) {
      const GArray *units =
          g_array_index (record->nalu_array, GstH265DecoderConfigRecordNalUnitArray, i).nalu;

      for (guint j = 0; j < units->len; j++)
        read_h265_unit (watch, parser, &g_array_index (units, GstH265NalUnit, j));
    }
    gst_h265_decoder_config_record_free (record);
  }
  while (result == GST_H265_PARSER_OK && unit.type != GST_H265_NAL_SPS) {
    result = gst_h265_parser_identify_nalu (parser, map->data, unit.offset + unit.size, map->size,
                                            &unit);
    if (result == GST_H265_PARSER_OK || result == GST_H265_PARSER_NO_NAL_END)
      read_h265_unit (watch, parser, &unit);
  }
  gst_h265_parser_free (parser);
}

static void
read_headers (Watch *watch, GstBuffer *headers, gboolean is_record)
{
  const GstStructure *format = gst_caps_get_structure (watch->given, 0);
  const gboolean is_h264 = gst_structure_has_name (format, "video/x-h264");
  GstMapInfo map;

  if (!(is_h264 || gst_structure_has_name (format, "video/x-h265")) ||
      !gst_buffer_map (headers, &map, GST_MAP_READ))
    return;
  if (is_h264)
    read_h264 (watch, &map, is_record);
  else
    read_h265 (watch, &map, is_record);
  gst_buffer_unmap (headers, &map);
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
  g_autoptr (GstBuffer) record = NULL;
  GstCaps *caps;

  if (GST_EVENT_TYPE (info->data) != GST_EVENT_CAPS || watch->is_sending)
    return GST_PAD_PROBE_OK;
  gst_event_parse_caps (info->data, &caps);
  gst_caps_replace (&watch->given, caps);
  if (gst_structure_get (gst_caps_get_structure (caps, 0), "codec_data", GST_TYPE_BUFFER, &record,
                         NULL))
    read_headers (watch, record, TRUE);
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
  read_headers (watch, info->data, FALSE);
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
