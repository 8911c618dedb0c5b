/* What depends on a compressed frame, read from its headers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/packet.h"

#include <gst/base/gstbitreader.h>
#include <gst/codecparsers/gsth264parser.h>
#include <gst/codecparsers/gsth265parser.h>

#define UNKNOWN_LAYER G_MAXUINT

typedef enum {
  CODEC_OTHER,  /* frames after a key frame may refer to frames before it */
  CODEC_CLOSED, /* they never do */
  CODEC_VP8,
  CODEC_H264,
  CODEC_H265,
} Codec;

struct GdlPacketParser {
  Codec codec;
  GstH264NalParser *h264;
  GstH265Parser *h265;
  gboolean has_whole_frames;
  guint length_size; /* of the prefix of each NAL unit; 0 for start codes */
  guint top_layer;   /* HEVC's highest temporal sub-layer */
};

/* What the NAL units of one buffer have in common. */
typedef struct {
  guint slices, key_slices, fresh_slices, disposable_slices;
  gboolean has_headers;
} Survey;

static Codec
identify_codec (const gchar *type)
{
  static const gchar *const closed[] = {"video/x-vp9",     "video/x-av1", "video/x-prores",
                                        "video/x-dnxhd",   "video/x-dv",  "video/x-ffv",
                                        "video/x-huffyuv", "video/x-raw", NULL};

  if (g_str_equal (type, "video/x-h264"))
    return CODEC_H264;
  if (g_str_equal (type, "video/x-h265"))
    return CODEC_H265;
  if (g_str_equal (type, "video/x-vp8"))
    return CODEC_VP8;
  return g_str_has_prefix (type, "image/") || g_strv_contains (closed, type) ? CODEC_CLOSED
                                                                             : CODEC_OTHER;
}

/* sps_max_sub_layers_minus1 follows four bits of the SPS. It only ever grows here, since several
 * sets can be in use. */
static void
read_top_layer (GdlPacketParser *parser, const GstH265NalUnit *sps)
{
  if (sps->size <= sps->header_bytes)
    return;

  const guint layer = (sps->data[sps->offset + sps->header_bytes] >> 1) & 7;
  parser->top_layer = parser->top_layer == UNKNOWN_LAYER ? layer : MAX (parser->top_layer, layer);
}

static void
read_h265_configuration (GdlPacketParser *parser, const GstMapInfo *map)
{
  GstH265DecoderConfigRecord *record = NULL;

  if (gst_h265_parser_parse_decoder_config_record (parser->h265, map->data, map->size, &record) ==
      GST_H265_PARSER_OK) {
    parser->length_size = record->length_size_minus_one + 1;
    for (guint i = 0; i < record->nalu_array->len; i++) {
      const GstH265DecoderConfigRecordNalUnitArray *units =
          &g_array_index (record->nalu_array, GstH265DecoderConfigRecordNalUnitArray, i);

      for (guint j = 0; units->nal_unit_type == GST_H265_NAL_SPS && j < units->nalu->len; j++)
        read_top_layer (parser, &g_array_index (units->nalu, GstH265NalUnit, j));
    }
    gst_h265_decoder_config_record_free (record);
  }
}

static void
read_configuration (GdlPacketParser *parser, const GstStructure *format)
{
  g_autoptr (GstBuffer) configuration = NULL;
  GstMapInfo map;

  if (!gst_structure_get (format, "codec_data", GST_TYPE_BUFFER, &configuration, NULL) ||
      !gst_buffer_map (configuration, &map, GST_MAP_READ))
    return;
  if (parser->codec == CODEC_H265)
    read_h265_configuration (parser, &map);
  else if (map.size > 4)
    parser->length_size = (map.data[4] & 3) + 1;
  gst_buffer_unmap (configuration, &map);
}

static gboolean
has_value (const GstStructure *format, const gchar *field, const gchar *value)
{
  return !g_strcmp0 (gst_structure_get_string (format, field), value);
}

GdlPacketParser *
gdl_packet_parser_new (GstCaps *caps)
{
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  GdlPacketParser *parser = g_new0 (GdlPacketParser, 1);

  parser->codec = identify_codec (gst_structure_get_name (format));
  parser->h264 = parser->codec == CODEC_H264 ? gst_h264_nal_parser_new () : NULL;
  parser->h265 = parser->codec == CODEC_H265 ? gst_h265_parser_new () : NULL;
  parser->top_layer = UNKNOWN_LAYER;
  parser->has_whole_frames = !has_value (format, "alignment", "obu");
  if (parser->codec == CODEC_H264 || parser->codec == CODEC_H265) {
    const gboolean has_start_codes = has_value (format, "stream-format", "byte-stream");

    if (!has_start_codes)
      read_configuration (parser, format);
    /* Each field of interlaced H.264 can come in a buffer of its own. */
    parser->has_whole_frames = has_value (format, "alignment", "au") &&
                               !has_value (format, "coded-picture-structure", "field") &&
                               (has_start_codes || parser->length_size > 0);
  }
  return parser;
}

void
gdl_packet_parser_free (GdlPacketParser *parser)
{
  g_clear_pointer (&parser->h264, gst_h264_nal_parser_free);
  g_clear_pointer (&parser->h265, gst_h265_parser_free);
  g_free (parser);
}

gboolean
gdl_packet_parser_has_whole_frames (const GdlPacketParser *parser)
{
  return parser->has_whole_frames;
}

gboolean
gdl_packet_parser_finds_fresh_starts (const GdlPacketParser *parser)
{
  return parser->codec != CODEC_OTHER;
}

static gboolean
read_golomb (GstBitReader *reader, guint32 *value)
{
  guint zeros = 0;
  guint8 bit = 0;

  while (zeros < 31 && gst_bit_reader_get_bits_uint8 (reader, &bit, 1) && !bit)
    zeros++;
  if (!bit || !gst_bit_reader_get_bits_uint32 (reader, value, zeros))
    return FALSE;
  *value += (1U << zeros) - 1;
  return TRUE;
}

/* The library's slice parser needs every parameter set, and the type is only the second number in
 * the header: too early for an emulation prevention byte. */
static gboolean
is_intra_slice (const GstH264NalUnit *unit)
{
  GstBitReader reader = GST_BIT_READER_INIT (unit->data + unit->offset, unit->size);
  guint32 first_macroblock;
  guint32 type;

  return gst_bit_reader_skip (&reader, 8) && read_golomb (&reader, &first_macroblock) &&
         read_golomb (&reader, &type) && type % 5 == GST_H264_I_SLICE;
}

static void
survey_h264_unit (const GstH264NalUnit *unit, Survey *survey)
{
  survey->has_headers |= unit->type == GST_H264_NAL_SPS || unit->type == GST_H264_NAL_PPS;
  if (unit->type < GST_H264_NAL_SLICE || unit->type > GST_H264_NAL_SLICE_IDR)
    return;
  survey->slices++;
  survey->key_slices += unit->idr_pic_flag || is_intra_slice (unit);
  survey->fresh_slices += unit->idr_pic_flag;
  survey->disposable_slices += unit->ref_idc == 0;
}

/* FALSE for a buffer that is damaged. */
static gboolean
survey_h264 (GdlPacketParser *parser, const GstMapInfo *map, Survey *survey)
{
  GstH264NalUnit unit = {0};

  for (guint offset = 0; offset + parser->length_size < map->size;
       offset = unit.offset + unit.size) {
    const GstH264ParserResult result =
        parser->length_size
            ? gst_h264_parser_identify_nalu_avc (parser->h264, map->data, offset, map->size,
                                                 parser->length_size, &unit)
            : gst_h264_parser_identify_nalu (parser->h264, map->data, offset, map->size, &unit);

    if (result != GST_H264_PARSER_OK &&
        (parser->length_size || result != GST_H264_PARSER_NO_NAL_END))
      return FALSE;
    survey_h264_unit (&unit, survey);
  }
  return TRUE;
}

/* The even types are not referred to within their own sub-layer, but can be from a higher one. */
static void
survey_h265_unit (GdlPacketParser *parser, const GstH265NalUnit *unit, Survey *survey)
{
  survey->has_headers |= unit->type >= GST_H265_NAL_VPS && unit->type <= GST_H265_NAL_PPS;
  if (unit->type == GST_H265_NAL_SPS)
    read_top_layer (parser, unit);
  if (unit->type >= GST_H265_NAL_VPS)
    return;
  survey->slices++;
  survey->key_slices += GST_H265_IS_NAL_TYPE_IRAP (unit->type);
  survey->fresh_slices += GST_H265_IS_NAL_TYPE_IDR (unit->type);
  survey->disposable_slices += unit->type <= GST_H265_NAL_SLICE_RASL_R && unit->type % 2 == 0 &&
                               unit->temporal_id_plus1 > parser->top_layer;
}

static gboolean
survey_h265 (GdlPacketParser *parser, const GstMapInfo *map, Survey *survey)
{
  GstH265NalUnit unit = {0};

  for (guint offset = 0; offset + parser->length_size < map->size;
       offset = unit.offset + unit.size) {
    const GstH265ParserResult result =
        parser->length_size
            ? gst_h265_parser_identify_nalu_hevc (parser->h265, map->data, offset, map->size,
                                                  parser->length_size, &unit)
            : gst_h265_parser_identify_nalu (parser->h265, map->data, offset, map->size, &unit);

    if (result != GST_H265_PARSER_OK &&
        (parser->length_size || result != GST_H265_PARSER_NO_NAL_END))
      return FALSE;
    survey_h265_unit (parser, &unit, survey);
  }
  return TRUE;
}

/* The flag alone is not enough: it is also set where a gradual refresh begins, on a P frame. */
static GdlPacket
parse_units (GdlPacketParser *parser, GstBuffer *buffer, gboolean is_flagged_key)
{
  Survey survey = {0};
  GstMapInfo map;

  if (!gst_buffer_map (buffer, &map, GST_MAP_READ))
    return (GdlPacket){0};
  const gboolean is_sound = parser->codec == CODEC_H264 ? survey_h264 (parser, &map, &survey)
                                                        : survey_h265 (parser, &map, &survey);
  gst_buffer_unmap (buffer, &map);

  const gboolean has_headers = survey.has_headers;
  if (!is_sound)
    return (GdlPacket){.is_key = is_flagged_key, .has_headers = has_headers};
  if (survey.slices == 0)
    return (GdlPacket){.is_empty = TRUE, .has_headers = has_headers};
  return (GdlPacket){
      .is_key = is_flagged_key && survey.key_slices == survey.slices,
      .starts_afresh = survey.fresh_slices == survey.slices,
      .is_disposable = survey.disposable_slices == survey.slices && !has_headers,
      .has_headers = has_headers,
  };
}

GdlPacket
gdl_packet_parser_parse (GdlPacketParser *parser, GstBuffer *buffer)
{
  gboolean is_key = !GST_BUFFER_FLAG_IS_SET (buffer, GST_BUFFER_FLAG_DELTA_UNIT);
  guint8 frame_tag;

  if (!parser->has_whole_frames)
    return (GdlPacket){.is_key = is_key};
  if (parser->codec == CODEC_H264 || parser->codec == CODEC_H265)
    return parse_units (parser, buffer, is_key);
  /* VP8 has no parser element to correct what the container says. */
  if (parser->codec == CODEC_VP8 && gst_buffer_extract (buffer, 0, &frame_tag, 1) == 1)
    is_key = !(frame_tag & 1);
  return (GdlPacket){.is_key = is_key, .starts_afresh = is_key && parser->codec != CODEC_OTHER};
}
