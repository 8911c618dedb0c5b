/* A stream that is no file and is read to its end, such as finished DASH: demuxer ! decoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/readers.h"

#include "common/events.h"
#include "urisrc/decoder/video-decoder.h"
#include "urisrc/demux/demux-bin.h"
#include "urisrc/location.h"
#include "urisrc/protocol.h"

/* As FFmpeg assumes, and as GStreamer's parsers do for H.264 and HEVC. */
#define ASSUMED_INTERVAL (GST_SECOND / 25)

/* A playlist's length is rounded, and can be that of its sound. */
#define MOST_SHORTFALL (GST_SECOND / 2)
#define TICKS_PER_SECOND 4

#define GDL_TYPE_ON_DEMAND_SRC (gdl_on_demand_src_get_type ())
G_DECLARE_FINAL_TYPE (GdlOnDemandSrc, gdl_on_demand_src, GDL, ON_DEMAND_SRC, GstBin)

struct _GdlOnDemandSrc {
  GstBin parent;

  /* Constant once it is built. */
  GdlSource *source;
  GdlDemuxBin *demuxer;
  GstPad *src;
  GstPad *packets; /* the decoder's sink */

  GstClockID ticks;          /* under the state lock */
  atomic_uint quiet_ticks;   /* since the last packet */
  atomic_bool may_end_early; /* it was sought, stopped, or given EOS from outside */

  atomic_bool may_end; /* a frame or a seek has passed, so EOS is no surprise */

  /* The streaming thread's. */
  GstSegment segment;
  GstClockTime reached; /* the stream time at which the packets so far end */
  gboolean is_jpeg;
  GstClockTime next_time; /* for a picture that has none */
};

G_DEFINE_FINAL_TYPE (GdlOnDemandSrc, gdl_on_demand_src, GST_TYPE_BIN)

/* Upstream fault: the adaptive demuxers take a last segment that they cannot get for the end. Seen
 * in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/adaptivedemux2/gstadaptivedemux-stream.c
 */
static gboolean
has_ended_early (GdlOnDemandSrc *self)
{
  return self->demuxer->playlist == GDL_PLAYLIST_FINISHED && !self->may_end_early &&
         self->reached + MOST_SHORTFALL < self->source->duration;
}

static void
fail_for_segment (GdlOnDemandSrc *self)
{
  g_autoptr (GError) error = gdl_source_make_error (
      self->source,
      "its video stops before the end that its playlist states. Check that the server "
      "has each segment, whole.");

  gdl_source_fail (self->source, error);
}

static void
review_end (GdlOnDemandSrc *self)
{
  if (self->source->state == GDL_SOURCE_FAILED)
    return;
  if (self->may_end) {
    if (has_ended_early (self))
      fail_for_segment (self);
    gdl_source_set_state (self->source, GDL_SOURCE_ENDED, NULL);
    return;
  }

  g_autoptr (GError) error = gdl_source_make_error (
      self->source,
      "no %sframe of it could be decoded. It may be damaged or cut short: copy or record it again.",
      self->source->options.keyframes_only ? "key " : "");
  gdl_source_fail (self->source, error);
}

static GstPadProbeReturn
watch_output (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlOnDemandSrc *self = user_data;
  gint64 duration;

  if (!GST_IS_EVENT (info->data) || GST_EVENT_TYPE (info->data) == GST_EVENT_SEEK) {
    if (GST_IS_EVENT (info->data))
      self->may_end_early = TRUE;
    if (!atomic_exchange (&self->may_end, TRUE) &&
        gst_pad_peer_query_duration (self->packets, GST_FORMAT_TIME, &duration) && duration > 0)
      self->source->duration = duration;
    gdl_source_set_state (self->source, GDL_SOURCE_STREAMING, NULL);
  } else if (GST_EVENT_TYPE (info->data) == GST_EVENT_EOS) {
    review_end (self);
  }
  return GST_PAD_PROBE_OK;
}

static void
send_eos (GstObject *pad, gpointer unused)
{
  gst_pad_send_event (GST_PAD (pad), gst_event_new_eos ());
}

/* Upstream fault: the adaptive demuxers wait for ever after a segment that is cut short. That is
 * told from a wait downstream by the stream lock, which is then held. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/adaptivedemux2/gstadaptivedemux-stream.c
 */
static gboolean
on_tick (GstClock *clock, GstClockTime time, GstClockID id, gpointer user_data)
{
  GdlOnDemandSrc *self = user_data;
  const gdouble timeout = self->source->options.stall_timeout + GDL_HANDSHAKE_SECONDS;

  if (self->demuxer->playlist != GDL_PLAYLIST_FINISHED ||
      self->source->state > GDL_SOURCE_STREAMING || self->may_end_early ||
      !GST_PAD_STREAM_TRYLOCK (self->packets)) {
    self->quiet_ticks = 0;
    return TRUE;
  }
  GST_PAD_STREAM_UNLOCK (self->packets);
  if (++self->quiet_ticks > timeout * TICKS_PER_SECOND) {
    fail_for_segment (self);
    gst_object_call_async (GST_OBJECT (self->packets), send_eos, NULL);
  }
  return TRUE;
}

/* Not every failure is followed by an EOS. Ours is sent from another thread: this one may be inside
 * the decoder, or changing the state. */
static void
handle_error (GdlOnDemandSrc *self, GstMessage *message)
{
  g_autoptr (GError) error = NULL;

  gst_message_parse_error (message, &error, NULL);
  gdl_source_fail (self->source, error);
  if (self->source->options.on_error == GDL_ON_ERROR_SKIP)
    gst_object_call_async (GST_OBJECT (self->packets), send_eos, NULL);
}

/* A stock element does not say which of many sources it means. */
static void
handle_warning (GdlOnDemandSrc *self, GstMessage *message)
{
  g_autoptr (GError) warning = NULL;

  gst_message_parse_warning (message, &warning, NULL);
  g_autofree gchar *remark = gdl_location_censor (self->source->location, warning->message);
  g_autofree gchar *text = g_strdup_printf ("While reading '%s': %s", self->source->name, remark);
  gdl_copy_counter_warn_once (self->source->counter, text);
}

static void
gdl_on_demand_src_handle_message (GstBin *bin, GstMessage *taken)
{
  g_autoptr (GstMessage) message = taken;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING)
    handle_warning (GDL_ON_DEMAND_SRC (bin), message);
  else if (GST_MESSAGE_TYPE (message) != GST_MESSAGE_ERROR)
    GST_BIN_CLASS (gdl_on_demand_src_parent_class)
        ->handle_message (bin, g_steal_pointer (&message));
  /* A stock decoder that is stopped while it negotiates takes that for a failure. */
  else if (!gdl_element_is_being_stopped (GST_ELEMENT (bin)))
    handle_error (GDL_ON_DEMAND_SRC (bin), message);
}

static GstPadProbeReturn
note_progress (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlOnDemandSrc *self = user_data;
  GstClockTime time;

  self->quiet_ticks = 0;
  if (gst_pad_get_last_flow_return (self->src) == GST_FLOW_EOS)
    self->may_end_early = TRUE;
  if (GST_IS_EVENT (info->data) && GST_EVENT_TYPE (info->data) == GST_EVENT_SEGMENT)
    gst_event_copy_segment (info->data, &self->segment);
  if (!GST_IS_BUFFER (info->data) || self->segment.format != GST_FORMAT_TIME)
    return GST_PAD_PROBE_OK;
  time = gst_segment_to_stream_time (&self->segment, GST_FORMAT_TIME, GST_BUFFER_PTS (info->data));
  if (GST_CLOCK_TIME_IS_VALID (time) && GST_BUFFER_DURATION_IS_VALID (info->data))
    time += GST_BUFFER_DURATION (info->data);
  if (GST_CLOCK_TIME_IS_VALID (time))
    self->reached = MAX (self->reached, time);
  return GST_PAD_PROBE_OK;
}

/* Motion JPEG with no container has no times, without which `max-fps` and muxers cannot work. */
static GstPadProbeReturn
time_pictures (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlOnDemandSrc *self = user_data;
  const GstCaps *caps = gdl_event_get_caps (info->data);

  if (caps)
    self->is_jpeg = gst_structure_has_name (gst_caps_get_structure (caps, 0), "image/jpeg");
  if (!self->is_jpeg || !GST_IS_BUFFER (info->data))
    return GST_PAD_PROBE_OK;
  if (!GST_CLOCK_TIME_IS_VALID (GST_BUFFER_DTS_OR_PTS (info->data))) {
    info->data = gst_buffer_make_writable (info->data);
    GST_BUFFER_PTS (info->data) = self->next_time;
    GST_BUFFER_DURATION (info->data) = ASSUMED_INTERVAL;
  }
  self->next_time = GST_BUFFER_DTS_OR_PTS (info->data) + ASSUMED_INTERVAL;
  return GST_PAD_PROBE_OK;
}

GstElement *
gdl_on_demand_src_new (GdlSource *source, GError **error)
{
  GstElement *demuxer = gdl_demux_bin_new (source, error);

  if (!demuxer)
    return NULL;

  GdlOnDemandSrc *self = g_object_new (GDL_TYPE_ON_DEMAND_SRC, NULL);
  GstElement *decoder = gdl_video_decoder_new (source);
  g_autoptr (GstPad) frames = gst_element_get_static_pad (decoder, "src");
  self->source = gdl_source_ref (source);
  self->packets = gst_element_get_static_pad (decoder, "sink");
  gst_pad_add_probe (self->packets, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, time_pictures, self, NULL);
  gst_pad_add_probe (self->packets, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, note_progress, self, NULL);
  self->demuxer = GDL_DEMUX_BIN (gst_object_ref (demuxer));
  gst_bin_add_many (GST_BIN (self), demuxer, decoder, NULL);
  gst_element_link_pads_full (demuxer, "src", decoder, "sink", GST_PAD_LINK_CHECK_NOTHING);

  self->src = gst_ghost_pad_new ("src", frames);
  gst_pad_add_probe (self->src, GST_PAD_PROBE_TYPE_DATA_BOTH, watch_output, self, NULL);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
  return GST_ELEMENT (self);
}

static GstStateChangeReturn
gdl_on_demand_src_change_state (GstElement *element, GstStateChange transition)
{
  GdlOnDemandSrc *self = GDL_ON_DEMAND_SRC (element);
  g_autoptr (GstClock) clock = gst_system_clock_obtain ();
  GstStateChangeReturn result;

  if (GST_STATE_TRANSITION_NEXT (transition) <= GST_STATE_READY && self->ticks) {
    self->may_end_early = TRUE;
    gst_clock_id_unschedule (self->ticks);
    g_clear_pointer (&self->ticks, gst_clock_id_unref);
  }
  result = GST_ELEMENT_CLASS (gdl_on_demand_src_parent_class)->change_state (element, transition);
  if (transition == GST_STATE_CHANGE_READY_TO_PAUSED && result != GST_STATE_CHANGE_FAILURE) {
    self->ticks = gst_clock_new_periodic_id (clock, gst_clock_get_time (clock),
                                             GST_SECOND / TICKS_PER_SECOND);
    gst_clock_id_wait_async (self->ticks, on_tick, gst_object_ref (self), gst_object_unref);
  }
  return result;
}

static gboolean
gdl_on_demand_src_send_event (GstElement *element, GstEvent *event)
{
  if (GST_EVENT_TYPE (event) == GST_EVENT_EOS || GST_EVENT_TYPE (event) == GST_EVENT_SEEK)
    GDL_ON_DEMAND_SRC (element)->may_end_early = TRUE;
  return GST_ELEMENT_CLASS (gdl_on_demand_src_parent_class)->send_event (element, event);
}

static void
gdl_on_demand_src_finalize (GObject *object)
{
  GdlOnDemandSrc *self = GDL_ON_DEMAND_SRC (object);

  gst_object_unref (self->demuxer);
  gst_object_unref (self->packets);
  gdl_source_unref (self->source);
  G_OBJECT_CLASS (gdl_on_demand_src_parent_class)->finalize (object);
}

static void
gdl_on_demand_src_class_init (GdlOnDemandSrcClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_on_demand_src_finalize;
  GST_ELEMENT_CLASS (klass)->change_state = gdl_on_demand_src_change_state;
  GST_ELEMENT_CLASS (klass)->send_event = gdl_on_demand_src_send_event;
  GST_BIN_CLASS (klass)->handle_message = gdl_on_demand_src_handle_message;
}

static void
gdl_on_demand_src_init (GdlOnDemandSrc *self)
{
}
