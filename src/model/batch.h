/* Running one batch from pictures to results.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "model/request.h"

/* One engine thread's scratch space. */
typedef struct GdlBatchRunner GdlBatchRunner;

GdlBatchRunner *gdl_batch_runner_new (GdlLane *lane);
void gdl_batch_runner_free (GdlBatchRunner *runner);

/* Whether @other can run in the batch that @first began. */
gboolean gdl_batch_accepts (const GdlRequest *first, const GdlRequest *other);

/* Returns when the device has finished, with the outcome in each request. @turn is as in
 * gdl_lane_wait_for_turn(). */
void gdl_batch_run (GdlBatchRunner *runner, guint64 turn, GdlRequest *const *requests,
                    guint n_requests);

/* The latest batch's input where its run was transient, or else NULL. */
const GdlTensorInfo *gdl_batch_get_transient_input (const GdlBatchRunner *runner);
