/* A channel is one stream of a set.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "streams/channel.h"

#include "common/report.h"
#include "streams/item.h"

#include <gst/app/gstappsink.h>

#define MESSAGES_KEPT 256

/* A source posts its error first, and then sends the EOS that brings out the frames under way. Not
 * every element does, so a failed stream also ends when it has been silent for this long. One
 * that has not even found its format has next to nothing under way. */
#define GRACE_MICROSECONDS (2 * G_TIME_SPAN_SECOND)
#define BRIEF_GRACE_MICROSECONDS (200 * G_TIME_SPAN_MILLISECOND)

struct GdlChannel {
  gchar *name; /* a GRefString */
  GstElement *pipeline;
  GstElement *source, *sink; /* the pipeline owns them; @sink may be NULL */
  GdlNewsFunc on_news;
  gpointer user_data;

  GMutex state_lock; /* held for each change of state, and each seek */
  GRWLock news_lock; /* read while @on_news runs; with @state_lock, written to change @stopped */
  gboolean stopped;
  gboolean is_ending; /* guarded by @state_lock */

  GMutex lock; /* guards what follows */
  GQueue messages;
  GstMessage *error; /* the first */
  gint64 last_heard;
  gboolean saw_eos, never_started;
};

static void
announce (GdlChannel *channel)
{
  g_autoptr (GRWLockReaderLocker) locker = g_rw_lock_reader_locker_new (&channel->news_lock);

  if (!channel->stopped)
    channel->on_news (channel, channel->user_data);
}

static GstFlowReturn
on_sample (GstAppSink *sink, gpointer channel)
{
  announce (channel);
  return GST_FLOW_OK;
}

static gboolean
note_message (GdlChannel *channel, GstMessage *message, GstMessage **displaced)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->lock);

  switch (GST_MESSAGE_TYPE (message)) {
    case GST_MESSAGE_EOS:
      channel->saw_eos = TRUE;
      return TRUE;
    case GST_MESSAGE_ERROR:
      if (channel->error)
        return FALSE;
      channel->error = gst_message_ref (message);
      channel->last_heard = g_get_monotonic_time ();
      return TRUE;
    case GST_MESSAGE_WARNING:
    case GST_MESSAGE_ELEMENT:
    case GST_MESSAGE_LATENCY:
      g_queue_push_tail (&channel->messages, gst_message_ref (message));
      if (channel->messages.length > MESSAGES_KEPT)
        *displaced = g_queue_pop_head (&channel->messages);
      return TRUE;
    default:
      return FALSE;
  }
}

static GstBusSyncReply
on_message (GstBus *bus, GstMessage *taken, gpointer channel)
{
  g_autoptr (GstMessage) message = taken;
  g_autoptr (GstMessage) displaced = NULL;

  if (note_message (channel, message, &displaced))
    announce (channel);
  return GST_BUS_DROP;
}

GdlChannel *
gdl_channel_new (const GdlBlueprint *blueprint, const gchar *name, GstElement *source,
                 const gchar *const *settings, GdlNewsFunc on_news, gpointer user_data,
                 GError **error)
{
  GstAppSinkCallbacks callbacks = {.new_sample = on_sample};
  GstElement *sink, *pipeline = gdl_blueprint_build (blueprint, source, settings, &sink, error);
  g_autoptr (GstBus) bus = NULL;
  GdlChannel *channel;

  if (!pipeline)
    return NULL;
  channel = g_atomic_rc_box_new0 (GdlChannel);
  channel->name = g_ref_string_new (name);
  channel->pipeline = pipeline;
  channel->source = source;
  channel->sink = sink;
  channel->on_news = on_news;
  channel->user_data = user_data;
  g_mutex_init (&channel->state_lock);
  g_rw_lock_init (&channel->news_lock);
  g_mutex_init (&channel->lock);
  if (sink)
    gst_app_sink_set_callbacks (GST_APP_SINK (sink), &callbacks, channel, NULL);
  /* The handler's reference covers a message that another thread posts during the stop. */
  bus = gst_element_get_bus (pipeline);
  gst_bus_set_sync_handler (bus, on_message, gdl_channel_ref (channel),
                            (GDestroyNotify)gdl_channel_unref);
  return channel;
}

static void
channel_clear (gpointer data)
{
  GdlChannel *channel = data;

  g_queue_clear_full (&channel->messages, (GDestroyNotify)gst_message_unref);
  gst_clear_message (&channel->error);
  gst_object_unref (channel->pipeline);
  g_ref_string_release (channel->name);
  g_mutex_clear (&channel->state_lock);
  g_rw_lock_clear (&channel->news_lock);
  g_mutex_clear (&channel->lock);
}

GdlChannel *
gdl_channel_ref (GdlChannel *channel)
{
  return g_atomic_rc_box_acquire (channel);
}

void
gdl_channel_unref (GdlChannel *channel)
{
  g_atomic_rc_box_release_full (channel, channel_clear);
}

const gchar *
gdl_channel_get_name (const GdlChannel *channel)
{
  return channel->name;
}

GstElement *
gdl_channel_get_pipeline (const GdlChannel *channel)
{
  return channel->pipeline;
}

void
gdl_channel_start (GdlChannel *channel)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->state_lock);
  g_autoptr (GError) error = NULL;

  if (channel->stopped ||
      gst_element_set_state (channel->pipeline, GST_STATE_PLAYING) != GST_STATE_CHANGE_FAILURE)
    return;
  /* This counts only where no element has said why. */
  gdl_fail (&error, GST_DLPACK_ERROR_UNSUPPORTED,
            "The stream did not start. Run with GST_DEBUG=3 for the cause.");
  gdl_report_error (channel->pipeline, error);
  g_mutex_lock (&channel->lock);
  channel->never_started = TRUE;
  g_mutex_unlock (&channel->lock);
  announce (channel);
}

void
gdl_channel_stop (GdlChannel *channel)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->state_lock);
  g_autoptr (GstBus) bus = gst_element_get_bus (channel->pipeline);

  g_rw_lock_writer_lock (&channel->news_lock);
  channel->stopped = TRUE;
  g_rw_lock_writer_unlock (&channel->news_lock);
  gst_element_set_state (channel->pipeline, GST_STATE_NULL);
  if (channel->sink)
    gst_app_sink_set_callbacks (GST_APP_SINK (channel->sink), &(GstAppSinkCallbacks){0}, NULL,
                                NULL);
  gst_bus_set_sync_handler (bus, NULL, NULL, NULL);
}

gboolean
gdl_channel_set_paused (GdlChannel *channel, gboolean paused)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->state_lock);

  if (channel->stopped)
    return FALSE;
  gst_element_set_state (channel->pipeline, paused ? GST_STATE_PAUSED : GST_STATE_PLAYING);
  return TRUE;
}

gboolean
gdl_channel_seek (GdlChannel *channel, GstClockTime position)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->state_lock);

  return !channel->stopped && !channel->is_ending &&
         gst_element_seek_simple (channel->pipeline, GST_FORMAT_TIME,
                                  GST_SEEK_FLAG_FLUSH | GST_SEEK_FLAG_ACCURATE, (gint64)position);
}

/* A late stream-start would take the end back. */
static GstPadProbeReturn
pass_only_eos (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  if (GST_IS_EVENT (info->data))
    return GST_EVENT_TYPE (info->data) == GST_EVENT_EOS ? GST_PAD_PROBE_OK : GST_PAD_PROBE_DROP;
  gst_mini_object_unref (info->data);
  GST_PAD_PROBE_INFO_FLOW_RETURN (info) = GST_FLOW_EOS;
  return GST_PAD_PROBE_HANDLED;
}

static void
send_eos (GstObject *pad, gpointer unused)
{
  gst_pad_send_event (GST_PAD (pad), gst_event_new_eos ());
}

/* The EOS has to wait for the source's thread, which may be waiting for our caller to take a frame
 * or to resume the stream. So another thread sends it. */
void
gdl_channel_end (GdlChannel *channel)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->state_lock);
  g_autoptr (GstPad) pad = gst_element_get_static_pad (channel->source, "src");
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);

  if (channel->stopped || channel->is_ending)
    return;
  channel->is_ending = TRUE;
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, pass_only_eos, NULL, NULL);
  gst_object_call_async (GST_OBJECT (peer), send_eos, NULL);
}

static GstMessage *
take_message (GdlChannel *channel)
{
  while (TRUE) {
    GstMessage *message;

    g_mutex_lock (&channel->lock);
    message = g_queue_pop_head (&channel->messages);
    g_mutex_unlock (&channel->lock);
    if (!message || GST_MESSAGE_TYPE (message) != GST_MESSAGE_LATENCY)
      return message;
    gst_message_unref (message);
    gst_bin_recalculate_latency (GST_BIN (channel->pipeline));
  }
}

/* When the stream counts as over, unless it delivers something first. */
static gint64
find_end_time (GdlChannel *channel)
{
  g_autoptr (GstPad) frames = gst_element_get_static_pad (channel->source, "src");
  const gint64 grace =
      gst_pad_has_current_caps (frames) ? GRACE_MICROSECONDS : BRIEF_GRACE_MICROSECONDS;
  /* A seek takes the end back. */
  const gboolean is_drained = !channel->sink || gst_app_sink_is_eos (GST_APP_SINK (channel->sink));
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&channel->lock);

  if (channel->never_started || (channel->saw_eos && is_drained))
    return 0;
  return channel->error ? channel->last_heard + grace : G_MAXINT64;
}

GstDLPackItem *
gdl_channel_take (GdlChannel *channel, gint64 *retry)
{
  /* The end is read first, so that nothing can slip in between the last look and it. */
  const gint64 end_time = find_end_time (channel), now = g_get_monotonic_time ();
  GstMessage *message = take_message (channel);
  g_autoptr (GMutexLocker) locker = NULL;
  GstCaps *caps = NULL;
  GstBuffer *buffer;

  if (message)
    return gdl_item_new (channel->name, GST_DLPACK_ITEM_MESSAGE, message);
  buffer = channel->sink ? gst_dlpack_app_sink_pull (channel->sink, 0, &caps) : NULL;
  locker = g_mutex_locker_new (&channel->lock);
  if (buffer) {
    channel->last_heard = now;
    return gdl_item_new_frame (channel->name, buffer, caps);
  }
  if (end_time <= now)
    return gdl_item_new (channel->name, GST_DLPACK_ITEM_END,
                         channel->error ? gst_message_ref (channel->error) : NULL);
  *retry = end_time;
  return NULL;
}
