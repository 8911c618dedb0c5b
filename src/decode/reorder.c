/* From pictures in their stored order to frames in the order shown, each with its time.
 *
 * A decoder goes by the bitstream, whatever the timestamps say: AVI and raw streams have none for
 * the order shown, and an MP4 made from a raw stream has wrong ones. The times are those of the
 * ffmpeg program, which fills gaps in them and takes out a broadcast's jumps.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/reorder.h"

/* The most pictures that H.264 and HEVC may store before one that is shown earlier. */
#define MOST_REORDERED 16

#define ASSUMED_DURATION (GST_SECOND / 25)
#define LEAST_JUMP_BACK ((gint64)(100 * GST_MSECOND))
#define LEAST_JUMP_FORWARD ((gint64)(10 * GST_SECOND))

/* About 30 years, so that no sum of times overflows. */
#define MOST_TIME (G_GINT64_CONSTANT (1) << 60)

struct GdlReorderQueue {
  const GdlTrack *track;
  gboolean has_jumps, reorders;
  gboolean count_restarts; /* the bitstream's order can begin again without an IDR picture */
  gint64 start;            /* in the track's units */

  GArray *pictures; /* of GdlReorderEntry, as they are stored */
  GArray *dts;      /* of gint64: theirs, but taken from the front whichever picture leaves */
  guint n_drained;  /* the first so many are all shown before the rest */
  gint next;        /* the place of the one that was peeked at */
  gboolean trusts_pts;
  gint64 last_dts;

  gint64 shift;
  gint64 last_time, end; /* of the last frame; -1 before the first */
};

GdlReorderQueue *
gdl_reorder_new (const GdlContainer *container, const GdlTrack *track, GstClockTime end)
{
  GdlReorderQueue *self = g_new0 (GdlReorderQueue, 1);

  self->track = track;
  self->has_jumps = container->has_jumps;
  self->reorders = gdl_codec_reorders (track->codec);
  self->count_restarts = gdl_codec_has_nal_units (track->codec->codec_id);
  self->start = gdl_container_get_start (container, track);
  self->pictures = g_array_new (FALSE, FALSE, sizeof (GdlReorderEntry));
  self->dts = g_array_new (FALSE, FALSE, sizeof (gint64));
  self->last_dts = AV_NOPTS_VALUE;
  self->last_time = self->end = GST_CLOCK_TIME_IS_VALID (end) ? (gint64)end : -1;
  return self;
}

void
gdl_reorder_free (GdlReorderQueue *self)
{
  g_array_unref (self->pictures);
  g_array_unref (self->dts);
  g_free (self);
}

static GdlReorderEntry *
get (const GdlReorderQueue *self, guint place)
{
  return &g_array_index (self->pictures, GdlReorderEntry, place);
}

static gint64
to_nanoseconds (const GdlReorderQueue *self, gint64 timestamp)
{
  const gint64 start = self->start == AV_NOPTS_VALUE ? 0 : self->start;

  if (timestamp == AV_NOPTS_VALUE)
    return timestamp;
  return av_clip64 (
      av_rescale_q (av_sat_sub64 (timestamp, start), self->track->time_base, GDL_NANOSECONDS),
      -MOST_TIME, MOST_TIME);
}

static GstClockTime
find_duration (const GdlReorderQueue *self, const AVPacket *packet, gboolean is_field)
{
  const AVRational rate = self->track->frame_rate;
  const gint64 stated = av_rescale_q (packet->duration, self->track->time_base, GDL_NANOSECONDS);

  if (stated > 0 && stated < MOST_TIME >> 20 && !is_field)
    return stated;
  return rate.num > 0 ? (GstClockTime)av_rescale (GST_SECOND, rate.den, rate.num)
                      : ASSUMED_DURATION;
}

static gboolean
is_earlier_by_pts (const GdlReorderEntry *late, const GdlReorderEntry *early)
{
  return late->pts != AV_NOPTS_VALUE && early->pts != AV_NOPTS_VALUE && late->pts < early->pts;
}

/* @late is stored after @early. The bitstream's count can begin again without an IDR picture, so
 * timestamps that have been seen to agree with it are better still. */
static gboolean
is_shown_first (const GdlReorderQueue *self, const GdlReorderEntry *late,
                const GdlReorderEntry *early)
{
  if (!late->coded.has_order ||
      (self->trusts_pts && late->pts != AV_NOPTS_VALUE && early->pts != AV_NOPTS_VALUE))
    return is_earlier_by_pts (late, early);
  return late->coded.order < early->coded.order &&
         (late->coded.may_be_early || is_earlier_by_pts (late, early));
}

void
gdl_reorder_drain (GdlReorderQueue *self)
{
  self->n_drained = self->pictures->len;
}

void
gdl_reorder_push (GdlReorderQueue *self, const GdlCodedPicture *coded, const AVPacket *packet,
                  guint number)
{
  GdlReorderEntry *last = self->pictures->len ? get (self, self->pictures->len - 1) : NULL;
  const gint64 dts = to_nanoseconds (self, packet->dts);
  const GdlReorderEntry picture = {
      .coded = *coded,
      .packet = number,
      .last_packet = number,
      .is_trimmed = (packet->flags & AV_PKT_FLAG_DISCARD) != 0,
      .pts = to_nanoseconds (self, packet->pts),
      .duration = find_duration (self, packet, coded->is_first_field),
  };

  if (coded->is_second_field) {
    if (last) {
      last->last_packet = number;
      last->coded.is_first_field = FALSE;
    }
    return;
  }
  /* A program stream gives a picture its neighbour's times where a start code is split. */
  const gboolean needs_times = self->count_restarts || !coded->has_order || !self->has_jumps;
  if (coded->is_idr || (needs_times && dts != AV_NOPTS_VALUE && self->last_dts != AV_NOPTS_VALUE &&
                        dts + LEAST_JUMP_BACK < self->last_dts))
    gdl_reorder_drain (self);
  else if (needs_times && last && coded->order < last->coded.order &&
           is_earlier_by_pts (&picture, last))
    self->trusts_pts = TRUE;
  self->last_dts = dts;
  g_array_append_val (self->pictures, picture);
  g_array_append_val (self->dts, dts);
  if (!self->reorders)
    gdl_reorder_drain (self);
}

const GdlReorderEntry *
gdl_reorder_peek (GdlReorderQueue *self)
{
  const guint count = self->n_drained ? self->n_drained : self->pictures->len;

  if (!self->n_drained && count <= MOST_REORDERED + 1)
    return NULL;
  self->next = 0;
  /* The newest may still lack its second field, and is not needed to be certain. */
  for (guint i = 1; i < count - !self->n_drained; i++)
    if (is_shown_first (self, get (self, i), get (self, self->next)))
      self->next = (gint)i;
  return get (self, self->next);
}

/* Timestamps that do not follow the order shown are dealt out again in that order. */
static gint64
take_pts (GdlReorderQueue *self)
{
  const guint count = self->n_drained ? self->n_drained : self->pictures->len;
  GdlReorderEntry *picture = get (self, self->next);

  for (guint i = 0; i < count && !self->has_jumps; i++)
    if (is_earlier_by_pts (get (self, i), picture))
      FFSWAP (gint64, get (self, i)->pts, picture->pts);
  return picture->pts;
}

/* As FFmpeg does, by the packet that makes the decoder give the frame. A stream that has to be cut
 * into packets has only made-up times for them. */
static gint64
guess_pts (const GdlReorderQueue *self)
{
  const guint delay = (guint)self->track->codec->video_delay;

  if (self->has_jumps || delay >= self->dts->len)
    return AV_NOPTS_VALUE;
  return g_array_index (self->dts, gint64, delay);
}

GstClockTime
gdl_reorder_pop (GdlReorderQueue *self)
{
  const GdlReorderEntry *picture = get (self, self->next);
  gint64 time = picture->is_trimmed ? picture->pts : take_pts (self);

  if (time == AV_NOPTS_VALUE)
    time = guess_pts (self);
  if (time == AV_NOPTS_VALUE) {
    time = MAX (self->end, 0);
  } else if (!picture->is_trimmed) {
    time += self->shift;
    if (self->end >= 0 && (time + LEAST_JUMP_BACK < self->last_time ||
                           (self->has_jumps && time > self->end + LEAST_JUMP_FORWARD))) {
      self->shift += self->end - time;
      time = self->end;
    }
  }
  if (!picture->is_trimmed) {
    self->last_time = time = CLAMP (time, MAX (self->last_time, 0), MOST_TIME);
    self->end = time + (gint64)picture->duration;
  }
  g_array_remove_index (self->pictures, self->next);
  g_array_remove_index (self->dts, 0);
  self->n_drained -= self->n_drained > 0;
  return MAX (time, 0);
}
