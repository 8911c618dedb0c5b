/* A plan's whole frames in order, from several hardware decoders where their surfaces allow it.
 *
 * One decoder begins, in the caller's thread, and shows the format, what the sink holds and how
 * long the runs are. Where they are short, several take over. Each has surfaces for a run's frames
 * besides the sink's, in which they wait for the earlier ones, and it stops when those are full.
 *
 * Whatever goes wrong there, one decoder goes on from the next frame. So a failure is reported at
 * its own frame, and a GPU that has no room for more decoders is no failure.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/parallel.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

/* Opening the decoders takes about as long as decoding so many. */
#define LEAST_PACKETS_FOR_ONE 240

/* Of the GPU, for all the decoders. Each is reckoned with so many frames for its own use. */
#define MOST_BYTES (G_GUINT64_CONSTANT (1792) << 20)
#define OWN_FRAMES 24

#define LEAST_WAITING 4

typedef struct {
  GdlDecoding *decoding;
  GdlPlan *plan;
  GstClockTime end;
  const GdlInOrderSink *sink;
  gpointer user_data;

  guint64 position; /* of the next frame */
  gboolean is_over, has_fallen_back;

  /* What the one decoder has shown. */
  GdlFrameFormat format;
  guint n_surfaces;
  guint n_packets, n_runs;
  guint64 n_wanted;
  guint n_packets_in_run, n_wanted_in_run, most_wanted_in_run;
  GstClockTime first_time, last_time;
} State;

typedef struct {
  GdlPlannedFrame frame;
  GstBuffer *buffer; /* NULL where it is lost */
  GdlFrameFormat format;
} QueuedFrame;

typedef struct Workers Workers;

/* One decoder's. */
typedef struct {
  Workers *workers;
  GQueue frames; /* of QueuedFrame */
  GCond has_room;
  gboolean is_closed;
} WorkerOutput;

struct Workers {
  /* Constant. */
  GdlPlan *plan;
  GdlFrameFormat format;
  guint n_decoders, n_surfaces, most_waiting;

  GdlDecoding decoding; /* its own, so that frames count only as they are given */
  GError *failure;      /* for after its thread has ended */

  GMutex lock; /* guards what follows, and the outputs */
  GCond has_changed;
  WorkerOutput *outputs;
  guint n_opened;
  guint n_final; /* the outputs that there will be, or G_MAXUINT while the plan goes on */
  guint64 n_taken;
  gboolean is_stopped;
};

/* Several decoders. */

static gpointer
open_output (gpointer data, GError **error)
{
  Workers *workers = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&workers->lock);

  return &workers->outputs[workers->n_opened++];
}

static void
close_output (gpointer data)
{
  WorkerOutput *output = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&output->workers->lock);

  output->is_closed = TRUE;
  g_cond_signal (&output->workers->has_changed);
}

static void
stop_workers (gpointer data)
{
  Workers *workers = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&workers->lock);

  workers->is_stopped = TRUE;
  g_cond_signal (&workers->has_changed);
  for (guint i = 0; i < workers->n_decoders; i++)
    g_cond_signal (&workers->outputs[i].has_room);
}

static void
note_end_of_plan (gpointer data, guint n_outputs)
{
  Workers *workers = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&workers->lock);

  workers->n_final = n_outputs;
  g_cond_signal (&workers->has_changed);
}

/* The surfaces and the memory were counted for one format. */
static gboolean
is_expected (const Workers *workers, const GdlFrameFormat *format)
{
  return format->format == workers->format.format &&
         format->is_on_gpu == workers->format.is_on_gpu && format->width == workers->format.width &&
         format->height == workers->format.height;
}

static guint
count_workers_surfaces (gpointer output, const GdlFrameFormat *format)
{
  const Workers *workers = ((WorkerOutput *)output)->workers;

  return is_expected (workers, format) ? workers->n_surfaces + workers->most_waiting : 2;
}

static gboolean
keep_frame (gpointer data, const GdlPlannedFrame *frame, GstBuffer *buffer,
            const GdlFrameFormat *format, GError **error)
{
  WorkerOutput *output = data;
  Workers *workers = output->workers;
  const QueuedFrame waiting = {*frame, buffer, buffer ? *format : workers->format};
  g_autoptr (GMutexLocker) locker = NULL;

  if (!is_expected (workers, &waiting.format)) {
    gst_buffer_unref (buffer);
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "its format has changed.");
  }
  locker = g_mutex_locker_new (&workers->lock);
  workers->n_taken += buffer != NULL;
  g_queue_push_tail (&output->frames, g_memdup2 (&waiting, sizeof waiting));
  g_cond_signal (&workers->has_changed);
  while (!workers->is_stopped && output->frames.length >= workers->most_waiting)
    g_cond_wait (&output->has_room, &workers->lock);
  return !workers->is_stopped || gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "it was stopped.");
}

static gpointer
run_workers (gpointer data)
{
  static const GdlParallelSink sink = {{count_workers_surfaces, keep_frame},
                                       open_output,
                                       .close = close_output,
                                       .abort = stop_workers,
                                       .end = note_end_of_plan};
  Workers *workers = data;

  gdl_decode_in_parallel (&workers->decoding, workers->plan, workers->n_decoders, &sink, workers,
                          &workers->failure);
  return NULL;
}

static guint64
get_first_position (const WorkerOutput *output)
{
  return ((const QueuedFrame *)output->frames.head->data)->frame.position;
}

/* NULL at the end, and once the workers are stopped. A plan that fails leaves gaps among its last
 * frames, which are passed over once no decoder can fill them. */
static QueuedFrame *
wait_for_frame (Workers *workers, guint64 position)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&workers->lock);

  for (; !workers->is_stopped; g_cond_wait (&workers->has_changed, &workers->lock)) {
    WorkerOutput *first = NULL;
    guint n_known = 0;

    for (WorkerOutput *output = workers->outputs; output < workers->outputs + workers->n_opened;
         output++) {
      n_known += output->is_closed || output->frames.length > 0;
      if (output->frames.length > 0 &&
          (!first || get_first_position (output) < get_first_position (first)))
        first = output;
    }
    if (first && (get_first_position (first) == position || n_known == workers->n_final)) {
      g_cond_signal (&first->has_room);
      return g_queue_pop_head (&first->frames);
    }
    if (n_known == workers->n_final)
      break;
  }
  return NULL;
}

/* The frames that were decoded only for others' sake. A decoder counts a frame before it gives it,
 * so @n_unsure may be on their way. */
static guint64
count_unwanted (Workers *workers, guint n_unsure)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&workers->lock);
  const guint64 n_decoded = workers->decoding.n_decoded;

  return n_decoded - MIN (workers->n_taken + n_unsure, n_decoded);
}

static void
queued_frame_free (gpointer waiting)
{
  gst_clear_buffer (&((QueuedFrame *)waiting)->buffer);
  g_free (waiting);
}

static void
set_up_workers (Workers *workers, const State *self)
{
  const GdlDecoding *decoding = self->decoding;

  workers->plan = self->plan;
  workers->format = self->format;
  workers->n_surfaces = self->n_surfaces;
  workers->n_final = G_MAXUINT;
  gdl_decoding_init (&workers->decoding, decoding->device, decoding->counter, decoding->name);
  workers->decoding.owner = decoding->owner;
  g_mutex_init (&workers->lock);
  g_cond_init (&workers->has_changed);
  workers->outputs = g_new0 (WorkerOutput, workers->n_decoders);
  for (guint i = 0; i < workers->n_decoders; i++) {
    workers->outputs[i].workers = workers;
    g_cond_init (&workers->outputs[i].has_room);
  }
}

static void
clear_workers (Workers *workers)
{
  for (guint i = 0; i < workers->n_decoders; i++) {
    g_queue_clear_full (&workers->outputs[i].frames, queued_frame_free);
    g_cond_clear (&workers->outputs[i].has_room);
  }
  g_free (workers->outputs);
  g_cond_clear (&workers->has_changed);
  g_mutex_clear (&workers->lock);
  g_clear_error (&workers->failure);
}

/* The decoders are ahead, and what they find after @time may yet be decoded again. */
static void
pass_on_damage (const Workers *workers, GdlDecoding *decoding, GstClockTime time)
{
  const GstClockTime damage = workers->decoding.first_damage;

  if (damage <= time && damage < decoding->first_damage)
    decoding->first_damage = damage;
}

/* @workers has only the number of decoders and of waiting frames. */
static gboolean
decode_with_several (State *self, Workers *workers, GError **error)
{
  GdlDecoding *decoding = self->decoding;
  guint64 n_decoded = decoding->n_decoded;
  gboolean is_fine = TRUE, has_too_many = FALSE;
  GThread *thread;

  set_up_workers (workers, self);
  thread = g_thread_new ("dlpack-plan", run_workers, workers);
  for (QueuedFrame *next;
       is_fine && !has_too_many && (next = wait_for_frame (workers, self->position));) {
    n_decoded += next->buffer != NULL;
    decoding->n_decoded = n_decoded + count_unwanted (workers, workers->n_decoders);
    self->position = next->frame.position + 1;
    pass_on_damage (workers, decoding, next->frame.time);
    is_fine = self->sink->frames.take (self->user_data, &next->frame, next->buffer,
                                       next->buffer ? &next->format : NULL, error);
    has_too_many = self->sink->count_decoders (self->user_data) < workers->n_decoders;
    g_free (next);
  }
  if (!is_fine || has_too_many)
    stop_workers (workers);
  g_thread_join (thread);

  self->is_over = !workers->is_stopped;
  if (self->is_over) {
    decoding->n_decoded = n_decoded + count_unwanted (workers, 0);
    pass_on_damage (workers, decoding, GST_CLOCK_TIME_NONE);
    is_fine = !workers->failure;
    if (workers->failure)
      g_propagate_error (error, g_steal_pointer (&workers->failure));
  } else if (is_fine) {
    GST_INFO ("'%s' goes on with one decoder: %s", decoding->name,
              has_too_many ? "other sources have opened." : workers->failure->message);
    self->has_fallen_back = !has_too_many;
    gdl_plan_resume (self->plan, self->position);
  }
  clear_workers (workers);
  return is_fine;
}

/* One decoder. */

static guint
count_surfaces (gpointer data, const GdlFrameFormat *format)
{
  State *self = data;

  self->n_surfaces = self->sink->frames.count_surfaces (self->user_data, format);
  return self->n_surfaces;
}

static gboolean
give_frame (gpointer data, const GdlPlannedFrame *frame, GstBuffer *buffer,
            const GdlFrameFormat *format, GError **error)
{
  State *self = data;

  self->position = frame->position + 1;
  if (format)
    self->format = *format;
  if (!GST_CLOCK_TIME_IS_VALID (self->first_time))
    self->first_time = frame->time;
  self->last_time = frame->time;
  return self->sink->frames.take (self->user_data, frame, buffer, format, error);
}

/* The runs are those that the plan would make for several decoders. */
static void
measure_runs (State *self, const GdlStep *step)
{
  if (self->n_packets == 0 || step->begins_run ||
      (step->is_key && self->n_packets_in_run >= GDL_LEAST_PACKETS_IN_RUN)) {
    self->n_runs++;
    self->n_packets_in_run = self->n_wanted_in_run = 0;
  }
  self->n_packets++;
  self->n_packets_in_run++;
  self->n_wanted += step->role == GDL_STEP_WANTED;
  self->n_wanted_in_run += step->role == GDL_STEP_WANTED;
  self->most_wanted_in_run = MAX (self->most_wanted_in_run, self->n_wanted_in_run);
}

/* Whether enough has been decoded, and about as much is still to come. */
static gboolean
is_long (const State *self)
{
  return self->n_packets >= LEAST_PACKETS_FOR_ONE &&
         self->last_time <= self->first_time / 2 + self->end / 2;
}

/* Why several decoders would not gain; or NULL, and then @workers has its two numbers. */
static const gchar *
plan_workers (const State *self, Workers *workers)
{
  const guint room = GDL_MAX_SURFACES - MIN (self->n_surfaces, GDL_MAX_SURFACES);
  GstVideoInfo info;

  if (self->has_fallen_back)
    return "several have failed";
  if (!is_long (self))
    return "too little of it has been decoded, or is left";
  if (room < LEAST_WAITING)
    return "downstream holds nearly all surfaces";
  /* A software decoder has threads of its own, also where the GPU has refused the format. */
  if (self->format.width == 0 ||
      self->format.is_on_gpu != gdl_device_is_cuda (self->decoding->device))
    return "it is decoded in software";
  /* A decoder that has room for half of its run still overlaps well with the others. */
  if (self->n_wanted > (guint64)self->n_runs * MIN (2 * room, GDL_MAX_SURFACES))
    return "its key frames are too far apart";
  gdl_frame_format_to_info (&self->format, &info);
  workers->most_waiting = CLAMP (self->most_wanted_in_run, LEAST_WAITING, room);
  workers->n_decoders =
      (guint)MIN (self->sink->count_decoders (self->user_data),
                  MOST_BYTES / info.size / (OWN_FRAMES + self->n_surfaces + workers->most_waiting));
  return workers->n_decoders > 1 ? NULL : "its share of engines or memory allows no more";
}

/* To the end, or to a run at which @workers should take over. */
static gboolean
decode_with_one (State *self, Workers *workers, GError **error)
{
  static const GdlFrameSink sink = {count_surfaces, give_frame};
  g_autoptr (GdlFrameDecoder) decoder = gdl_frame_decoder_new (self->decoding, &sink, self);
  const gchar *logged = NULL;
  GError *failure = NULL;
  GdlStep step;

  self->n_wanted = self->n_packets = self->n_runs = self->most_wanted_in_run = 0;
  self->first_time = GST_CLOCK_TIME_NONE;
  while (gdl_plan_next (self->plan, &step, &failure)) {
    if (step.is_key) {
      const gchar *obstacle = plan_workers (self, workers);

      if (obstacle && obstacle != logged)
        GST_DEBUG ("'%s' has one decoder: %s", self->decoding->name, obstacle);
      logged = obstacle;
      gdl_plan_set_splitting (self->plan, !obstacle);
      if (!obstacle && step.begins_run) {
        gdl_plan_put_back (self->plan, &step);
        return gdl_frame_decoder_drain (decoder, error);
      }
    }
    measure_runs (self, &step);
    if (!gdl_frame_decoder_send (decoder, &step, error))
      return FALSE;
  }
  self->is_over = TRUE;
  return gdl_frame_decoder_finish (decoder, failure, error);
}

gboolean
gdl_decode_in_order (GdlDecoding *decoding, GdlPlan *plan, GstClockTime duration,
                     const GdlInOrderSink *sink, gpointer user_data, GError **error)
{
  const GstClockTime end = MIN (gdl_plan_get_end (plan), duration ? duration : GST_CLOCK_TIME_NONE);
  State self = {decoding, plan, end, sink, user_data};

  while (!self.is_over) {
    Workers workers = {0};

    if (!decode_with_one (&self, &workers, error))
      return FALSE;
    if (self.is_over)
      break;
    GST_INFO ("'%s' goes on with up to %u decoders, and %u more surfaces for each", decoding->name,
              workers.n_decoders, workers.most_waiting);
    if (!decode_with_several (&self, &workers, error))
      return FALSE;
  }
  return TRUE;
}
