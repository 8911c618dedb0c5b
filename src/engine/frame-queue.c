/* One stream's frames and events in order.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/frame-queue.h"

/* How far gdl_frame_queue_await_room() lets a stream fall behind. It is a camera's default
 * `max-lateness`. */
#define LONGEST_LAG G_TIME_SPAN_SECOND

/* Requests hold references, because they can finish after their element has stopped. */
struct GdlFrameQueue {
  GMutex lock; /* guards what follows; taken before the engine's */
  GdlClient *client;
  GCond ready, room;
  gboolean awaits_ready, awaits_room; /* a signal is a system call even where nobody waits */
  GQueue entries;
  guint n_frames;
  guint64 n_dropped; /* since the last entry */
  gboolean busy;     /* an entry was popped and is being dealt with */
  gboolean flushing;
  gint64 polling_deadline;
  gint64 lag_ends; /* when the stream will have made up for its waits, if it waits no more */

  /* Atomic. While it is set, the popping thread looks again before it sleeps, so it needs no
   * signal. It is set only under the lock. */
  gint polls;
};

void
gdl_entry_clear (GdlEntry *entry)
{
  gst_clear_mini_object (&entry->object);
  g_clear_pointer (&entry->requests, g_ptr_array_unref);
  g_clear_pointer (&entry->answers, g_array_unref);
  g_clear_error (&entry->failure);
}

static void
entry_free (gpointer entry)
{
  gdl_entry_clear (entry);
  g_free (entry);
}

static gboolean
is_frame (const GdlEntry *entry)
{
  return GST_IS_BUFFER (entry->object);
}

static gboolean
is_complete (const GdlEntry *entry)
{
  /* From the end, where the unfinished ones are. */
  for (guint i = entry->requests ? entry->requests->len : 0; i-- > 0;)
    if (!g_atomic_int_get (&((GdlRequest *)entry->requests->pdata[i])->finished))
      return FALSE;
  return TRUE;
}

static gboolean
has_failed (const GdlEntry *entry)
{
  for (guint i = 0; entry->requests && i < entry->requests->len; i++)
    if (((GdlRequest *)entry->requests->pdata[i])->error)
      return TRUE;
  return FALSE;
}

static gboolean
has_kept_request (const GdlEntry *entry)
{
  for (guint i = 0; entry->requests && i < entry->requests->len; i++)
    if (((GdlRequest *)entry->requests->pdata[i])->is_kept)
      return TRUE;
  return FALSE;
}

GdlFrameQueue *
gdl_frame_queue_new (GdlClient *client)
{
  GdlFrameQueue *queue = g_atomic_rc_box_new0 (GdlFrameQueue);

  queue->client = client;
  g_mutex_init (&queue->lock);
  g_cond_init (&queue->ready);
  g_cond_init (&queue->room);
  return queue;
}

static void
queue_clear (gpointer data)
{
  GdlFrameQueue *queue = data;

  g_mutex_clear (&queue->lock);
  g_cond_clear (&queue->ready);
  g_cond_clear (&queue->room);
}

static void
queue_unref (gpointer queue)
{
  g_atomic_rc_box_release_full (queue, queue_clear);
}

void
gdl_frame_queue_free (GdlFrameQueue *queue)
{
  GQueue left;

  gdl_frame_queue_set_flushing (queue, TRUE);
  g_mutex_lock (&queue->lock);
  left = queue->entries;
  g_queue_init (&queue->entries);
  g_mutex_unlock (&queue->lock);
  g_queue_clear_full (&left, entry_free);
  queue_unref (queue);
}

void
gdl_frame_queue_set_client (GdlFrameQueue *queue, GdlClient *client)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&queue->lock);

  gdl_client_set_state (queue->client, GDL_CLIENT_STALLED);
  queue->client = client;
}

static gboolean
is_ready (const GdlFrameQueue *queue)
{
  return queue->entries.head && is_complete (queue->entries.head->data);
}

static void
wake_if_ready (GdlFrameQueue *queue)
{
  if (queue->awaits_ready && is_ready (queue)) {
    queue->awaits_ready = FALSE;
    g_cond_signal (&queue->ready);
  }
}

static void
wait_for_room (GdlFrameQueue *queue)
{
  queue->awaits_room = TRUE;
  g_cond_wait (&queue->room, &queue->lock);
}

static void
announce_room (GdlFrameQueue *queue)
{
  if (queue->awaits_room)
    g_cond_broadcast (&queue->room);
  queue->awaits_room = FALSE;
}

static void
request_nearly_done (gpointer data, gint64 deadline)
{
  GdlFrameQueue *queue = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&queue->lock);

  if (!queue->awaits_ready)
    return;
  queue->awaits_ready = FALSE;
  queue->polling_deadline = deadline;
  g_atomic_int_set (&queue->polls, TRUE);
  g_cond_signal (&queue->ready);
}

static void
request_done (gpointer data)
{
  GdlFrameQueue *queue = data;

  /* Taking the lock now would put the polling thread to sleep on it. */
  if (g_atomic_int_exchange (&queue->polls, FALSE))
    return;
  g_mutex_lock (&queue->lock);
  wake_if_ready (queue);
  g_mutex_unlock (&queue->lock);
}

/* Lets go of the lock meanwhile, and can return early. */
static void
wait_for_ready (GdlFrameQueue *queue)
{
  const gint64 deadline = queue->polling_deadline;

  if (!g_atomic_int_get (&queue->polls)) {
    /* A request that has just cleared @polls sends no signal. */
    queue->awaits_ready = !is_ready (queue);
    if (queue->awaits_ready)
      g_cond_wait (&queue->ready, &queue->lock);
    return;
  }
  g_mutex_unlock (&queue->lock);
  while (g_atomic_int_get (&queue->polls) && g_get_monotonic_time () < deadline)
    continue;
  g_atomic_int_set (&queue->polls, FALSE);
  g_mutex_lock (&queue->lock);
}

static GdlEntry *
remove_entry (GdlFrameQueue *queue, GList *link)
{
  GdlEntry *entry = link->data;

  g_queue_delete_link (&queue->entries, link);
  queue->n_frames -= is_frame (entry);
  return entry;
}

/* The drops before it, and @n_dropped more, count for whatever comes next. */
static GdlEntry *
discard_entry (GdlFrameQueue *queue, GList *link, guint n_dropped)
{
  guint64 *next = link->next ? &((GdlEntry *)link->next->data)->n_dropped : &queue->n_dropped;

  *next += ((GdlEntry *)link->data)->n_dropped + n_dropped;
  return remove_entry (queue, link);
}

/* NULL where every frame is running, or has answers that later ones wait for. A failed request
 * stays, so that its error is seen. */
static GdlEntry *
remove_oldest_frame (GdlFrameQueue *queue)
{
  for (GList *link = queue->entries.head; link; link = link->next) {
    GdlEntry *entry = link->data;

    if (is_frame (entry) &&
        (is_complete (entry) ? !has_failed (entry)
                             : !has_kept_request (entry) &&
                                   gdl_client_cancel (entry->client, entry->requests, TRUE)))
      return discard_entry (queue, link, 1);
  }
  return NULL;
}

/* Whether a finished frame is next. Events that are next say nothing, since they leave at once. */
static gboolean
is_backed_up (const GdlFrameQueue *queue)
{
  return is_ready (queue) && is_frame (queue->entries.head->data);
}

/* Gives what gdl_client_submit() does. */
static GdlWorker *
append (GdlFrameQueue *queue, GdlEntry *entry, guint capacity)
{
  GdlWorker *worker = NULL;

  entry->client = queue->client;
  entry->n_dropped = queue->n_dropped;
  queue->n_dropped = 0;
  g_queue_push_tail (&queue->entries, entry);
  queue->n_frames += is_frame (entry);
  for (guint i = 0; entry->requests && i < entry->requests->len; i++) {
    GdlRequest *request = entry->requests->pdata[i];

    request->capacity = capacity;
    request->nearly_done = request_nearly_done;
    request->done = request_done;
    request->user_data = g_atomic_rc_box_acquire (queue);
    request->user_data_free = queue_unref;
  }
  if (entry->requests && entry->requests->len > 0)
    worker = gdl_client_submit (queue->client, entry->requests);
  if (is_frame (entry) && queue->n_frames >= capacity)
    gdl_client_set_state (queue->client,
                          is_backed_up (queue) ? GDL_CLIENT_BACKED_UP : GDL_CLIENT_STALLED);
  else if (!is_frame (entry) && (!entry->object || GST_EVENT_TYPE (entry->object) == GST_EVENT_EOS))
    gdl_client_set_state (queue->client, GDL_CLIENT_STALLED);
  wake_if_ready (queue);
  return worker;
}

/* For an entry that was never submitted. A kept answer can refer to one of its requests for long,
 * which must not hold the decoder's surface. */
static void
release_frames (GdlEntry *entry)
{
  for (guint i = 0; entry->requests && i < entry->requests->len; i++)
    g_clear_pointer (&((GdlRequest *)entry->requests->pdata[i])->frame, gdl_frame_free);
}

gboolean
gdl_frame_queue_push (GdlFrameQueue *queue, GdlEntry *entry, guint capacity, GstBuffer **dropped)
{
  GdlEntry *added = g_memdup2 (entry, sizeof *entry), *removed = NULL;
  GdlWorker *worker = NULL;
  gboolean flushing;

  *entry = (GdlEntry){0};
  g_mutex_lock (&queue->lock);
  while (is_frame (added) && queue->n_frames >= capacity && !dropped && !queue->flushing)
    wait_for_room (queue);
  flushing = queue->flushing;
  if (flushing) {
    removed = added;
  } else if (is_frame (added) && queue->n_frames >= capacity) {
    removed = remove_oldest_frame (queue);
    queue->n_dropped += !removed;
    queue->lag_ends = g_get_monotonic_time () + LONGEST_LAG;
    removed = removed ? removed : added;
  }
  if (removed != added)
    worker = append (queue, added, capacity);
  g_mutex_unlock (&queue->lock);
  if (worker)
    gdl_worker_run_once (worker);

  /* Outside the lock: releasing a frame can take the decoder's. */
  if (removed == added)
    release_frames (removed);
  if (removed && dropped && !flushing)
    *dropped = GST_BUFFER_CAST (g_steal_pointer (&removed->object));
  g_clear_pointer (&removed, entry_free);
  return !flushing;
}

void
gdl_frame_queue_await_room (GdlFrameQueue *queue, guint capacity)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&queue->lock);
  const gint64 began = g_get_monotonic_time ();
  const gint64 lag = MAX (queue->lag_ends - began, 0);
  gint64 now = began;

  while (queue->n_frames >= capacity && !queue->flushing && now - began + lag < LONGEST_LAG) {
    queue->awaits_room = TRUE;
    g_cond_wait_until (&queue->room, &queue->lock, began + LONGEST_LAG - lag);
    now = g_get_monotonic_time ();
  }
  queue->lag_ends = now + lag + (now - began);
}

void
gdl_frame_queue_add_dropped (GdlFrameQueue *queue, guint64 n_frames)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&queue->lock);

  queue->n_dropped += n_frames;
}

gboolean
gdl_frame_queue_pop (GdlFrameQueue *queue, GdlEntry *entry)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&queue->lock);
  g_autofree GdlEntry *first = NULL;

  queue->busy = FALSE;
  if (!queue->entries.head)
    announce_room (queue);
  while (!queue->flushing && !is_ready (queue))
    wait_for_ready (queue);
  if (queue->flushing)
    return FALSE;
  first = remove_entry (queue, queue->entries.head);
  *entry = *first;
  queue->busy = TRUE;
  announce_room (queue);
  return TRUE;
}

gboolean
gdl_frame_queue_drain (GdlFrameQueue *queue)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&queue->lock);

  if (queue->n_frames > 0)
    gdl_client_set_state (queue->client, GDL_CLIENT_STALLED);
  while (!queue->flushing && (queue->entries.head || queue->busy))
    wait_for_room (queue);
  return !queue->flushing;
}

static gboolean
outlasts_flush (const GdlEntry *entry)
{
  GstEventType type;

  if (is_frame (entry))
    return FALSE;
  if (entry->failure)
    return TRUE;
  type = GST_EVENT_TYPE (entry->object);
  return GST_EVENT_IS_STICKY (entry->object) && type != GST_EVENT_SEGMENT &&
         type != GST_EVENT_EOS && type != GST_EVENT_STREAM_GROUP_DONE;
}

void
gdl_frame_queue_set_flushing (GdlFrameQueue *queue, gboolean flushing)
{
  GQueue discarded = G_QUEUE_INIT;

  g_mutex_lock (&queue->lock);
  queue->flushing = flushing;
  queue->busy &= flushing;
  for (GList *link = queue->entries.head, *next; flushing && link; link = next) {
    GdlEntry *entry = link->data;

    next = link->next;
    if (entry->requests)
      gdl_client_cancel (entry->client, entry->requests, FALSE);
    if (!outlasts_flush (entry))
      g_queue_push_tail (&discarded, discard_entry (queue, link, 0));
  }
  g_cond_broadcast (&queue->ready);
  g_cond_broadcast (&queue->room);
  g_mutex_unlock (&queue->lock);
  g_queue_clear_full (&discarded, entry_free);
}
