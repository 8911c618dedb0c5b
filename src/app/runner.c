/* GstDLPackRunner: a pipeline's state, its bus, and what has reached its appsinks.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/runner.h"

#include "app/drain.h"
#include "app/parse.h"
#include "common/events.h"
#include "common/report.h"

#include <gst/app/app.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackrunner", "Running the pipelines of applications")

#define SLOW_STOP_MICROSECONDS (250 * G_TIME_SPAN_MILLISECOND)
/* A sink of the user's own tells nobody but its bin that it has had EOS. */
#define DRAIN_POLL_MICROSECONDS (5 * G_TIME_SPAN_MILLISECOND)

struct _GstDLPackRunner {
  gchar *name; /* a GRefString */
  GstElement *pipeline;
  GPtrArray *elements, *appsinks; /* the pipeline owns their members */
  guint turn;                     /* atomic: the appsink to try first */
  GdlRunnerNotify notify;
  gpointer user_data;

  GMutex state_lock; /* held for each change of state, each seek, and each step of @drain */
  GdlDrain *drain;
  GRWLock notify_lock; /* read while @notify runs, and written to clear it */

  GMutex lock; /* guards what follows */
  GCond changed;
  guint64 cookie;
  GQueue messages;    /* not left on the bus, which forgets them when the pipeline stops */
  GQueue failed;      /* the sources of errors that @drain has not been told of */
  GstMessage *error;  /* the first */
  gint64 last_change; /* during the stop: when an element last changed its state */
  gboolean saw_eos;
  gboolean is_ending; /* set by an error too */
  /* These are written with @state_lock as well. */
  gboolean is_playing, is_drained, is_stopped;
};

static void
wake_waiters (GstDLPackRunner *self)
{
  g_mutex_lock (&self->lock);
  self->cookie++;
  g_cond_broadcast (&self->changed);
  g_mutex_unlock (&self->lock);
}

static void
announce (GstDLPackRunner *self)
{
  wake_waiters (self);
  g_rw_lock_reader_lock (&self->notify_lock);
  if (self->notify)
    self->notify (self, self->user_data);
  g_rw_lock_reader_unlock (&self->notify_lock);
}

static void
set_flag (GstDLPackRunner *self, gboolean *flag, gboolean value)
{
  g_mutex_lock (&self->lock);
  *flag = value;
  g_mutex_unlock (&self->lock);
  announce (self);
}

static GstFlowReturn
on_sample (GstAppSink *sink, gpointer self)
{
  announce (self);
  return GST_FLOW_OK;
}

/* An appsink keeps events until it is next pulled from, and a camera that is down sends a gap each
 * second. */
static gboolean
on_event (GstAppSink *sink, gpointer self)
{
  announce (self);
  return FALSE;
}

static GstPadProbeReturn
on_appsrc_buffer (GstPad *pad, GstPadProbeInfo *info, gpointer self)
{
  announce (self);
  return GST_PAD_PROBE_OK;
}

/* Upstream fault: videoconvert divides by a height that the caps lack; seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst/videoconvertscale/gstvideoconvertscale.c
 * An appsrc's caps may state only a frame rate, and get the rest from the first frame. */
static GstPadProbeReturn
drop_partial_caps (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  const GstCaps *caps = gdl_event_get_caps (info->data);
  const GstStructure *format = caps ? gst_caps_get_structure (caps, 0) : NULL;

  return format && gst_structure_has_name (format, "video/x-raw") &&
                 !(gst_structure_has_field (format, "format") &&
                   gst_structure_has_field (format, "width") &&
                   gst_structure_has_field (format, "height"))
             ? GST_PAD_PROBE_DROP
             : GST_PAD_PROBE_OK;
}

/* Left alone, a stock CUDA element makes a context of its own, which no framework shares. */
static void
offer_primary_context (GstMessage *message)
{
  GObject *element = G_OBJECT (GST_MESSAGE_SRC (message));
  g_auto (GValue) device = G_VALUE_INIT;
  g_autoptr (GstContext) context = NULL;
  const gchar *type;

  if (!gst_message_parse_context_type (message, &type) || !g_str_equal (type, "gst.cuda.context"))
    return;
  g_value_init (&device, G_TYPE_INT);
  if (g_object_class_find_property (G_OBJECT_GET_CLASS (element), "cuda-device-id"))
    g_object_get_property (element, "cuda-device-id", &device);
  context = gst_dlpack_context_new (MAX (g_value_get_int (&device), 0), NULL);
  if (context)
    gst_element_set_context (GST_ELEMENT (element), context);
}

/* Called with the lock. Elements stop one by one, so the time since the last is @element's. */
static void
log_if_slow_to_stop (GstDLPackRunner *self, GstObject *element)
{
  const gint64 now = g_get_monotonic_time ();

  if (now - self->last_change > SLOW_STOP_MICROSECONDS)
    GST_WARNING ("%s waited %.2f s for %s (%s) to stop", GST_OBJECT_NAME (self->pipeline),
                 (gdouble)(now - self->last_change) / G_USEC_PER_SEC, GST_OBJECT_NAME (element),
                 G_OBJECT_TYPE_NAME (element));
  self->last_change = now;
}

static gboolean
note_message (GstDLPackRunner *self, GstMessage *message)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  switch (GST_MESSAGE_TYPE (message)) {
    case GST_MESSAGE_EOS:
      self->saw_eos = TRUE;
      return TRUE;
    case GST_MESSAGE_ERROR:
      if (self->is_stopped)
        return FALSE;
      if (!self->error)
        self->error = gst_message_ref (message);
      if (GST_MESSAGE_SRC (message) && !g_queue_find (&self->failed, GST_MESSAGE_SRC (message)))
        g_queue_push_tail (&self->failed, gst_object_ref (GST_MESSAGE_SRC (message)));
      self->is_ending = TRUE;
      return TRUE;
    case GST_MESSAGE_WARNING:
    case GST_MESSAGE_ELEMENT:
    case GST_MESSAGE_LATENCY:
      g_queue_push_tail (&self->messages, gst_message_ref (message));
      return TRUE;
    case GST_MESSAGE_STATE_CHANGED:
      if (self->last_change)
        log_if_slow_to_stop (self, GST_MESSAGE_SRC (message));
      return FALSE;
    default:
      return FALSE;
  }
}

static GstBusSyncReply
on_message (GstBus *bus, GstMessage *taken, gpointer data)
{
  GstDLPackRunner *self = data;
  g_autoptr (GstMessage) message = taken;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR && GST_MESSAGE_SRC (message))
    gdl_drain_block (self->drain, GST_MESSAGE_SRC (message));
  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_NEED_CONTEXT)
    offer_primary_context (message);
  else if (note_message (self, message))
    announce (self);
  return GST_BUS_DROP;
}

/* The callbacks need no reference: they run on streaming threads, which the stop joins. */
static void
watch_element (gpointer element, gpointer data)
{
  GstDLPackRunner *self = data;
  GstAppSinkCallbacks callbacks = {.new_sample = on_sample, .new_event = on_event};

  if (GST_IS_APP_SINK (element)) {
    gst_dlpack_app_sink_prepare (element);
    gst_app_sink_set_callbacks (element, &callbacks, self, NULL);
    g_ptr_array_add (self->appsinks, element);
  } else if (GST_IS_APP_SRC (element)) {
    gst_pad_add_probe (GST_BASE_SRC_PAD (element), GST_PAD_PROBE_TYPE_BUFFER, on_appsrc_buffer,
                       self, NULL);
    gst_pad_add_probe (GST_BASE_SRC_PAD (element), GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM,
                       drop_partial_caps, NULL, NULL);
  }
}

GstDLPackRunner *
gdl_runner_new (GstElement *pipeline, const gchar *name, GdlRunnerNotify notify, gpointer user_data)
{
  GstDLPackRunner *self = g_atomic_rc_box_new0 (GstDLPackRunner);
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);

  self->name = g_ref_string_new (name);
  self->pipeline = pipeline;
  self->elements = gdl_parse_list_elements (pipeline);
  self->appsinks = g_ptr_array_new ();
  self->drain = gdl_drain_new (self->elements);
  self->notify = notify;
  self->user_data = user_data;
  g_mutex_init (&self->state_lock);
  g_rw_lock_init (&self->notify_lock);
  g_mutex_init (&self->lock);
  g_cond_init (&self->changed);
  g_ptr_array_foreach (self->elements, watch_element, self);
  /* The handler's reference covers a message that another thread posts during the stop. */
  gst_bus_set_sync_handler (bus, on_message, g_atomic_rc_box_acquire (self),
                            (GDestroyNotify)gdl_runner_unref);
  return self;
}

GstDLPackRunner *
gst_dlpack_runner_new (const gchar *description, GError **error)
{
  GstElement *pipeline;

  g_return_val_if_fail (description, NULL);
  pipeline = gdl_parse_pipeline (description, error);
  return pipeline ? gdl_runner_new (pipeline, GST_OBJECT_NAME (pipeline), NULL, NULL) : NULL;
}

static void
runner_clear (gpointer data)
{
  GstDLPackRunner *self = data;

  g_queue_clear_full (&self->messages, (GDestroyNotify)gst_message_unref);
  g_queue_clear_full (&self->failed, gst_object_unref);
  gst_clear_message (&self->error);
  gdl_drain_free (self->drain);
  g_ptr_array_unref (self->appsinks);
  g_ptr_array_unref (self->elements);
  gst_object_unref (self->pipeline);
  g_ref_string_release (self->name);
  g_mutex_clear (&self->state_lock);
  g_rw_lock_clear (&self->notify_lock);
  g_mutex_clear (&self->lock);
  g_cond_clear (&self->changed);
}

void
gdl_runner_unref (GstDLPackRunner *self)
{
  g_atomic_rc_box_release_full (self, runner_clear);
}

void
gst_dlpack_runner_free (GstDLPackRunner *self)
{
  gst_dlpack_runner_stop (self);
  gdl_runner_unref (self);
}

gchar *
gdl_runner_get_name (const GstDLPackRunner *self)
{
  return self->name;
}

GstElement *
gst_dlpack_runner_get_pipeline (GstDLPackRunner *self)
{
  return self->pipeline;
}

const GPtrArray *
gst_dlpack_runner_get_elements (GstDLPackRunner *self)
{
  return self->elements;
}

gboolean
gst_dlpack_runner_start (GstDLPackRunner *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->state_lock);
  g_autoptr (GError) error = NULL;

  if (self->is_stopped)
    return TRUE;
  if (gst_element_set_state (self->pipeline, GST_STATE_PLAYING) != GST_STATE_CHANGE_FAILURE) {
    set_flag (self, &self->is_playing, TRUE);
    return TRUE;
  }
  /* This counts only where no element has said why. */
  gdl_fail (&error, GST_DLPACK_ERROR_UNSUPPORTED,
            "The pipeline did not start. Run with GST_DEBUG=3 for the cause.");
  gdl_report_error (self->pipeline, error);
  set_flag (self, &self->is_drained, TRUE);
  return FALSE;
}

void
gst_dlpack_runner_stop (GstDLPackRunner *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->state_lock);
  g_autoptr (GstBus) bus = gst_element_get_bus (self->pipeline);

  g_rw_lock_writer_lock (&self->notify_lock);
  self->notify = NULL;
  g_rw_lock_writer_unlock (&self->notify_lock);
  g_mutex_lock (&self->lock);
  self->last_change = g_get_monotonic_time ();
  g_mutex_unlock (&self->lock);
  set_flag (self, &self->is_stopped, TRUE);
  gst_element_set_state (self->pipeline, GST_STATE_NULL);
  gst_bus_set_sync_handler (bus, NULL, NULL, NULL);
}

void
gdl_runner_stop_outputs (GstDLPackRunner *self)
{
  for (guint i = 0; i < self->elements->len; i++) {
    GstElement *element = self->elements->pdata[i];

    if (gdl_element_is_sink (element) && !GST_IS_APP_SINK (element)) {
      gst_element_set_locked_state (element, TRUE);
      gst_element_set_state (element, GST_STATE_NULL);
    }
  }
}

gboolean
gdl_runner_set_paused (GstDLPackRunner *self, gboolean paused)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->state_lock);

  if (self->is_stopped)
    return FALSE;
  gst_element_set_state (self->pipeline, paused ? GST_STATE_PAUSED : GST_STATE_PLAYING);
  set_flag (self, &self->is_playing, !paused);
  return TRUE;
}

gboolean
gst_dlpack_runner_seek (GstDLPackRunner *self, GstClockTime position)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->state_lock);
  gboolean is_ending;

  g_mutex_lock (&self->lock);
  is_ending = self->is_ending;
  g_mutex_unlock (&self->lock);
  return !self->is_stopped && !is_ending &&
         gst_element_seek_simple (self->pipeline, GST_FORMAT_TIME,
                                  GST_SEEK_FLAG_FLUSH | GST_SEEK_FLAG_ACCURATE, (gint64)position);
}

static gboolean
is_draining (GstDLPackRunner *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return self->is_ending && self->is_playing && !self->is_drained && !self->is_stopped;
}

static GstObject *
pop_failed (GstDLPackRunner *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return g_queue_pop_head (&self->failed);
}

/* Called with the state lock. */
static void
advance_drain (GstDLPackRunner *self)
{
  if (!is_draining (self))
    return;
  for (GstObject *failed; (failed = pop_failed (self)); gst_object_unref (failed))
    gdl_drain_add_failure (self->drain, failed);
  if (gdl_drain_advance (self->drain))
    set_flag (self, &self->is_drained, TRUE);
}

void
gst_dlpack_runner_end (GstDLPackRunner *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->state_lock);

  set_flag (self, &self->is_ending, TRUE);
  advance_drain (self);
}

gboolean
gst_dlpack_runner_has_ended (GstDLPackRunner *self)
{
  gboolean is_stopped, is_drained, saw_eos;

  /* Whoever has the lock may be waiting for the caller to take a frame. */
  if (is_draining (self) && g_mutex_trylock (&self->state_lock)) {
    advance_drain (self);
    g_mutex_unlock (&self->state_lock);
  }
  /* These are read before the sinks, so that no frame can slip in between. */
  g_mutex_lock (&self->lock);
  is_stopped = self->is_stopped;
  is_drained = self->is_drained;
  saw_eos = self->saw_eos;
  g_mutex_unlock (&self->lock);
  if (is_stopped || !(is_drained || saw_eos))
    return is_stopped;

  for (guint i = 0; i < self->appsinks->len; i++) {
    GstAppSink *sink = self->appsinks->pdata[i];

    /* A seek takes EOS back. */
    if (is_drained ? gst_dlpack_app_sink_get_level (GST_ELEMENT (sink)) > 0
                   : !gst_app_sink_is_eos (sink))
      return FALSE;
  }
  return TRUE;
}

GstMessage *
gst_dlpack_runner_get_error (GstDLPackRunner *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  return self->error;
}

GstBuffer *
gst_dlpack_runner_pull (GstDLPackRunner *self, GstCaps **caps, GstElement **sink)
{
  const guint first = g_atomic_int_get (&self->turn);

  if (caps)
    *caps = NULL;
  for (guint i = 0; i < self->appsinks->len; i++) {
    const guint index = (first + i) % self->appsinks->len;
    GstBuffer *buffer = gst_dlpack_app_sink_pull (self->appsinks->pdata[index], 0, caps);

    if (!buffer)
      continue;
    g_atomic_int_set (&self->turn, index + 1);
    if (sink)
      *sink = self->appsinks->pdata[index];
    /* Taking the last frame brings the end, for which others may be waiting. */
    wake_waiters (self);
    return buffer;
  }
  return NULL;
}

GstMessage *
gst_dlpack_runner_pop_message (GstDLPackRunner *self)
{
  while (TRUE) {
    GstMessage *message;

    g_mutex_lock (&self->lock);
    message = g_queue_pop_head (&self->messages);
    g_mutex_unlock (&self->lock);
    if (!message || GST_MESSAGE_TYPE (message) != GST_MESSAGE_LATENCY)
      return message;
    gst_message_unref (message);
    gst_bin_recalculate_latency (GST_BIN (self->pipeline));
  }
}

gint64
gdl_runner_get_deadline (GstDLPackRunner *self)
{
  return is_draining (self) ? g_get_monotonic_time () + DRAIN_POLL_MICROSECONDS : G_MAXINT64;
}

guint64
gst_dlpack_runner_wait (GstDLPackRunner *self, guint64 cookie, GstClockTime timeout)
{
  const gint64 latest = g_get_monotonic_time () + (gint64)GST_TIME_AS_USECONDS (timeout);
  const gint64 retry = gdl_runner_get_deadline (self);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  for (gboolean in_time = TRUE; in_time && self->cookie == cookie;)
    in_time = g_cond_wait_until (&self->changed, &self->lock, MIN (latest, retry));
  return self->cookie;
}
