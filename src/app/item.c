/* GstDLPackItem.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/item.h"

struct _GstDLPackItem {
  GstDLPackItemKind kind;
  gchar *stream; /* a GRefString */
  GstBuffer *buffer;
  GstCaps *caps;
  GstMessage *message;
};

G_DEFINE_BOXED_TYPE (GstDLPackItem, gst_dlpack_item, gst_dlpack_item_ref, gst_dlpack_item_unref)

GstDLPackItem *
gdl_item_new (gchar *stream, GstDLPackItemKind kind, GstMessage *message)
{
  GstDLPackItem *item = g_atomic_rc_box_new0 (GstDLPackItem);

  item->kind = kind;
  item->stream = g_ref_string_acquire (stream);
  item->message = message;
  return item;
}

GstDLPackItem *
gdl_item_new_frame (gchar *stream, GstBuffer *buffer, GstCaps *caps)
{
  GstDLPackItem *item = gdl_item_new (stream, GST_DLPACK_ITEM_FRAME, NULL);

  item->buffer = buffer;
  item->caps = caps;
  return item;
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
