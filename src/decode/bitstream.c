/* What a packet's headers say of its picture, without decoding it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/bitstream.h"

#include <gst/codecparsers/gstvp9parser.h>

/* An MPEG-4 picture that is "not coded" is only its start code, its time and that flag. */
#define LARGEST_UNCODED_PICTURE 7

struct GdlBitstream {
  const AVCodecParameters *codec;
  GdlNalParser *nal;            /* for H.264 and HEVC */
  AVCodecParserContext *parser; /* for the codecs whose pictures we tell apart */
  AVCodecContext *context;      /* which the parser writes to */
  gboolean has_parsed, is_packed;
  GBytes *palette;
  gint64 n_anchors;                   /* MPEG's I and P pictures */
  enum AVPictureStructure lone_field; /* the last picture's, where it was a first field */
};

static gboolean
has_property (const AVCodecParameters *codec, gint property)
{
  const AVCodecDescriptor *descriptor = avcodec_descriptor_get (codec->codec_id);

  return descriptor && (descriptor->props & property);
}

static gboolean
is_mpeg (const AVCodecParameters *codec)
{
  return codec->codec_id == AV_CODEC_ID_MPEG1VIDEO || codec->codec_id == AV_CODEC_ID_MPEG2VIDEO ||
         codec->codec_id == AV_CODEC_ID_MPEG4;
}

gboolean
gdl_codec_tells_order (const AVCodecParameters *codec)
{
  return gdl_codec_has_nal_units (codec->codec_id) || is_mpeg (codec);
}

gboolean
gdl_codec_reorders (const AVCodecParameters *codec)
{
  return gdl_codec_tells_order (codec) ||
         (has_property (codec, AV_CODEC_PROP_REORDER) && codec->video_delay > 0);
}

GdlBitstream *
gdl_bitstream_new (const AVCodecParameters *codec)
{
  GdlBitstream *self = g_new0 (GdlBitstream, 1);

  self->codec = codec;
  self->nal = gdl_nal_parser_new (codec);
  if (gdl_codec_tells_order (codec) || codec->codec_id == AV_CODEC_ID_VP8 ||
      codec->codec_id == AV_CODEC_ID_VP9)
    self->parser = av_parser_init (codec->codec_id);
  if (!self->parser)
    return self;
  self->parser->flags |= PARSER_FLAG_COMPLETE_FRAMES;
  self->context = avcodec_alloc_context3 (NULL);
  self->context->codec_id = codec->codec_id;
  self->context->codec_type = AVMEDIA_TYPE_VIDEO;
  /* The configuration of H.264 and HEVC would announce lengths, and their packets have none. */
  if (!self->nal)
    avcodec_parameters_to_context (self->context, codec);
  return self;
}

void
gdl_bitstream_free (GdlBitstream *self)
{
  g_clear_pointer (&self->nal, gdl_nal_parser_free);
  g_clear_pointer (&self->palette, g_bytes_unref);
  av_parser_close (self->parser);
  avcodec_free_context (&self->context);
  g_free (self);
}

gboolean
gdl_bitstream_prepare (GdlBitstream *self, AVPacket *packet)
{
  return !self->nal || gdl_nal_parser_to_annex_b (self->nal, packet);
}

static void
run_parser (GdlBitstream *self, const AVPacket *packet)
{
  g_autoptr (AVPacket) first = NULL;
  guint8 *data;
  gint size;

  if (!self->has_parsed && self->nal) {
    packet = first = av_packet_clone (packet);
    gdl_bitstream_restore_state (self->codec->codec_id, gdl_nal_parser_get_sets (self->nal), first);
  }
  self->has_parsed = TRUE;
  self->parser->pict_type = AV_PICTURE_TYPE_NONE;
  av_parser_parse2 (self->parser, self->context, &data, &size, packet->data, packet->size,
                    AV_NOPTS_VALUE, AV_NOPTS_VALUE, 0);
}

/* A packet with both fields is described by its first, so only a change of parity makes a pair. */
static void
pair_fields (GdlBitstream *self, GdlCodedPicture *picture)
{
  const enum AVPictureStructure field = self->parser->picture_structure;
  const gboolean is_field =
      field == AV_PICTURE_STRUCTURE_TOP_FIELD || field == AV_PICTURE_STRUCTURE_BOTTOM_FIELD;

  if (is_field && self->lone_field != AV_PICTURE_STRUCTURE_UNKNOWN && self->lone_field != field &&
      !picture->is_idr)
    *picture = (GdlCodedPicture){.is_second_field = TRUE};
  else
    picture->is_first_field = is_field;
  picture->is_disposable &= !is_field;
  self->lone_field = picture->is_first_field ? field : AV_PICTURE_STRUCTURE_UNKNOWN;
}

/* H.264 also flags the P picture at which a gradual refresh begins. */
static void
describe_nal_units (GdlBitstream *self, GdlNalUnits units, GdlCodedPicture *picture)
{
  const AVCodecParserContext *parser = self->parser;
  const gboolean is_h264 = self->codec->codec_id == AV_CODEC_ID_H264;

  picture->has_picture = units.has_slices;
  picture->is_idr = units.is_idr;
  picture->is_key = parser->key_frame == 1 && parser->pict_type == AV_PICTURE_TYPE_I;
  picture->is_disposable = units.is_disposable;
  picture->may_be_early = !is_h264 || parser->pict_type == AV_PICTURE_TYPE_B;
  picture->has_order = TRUE;
  picture->order = parser->output_picture_number;
  if (is_h264 && units.has_slices)
    pair_fields (self, picture);
}

/* DivX stores a B picture in the packet of the P picture before it, and marks such a stream by a
 * `p` at the end of its name and version. */
static gboolean
announces_packed_pictures (const guint8 *data, gsize size)
{
  const guint8 *name = data ? memmem (data, size, "\262DivX", 5) : NULL;
  const guint8 *end = name ? memchr (name, 0, data + size - name) : NULL;

  return end && end[-1] == 'p';
}

/* A B picture is shown at once, and any other when the next that is not a B picture arrives. */
static void
describe_mpeg (GdlBitstream *self, const AVPacket *packet, GdlCodedPicture *picture)
{
  const gint type = self->parser->pict_type;

  if (self->codec->codec_id == AV_CODEC_ID_MPEG4 && self->n_anchors == 0)
    self->is_packed |=
        announces_packed_pictures (packet->data, packet->size) ||
        announces_packed_pictures (self->codec->extradata, self->codec->extradata_size);
  if (self->is_packed)
    return;
  picture->has_picture =
      self->codec->codec_id != AV_CODEC_ID_MPEG4 || packet->size > LARGEST_UNCODED_PICTURE;
  picture->is_key = type == AV_PICTURE_TYPE_I && (packet->flags & AV_PKT_FLAG_KEY);
  picture->may_be_early = picture->is_disposable = type == AV_PICTURE_TYPE_B;
  self->n_anchors += type != AV_PICTURE_TYPE_B;
  picture->has_order = TRUE;
  picture->order = 2 * self->n_anchors - (type == AV_PICTURE_TYPE_B);
}

/* A hidden frame normally shares a packet with the next one that is shown. */
static gboolean
shows_vp9_frame (const AVPacket *packet)
{
  const guint header = packet->data[0];
  const guint skipped = (header >> 4 & 3) == 3;
  const gboolean is_superframe = packet->data[packet->size - 1] >> 5 == GST_VP9_SUPERFRAME_MARKER;

  return is_superframe || (header >> (3 - skipped) & 1) || (header >> (1 - skipped) & 1);
}

GdlCodedPicture
gdl_bitstream_parse (GdlBitstream *self, const AVPacket *packet)
{
  const gboolean is_intra = has_property (self->codec, AV_CODEC_PROP_INTRA_ONLY);
  const GdlNalUnits units = self->nal ? gdl_nal_parser_parse (self->nal, packet) : (GdlNalUnits){0};
  GdlCodedPicture picture = {.has_picture = TRUE,
                             .is_key = is_intra || (packet->flags & AV_PKT_FLAG_KEY)};
  gsize size;
  const guint8 *palette = av_packet_get_side_data (packet, AV_PKT_DATA_PALETTE, &size);

  if (palette) {
    g_clear_pointer (&self->palette, g_bytes_unref);
    self->palette = g_bytes_new (palette, size);
  }
  if (!self->parser)
    return picture;
  run_parser (self, packet);
  picture.width = self->parser->width;
  picture.height = self->parser->height;
  if (self->nal) {
    describe_nal_units (self, units, &picture);
  } else if (is_mpeg (self->codec)) {
    describe_mpeg (self, packet, &picture);
  } else {
    picture.is_key = self->parser->pict_type == AV_PICTURE_TYPE_I;
    picture.has_picture = self->codec->codec_id == AV_CODEC_ID_VP8 ? packet->data[0] >> 4 & 1
                                                                   : shows_vp9_frame (packet);
  }
  return picture;
}

const GdlNalSlices *
gdl_bitstream_get_slices (const GdlBitstream *self)
{
  return self->nal ? gdl_nal_parser_get_slices (self->nal) : NULL;
}

GBytes *
gdl_bitstream_get_state (GdlBitstream *self)
{
  return self->nal ? gdl_nal_parser_get_sets (self->nal) : self->palette;
}

void
gdl_bitstream_restore_state (enum AVCodecID codec, GBytes *state, AVPacket *packet)
{
  gsize size = 0;
  gconstpointer bytes = state ? g_bytes_get_data (state, &size) : NULL;
  guint8 *palette;

  if (size == 0)
    return;
  if (gdl_codec_has_nal_units (codec))
    gdl_packet_prepend (packet, bytes, size);
  else if ((palette = av_packet_new_side_data (packet, AV_PKT_DATA_PALETTE, size)))
    memcpy (palette, bytes, size);
}
