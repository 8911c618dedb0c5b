/* How many output surfaces a hardware decoder needs, so that it never has to copy a frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/nvdec.h"
#include "tensor/cuda-frame.h"

/* What the stock decoders add to downstream's minimum: one for the frame being pushed, and one that
 * they never export, so that they can always decode and copy. */
#define GDL_DECODER_SURFACES 2

/* A decoder fails on a larger minimum. */
#define GDL_MOST_HELD (GDL_MAX_SURFACES - GDL_DECODER_SURFACES)

/* The most frames that everything downstream of @pad may hold at once, limited to what a decoder
 * can provide. @query is an allocation query that downstream has seen, answered or not. */
guint gdl_surfaces_count_held (GstPad *pad, GstQuery *query);

/* Empties the allocation @query of its pools. Returns the largest minimum that they had. */
guint gdl_surfaces_remove_pools (GstQuery *query);
