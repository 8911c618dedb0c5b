/* The filter's negotiation with its neighbours: caps, allocation, latency and context.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpackfilter-private.h"

#include "device/context.h"
#include "tensor/cuda-frame.h"

/* Besides the queue's: one that waits for room, and one that is being pushed. */
#define FRAMES_IN_HAND 2

/* A decoder takes the minimum plus 2 surfaces, and fails above 64. */
#define MOST_SURFACES 62

#define LATENCY_SLACK (10 * GST_MSECOND)

static GdlDevice *
get_device (GdlFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (filter->element));

  return filter->device;
}

static gboolean
has_feature (const GstCaps *caps, guint index, const gchar *feature)
{
  const GstCapsFeatures *features = gst_caps_get_features (caps, index);

  return gst_caps_features_is_any (features) || gst_caps_features_contains (features, feature);
}

/* Appends the video of @caps that is in memory of the kind @from, as memory of the kind @to. */
static GstCaps *
merge_as (GstCaps *result, const GstCaps *caps, const gchar *from, const gchar *to)
{
  for (guint i = 0; i < gst_caps_get_size (caps); i++) {
    const GstStructure *structure = gst_caps_get_structure (caps, i);

    if (gst_structure_has_name (structure, "video/x-raw") && has_feature (caps, i, from))
      result = gst_caps_merge_structure_full (result, gst_structure_copy (structure),
                                              gst_caps_features_new (to, NULL));
  }
  return result;
}

static GstCaps *
intersect (GstCaps *caps, GstCaps *filter)
{
  g_autoptr (GstCaps) owned = caps;

  return filter ? gst_caps_intersect_full (filter, owned, GST_CAPS_INTERSECT_FIRST)
                : g_steal_pointer (&owned);
}

static GstCaps *
query_peer_caps (GstPad *pad)
{
  g_autoptr (GstCaps) template = gst_pad_get_pad_template_caps (pad);
  g_autoptr (GstCaps) peer = gst_pad_peer_query_caps (pad, NULL);

  return gst_caps_intersect_full (peer, template, GST_CAPS_INTERSECT_FIRST);
}

static GstCaps *
without_cuda (const GstCaps *caps)
{
  GstCaps *result = gst_caps_new_empty ();

  for (guint i = 0; i < gst_caps_get_size (caps); i++)
    if (!has_feature (caps, i, GDL_CUDA_FEATURE))
      gst_caps_append (result, gst_caps_copy_nth (caps, i));
  return result;
}

/* Decoders take CUDA memory whenever it is offered. So on the host it is offered only to an element
 * that has nothing else. */
static GstCaps *
get_sink_caps (GdlFilter *filter, GstCaps *wanted)
{
  GdlDevice *device = get_device (filter);
  g_autoptr (GstCaps) downstream = query_peer_caps (filter->srcpad);
  GstCaps *caps = merge_as (gst_caps_new_empty (), downstream, GDL_CUDA_FEATURE, GDL_CUDA_FEATURE);

  if (device && !gdl_device_is_cuda (device)) {
    g_autoptr (GstCaps) on_host = intersect (without_cuda (downstream), wanted);

    if (!gst_caps_is_empty (on_host)) {
      gst_caps_unref (caps);
      return g_steal_pointer (&on_host);
    }
  }
  caps = merge_as (caps, downstream, GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY, GDL_CUDA_FEATURE);
  return intersect (gst_caps_merge (caps, without_cuda (downstream)), wanted);
}

static GstCaps *
get_src_caps (GdlFilter *filter, GstCaps *wanted)
{
  g_autoptr (GstCaps) upstream = query_peer_caps (filter->sinkpad);

  return intersect (merge_as (gst_caps_copy (upstream), upstream, GDL_CUDA_FEATURE,
                              GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY),
                    wanted);
}

static gboolean
answer_caps (GdlFilter *filter, GstPad *pad, GstQuery *query)
{
  g_autoptr (GstCaps) caps = NULL;
  GstCaps *wanted;

  gst_query_parse_caps (query, &wanted);
  caps = pad == filter->sinkpad ? get_sink_caps (filter, wanted) : get_src_caps (filter, wanted);
  gst_query_set_caps_result (query, caps);
  return TRUE;
}

gboolean
gdl_filter_negotiate (GdlFilter *filter)
{
  g_autoptr (GstCaps) caps = gst_caps_copy (filter->caps);
  g_autoptr (GstCaps) current = gst_pad_get_current_caps (filter->srcpad);
  gboolean downloads = FALSE;

  if (has_feature (caps, 0, GDL_CUDA_FEATURE)) {
    g_autoptr (GstCaps) taken = gst_pad_peer_query_caps (filter->srcpad, caps);

    downloads = gst_caps_is_empty (taken) && gst_video_info_from_caps (&filter->info, caps);
  }
  if (downloads)
    gst_caps_set_features_simple (caps, NULL);
  g_atomic_int_set (&filter->downloads, downloads);
  return (current && gst_caps_is_equal (current, caps)) || gst_pad_set_caps (filter->srcpad, caps);
}

/* Frames pass through, so downstream says which metadata they may have. No pool is offered: a
 * decoder that was given one blocks when its surfaces run out, and otherwise it copies. */
static gboolean
answer_allocation (GdlFilter *filter, GstQuery *query)
{
  guint held_downstream = 0;
  GstVideoInfo info;
  GstCaps *caps;

  gst_query_parse_allocation (query, &caps, NULL);
  if (!caps || !gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw") ||
      !gst_video_info_from_caps (&info, caps))
    return FALSE;
  if (g_atomic_int_get (&filter->downloads))
    gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  else
    gst_pad_peer_query (filter->srcpad, query);
  while (gst_query_get_n_allocation_pools (query) > 0) {
    guint least = 0;

    gst_query_parse_nth_allocation_pool (query, 0, NULL, NULL, &least, NULL);
    held_downstream = MAX (held_downstream, least);
    gst_query_remove_nth_allocation_pool (query, 0);
  }
  gdl_filter_ask_peers (filter);
  gst_query_add_allocation_pool (
      query, NULL, (guint)info.size,
      MIN (held_downstream + filter->capacity + FRAMES_IN_HAND, MOST_SURFACES), 0);
  return TRUE;
}

gboolean
gdl_filter_sink_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlFilter *filter = gst_pad_get_element_private (pad);

  if (GST_QUERY_IS_SERIALIZED (query) && !gdl_queue_drain (filter->queue))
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
