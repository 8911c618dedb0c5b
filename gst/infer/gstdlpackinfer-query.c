/* dlpackinfer's negotiation with its neighbours: caps, allocation, latency and our own queries.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

#include "base/detectors.h"
#include "meta/weak.h"
#include "urisrc/gstdlpackurisrc.h"

#define FILE_FRAMES_IN_FLIGHT 8
#define LIVE_FRAMES_IN_FLIGHT 3
#define MOST_AUTOMATIC_FRAMES_IN_FLIGHT 32

/* A model's files share these out: enough for two instances to have two full batches each, while
 * as many again are being decoded or pushed. */
#define FRAMES_IN_FLIGHT_OF_A_MODEL 288
#define FRAMES_IN_FLIGHT_OF_FEW_FILES 24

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
  g_autoptr (GstCaps) frames = NULL, caps = NULL;
  GstCaps *wanted;

  if (pad == filter->srcpad)
    return gdl_answer_caps (pad, filter->sinkpad, device, query);
  if (!gdl_infer_has_model (filter))
    return gdl_answer_caps (pad, filter->srcpad, device, query);
  gst_query_parse_caps (query, &wanted);
  frames = wanted ? without_tensors (gst_caps_ref (wanted)) : NULL;
  caps = without_tensors (gdl_get_sink_caps (filter->srcpad, device, frames));
  caps = gdl_caps_filter (caps, wanted);
  gst_query_set_caps_result (query, caps);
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
gdl_infer_accepts_model (GstDLPackInfer *self, const GdlProcessor *processor, const GstCaps *caps)
{
  g_autoptr (GstCaps) current = gst_pad_get_current_caps (self->parent.srcpad);
  g_autoptr (GstCaps) output = gst_caps_copy (caps);

  gdl_setup_announce_tensors (processor->setup, output);
  if (!current || !gst_structure_has_field (gst_caps_get_structure (current, 0), "tensors"))
    return TRUE;
  if (g_atomic_int_get (&self->parent.downloads))
    gst_caps_set_features_simple (output, NULL);
  /* A pad that is flushing or unlinked refuses all caps. */
  return gst_pad_peer_query_accept_caps (self->parent.srcpad, output) ||
         !gst_pad_peer_query_accept_caps (self->parent.srcpad, current);
}

gboolean
gdl_infer_negotiate (GstDLPackInfer *self)
{
  g_autoptr (GstCaps) caps = gst_caps_copy (self->caps);
  const gchar *download_reason;

  gdl_setup_announce_tensors (self->finisher->setup, caps);
  download_reason = gdl_find_download_reason (self->parent.srcpad, caps);
  if (download_reason && !gst_video_info_from_caps (&self->info, caps))
    download_reason = NULL;
  return gdl_filter_set_src_caps (&self->parent, caps, download_reason);
}

/* Then no other branch needs the decoder's surfaces, and no other model takes more of them. */
static gboolean
follows_decoder (GstDLPackInfer *self)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (self->parent.sinkpad);
  g_autoptr (GstElement) element = peer ? gst_pad_get_parent_element (peer) : NULL;

  return element && (GST_IS_VIDEO_DECODER (element) || GST_IS_DLPACK_URI_SRC (element));
}

static guint
choose_file_capacity (GstDLPackInfer *self)
{
  const GdlSetup *setup = self->processor->setup;
  const gboolean batches = setup->max_batch > 1 || (setup->permissions.changes & GDL_CHANGE_BATCH);
  const guint share = FRAMES_IN_FLIGHT_OF_A_MODEL / gdl_client_count_members (setup->client);

  if (!setup->permissions.adds_instances || !batches || !follows_decoder (self))
    return FILE_FRAMES_IN_FLIGHT;
  return CLAMP (share, FILE_FRAMES_IN_FLIGHT, FRAMES_IN_FLIGHT_OF_FEW_FILES);
}

static void
settle_capacity (GstDLPackInfer *self)
{
  const GdlSettings *settings = self->processor->setup->settings;
  const GdlChoice leaky = gdl_settings_get_enum (settings, "leaky");
  const guint64 step = self->processor->window ? self->processor->window->step : 1;
  const guint every =
      MIN (self->processor->frame_settings.every * step, MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  const gboolean live = self->demands.is_live;
  guint capacity = gdl_settings_get_uint (settings, "max-in-flight");

  if (self->file_capacity == 0)
    self->file_capacity = choose_file_capacity (self);
  /* Frames that are passed over wait in line too. */
  if (capacity == 0)
    capacity = MIN ((live ? LIVE_FRAMES_IN_FLIGHT : self->file_capacity) + 2 * (every - 1),
                    MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  GST_OBJECT_LOCK (self);
  self->capacity = capacity;
  GST_OBJECT_UNLOCK (self);
  self->waits_out_changes = leaky == GDL_CHOICE_AUTO && live;
  self->leaks = leaky == GDL_CHOICE_YES || self->waits_out_changes;
  GDL_FILTER_LOG (
      INFO, self, "holding up to %u frames of a %s (max-in-flight=%u every=%u), and then %s",
      capacity, live ? "live source" : "file", gdl_settings_get_uint (settings, "max-in-flight"),
      every, self->leaks ? "dropping the oldest" : "making upstream wait");
}

void
gdl_infer_ask_peers (GstDLPackInfer *self)
{
  g_autoptr (GstQuery) tensors =
      gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new_empty (GDL_TENSORS_QUERY));
  g_autoptr (GstQuery) weak = gdl_weak_query_new ();
  GdlDemands demands = {.is_live = gdl_upstream_is_live (self->parent.sinkpad)};

  g_atomic_int_set (&self->is_live, demands.is_live);
  demands.wants_tensors = gst_pad_peer_query (self->parent.srcpad, tensors);
  gst_pad_peer_query (self->parent.srcpad, weak);
  if (!gdl_weak_query_parse (weak, &demands.lowest_score))
    demands.lowest_score = 1;
  GST_OBJECT_LOCK (self);
  self->demands = demands;
  GST_OBJECT_UNLOCK (self);
  GDL_FILTER_LOG (DEBUG, self, "downstream %s tensors, and wants weak boxes from a score of %g",
                  demands.wants_tensors ? "reads" : "does not ask for", demands.lowest_score);
  settle_capacity (self);
}

static gboolean
answer_custom (GstDLPackInfer *self, GstPad *pad, GstQuery *query)
{
  gboolean binds_tensors;

  if (pad == self->parent.srcpad) {
    g_mutex_lock (&self->queue_lock);
    gdl_detectors_answer (query, self, self->queue ? self->finisher : NULL);
    g_mutex_unlock (&self->queue_lock);
    return gst_pad_peer_query (self->parent.sinkpad, query);
  }
  GST_OBJECT_LOCK (self);
  binds_tensors = gdl_query_has_name (query, GDL_TENSORS_QUERY) &&
                  gdl_settings_is_stated (self->parent.settings, "inputs");
  GST_OBJECT_UNLOCK (self);
  return binds_tensors || gst_pad_peer_query (self->parent.srcpad, query);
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
      gdl_infer_ask_peers (self);
      return gdl_propose_allocation (filter->srcpad, query, g_atomic_int_get (&filter->downloads),
                                     self->capacity + FRAMES_IN_HAND);
    case GST_QUERY_CUSTOM:
      return answer_custom (self, pad, query);
    default:
      if (!is_from_upstream && GST_QUERY_TYPE (query) == GST_QUERY_LATENCY)
        return answer_latency (self, query);
      return gst_pad_query_default (pad, GST_OBJECT (filter), query);
  }
}
