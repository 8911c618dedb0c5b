/* Streams of key frames that take turns at the pool's decoders, of which a GPU has only hundreds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/format.h"
#include "decode/plan.h"

/* One stream's part, for one thread at a time. Start it as {0}. */
typedef struct {
  gboolean is_under_way, is_counted;

  /* The frame of the present turn. It is given afterwards, since that may take any time. */
  gboolean has_frame;
  GdlPlannedFrame frame;
  GstBuffer *buffer; /* NULL where it is lost */
  GdlFrameFormat format;
} GdlTurn;

/* Waits until few enough streams have one. */
void gdl_turn_begin (GdlTurn *turn);

/* Does nothing where none is under way. */
void gdl_turn_end (GdlTurn *turn);

/* Says whether the stream takes turns. Gives the number of those that do, or else 1. */
guint gdl_turn_count (GdlTurn *turn, gboolean takes_turns);
