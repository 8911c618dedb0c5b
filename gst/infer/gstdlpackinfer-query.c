/* dlpackinfer's negotiation with its neighbours: caps, allocation and latency.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

/* Besides the queue's: one that waits for room, and one that is being pushed. */
#define FRAMES_IN_HAND 2

#define LATENCY_SLACK (10 * GST_MSECOND)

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
static gboolean
answer_caps (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  GdlDevice *device = gdl_filter_get_device (filter);
  g_autoptr (GstCaps) frames = NULL, caps = NULL, common = NULL;
  GstCaps *wanted;

  if (pad == filter->srcpad)
    return gdl_answer_caps (pad, filter->sinkpad, device, query);
  if (!gdl_infer_has_model (filter))
    return gdl_answer_caps (pad, filter->srcpad, device, query);
  gst_query_parse_caps (query, &wanted);
  frames = wanted ? without_tensors (gst_caps_ref (wanted)) : NULL;
  caps = without_tensors (gdl_get_sink_caps (filter->srcpad, device, frames));
  common = wanted ? gst_caps_intersect_full (wanted, caps, GST_CAPS_INTERSECT_FIRST) : NULL;
  gst_query_set_caps_result (query, common ? common : caps);
  return TRUE;
}

GstCaps *
gdl_infer_query_demand (GstDLPackInfer *self)
{
  g_autoptr (GstCaps) caps = gst_pad_peer_query_caps (self->parent.srcpad, NULL);

  for (guint i = 0; i < gst_caps_get_size (caps); i++)
    if (!gst_structure_has_field (gst_caps_get_structure (caps, i), "tensors"))
      return NULL;
  return gst_caps_get_size (caps) > 0 ? g_steal_pointer (&caps) : NULL;
}

gboolean
gdl_infer_negotiate (GstDLPackInfer *self)
{
  g_autoptr (GstCaps) caps = gst_caps_copy (self->caps);
  const gchar *download_reason;

  gdl_setup_announce_tensors (gdl_processor_get_setup (self->processor), caps);
  download_reason = gdl_find_download_reason (self->parent.srcpad, caps);
  if (download_reason && !gst_video_info_from_caps (&self->info, caps))
    download_reason = NULL;
  return gdl_filter_set_src_caps (&self->parent, caps, download_reason);
}

static gboolean
answer_allocation (GstDLPackInfer *self, GstQuery *query)
{
  gdl_infer_ask_peers (self);
  return gdl_propose_allocation (self->parent.srcpad, query,
                                 g_atomic_int_get (&self->parent.downloads),
                                 self->capacity + FRAMES_IN_HAND);
}

/* Called with the object lock. Until frames have been timed, only the wait is known. */
static GstClockTime
estimate_latency (GstDLPackInfer *self)
{
  return MAX (gdl_settings_get_uint64 (self->parent.settings, "max-wait"),
              gdl_stats_get_latency (self->parent.stats, 50));
}

void
gdl_infer_update_latency (GstDLPackInfer *self)
{
  gboolean has_grown;

  GST_OBJECT_LOCK (self);
  has_grown = estimate_latency (self) > self->reported_latency + LATENCY_SLACK;
  if (has_grown)
    self->reported_latency = estimate_latency (self);
  GST_OBJECT_UNLOCK (self);
  if (has_grown)
    gst_element_post_message (GST_ELEMENT (self), gst_message_new_latency (GST_OBJECT (self)));
}

static gboolean
answer_latency (GstDLPackInfer *self, GstQuery *query)
{
  GstClockTime least, most, own, held;
  gboolean live;

  if (!gst_pad_peer_query (self->parent.sinkpad, query))
    return FALSE;
  gst_query_parse_latency (query, &live, &least, &most);
  GST_OBJECT_LOCK (self);
  own = self->reported_latency = estimate_latency (self);
  held = self->capacity * self->frame_duration;
  GST_OBJECT_UNLOCK (self);
  gst_query_set_latency (query, live, least + own,
                         GST_CLOCK_TIME_IS_VALID (most) ? most + MAX (own, held) : most);
  return TRUE;
}

gboolean
gdl_infer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  GstDLPackInfer *self = (GstDLPackInfer *)filter;
  const gboolean is_from_upstream = pad == filter->sinkpad;

  /* Unlike buffers and events, queries also reach a pad that has stopped, and has no queue. */
  if (is_from_upstream && GST_QUERY_IS_SERIALIZED (query) &&
      (!gst_pad_is_active (pad) || !gdl_frame_queue_drain (self->queue)))
    return FALSE;
  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      return answer_caps (filter, pad, query);
    case GST_QUERY_ALLOCATION:
      return answer_allocation (self, query);
    case GST_QUERY_CUSTOM:
      return is_from_upstream ? gdl_infer_answer_upstream (self, query)
                              : gdl_infer_answer_downstream (self, query);
    default:
      if (!is_from_upstream && GST_QUERY_TYPE (query) == GST_QUERY_LATENCY)
        return answer_latency (self, query);
      return gst_pad_query_default (pad, GST_OBJECT (filter), query);
  }
}
