/* dlpackinfer's data flow: upstream's thread submits, and a task of our own pushes the results.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

#include "base/detectors.h"
#include "common/events.h"
#include "meta/tensors.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackinfer", "DLPack inference")

#define FRAMES_BETWEEN_LATENCY_UPDATES 64

static void
end_with_error (GstDLPackInfer *self, const GError *error)
{
  self->has_ended = TRUE;
  gdl_filter_end_with_error (&self->parent, error);
}

/* Errors and the end hold until a flush or a new segment. An unlinked pad may be linked again. */
static gboolean
takes_frames (GstDLPackInfer *self)
{
  const GstFlowReturn flow = g_atomic_int_get (&self->flow);

  return flow == GST_FLOW_OK || flow == GST_FLOW_NOT_LINKED;
}

static GstBuffer *
finish_frame (GstDLPackInfer *self, GdlEntry *entry, GError **error)
{
  g_autoptr (GstBuffer) buffer = GST_BUFFER_CAST (g_steal_pointer (&entry->object));

  buffer = gdl_buffer_make_writable (buffer);
  if (!gdl_processor_finish (self->finisher, entry, buffer, error))
    return NULL;
  if (self->has_new_model)
    gdl_buffer_add_mark (buffer, GDL_MARK_NEW_HEAD_INFO);
  self->has_new_model = FALSE;
  if (g_atomic_int_get (&self->parent.downloads))
    return gdl_transfer_to_system (self->finisher->transfer, buffer, &self->info, error);
  return g_steal_pointer (&buffer);
}

static void
push_frame (GstDLPackInfer *self, GdlEntry *entry)
{
  g_autoptr (GError) error = NULL;
  GstBuffer *buffer;

  if (gst_pad_check_reconfigure (self->parent.srcpad) && !gdl_infer_negotiate (self))
    gst_pad_mark_reconfigure (self->parent.srcpad);
  if (gdl_processor_follow_model (self->finisher, entry->requests))
    gdl_infer_post_description (self);
  buffer = finish_frame (self, entry, &error);
  if (!buffer) {
    end_with_error (self, error);
    return;
  }
  if (gdl_stats_count_frame (self->parent.stats, entry->requests,
                             entry->answers ? entry->answers->len : 0) %
              FRAMES_BETWEEN_LATENCY_UPDATES ==
          0 &&
      g_atomic_int_get (&self->is_live))
    gdl_infer_update_latency (self);
  /* The push can block for long, and the requests hold upstream's tensors. */
  gdl_entry_clear (entry);
  g_atomic_int_set (&self->flow, gst_pad_push (self->parent.srcpad, buffer));
}

static void
push_event (GstDLPackInfer *self, GstEvent *event)
{
  const GstFlowReturn flow = g_atomic_int_get (&self->flow);
  GstCaps *caps = gdl_event_get_caps (event);

  if (caps) {
    gst_caps_replace (&self->caps, caps);
    gst_pad_check_reconfigure (self->parent.srcpad);
    gdl_infer_negotiate (self);
    return;
  }
  if (GST_EVENT_TYPE (event) == GST_EVENT_EOS) {
    /* A short stream ends before upstream hears that downstream refused it. */
    if ((flow == GST_FLOW_NOT_LINKED || flow == GST_FLOW_NOT_NEGOTIATED) &&
        !g_atomic_int_get (&self->upstream_knows))
      GST_ELEMENT_FLOW_ERROR (GST_ELEMENT (self), flow);
    gdl_filter_post_stats (&self->parent);
  }
  gst_pad_push_event (self->parent.srcpad, gst_event_ref (event));
}

static void
push_next (gpointer data)
{
  GstDLPackInfer *self = data;
  g_auto (GdlEntry) entry = {0};

  if (!gdl_frame_queue_pop (self->queue, &entry)) {
    gst_pad_pause_task (self->parent.srcpad);
    return;
  }
  if (self->has_ended)
    return;
  gdl_infer_follow_model (self, &entry);
  if (entry.n_dropped > 0)
    gst_pad_push_event (self->parent.srcpad, gdl_event_new_dropped (entry.n_dropped));
  if (entry.failure)
    end_with_error (self, entry.failure);
  else if (GST_IS_EVENT (entry.object))
    push_event (self, GST_EVENT_CAST (entry.object));
  else if (takes_frames (self))
    push_frame (self, &entry);
}

static gboolean
start_task (GstDLPackInfer *self)
{
  g_atomic_int_set (&self->flow, GST_FLOW_OK);
  g_atomic_int_set (&self->upstream_knows, FALSE);
  gdl_frame_queue_set_flushing (self->queue, FALSE);
  return gst_pad_start_task (self->parent.srcpad, push_next, self, NULL);
}

gboolean
gdl_infer_src_activate (GstPad *pad, GstObject *parent, GstPadMode mode, gboolean active)
{
  GstDLPackInfer *self = (GstDLPackInfer *)parent;

  if (mode != GST_PAD_MODE_PUSH || !self->queue)
    return FALSE;
  if (active)
    return start_task (self);
  gdl_frame_queue_set_flushing (self->queue, TRUE);
  return gst_pad_stop_task (pad);
}

/* The error waits its turn, so that the results before it are not lost. Takes @error. */
static GstFlowReturn
fail_in_order (GstDLPackInfer *self, GError *error)
{
  g_atomic_int_set (&self->parent.failed, TRUE);
  gdl_frame_queue_push (self->queue, &(GdlEntry){.failure = error}, 0, NULL);
  return GST_FLOW_FLUSHING;
}

static void
report_drop (GstDLPackInfer *self, GstBuffer *buffer)
{
  const GstSegment *segment = &self->parent.segment;
  const GstClockTime time = GST_BUFFER_PTS (buffer);
  const gboolean timed = segment->format == GST_FORMAT_TIME;
  GstMessage *message = gst_message_new_qos (
      GST_OBJECT (self), g_atomic_int_get (&self->is_live),
      timed ? gst_segment_to_running_time (segment, GST_FORMAT_TIME, time) : GST_CLOCK_TIME_NONE,
      timed ? gst_segment_to_stream_time (segment, GST_FORMAT_TIME, time) : GST_CLOCK_TIME_NONE,
      time, GST_BUFFER_DURATION (buffer));
  guint64 frames, drops;

  gdl_stats_count_drop (self->parent.stats, &frames, &drops);
  GDL_FILTER_LOG (LOG, self, "dropped a frame, since %u are in flight", self->capacity);
  gst_message_set_qos_stats (message, GST_FORMAT_BUFFERS, frames, drops);
  gst_element_post_message (GST_ELEMENT (self), message);
}

/* The number of frames in flight depends on `every`, and is settled along with the peers. */
static gboolean
follow_properties (GstDLPackInfer *self, GError **error)
{
  const guint every = self->processor->frame_settings.every;
  g_autoptr (GdlSettings) properties = NULL;

  if (!g_atomic_int_compare_and_exchange (&self->parent.has_changed, TRUE, FALSE))
    return TRUE;
  properties = gdl_filter_copy_settings (&self->parent);
  if (!gdl_processor_update_settings (self->processor, properties, error))
    return FALSE;
  if (self->processor->frame_settings.every != every)
    g_atomic_int_set (&self->must_ask_peers, TRUE);
  return TRUE;
}

/* It waits for a frame, because the models upstream start after this one does. */
static gboolean
check_regions (GstDLPackInfer *self, GstBuffer *buffer, GError **error)
{
  const gchar *const *labels = (const gchar *const *)self->processor->cropper->labels;
  const gboolean is_due = labels && !self->has_seen_frame;

  self->has_seen_frame = TRUE;
  return !is_due || gdl_detectors_check_regions (self->parent.sinkpad, labels, buffer, error);
}

/* After an error of ours, the answer is FLUSHING: ERROR would make upstream post a second one. */
GstFlowReturn
gdl_infer_chain (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  GstDLPackInfer *self = (GstDLPackInfer *)parent;
  g_auto (GdlEntry) entry = {.object = GST_MINI_OBJECT_CAST (buffer)};
  g_autoptr (GstBuffer) dropped = NULL;
  GError *error = NULL;
  GstFlowReturn flow;

  if (g_atomic_int_get (&self->parent.failed))
    return GST_FLOW_FLUSHING;
  if (!gst_pad_has_current_caps (pad))
    return GST_FLOW_NOT_NEGOTIATED;
  if (!follow_properties (self, &error) || !check_regions (self, buffer, &error))
    return fail_in_order (self, error);
  if (g_atomic_int_compare_and_exchange (&self->must_ask_peers, TRUE, FALSE))
    gdl_infer_ask_peers (self);

  if (takes_frames (self)) {
    if (!gdl_infer_begin_model (self, &entry) &&
        !gdl_processor_prepare (self->processor, &entry, &self->demands, self->parent.stats,
                                &error))
      return fail_in_order (self, error);
    if (self->waits_out_changes && gdl_model_change_is_under_way ())
      gdl_frame_queue_await_room (self->queue, self->capacity);
    if (!gdl_frame_queue_push (self->queue, &entry, self->capacity, self->leaks ? &dropped : NULL))
      return GST_FLOW_FLUSHING;
    if (dropped)
      report_drop (self, dropped);
  }
  flow = g_atomic_int_get (&self->flow);
  g_atomic_int_set (&self->upstream_knows, flow != GST_FLOW_OK);
  return flow;
}

/* The frames that follow are prepared before the task reaches @event, so it applies at once. */
static void
take_event (GstDLPackInfer *self, GstEvent *event)
{
  GstDLPackFilter *filter = &self->parent;
  GstTagList *tags;

  gdl_filter_read_event (filter, event);
  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_STREAM_START:
      gdl_processor_begin_stream (self->processor);
      g_atomic_int_compare_and_exchange (&self->flow, GST_FLOW_EOS, GST_FLOW_OK);
      break;
    case GST_EVENT_EOS:
      gdl_processor_end_stream (self->processor);
      break;
    case GST_EVENT_SEGMENT:
      gdl_processor_forget_frames (self->processor);
      g_atomic_int_compare_and_exchange (&self->flow, GST_FLOW_EOS, GST_FLOW_OK);
      break;
    case GST_EVENT_CAPS:
      GST_OBJECT_LOCK (self);
      self->frame_duration =
          filter->fps_n > 0 ? gst_util_uint64_scale_int (GST_SECOND, filter->fps_d, filter->fps_n)
                            : 0;
      GST_OBJECT_UNLOCK (self);
      g_atomic_int_set (&self->must_ask_peers, TRUE);
      gdl_processor_set_caps (self->processor, gdl_event_get_caps (event));
      break;
    case GST_EVENT_TAG:
      gst_event_parse_tag (event, &tags);
      gdl_processor_set_tags (self->processor, tags);
      break;
    default:
      break;
  }
}

/* FLUSH_START holds no stream lock, so it can race with the state change that frees the queue. */
static void
start_flushing (GstDLPackInfer *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->queue_lock);

  if (self->queue)
    gdl_frame_queue_set_flushing (self->queue, TRUE);
}

/* A plain FALSE for a sticky event that meets a flush or a stop would make upstream post an error.
 */
GstFlowReturn
gdl_infer_sink_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GstDLPackInfer *self = (GstDLPackInfer *)parent;
  gboolean result;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_FLUSH_START:
      result = gst_pad_push_event (self->parent.srcpad, event);
      start_flushing (self);
      gst_pad_pause_task (self->parent.srcpad);
      return result ? GST_FLOW_OK : GST_FLOW_ERROR;
    case GST_EVENT_FLUSH_STOP:
      /* Some elements send it with no FLUSH_START before. */
      start_flushing (self);
      gst_pad_pause_task (self->parent.srcpad);
      gdl_processor_forget_frames (self->processor);
      result = gst_pad_push_event (self->parent.srcpad, event);
      GST_PAD_STREAM_LOCK (self->parent.srcpad);
      if (gst_pad_is_active (self->parent.srcpad))
        start_task (self);
      GST_PAD_STREAM_UNLOCK (self->parent.srcpad);
      return result ? GST_FLOW_OK : GST_FLOW_ERROR;
    default:
      if (!GST_EVENT_IS_SERIALIZED (event))
        return gst_pad_event_default (pad, parent, event) ? GST_FLOW_OK : GST_FLOW_ERROR;
      if (gdl_event_get_dropped (event) > 0) {
        gdl_frame_queue_add_dropped (self->queue, gdl_event_get_dropped (event));
        gst_event_unref (event);
        return GST_FLOW_OK;
      }
      take_event (self, event);
      result = gdl_frame_queue_push (self->queue,
                                     &(GdlEntry){.object = GST_MINI_OBJECT_CAST (event)}, 0, NULL);
      return result ? GST_FLOW_OK : GST_FLOW_FLUSHING;
  }
}

gboolean
gdl_infer_src_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GstDLPackInfer *self = (GstDLPackInfer *)parent;

  if (GST_EVENT_TYPE (event) == GST_EVENT_RECONFIGURE)
    g_atomic_int_set (&self->must_ask_peers, TRUE);
  return gst_pad_event_default (pad, parent, event);
}
