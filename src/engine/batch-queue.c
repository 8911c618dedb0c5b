/* The requests that wait at one engine, and how they are formed into batches.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/batch-queue.h"

#include "engine/batch.h"

/* Frames of files wait for a fuller batch while more keep coming, up to these many microseconds. */
#define LONGEST_GAP 2000
#define LONGEST_WAIT 100000

/* Of the frames in flight, some must be in the decoders and some in the model, or the two would
 * take turns. */
#define BATCHES_IN_FLIGHT 3

static GdlRequest *
peek_request (const GList *turn)
{
  return g_queue_peek_head (&((GdlSubqueue *)turn->data)->requests);
}

void
gdl_subqueue_add (GdlSubqueue *subqueue, GdlRequest *request)
{
  GdlBatchQueue *queue = subqueue->queue;

  request->subqueue = subqueue;
  subqueue->turn.data = subqueue;
  if (subqueue->requests.length == 0)
    g_queue_push_tail_link (&queue->turns, &subqueue->turn);
  g_queue_push_tail_link (&subqueue->requests, &gdl_request_ref (request)->link);
  queue->n_waiting++;
  queue->last_arrival = MAX (queue->last_arrival, request->submitted);
}

void
gdl_subqueue_remove (GdlRequest *request)
{
  GdlSubqueue *subqueue = g_steal_pointer (&request->subqueue);

  g_queue_unlink (&subqueue->requests, &request->link);
  subqueue->queue->n_waiting--;
  if (subqueue->requests.length == 0)
    g_queue_unlink (&subqueue->queue->turns, &subqueue->turn);
}

void
gdl_subqueue_set_state (GdlSubqueue *subqueue, GdlClientState state)
{
  subqueue->queue->n_flowing +=
      (state == GDL_CLIENT_FLOWING) - (subqueue->state == GDL_CLIENT_FLOWING);
  subqueue->state = state;
}

void
gdl_subqueue_set_capacity (GdlSubqueue *subqueue, guint capacity)
{
  subqueue->queue->capacity += capacity - subqueue->capacity;
  subqueue->capacity = capacity;
}

GdlRequest *
gdl_batch_queue_peek (const GdlBatchQueue *queue)
{
  return queue->turns.head ? peek_request (queue->turns.head) : NULL;
}

/* A program that waits for each frame's result before it sends the next never waits here. */
static gint64
find_automatic_start (const GdlBatchQueue *queue, const GdlRequest *request, gboolean any_is_busy)
{
  if (request->is_live)
    return 0;
  if (any_is_busy)
    return request->submitted + LONGEST_WAIT;
  if (MAX (queue->n_waiting, queue->last_batch_size) == 1 ||
      queue->n_waiting * BATCHES_IN_FLIGHT >= queue->capacity)
    return 0;
  return MIN (queue->last_arrival + LONGEST_GAP, request->submitted + LONGEST_WAIT);
}

gint64
gdl_batch_queue_find_start_time (const GdlBatchQueue *queue, gboolean instance_is_busy,
                                 gboolean any_is_busy)
{
  gint64 start = G_MAXINT64;

  if (queue->n_waiting == 0)
    return G_MAXINT64;
  if (queue->n_waiting >= MIN (gdl_batch_queue_peek (queue)->max_batch, queue->limit))
    return 0;
  /* A part of a batch would only wait behind the running one. Here it can still grow. */
  if (instance_is_busy)
    return G_MAXINT64;
  for (GList *turn = queue->turns.head; turn; turn = turn->next) {
    const GdlSubqueue *subqueue = turn->data;
    const GdlRequest *request = peek_request (turn);

    /* A subqueue that is only backed up gains nothing from a small batch now. */
    if (queue->n_flowing == 0 && subqueue->state == GDL_CLIENT_STALLED)
      return 0;
    start = MIN (start, subqueue->max_wait == GDL_AUTOMATIC_WAIT
                            ? find_automatic_start (queue, request, any_is_busy)
                            : request->submitted + subqueue->max_wait);
  }
  return start;
}

/* One frame from each subqueue in turn, so that no stream starves another and a frame's crops are
 * neighbours. Subqueues that do not fit this batch stay at the front, and begin the next. */
void
gdl_batch_queue_take_batch (GdlBatchQueue *queue, GPtrArray *batch)
{
  GList *turn = queue->turns.head, *last_passed = NULL;
  guint limit = queue->limit;

  while (turn && batch->len < limit) {
    GdlSubqueue *subqueue = turn->data;
    GdlRequest *request = peek_request (turn);

    if (batch->len == 0 ||
        (batch->len < request->max_batch && gdl_batch_accepts (batch->pdata[0], request))) {
      g_ptr_array_add (batch, request);
      limit = MIN (limit, request->max_batch);
      request->holds_up_source = subqueue->state == GDL_CLIENT_STALLED;
      gdl_subqueue_remove (request);
      if (subqueue->requests.length > 0 && !peek_request (turn)->continues_frame) {
        g_queue_unlink (&queue->turns, turn);
        g_queue_push_tail_link (&queue->turns, turn);
      }
    } else {
      last_passed = turn;
    }
    turn = last_passed ? last_passed->next : queue->turns.head;
  }
  queue->last_batch_size = batch->len;
}
