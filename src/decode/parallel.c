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

typedef struct Job Job;

typedef struct {
  Job *job;
  GThread *thread;
  GCond has_work;
  GQueue steps; /* of GdlStep; one with no packet ends a run */
  gboolean is_busy;
} Worker;

struct Job {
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
fail (Job *job, GError *error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&job->lock);

  if (job->error) {
    g_error_free (error);
    return;
  }
  job->error = error;
  /* Under the lock, so that no other thread acts on the failure before the sink knows of it. */
  if (job->sink->abort)
    job->sink->abort (job->shared);
  g_cond_signal (&job->has_room);
  for (guint i = 0; i < job->n_workers; i++)
    g_cond_signal (&job->workers[i].has_work);
}

/* NULL where there is none, or with @waits where there will be none. */
static GdlStep *
take_step (Worker *worker, gboolean waits)
{
  Job *job = worker->job;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&job->lock);
  GdlStep *step;

  while (waits && !job->error && !job->is_finished && worker->steps.length == 0) {
    worker->is_busy = FALSE;
    g_cond_signal (&job->has_room);
    g_cond_wait (&worker->has_work, &job->lock);
  }
  step = job->error ? NULL : g_queue_pop_head (&worker->steps);
  if (step && step->packet)
    job->queued_bytes -= step->packet->size;
  if (step && worker->steps.length % 16 == 0)
    g_cond_signal (&job->has_room);
  return step;
}

static gpointer
work (gpointer data)
{
  Worker *worker = data;
  const GdlParallelSink *sink = worker->job->sink;
  GError *error = NULL;
  gpointer output = sink->open (worker->job->shared, &error);
  GdlFrameDecoder *decoder = gdl_frame_decoder_new (worker->job->decoding, &sink->frames, output);

  while (!error) {
    g_autofree GdlStep *step = take_step (worker, FALSE);

    if (!step && (!sink->flush (output, &error) || !(step = take_step (worker, TRUE))))
      break;
    if (step->packet)
      gdl_frame_decoder_send (decoder, step, &error);
    else if (gdl_frame_decoder_drain (decoder, &error))
      sink->flush (output, &error);
  }
  if (error)
    fail (worker->job, error);
  g_clear_pointer (&output, sink->close);
  gdl_frame_decoder_free (decoder);
  return NULL;
}

/* This and the next two are called with the lock. */
static void
queue_step (Worker *worker, const GdlStep *step)
{
  g_queue_push_tail (&worker->steps, g_memdup2 (step, sizeof *step));
  worker->job->queued_bytes += step->packet ? step->packet->size : 0;
  worker->is_busy = TRUE;
  g_cond_signal (&worker->has_work);
}

/* One that has only its last frames to give counts as free, so that its next run follows at once.
 */
static Worker *
find_free (Job *job, gboolean must_be_alone)
{
  Worker *found = NULL;

  for (Worker *worker = job->workers; worker < job->workers + job->n_workers; worker++) {
    if (must_be_alone && worker->is_busy)
      return NULL;
    if (worker->steps.length == 0 && (!found || found->is_busy))
      found = worker;
  }
  if ((found && !found->is_busy) || job->n_workers == job->most_workers)
    return found;
  found = &job->workers[job->n_workers++];
  found->job = job;
  g_cond_init (&found->has_work);
  found->thread = g_thread_new ("dlpack-decoder", work, found);
  return found;
}

/* NULL after a failure. */
static Worker *
wait_for_room (Job *job, Worker *current, const GdlStep *step)
{
  if (current && step->begins_run) {
    queue_step (current, &(GdlStep){0});
    current = NULL;
  }
  while (!job->error) {
    if (!current)
      current = find_free (job, step->changes_size);
    if (current && (current->steps.length == 0 || (job->queued_bytes < MOST_QUEUED_BYTES &&
                                                   current->steps.length < MOST_QUEUED_STEPS)))
      return current;
    g_cond_wait (&job->has_room, &job->lock);
  }
  return NULL;
}

static void
deal_out (Job *job, GdlPlan *plan, GError **error)
{
  Worker *current = NULL;
  GdlStep step;

  while (gdl_plan_next (plan, &step, error)) {
    g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&job->lock);

    current = wait_for_room (job, current, &step);
    if (!current) {
      gdl_packet_free (step.packet);
      break;
    }
    queue_step (current, &step);
  }
  g_mutex_lock (&job->lock);
  if (current)
    queue_step (current, &(GdlStep){0});
  job->is_finished = TRUE;
  for (guint i = 0; i < job->n_workers; i++)
    g_cond_signal (&job->workers[i].has_work);
  g_mutex_unlock (&job->lock);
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
  const gboolean is_flushed = output && sink->flush (output, is_done ? error : NULL);

  g_clear_pointer (&output, sink->close);
  return is_done && is_flushed;
}

gboolean
gdl_decode_in_parallel (GdlDecoding *decoding, GdlPlan *plan, guint n_decoders,
                        const GdlParallelSink *sink, gpointer shared, GError **error)
{
  Job job = {decoding, sink, shared, .most_workers = n_decoders};
  GError *failure = NULL;

  if (n_decoders <= 1)
    return decode_here (decoding, plan, sink, shared, error);
  job.workers = g_new0 (Worker, n_decoders);
  g_mutex_init (&job.lock);
  g_cond_init (&job.has_room);
  gdl_plan_set_splitting (plan, TRUE);
  deal_out (&job, plan, &failure);
  if (sink->end)
    sink->end (shared, job.n_workers);
  for (guint i = 0; i < job.n_workers; i++)
    g_thread_join (job.workers[i].thread);
  for (guint i = 0; i < job.n_workers; i++) {
    g_queue_clear_full (&job.workers[i].steps, step_free);
    g_cond_clear (&job.workers[i].has_work);
  }
  g_free (job.workers);
  g_cond_clear (&job.has_room);
  g_mutex_clear (&job.lock);
  if (job.error)
    g_clear_error (&failure);
  if (job.error || failure)
    g_propagate_error (error, job.error ? job.error : failure);
  return !job.error && !failure;
}
