/* The packets of a live source that wait to be decoded, with the events between them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/live/packet-queue.h"

typedef struct {
  GstMiniObject *object;
  gint64 arrival;
  gboolean is_wanted;
} Item;

/* Frees @link, and returns its object. */
static GstMiniObject *
take (GdlPacketQueue *self, GList *link)
{
  g_autofree Item *item = link->data;

  g_queue_delete_link (&self->items, link);
  self->n_wanted -= item->is_wanted;
  if (GST_IS_BUFFER (item->object))
    self->bytes -= gst_buffer_get_size (GST_BUFFER (item->object));
  return item->object;
}

void
gdl_packet_queue_clear (GdlPacketQueue *self)
{
  while (self->items.head)
    gst_mini_object_unref (take (self, self->items.head));
}

void
gdl_packet_queue_push (GdlPacketQueue *self, gpointer object, gint64 arrival, gboolean is_wanted)
{
  Item *item = g_new (Item, 1);

  *item = (Item){object, arrival, is_wanted};
  g_queue_push_tail (&self->items, item);
  self->n_wanted += is_wanted;
  if (GST_IS_BUFFER (object))
    self->bytes += gst_buffer_get_size (object);
}

GstMiniObject *
gdl_packet_queue_pop (GdlPacketQueue *self, gint64 *arrival)
{
  const Item *first = self->items.head->data;

  if (GST_IS_BUFFER (first->object))
    *arrival = first->arrival;
  return take (self, self->items.head);
}

gint64
gdl_packet_queue_get_next_arrival (const GdlPacketQueue *self)
{
  return self->items.head ? ((const Item *)self->items.head->data)->arrival : G_MAXINT64;
}

gint64
gdl_packet_queue_find_first_arrival (const GdlPacketQueue *self)
{
  for (const GList *link = self->items.head; link; link = link->next) {
    const Item *item = link->data;

    if (GST_IS_BUFFER (item->object))
      return item->arrival;
  }
  return G_MAXINT64;
}

guint
gdl_packet_queue_drop_all (GdlPacketQueue *self)
{
  g_autoptr (GHashTable) seen = g_hash_table_new (NULL, NULL);
  const guint n_wanted = self->n_wanted;

  for (GList *link = self->items.tail, *previous; link; link = previous) {
    const Item *item = link->data;

    previous = link->prev;
    if (GST_IS_BUFFER (item->object) ||
        !g_hash_table_add (seen, GINT_TO_POINTER (GST_EVENT_TYPE (item->object))))
      gst_mini_object_unref (take (self, link));
  }
  return n_wanted;
}

guint
gdl_packet_queue_drop_to_key (GdlPacketQueue *self, gint64 now)
{
  const GList *key = self->items.head;
  const guint n_wanted = self->n_wanted;

  for (const GList *link = key; link; link = link->next) {
    const Item *item = link->data;

    if (GST_IS_BUFFER (item->object) && item->arrival <= now && gdl_packet_is_key (item->object))
      key = link;
  }
  for (GList *link = self->items.head, *next; link && link != key; link = next) {
    const Item *item = link->data;

    next = link->next;
    if (GST_IS_BUFFER (item->object))
      gst_mini_object_unref (take (self, link));
  }
  return n_wanted - self->n_wanted;
}
