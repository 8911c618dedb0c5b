/* What all sources of a reader share. It is constant while any of them is open.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/preprocess.h"
#include "reader/batcher.h"

typedef struct {
  GdlDevice *device;
  GdlZeroCopy zero_copy;
  GdlRecipe recipe;
  GdlRect roi;
  gchar *colorimetry;
  guint every;
  gdouble max_fps;
  gboolean keyframes_only;
  gboolean skips_broken;

  GdlLedger *ledger; /* also takes the sources' warnings */
  GdlTransfer *transfer;
  GdlBatcher *batcher;
} GdlReading;
