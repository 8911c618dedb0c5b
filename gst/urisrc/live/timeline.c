/* A camera's timestamps as the pipeline's running time, across drift, bursts and reconnections.
 *
 * A network only ever delays, so the frames that arrive soonest after their timestamps show the
 * true offset. It is lowered at once when a frame would lie in the future, and raised when a whole
 * window of frames came late. Within the slack it stays put, and the camera's intervals are exact.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/live/timeline.h"

#define SLACK ((GstClockTimeDiff)(10 * GST_MSECOND))
#define WINDOW (2 * GST_SECOND)
/* Containers count in milliseconds, and muxers refuse equal timestamps. */
#define LEAST_INTERVAL GST_MSECOND

static void
start_window (GdlTimeline *self, GstClockTime now)
{
  self->window_start = now;
  self->least_delay = G_MAXINT64;
}

static GstClockTime
follow (GdlTimeline *self, GstClockTime given, GstClockTime arrival)
{
  const GstClockTimeDiff delay = GST_CLOCK_DIFF (given, arrival) - self->offset;

  if (!self->is_anchored || given <= self->last_given || delay < -SLACK) {
    self->offset += delay;
    start_window (self, arrival);
  } else {
    self->least_delay = MIN (self->least_delay, delay);
    if (arrival >= self->window_start + WINDOW) {
      self->offset += self->least_delay > SLACK ? self->least_delay : 0;
      start_window (self, arrival);
    }
  }
  self->is_anchored = TRUE;
  self->last_given = given;
  return MAX ((GstClockTimeDiff)given + self->offset, 0);
}

GstClockTime
gdl_timeline_place (GdlTimeline *self, GstClockTime given, GstClockTime arrival)
{
  const GstClockTime time =
      GST_CLOCK_TIME_IS_VALID (given) ? follow (self, given, arrival) : arrival;

  self->position = MAX (time, self->position + LEAST_INTERVAL);
  return self->position;
}

void
gdl_timeline_break (GdlTimeline *self)
{
  self->is_anchored = FALSE;
}
