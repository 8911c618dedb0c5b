/* How many output surfaces a hardware decoder needs, so that it never has to copy a frame.
 *
 * The allocation query does not tell the whole story: queues add nothing to it, and a tee discards
 * every answer when one branch gives none. So the elements downstream are inspected too.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/surfaces.h"

#include <gst/video/video.h>

enum {
  HELD_BY_SINK = 2,        /* its last buffer, and the one before while that is replaced */
  HELD_BY_APPLICATION = 2, /* behind an appsink: the frame in use, and the one before */
  HELD_BY_BRANCH = 10,     /* what dlpackinfer asks for on a file, where a tee may have lost it */
  MAX_ELEMENTS = 256,      /* ends the walk in a pipeline with a loop */
};

typedef struct {
  GstVideoInfo info;
  guint elements_left;
  gboolean branches;
} Walk;

/* 0 where there is no such limit. */
static guint64
get_limit (GstElement *element, const gchar *property)
{
  g_auto (GValue) value = G_VALUE_INIT;

  g_value_init (&value, G_TYPE_UINT64);
  if (g_object_class_find_property (G_OBJECT_GET_CLASS (element), property))
    g_object_get_property (G_OBJECT (element), property, &value);
  return g_value_get_uint64 (&value);
}

static guint
count_queued (GstElement *queue, const GstVideoInfo *info)
{
  guint64 buffers = get_limit (queue, "max-size-buffers");
  guint64 bytes = get_limit (queue, "max-size-bytes");
  guint64 time = get_limit (queue, "max-size-time");
  guint64 frames = GDL_MAX_SURFACES;

  if (buffers)
    frames = MIN (frames, buffers);
  if (bytes)
    frames = MIN (frames, bytes / info->size + 1);
  if (time && info->fps_n > 0)
    frames = MIN (frames, gst_util_uint64_scale (time, info->fps_n, info->fps_d * GST_SECOND) + 2);
  /* One more is on its way out, in the queue's own thread. */
  return frames + 1;
}

static guint
count_in_element (GstElement *element, const GstVideoInfo *info)
{
  GObjectClass *klass = G_OBJECT_GET_CLASS (element);

  if (g_object_class_find_property (klass, "max-size-buffers"))
    return count_queued (element, info);
  if (g_object_class_find_property (klass, "max-buffers"))
    return MIN (get_limit (element, "max-buffers"), GDL_MAX_SURFACES) + HELD_BY_APPLICATION;
  return 0;
}

/* Until a pad has caps, its template tells. */
static gboolean
may_carry_surfaces (GstPad *pad)
{
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (pad);
  g_autoptr (GstCaps) template = gst_pad_get_pad_template_caps (pad);
  g_autoptr (GstCaps) video = gst_caps_from_string ("video/x-raw(ANY)");

  if (!caps)
    return gst_caps_can_intersect (template, video);
  return gst_caps_features_contains (gst_caps_get_features (caps, 0), GDL_CUDA_FEATURE);
}

static gboolean
collect_pad (GstPad *pad, gpointer pads)
{
  g_ptr_array_add (pads, gst_object_ref (pad));
  return FALSE;
}

/* The frames that can wait on the longest path from the source pad @pad. Branches hold the same
 * frames as each other, so they do not add up. */
static guint
count_waiting (Walk *walk, GstPad *pad)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);

  if (!peer || !walk->elements_left || !may_carry_surfaces (pad))
    return 0;
  walk->elements_left--;

  g_autoptr (GPtrArray) outputs = g_ptr_array_new_with_free_func (gst_object_unref);
  guint longest = 0;
  gst_pad_forward (peer, collect_pad, outputs);
  walk->branches |= outputs->len > 1;
  for (guint i = 0; i < outputs->len; i++) {
    guint waiting = count_waiting (walk, outputs->pdata[i]);
    longest = MAX (longest, waiting);
  }

  g_autoptr (GstElement) element = gst_pad_get_parent_element (peer);
  return longest + (element ? count_in_element (element, &walk->info) : 0);
}

guint
gdl_surfaces_count_held (GstPad *pad, GstQuery *query)
{
  Walk walk = {.elements_left = MAX_ELEMENTS};
  GstCaps *caps;
  guint asked = 0;
  guint held = 0;

  if (gst_query_get_n_allocation_pools (query) > 0)
    gst_query_parse_nth_allocation_pool (query, 0, NULL, NULL, &asked, NULL);
  gst_query_parse_allocation (query, &caps, NULL);
  if (caps && gst_video_info_from_caps (&walk.info, caps))
    held = count_waiting (&walk, pad);
  held += CLAMP (asked, HELD_BY_SINK, GDL_MAX_SURFACES) + (walk.branches ? HELD_BY_BRANCH : 0);
  return MIN (held, GDL_MOST_HELD);
}

guint
gdl_surfaces_remove_pools (GstQuery *query)
{
  guint largest = 0;

  while (gst_query_get_n_allocation_pools (query) > 0) {
    guint least = 0;

    gst_query_parse_nth_allocation_pool (query, 0, NULL, NULL, &least, NULL);
    largest = MAX (largest, least);
    gst_query_remove_nth_allocation_pool (query, 0);
  }
  return largest;
}
