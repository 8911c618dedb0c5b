/* From the packets of a video stream to the frames that are wanted, whatever its codec becomes.
 *
 * decodebin3 would add a queue and a thread for each stream, and lets a decoder settle its memory
 * and its surfaces before it is linked. Here the decoder is linked before it sees any caps. It is
 * chosen at the first packet, by when a parser has found the size and the profile.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/video-decoder.h"

#include "common/events.h"
#include "common/report.h"
#include "decode/libav.h"
#include "urisrc/decoder/frame-dropper.h"

struct _GdlVideoDecoder {
  GstBin parent;

  /* Constant once it is built. */
  GdlSource *source;
  GstPad *sink, *src;
  GstPad *feed; /* inside `sink` */

  /* The streaming thread's. */
  GdlFrameDropper *dropper; /* NULL where every frame is wanted */
  GdlDecodeBin *codec;      /* the bin owns it */
  GstFlowReturn answer;     /* downstream's, to the current packet's last frame; an EOS stays */

  atomic_bool failed;
  atomic_bool draining; /* the old codec's errors are of no interest */
};

G_DEFINE_FINAL_TYPE (GdlVideoDecoder, gdl_video_decoder, GST_TYPE_BIN)

/* Takes @error. */
static void
report (GdlVideoDecoder *self, GError *error)
{
  if (!atomic_exchange (&self->failed, TRUE))
    gdl_report_error (GST_ELEMENT (self), error);
  g_error_free (error);
}

static void
report_damage (GdlVideoDecoder *self, const gchar *cause)
{
  const gint length = (gint)strlen (cause) - g_str_has_suffix (cause, ".");
  GError *error = gdl_source_make_error (
      self->source, "%.*s. %s%s.", length, cause,
      self->source->is_live ? "The stream may be damaged"
                            : "It may be damaged or cut short: copy or record it again",
      gdl_device_is_cuda (self->source->device)
          ? ". If it is sound, the GPU may be out of memory, or of room for decoders: open fewer "
            "streams, set keyframes-only and share-decoder, or try device=cpu"
          : "");

  error->domain = GST_STREAM_ERROR;
  error->code = GST_STREAM_ERROR_DECODE;
  report (self, error);
}

/* A header of a few bytes can ask for gigabytes. */
static gboolean
check_size (GdlVideoDecoder *self, GstCaps *caps)
{
  g_autoptr (GError) error = NULL;
  gint width = 0, height = 0;

  gst_structure_get (gst_caps_get_structure (caps, 0), "width", G_TYPE_INT, &width, "height",
                     G_TYPE_INT, &height, NULL);
  if (gdl_check_frame_size (width, height, &error))
    return TRUE;
  report (self, gdl_source_make_error (self->source, "%s", error->message));
  return FALSE;
}

static GstPadProbeReturn
drop_eos (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  return GST_EVENT_TYPE (info->data) == GST_EVENT_EOS ? GST_PAD_PROBE_DROP : GST_PAD_PROBE_OK;
}

static void
remove_codec (GdlVideoDecoder *self)
{
  GstElement *codec = GST_ELEMENT (g_steal_pointer (&self->codec));

  if (!codec)
    return;

  g_autoptr (GstPad) sink = gst_element_get_static_pad (codec, "sink");
  g_autoptr (GstPad) src = gst_element_get_static_pad (codec, "src");
  gst_pad_add_probe (src, GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, drop_eos, NULL, NULL);
  self->draining = TRUE;
  gst_pad_send_event (sink, gst_event_new_eos ());
  self->draining = FALSE;

  gdl_decode_bin_close (GDL_DECODE_BIN (codec));
  gst_bin_remove (GST_BIN (self), codec);
}

static gboolean
gets_keys_alone (GdlVideoDecoder *self)
{
  return self->dropper && gdl_frame_dropper_passes_keys_alone (self->dropper);
}

static gboolean
add_codec (GdlVideoDecoder *self)
{
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (self->sink);
  GError *error = NULL;

  if (!caps) {
    report_damage (self, "its video stream has no format");
    return FALSE;
  }
  if (!check_size (self, caps))
    return FALSE;
  self->codec = gdl_decode_bin_new (self->source, caps, self->src, gets_keys_alone (self), &error);
  if (!self->codec) {
    report (self, error);
    return FALSE;
  }

  GstElement *codec = GST_ELEMENT (self->codec);
  g_autoptr (GstPad) sink = gst_element_get_static_pad (codec, "sink");
  g_autoptr (GstPad) src = gst_element_get_static_pad (codec, "src");
  g_autoptr (GstPad) output = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->src)));
  gst_bin_add (GST_BIN (self), codec);
  gst_pad_link_full (src, output, GST_PAD_LINK_CHECK_NOTHING);
  if (!gst_element_sync_state_with_parent (codec)) {
    report (self,
            gdl_source_make_error (self->source, "its decoder did not start. Try device=cpu."));
    return FALSE;
  }
  gst_pad_link_full (self->feed, sink, GST_PAD_LINK_CHECK_NOTHING);
  return TRUE;
}

/* An element downstream that returns an error has said why itself. */
static GstFlowReturn
explain_flow (GdlVideoDecoder *self, GstFlowReturn flow)
{
  if (flow == GST_FLOW_NOT_LINKED || flow == GST_FLOW_NOT_NEGOTIATED)
    report (self, gdl_source_make_error (self->source, "%s", gdl_flow_explain (flow)));
  else if (flow < GST_FLOW_EOS && gst_pad_get_last_flow_return (self->src) != flow)
    report_damage (self, "its decoder failed");
  return flow;
}

static GstFlowReturn
decode (GdlVideoDecoder *self, GstBuffer *packet)
{
  /* Not every demuxer stops at the first EOS. */
  if (self->answer == GST_FLOW_EOS) {
    gst_buffer_unref (packet);
    return GST_FLOW_EOS;
  }
  if (self->codec && gdl_decode_bin_is_shared (self->codec) && !gets_keys_alone (self))
    remove_codec (self);
  if (self->failed || (!self->codec && !add_codec (self))) {
    gst_buffer_unref (packet);
    return GST_FLOW_ERROR;
  }
  self->answer = GST_FLOW_OK;

  /* Upstream fault: GstH264Decoder forgets the answer to a frame that it gives while draining,
   * which in the trick mode of keyframes-only is every frame. Seen in GStreamer 1.28.1.
   * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst-libs/gst/codecs/gsth264decoder.c
   */
  const GstFlowReturn flow = gst_pad_push (self->feed, packet);
  return explain_flow (self, flow == GST_FLOW_OK ? self->answer : flow);
}

static GstFlowReturn
decode_ready (GdlVideoDecoder *self)
{
  GstFlowReturn flow = GST_FLOW_OK;
  GstMiniObject *item;

  while (flow == GST_FLOW_OK && (item = gdl_frame_dropper_pop (self->dropper))) {
    if (GST_IS_BUFFER (item))
      flow = decode (self, GST_BUFFER (item));
    else
      gst_pad_push_event (self->feed, GST_EVENT (item));
  }
  return flow;
}

static GstFlowReturn
take_packet (GstPad *pad, GstObject *parent, GstBuffer *packet)
{
  GdlVideoDecoder *self = GDL_VIDEO_DECODER (parent);

  if (!self->dropper)
    return decode (self, packet);
  gdl_frame_dropper_push (self->dropper, packet);
  return decode_ready (self);
}

static GstFlowReturn
take_packets (GstPad *pad, GstObject *parent, GstBufferList *taken)
{
  g_autoptr (GstBufferList) packets = taken;
  GstFlowReturn flow = GST_FLOW_OK;

  for (guint i = 0; flow == GST_FLOW_OK && i < gst_buffer_list_length (packets); i++)
    flow = take_packet (pad, parent, gst_buffer_ref (gst_buffer_list_get (packets, i)));
  return flow;
}

static GstEvent *
filter_event (GdlVideoDecoder *self, GstEvent *event)
{
  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_FLUSH_STOP:
      gdl_frame_dropper_reset (self->dropper);
      break;
    case GST_EVENT_EOS:
    case GST_EVENT_STREAM_START:
    case GST_EVENT_SEGMENT_DONE:
      gdl_frame_dropper_discard_held (self->dropper);
      break;
    case GST_EVENT_CAPS:
    case GST_EVENT_SEGMENT:
      gdl_frame_dropper_release (self->dropper);
      decode_ready (self);
      break;
    default:
      break;
  }
  return gdl_frame_dropper_adapt_input (self->dropper, event);
}

/* Where there is no codec, or it has refused its caps, no event has gone downstream yet. */
static gboolean
end_stream (GdlVideoDecoder *self, GstEvent *taken)
{
  g_autoptr (GstEvent) eos = taken;

  if (self->codec && gst_pad_push_event (self->feed, gst_event_ref (eos)))
    return TRUE;

  g_autoptr (GstEvent) start = gst_pad_get_sticky_event (self->src, GST_EVENT_STREAM_START, 0);
  if (!start)
    gdl_pad_push_stream_start (self->src);
  return gst_pad_push_event (self->src, g_steal_pointer (&eos));
}

/* A refusal of sticky events comes to light with the next packet, where it is explained. */
static gboolean
take_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GdlVideoDecoder *self = GDL_VIDEO_DECODER (parent);
  const GstEventType type = GST_EVENT_TYPE (event);
  const gboolean is_sticky = GST_EVENT_IS_STICKY (event);
  GstCaps *caps = gdl_event_get_caps (event);

  if (self->dropper)
    event = filter_event (self, event);
  if (caps && self->codec &&
      !(gdl_decode_bin_accepts (self->codec, caps) && check_size (self, caps)))
    remove_codec (self);
  if (type == GST_EVENT_EOS)
    return end_stream (self, event);
  if ((type == GST_EVENT_FLUSH_START || type == GST_EVENT_FLUSH_STOP) &&
      !gst_pad_is_linked (self->feed)) {
    gst_pad_push_event (self->feed, gst_event_ref (event));
    return gst_pad_push_event (self->src, event);
  }

  const gboolean taken = gst_pad_push_event (self->feed, event);
  if (type == GST_EVENT_SEGMENT)
    self->answer = GST_FLOW_OK;
  return taken || is_sticky;
}

/* The present codec has no say, since another is chosen for caps that it does not take. */
static gboolean
take_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  if (GST_QUERY_TYPE (query) != GST_QUERY_ACCEPT_CAPS)
    return gst_pad_query_default (pad, parent, query);
  gst_query_set_accept_caps_result (query, TRUE);
  return TRUE;
}

static GstFlowReturn
give_frame (GstPad *pad, GstObject *ghost, GstBuffer *frame)
{
  GdlVideoDecoder *self = GDL_VIDEO_DECODER (GST_OBJECT_PARENT (ghost));

  /* A decoder that is closed after an EOS from downstream still gives the frames that it holds. */
  if (self->failed || self->answer == GST_FLOW_EOS) {
    gst_buffer_unref (frame);
    return self->failed ? GST_FLOW_ERROR : GST_FLOW_EOS;
  }
  self->source->decoded++;
  if (self->dropper && !(frame = gdl_frame_dropper_filter (self->dropper, frame)))
    return GST_FLOW_OK;
  self->answer = gst_pad_push (self->src, frame);
  return self->answer;
}

static gboolean
give_event (GstPad *pad, GstObject *ghost, GstEvent *taken)
{
  GdlVideoDecoder *self = GDL_VIDEO_DECODER (GST_OBJECT_PARENT (ghost));
  g_autoptr (GstEvent) event = taken;
  GstCaps *caps = gdl_event_get_caps (event);

  /* Some streams tell their size only to the decoder. */
  if (caps && !check_size (self, caps))
    return FALSE;
  if (self->dropper)
    event = gdl_frame_dropper_adapt_output (self->dropper, event);
  return gst_pad_push_event (self->src, g_steal_pointer (&event));
}

static void
gdl_video_decoder_handle_message (GstBin *bin, GstMessage *message)
{
  GdlVideoDecoder *self = GDL_VIDEO_DECODER (bin);
  g_autoptr (GError) error = NULL;

  if (GST_MESSAGE_TYPE (message) != GST_MESSAGE_ERROR) {
    GST_BIN_CLASS (gdl_video_decoder_parent_class)->handle_message (bin, message);
    return;
  }
  gst_message_parse_error (message, &error, NULL);
  if (GDL_IS_DECODE_BIN (GST_MESSAGE_SRC (message)))
    report (self, g_steal_pointer (&error));
  else if (!self->draining)
    report_damage (self, error->message);
  gst_message_unref (message);
}

GstElement *
gdl_video_decoder_new (GdlSource *source)
{
  GdlVideoDecoder *self = g_object_new (GDL_TYPE_VIDEO_DECODER, NULL);

  self->source = gdl_source_ref (source);
  self->dropper = gdl_frame_dropper_new (source);
  return GST_ELEMENT (self);
}

void
gdl_video_decoder_reset (GdlVideoDecoder *self)
{
  remove_codec (self);
  if (self->dropper)
    gdl_frame_dropper_reset (self->dropper);
  self->answer = GST_FLOW_OK;
  self->failed = FALSE;
}

static void
gdl_video_decoder_finalize (GObject *object)
{
  GdlVideoDecoder *self = GDL_VIDEO_DECODER (object);

  g_clear_pointer (&self->dropper, gdl_frame_dropper_free);
  gst_object_unref (self->feed);
  gdl_source_unref (self->source);
  G_OBJECT_CLASS (gdl_video_decoder_parent_class)->finalize (object);
}

static void
gdl_video_decoder_class_init (GdlVideoDecoderClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_video_decoder_finalize;
  GST_BIN_CLASS (klass)->handle_message = gdl_video_decoder_handle_message;
}

static void
gdl_video_decoder_init (GdlVideoDecoder *self)
{
  self->sink = gst_ghost_pad_new_no_target ("sink", GST_PAD_SINK);
  self->feed = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->sink)));
  gst_pad_set_chain_function (self->sink, take_packet);
  gst_pad_set_chain_list_function (self->sink, take_packets);
  gst_pad_set_event_function (self->sink, take_event);
  gst_pad_set_query_function (self->sink, take_query);
  gst_element_add_pad (GST_ELEMENT (self), self->sink);

  self->src = gst_ghost_pad_new_no_target ("src", GST_PAD_SRC);
  g_autoptr (GstPad) output = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->src)));
  gst_pad_set_chain_function (output, give_frame);
  gdl_pad_set_event_function (output, give_event, self->src);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
}
