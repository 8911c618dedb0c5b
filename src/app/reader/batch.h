/* The inside of GstDLPackBatch. Its public functions are in <gst/dlpack/dlpack-reader.h>.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#define GDL_MAX_FRAMES_IN_BATCH 65536

/* Where a frame came from. */
typedef struct {
  guint source;
  gboolean is_filled;  /* not so for a frame that was lost after its slot was reserved */
  gboolean is_padding; /* it repeats the frame before, to fill a clip */
  guint64 number;
  GstClockTime pts;
} GdlFrameOrigin;

/* A slot is the place of one frame. Slots are counted through all rows. */
struct _GstDLPackBatch {
  GstMemory *memory;
  guint slots_per_row;
  GdlFrameOrigin *origins; /* one for each slot */
};

/* Takes @memory. */
GstDLPackBatch *gdl_batch_new (GstMemory *memory, guint slots_per_row);

/* Takes @batch, which has no clips and is not shared yet. Gives it without the rows that were never
 * filled, which takes a copy where they lie between others. NULL where none was, and with @error.
 */
GstDLPackBatch *gdl_batch_close_gaps (GstDLPackBatch *batch, GError **error);

gpointer gdl_batch_get_slot (GstDLPackBatch *batch, guint slot);
