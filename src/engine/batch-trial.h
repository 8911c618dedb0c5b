/* One comparison of a model's outputs for frames in a batch with its outputs for each alone.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/batch.h"

#define GDL_MOST_COMPARED 8

typedef enum {
  GDL_TRIAL_NO_CONTENT, /* the frames gave nothing that could have disagreed */
  GDL_TRIAL_AGREES,
  GDL_TRIAL_DIFFERS,
  GDL_TRIAL_CANNOT_RUN,
} GdlTrialOutcome;

typedef struct {
  GdlBatchRunner *runner;
  GdlInstance *instance;
  guint64 turn; /* which the caller has, and keeps */
  guint rows;   /* of the batches to try; at least 2 */

  /* Frames that have run alone, each with its outputs, which the request owns. */
  GdlRequest *const *requests;
  GArray *alone[GDL_MOST_COMPARED];
  guint n_frames;
} GdlTrial;

/* Whether any two of the frames have different outputs. It does not run the model. */
gboolean gdl_trial_has_variety (const GdlTrial *trial);

/* Leaves the requests as they are. @reason is set for the last two outcomes. */
GdlTrialOutcome gdl_trial_run (const GdlTrial *trial, GError **reason);
