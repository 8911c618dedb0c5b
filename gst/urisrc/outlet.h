/* What a live source sends downstream: one unbroken stream, however often it reconnects.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"
#include "urisrc/timeline.h"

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
} GdlOutlet;

/* Sends what downstream needs to preroll without a frame. */
void gdl_outlet_start (GdlOutlet *self, GdlSource *source, GstPad *pad);

/* Says that there was nothing from the last frame until now. */
void gdl_outlet_push_gap (GdlOutlet *self);

/* Sends `dlpack-dropped` for the source's drops that downstream has not been told of. Frames and
 * gaps do so themselves. */
void gdl_outlet_push_drops (GdlOutlet *self);

/* The frames that follow come from another connection. */
void gdl_outlet_break (GdlOutlet *self);

/* Takes @frame, whose last packet came at @arrival. Returns it with its running time and its wall
 * clock time, to be pushed at @due; or NULL, and counts it, where it has waited too long. */
GstBuffer *gdl_outlet_prepare (GdlOutlet *self, GstBuffer *frame, gint64 arrival, gint64 *due);

GstFlowReturn gdl_outlet_push (GdlOutlet *self, GstBuffer *frame);
