/* What the elements that read frames agree with their neighbours: caps and allocation.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/negotiation.h"

#include "base/surfaces.h"

static gboolean
has_feature (const GstCaps *caps, guint index, const gchar *feature)
{
  const GstCapsFeatures *features = gst_caps_get_features (caps, index);

  return gst_caps_features_is_any (features) || gst_caps_features_contains (features, feature);
}

gboolean
gdl_caps_are_cuda (const GstCaps *caps)
{
  return has_feature (caps, 0, GDL_CUDA_FEATURE);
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

GstCaps *
gdl_caps_filter (GstCaps *caps, GstCaps *filter)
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
GstCaps *
gdl_offer_caps (GstCaps *caps, GdlDevice *device, GstCaps *wanted)
{
  if (device && !gdl_device_is_cuda (device)) {
    g_autoptr (GstCaps) on_host = gdl_caps_filter (without_cuda (caps), wanted);

    if (!gst_caps_is_empty (on_host)) {
      gst_caps_unref (caps);
      return g_steal_pointer (&on_host);
    }
  }
  return gdl_caps_filter (caps, wanted);
}

GstCaps *
gdl_get_sink_caps (GstPad *srcpad, GdlDevice *device, GstCaps *wanted)
{
  g_autoptr (GstCaps) downstream = query_peer_caps (srcpad);
  GstCaps *caps = merge_as (gst_caps_new_empty (), downstream, GDL_CUDA_FEATURE, GDL_CUDA_FEATURE);

  caps = merge_as (caps, downstream, GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY, GDL_CUDA_FEATURE);
  return gdl_offer_caps (gst_caps_merge (caps, without_cuda (downstream)), device, wanted);
}

static GstCaps *
get_src_caps (GstPad *sinkpad, GstCaps *wanted)
{
  g_autoptr (GstCaps) upstream = query_peer_caps (sinkpad);

  return gdl_caps_filter (merge_as (gst_caps_copy (upstream), upstream, GDL_CUDA_FEATURE,
                                    GST_CAPS_FEATURE_MEMORY_SYSTEM_MEMORY),
                          wanted);
}

gboolean
gdl_answer_caps (GstPad *pad, GstPad *other, GdlDevice *device, GstQuery *query)
{
  g_autoptr (GstCaps) caps = NULL;
  GstCaps *wanted;

  gst_query_parse_caps (query, &wanted);
  caps = GST_PAD_IS_SINK (pad) ? gdl_get_sink_caps (other, device, wanted)
                               : get_src_caps (other, wanted);
  gst_query_set_caps_result (query, caps);
  return TRUE;
}

const gchar *
gdl_find_download_reason (GstPad *srcpad, GstCaps *caps)
{
  g_autoptr (GstCaps) taken =
      gdl_caps_are_cuda (caps) ? gst_pad_peer_query_caps (srcpad, caps) : NULL;

  return taken && gst_caps_is_empty (taken) ? "downstream does not take them in CUDA memory" : NULL;
}

/* FALSE lets gst_pad_forward() go on to the element's next pad. */
static gboolean
follow (GstPad *pad, gpointer found)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);

  if (!peer || g_ptr_array_find (found, peer, NULL))
    return FALSE;
  if (!GST_IS_PROXY_PAD (peer))
    g_ptr_array_add (found, gst_object_ref (peer));
  gst_pad_forward (peer, follow, found);
  return FALSE;
}

GPtrArray *
gdl_pad_list_linked (GstPad *pad)
{
  GPtrArray *found = g_ptr_array_new_with_free_func (gst_object_unref);

  follow (pad, found);
  return found;
}

gint
gdl_pad_get_peer_gpu (GstPad *pad)
{
  g_autoptr (GstQuery) query = gst_query_new_context ("gst.cuda.context");
  GstContext *context = NULL;
  guint index;

  if (gst_pad_peer_query (pad, query))
    gst_query_parse_context (query, &context);
  if (!context ||
      !gst_structure_get_uint (gst_context_get_structure (context), "cuda-device-id", &index))
    return -1;
  return (gint)index;
}

gboolean
gdl_upstream_is_live (GstPad *sinkpad)
{
  g_autoptr (GstQuery) query = gst_query_new_latency ();
  gboolean live = FALSE;

  if (gst_pad_peer_query (sinkpad, query))
    gst_query_parse_latency (query, &live, NULL, NULL);
  return live;
}

/* Where frames pass through, downstream says which metadata they may have. No pool is offered: a
 * decoder that was given one blocks when its surfaces run out, and otherwise it copies. */
gboolean
gdl_propose_allocation (GstPad *srcpad, GstQuery *query, gboolean frames_end_here, guint n_held)
{
  guint held_downstream;
  GstVideoInfo info;
  GstCaps *caps;

  gst_query_parse_allocation (query, &caps, NULL);
  if (!caps || !gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw") ||
      !gst_video_info_from_caps (&info, caps))
    return FALSE;
  if (frames_end_here)
    gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  else
    gst_pad_peer_query (srcpad, query);
  held_downstream = gdl_surfaces_remove_pools (query);
  gst_query_add_allocation_pool (query, NULL, (guint)info.size,
                                 MIN (held_downstream + n_held, GDL_MOST_HELD), 0);
  return TRUE;
}
