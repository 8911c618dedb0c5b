/* A source that is watched for as long as the pipeline plays: connection, decoder, output.
 *
 * One thread does everything that downstream sees. It decodes what the connection has queued, sends
 * GAP events when there is nothing, and replaces the connection when that is over.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/readers.h"

#include "common/events.h"
#include "common/report.h"
#include "urisrc/decoder/video-decoder.h"
#include "urisrc/live/connection.h"
#include "urisrc/live/live-output.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpacklive", "Connections to live sources")

#define GAP_INTERVAL G_TIME_SPAN_SECOND
#define FIRST_BACK_OFF (250 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_BACK_OFF (4 * G_TIME_SPAN_SECOND)
#define NEVER G_MAXINT64

#define GDL_TYPE_LIVE_SRC (gdl_live_src_get_type ())
G_DECLARE_FINAL_TYPE (GdlLiveSrc, gdl_live_src, GDL, LIVE_SRC, GstBin)

struct _GdlLiveSrc {
  GstBin parent;

  /* Constant once it is built. */
  GdlSource *source;
  GdlVideoDecoder *decoder; /* the bin owns it */
  GstPad *feed;             /* linked to the decoder */
  GstPad *src;

  GThread *thread; /* under the state lock */

  /* The thread's. Times are monotonic, in microseconds. */
  GdlLiveOutput output;
  GdlPacer pacer;
  gint64 arrival; /* of the packet that is being decoded */
  gint64 gap_at;
  guint failures; /* since the last frame */

  /* Set before the thread is woken. */
  atomic_bool is_playing, must_preroll, must_end;

  GMutex lock; /* guards what follows */
  GCond changed;
  gboolean woken;
  GError *decoder_error;
};

G_DEFINE_FINAL_TYPE (GdlLiveSrc, gdl_live_src, GST_TYPE_BIN)

static void
wake (gpointer data)
{
  GdlLiveSrc *self = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  self->woken = TRUE;
  g_cond_signal (&self->changed);
}

static void
sleep_until (GdlLiveSrc *self, gint64 deadline)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  if (!self->woken && deadline == NEVER)
    g_cond_wait (&self->changed, &self->lock);
  else if (!self->woken)
    g_cond_wait_until (&self->changed, &self->lock, deadline);
  self->woken = FALSE;
}

/* Returns by @deadline, and sooner when anything has happened. No packet may be waiting: a gap
 * reaches up to the present, and would take the time of its frame. */
static void
idle (GdlLiveSrc *self, gint64 deadline)
{
  /* After a pause the sinks need something to preroll on again, or they hold up the pipeline. */
  if (self->is_playing &&
      (atomic_exchange (&self->must_preroll, FALSE) || g_get_monotonic_time () >= self->gap_at)) {
    gdl_live_output_push_gap (&self->output);
    self->gap_at = g_get_monotonic_time () + GAP_INTERVAL;
  }
  sleep_until (self, self->is_playing ? MIN (deadline, self->gap_at) : deadline);
}

/* This and the next are the functions of the pad inside @ghost, which the decoder pushes to. */
static GstFlowReturn
give_frame (GstPad *pad, GstObject *ghost, GstBuffer *frame)
{
  GdlLiveSrc *self = GDL_LIVE_SRC (GST_OBJECT_PARENT (ghost));
  gint64 due;

  if (!self->is_playing) {
    gst_buffer_unref (frame);
    return GST_FLOW_OK;
  }
  self->failures = 0;
  self->source->frame_at = self->arrival;
  gdl_source_set_state (self->source, GDL_SOURCE_STREAMING, NULL);
  frame = gdl_live_output_prepare (&self->output, frame, self->arrival, &due);
  if (!frame)
    return GST_FLOW_OK;
  while (self->is_playing && !self->must_end && g_get_monotonic_time () < due)
    sleep_until (self, due);

  /* A decoder that hears of a flush leaves its picture half done. */
  const GstFlowReturn flow = gdl_live_output_push (&self->output, frame);
  return flow == GST_FLOW_FLUSHING ? GST_FLOW_OK : flow;
}

static gboolean
give_event (GstPad *pad, GstObject *ghost, GstEvent *event)
{
  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS || GST_EVENT_TYPE (event) == GST_EVENT_TAG)
    return gst_pad_push_event (GST_PAD (ghost), event);
  gst_event_unref (event);
  return TRUE;
}

/* Takes @item. The segment is replaced by one that clips nothing. */
static GstFlowReturn
decode (GdlLiveSrc *self, GstMiniObject *item)
{
  GstSegment segment;

  if (GST_IS_BUFFER (item)) {
    self->gap_at = g_get_monotonic_time () + GAP_INTERVAL;
    return gst_pad_push (self->feed, GST_BUFFER (item));
  }
  if (GST_EVENT_TYPE (item) == GST_EVENT_SEGMENT) {
    gst_mini_object_unref (item);
    gst_segment_init (&segment, GST_FORMAT_TIME);
    item = GST_MINI_OBJECT (gst_event_new_segment (&segment));
  }
  gst_pad_push_event (self->feed, GST_EVENT (item));
  return GST_FLOW_OK;
}

static GError *
take_decoder_error (GdlLiveSrc *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return g_steal_pointer (&self->decoder_error);
}

/* Returns whether another connection could do better. @error stays NULL for an orderly end. */
static gboolean
follow (GdlLiveSrc *self, GdlConnection *connection, GError **error)
{
  while (!self->must_end) {
    const gboolean is_playing = self->is_playing;
    gint64 deadline;

    if (!is_playing)
      gdl_connection_skip (connection);

    GstMiniObject *item = is_playing ? gdl_connection_pop (connection, &self->arrival) : NULL;
    if (item) {
      const GstFlowReturn flow = decode (self, item);

      if ((*error = take_decoder_error (self)))
        return g_error_matches (*error, GST_STREAM_ERROR, GST_STREAM_ERROR_DECODE) ||
               g_error_matches (*error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NO_SPACE_LEFT);
      if (flow != GST_FLOW_OK && flow != GST_FLOW_FLUSHING)
        return FALSE;
    } else if (!is_playing) {
      idle (self, NEVER);
    } else if (gdl_connection_is_over (connection, &deadline, error)) {
      return *error || !gdl_connection_get_result (connection).is_finished ||
             self->source->options.live == GDL_LIVENESS_YES;
    } else {
      idle (self, deadline);
    }
  }
  return FALSE;
}

static gboolean
connect_once (GdlLiveSrc *self, GdlConnectionResult *result, GError **error)
{
  while (!self->is_playing && !self->must_end)
    idle (self, NEVER);
  if (self->must_end)
    return FALSE;

  GdlConnection *connection = gdl_connection_open (self->source, &self->pacer, wake, self, error);
  if (!connection)
    return FALSE;

  const gboolean may_retry = follow (self, connection, error);
  *result = gdl_connection_get_result (connection);
  gdl_video_decoder_reset (self->decoder);
  g_autoptr (GError) too_late_to_matter = take_decoder_error (self);
  gdl_live_output_break (&self->output);
  gdl_connection_close (connection);
  return may_retry && !self->must_end;
}

/* Some failures take a second connection to be sure of, and that is no retry. A playlist that has
 * stalled may have ended. An RTSP server may take the other form of its track's URL; where it
 * refuses both, its first answer says more. */
static gboolean
attempt (GdlLiveSrc *self, GError **error)
{
  GdlConnectionResult result = {0};

  self->source->appended_control = self->source->must_resolve_control = FALSE;

  gboolean may_retry = connect_once (self, &result, error);
  if (may_retry && result.has_stalled_playlist) {
    g_clear_error (error);
    may_retry = connect_once (self, &result, error);
  }
  if (!may_retry || !result.was_refused || !self->source->appended_control)
    return may_retry;

  g_autoptr (GError) second = NULL;
  GST_INFO_OBJECT (self, "refused, so trying the other form of the control URL");
  self->source->must_resolve_control = TRUE;
  may_retry = connect_once (self, &result, &second);
  if (!result.was_refused) {
    g_clear_error (error);
    *error = g_steal_pointer (&second);
  }
  return may_retry;
}

static gboolean
has_retries_left (GdlLiveSrc *self)
{
  const GdlSourceOptions *options = &self->source->options;

  if (options->retries < 0)
    return options->on_error == GDL_ON_ERROR_FAIL;
  return self->failures < (guint)options->retries;
}

/* One warning for each outage, however many attempts it takes. */
static void
announce_outage (GdlLiveSrc *self, const GError *error)
{
  g_autoptr (GError) ended = gdl_source_make_error (self->source, "the server ended the stream.");
  const gchar *reason = error ? error->message : ended->message;
  g_autofree gchar *text = g_strconcat (reason, " Trying again.", NULL);

  GST_INFO_OBJECT (self, "%s", text);
  if (self->source->state == GDL_SOURCE_RECONNECTING)
    return;
  gdl_source_set_state (self->source, GDL_SOURCE_RECONNECTING, reason);
  gdl_report_warning (self->source->element, text);
}

/* The jitter keeps the cameras behind one switch from all coming back at the same instant. */
static void
back_off (GdlLiveSrc *self)
{
  const gint64 longest = MIN (FIRST_BACK_OFF << MIN (self->failures, 16), LONGEST_BACK_OFF);
  const gint64 until =
      g_get_monotonic_time () + longest - g_random_int_range (0, (gint32)longest / 4);

  self->failures++;
  GST_INFO_OBJECT (self, "attempt %u follows within %d ms", self->failures, (gint)(longest / 1000));
  while (!self->must_end && g_get_monotonic_time () < until)
    idle (self, until);
}

static gpointer
run (gpointer data)
{
  GdlLiveSrc *self = data;
  g_autoptr (GError) error = NULL;

  gdl_source_set_state (self->source, GDL_SOURCE_CONNECTING, NULL);
  gdl_live_output_start (&self->output, self->source, self->src);
  while (attempt (self, &error) && has_retries_left (self)) {
    announce_outage (self, error);
    g_clear_error (&error);
    back_off (self);
    self->source->reconnections += !self->must_end;
  }

  /* The pad is inactive when the element is being stopped. */
  if (!gst_pad_is_active (self->src))
    return NULL;
  gdl_live_output_push_drops (&self->output);
  if (!error && !self->must_end && self->source->decoded == 0)
    error = gdl_source_make_error (self->source, "it ended before its first frame. Check `uri`.");
  if (error && !self->must_end)
    gdl_source_fail (self->source, error);
  gdl_source_set_state (self->source, GDL_SOURCE_ENDED, NULL);
  gst_pad_push_event (self->src, gst_event_new_eos ());
  return NULL;
}

static void
stop (GdlLiveSrc *self)
{
  gst_pad_set_active (self->src, FALSE);
  self->must_end = TRUE;
  wake (self);
  g_clear_pointer (&self->thread, g_thread_join);
}

static gboolean
start (GdlLiveSrc *self)
{
  g_autoptr (GError) error = NULL;

  self->thread = g_thread_try_new ("dlpack-live", run, self, &error);
  if (!self->thread) {
    g_autoptr (GError) explained = gdl_source_make_error (
        self->source, "%s. Raise the limit on threads, or use fewer sources.", error->message);

    gdl_source_fail (self->source, explained);
  }
  return self->thread != NULL;
}

static GstStateChangeReturn
gdl_live_src_change_state (GstElement *element, GstStateChange transition)
{
  GdlLiveSrc *self = GDL_LIVE_SRC (element);
  const GstState next = GST_STATE_TRANSITION_NEXT (transition);

  if (next != GST_STATE_PLAYING) {
    self->is_playing = FALSE;
    wake (self);
  }
  if (next <= GST_STATE_READY && self->thread)
    stop (self);

  const GstStateChangeReturn result =
      GST_ELEMENT_CLASS (gdl_live_src_parent_class)->change_state (element, transition);
  if (result == GST_STATE_CHANGE_FAILURE ||
      (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !start (self)))
    return GST_STATE_CHANGE_FAILURE;
  if (next == GST_STATE_PLAYING) {
    self->must_preroll = self->is_playing = TRUE;
    wake (self);
  }
  return next == GST_STATE_PAUSED ? GST_STATE_CHANGE_NO_PREROLL : result;
}

/* An EOS for the pipeline, as from `gst-launch-1.0 -e`. */
static gboolean
gdl_live_src_send_event (GstElement *element, GstEvent *event)
{
  const gboolean is_eos = GST_EVENT_TYPE (event) == GST_EVENT_EOS;

  gst_event_unref (event);
  if (is_eos) {
    GDL_LIVE_SRC (element)->must_end = TRUE;
    wake (element);
  }
  return is_eos;
}

/* The decoder's delay is already part of the timestamps. */
static void
gdl_live_src_handle_message (GstBin *bin, GstMessage *taken)
{
  GdlLiveSrc *self = GDL_LIVE_SRC (bin);
  g_autoptr (GstMessage) message = taken;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

    if (!self->decoder_error)
      gst_message_parse_error (message, &self->decoder_error, NULL);
  } else if (GST_MESSAGE_TYPE (message) != GST_MESSAGE_LATENCY) {
    GST_BIN_CLASS (gdl_live_src_parent_class)->handle_message (bin, g_steal_pointer (&message));
  }
}

/* For downstream, and for the decoder, which works with less delay for a live source. */
static gboolean
answer_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlLiveSrc *self = gst_pad_get_element_private (pad);

  if (GST_QUERY_TYPE (query) != GST_QUERY_LATENCY)
    return gst_pad_query_default (pad, parent, query);
  gst_query_set_latency (query, TRUE, self->source->options.latency * GST_MSECOND,
                         GST_CLOCK_TIME_NONE);
  return TRUE;
}

/* QoS is in the pipeline's time, and the decoder's frames are in the camera's. */
static gboolean
take_upstream_event (GstPad *pad, GstObject *parent, GstEvent *taken)
{
  g_autoptr (GstEvent) event = taken;
  GstClockTime latency;

  if (GST_EVENT_TYPE (event) == GST_EVENT_RECONFIGURE)
    gst_pad_event_default (pad, parent, gst_event_ref (event));
  if (GST_EVENT_TYPE (event) == GST_EVENT_LATENCY) {
    gst_event_parse_latency (event, &latency);
    GDL_LIVE_SRC (parent)->source->pipeline_latency = latency;
  }
  return GST_EVENT_TYPE (event) != GST_EVENT_SEEK;
}

static void
add_pads (GdlLiveSrc *self)
{
  g_autoptr (GstPad) packets = gst_element_get_static_pad (GST_ELEMENT (self->decoder), "sink");
  g_autoptr (GstPad) frames = gst_element_get_static_pad (GST_ELEMENT (self->decoder), "src");

  self->feed = gst_object_ref_sink (gst_pad_new ("feed", GST_PAD_SRC));
  gst_pad_set_element_private (self->feed, self);
  gst_pad_set_query_function (self->feed, answer_query);
  gst_pad_set_active (self->feed, TRUE);
  gst_pad_link_full (self->feed, packets, GST_PAD_LINK_CHECK_NOTHING);

  self->src = gst_ghost_pad_new ("src", frames);
  gst_pad_set_element_private (self->src, self);
  gst_pad_set_query_function (self->src, answer_query);
  gst_pad_set_event_function (self->src, take_upstream_event);

  g_autoptr (GstPad) inside = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->src)));
  gst_pad_set_chain_function (inside, give_frame);
  gdl_pad_set_event_function (inside, give_event, self->src);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
}

GstElement *
gdl_live_src_new (GdlSource *source)
{
  GdlLiveSrc *self = g_object_new (GDL_TYPE_LIVE_SRC, NULL);

  self->source = gdl_source_ref (source);
  self->decoder = GDL_VIDEO_DECODER (gdl_video_decoder_new (source));
  gst_bin_add (GST_BIN (self), GST_ELEMENT (self->decoder));
  add_pads (self);
  GST_OBJECT_FLAG_SET (self, GST_ELEMENT_FLAG_SOURCE);
  return GST_ELEMENT (self);
}

static void
gdl_live_src_finalize (GObject *object)
{
  GdlLiveSrc *self = GDL_LIVE_SRC (object);

  gst_object_unref (self->feed);
  gdl_pacer_clear (&self->pacer);
  gdl_source_unref (self->source);
  g_clear_error (&self->decoder_error);
  g_cond_clear (&self->changed);
  g_mutex_clear (&self->lock);
  G_OBJECT_CLASS (gdl_live_src_parent_class)->finalize (object);
}

static void
gdl_live_src_class_init (GdlLiveSrcClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_live_src_finalize;
  GST_ELEMENT_CLASS (klass)->change_state = gdl_live_src_change_state;
  GST_ELEMENT_CLASS (klass)->send_event = gdl_live_src_send_event;
  GST_BIN_CLASS (klass)->handle_message = gdl_live_src_handle_message;
}

static void
gdl_live_src_init (GdlLiveSrc *self)
{
  g_mutex_init (&self->lock);
  g_cond_init (&self->changed);
}
