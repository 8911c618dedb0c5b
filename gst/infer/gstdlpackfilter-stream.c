/* The filter's data flow: upstream's thread submits, and a task of our own pushes the results.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackfilter-private.h"

#include "base/detectors.h"
#include "common/drops.h"
#include "common/report.h"
#include "meta/tensors.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackinfer", "Inference")

#define FRAMES_BETWEEN_LATENCY_REVIEWS 64

static void
post_stats (GdlFilter *filter)
{
  gst_element_post_message (
      filter->element,
      gst_message_new_element (GST_OBJECT (filter->element), gdl_stats_describe (filter->stats)));
}

/* The EOS lets this branch's sink preroll and finish, so that other branches can. */
static void
end_with_error (GdlFilter *filter, const GError *error)
{
  g_atomic_int_set (&filter->failed, TRUE);
  filter->has_ended = TRUE;
  gdl_report_error (filter->element, error);
  gst_pad_push_event (filter->srcpad, gst_event_new_eos ());
}

/* Errors and the end hold until a flush or a new segment. An unlinked pad may be linked again. */
static gboolean
takes_frames (GdlFilter *filter)
{
  const GstFlowReturn flow = g_atomic_int_get (&filter->flow);

  return flow == GST_FLOW_OK || flow == GST_FLOW_NOT_LINKED;
}

static GstBuffer *
finish_frame (GdlFilter *filter, GdlEntry *entry, GError **error)
{
  g_autoptr (GstBuffer) buffer = GST_BUFFER_CAST (g_steal_pointer (&entry->object));

  buffer = gdl_buffer_make_writable (buffer);
  if (!gdl_processor_finish (filter->processor, entry->requests, buffer, error))
    return NULL;
  if (g_atomic_int_get (&filter->downloads))
    return gdl_transfer_to_system (gdl_processor_get_transfer (filter->processor), buffer,
                                   &filter->info, error);
  return g_steal_pointer (&buffer);
}

static void
push_frame (GdlFilter *filter, GdlEntry *entry)
{
  g_autoptr (GError) error = NULL;
  GstBuffer *buffer;

  if (gst_pad_check_reconfigure (filter->srcpad) && !gdl_filter_negotiate (filter))
    gst_pad_mark_reconfigure (filter->srcpad);
  if (gdl_processor_follow_model (filter->processor, entry->requests))
    gdl_filter_post_description (filter);
  buffer = finish_frame (filter, entry, &error);
  if (!buffer) {
    end_with_error (filter, error);
    return;
  }
  if (gdl_stats_count_frame (filter->stats, entry->requests) % FRAMES_BETWEEN_LATENCY_REVIEWS ==
          0 &&
      g_atomic_int_get (&filter->is_live))
    gdl_filter_review_latency (filter);
  /* The push can block for long, and the requests hold upstream's tensors. */
  gdl_entry_clear (entry);
  g_atomic_int_set (&filter->flow, gst_pad_push (filter->srcpad, buffer));
}

static void
push_event (GdlFilter *filter, GstEvent *event)
{
  const GstFlowReturn flow = g_atomic_int_get (&filter->flow);
  GstCaps *caps;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_CAPS:
      gst_event_parse_caps (event, &caps);
      gst_caps_replace (&filter->caps, caps);
      gst_pad_check_reconfigure (filter->srcpad);
      gdl_filter_negotiate (filter);
      return;
    case GST_EVENT_EOS:
      /* A short stream ends before upstream hears that downstream refused it. */
      if ((flow == GST_FLOW_NOT_LINKED || flow == GST_FLOW_NOT_NEGOTIATED) &&
          !g_atomic_int_get (&filter->upstream_knows))
        GST_ELEMENT_FLOW_ERROR (filter->element, flow);
      post_stats (filter);
      break;
    default:
      break;
  }
  gst_pad_push_event (filter->srcpad, gst_event_ref (event));
}

static void
push_next (gpointer data)
{
  GdlFilter *filter = data;
  g_auto (GdlEntry) entry = {0};

  if (!gdl_frame_queue_pop (filter->queue, &entry)) {
    gst_pad_pause_task (filter->srcpad);
    return;
  }
  if (filter->has_ended)
    return;
  if (entry.n_dropped > 0)
    gst_pad_push_event (filter->srcpad, gdl_event_new_dropped (entry.n_dropped));
  if (entry.failure)
    end_with_error (filter, entry.failure);
  else if (GST_IS_EVENT (entry.object))
    push_event (filter, GST_EVENT_CAST (entry.object));
  else if (takes_frames (filter))
    push_frame (filter, &entry);
}

static gboolean
start_task (GdlFilter *filter)
{
  g_atomic_int_set (&filter->flow, GST_FLOW_OK);
  g_atomic_int_set (&filter->upstream_knows, FALSE);
  gdl_frame_queue_set_flushing (filter->queue, FALSE);
  return gst_pad_start_task (filter->srcpad, push_next, filter, NULL);
}

gboolean
gdl_filter_src_activate (GstPad *pad, GstObject *parent, GstPadMode mode, gboolean active)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);

  if (mode != GST_PAD_MODE_PUSH || !filter->queue)
    return FALSE;
  if (active)
    return start_task (filter);
  gdl_frame_queue_set_flushing (filter->queue, TRUE);
  return gst_pad_stop_task (pad);
}

/* The error waits its turn, so that the results before it are not lost. Takes @error. */
static void
fail_in_order (GdlFilter *filter, GError *error)
{
  g_atomic_int_set (&filter->failed, TRUE);
  gdl_frame_queue_push (filter->queue, &(GdlEntry){.failure = error}, 0, NULL);
}

static void
report_drop (GdlFilter *filter, GstBuffer *buffer)
{
  const GstSegment *segment = &filter->segment;
  const GstClockTime time = GST_BUFFER_PTS (buffer);
  const gboolean timed = segment->format == GST_FORMAT_TIME;
  GstMessage *message = gst_message_new_qos (
      GST_OBJECT (filter->element), g_atomic_int_get (&filter->is_live),
      timed ? gst_segment_to_running_time (segment, GST_FORMAT_TIME, time) : GST_CLOCK_TIME_NONE,
      timed ? gst_segment_to_stream_time (segment, GST_FORMAT_TIME, time) : GST_CLOCK_TIME_NONE,
      time, GST_BUFFER_DURATION (buffer));
  guint64 frames, drops;

  gdl_stats_count_drop (filter->stats, &frames, &drops);
  gst_message_set_qos_stats (message, GST_FORMAT_BUFFERS, frames, drops);
  gst_element_post_message (filter->element, message);
}

/* The number of frames in flight depends on `every`, and is settled along with the peers. */
static gboolean
follow_properties (GdlFilter *filter, GError **error)
{
  const guint every = gdl_processor_get_tuning (filter->processor)->every;
  g_autoptr (GdlSettings) properties = NULL;

  if (!g_atomic_int_compare_and_exchange (&filter->must_tune, TRUE, FALSE))
    return TRUE;
  properties = gdl_filter_copy_settings (filter);
  if (!gdl_processor_tune (filter->processor, properties, error))
    return FALSE;
  if (gdl_processor_get_tuning (filter->processor)->every != every)
    g_atomic_int_set (&filter->must_ask_peers, TRUE);
  return TRUE;
}

/* It waits for a frame, because the models upstream start after this one does. */
static gboolean
check_regions (GdlFilter *filter, GstBuffer *buffer, GError **error)
{
  const gchar *const *labels = gdl_processor_get_region_labels (filter->processor);
  const gboolean is_due = labels && !filter->has_seen_frame;

  filter->has_seen_frame = TRUE;
  return !is_due || gdl_detectors_check_regions (filter->sinkpad, labels, buffer, error);
}

/* After an error of ours, the answer is FLUSHING: ERROR would make upstream post a second one. */
GstFlowReturn
gdl_filter_chain (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);
  g_auto (GdlEntry) entry = {.object = GST_MINI_OBJECT_CAST (buffer)};
  g_autoptr (GstBuffer) dropped = NULL;
  GError *error = NULL;
  GstFlowReturn flow;

  if (g_atomic_int_get (&filter->failed))
    return GST_FLOW_FLUSHING;
  if (!gst_pad_has_current_caps (pad))
    return GST_FLOW_NOT_NEGOTIATED;
  if (!follow_properties (filter, &error) || !check_regions (filter, buffer, &error)) {
    fail_in_order (filter, error);
    return GST_FLOW_FLUSHING;
  }
  if (g_atomic_int_compare_and_exchange (&filter->must_ask_peers, TRUE, FALSE))
    gdl_filter_ask_peers (filter);

  if (takes_frames (filter)) {
    if (!gdl_processor_prepare (filter->processor, buffer, &filter->demands, filter->stats,
                                &entry.requests, &error)) {
      fail_in_order (filter, error);
      return GST_FLOW_FLUSHING;
    }
    if (!gdl_frame_queue_push (filter->queue, &entry, filter->capacity,
                               filter->leaks ? &dropped : NULL))
      return GST_FLOW_FLUSHING;
    if (dropped)
      report_drop (filter, dropped);
  }
  flow = g_atomic_int_get (&filter->flow);
  g_atomic_int_set (&filter->upstream_knows, flow != GST_FLOW_OK);
  return flow;
}

static void
take_caps (GdlFilter *filter, GstEvent *event)
{
  GstCaps *caps;
  gint frames = 0, seconds = 1;

  gst_event_parse_caps (event, &caps);
  gst_structure_get_fraction (gst_caps_get_structure (caps, 0), "framerate", &frames, &seconds);
  GST_OBJECT_LOCK (filter->element);
  filter->frame_duration = frames > 0 ? gst_util_uint64_scale_int (GST_SECOND, seconds, frames) : 0;
  GST_OBJECT_UNLOCK (filter->element);
  g_atomic_int_set (&filter->must_ask_peers, TRUE);
  gdl_processor_set_caps (filter->processor, caps);
}

/* The frames that follow are prepared before the task reaches @event, so it applies at once. */
static void
take_event (GdlFilter *filter, GstEvent *event)
{
  GstTagList *tags;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_STREAM_START:
      gdl_processor_begin_stream (filter->processor);
      g_atomic_int_compare_and_exchange (&filter->flow, GST_FLOW_EOS, GST_FLOW_OK);
      break;
    case GST_EVENT_SEGMENT:
      gst_event_copy_segment (event, &filter->segment);
      g_atomic_int_compare_and_exchange (&filter->flow, GST_FLOW_EOS, GST_FLOW_OK);
      break;
    case GST_EVENT_CAPS:
      take_caps (filter, event);
      break;
    case GST_EVENT_TAG:
      gst_event_parse_tag (event, &tags);
      gdl_processor_set_tags (filter->processor, tags);
      break;
    default:
      break;
  }
}

/* FLUSH_START holds no stream lock, so it can race with the state change that frees the queue. */
static void
start_flushing (GdlFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&filter->queue_lock);

  if (filter->queue)
    gdl_frame_queue_set_flushing (filter->queue, TRUE);
}

static GstFlowReturn
to_flow (gboolean was_handled)
{
  return was_handled ? GST_FLOW_OK : GST_FLOW_ERROR;
}

/* A plain FALSE for a sticky event that meets a flush or a stop would make upstream post an error.
 */
GstFlowReturn
gdl_filter_sink_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);
  gboolean result;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_FLUSH_START:
      result = gst_pad_push_event (filter->srcpad, event);
      start_flushing (filter);
      gst_pad_pause_task (filter->srcpad);
      return to_flow (result);
    case GST_EVENT_FLUSH_STOP:
      /* Some elements send it with no FLUSH_START before. */
      start_flushing (filter);
      gst_pad_pause_task (filter->srcpad);
      result = gst_pad_push_event (filter->srcpad, event);
      GST_PAD_STREAM_LOCK (filter->srcpad);
      if (gst_pad_is_active (filter->srcpad))
        start_task (filter);
      GST_PAD_STREAM_UNLOCK (filter->srcpad);
      return to_flow (result);
    default:
      if (!GST_EVENT_IS_SERIALIZED (event))
        return to_flow (gst_pad_event_default (pad, parent, event));
      if (gdl_event_get_dropped (event) > 0) {
        gdl_frame_queue_add_dropped (filter->queue, gdl_event_get_dropped (event));
        gst_event_unref (event);
        return GST_FLOW_OK;
      }
      take_event (filter, event);
      result = gdl_frame_queue_push (filter->queue,
                                     &(GdlEntry){.object = GST_MINI_OBJECT_CAST (event)}, 0, NULL);
      return result ? GST_FLOW_OK : GST_FLOW_FLUSHING;
  }
}

gboolean
gdl_filter_src_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);

  if (GST_EVENT_TYPE (event) == GST_EVENT_RECONFIGURE)
    g_atomic_int_set (&filter->must_ask_peers, TRUE);
  return gst_pad_event_default (pad, parent, event);
}
