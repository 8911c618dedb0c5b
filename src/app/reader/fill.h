/* Decoding a plan's frames straight into their rows of the batches.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/context.h"
#include "decode/decoder.h"

typedef struct {
  const GdlReaderContext *context;
  GdlDecoding *decoding;
  guint source;     /* its place in the reader's list */
  guint n_decoders; /* the most to use at once; only 1 with clips */
  guint64 seed;     /* for its rows' crops and flips */

  /* Optional. For each wanted frame the rows that it goes to, as a GArray of guint. */
  const GPtrArray *rows;

  gint is_cancelled; /* atomic */
  _Atomic guint64 n_taken;
} GdlFill;

/* A clip that is short at the end is padded. FALSE with no @error where it was cancelled, or where
 * the batcher takes nothing more. */
gboolean gdl_fill_run (GdlFill *fill, GdlPlan *plan, GError **error);

/* For a source that has the device's decoders, or its cores, with @n_sources - 1 others. */
void gdl_fill_share_device (GdlFill *fill, GdlIndex *index, guint n_sources);
