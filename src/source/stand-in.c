/* What takes a decoder's place in a stream whose key frames go to a shared one.
 *
 * The base class keeps all that is the stream's own: its events, timestamps and metas.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/stand-in.h"

#include "source/nvcodec.h"
#include "source/packet.h"
#include "source/shared-decoder.h"

#include <gst/video/gstvideodecoder.h>

/* Downstream can say how many frames it holds only after the first has been decoded. */
#define USUALLY_HELD 7
#define FAILURES_IN_A_ROW 3

#define GDL_TYPE_STAND_IN (gdl_stand_in_get_type ())
G_DECLARE_FINAL_TYPE (GdlStandIn, gdl_stand_in, GDL, STAND_IN, GstVideoDecoder)

struct _GdlStandIn {
  GstVideoDecoder parent;

  /* Constant. */
  GdlSource *source;
  GdlDevice *device;
  GstCaps *sink_caps;

  /* Under the stream lock. */
  GstVideoCodecState *input;
  GstCaps *picture_caps;
  GdlPacketParser *parser;
  GdlSharedDecoder *shared; /* joined with the next two */
  guint header_kinds, held;
  guint failures;
};

G_DEFINE_FINAL_TYPE (GdlStandIn, gdl_stand_in, GST_TYPE_VIDEO_DECODER)

static GstStaticPadTemplate sink_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS_ANY);
static GstStaticPadTemplate src_template = GST_STATIC_PAD_TEMPLATE (
    "src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS ("video/x-raw(ANY)"));

static void
leave (GdlStandIn *self)
{
  if (self->shared)
    gdl_shared_decoder_leave (g_steal_pointer (&self->shared), self->held);
}

static void
join (GdlStandIn *self)
{
  const guint header_kinds = gdl_packet_parser_get_header_kinds (self->parser);

  if (header_kinds != self->header_kinds)
    leave (self);
  self->header_kinds = header_kinds;
  if (!self->shared)
    self->shared =
        gdl_shared_decoder_join (self->device, self->input->caps, header_kinds, self->held);
  self->source->decoder_streams = gdl_shared_decoder_count_streams (self->shared);
}

static gboolean
announce (GdlStandIn *self, GstCaps *caps)
{
  GstVideoDecoder *decoder = GST_VIDEO_DECODER (self);
  GstVideoInfo info;

  if (self->picture_caps && gst_caps_is_equal (self->picture_caps, caps))
    return TRUE;
  if (!gst_video_info_from_caps (&info, caps))
    return FALSE;

  GstVideoCodecState *output = gst_video_decoder_set_output_state (
      decoder, GST_VIDEO_INFO_FORMAT (&info), info.width, info.height, NULL);
  output->info = info;
  output->caps = gst_caps_copy (caps);
  gst_video_codec_state_unref (output);
  gst_caps_replace (&self->picture_caps, caps);
  return gst_video_decoder_negotiate (decoder);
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
  g_autoptr (GstCaps) caps = NULL;

  if (gdl_packet_parser_parse (self->parser, frame->input_buffer).is_empty) {
    gst_video_decoder_release_frame (decoder, frame);
    return GST_FLOW_OK;
  }

  g_autoptr (GstBuffer) packet = gdl_packet_parser_add_headers (self->parser, frame->input_buffer);
  join (self);
  frame->output_buffer = gdl_shared_decoder_decode (self->shared, packet, &caps);
  if (!frame->output_buffer) {
    gst_video_decoder_release_frame (decoder, frame);
    return count_failure (self);
  }
  self->failures = 0;
  if (announce (self, caps))
    return gst_video_decoder_finish_frame (decoder, frame);
  gst_video_decoder_release_frame (decoder, frame);
  return GST_PAD_IS_FLUSHING (decoder->srcpad) ? GST_FLOW_FLUSHING : GST_FLOW_NOT_NEGOTIATED;
}

static void
reserve (GdlStandIn *self, guint held)
{
  if (self->shared && !gdl_shared_decoder_resize (self->shared, self->held, held))
    leave (self);
  self->held = held;
  if (held <= GDL_SHARED_ROOM / 2)
    return;

  g_autofree gchar *text = g_strdup_printf (
      "'%s' leaves no room at its decoder for a stream like it: downstream can hold %u of the %u "
      "frames. Set max-size-buffers on queues, or `surfaces` on dlpackurisrc.",
      self->source->name, held, GDL_SHARED_ROOM);
  gdl_ledger_warn_once (self->source->ledger, text);
}

/* The base class insists on a pool. With no minimum, it stays empty. */
static gboolean
decide_allocation (GstVideoDecoder *decoder, GstQuery *query)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);
  const gboolean is_answered = gst_query_get_n_allocation_pools (query) > 0;
  const guint asked = gdl_surfaces_remove_pools (query);

  /* One more is being pushed. */
  if (is_answered && gdl_device_is_cuda (self->device))
    reserve (self, MIN (asked + 1, GDL_SHARED_ROOM));
  return GST_VIDEO_DECODER_CLASS (gdl_stand_in_parent_class)->decide_allocation (decoder, query);
}

static gboolean
set_format (GstVideoDecoder *decoder, GstVideoCodecState *state)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);

  leave (self);
  /* Parameter sets that came in packets hold until the caps bring others. */
  if (!self->input || self->input->codec_data || state->codec_data) {
    g_clear_pointer (&self->parser, gdl_packet_parser_free);
    self->parser = gdl_packet_parser_new (state->caps);
  }
  g_clear_pointer (&self->input, gst_video_codec_state_unref);
  self->input = gst_video_codec_state_ref (state);
  return TRUE;
}

static gboolean
stop (GstVideoDecoder *decoder)
{
  GdlStandIn *self = GDL_STAND_IN (decoder);

  leave (self);
  g_clear_pointer (&self->parser, gdl_packet_parser_free);
  g_clear_pointer (&self->input, gst_video_codec_state_unref);
  gst_clear_caps (&self->picture_caps);
  return TRUE;
}

static GstCaps *
get_caps (GstVideoDecoder *decoder, GstCaps *filter)
{
  GstCaps *caps = GDL_STAND_IN (decoder)->sink_caps;

  return filter ? gst_caps_intersect_full (filter, caps, GST_CAPS_INTERSECT_FIRST)
                : gst_caps_ref (caps);
}

GstElement *
gdl_stand_in_new (GdlSource *source, GstElementFactory *factory, GdlDevice *device)
{
  GdlStandIn *self = g_object_new (GDL_TYPE_STAND_IN, NULL);

  self->source = source;
  self->device = device;
  for (const GList *l = gst_element_factory_get_static_pad_templates (factory); l; l = l->next)
    if (((GstStaticPadTemplate *)l->data)->direction == GST_PAD_SINK)
      gst_caps_take (&self->sink_caps, gst_static_pad_template_get_caps (l->data));
  if (gdl_nvcodec_owns (factory))
    gst_caps_take (&self->sink_caps, gdl_nvcodec_get_sink_caps (factory));
  return GST_ELEMENT (self);
}

static void
gdl_stand_in_finalize (GObject *object)
{
  gst_clear_caps (&GDL_STAND_IN (object)->sink_caps);
  G_OBJECT_CLASS (gdl_stand_in_parent_class)->finalize (object);
}

static void
gdl_stand_in_class_init (GdlStandInClass *klass)
{
  GstVideoDecoderClass *decoder_class = GST_VIDEO_DECODER_CLASS (klass);

  G_OBJECT_CLASS (klass)->finalize = gdl_stand_in_finalize;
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
  self->held = USUALLY_HELD;
  gst_video_decoder_set_needs_format (GST_VIDEO_DECODER (self), TRUE);
}
