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
} GdlReorderEntry;

/* For one track. */
typedef struct GdlReorderQueue GdlReorderQueue;

/* The track follows one whose last frame ended at @end, or is the first with GST_CLOCK_TIME_NONE.
 */
GdlReorderQueue *gdl_reorder_new (const GdlContainer *container, const GdlTrack *track,
                                  GstClockTime end);
void gdl_reorder_free (GdlReorderQueue *reorder);

/* For a packet that has a picture or a second field. @number is its place in the file. */
void gdl_reorder_push (GdlReorderQueue *reorder, const GdlCodedPicture *coded,
                       const AVPacket *packet, guint number);

/* No picture that is still to come is shown before those that were pushed. */
void gdl_reorder_drain (GdlReorderQueue *reorder);

/* The next picture that is shown, where that is certain by now. */
const GdlReorderEntry *gdl_reorder_peek (GdlReorderQueue *reorder);

/* Removes that picture, and returns its time. Times never go back. */
GstClockTime gdl_reorder_pop (GdlReorderQueue *reorder);
