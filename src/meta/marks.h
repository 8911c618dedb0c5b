/* Marks on a buffer that say what the models upstream did with it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef enum {
  GDL_MARK_SKIPPED,  /* a model passed over the frame */
  GDL_MARK_INFERRED, /* a model ran on it, and leaves no results to show that */

  /* It may show objects that have no box: its boxes are a tracker's predictions, or there were more
   * than a frame can have. */
  GDL_MARK_INCOMPLETE,

  /* It has shown more of which classes its detector can give, so labels that were checked against
   * those are due again. */
  GDL_MARK_NEW_HEAD_INFO,
  GDL_N_MARKS,
} GdlMark;

/* Whatever adds or sets a mark needs a writable @buffer. */
void gdl_buffer_add_mark (GstBuffer *buffer, GdlMark mark);
gboolean gdl_buffer_has_mark (GstBuffer *buffer, GdlMark mark);

#define gdl_buffer_is_skipped(buffer) gdl_buffer_has_mark (buffer, GDL_MARK_SKIPPED)

/* One for each model that has looked for boxes or a class map, even if it found none. An element
 * that drops the results drops these marks with them. */
void gdl_buffer_add_detector_mark (GstBuffer *buffer);
guint gdl_buffer_count_detector_marks (GstBuffer *buffer);

/* The results that a frame lacks because their model passed over it, or over its regions. A
 * classifier's skipping says nothing about the boxes. */
typedef enum {
  GDL_MISSING_BOXES = 1 << 0,
  GDL_MISSING_CLASS_MAP = 1 << 1,
} GdlMissing;

void gdl_buffer_set_missing (GstBuffer *buffer, guint missing);
guint gdl_buffer_get_missing (GstBuffer *buffer);
