/* A Kalman filter for a box. No noise couples two coordinates, so the filter of eight states falls
 * apart into four filters of two, which need no matrices.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "track/motion.h"

/* Standard deviations, as shares of the box's side. */
#define VALUE_NOISE (1.0 / 20)
#define RATE_NOISE (1.0 / 160)
#define FIRST_VALUE_NOISE (2 * VALUE_NOISE)
#define FIRST_RATE_NOISE (10 * RATE_NOISE)

#define LEAST_SIDE 1.0

static gdouble
square (gdouble number)
{
  return number * number;
}

static gdouble
side_of (const GdlMotion *motion, guint axis)
{
  return MAX (motion->size[axis].value, LEAST_SIDE);
}

static GdlCoordinate
first_seen (gdouble value, gdouble side)
{
  return (GdlCoordinate){.value = value,
                         .value_variance = square (FIRST_VALUE_NOISE * side),
                         .rate_variance = square (FIRST_RATE_NOISE * side)};
}

void
gdl_motion_init (GdlMotion *motion, GdlBox box)
{
  const gdouble starts[] = {box.left, box.top}, ends[] = {box.right, box.bottom};

  for (guint axis = 0; axis < 2; axis++) {
    const gdouble side = MAX (ends[axis] - starts[axis], LEAST_SIDE);

    motion->centre[axis] = first_seen ((starts[axis] + ends[axis]) / 2, side);
    motion->size[axis] = first_seen (side, side);
  }
}

static void
predict (GdlCoordinate *self, gdouble steps, gdouble side)
{
  self->value += steps * self->rate;
  self->value_variance +=
      steps * (2 * self->covariance + steps * self->rate_variance + square (VALUE_NOISE * side));
  self->covariance += steps * self->rate_variance;
  self->rate_variance += steps * square (RATE_NOISE * side);
}

void
gdl_motion_predict (GdlMotion *motion, gdouble steps)
{
  for (guint axis = 0; axis < 2; axis++) {
    const gdouble side = side_of (motion, axis);

    predict (&motion->centre[axis], steps, side);
    predict (&motion->size[axis], steps, side);
  }
}

static void
correct (GdlCoordinate *self, gdouble seen, gdouble side)
{
  const gdouble variance = self->value_variance + square (VALUE_NOISE * side);
  const gdouble value_gain = self->value_variance / variance;
  const gdouble rate_gain = self->covariance / variance;
  const gdouble surprise = seen - self->value;

  self->value += value_gain * surprise;
  self->rate += rate_gain * surprise;
  self->rate_variance -= rate_gain * self->covariance;
  self->covariance *= 1 - value_gain;
  self->value_variance *= 1 - value_gain;
}

void
gdl_motion_correct (GdlMotion *motion, GdlBox seen)
{
  const gdouble starts[] = {seen.left, seen.top}, ends[] = {seen.right, seen.bottom};

  for (guint axis = 0; axis < 2; axis++) {
    const gdouble side = side_of (motion, axis);

    correct (&motion->centre[axis], (starts[axis] + ends[axis]) / 2, side);
    correct (&motion->size[axis], ends[axis] - starts[axis], side);
  }
}

static void
scale (GdlCoordinate *self, gdouble factor)
{
  self->value *= factor;
  self->rate *= factor;
  self->value_variance *= square (factor);
  self->covariance *= square (factor);
  self->rate_variance *= square (factor);
}

void
gdl_motion_scale (GdlMotion *motion, gdouble across, gdouble down)
{
  for (guint axis = 0; axis < 2; axis++) {
    scale (&motion->centre[axis], axis == 0 ? across : down);
    scale (&motion->size[axis], axis == 0 ? across : down);
  }
}

GdlBox
gdl_motion_get_box (const GdlMotion *motion)
{
  const gdouble x = motion->centre[0].value, half_width = side_of (motion, 0) / 2;
  const gdouble y = motion->centre[1].value, half_height = side_of (motion, 1) / 2;

  return (GdlBox){(gfloat)(x - half_width), (gfloat)(y - half_height), (gfloat)(x + half_width),
                  (gfloat)(y + half_height)};
}
