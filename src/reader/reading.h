/* What all sources of a reader share. It is constant while any of them is open.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/plan.h"
#include "reader/batcher.h"
#include "reader/transform.h"

typedef struct {
  GdlDevice *device;
  GdlZeroCopy zero_copy;
  GdlTransform transform;
  GdlSelection selection;
  gint video_track;
  guint clip;      /* 0 for none */
  guint n_samples; /* 0 for all frames */
  gboolean shuffles;
  guint64 seed;
  gboolean skips_broken;

  GdlLedger *ledger; /* also takes the sources' warnings */
  GdlTransfer *transfer;
  GdlBatcher *batcher;
} GdlReading;

/* Settles the transform and the device, and makes the ledger and the transfer. @name is for
 * messages, which go to @warn. */
gboolean gdl_reading_open (GdlReading *reading, const GdlSettings *settings, const gchar *name,
                           GdlWarnFunc warn, gpointer user_data, GError **error);
void gdl_reading_clear (GdlReading *reading);
