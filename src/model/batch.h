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

/* Returns when the device has finished, with the outcome in each request. */
void gdl_batch_run (GdlBatchRunner *runner, GdlRequest *const *requests, guint n_requests);
