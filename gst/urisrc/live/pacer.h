/* Giving a live playlist's packets as a camera would: evenly, and each of them once.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Start it as {0}. It outlasts connections, and is for one of them at a time, under that one's
 * lock. Times are monotonic, in microseconds. */
typedef struct {
  GstClockTime latest;   /* of the timestamps */
  GstClockTime duration; /* of the last packet, or 0 */
  gint64 due;            /* of the last packet, or 0 */
  gint64 started_at;
  gint64 lead; /* the longest that a packet of a connection's first segments has had to wait */

  /* Timestamps start afresh with each connection, so packets are known by their content. */
  guint *fingerprints; /* a ring, made for the first packet */
  guint64 count;
  guint64 expected; /* the next that a new connection would repeat; `count` once it is past them */
  gboolean is_new_connection;
} GdlPacer;

void gdl_pacer_clear (GdlPacer *self);

/* The packets that follow come from a new connection, which begins some segments back. */
void gdl_pacer_reconnect (GdlPacer *self);

/* Whether an earlier connection has had @packet. It is to be asked of every packet, in order. */
gboolean gdl_pacer_is_repeat (GdlPacer *self, GstBuffer *packet);

/* Whether more packets have passed than it can recognise. */
gboolean gdl_pacer_has_forgotten (GdlPacer *self);

/* The frames of the segments that the demuxer has passed over just before @packet. Ask before it is
 * scheduled. */
guint gdl_pacer_count_missing (GdlPacer *self, GstBuffer *packet);

/* When @packet, which has arrived @now, is due. */
gint64 gdl_pacer_schedule (GdlPacer *self, GstBuffer *packet, gint64 now);

/* The packets that were scheduled are gone, so the next need not wait for them. */
void gdl_pacer_flush (GdlPacer *self);

/* By when the next segment should have come, where the last packet did at @packet_at. */
gint64 gdl_pacer_get_deadline (GdlPacer *self, gint64 packet_at);
