/* The filter's negotiation with its neighbours: caps, allocation, latency and context.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackfilter-private.h"

#include "base/negotiation.h"
#include "device/context.h"

/* Besides the queue's: one that waits for room, and one that is being pushed. */
#define FRAMES_IN_HAND 2

#define LATENCY_SLACK (10 * GST_MSECOND)

static GdlDevice *
get_device (GdlFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (filter->element));

  return filter->device;
}

/* Takes @caps. */
static GstCaps *
without_tensors (GstCaps *caps)
{
  caps = gst_caps_make_writable (caps);
  for (guint i = 0; i < gst_caps_get_size (caps); i++)
    gst_structure_remove_field (gst_caps_get_structure (caps, i), "tensors");
  return caps;
}

/* The tensors that downstream asks for are ours to make, so upstream does not hear of them. */
static GstCaps *
get_sink_caps (GdlFilter *filter, GstCaps *wanted)
{
  g_autoptr (GstCaps) frames = NULL, caps = NULL;

  if (!GST_DLPACK_FILTER_GET_CLASS (filter->element)->with_model)
    return gdl_get_sink_caps (filter->srcpad, get_device (filter), wanted);
  frames = wanted ? without_tensors (gst_caps_ref (wanted)) : NULL;
  caps = without_tensors (gdl_get_sink_caps (filter->srcpad, get_device (filter), frames));
  return wanted ? gst_caps_intersect_full (wanted, caps, GST_CAPS_INTERSECT_FIRST)
                : g_steal_pointer (&caps);
}

static gboolean
answer_caps (GdlFilter *filter, GstPad *pad, GstQuery *query)
{
  g_autoptr (GstCaps) caps = NULL;
  GstCaps *wanted;

  gst_query_parse_caps (query, &wanted);
  caps = pad == filter->sinkpad ? get_sink_caps (filter, wanted)
                                : gdl_get_src_caps (filter->sinkpad, wanted);
  gst_query_set_caps_result (query, caps);
  return TRUE;
}

GstCaps *
gdl_filter_query_demand (GdlFilter *filter)
{
  g_autoptr (GstCaps) caps = gst_pad_peer_query_caps (filter->srcpad, NULL);

  for (guint i = 0; i < gst_caps_get_size (caps); i++)
    if (!gst_structure_has_field (gst_caps_get_structure (caps, i), "tensors"))
      return NULL;
  return gst_caps_get_size (caps) > 0 ? g_steal_pointer (&caps) : NULL;
}

gboolean
gdl_filter_negotiate (GdlFilter *filter)
{
  g_autoptr (GstCaps) caps = gst_caps_copy (filter->caps);
  g_autoptr (GstCaps) current = gst_pad_get_current_caps (filter->srcpad);
  gboolean downloads;

  gdl_setup_announce_tensors (gdl_processor_get_setup (filter->processor), caps);
  downloads =
      gdl_must_download (filter->srcpad, caps) && gst_video_info_from_caps (&filter->info, caps);
  if (downloads)
    gst_caps_set_features_simple (caps, NULL);
  g_atomic_int_set (&filter->downloads, downloads);
  return (current && gst_caps_is_equal (current, caps)) || gst_pad_set_caps (filter->srcpad, caps);
}

static gboolean
answer_allocation (GdlFilter *filter, GstQuery *query)
{
  gdl_filter_ask_peers (filter);
  return gdl_propose_allocation (filter->srcpad, query, g_atomic_int_get (&filter->downloads),
                                 filter->capacity + FRAMES_IN_HAND);
}

gboolean
gdl_filter_sink_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);

  /* Unlike buffers and events, queries also reach a pad that has stopped, and has no queue. */
  if (GST_QUERY_IS_SERIALIZED (query) &&
      (!gst_pad_is_active (pad) || !gdl_frame_queue_drain (filter->queue)))
    return FALSE;
  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      return answer_caps (filter, pad, query);
    case GST_QUERY_ALLOCATION:
      return answer_allocation (filter, query);
    case GST_QUERY_CUSTOM:
      return gdl_filter_answer_upstream (filter, query);
    default:
      return gdl_context_answer (filter->element, get_device (filter), query) ||
             gst_pad_query_default (pad, parent, query);
  }
}

/* Called with the object lock. Until frames have been timed, only the wait is known. */
static GstClockTime
estimate_latency (GdlFilter *filter)
{
  return MAX (gdl_settings_get_uint64 (filter->settings, "max-wait"),
              gdl_stats_get_latency (filter->stats, 50));
}

void
gdl_filter_review_latency (GdlFilter *filter)
{
  gboolean has_grown;

  GST_OBJECT_LOCK (filter->element);
  has_grown = estimate_latency (filter) > filter->reported_latency + LATENCY_SLACK;
  if (has_grown)
    filter->reported_latency = estimate_latency (filter);
  GST_OBJECT_UNLOCK (filter->element);
  if (has_grown)
    gst_element_post_message (filter->element,
                              gst_message_new_latency (GST_OBJECT (filter->element)));
}

static gboolean
answer_latency (GdlFilter *filter, GstQuery *query)
{
  GstClockTime least, most, own, held;
  gboolean live;

  if (!gst_pad_peer_query (filter->sinkpad, query))
    return FALSE;
  gst_query_parse_latency (query, &live, &least, &most);
  GST_OBJECT_LOCK (filter->element);
  own = filter->reported_latency = estimate_latency (filter);
  held = filter->capacity * filter->frame_duration;
  GST_OBJECT_UNLOCK (filter->element);
  gst_query_set_latency (query, live, least + own,
                         GST_CLOCK_TIME_IS_VALID (most) ? most + MAX (own, held) : most);
  return TRUE;
}

gboolean
gdl_filter_src_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);

  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      return answer_caps (filter, pad, query);
    case GST_QUERY_LATENCY:
      return answer_latency (filter, query);
    case GST_QUERY_CUSTOM:
      return gdl_filter_answer_downstream (filter, query);
    case GST_QUERY_SCHEDULING:
      gst_query_add_scheduling_mode (query, GST_PAD_MODE_PUSH);
      return TRUE;
    default:
      return gdl_context_answer (filter->element, get_device (filter), query) ||
             gst_pad_query_default (pad, parent, query);
  }
}
