/* The decoders of src/decode as a GstVideoDecoder, for `share-decoder` and where GStreamer has
 * none.
 *
 * The base class keeps all that is the stream's own: its events, timestamps and metas.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/decode-bin.h"

#include "base/negotiation.h"
#include "base/surfaces.h"
#include "common/report.h"
#include "decode/avcodec.h"
#include "decode/bitstream.h"
#include "decode/decoder.h"
#include "decode/nal.h"
#include "urisrc/decoder/codec-map.h"
#include "urisrc/decoder/factories.h"

#include <gst/video/gstvideodecoder.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

#define FAILURES_IN_A_ROW 3

/* No decoder holds a frame back for this many packets. */
#define LONGEST_DELAY 40

#define GDL_TYPE_BUILTIN_DECODER (gdl_builtin_decoder_get_type ())
G_DECLARE_FINAL_TYPE (GdlBuiltinDecoder, gdl_builtin_decoder, GDL, BUILTIN_DECODER, GstVideoDecoder)

struct _GdlBuiltinDecoder {
  GstVideoDecoder parent;

  /* Constant. */
  GdlSource *source;

  /* Under the stream lock. */
  GdlDecoding decoding;
  GdlTrack *track;
  GdlNalParser *parser;     /* NULL but for H.264 and HEVC */
  GdlAvDecoder *software;   /* where it does not share; NULL until a packet needs it */
  GdlFrameDecoder *decoder; /* where it shares; the same */
  GstBuffer *picture;       /* the present packet's, where it shares */
  GdlFrameFormat format, announced;
  gboolean takes_video_meta;
  guint n_surfaces;
  guint failures, n_packets; /* key frames, and all packets, since the last frame */
};

G_DEFINE_FINAL_TYPE (GdlBuiltinDecoder, gdl_builtin_decoder, GST_TYPE_VIDEO_DECODER)

static GstStaticPadTemplate sink_template = GST_STATIC_PAD_TEMPLATE (
    "sink", GST_PAD_SINK, GST_PAD_ALWAYS,
    GST_STATIC_CAPS ("video/x-h264, alignment=au; video/x-h265, alignment=au; "
                     "video/x-av1, stream-format=obu-stream, alignment=tu; "
                     "video/x-vp8; video/x-vp9; video/mpeg; image/jpeg"));
static GstStaticPadTemplate src_template = GST_STATIC_PAD_TEMPLATE (
    "src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS ("video/x-raw(ANY)"));

gboolean
gdl_builtin_decoder_can_sink (GstCaps *caps)
{
  g_autoptr (GstCaps) taken = gst_static_pad_template_get_caps (&sink_template);

  return gst_caps_is_subset (caps, taken);
}

static gboolean
announce (GdlBuiltinDecoder *self, const GdlFrameFormat *format)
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
  GdlBuiltinDecoder *self = user_data;

  return announce (self, format) ? self->n_surfaces : GDL_DECODER_SURFACES;
}

static gboolean
take_picture (gpointer user_data, const GdlPlannedFrame *frame, GstBuffer *picture,
              const GdlFrameFormat *format, GError **error)
{
  GdlBuiltinDecoder *self = user_data;

  self->picture = picture;
  if (picture)
    self->format = *format;
  return TRUE;
}

/* With start codes, and with the parameter sets in force. NULL where it holds no picture. */
static AVPacket *
make_packet (GdlBuiltinDecoder *self, GstBuffer *buffer, gboolean *is_damaged)
{
  g_autoptr (AVPacket) packet = gdl_packet_from_buffer (buffer);

  *is_damaged = !packet;
  if (!packet || !self->parser)
    return g_steal_pointer (&packet);
  *is_damaged = !gdl_nal_parser_to_annex_b (self->parser, packet);
  if (*is_damaged || !gdl_nal_parser_parse (self->parser, packet).has_slices)
    return NULL;
  gdl_bitstream_restore_state (self->track->codec->codec_id, gdl_nal_parser_get_sets (self->parser),
                               packet);
  return g_steal_pointer (&packet);
}

static GstFlowReturn
report (GdlBuiltinDecoder *self, GError *taken)
{
  g_autoptr (GError) error = taken;

  g_prefix_error (&error, "Cannot read '%s': ", self->source->name);
  gdl_report_error (GST_ELEMENT_PARENT (self), error);
  return GST_FLOW_ERROR;
}

/* Takes @packet, and leaves any frame in `picture`. */
static gboolean
decode_shared (GdlBuiltinDecoder *self, AVPacket *packet)
{
  static const GdlFrameSink sink = {count_surfaces, take_picture};
  GdlStep step = {packet, self->track, .begins_run = TRUE, .is_key = TRUE, .role = GDL_STEP_WANTED};
  GError *error = NULL;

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
  report (self, error);
  return FALSE;
}

/* The decoder can be lost at any time, and a camera must not stay silent then. */
static GstFlowReturn
count_failure (GdlBuiltinDecoder *self)
{
  if (++self->failures < FAILURES_IN_A_ROW)
    return GST_FLOW_OK;
  GST_ELEMENT_ERROR (self, STREAM, DECODE, ("Failed to decode data"), (NULL));
  return GST_FLOW_ERROR;
}

/* Takes @frame and @picture. */
static GstFlowReturn
finish_frame (GdlBuiltinDecoder *self, GstVideoCodecFrame *frame, GstBuffer *picture)
{
  GstVideoDecoder *decoder = GST_VIDEO_DECODER (self);

  frame->output_buffer = picture;
  if (!announce (self, &self->format)) {
    gst_video_decoder_release_frame (decoder, frame);
    return GST_PAD_IS_FLUSHING (decoder->srcpad) ? GST_FLOW_FLUSHING : GST_FLOW_NOT_NEGOTIATED;
  }
  self->failures = self->n_packets = 0;
  /* libavcodec pads its planes, which only video metadata can tell. */
  if (!self->format.is_on_gpu && !self->takes_video_meta) {
    GstVideoInfo info;

    gdl_frame_format_to_info (&self->format, &info);
    frame->output_buffer = gdl_frame_pack (picture, &info, &info, NULL);
  }
  return gst_video_decoder_finish_frame (decoder, frame);
}

static GstFlowReturn
handle_shared (GdlBuiltinDecoder *self, GstVideoCodecFrame *frame)
{
  gboolean is_damaged;
  AVPacket *packet = make_packet (self, frame->input_buffer, &is_damaged);
  const gboolean has_failed = packet && !decode_shared (self, packet);

  if (self->picture)
    return finish_frame (self, frame, g_steal_pointer (&self->picture));
  gst_video_decoder_release_frame (GST_VIDEO_DECODER (self), frame);
  if (has_failed)
    return GST_FLOW_ERROR;
  return packet || is_damaged ? count_failure (self) : GST_FLOW_OK;
}

/* @packet's `pts` is the number of its frame in the base class. NULL gives the remaining frames. */
static GstFlowReturn
decode_in_software (GdlBuiltinDecoder *self, const AVPacket *packet)
{
  GstFlowReturn flow = GST_FLOW_OK;
  GError *error = NULL;

  gdl_av_decoder_send (self->software, packet, &error);
  while (!error && flow == GST_FLOW_OK) {
    g_autoptr (AVFrame) decoded = gdl_av_decoder_receive (self->software, &error);
    GstBuffer *picture = decoded
                             ? gdl_av_decoder_wrap (self->software, decoded, self->source->counter,
                                                    &self->format, &error)
                             : NULL;
    GstVideoCodecFrame *frame;

    if (!picture)
      break;
    frame = gst_video_decoder_get_frame (GST_VIDEO_DECODER (self), (gint)decoded->pts);
    if (frame)
      flow = finish_frame (self, frame, picture);
    else
      gst_buffer_unref (picture);
  }
  return error ? report (self, error) : flow;
}

/* Of packets that gave no picture. */
static void
release_frames_before (GstVideoDecoder *decoder, gint64 number)
{
  GstVideoCodecFrame *frame;

  while ((frame = gst_video_decoder_get_oldest_frame (decoder)) &&
         frame->system_frame_number < number)
    gst_video_decoder_release_frame (decoder, frame);
  g_clear_pointer (&frame, gst_video_codec_frame_unref);
}

static gboolean
open_software (GdlBuiltinDecoder *self, GError **error)
{
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (GST_VIDEO_DECODER_SINK_PAD (self));
  const gboolean is_live = self->source->is_live;

  self->software = gdl_av_decoder_new (
      self->track, is_live ? gdl_factories_count_threads (caps) : gdl_decoding_share_cores (1),
      is_live, error);
  if (self->software)
    self->source->decoder = gdl_av_decoder_get_name (self->software);
  return self->software != NULL;
}

static GstFlowReturn
handle_frame (GstVideoDecoder *decoder, GstVideoCodecFrame *frame)
{
  GdlBuiltinDecoder *self = GDL_BUILTIN_DECODER (decoder);
  const gint64 number = frame->system_frame_number;
  g_autoptr (AVPacket) packet = NULL;
  GError *error = NULL;
  gboolean is_damaged;

  if (self->decoding.shares)
    return handle_shared (self, frame);
  packet = make_packet (self, frame->input_buffer, &is_damaged);
  gst_video_codec_frame_unref (frame);
  release_frames_before (decoder, number - LONGEST_DELAY);
  if (!packet)
    return GST_FLOW_OK;
  if (!self->software && !open_software (self, &error))
    return report (self, error);
  if (++self->n_packets > LONGEST_DELAY && (packet->flags & AV_PKT_FLAG_KEY) &&
      count_failure (self) != GST_FLOW_OK)
    return GST_FLOW_ERROR;
  packet->pts = number;
  return decode_in_software (self, packet);
}

/* In the trick mode of keyframes-only, the base class calls it after each packet. */
static GstFlowReturn
drain (GstVideoDecoder *decoder)
{
  GdlBuiltinDecoder *self = GDL_BUILTIN_DECODER (decoder);
  GstFlowReturn flow;

  if (!self->software)
    return GST_FLOW_OK;
  flow = decode_in_software (self, NULL);
  gdl_av_decoder_reset (self->software);
  release_frames_before (decoder, G_MAXINT64);
  return flow;
}

static gboolean
flush (GstVideoDecoder *decoder)
{
  g_clear_pointer (&GDL_BUILTIN_DECODER (decoder)->software, gdl_av_decoder_free);
  return TRUE;
}

/* A parser states more of a stream as it learns it, also between key frames. */
static gboolean
is_coded_alike (const AVCodecParameters *a, const AVCodecParameters *b)
{
  return a->codec_id == b->codec_id && a->extradata_size == b->extradata_size &&
         (a->extradata_size == 0 || memcmp (a->extradata, b->extradata, a->extradata_size) == 0);
}

/* The base class insists on a pool. With no minimum, it stays empty. */
static gboolean
decide_allocation (GstVideoDecoder *decoder, GstQuery *query)
{
  GdlBuiltinDecoder *self = GDL_BUILTIN_DECODER (decoder);

  self->takes_video_meta = gst_query_find_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  if (self->announced.is_on_gpu && self->n_surfaces == 0)
    self->n_surfaces = gdl_source_count_surfaces (self->source, decoder->srcpad, query);
  self->source->surfaces = self->n_surfaces;
  gdl_surfaces_remove_pools (query);
  return GST_VIDEO_DECODER_CLASS (gdl_builtin_decoder_parent_class)
      ->decide_allocation (decoder, query);
}

static gboolean
set_format (GstVideoDecoder *decoder, GstVideoCodecState *state)
{
  GdlBuiltinDecoder *self = GDL_BUILTIN_DECODER (decoder);
  GdlTrack *track = gdl_track_from_caps (state->caps);
  const gboolean is_alike = self->track && is_coded_alike (self->track->codec, track->codec);

  if (is_alike && self->software) {
    self->track->frame_rate = track->frame_rate;
    self->track->pixel_aspect = track->pixel_aspect;
    gdl_track_free (track);
    return TRUE;
  }
  drain (decoder);
  flush (decoder);
  /* Parameter sets that came in packets hold until the caps bring others. */
  if (!is_alike) {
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
  GdlBuiltinDecoder *self = GDL_BUILTIN_DECODER (decoder);

  flush (decoder);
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
  return gdl_caps_filter (gst_static_pad_template_get_caps (&sink_template), filter);
}

GstElement *
gdl_builtin_decoder_new (GdlSource *source, GdlDevice *shared)
{
  GdlBuiltinDecoder *self = g_object_new (GDL_TYPE_BUILTIN_DECODER, NULL);

  self->source = source;
  if (shared) {
    gdl_decoding_init (&self->decoding, shared, source->counter, source->name);
    self->decoding.shares = TRUE;
  }
  return GST_ELEMENT (self);
}

static void
gdl_builtin_decoder_class_init (GdlBuiltinDecoderClass *klass)
{
  GstVideoDecoderClass *decoder_class = GST_VIDEO_DECODER_CLASS (klass);

  gst_element_class_add_static_pad_template (GST_ELEMENT_CLASS (klass), &sink_template);
  gst_element_class_add_static_pad_template (GST_ELEMENT_CLASS (klass), &src_template);
  decoder_class->stop = stop;
  decoder_class->set_format = set_format;
  decoder_class->handle_frame = handle_frame;
  decoder_class->drain = drain;
  decoder_class->finish = drain;
  decoder_class->flush = flush;
  decoder_class->decide_allocation = decide_allocation;
  decoder_class->getcaps = get_caps;
}

static void
gdl_builtin_decoder_init (GdlBuiltinDecoder *self)
{
  gst_video_decoder_set_needs_format (GST_VIDEO_DECODER (self), TRUE);
}
