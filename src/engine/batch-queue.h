/* The requests that wait at one engine, and how they are formed into batches.
 *
 * Nothing here is thread-safe: the engine's lock guards it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/request.h"

/* What is to be expected of a client. */
typedef enum {
  GDL_CLIENT_STALLED,   /* nothing more comes until it has results */
  GDL_CLIENT_BACKED_UP, /* nothing more comes until downstream takes the results that it has */
  GDL_CLIENT_FLOWING,
} GdlClientState;

#define GDL_AUTOMATIC_WAIT (-1)

/* Starts as zeros, apart from @limit. */
typedef struct {
  guint limit;  /* of a batch, besides that of each request */
  GQueue turns; /* the subqueues with waiting requests, in the order that they are served */
  guint n_waiting, n_flowing;
  guint capacity; /* the frames that its subqueues can have in flight */
  guint last_batch_size;
  gint64 last_arrival; /* monotonic microseconds */
} GdlBatchQueue;

/* One client's requests. Starts as zeros, apart from the first two. */
struct GdlSubqueue {
  GdlBatchQueue *queue;
  gint64 max_wait; /* microseconds, or GDL_AUTOMATIC_WAIT */
  GList turn;
  GQueue requests;
  GdlClientState state;
  guint capacity;
};

/* Takes a reference of its own. */
void gdl_subqueue_add (GdlSubqueue *subqueue, GdlRequest *request);

/* @request is waiting. Its subqueue's reference passes to the caller. */
void gdl_subqueue_remove (GdlRequest *request);

void gdl_subqueue_set_state (GdlSubqueue *subqueue, GdlClientState state);

/* For batches to wait for no more frames than can come. */
void gdl_subqueue_set_capacity (GdlSubqueue *subqueue, guint capacity);

/* The request that the next batch begins with, or NULL. */
GdlRequest *gdl_batch_queue_peek (const GdlBatchQueue *queue);

/* When a batch should start on an instance, in monotonic microseconds; G_MAXINT64 for not yet. */
gint64 gdl_batch_queue_find_start_time (const GdlBatchQueue *queue, gboolean instance_is_busy,
                                        gboolean any_is_busy);

/* Moves at least one request, with its reference, into the empty @batch. */
void gdl_batch_queue_take_batch (GdlBatchQueue *queue, GPtrArray *batch);
