/* From pictures in their stored order to frames in the order shown, each with its time.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/bitstream.h"
#include "decode/container.h"

typedef struct {
  GdlCodedPicture coded;
  guint packet, last_packet; /* they differ where each field has its own */
  gboolean is_trimmed;       /* by an edit list */
  gint64 pts;                /* nanoseconds from a player's start, or AV_NOPTS_VALUE */
  GstClockTime duration;
} GdlOrderedPicture;

/* For one track. */
typedef struct GdlOrder GdlOrder;

/* The track follows one whose last frame ended at @end, or is the first with GST_CLOCK_TIME_NONE.
 */
GdlOrder *gdl_order_new (const GdlContainer *container, const GdlTrack *track, GstClockTime end);
void gdl_order_free (GdlOrder *order);

/* For a packet that has a picture or a second field. @number is its place in the file. */
void gdl_order_push (GdlOrder *order, const GdlCodedPicture *coded, const AVPacket *packet,
                     guint number);

/* No picture that is still to come is shown before those that were pushed. */
void gdl_order_drain (GdlOrder *order);

/* The next picture that is shown, where that is certain by now. */
const GdlOrderedPicture *gdl_order_peek (GdlOrder *order);

/* Removes that picture, and returns its time. Times never go back. */
GstClockTime gdl_order_pop (GdlOrder *order);
