/* Giving a live playlist's packets as a camera would: evenly, and each of them once.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* It outlasts connections, and is for one of them at a time, under that one's lock. Times are
 * monotonic, in microseconds. */
typedef struct GdlPlayout GdlPlayout;

GdlPlayout *gdl_playout_new (void);
void gdl_playout_free (GdlPlayout *self);

/* The packets that follow come from a new connection, which begins some segments back. */
void gdl_playout_reconnect (GdlPlayout *self);

/* Whether an earlier connection has had @packet. It is to be asked of every packet, in order. */
gboolean gdl_playout_is_repeat (GdlPlayout *self, GstBuffer *packet);

/* Whether more packets have passed than it can recognise. */
gboolean gdl_playout_has_forgotten (GdlPlayout *self);

/* The frames of the segments that the demuxer has passed over just before @packet. Ask before it is
 * scheduled. */
guint gdl_playout_count_missing (GdlPlayout *self, GstBuffer *packet);

/* When @packet, which has arrived @now, has its turn. */
gint64 gdl_playout_schedule (GdlPlayout *self, GstBuffer *packet, gint64 now);

/* The packets that were scheduled are gone, so the next need not wait for them. */
void gdl_playout_flush (GdlPlayout *self);

/* By when the next segment should have come, where the last packet did at @packet_at. */
gint64 gdl_playout_get_deadline (GdlPlayout *self, gint64 packet_at);
