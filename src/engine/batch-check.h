/* Which sizes of batch a model has been shown to get right, and running frames within that.
 *
 * One is shared by all instances of one model. All functions are thread-safe.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/batch.h"

typedef struct GdlBatchCheck GdlBatchCheck;

/* With @has_reference, the model is also compared with another that runs single frames. */
GdlBatchCheck *gdl_batch_check_new (gboolean has_reference);
void gdl_batch_check_free (GdlBatchCheck *check);

/* The most frames that are worth taking as one batch for now. */
guint gdl_batch_check_get_limit (GdlBatchCheck *check);

/* For a size that an earlier process has proven. */
void gdl_batch_check_trust (GdlBatchCheck *check, guint rows);
guint gdl_batch_check_get_proven_rows (GdlBatchCheck *check);

/* Why frames run singly for good, as words that follow "because"; otherwise NULL. */
const gchar *gdl_batch_check_get_failure (GdlBatchCheck *check);

/* As gdl_batch_run(). Where the batch's size is unproven, the frames run singly and may be compared
 * with a batch. Ends @turn. */
void gdl_batch_check_run (GdlBatchCheck *check, GdlBatchRunner *runner, guint64 turn,
                          GdlRequest *const *requests, guint n_requests);

/* batch-trial.c: one comparison of a model's outputs for frames in a batch with those for each
 * alone. */

#define GDL_MOST_COMPARED 8

typedef enum {
  GDL_TRIAL_NO_CONTENT, /* the frames gave nothing that could have disagreed */
  GDL_TRIAL_AGREES,
  GDL_TRIAL_DIFFERS,
  GDL_TRIAL_CANNOT_RUN,
} GdlTrialOutcome;

typedef struct {
  GdlBatchRunner *runner;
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
