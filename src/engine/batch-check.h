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

/* As gdl_batch_run(), on @runner's @instance. Where the batch's size is unproven, the frames run
 * singly and may be compared with a batch. Ends @turn. */
void gdl_batch_check_run (GdlBatchCheck *check, GdlBatchRunner *runner, GdlInstance *instance,
                          guint64 turn, GdlRequest *const *requests, guint n_requests);
