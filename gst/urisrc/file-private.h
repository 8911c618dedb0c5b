/* What file.c and file-seek.c share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/decoder.h"
#include "urisrc/file.h"
#include "urisrc/output.h"

struct _GdlFileSrc {
  GstElement parent;

  /* Constant once it is built. */
  GdlSource *source;
  GdlInput *input;
  GstPad *pad;

  atomic_bool must_pause, cannot_seek;
  _Atomic GstClockTime position;
  GMutex seek_lock; /* held for each seek */

  /* Under the pad's stream lock. */
  GdlIndex *index;
  GdlDecoding decoding;
  GdlOutput output;
  GstSegment segment;
  guint32 seqnum;
  GstSeekFlags seek_flags;
  gboolean has_sought, has_started, needs_segment, has_told_damage;
  GstFlowReturn flow;
  GdlPlan *plan;
  guint n_engines; /* that it may spread over; 0 for none */
  guint64 n_given, n_seen_before;
};

/* The pad's task. */
void gdl_file_src_play (gpointer self);

/* With the number of the last seek. Takes @event. */
void gdl_file_src_push_event (GdlFileSrc *self, GstEvent *event);

gboolean gdl_file_src_seek (GdlFileSrc *self, GstEvent *event);

/* Moves the segment's start back to a frame, but not to one before @earliest. */
void gdl_file_src_snap_to_frame (GdlFileSrc *self, GstClockTime earliest);
