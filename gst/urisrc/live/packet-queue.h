/* The packets of a live source that wait to be decoded, with the events between them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* It has no lock of its own, and starts as all zeros. Times are monotonic, in microseconds. */
typedef struct {
  GQueue items;
  gsize bytes;
  guint n_wanted; /* the packets whose loss would cost a frame */
} GdlPacketQueue;

static inline gboolean
gdl_packet_is_key (gconstpointer packet)
{
  return !GST_BUFFER_FLAG_IS_SET (packet, GST_BUFFER_FLAG_DELTA_UNIT);
}

void gdl_packet_queue_clear (GdlPacketQueue *self);

/* Takes @object. An event has an @arrival of 0, and is not wanted. */
void gdl_packet_queue_push (GdlPacketQueue *self, gpointer object, gint64 arrival,
                            gboolean is_wanted);

/* The queue must not be empty. Only a packet sets @arrival. */
GstMiniObject *gdl_packet_queue_pop (GdlPacketQueue *self, gint64 *arrival);

/* The arrival of what would be popped next, and that of the first packet. G_MAXINT64 for none. */
gint64 gdl_packet_queue_get_next_arrival (const GdlPacketQueue *self);
gint64 gdl_packet_queue_find_first_arrival (const GdlPacketQueue *self);

/* These return how many wanted packets they have dropped. The first keeps only the latest event of
 * each type. The second drops up to the last key frame that has arrived by @now. */
guint gdl_packet_queue_drop_all (GdlPacketQueue *self);
guint gdl_packet_queue_drop_to_key (GdlPacketQueue *self, gint64 now);
