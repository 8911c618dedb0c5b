/* One plan on several decoders at once, each with a thread and with whole runs.
 *
 * The caller's thread reads the file once, in order, and queues each run for a decoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/parallel.h"

#define MOST_QUEUED_BYTES (256 << 20)

/* Of the latest run. One that is much longer than usual would only fill memory. */
#define MOST_QUEUED_STEPS 4096

typedef struct Dispatcher Dispatcher;

typedef struct {
  Dispatcher *dispatcher;
  GThread *thread;
  GCond has_work;
  GQueue steps; /* of GdlStep; one with no packet ends a run */
  gboolean is_busy;
} Worker;

struct Dispatcher {
  GdlDecoding *decoding;
  const GdlParallelSink *sink;
  gpointer shared;

  GMutex lock; /* guards what follows, and the workers */
  GCond has_room;
  Worker *workers;
  guint n_workers, most_workers;
  gsize queued_bytes;
  gboolean is_finished;
  GError *error;
};

/* Takes @error. */
static void
fail (Dispatcher *dispatcher, GError *error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&dispatcher->lock);

  if (dispatcher->error) {
    g_error_free (error);
    return;
  }
  dispatcher->error = error;
  /* Under the lock, so that no other thread acts on the failure before the sink knows of it. */
  if (dispatcher->sink->abort)
    dispatcher->sink->abort (dispatcher->shared);
  g_cond_signal (&dispatcher->has_room);
  for (guint i = 0; i < dispatcher->n_workers; i++)
    g_cond_signal (&dispatcher->workers[i].has_work);
}

/* NULL where there is none, or with @waits where there will be none. */
static GdlStep *
take_step (Worker *worker, gboolean waits)
{
  Dispatcher *dispatcher = worker->dispatcher;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&dispatcher->lock);
  GdlStep *step;

  while (waits && !dispatcher->error && !dispatcher->is_finished && worker->steps.length == 0) {
    worker->is_busy = FALSE;
    g_cond_signal (&dispatcher->has_room);
    g_cond_wait (&worker->has_work, &dispatcher->lock);
  }
  step = dispatcher->error ? NULL : g_queue_pop_head (&worker->steps);
  if (step && step->packet)
    dispatcher->queued_bytes -= step->packet->size;
  if (step && worker->steps.length % 16 == 0)
    g_cond_signal (&dispatcher->has_room);
  return step;
}

static gpointer
work (gpointer data)
{
  Worker *worker = data;
  const GdlParallelSink *sink = worker->dispatcher->sink;
  GError *error = NULL;
  gpointer output = sink->open (worker->dispatcher->shared, &error);
  GdlFrameDecoder *decoder =
      gdl_frame_decoder_new (worker->dispatcher->decoding, &sink->frames, output);

  while (!error) {
    g_autofree GdlStep *step = take_step (worker, FALSE);

    if (!step &&
        ((sink->flush && !sink->flush (output, &error)) || !(step = take_step (worker, TRUE))))
      break;
    if (step->packet)
      gdl_frame_decoder_send (decoder, step, &error);
    else if (gdl_frame_decoder_drain (decoder, &error) && sink->flush)
      sink->flush (output, &error);
  }
  if (error)
    fail (worker->dispatcher, error);
  g_clear_pointer (&output, sink->close);
  gdl_frame_decoder_free (decoder);
  return NULL;
}

/* This and the next two are called with the lock. */
static void
queue_step (Worker *worker, const GdlStep *step)
{
  g_queue_push_tail (&worker->steps, g_memdup2 (step, sizeof *step));
  worker->dispatcher->queued_bytes += step->packet ? step->packet->size : 0;
  worker->is_busy = TRUE;
  g_cond_signal (&worker->has_work);
}

/* One that has only its last frames to give counts as free, so that its next run follows at once.
 */
static Worker *
find_free (Dispatcher *dispatcher, gboolean must_be_alone)
{
  Worker *found = NULL;

  for (Worker *worker = dispatcher->workers; worker < dispatcher->workers + dispatcher->n_workers;
       worker++) {
    if (must_be_alone && worker->is_busy)
      return NULL;
    if (worker->steps.length == 0 && (!found || found->is_busy))
      found = worker;
  }
  if ((found && !found->is_busy) || dispatcher->n_workers == dispatcher->most_workers)
    return found;
  found = &dispatcher->workers[dispatcher->n_workers++];
  found->dispatcher = dispatcher;
  g_cond_init (&found->has_work);
  found->thread = g_thread_new ("dlpack-decoder", work, found);
  return found;
}

/* NULL after a failure. */
static Worker *
wait_for_room (Dispatcher *dispatcher, Worker *current, const GdlStep *step)
{
  if (current && step->begins_run) {
    queue_step (current, &(GdlStep){0});
    current = NULL;
  }
  while (!dispatcher->error) {
    if (!current)
      current = find_free (dispatcher, step->changes_size);
    if (current && (current->steps.length == 0 || (dispatcher->queued_bytes < MOST_QUEUED_BYTES &&
                                                   current->steps.length < MOST_QUEUED_STEPS)))
      return current;
    g_cond_wait (&dispatcher->has_room, &dispatcher->lock);
  }
  return NULL;
}

static void
dispatch (Dispatcher *dispatcher, GdlPlan *plan, GError **error)
{
  Worker *current = NULL;
  GdlStep step;

  while (gdl_plan_next (plan, &step, error)) {
    g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&dispatcher->lock);

    current = wait_for_room (dispatcher, current, &step);
    if (!current) {
      gdl_packet_free (step.packet);
      break;
    }
    queue_step (current, &step);
  }
  g_mutex_lock (&dispatcher->lock);
  if (current)
    queue_step (current, &(GdlStep){0});
  dispatcher->is_finished = TRUE;
  for (guint i = 0; i < dispatcher->n_workers; i++)
    g_cond_signal (&dispatcher->workers[i].has_work);
  g_mutex_unlock (&dispatcher->lock);
}

static void
step_free (gpointer step)
{
  gdl_packet_free (((GdlStep *)step)->packet);
  g_free (step);
}

static gboolean
decode_here (GdlDecoding *decoding, GdlPlan *plan, const GdlParallelSink *sink, gpointer shared,
             GError **error)
{
  gpointer output = sink->open (shared, error);
  g_autoptr (GdlFrameDecoder) decoder = gdl_frame_decoder_new (decoding, &sink->frames, output);
  const gboolean is_done = output && gdl_frame_decoder_run (decoder, plan, error);
  const gboolean is_flushed =
      output && (!sink->flush || sink->flush (output, is_done ? error : NULL));

  g_clear_pointer (&output, sink->close);
  return is_done && is_flushed;
}

gboolean
gdl_decode_in_parallel (GdlDecoding *decoding, GdlPlan *plan, guint n_decoders,
                        const GdlParallelSink *sink, gpointer shared, GError **error)
{
  Dispatcher dispatcher = {decoding, sink, shared, .most_workers = n_decoders};
  GError *failure = NULL;

  if (n_decoders <= 1)
    return decode_here (decoding, plan, sink, shared, error);
  dispatcher.workers = g_new0 (Worker, n_decoders);
  g_mutex_init (&dispatcher.lock);
  g_cond_init (&dispatcher.has_room);
  gdl_plan_set_splitting (plan, TRUE);
  dispatch (&dispatcher, plan, &failure);
  if (sink->end)
    sink->end (shared, dispatcher.n_workers);
  for (guint i = 0; i < dispatcher.n_workers; i++)
    g_thread_join (dispatcher.workers[i].thread);
  for (guint i = 0; i < dispatcher.n_workers; i++) {
    g_queue_clear_full (&dispatcher.workers[i].steps, step_free);
    g_cond_clear (&dispatcher.workers[i].has_work);
  }
  g_free (dispatcher.workers);
  g_cond_clear (&dispatcher.has_room);
  g_mutex_clear (&dispatcher.lock);
  if (dispatcher.error)
    g_clear_error (&failure);
  if (dispatcher.error || failure)
    g_propagate_error (error, dispatcher.error ? dispatcher.error : failure);
  return !dispatcher.error && !failure;
}
