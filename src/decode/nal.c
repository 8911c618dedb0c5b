/* The NAL units of H.264 and HEVC: their framing, their parameter sets and their kinds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/nal.h"

/* A parameter set's key is its kind and its id, so that they sort as a decoder needs them. */
#define KEY(kind, id) GUINT_TO_POINTER ((guint)(kind) << 16 | (guint)(id))

static const guint8 start_code[] = {0, 0, 0, 1};

struct GdlNalParser {
  GstH264NalParser *h264; /* one of these two */
  GstH265Parser *h265;
  guint length_size; /* of the prefix of each unit; 0 for start codes */
  guint top_layer;   /* HEVC's highest temporal sub-layer, in any of its sets */
  GTree *sets;       /* of GBytes */
  GBytes *joined;    /* NULL when they have changed */
  GdlNalSlices slices;
};

static void
append_unit (GByteArray *stream, const guint8 *unit, gsize size)
{
  g_byte_array_append (stream, start_code, sizeof start_code);
  g_byte_array_append (stream, unit, size);
}

static void
read_h264_configuration (GdlNalParser *parser, const guint8 *data, gsize size, GByteArray *stream)
{
  GstH264DecoderConfigRecord *record;

  parser->length_size = (data[4] & 3) + 1;
  if (gst_h264_parser_parse_decoder_config_record (parser->h264, data, size, &record) !=
      GST_H264_PARSER_OK)
    return;

  const GArray *lists[] = {record->sps, record->pps};
  for (gsize i = 0; i < G_N_ELEMENTS (lists); i++)
    for (guint j = 0; j < lists[i]->len; j++) {
      const GstH264NalUnit *unit = &g_array_index (lists[i], GstH264NalUnit, j);

      append_unit (stream, unit->data + unit->offset, unit->size);
    }
  gst_h264_decoder_config_record_free (record);
}

static void
read_h265_configuration (GdlNalParser *parser, const guint8 *data, gsize size, GByteArray *stream)
{
  GstH265DecoderConfigRecord *record;

  parser->length_size = size > 21 ? (data[21] & 3) + 1 : 4;
  if (gst_h265_parser_parse_decoder_config_record (parser->h265, data, size, &record) !=
      GST_H265_PARSER_OK)
    return;
  for (guint i = 0; i < record->nalu_array->len; i++) {
    const GArray *units =
        g_array_index (record->nalu_array, GstH265DecoderConfigRecordNalUnitArray, i).nalu;

    for (guint j = 0; j < units->len; j++) {
      const GstH265NalUnit *unit = &g_array_index (units, GstH265NalUnit, j);

      append_unit (stream, unit->data + unit->offset, unit->size);
    }
  }
  gst_h265_decoder_config_record_free (record);
}

/* Appends the units of a container's configuration to @stream. */
static void
read_configuration (GdlNalParser *parser, const guint8 *data, gsize size, GByteArray *stream)
{
  if (size <= 4)
    return;
  if (memcmp (data, start_code, 4) == 0 || memcmp (data, start_code + 1, 3) == 0)
    g_byte_array_append (stream, data, size);
  else if (parser->h264)
    read_h264_configuration (parser, data, size, stream);
  else
    read_h265_configuration (parser, data, size, stream);
}

static gint
compare_keys (gconstpointer a, gconstpointer b, gpointer unused)
{
  return GPOINTER_TO_INT (a) - GPOINTER_TO_INT (b);
}

GdlNalParser *
gdl_nal_parser_new (const AVCodecParameters *codec)
{
  g_autoptr (GByteArray) sets = g_byte_array_new ();
  GdlNalParser *parser;

  if (!gdl_codec_has_nal_units (codec->codec_id))
    return NULL;
  parser = g_new0 (GdlNalParser, 1);
  parser->h264 = codec->codec_id == AV_CODEC_ID_H264 ? gst_h264_nal_parser_new () : NULL;
  parser->h265 = parser->h264 ? NULL : gst_h265_parser_new ();
  parser->sets = g_tree_new_full (compare_keys, NULL, NULL, (GDestroyNotify)g_bytes_unref);
  parser->slices = (GdlNalSlices){parser->h264, parser->h265, .are_sets_understood = TRUE};
  parser->slices.units =
      g_array_new (FALSE, FALSE, parser->h264 ? sizeof (GstH264NalUnit) : sizeof (GstH265NalUnit));
  read_configuration (parser, codec->extradata, codec->extradata_size, sets);
  gdl_nal_parser_parse (parser, &(AVPacket){.data = sets->data, .size = (gint)sets->len});
  return parser;
}

void
gdl_nal_parser_free (GdlNalParser *parser)
{
  g_clear_pointer (&parser->h264, gst_h264_nal_parser_free);
  g_clear_pointer (&parser->h265, gst_h265_parser_free);
  g_clear_pointer (&parser->joined, g_bytes_unref);
  g_tree_unref (parser->sets);
  g_array_unref (parser->slices.units);
  g_free (parser);
}

void
gdl_packet_prepend (AVPacket *packet, gconstpointer bytes, gsize size)
{
  AVBufferRef *joined = av_buffer_alloc (size + packet->size + AV_INPUT_BUFFER_PADDING_SIZE);

  if (!joined)
    g_error ("There is no memory for a packet of %d bytes.", packet->size);
  if (size > 0)
    memcpy (joined->data, bytes, size);
  if (packet->size > 0)
    memcpy (joined->data + size, packet->data, packet->size);
  packet->size += (gint)size;
  memset (joined->data + packet->size, 0, AV_INPUT_BUFFER_PADDING_SIZE);
  av_buffer_unref (&packet->buf);
  packet->buf = joined;
  packet->data = joined->data;
}

static gsize
read_length (const GdlNalParser *parser, const guint8 *prefix)
{
  gsize length = 0;

  for (guint i = 0; i < parser->length_size; i++)
    length = length << 8 | prefix[i];
  return length;
}

/* Zeros after the last unit are padding, and a packet of nothing else has lost its picture. */
static gboolean
have_valid_lengths (const GdlNalParser *parser, const AVPacket *packet)
{
  const guint8 *at = packet->data, *end = at + packet->size;
  gboolean has_unit = FALSE;

  while (end - at > parser->length_size) {
    const gsize length = read_length (parser, at);

    at += parser->length_size;
    if (length > (gsize)(end - at))
      return FALSE;
    has_unit |= length > 0;
    at += length;
  }
  return has_unit;
}

static void
replace_lengths (const GdlNalParser *parser, AVPacket *packet)
{
  const gboolean in_place = parser->length_size == 4 && av_buffer_is_writable (packet->buf);
  g_autoptr (GByteArray) stream = in_place ? NULL : g_byte_array_sized_new (packet->size + 64);
  guint8 *at = packet->data, *end = at + packet->size;

  while (end - at > parser->length_size) {
    const gsize length = read_length (parser, at);

    if (length > 0 && in_place)
      memcpy (at, start_code, sizeof start_code);
    else if (length > 0)
      append_unit (stream, at + parser->length_size, length);
    at += parser->length_size + length;
  }
  if (!in_place) {
    packet->size = 0;
    gdl_packet_prepend (packet, stream->data, stream->len);
  }
}

gboolean
gdl_nal_parser_to_annex_b (GdlNalParser *parser, AVPacket *packet)
{
  g_autoptr (GByteArray) sets = g_byte_array_new ();
  gsize size = 0;
  const guint8 *configuration = av_packet_get_side_data (packet, AV_PKT_DATA_NEW_EXTRADATA, &size);

  read_configuration (parser, configuration, size, sets);
  av_packet_side_data_remove (packet->side_data, &packet->side_data_elems,
                              AV_PKT_DATA_NEW_EXTRADATA);
  /* Some recorders state lengths and write start codes, and FFmpeg plays that. */
  if (parser->length_size > 0 && have_valid_lengths (parser, packet))
    replace_lengths (parser, packet);
  else if (parser->length_size > 0 &&
           (packet->size < 5 || memcmp (packet->data, start_code, 4) != 0))
    return FALSE;
  if (sets->len > 0)
    gdl_packet_prepend (packet, sets->data, sets->len);
  return TRUE;
}

static void
keep_set (GdlNalParser *parser, gpointer key, const guint8 *unit, gsize size)
{
  g_autoptr (GBytes) set = g_bytes_new (unit, size);
  GBytes *earlier = g_tree_lookup (parser->sets, key);

  parser->slices.are_sets_understood &= (GPOINTER_TO_UINT (key) & G_MAXUINT16) != G_MAXUINT16;
  if (earlier && g_bytes_equal (earlier, set))
    return;
  g_tree_insert (parser->sets, key, g_steal_pointer (&set));
  g_clear_pointer (&parser->joined, g_bytes_unref);
}

static void
parse_h264_unit (GdlNalParser *parser, GstH264NalUnit *unit, GdlNalUnits *all)
{
  GstH264SPS sps;
  GstH264PPS pps;

  all->is_disposable &= unit->type != GST_H264_NAL_SPS && unit->type != GST_H264_NAL_PPS;
  parser->slices.has_lasting_units |= unit->type >= GST_H264_NAL_SPS &&
                                      unit->type != GST_H264_NAL_AU_DELIMITER &&
                                      unit->type != GST_H264_NAL_FILLER_DATA;
  if (unit->type == GST_H264_NAL_SPS &&
      gst_h264_parser_parse_sps (parser->h264, unit, &sps) == GST_H264_PARSER_OK) {
    keep_set (parser, KEY (unit->type, sps.id), unit->data + unit->offset, unit->size);
    parser->slices.is_full_range =
        sps.vui_parameters_present_flag && sps.vui_parameters.video_full_range_flag;
    gst_h264_sps_clear (&sps);
  } else if (unit->type == GST_H264_NAL_PPS &&
             gst_h264_parser_parse_pps (parser->h264, unit, &pps) == GST_H264_PARSER_OK) {
    keep_set (parser, KEY (unit->type, pps.id), unit->data + unit->offset, unit->size);
    gst_h264_pps_clear (&pps);
  } else if (unit->type == GST_H264_NAL_SPS || unit->type == GST_H264_NAL_PPS) {
    /* Upstream fault: GStreamer refuses some sets that decoders take, such as a camera's with its
     * VUI cut off. Seen in GStreamer 1.28.1.
     * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst-libs/gst/codecparsers/gsth264parser.c
     */
    keep_set (parser, KEY (unit->type, G_MAXUINT16), unit->data + unit->offset, unit->size);
  } else if (unit->type >= GST_H264_NAL_SLICE && unit->type <= GST_H264_NAL_SLICE_IDR) {
    g_array_append_vals (parser->slices.units, unit, 1);
    all->is_idr &= unit->idr_pic_flag != 0;
    all->is_disposable &= unit->ref_idc == 0;
  }
}

static void
parse_h265_set (GdlNalParser *parser, GstH265NalUnit *unit)
{
  g_autofree GstH265VPS *vps = g_new0 (GstH265VPS, 1);
  g_autofree GstH265SPS *sps = g_new0 (GstH265SPS, 1);
  g_autofree GstH265PPS *pps = g_new0 (GstH265PPS, 1);
  guint id = G_MAXUINT16;

  if (unit->type == GST_H265_NAL_VPS) {
    if (gst_h265_parser_parse_vps (parser->h265, unit, vps) == GST_H265_PARSER_OK)
      id = vps->id;
  } else if (unit->type == GST_H265_NAL_PPS) {
    if (gst_h265_parser_parse_pps (parser->h265, unit, pps) == GST_H265_PARSER_OK)
      id = pps->id;
  } else if (gst_h265_parser_parse_sps (parser->h265, unit, sps, TRUE) == GST_H265_PARSER_OK) {
    id = sps->id;
    parser->slices.is_full_range =
        sps->vui_parameters_present_flag && sps->vui_params.video_full_range_flag;
    parser->top_layer = MAX (parser->top_layer, sps->max_sub_layers_minus1);
  } else {
    parser->top_layer = GST_H265_MAX_SUB_LAYERS;
  }
  keep_set (parser, KEY (unit->type, id), unit->data + unit->offset, unit->size);
}

/* The even types are not referred to within their own sub-layer, but can be from a higher one. */
static void
parse_h265_unit (GdlNalParser *parser, GstH265NalUnit *unit, GdlNalUnits *all)
{
  parser->slices.has_lasting_units |=
      unit->layer_id > 0 || (unit->type >= GST_H265_NAL_VPS && unit->type <= GST_H265_NAL_EOB &&
                             unit->type != GST_H265_NAL_AUD);
  if (unit->layer_id > 0)
    return;
  if (unit->type >= GST_H265_NAL_VPS && unit->type <= GST_H265_NAL_PPS) {
    all->is_disposable = FALSE;
    parse_h265_set (parser, unit);
  } else if (unit->type < GST_H265_NAL_VPS) {
    g_array_append_vals (parser->slices.units, unit, 1);
    all->is_idr &= GST_H265_IS_NAL_TYPE_IDR (unit->type) || GST_H265_IS_NAL_TYPE_BLA (unit->type);
    all->is_disposable &= unit->type <= GST_H265_NAL_SLICE_RASL_R && unit->type % 2 == 0 &&
                          unit->temporal_id_plus1 > parser->top_layer;
  }
}

/* Gives the start of the unit that begins at or after @from, or else @end. */
static const guint8 *
find_unit (const guint8 *from, const guint8 *end)
{
  for (const guint8 *one = from + 2; one < end && (one = memchr (one, 1, end - one)); one++)
    if (one[-1] == 0 && one[-2] == 0)
      return one - 2;
  return end;
}

GdlNalUnits
gdl_nal_parser_parse (GdlNalParser *parser, const AVPacket *packet)
{
  GdlNalUnits all = {TRUE, TRUE, TRUE}; /* until a unit says otherwise */

  g_array_set_size (parser->slices.units, 0);
  parser->slices.has_lasting_units = FALSE;
  if (packet->size == 0)
    return (GdlNalUnits){0};

  /* The library's own search for start codes goes byte by byte, and would be most of an index's
   * cost. */
  const guint8 *end = packet->data + packet->size;
  for (const guint8 *at = find_unit (packet->data, end), *next; at < end; at = next) {
    GstH264NalUnit h264;
    GstH265NalUnit h265;
    gsize size;

    next = find_unit (at + 3, end);
    for (size = next - at; at[size - 1] == 0;)
      size--;
    if (parser->h264 && gst_h264_parser_identify_nalu_unchecked (parser->h264, at, 0, size,
                                                                 &h264) == GST_H264_PARSER_OK)
      parse_h264_unit (parser, &h264, &all);
    if (parser->h265 && gst_h265_parser_identify_nalu_unchecked (parser->h265, at, 0, size,
                                                                 &h265) == GST_H265_PARSER_OK)
      parse_h265_unit (parser, &h265, &all);
  }
  return parser->slices.units->len > 0 ? all : (GdlNalUnits){0};
}

const GdlNalSlices *
gdl_nal_parser_get_slices (const GdlNalParser *parser)
{
  return &parser->slices;
}

static gboolean
append_set (gpointer key, gpointer set, gpointer stream)
{
  append_unit (stream, g_bytes_get_data (set, NULL), g_bytes_get_size (set));
  return FALSE;
}

GBytes *
gdl_nal_parser_get_sets (GdlNalParser *parser)
{
  if (!parser->joined) {
    GByteArray *stream = g_byte_array_new ();

    g_tree_foreach (parser->sets, append_set, stream);
    parser->joined = g_byte_array_free_to_bytes (stream);
  }
  return parser->joined;
}
