/* What a live source sends downstream: one unbroken stream, however often it reconnects.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* A camera's timestamps as running time, across drift, bursts and reconnections. Start it as {0}.
 */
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

/* For the streaming thread alone. Times of type gint64 are monotonic, in microseconds. */
typedef struct {
  GdlSource *source; /* borrowed, as is the pad */
  GstPad *pad;
  GdlTimeline timeline;
  gint64 started_at;
  gint64 pushed_at; /* when the last frame had been taken */
  guint64 told_drops;
  gboolean needs_segment;
  gboolean is_discontinuous;
} GdlLiveOutput;

/* Sends what downstream needs to preroll without a frame. */
void gdl_live_output_start (GdlLiveOutput *self, GdlSource *source, GstPad *pad);

/* Says that there was nothing from the last frame until now. While the connection stands, it leaves
 * out the last seconds, whose frames may still be on their way. */
void gdl_live_output_push_gap (GdlLiveOutput *self);

/* Sends `dlpack-dropped` for the source's drops that downstream has not been told of. Frames and
 * gaps do so themselves. */
void gdl_live_output_push_drops (GdlLiveOutput *self);

/* The frames that follow come from another connection. */
void gdl_live_output_break (GdlLiveOutput *self);

/* Takes @frame, whose last packet came at @arrival. Returns it with its running time and its wall
 * clock time, to be pushed at @due; or NULL, and counts it, where it has waited too long. */
GstBuffer *gdl_live_output_prepare (GdlLiveOutput *self, GstBuffer *frame, gint64 arrival,
                                    gint64 *due);

GstFlowReturn gdl_live_output_push (GdlLiveOutput *self, GstBuffer *frame);
