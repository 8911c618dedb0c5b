/* What takes a decoder's place in a stream whose key frames go to shared ones.
 *
 * The base class keeps all that is the stream's own: its events, timestamps and metas.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/stand-in.h"

#include "common/report.h"
#include "decode/bitstream.h"
#include "decode/decoder.h"
#include "decode/nal.h"
#include "source/surfaces.h"

#include <gst/video/gstvideodecoder.h>

#define FAILURES_IN_A_ROW 3

#define GDL_TYPE_STAND_IN (gdl_stand_in_get_type ())
G_DECLARE_FINAL_TYPE (GdlStandIn, gdl_stand_in, GDL, STAND_IN, GstVideoDecoder)

struct _GdlStandIn {
  GstVideoDecoder parent;

  /* Constant. */
  GdlSource *source;

  /* Under the stream lock. */
  GdlDecoding decoding;
  GdlTrack *track;
  GdlNalParser *parser;
  GdlFrameDecoder *decoder; /* NULL until a packet needs it */
  GstBuffer *picture;       /* the present packet's */
  GdlFrameFormat format, announced;
  gboolean takes_video_meta;
  guint n_surfaces, failures;
};

G_DEFINE_FINAL_TYPE (GdlStandIn, gdl_stand_in, GST_TYPE_VIDEO_DECODER)

static GstStaticPadTemplate sink_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS_ANY);
static GstStaticPadTemplate src_template = GST_STATIC_PAD_TEMPLATE (
    "src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS ("video/x-raw(ANY)"));

static enum AVCodecID
identify_codec (GstCaps *caps)
{
  const GstStructure *fields = gst_caps_get_structure (caps, 0);

  return gst_structure_has_name (fields, "video/x-h264")   ? AV_CODEC_ID_H264
         : gst_structure_has_name (fields, "video/x-h265") ? AV_CODEC_ID_HEVC
                                                           : AV_CODEC_ID_NONE;
}

gboolean
gdl_stand_in_takes (GstCaps *caps)
{
  return identify_codec (caps) != AV_CODEC_ID_NONE;
}

static GdlTrack *
make_track (const GstVideoCodecState *state)
{
  const GstVideoInfo *info = &state->info;
  const GstVideoColorimetry *colour = &info->colorimetry;
  GdlTrack *track = g_new0 (GdlTrack, 1);
  AVCodecParameters *codec = track->codec = avcodec_parameters_alloc ();

  codec->codec_type = AVMEDIA_TYPE_VIDEO;
  codec->codec_id = identify_codec (state->caps);
  codec->width = info->width;
  codec->height = info->height;
  if (gst_structure_has_field (gst_caps_get_structure (state->caps, 0), "colorimetry")) {
    codec->color_space = gst_video_color_matrix_to_iso (colour->matrix);
    codec->color_trc = gst_video_transfer_function_to_iso (colour->transfer);
    codec->color_primaries = gst_video_color_primaries_to_iso (colour->primaries);
    if (colour->range == GST_VIDEO_COLOR_RANGE_0_255)
      codec->color_range = AVCOL_RANGE_JPEG;
  }
  if (state->codec_data) {
    const gsize size = gst_buffer_get_size (state->codec_data);

    codec->extradata = av_mallocz (size + AV_INPUT_BUFFER_PADDING_SIZE);
    codec->extradata_size = (gint)gst_buffer_extract (state->codec_data, 0, codec->extradata, size);
  }
  track->time_base = GDL_NANOSECONDS;
  track->frame_rate = (AVRational){0, 1};
  track->pixel_aspect = (AVRational){info->par_n, info->par_d};
  return track;
}

static gboolean
announce (GdlStandIn *self, const GdlFrameFormat *format)
{
  GstVideoDecoder *decoder = GST_VIDEO_DECODER (self);
  GstVideoCodecState *output;

  /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding. */
  if (memcmp (&self->announced, format, sizeof *format) == 0)
    return TRUE;
  output = gst_video_decoder_set_output_state (decoder, format->format, format->width,
                                               format->height, NULL);
  gdl_frame_format_to_info (format, &output->info);
  output->caps = gdl_frame_format_to_caps (format);
  gst_video_codec_state_unref (output);
  self->n_surfaces = 0;
  self->announced = *format;
  if (gst_video_decoder_negotiate (decoder))
    return TRUE;
  self->announced = (GdlFrameFormat){0};
  return FALSE;
}

/* For a stream that has a decoder of its own after all. A refusal comes up again with the frame. */
static guint
count_surfaces (gpointer user_data, const GdlFrameFormat *format)
{
  GdlStandIn *self = user_data;

  return announce (self, format) ? self->n_surfaces : GDL_DECODER_SURFACES;
}

static gboolean
take_picture (gpointer user_data, const GdlPlannedFrame *frame, GstBuffer *picture,
              const GdlFrameFormat *format, GError **error)
{
  GdlStandIn *self = user_data;

  self->picture = picture;
  if (picture)
    self->format = *format;
  return TRUE;
}

/* With start codes, and with the parameter sets in force. NULL where it holds no picture. */
static AVPacket *
make_packet (GdlStandIn *self, GstBuffer *buffer, gboolean *is_damaged)
{
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  *is_damaged = av_new_packet (packet, (gint)gst_buffer_get_size (buffer)) < 0;
  if (*is_damaged)
    return NULL;
  gst_buffer_extract (buffer, 0, packet->data, packet->size);
  *is_damaged = !gdl_nal_parser_to_annex_b (self->parser, packet);
  if (*is_damaged || !gdl_nal_parser_parse (self->parser, packet).has_slices)
    return NULL;
  gdl_bitstream_restore_state (self->track->codec->codec_id, gdl_nal_parser_get_sets (self->parser),
                               packet);
  return g_steal_pointer (&packet);
}

/* Takes @packet, and leaves any frame in `picture`. */
static gboolean
decode (GdlStandIn *self, AVPacket *packet)
{
  static const GdlFrameSink sink = {count_surfaces, take_picture};
  GdlStep step = {packet, self->track, .begins_run = TRUE, .is_key = TRUE, .role = GDL_STEP_WANTED};
  g_autoptr (GError) error = NULL;

  if (!self->decoder)
    self->decoder = gdl_frame_decoder_new (&self->decoding, &sink, self);
  if (gdl_frame_decoder_send (self->decoder, &step, &error) &&
      gdl_frame_decoder_drain (self->decoder, &error)) {
    self->source->decoder = self->decoding.decoder;
    self->source->decoder_streams = self->decoding.n_sharing;
    return TRUE;
  }
  g_clear_pointer (&self->decoder, gdl_frame_decoder_free);
  gst_clear_buffer (&self->picture);
  g_prefix_error (&error, "Cannot read '%s': ", self->source->name);
  gdl_report_error (GST_ELEMENT_PARENT (self), error);
  return FALSE;
}

/* libavcodec pads its planes, which only video metadata can tell. */
static GstBuffer *
pack (GstBuffer *taken, const GdlFrameFormat *format)
{
  g_autoptr (GstBuffer) padded = taken;
  GstVideoFrame from, to;
  GstVideoInfo info;
  GstBuffer *packed;

  gdl_frame_format_to_info (format, &info);
  packed = gst_buffer_new_allocate (NULL, info.size, NULL);
  gst_buffer_copy_into (packed, padded, GST_BUFFER_COPY_FLAGS, 0, -1);
  gst_video_frame_map (&from, &info, padded, GST_MAP_READ);
  gst_video_frame_map (&to, &info, packed, GST_MAP_WRITE);
  gst_video_frame_copy (&to, &from);
  gst_video_frame_unmap (&to);
  gst_video_frame_unmap (&from);
  return packed;
}

/* The decoder can be lost at any time, and a camera must not stay silent then. */
static GstFlowReturn
count_failure (GdlStandIn *self)
{
  if (++self->failures < FAILURES_IN_A_ROW)
    return GST_FLOW_OK;
  GST_ELEMENT_ERROR (self, STREAM, DECODE, ("Failed to decode data"), (NULL));
  return GST_FLOW_ERROR;
}

static GstFlowReturn
handle_frame (GstVideoDecoder *decoder, GstVideoCodecFrame *frame)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);
  gboolean is_damaged;
  AVPacket *packet = make_packet (self, frame->input_buffer, &is_damaged);
  GstFlowReturn flow = GST_FLOW_OK;

  if (packet && !decode (self, packet)) {
    flow = GST_FLOW_ERROR;
  } else if (!self->picture) {
    flow = packet || is_damaged ? count_failure (self) : GST_FLOW_OK;
  } else if (!announce (self, &self->format)) {
    flow = GST_PAD_IS_FLUSHING (decoder->srcpad) ? GST_FLOW_FLUSHING : GST_FLOW_NOT_NEGOTIATED;
  } else {
    self->failures = 0;
    frame->output_buffer = g_steal_pointer (&self->picture);
    if (!self->format.is_on_gpu && !self->takes_video_meta)
      frame->output_buffer = pack (frame->output_buffer, &self->format);
    return gst_video_decoder_finish_frame (decoder, frame);
  }
  gst_clear_buffer (&self->picture);
  gst_video_decoder_release_frame (decoder, frame);
  return flow;
}

/* The base class insists on a pool. With no minimum, it stays empty. */
static gboolean
decide_allocation (GstVideoDecoder *decoder, GstQuery *query)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);
  const guint stated = self->source->options.surfaces;

  self->takes_video_meta = gst_query_find_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  if (self->announced.is_on_gpu && self->n_surfaces == 0)
    self->n_surfaces =
        stated ? stated : gdl_surfaces_count_held (decoder->srcpad, query) + GDL_DECODER_SURFACES;
  self->source->surfaces = self->n_surfaces;
  gdl_surfaces_remove_pools (query);
  return GST_VIDEO_DECODER_CLASS (gdl_stand_in_parent_class)->decide_allocation (decoder, query);
}

static gboolean
set_format (GstVideoDecoder *decoder, GstVideoCodecState *state)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);
  GdlTrack *track = make_track (state);
  const AVCodecParameters *before = self->track ? self->track->codec : NULL;

  /* Parameter sets that came in packets hold until the caps bring others. */
  if (!before || before->codec_id != track->codec->codec_id || before->extradata ||
      state->codec_data) {
    g_clear_pointer (&self->parser, gdl_nal_parser_free);
    self->parser = gdl_nal_parser_new (track->codec);
  }
  g_clear_pointer (&self->decoder, gdl_frame_decoder_free);
  g_clear_pointer (&self->track, gdl_track_free);
  self->track = track;
  return TRUE;
}

static gboolean
stop (GstVideoDecoder *decoder)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);

  g_clear_pointer (&self->decoder, gdl_frame_decoder_free);
  g_clear_pointer (&self->parser, gdl_nal_parser_free);
  g_clear_pointer (&self->track, gdl_track_free);
  self->announced = (GdlFrameFormat){0};
  return TRUE;
}

/* What downstream asks of frames says nothing of packets. */
static GstCaps *
get_caps (GstVideoDecoder *decoder, GstCaps *filter)
{
  return filter ? gst_caps_ref (filter) : gst_caps_new_any ();
}

GstElement *
gdl_stand_in_new (GdlSource *source, GdlDevice *device)
{
  GdlStandIn *self = g_object_new (GDL_TYPE_STAND_IN, NULL);

  self->source = source;
  gdl_decoding_init (&self->decoding, device, source->ledger, source->name);
  self->decoding.shares = TRUE;
  return GST_ELEMENT (self);
}

static void
gdl_stand_in_class_init (GdlStandInClass *klass)
{
  GstVideoDecoderClass *decoder_class = GST_VIDEO_DECODER_CLASS (klass);

  gst_element_class_add_static_pad_template (GST_ELEMENT_CLASS (klass), &sink_template);
  gst_element_class_add_static_pad_template (GST_ELEMENT_CLASS (klass), &src_template);
  decoder_class->stop = stop;
  decoder_class->set_format = set_format;
  decoder_class->handle_frame = handle_frame;
  decoder_class->decide_allocation = decide_allocation;
  decoder_class->getcaps = get_caps;
}

static void
gdl_stand_in_init (GdlStandIn *self)
{
  gst_video_decoder_set_needs_format (GST_VIDEO_DECODER (self), TRUE);
}
