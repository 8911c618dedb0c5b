/* Keeping what a source says of itself out of a blurred stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "overlay/source-tags.h"

#include "base/negotiation.h"
#include "meta/tensors.h"

#include <gst/video/video-sei.h>
#include <gst/video/video.h>

#define WITHDRAWAL_EVENT "dlpack-tags-withdrawn"

void
gdl_source_tags_clear (GdlSourceTags *tags)
{
  gst_clear_tag_list (&tags->passed);
  tags->are_hidden = FALSE;
}

/* A player needs the orientation. Colours and the shape of pixels are in the caps. */
static GstTagList *
keep_harmless (const GstTagList *list)
{
  GstTagList *kept = gst_tag_list_new_empty ();
  const gchar *orientation;

  gst_tag_list_set_scope (kept, gst_tag_list_get_scope (list));
  if (gst_tag_list_peek_string_index (list, GST_TAG_IMAGE_ORIENTATION, 0, &orientation))
    gst_tag_list_add (kept, GST_TAG_MERGE_REPLACE, GST_TAG_IMAGE_ORIENTATION, orientation, NULL);
  return kept;
}

static void
note_passed (GdlSourceTags *tags, const GstTagList *list)
{
  if (!tags->passed)
    tags->passed = gst_tag_list_new_empty ();
  gst_tag_list_insert (tags->passed, list, GST_TAG_MERGE_KEEP);
  gst_tag_list_remove_tag (tags->passed, GST_TAG_IMAGE_ORIENTATION);
}

gboolean
gdl_source_tags_forward (GdlSourceTags *tags, GstEvent *event, GstPad *srcpad)
{
  g_autoptr (GstEvent) owned = event;
  GstTagList *list;

  if (GST_EVENT_TYPE (event) == GST_EVENT_TOC)
    return tags->are_hidden || gst_pad_push_event (srcpad, g_steal_pointer (&owned));
  gst_event_parse_tag (event, &list);
  /* An empty list is sent too, because it replaces the sticky one of its scope. */
  if (tags->are_hidden)
    return gst_pad_push_event (srcpad, gst_event_new_tag (keep_harmless (list)));
  note_passed (tags, list);
  return gst_pad_push_event (srcpad, g_steal_pointer (&owned));
}

static void
remove_tag (const GstTagList *withdrawn, const gchar *tag, gpointer list)
{
  gst_tag_list_remove_tag (list, tag);
}

static GstPadProbeReturn
forget_tags (GstPad *pad, GstPadProbeInfo *info, gpointer withdrawn)
{
  g_autoptr (GstElement) muxer = gst_pad_get_parent_element (pad);
  g_autoptr (GstTagList) left = NULL;
  g_autoptr (GstQuery) drain = NULL;
  GstTagSetter *setter = GST_TAG_SETTER (muxer);

  if (!gst_event_has_name (GST_PAD_PROBE_INFO_EVENT (info), WITHDRAWAL_EVENT))
    return GST_PAD_PROBE_OK;
  /* An aggregator reads its events on a thread of its own, and has read them when this returns. */
  drain = gst_query_new_drain ();
  gst_pad_query (pad, drain);
  if (!setter || !gst_tag_setter_get_tag_list (setter))
    return GST_PAD_PROBE_REMOVE;
  GST_OBJECT_LOCK (muxer);
  left = gst_tag_list_copy (gst_tag_setter_get_tag_list (setter));
  gst_tag_list_foreach (withdrawn, remove_tag, left);
  gst_tag_setter_merge_tags (setter, left, GST_TAG_MERGE_REPLACE_ALL);
  GST_OBJECT_UNLOCK (muxer);
  return GST_PAD_PROBE_REMOVE;
}

/* A muxer adds the tags that it is sent to its own, and no event takes them back. So they are
 * removed there, on the thread that feeds it and behind the events that still wait in a queue. */
static void
withdraw (GstTagList *passed, GstPad *srcpad)
{
  g_autoptr (GPtrArray) downstream = gdl_pad_list_linked (srcpad);

  for (guint i = 0; i < downstream->len; i++) {
    g_autoptr (GstElement) element = gst_pad_get_parent_element (downstream->pdata[i]);

    if (GST_IS_TAG_SETTER (element))
      gst_pad_add_probe (downstream->pdata[i], GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, forget_tags,
                         gst_tag_list_ref (passed), (GDestroyNotify)gst_tag_list_unref);
  }
  gst_pad_push_event (srcpad, gst_event_new_custom (GST_EVENT_CUSTOM_DOWNSTREAM,
                                                    gst_structure_new_empty (WITHDRAWAL_EVENT)));
}

void
gdl_source_tags_set_hidden (GdlSourceTags *tags, gboolean are_hidden, GstPad *sinkpad,
                            GstPad *srcpad)
{
  GstEvent *event;

  if (are_hidden == tags->are_hidden)
    return;
  tags->are_hidden = are_hidden;
  for (guint i = 0; (event = gst_pad_get_sticky_event (sinkpad, GST_EVENT_TAG, i)); i++)
    gdl_source_tags_forward (tags, event, srcpad);
  if (are_hidden && tags->passed) {
    withdraw (tags->passed, srcpad);
    gst_clear_tag_list (&tags->passed);
  }
}

/* Drones and dashboard cameras write their position into captions and user data. */
GstBuffer *
gdl_source_tags_filter_frame (const GdlSourceTags *tags, GstBuffer *buffer)
{
  const GType kinds[] = {GST_VIDEO_CAPTION_META_API_TYPE, GST_ANCILLARY_META_API_TYPE,
                         GST_VIDEO_SEI_USER_DATA_UNREGISTERED_META_API_TYPE};

  for (gsize i = 0; tags->are_hidden && i < G_N_ELEMENTS (kinds); i++) {
    GstMeta *meta;

    if (gst_buffer_get_meta (buffer, kinds[i]))
      buffer = gdl_buffer_make_writable (buffer);
    while ((meta = gst_buffer_get_meta (buffer, kinds[i]))) {
      GST_META_FLAG_UNSET (meta, GST_META_FLAG_LOCKED);
      gst_buffer_remove_meta (buffer, meta);
    }
  }
  return buffer;
}
