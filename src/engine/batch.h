/* Running one batch from pictures to results.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/request.h"

typedef struct {
  GdlRequest *const *requests;
  guint n_requests;
  guint64 turn; /* as in gdl_instance_wait_for_turn() */
  gboolean keeps_turn;

  /* With padding, where the model takes any number: exactly so many, or at most. 0 states nothing.
   */
  guint rows, most_rows;
  gboolean repeats; /* the padding is the pictures again, and not zeros */
} GdlBatch;

/* One engine thread's scratch space. Others read only the instance and what is kept. */
typedef struct {
  GdlInstance *instance;
  GdlDevice *device;
  GdlStream stream;
  GdlPreprocessor *preprocessor;
  GdlPostprocessor *postprocessor;
  gint64 last_wait, last_wait_ended; /* microseconds */

  /* The batch at hand. */
  const GdlBatch *batch;
  GdlRequest *const *requests;
  guint n_requests;
  gboolean is_tried; /* only its raw outputs are wanted */
  guint rows;        /* with padding */
  gboolean transient;
  GdlTensorInfo pictures_info; /* kept until the next batch */
  gboolean has_replayed;       /* a CUDA graph; kept too */
  GstMemory *pictures;
  GArray *outputs;
  GPtrArray *in_use; /* further memories that the queued work reads */
} GdlBatchRunner;

GdlBatchRunner *gdl_batch_runner_new (GdlInstance *instance);
void gdl_batch_runner_free (GdlBatchRunner *runner);

/* Whether @other can run in the batch that @first began. */
gboolean gdl_batch_accepts (const GdlRequest *first, const GdlRequest *other);

/* Whether @request can run in a CUDA graph of @instance's model. */
gboolean gdl_batch_is_transient (const GdlInstance *instance, const GdlRequest *request);

/* The rows of every run of @request's model, where it has only one shape; otherwise 0. */
guint gdl_batch_get_only_rows (GdlBatchRunner *runner, const GdlRequest *request);

/* Returns when the device has finished, with the outcome in each request. */
void gdl_batch_run (GdlBatchRunner *runner, const GdlBatch *batch);

/* Gives the raw outputs of all rows instead, of GdlNamedTensor, and decodes nothing. */
GArray *gdl_batch_try (GdlBatchRunner *runner, const GdlBatch *batch, GError **error);
