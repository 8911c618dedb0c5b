/* A camera's timestamps as the pipeline's running time, across drift, bursts and reconnections.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Start it as {0}. */
typedef struct {
  gboolean is_anchored;
  GstClockTime last_given;
  GstClockTimeDiff offset;
  GstClockTime position; /* nothing is placed before it */
  GstClockTime window_start;
  GstClockTimeDiff least_delay; /* in the window */
} GdlTimeline;

/* The running time of a frame that has the timestamp @given (or none), and that arrived at the
 * running time @arrival. Frames come in display order; results always increase. */
GstClockTime gdl_timeline_place (GdlTimeline *self, GstClockTime given, GstClockTime arrival);

/* The timestamps that follow have nothing to do with those before. */
void gdl_timeline_break (GdlTimeline *self);
