/* The batches between the sources, which fill them side by side, and the consumer.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/batch.h"
#include "tensor/pool.h"

/* Thread-safe. */
typedef struct GdlBatcher GdlBatcher;

/* Slots that one source has to fill: @next up to @end. */
typedef struct {
  GstDLPackBatch *batch;
  guint next, end;
  guint length; /* the slots that committing it accounts for */
} GdlSpan;

/* Takes @pool. A @clip of 0 is no clips. At most @depth batches are being filled or are waiting. */
GdlBatcher *gdl_batcher_new (GdlPool *pool, guint rows, guint clip, guint depth);

/* For a single batch, which is all reserved at once. @pool is borrowed until the batcher stops. */
GdlBatcher *gdl_batcher_new_for_one (GdlPool *pool, guint rows);
void gdl_batcher_unref (GdlBatcher *batcher);

/* Waits for room for pictures like @image, and gives one clip, or else from 1 to @n_frames slots.
 * FALSE once the batcher has failed or stopped.
 *
 * @is_aborted is NULL except for a decoder that is far ahead of the others of its source. That may
 * go beyond the depth, up to a limit on memory, for as long as the batches before are not complete.
 * FALSE too once @is_aborted, which is atomic, has been set and gdl_batcher_wake() called. */
gboolean gdl_batcher_reserve (GdlBatcher *batcher, const GdlTensorInfo *image, guint n_frames,
                              const gint *is_aborted, GdlSpan *span);
void gdl_batcher_wake (GdlBatcher *batcher);

/* The work that fills @span is queued, and the batch's memory knows of it. Clears @span. */
void gdl_batcher_commit (GdlBatcher *batcher, GdlSpan *span);

/* Nothing more will be reserved, so the last batch goes as it is. */
void gdl_batcher_finish (GdlBatcher *batcher);

/* A span cannot be filled. The consumer gets the complete batches before it, and then @error. */
void gdl_batcher_fail (GdlBatcher *batcher, const GError *error);

/* Wakes all who wait, and frees the batches that nobody else holds. */
void gdl_batcher_stop (GdlBatcher *batcher);

/* NULL after @timeout, or with @ended set where no batch will come any more. */
GstDLPackBatch *gdl_batcher_pop (GdlBatcher *batcher, GstClockTime timeout, gboolean *ended,
                                 GError **error);

/* Sets `frames` and `batches`, as far as they were popped. */
void gdl_batcher_describe (GdlBatcher *batcher, GstStructure *stats);
