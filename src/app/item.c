/* GstDLPackItem: the next thing that a runner has for its user.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/runner.h"

G_DEFINE_BOXED_TYPE (GstDLPackItem, gst_dlpack_item, gst_dlpack_item_ref, gst_dlpack_item_unref)

GstDLPackItem *
gdl_runner_take_item (GstDLPackRunner *runner)
{
  /* The end is read first, so that no message can slip in between the last look and it. */
  const gboolean has_ended = gst_dlpack_runner_has_ended (runner);
  GstDLPackItem item = {.message = gst_dlpack_runner_pop_message (runner)};

  if (item.message) {
    item.kind = GST_DLPACK_ITEM_MESSAGE;
  } else if ((item.buffer = gst_dlpack_runner_pull (runner, &item.caps, NULL))) {
    item.kind = GST_DLPACK_ITEM_FRAME;
  } else if (has_ended) {
    item.kind = GST_DLPACK_ITEM_END;
    gst_message_replace (&item.message, gst_dlpack_runner_get_error (runner));
  } else {
    return NULL;
  }
  item.stream = g_ref_string_acquire (gdl_runner_get_name (runner));
  return g_atomic_rc_box_dup (sizeof item, &item);
}

static void
item_clear (gpointer data)
{
  GstDLPackItem *item = data;

  g_ref_string_release (item->stream);
  gst_clear_buffer (&item->buffer);
  gst_clear_caps (&item->caps);
  gst_clear_message (&item->message);
}

GstDLPackItem *
gst_dlpack_item_ref (GstDLPackItem *item)
{
  return g_atomic_rc_box_acquire (item);
}

void
gst_dlpack_item_unref (GstDLPackItem *item)
{
  g_atomic_rc_box_release_full (item, item_clear);
}

GstDLPackItemKind
gst_dlpack_item_get_kind (GstDLPackItem *item)
{
  return item->kind;
}

const gchar *
gst_dlpack_item_get_stream (GstDLPackItem *item)
{
  return item->stream;
}

GstBuffer *
gst_dlpack_item_get_buffer (GstDLPackItem *item, GstCaps **caps)
{
  if (caps)
    *caps = item->caps;
  return item->buffer;
}

GstMessage *
gst_dlpack_item_get_message (GstDLPackItem *item)
{
  return item->message;
}
