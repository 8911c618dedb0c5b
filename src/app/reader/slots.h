/* A source's places in the batches, for decoders that give its frames out of order.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/batcher.h"

/* Thread-safe. The frame at each position, counted from 0, has the slot after the one before. */
typedef struct GdlSlots GdlSlots;

/* @batcher is borrowed, and has no clips. */
GdlSlots *gdl_slots_new (GdlBatcher *batcher);

/* The slots that were reserved and never taken are left out of their batches. */
void gdl_slots_free (GdlSlots *slots);

/* As gdl_batcher_reserve(), for the frame at @position and up to @n_frames - 1 after it. It
 * reserves for all earlier frames first, as if they were like @image too. Hold no span meanwhile.
 * FALSE without @error once the batcher has failed or stopped. */
gboolean gdl_slots_take (GdlSlots *slots, const GdlTensorInfo *image, guint64 position,
                         guint n_frames, GdlSpan *span, GError **error);

/* The frame at @position will not come. */
void gdl_slots_skip (GdlSlots *slots, guint64 position);

/* Makes all who wait in gdl_slots_take() give up. */
void gdl_slots_abort (GdlSlots *slots);
