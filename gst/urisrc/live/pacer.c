/* Giving a live playlist's packets as a camera would: evenly, and each of them once.
 *
 * Segments arrive whole, and a connection begins with several. Passed on like that, most of their
 * frames would be late, or dropped by a model that could well keep up with their rate.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/live/pacer.h"

/* A longer step in the timestamps is a discontinuity. */
#define LONGEST_INTERVAL (10 * GST_SECOND)
#define LONGEST_REORDERING GST_SECOND
#define SHORTEST_SEGMENT (GST_SECOND / 2)
#define LONGEST_HOLE (60 * GST_SECOND)
#define LONGEST_LEAD (60 * G_TIME_SPAN_SECOND)
/* Over a minute at 60 frames a second. */
#define REMEMBERED_PACKETS 4096
#define FINGERPRINT_BYTES 256

void
gdl_pacer_clear (GdlPacer *self)
{
  g_free (self->fingerprints);
}

void
gdl_pacer_flush (GdlPacer *self)
{
  self->due = 0;
}

void
gdl_pacer_reconnect (GdlPacer *self)
{
  self->due = 0;
  self->is_new_connection = TRUE;
}

/* Of its end, since a parser puts parameter sets before the first packet. */
static guint
take_fingerprint (GstBuffer *packet)
{
  guint8 tail[FINGERPRINT_BYTES];
  const gsize size = gst_buffer_get_size (packet);
  const gsize length =
      gst_buffer_extract (packet, size - MIN (size, sizeof tail), tail, sizeof tail);
  g_autoptr (GBytes) bytes = g_bytes_new_static (tail, length);

  return g_bytes_hash (bytes);
}

/* The latest, so that as little as possible is left out of a picture that never changes. */
static guint64
recall (GdlPacer *self, guint fingerprint)
{
  for (guint64 age = 1; age <= MIN (self->count, REMEMBERED_PACKETS); age++)
    if (self->fingerprints[(self->count - age) % REMEMBERED_PACKETS] == fingerprint)
      return self->count - age;
  return self->count;
}

gboolean
gdl_pacer_is_repeat (GdlPacer *self, GstBuffer *packet)
{
  const guint fingerprint = take_fingerprint (packet);

  if (!self->fingerprints)
    self->fingerprints = g_new (guint, REMEMBERED_PACKETS);
  if (self->is_new_connection) {
    self->is_new_connection = FALSE;
    self->expected = recall (self, fingerprint);
  }
  if (self->expected < self->count &&
      self->fingerprints[self->expected++ % REMEMBERED_PACKETS] == fingerprint)
    return TRUE;
  self->fingerprints[self->count++ % REMEMBERED_PACKETS] = fingerprint;
  self->expected = self->count;
  return FALSE;
}

gboolean
gdl_pacer_has_forgotten (GdlPacer *self)
{
  return self->count > REMEMBERED_PACKETS;
}

guint
gdl_pacer_count_missing (GdlPacer *self, GstBuffer *packet)
{
  const GstClockTime time = GST_BUFFER_DTS_OR_PTS (packet);
  const GstClockTime expected = self->latest + self->duration;

  if (!self->due || !self->duration ||
      GST_BUFFER_FLAG_IS_SET (packet, GST_BUFFER_FLAG_DELTA_UNIT) ||
      time < expected + SHORTEST_SEGMENT || time > expected + LONGEST_HOLE)
    return 0;
  return (guint)gst_util_uint64_scale_round (time - expected, 1, self->duration);
}

static gint64
find_interval (GdlPacer *self, GstBuffer *packet)
{
  const GstClockTime time = GST_BUFFER_DTS_OR_PTS (packet);
  const GstClockTime duration =
      GST_BUFFER_DURATION_IS_VALID (packet) ? GST_BUFFER_DURATION (packet) : 0;
  const GstClockTime before = self->latest;

  self->duration = duration;
  if (!GST_CLOCK_TIME_IS_VALID (time))
    return 0;
  if (!self->due || time > before + LONGEST_INTERVAL || time + LONGEST_REORDERING < before) {
    self->latest = time;
    return (gint64)GST_TIME_AS_USECONDS (MIN (duration, LONGEST_INTERVAL));
  }
  self->latest = MAX (before, time);
  return (gint64)GST_TIME_AS_USECONDS (self->latest - before);
}

gint64
gdl_pacer_schedule (GdlPacer *self, GstBuffer *packet, gint64 now)
{
  gint64 interval = find_interval (self, packet);

  if (!self->due)
    self->started_at = now;
  /* Each late segment, and a server's fast clock, would otherwise add to the delay for good. */
  if (self->due - now > 2 * self->lead + G_TIME_SPAN_SECOND)
    interval -= interval / 10;
  self->due = MAX (self->due + interval, now);
  if (now - self->started_at <= MAX (self->lead / 4, G_TIME_SPAN_SECOND))
    self->lead = CLAMP (self->due - now, self->lead, LONGEST_LEAD);
  return self->due;
}

/* The demuxers do not tell how long a segment is, but the lead is at least one. They look for the
 * next after that long, and then every half of it. */
gint64
gdl_pacer_get_deadline (GdlPacer *self, gint64 packet_at)
{
  return (self->due ? MAX (self->due, packet_at + self->lead) : packet_at) + self->lead / 2;
}
