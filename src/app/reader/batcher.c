/* The batches between the sources and the consumer. They leave in the order of their making, so a
 * source's frames stay in order.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/batcher.h"

/* A consumer can queue GPU work faster than it runs. Each batch that it has dropped with work still
 * queued costs the pool another block, so reading pauses at this many. */
#define MOST_RETIRING 8

/* Eight decoders with a key frame every 250 need up to 2,000 frames between the first and the last.
 */
#define MOST_FRAMES_AHEAD 2048
#define MOST_BYTES_AHEAD (G_GUINT64_CONSTANT (1280) << 20)

typedef struct {
  GstDLPackBatch *batch;
  GdlTensorInfo image;
  guint n_reserved; /* slots */
  guint n_open;     /* those of them that are not committed yet */
  gboolean sealed;
} PendingBatch;

struct GdlBatcher {
  guint rows, clip, depth;
  gboolean is_for_one;

  GMutex lock; /* guards what follows; never held while a tensor is released */
  GCond has_room, has_batch;
  GdlPool *pool;
  GQueue queue; /* the oldest first; all but the last are sealed */
  guint n_retiring;
  gboolean allocating, finished, stopped;
  GError *error;
  guint64 n_frames, n_batches;
};

GdlBatcher *
gdl_batcher_new (GdlPool *pool, guint rows, guint clip, guint depth)
{
  GdlBatcher *batcher = g_atomic_rc_box_new0 (GdlBatcher);

  batcher->rows = rows;
  batcher->clip = clip;
  batcher->depth = depth;
  batcher->pool = pool;
  g_mutex_init (&batcher->lock);
  g_cond_init (&batcher->has_room);
  g_cond_init (&batcher->has_batch);
  return batcher;
}

GdlBatcher *
gdl_batcher_new_for_one (GdlPool *pool, guint rows)
{
  GdlBatcher *batcher = gdl_batcher_new (pool, rows, 0, 1);

  batcher->is_for_one = TRUE;
  return batcher;
}

static void
batcher_clear (gpointer data)
{
  GdlBatcher *batcher = data;

  gdl_batcher_stop (batcher);
  g_clear_error (&batcher->error);
  g_cond_clear (&batcher->has_batch);
  g_cond_clear (&batcher->has_room);
  g_mutex_clear (&batcher->lock);
}

void
gdl_batcher_unref (GdlBatcher *batcher)
{
  g_atomic_rc_box_release_full (batcher, batcher_clear);
}

static gboolean
is_complete (const PendingBatch *pending)
{
  return pending && pending->sealed && pending->n_open == 0;
}

/* This and the next two are called with the lock. */
static void
seal_last (GdlBatcher *batcher)
{
  PendingBatch *last = g_queue_peek_tail (&batcher->queue);

  if (last)
    last->sealed = TRUE;
  g_cond_broadcast (&batcher->has_batch);
}

static void
set_error (GdlBatcher *batcher, const GError *error)
{
  if (!batcher->error)
    batcher->error = g_error_copy (error);
  g_cond_broadcast (&batcher->has_room);
  g_cond_broadcast (&batcher->has_batch);
}

/* It drops the lock meanwhile, because an allocation can wait for the GPU. */
static void
add_pending (GdlBatcher *batcher, const GdlTensorInfo *image)
{
  GdlTensorInfo whole = {.dtype = image->dtype, .ndim = 1, .shape = {batcher->rows}};
  g_autoptr (GError) error = NULL;
  GstMemory *memory;
  PendingBatch *pending;

  if (batcher->clip)
    whole.shape[whole.ndim++] = batcher->clip;
  for (gint i = 1; i < image->ndim; i++)
    whole.shape[whole.ndim++] = image->shape[i];

  batcher->allocating = TRUE;
  g_mutex_unlock (&batcher->lock);
  memory = gdl_pool_acquire (batcher->pool, whole.dtype, whole.ndim, whole.shape, &error);
  g_mutex_lock (&batcher->lock);
  batcher->allocating = FALSE;
  g_cond_broadcast (&batcher->has_room);

  if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NO_MEMORY)) {
    g_autofree gchar *text = gdl_tensor_info_to_string (&whole);

    g_clear_error (&error);
    gdl_fail (&error, GST_DLPACK_ERROR_NO_MEMORY,
              "There is no memory for another batch of %s. Lower batch, clip, prefetch or the "
              "size, or hold fewer batches.",
              text);
  }
  if (!memory) {
    set_error (batcher, error);
    return;
  }
  pending = g_new (PendingBatch, 1);
  *pending =
      (PendingBatch){.batch = gdl_batch_new (memory, MAX (batcher->clip, 1)), .image = *image};
  g_queue_push_tail (&batcher->queue, pending);
}

/* This and the next are called with the lock. */
static gboolean
may_go_ahead (GdlBatcher *batcher)
{
  const PendingBatch *last = g_queue_peek_tail (&batcher->queue);
  const guint64 n_pending = batcher->queue.length + 1;

  return !is_complete (g_queue_peek_nth (&batcher->queue, batcher->depth - 1)) &&
         n_pending * batcher->rows <= MOST_FRAMES_AHEAD &&
         n_pending * last->batch->memory->size <= MOST_BYTES_AHEAD;
}

/* NULL once the batcher has failed or stopped. */
static PendingBatch *
wait_for_room (GdlBatcher *batcher, const GdlTensorInfo *image, const gint *is_aborted)
{
  while (!batcher->stopped && !batcher->error && !(is_aborted && g_atomic_int_get (is_aborted))) {
    PendingBatch *last = g_queue_peek_tail (&batcher->queue);

    if (last && !last->sealed) {
      if (memcmp (last->image.shape, image->shape, sizeof image->shape) == 0)
        return last;
      seal_last (batcher);
    }
    if (batcher->allocating || batcher->n_retiring >= MOST_RETIRING ||
        (batcher->queue.length >= batcher->depth && !(is_aborted && may_go_ahead (batcher))))
      g_cond_wait (&batcher->has_room, &batcher->lock);
    else
      add_pending (batcher, image);
  }
  return NULL;
}

gboolean
gdl_batcher_reserve (GdlBatcher *batcher, const GdlTensorInfo *image, guint n_frames,
                     const gint *is_aborted, GdlSpan *span)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);
  const guint n_slots = batcher->rows * MAX (batcher->clip, 1);
  const guint wanted = batcher->is_for_one ? n_slots : batcher->clip ? batcher->clip : n_frames;
  PendingBatch *pending = wait_for_room (batcher, image, is_aborted);

  if (!pending)
    return FALSE;
  span->batch = gst_dlpack_batch_ref (pending->batch);
  span->next = pending->n_reserved;
  span->end = MIN (span->next + wanted, n_slots);
  span->length = span->end - span->next;
  pending->n_reserved = span->end;
  pending->n_open += span->length;
  pending->sealed = span->end == n_slots;
  return TRUE;
}

void
gdl_batcher_wake (GdlBatcher *batcher)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  g_cond_broadcast (&batcher->has_room);
}

void
gdl_batcher_commit (GdlBatcher *batcher, GdlSpan *span)
{
  g_autoptr (GstDLPackBatch) batch = g_steal_pointer (&span->batch);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  for (GList *link = batcher->queue.head; link; link = link->next) {
    PendingBatch *pending = link->data;

    if (pending->batch != batch)
      continue;
    pending->n_open -= span->length;
    if (is_complete (pending) && !link->prev)
      g_cond_broadcast (&batcher->has_batch);
    break;
  }
}

void
gdl_batcher_finish (GdlBatcher *batcher)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  batcher->finished = TRUE;
  seal_last (batcher);
}

void
gdl_batcher_fail (GdlBatcher *batcher, const GError *error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  set_error (batcher, error);
}

static void
pending_free (gpointer data)
{
  PendingBatch *pending = data;

  gst_dlpack_batch_unref (pending->batch);
  g_free (pending);
}

void
gdl_batcher_stop (GdlBatcher *batcher)
{
  g_autoptr (GdlPool) pool = NULL;
  GQueue queue;

  g_mutex_lock (&batcher->lock);
  batcher->stopped = TRUE;
  g_cond_broadcast (&batcher->has_room);
  g_cond_broadcast (&batcher->has_batch);
  while (batcher->allocating)
    g_cond_wait (&batcher->has_room, &batcher->lock);
  pool = batcher->is_for_one ? NULL : g_steal_pointer (&batcher->pool);
  queue = batcher->queue;
  g_queue_init (&batcher->queue);
  g_mutex_unlock (&batcher->lock);
  g_queue_clear_full (&queue, pending_free);
}

static void
on_dropped (gpointer data, GstMiniObject *lent)
{
  GdlBatcher *batcher = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  batcher->n_retiring++;
}

static void
on_retired (gpointer data, GstMiniObject *whole)
{
  GdlBatcher *batcher = data;

  g_mutex_lock (&batcher->lock);
  if (batcher->n_retiring-- == MOST_RETIRING)
    g_cond_broadcast (&batcher->has_room);
  g_mutex_unlock (&batcher->lock);
  gdl_batcher_unref (batcher);
}

/* The consumer gets a slice, even of a full batch: the slice goes when the consumer drops it, and
 * the whole only when the consumer's work has finished too. Takes @pending. */
static GstDLPackBatch *
publish (GdlBatcher *batcher, PendingBatch *pending)
{
  GstDLPackBatch *batch = pending->batch;
  g_autoptr (GstMemory) whole = batch->memory;

  batch->memory = gdl_memory_slice (whole, 0, pending->n_reserved / batch->slots_per_row);
  gst_mini_object_weak_ref (GST_MINI_OBJECT_CAST (batch->memory), on_dropped, batcher);
  gst_mini_object_weak_ref (GST_MINI_OBJECT_CAST (whole), on_retired,
                            g_atomic_rc_box_acquire (batcher));
  batcher->n_batches++;
  for (guint slot = 0; slot < pending->n_reserved; slot++)
    batcher->n_frames += batch->origins[slot].is_filled && !batch->origins[slot].is_padding;
  g_free (pending);
  return batch;
}

static GstDLPackBatch *
pop_until (GdlBatcher *batcher, gint64 deadline, gboolean *ended, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  *ended = FALSE;
  while (batcher->stopped || !is_complete (g_queue_peek_head (&batcher->queue))) {
    *ended = batcher->stopped || batcher->error || batcher->finished;
    if (batcher->error && !batcher->stopped)
      g_propagate_error (error, g_error_copy (batcher->error));
    if (*ended || !g_cond_wait_until (&batcher->has_batch, &batcher->lock, deadline))
      return NULL;
  }
  g_cond_broadcast (&batcher->has_room);
  /* Another consumer may be waiting for the next. */
  g_cond_broadcast (&batcher->has_batch);
  return publish (batcher, g_queue_pop_head (&batcher->queue));
}

GstDLPackBatch *
gdl_batcher_pop (GdlBatcher *batcher, GstClockTime timeout, gboolean *ended, GError **error)
{
  const gint64 deadline = g_get_monotonic_time () + (gint64)GST_TIME_AS_USECONDS (timeout);

  for (GstDLPackBatch *batch; (batch = pop_until (batcher, deadline, ended, error));) {
    g_autoptr (GError) failure = NULL;

    if (batcher->clip || (batch = gdl_batch_close_gaps (batch, &failure)))
      return batch;
    if (failure) {
      *ended = TRUE;
      g_propagate_error (error, g_steal_pointer (&failure));
      break;
    }
  }
  return NULL;
}

void
gdl_batcher_describe (GdlBatcher *batcher, GstStructure *stats)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&batcher->lock);

  gst_structure_set (stats, "frames", G_TYPE_UINT64, batcher->n_frames, "batches", G_TYPE_UINT64,
                     batcher->n_batches, NULL);
}
