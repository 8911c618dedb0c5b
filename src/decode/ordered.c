/* A plan's whole frames in order, from several hardware decoders where their surfaces allow it.
 *
 * One decoder begins, in the caller's thread, and shows the format, what the sink holds and how
 * long the runs are. Where they are short, several take over. Each has surfaces for a run's frames
 * besides the sink's, in which they wait for their turn, and it stops when those are full.
 *
 * Whatever goes wrong there, one decoder goes on from the next frame. So a failure is reported at
 * its own frame, and a GPU that has no room for more decoders is no failure.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/ordered.h"

#include "decode/parallel.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

/* Opening the decoders takes about as long as decoding so many. */
#define LEAST_PACKETS_ALONE 240

/* Of the GPU, for all the decoders. Each is reckoned with so many frames for its own use. */
#define MOST_BYTES (G_GUINT64_CONSTANT (1792) << 20)
#define OWN_FRAMES 24

#define LEAST_WAITING 4

typedef struct {
  GdlDecoding *decoding;
  GdlPlan *plan;
  GstClockTime end;
  const GdlOrderedSink *sink;
  gpointer user_data;

  guint64 position; /* of the next frame */
  gboolean is_over, must_stay_alone;

  /* What the one decoder has shown. */
  GdlFrameFormat format;
  guint n_surfaces;
  guint n_packets, n_runs;
  guint64 n_wanted;
  guint n_packets_in_run, n_wanted_in_run, most_wanted_in_run;
  GstClockTime first_time, last_time;
} Reading;

typedef struct {
  GdlPlannedFrame frame;
  GstBuffer *buffer; /* NULL where it is lost */
  GdlFrameFormat format;
} Waiting;

typedef struct Team Team;

/* One decoder's. */
typedef struct {
  Team *team;
  GQueue frames; /* of Waiting */
  GCond has_room;
  gboolean is_closed;
} Output;

struct Team {
  /* Constant. */
  GdlPlan *plan;
  GdlFrameFormat format;
  guint n_decoders, n_surfaces, most_waiting;

  GdlDecoding decoding; /* its own, so that frames count only as they are given */
  GError *failure;      /* for after its thread has ended */

  GMutex lock; /* guards what follows, and the outputs */
  GCond has_changed;
  Output *outputs;
  guint n_opened;
  guint n_final; /* the outputs that there will be, or G_MAXUINT while the plan goes on */
  guint64 n_taken;
  gboolean is_stopped;
};

/* Several decoders. */

static gpointer
open_output (gpointer data, GError **error)
{
  Team *team = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&team->lock);

  return &team->outputs[team->n_opened++];
}

static gboolean
flush_output (gpointer output, GError **error)
{
  return TRUE;
}

static void
close_output (gpointer data)
{
  Output *output = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&output->team->lock);

  output->is_closed = TRUE;
  g_cond_signal (&output->team->has_changed);
}

static void
stop_team (gpointer data)
{
  Team *team = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&team->lock);

  team->is_stopped = TRUE;
  g_cond_signal (&team->has_changed);
  for (guint i = 0; i < team->n_decoders; i++)
    g_cond_signal (&team->outputs[i].has_room);
}

static void
note_end_of_plan (gpointer data, guint n_outputs)
{
  Team *team = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&team->lock);

  team->n_final = n_outputs;
  g_cond_signal (&team->has_changed);
}

/* The surfaces and the memory were counted for one format. */
static gboolean
is_expected (const Team *team, const GdlFrameFormat *format)
{
  return format->format == team->format.format && format->is_on_gpu == team->format.is_on_gpu &&
         format->width == team->format.width && format->height == team->format.height;
}

static guint
count_team_surfaces (gpointer output, const GdlFrameFormat *format)
{
  const Team *team = ((Output *)output)->team;

  return is_expected (team, format) ? team->n_surfaces + team->most_waiting : 2;
}

static gboolean
keep_frame (gpointer data, const GdlPlannedFrame *frame, GstBuffer *buffer,
            const GdlFrameFormat *format, GError **error)
{
  Output *output = data;
  Team *team = output->team;
  const Waiting waiting = {*frame, buffer, buffer ? *format : team->format};
  g_autoptr (GMutexLocker) locker = NULL;

  if (!is_expected (team, &waiting.format)) {
    gst_buffer_unref (buffer);
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "its format has changed.");
  }
  locker = g_mutex_locker_new (&team->lock);
  team->n_taken += buffer != NULL;
  g_queue_push_tail (&output->frames, g_memdup2 (&waiting, sizeof waiting));
  g_cond_signal (&team->has_changed);
  while (!team->is_stopped && output->frames.length >= team->most_waiting)
    g_cond_wait (&output->has_room, &team->lock);
  return !team->is_stopped || gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "it was stopped.");
}

static gpointer
run_team (gpointer data)
{
  static const GdlParallelSink sink = {{count_team_surfaces, keep_frame},
                                       open_output,
                                       flush_output,
                                       close_output,
                                       stop_team,
                                       note_end_of_plan};
  Team *team = data;

  gdl_decode_in_parallel (&team->decoding, team->plan, team->n_decoders, &sink, team,
                          &team->failure);
  return NULL;
}

static guint64
get_first_position (const Output *output)
{
  return ((const Waiting *)output->frames.head->data)->frame.position;
}

/* NULL at the end, and once the team is stopped. A plan that fails leaves gaps among its last
 * frames, which are passed over once no decoder can fill them. */
static Waiting *
wait_for_frame (Team *team, guint64 position)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&team->lock);

  for (; !team->is_stopped; g_cond_wait (&team->has_changed, &team->lock)) {
    Output *first = NULL;
    guint n_known = 0;

    for (Output *output = team->outputs; output < team->outputs + team->n_opened; output++) {
      n_known += output->is_closed || output->frames.length > 0;
      if (output->frames.length > 0 &&
          (!first || get_first_position (output) < get_first_position (first)))
        first = output;
    }
    if (first && (get_first_position (first) == position || n_known == team->n_final)) {
      g_cond_signal (&first->has_room);
      return g_queue_pop_head (&first->frames);
    }
    if (n_known == team->n_final)
      break;
  }
  return NULL;
}

/* The frames that were decoded only for others' sake. A decoder counts a frame before it gives it,
 * so @n_unsure may be on their way. */
static guint64
count_unwanted (Team *team, guint n_unsure)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&team->lock);
  const guint64 n_decoded = team->decoding.n_decoded;

  return n_decoded - MIN (team->n_taken + n_unsure, n_decoded);
}

static void
waiting_free (gpointer waiting)
{
  gst_clear_buffer (&((Waiting *)waiting)->buffer);
  g_free (waiting);
}

static void
set_up_team (Team *team, const Reading *self)
{
  const GdlDecoding *decoding = self->decoding;

  team->plan = self->plan;
  team->format = self->format;
  team->n_surfaces = self->n_surfaces;
  team->n_final = G_MAXUINT;
  gdl_decoding_init (&team->decoding, decoding->device, decoding->counter, decoding->name);
  team->decoding.owner = decoding->owner;
  g_mutex_init (&team->lock);
  g_cond_init (&team->has_changed);
  team->outputs = g_new0 (Output, team->n_decoders);
  for (guint i = 0; i < team->n_decoders; i++) {
    team->outputs[i].team = team;
    g_cond_init (&team->outputs[i].has_room);
  }
}

static void
clear_team (Team *team)
{
  for (guint i = 0; i < team->n_decoders; i++) {
    g_queue_clear_full (&team->outputs[i].frames, waiting_free);
    g_cond_clear (&team->outputs[i].has_room);
  }
  g_free (team->outputs);
  g_cond_clear (&team->has_changed);
  g_mutex_clear (&team->lock);
  g_clear_error (&team->failure);
}

/* The decoders are ahead, and what they find after @time may yet be decoded again. */
static void
pass_on_damage (const Team *team, GdlDecoding *decoding, GstClockTime time)
{
  const GstClockTime damage = team->decoding.first_damage;

  if (damage <= time && damage < decoding->first_damage)
    decoding->first_damage = damage;
}

/* @team has only its number of decoders and of waiting frames. */
static gboolean
decode_together (Reading *self, Team *team, GError **error)
{
  GdlDecoding *decoding = self->decoding;
  guint64 n_decoded = decoding->n_decoded;
  gboolean is_fine = TRUE, is_crowded = FALSE;
  GThread *thread;

  set_up_team (team, self);
  thread = g_thread_new ("dlpack-plan", run_team, team);
  for (Waiting *next; is_fine && !is_crowded && (next = wait_for_frame (team, self->position));) {
    n_decoded += next->buffer != NULL;
    decoding->n_decoded = n_decoded + count_unwanted (team, team->n_decoders);
    self->position = next->frame.position + 1;
    pass_on_damage (team, decoding, next->frame.time);
    is_fine = self->sink->frames.take (self->user_data, &next->frame, next->buffer,
                                       next->buffer ? &next->format : NULL, error);
    is_crowded = self->sink->count_decoders (self->user_data) < team->n_decoders;
    g_free (next);
  }
  if (!is_fine || is_crowded)
    stop_team (team);
  g_thread_join (thread);

  self->is_over = !team->is_stopped;
  if (self->is_over) {
    decoding->n_decoded = n_decoded + count_unwanted (team, 0);
    pass_on_damage (team, decoding, GST_CLOCK_TIME_NONE);
    is_fine = !team->failure;
    if (team->failure)
      g_propagate_error (error, g_steal_pointer (&team->failure));
  } else if (is_fine) {
    GST_INFO ("'%s' goes on with one decoder: %s", decoding->name,
              is_crowded ? "other sources have opened." : team->failure->message);
    self->must_stay_alone = !is_crowded;
    gdl_plan_resume (self->plan, self->position);
  }
  clear_team (team);
  return is_fine;
}

/* One decoder. */

static guint
count_surfaces (gpointer data, const GdlFrameFormat *format)
{
  Reading *self = data;

  self->n_surfaces = self->sink->frames.count_surfaces (self->user_data, format);
  return self->n_surfaces;
}

static gboolean
give_frame (gpointer data, const GdlPlannedFrame *frame, GstBuffer *buffer,
            const GdlFrameFormat *format, GError **error)
{
  Reading *self = data;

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
measure_runs (Reading *self, const GdlStep *step)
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
is_long (const Reading *self)
{
  return self->n_packets >= LEAST_PACKETS_ALONE &&
         self->last_time <= self->first_time / 2 + self->end / 2;
}

/* Whether several decoders would gain. If so, it gives @team its two numbers. */
static gboolean
plan_team (const Reading *self, Team *team)
{
  const guint room = GDL_MAX_SURFACES - MIN (self->n_surfaces, GDL_MAX_SURFACES);
  GstVideoInfo info;

  if (self->must_stay_alone || !is_long (self) || room < LEAST_WAITING)
    return FALSE;
  /* A software decoder has threads of its own, also where the GPU has refused the format. */
  if (self->format.width == 0 ||
      self->format.is_on_gpu != gdl_device_is_cuda (self->decoding->device))
    return FALSE;
  /* A decoder that has room for half of its run still overlaps well with the others. */
  if (self->n_wanted > (guint64)self->n_runs * MIN (2 * room, GDL_MAX_SURFACES))
    return FALSE;
  gdl_frame_format_to_info (&self->format, &info);
  team->most_waiting = CLAMP (self->most_wanted_in_run, LEAST_WAITING, room);
  team->n_decoders =
      (guint)MIN (self->sink->count_decoders (self->user_data),
                  MOST_BYTES / info.size / (OWN_FRAMES + self->n_surfaces + team->most_waiting));
  return team->n_decoders > 1;
}

/* To the end, or to a run at which @team should take over. */
static gboolean
decode_alone (Reading *self, Team *team, GError **error)
{
  static const GdlFrameSink sink = {count_surfaces, give_frame};
  g_autoptr (GdlFrameDecoder) decoder = gdl_frame_decoder_new (self->decoding, &sink, self);
  GError *failure = NULL;
  GdlStep step;

  self->n_wanted = self->n_packets = self->n_runs = self->most_wanted_in_run = 0;
  self->first_time = GST_CLOCK_TIME_NONE;
  while (gdl_plan_next (self->plan, &step, &failure)) {
    if (step.is_key) {
      const gboolean gains = plan_team (self, team);

      gdl_plan_set_splitting (self->plan, gains);
      if (gains && step.begins_run) {
        gdl_plan_put_back (self->plan, &step);
        return gdl_frame_decoder_drain (decoder, error);
      }
    }
    measure_runs (self, &step);
    if (!gdl_frame_decoder_send (decoder, &step, error))
      return FALSE;
  }
  self->is_over = TRUE;
  if (!failure)
    return gdl_frame_decoder_drain (decoder, error);
  /* The frames before a failure to read are still good. */
  gdl_frame_decoder_drain (decoder, NULL);
  g_propagate_error (error, failure);
  return FALSE;
}

gboolean
gdl_decode_in_order (GdlDecoding *decoding, GdlPlan *plan, GstClockTime duration,
                     const GdlOrderedSink *sink, gpointer user_data, GError **error)
{
  const GstClockTime end = MIN (gdl_plan_get_end (plan), duration ? duration : GST_CLOCK_TIME_NONE);
  Reading self = {decoding, plan, end, sink, user_data};

  while (!self.is_over) {
    Team team = {0};

    if (!decode_alone (&self, &team, error))
      return FALSE;
    if (self.is_over)
      break;
    GST_INFO ("'%s' goes on with up to %u decoders, and %u more surfaces for each", decoding->name,
              team.n_decoders, team.most_waiting);
    if (!decode_together (&self, &team, error))
      return FALSE;
  }
  return TRUE;
}
