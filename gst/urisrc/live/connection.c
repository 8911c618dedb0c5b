/* One attempt at receiving a live source, apart from the user's pipeline.
 *
 * The demuxer has no parent, so its state changes, progress messages, clock and latency never touch
 * the other streams. It is started and stopped in GStreamer's thread pool, since source elements
 * can block in either. Its threads append to a queue. They wait for room only with a playlist,
 * whose segments stay on the server meanwhile.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/live/connection.h"

#include "decode/plan.h"
#include "urisrc/demux/demux-bin.h"
#include "urisrc/live/packet-queue.h"
#include "urisrc/live/rtp-loss.h"
#include "urisrc/protocol.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpacklive", "Connections to live sources")

#define CLOSE_TIMEOUT (300 * G_TIME_SPAN_MILLISECOND)
#define DRAIN_TIMEOUT (2 * G_TIME_SPAN_SECOND)
#define MOST_QUEUED_BYTES (64 << 20)
/* For data with no picture in it, since key frames can be far apart. */
#define LEAST_WAIT_FOR_VIDEO (30 * G_TIME_SPAN_SECOND)

/* Reference counted: by its owner, and by the calls that start and stop it. */
struct GdlConnection {
  GdlSource *source;
  GdlDemuxBin *demuxer;
  GstPad *sink;
  gint64 opened_at;
  GdlRtpLoss loss;   /* the streaming thread's */
  GMutex state_lock; /* held while the demuxer starts or stops; taken before `lock` */

  GMutex lock; /* guards what follows */
  GCond stopped, has_room;
  GdlWakeFunc wake; /* NULL once it is closed */
  gpointer wake_data;
  GdlPacer *pacer; /* borrowed until it is closed */
  GdlPacketQueue queue;
  gint64 packet_at;
  gint64 period;     /* of `max-fps`, with the last wanted packet */
  gint64 drained_by; /* 0 until a playlist has stalled */
  gboolean has_queued, awaits_key, has_ended, has_stopped;
  gboolean is_dropping; /* so what comes before that key frame counts as dropped */
  GError *error;
};

static void
clear (gpointer data)
{
  GdlConnection *self = data;

  gdl_packet_queue_clear (&self->queue);
  g_clear_error (&self->error);
  gst_object_unref (self->demuxer);
  gst_object_unref (self->sink);
  gdl_source_unref (self->source);
  g_cond_clear (&self->stopped);
  g_cond_clear (&self->has_room);
  g_mutex_clear (&self->lock);
  g_mutex_clear (&self->state_lock);
}

/* From here to take_packet(), functions are called with the lock. */
static void
wake_owner (GdlConnection *self)
{
  if (self->wake)
    self->wake (self->wake_data);
}

/* Of the latest packet. Motion JPEG over HTTP has no timestamps. */
static GstClockTime
find_time (GdlConnection *self, GstBuffer *packet)
{
  const GstClockTime time = GST_BUFFER_DTS_OR_PTS (packet);
  const GstClockTime elapsed = (self->packet_at - self->opened_at) * GST_USECOND;

  return GST_CLOCK_TIME_IS_VALID (time) ? time : elapsed;
}

/* Whether it would give a frame: an estimate, since the decoder has its own origin for periods. */
static gboolean
want (GdlConnection *self, GstBuffer *packet)
{
  const GdlSourceOptions *options = &self->source->options;
  const gint64 before = self->period;

  if (options->keyframes_only && !gdl_packet_is_key (packet))
    return FALSE;
  if (options->max_fps <= 0)
    return TRUE;
  self->period = gdl_find_period (options->max_fps, (GstClockTimeDiff)find_time (self, packet));
  return self->period != before;
}

static void
count_waiting (GdlConnection *self)
{
  if (self->demuxer->playlist == GDL_PLAYLIST_NONE) {
    self->source->waiting_since = gdl_packet_queue_find_first_arrival (&self->queue);
    self->source->waiting = self->queue.n_wanted;
  }
}

/* Returns how many frames that costs. */
static guint
drop_packets (GdlConnection *self)
{
  self->source->waiting = 0;
  self->awaits_key = TRUE;
  g_cond_signal (&self->has_room);
  return gdl_packet_queue_drop_all (&self->queue);
}

/* Late frames are dropped after decoding, so this is for when even that does not catch up. */
static gboolean
is_far_behind (GdlConnection *self, gint64 now)
{
  return now - gdl_packet_queue_find_first_arrival (&self->queue) >
         2 * gdl_source_get_max_lateness (self->source);
}

static gboolean
admit_from_playlist (GdlConnection *self, GstBuffer *packet)
{
  /* Once it has an end, a playlist is read from its very start. */
  if (!self->has_queued && self->demuxer->playlist == GDL_PLAYLIST_FINISHED &&
      gdl_pacer_has_forgotten (self->pacer)) {
    self->has_ended = TRUE;
    wake_owner (self);
    return FALSE;
  }
  if (gdl_pacer_is_repeat (self->pacer, packet))
    return FALSE;
  self->source->drops += gdl_pacer_count_missing (self->pacer, packet);
  return !self->awaits_key || gdl_packet_is_key (packet);
}

static gboolean
admit_from_camera (GdlConnection *self, GstBuffer *packet, gboolean is_wanted)
{
  if (self->queue.bytes > MOST_QUEUED_BYTES ||
      (gdl_packet_is_key (packet) && is_far_behind (self, self->packet_at))) {
    GST_INFO ("'%s' is far behind: dropping packets up to a key frame", self->source->name);
    self->source->drops += drop_packets (self);
    self->is_dropping = TRUE;
  }

  const gboolean is_damaged = gdl_rtp_loss_has_damaged (&self->loss, packet);
  if (is_damaged && !self->awaits_key)
    self->awaits_key = self->is_dropping = TRUE;
  if (is_damaged || (self->awaits_key && !gdl_packet_is_key (packet))) {
    self->source->drops += self->is_dropping && is_wanted;
    return FALSE;
  }
  self->is_dropping = FALSE;
  return TRUE;
}

static GstFlowReturn
take_packet (GstPad *pad, GstObject *parent, GstBuffer *packet)
{
  GdlConnection *self = gst_pad_get_element_private (pad);
  const gboolean is_playlist = self->demuxer->playlist != GDL_PLAYLIST_NONE;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  while (is_playlist && self->wake && self->queue.bytes > MOST_QUEUED_BYTES)
    g_cond_wait (&self->has_room, &self->lock);
  self->packet_at = g_get_monotonic_time ();

  const gboolean is_wanted = want (self, packet);
  if (!self->wake || !(is_playlist ? admit_from_playlist (self, packet)
                                   : admit_from_camera (self, packet, is_wanted))) {
    gst_buffer_unref (packet);
    return GST_FLOW_OK;
  }

  const gint64 arrival =
      is_playlist ? gdl_pacer_schedule (self->pacer, packet, self->packet_at) : self->packet_at;
  if (!GST_CLOCK_TIME_IS_VALID (GST_BUFFER_DTS_OR_PTS (packet))) {
    packet = gst_buffer_make_writable (packet);
    GST_BUFFER_PTS (packet) = find_time (self, packet);
  }
  self->awaits_key = FALSE;
  self->has_queued = TRUE;
  gdl_packet_queue_push (&self->queue, packet, arrival, is_wanted);
  count_waiting (self);
  wake_owner (self);
  return GST_FLOW_OK;
}

/* Takes @error, which is NULL for an orderly end. */
static void
end (GdlConnection *self, GError *error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  if (self->error)
    g_clear_error (&error);
  else
    self->error = error;
  self->has_ended = TRUE;
  wake_owner (self);
}

static gboolean
take_event (GstPad *pad, GstObject *parent, GstEvent *taken)
{
  GdlConnection *self = gst_pad_get_element_private (pad);
  g_autoptr (GstEvent) event = taken;
  const GstEventType type = GST_EVENT_TYPE (event);

  if (type == GST_EVENT_EOS) {
    end (self, NULL);
  } else if (type == GST_EVENT_STREAM_START || type == GST_EVENT_CAPS ||
             type == GST_EVENT_SEGMENT || type == GST_EVENT_TAG) {
    g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

    gdl_packet_queue_push (&self->queue, g_steal_pointer (&event), 0, FALSE);
    wake_owner (self);
  }
  return TRUE;
}

static GstBusSyncReply
take_message (GstBus *bus, GstMessage *message, gpointer self)
{
  GError *error = NULL;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    gst_message_parse_error (message, &error, NULL);
    end (self, error);
  }
  gst_message_unref (message);
  return GST_BUS_DROP;
}

static void
start_demuxer (gpointer data)
{
  GdlConnection *self = data;
  g_autoptr (GstClock) clock = gst_system_clock_obtain ();

  g_mutex_lock (&self->state_lock);
  gst_element_set_clock (GST_ELEMENT (self->demuxer), clock);
  gst_element_set_base_time (GST_ELEMENT (self->demuxer), gst_clock_get_time (clock));
  if (!self->has_stopped && gst_element_set_state (GST_ELEMENT (self->demuxer),
                                                   GST_STATE_PLAYING) == GST_STATE_CHANGE_FAILURE)
    end (self, gdl_source_make_error (self->source, "it did not start. Check `uri`."));
  g_mutex_unlock (&self->state_lock);
  g_atomic_rc_box_release_full (self, clear);
}

static void
drain_demuxer (gpointer data)
{
  GdlConnection *self = data;

  g_mutex_lock (&self->state_lock);
  if (!self->has_stopped)
    gdl_playlist_drain (GST_BIN (self->demuxer));
  g_mutex_unlock (&self->state_lock);
  g_atomic_rc_box_release_full (self, clear);
}

static void
stop_demuxer (gpointer data)
{
  GdlConnection *self = data;

  g_mutex_lock (&self->state_lock);
  gdl_demux_bin_stop (self->demuxer);
  gst_element_set_bus (GST_ELEMENT (self->demuxer), NULL);
  gst_pad_set_active (self->sink, FALSE);

  g_mutex_lock (&self->lock);
  self->has_stopped = TRUE;
  g_cond_signal (&self->stopped);
  g_mutex_unlock (&self->lock);
  g_mutex_unlock (&self->state_lock);
  g_atomic_rc_box_release_full (self, clear);
}

static void
attach (GdlConnection *self)
{
  g_autoptr (GstPad) packets = gst_element_get_static_pad (GST_ELEMENT (self->demuxer), "src");
  /* An ordinary bus takes two descriptors. */
  g_autoptr (GstBus) bus =
      gst_object_ref_sink (g_object_new (GST_TYPE_BUS, "enable-async", FALSE, NULL));

  gst_bus_set_sync_handler (bus, take_message, self, NULL);
  gst_element_set_bus (GST_ELEMENT (self->demuxer), bus);
  g_signal_connect (self->demuxer, "deep-element-added", G_CALLBACK (gdl_rtp_loss_watch),
                    &self->loss);

  self->sink = gst_object_ref_sink (gst_pad_new ("sink", GST_PAD_SINK));
  gst_pad_set_element_private (self->sink, self);
  gst_pad_set_chain_function (self->sink, take_packet);
  gst_pad_set_event_function (self->sink, take_event);
  gst_pad_set_active (self->sink, TRUE);
  gst_pad_link_full (packets, self->sink, GST_PAD_LINK_CHECK_NOTHING);
}

GdlConnection *
gdl_connection_open (GdlSource *source, GdlPacer *pacer, GdlWakeFunc wake, gpointer data,
                     GError **error)
{
  GstElement *demuxer = gdl_demux_bin_new (source, error);

  if (!demuxer)
    return NULL;

  GdlConnection *self = g_atomic_rc_box_new0 (GdlConnection);
  self->source = gdl_source_ref (source);
  self->demuxer = GDL_DEMUX_BIN (gst_object_ref_sink (demuxer));
  self->opened_at = self->packet_at = g_get_monotonic_time ();
  self->wake = wake;
  self->wake_data = data;
  self->pacer = pacer;
  gdl_pacer_reconnect (pacer);
  self->awaits_key = TRUE;
  self->period = -1;
  g_mutex_init (&self->state_lock);
  g_mutex_init (&self->lock);
  g_cond_init (&self->stopped);
  g_cond_init (&self->has_room);
  attach (self);
  gst_call_async (start_demuxer, g_atomic_rc_box_acquire (self));
  return self;
}

void
gdl_connection_close (GdlConnection *self)
{
  const gint64 deadline = g_get_monotonic_time () + CLOSE_TIMEOUT;

  gst_call_async (stop_demuxer, g_atomic_rc_box_acquire (self));
  g_mutex_lock (&self->lock);
  self->wake = NULL;
  self->source->waiting = 0;
  g_cond_signal (&self->has_room);
  for (gboolean in_time = TRUE; in_time && !self->has_stopped;)
    in_time = g_cond_wait_until (&self->stopped, &self->lock, deadline);
  g_mutex_unlock (&self->lock);
  g_atomic_rc_box_release_full (self, clear);
}

GstMiniObject *
gdl_connection_pop (GdlConnection *self, gint64 *arrival)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  const gint64 now = g_get_monotonic_time ();
  const gint64 next = gdl_packet_queue_get_next_arrival (&self->queue);

  if (next > now)
    return NULL;
  /* Most of a playlist's queue is not even due. An event goes out first. */
  if (self->demuxer->playlist != GDL_PLAYLIST_NONE && next && is_far_behind (self, now))
    self->source->drops += gdl_packet_queue_drop_to_key (&self->queue, now);

  GstMiniObject *object = gdl_packet_queue_pop (&self->queue, arrival);
  count_waiting (self);
  g_cond_signal (&self->has_room);
  return object;
}

void
gdl_connection_skip (GdlConnection *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  drop_packets (self);
  self->is_dropping = FALSE;
  gdl_pacer_flush (self->pacer);
}

/* This and the next are called with the lock. */
static GError *
find_playlist_stall (GdlConnection *self, gint64 *deadline)
{
  const gint64 timeout = (gint64)(self->source->options.stall_timeout * G_TIME_SPAN_SECOND);
  const gint64 now = g_get_monotonic_time ();

  if (self->drained_by)
    *deadline = self->drained_by;
  else if (self->packet_at == self->opened_at)
    *deadline = self->opened_at + LEAST_WAIT_FOR_VIDEO + timeout;
  else
    *deadline = gdl_pacer_get_deadline (self->pacer, self->packet_at) + timeout;
  if (now < *deadline)
    return NULL;
  if (self->drained_by)
    return g_steal_pointer (&self->error);

  /* Upstream fault: dashdemux2 loses its place in a timeline whose start moves. Seen in GStreamer
   * 1.28.1.
   * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/adaptivedemux2/dash/gstdashdemux.c
   */
  self->error = gdl_source_make_error (
      self->source, "its playlist gets no new video. Check the camera and the server, %s.",
      strstr (self->source->location, ".mpd") ? "or serve it as HLS, or with no SegmentTimeline"
                                              : "or raise `stall-timeout`");
  *deadline = self->drained_by = now + DRAIN_TIMEOUT;
  gst_call_async (drain_demuxer, g_atomic_rc_box_acquire (self));
  return NULL;
}

static GError *
find_stall (GdlConnection *self, gint64 *deadline)
{
  const GdlSourceOptions *options = &self->source->options;
  const gint64 received_at = self->demuxer->received_at;
  const gdouble seconds = options->stall_timeout + (received_at ? 0 : GDL_HANDSHAKE_SECONDS);
  const gint64 timeout = (gint64)(seconds * G_TIME_SPAN_SECOND);
  const gint64 for_data = MAX (received_at, self->packet_at) + timeout;
  const gint64 for_video = self->packet_at + MAX (LEAST_WAIT_FOR_VIDEO, 2 * timeout);

  *deadline = MIN (for_data, for_video);
  if (g_get_monotonic_time () < *deadline)
    return NULL;
  if (for_video < for_data)
    return gdl_source_make_error (self->source, "it sends data, but no video. Check `uri`.");
  return gdl_source_make_error (
      self->source, "it has sent nothing for %g s. Check the camera and the network, %s.", seconds,
      options->transport == GDL_TRANSPORT_UDP ? "or try transport=tcp"
                                              : "or raise `stall-timeout`");
}

gboolean
gdl_connection_is_over (GdlConnection *self, gint64 *deadline, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  GError *cause;

  if (self->queue.items.head) {
    *deadline = gdl_packet_queue_get_next_arrival (&self->queue);
    return FALSE;
  }
  if (self->has_ended)
    cause = g_steal_pointer (&self->error);
  else if (self->demuxer->playlist != GDL_PLAYLIST_NONE)
    cause = find_playlist_stall (self, deadline);
  else
    cause = find_stall (self, deadline);
  if (cause)
    g_propagate_error (error, cause);
  return self->has_ended || cause;
}

GdlConnectionResult
gdl_connection_get_result (GdlConnection *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return (GdlConnectionResult){
      .was_refused = self->has_ended && !self->demuxer->received_at,
      .has_stalled_playlist = self->drained_by && self->has_queued,
      .is_finished = self->demuxer->playlist == GDL_PLAYLIST_FINISHED,
  };
}
