/* Which instances a model gets, and opening them beside the running streams.
 *
 * A small model that takes one frame at a time leaves most of a GPU unused, and gets further
 * instances while frames pile up. On the CPU such a model spreads badly over the cores. There the
 * further instances share the cores out, and take the place of the first, which has them all.
 *
 * Where full batches keep queueing, the model is what limits the rate. Then fused instances take
 * those batches over, and a model with short batches gets two, whose gaps fill each other.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/engine-private.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

#define MOST_AUTOMATIC_INSTANCES 8

/* More than one file keeps waiting, so that a single short clip does not pay for loading twice. */
#define FRAMES_PER_INSTANCE 8

/* One file has frames enough in flight for this many. */
#define MOST_INSTANCES_SHARING_CORES 4
#define BATCHES_BEFORE_SHARING_CORES 8

/* More than one camera's 3 and a finished one that still counts as running. A share of the cores
 * would make each of that camera's frames later. */
#define FRAMES_IN_A_PILE 5

#define BACKLOG_FOR_LARGER_BATCHES 2
#define BACKLOG_AT_THE_LIMIT 24
#define SHORT_BATCH_MICROSECONDS 10000

static guint
count_sharing_cores (void)
{
  static gsize count;

  if (g_once_init_enter (&count))
    g_once_init_leave (&count, MIN (g_get_num_processors (), MOST_INSTANCES_SHARING_CORES));
  return (guint)count;
}

/* The shares add up to all the cores, which can have become fewer than the instances. */
static guint
share_out_cores (guint index)
{
  return MAX ((g_get_num_processors () + index) / count_sharing_cores (), 1);
}

static gboolean
frames_pile_up (const GdlScheduler *scheduler)
{
  return scheduler->queue.n_waiting + gdl_scheduler_count_running (scheduler) >= FRAMES_IN_A_PILE;
}

/* Only a complete set uses all the cores. */
gboolean
gdl_scheduler_shares_cores (const GdlScheduler *scheduler)
{
  guint n_open = 0;

  for (guint i = 1; i < scheduler->n_instances; i++)
    n_open += scheduler->workers[i].instance && scheduler->workers[i].options.n_cores > 0;
  return n_open == count_sharing_cores () && frames_pile_up (scheduler);
}

static gboolean
warm_up (GdlInstance *instance, const GdlInstanceOptions *options, GError **error)
{
  const GdlModelInfo *model = instance->info;
  const gboolean transient = model->replays && !options->keeps_tensors;
  const gboolean takes_any_rows = options->input.ndim >= 4 && !instance->keeps_one_shape &&
                                  (model->n_inputs == 0 || model->inputs[0].shape[0] <= 0);
  GdlTensorInfo input = options->input;

  if (options->warm_up == GDL_WARM_UP_NONE || !gdl_device_is_cuda (instance->device))
    return TRUE;
  for (guint rows = 1; transient && takes_any_rows && rows < options->input.shape[0];
       rows = gdl_round_up_rows (rows + 1)) {
    input.shape[0] = rows;
    if ((options->warm_up == GDL_WARM_UP_ALL ||
         (options->warm_up == GDL_WARM_UP_EXTREMES && rows == 1)) &&
        !gdl_instance_warm_up (instance, &input, TRUE, error))
      return FALSE;
  }
  return gdl_instance_warm_up (instance, &options->input, transient, error);
}

static gboolean
is_wanted (const GdlWorkers *workers)
{
  return !workers->is_retired && !workers->scheduler->engine->stopping;
}

static void
set_loading_instance (GdlWorkers *workers, GdlInstance *instance)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&workers->scheduler->engine->lock);

  workers->loading_instance = instance;
  if (!is_wanted (workers))
    gdl_instance_cancel (instance);
}

static void
load_reference (gpointer data)
{
  const GdlWorkers *workers = data;

  gdl_model_check_load (workers->scheduler->model_check, !workers->options.keeps_tensors);
}

static void
begin_work (GdlWorkers *workers, GdlInstance *instance)
{
  GdlScheduler *scheduler = workers->scheduler;

  if (scheduler->variant && workers == scheduler->workers) {
    scheduler->serial = ++scheduler->engine->serial;
    scheduler->approved_rows = instance->info->approved_rows;
    gdl_batch_check_trust (scheduler->batch_check, scheduler->approved_rows);
    /* Frames are waiting, so the reference loads beside their first run. */
    if (scheduler->is_awaited)
      gdl_engine_start_thread (scheduler->engine, load_reference, workers);
  }
  if (workers != scheduler->workers && scheduler->workers[0].options.is_interim) {
    scheduler->workers[0].is_retired = TRUE;
    g_cond_broadcast (&scheduler->workers[0].due);
  }
  workers->instance = instance;
  scheduler->backlog = 0;
  gdl_workers_start (workers);
}

static void
give_up (GdlWorkers *workers, const GError *error)
{
  GdlScheduler *scheduler = workers->scheduler;
  g_autofree gchar *text = NULL;

  if (workers->options.is_fused || workers == scheduler->workers) {
    gdl_workers_reject (workers, GDL_VERDICT_FAILS, error, NULL);
    return;
  }
  scheduler->cannot_grow = TRUE;
  text =
      g_strdup_printf ("A further instance of the model cannot be loaded, so fewer frames run at "
                       "once. Set instances=1 to accept that. (%s)",
                       error->message);
  gdl_instance_warn (scheduler->engine->instance, text);
}

/* Without the lock. An instance that frames do not wait for takes none until it is as fast as it
 * will be. */
static void
open_instance (gpointer data)
{
  GdlWorkers *workers = data;
  GdlScheduler *scheduler = workers->scheduler;
  GdlEngine *engine = scheduler->engine;
  const GdlInstanceOptions *options = &workers->options;
  GdlPreparation preparation = {0};
  g_autoptr (GError) error = NULL;
  g_autoptr (GdlInstance) instance = NULL;

  if (scheduler->variant || options->is_fused)
    preparation = scheduler->preparation;
  preparation.changes |= options->is_fused ? GDL_CHANGE_FUSE : 0;
  instance = gdl_instance_new_another (engine->instance, &preparation, options->n_cores, &error);
  if (instance) {
    instance->keeps_one_shape = options->is_interim;
    set_loading_instance (workers, instance);
  }
  if (instance && gdl_instance_load (instance, &error) && warm_up (instance, options, &error) &&
      preparation.changes && options->warm_up != GDL_WARM_UP_NONE)
    load_reference (workers);
  GST_INFO ("An instance with the changes (%s): %s", gdl_changes_to_string (preparation.changes),
            error ? error->message : "open");

  g_mutex_lock (&engine->lock);
  workers->loading_instance = NULL;
  workers->is_loading = FALSE;
  if (is_wanted (workers) && error)
    give_up (workers, error);
  else if (is_wanted (workers))
    begin_work (workers, g_steal_pointer (&instance));
  g_mutex_unlock (&engine->lock);
}

void
gdl_scheduler_add_instance (GdlScheduler *scheduler, const GdlInstanceOptions *options,
                            GdlInstance *instance)
{
  GdlWorkers *workers = &scheduler->workers[scheduler->n_instances++];

  *workers = (GdlWorkers){
      .scheduler = scheduler,
      .options = *options,
      .is_loading = !instance,
      .alarm = G_MAXINT64,
      .check.is_fused = options->is_fused,
  };
  g_cond_init (&workers->due);
  if (instance)
    begin_work (workers, instance);
  else
    gdl_engine_start_thread (scheduler->engine, open_instance, workers);
}

void
gdl_workers_reject (GdlWorkers *workers, GdlVerdict verdict, const GError *reason,
                    const GArray *large_steps)
{
  GdlScheduler *scheduler = workers->scheduler;

  if (!is_wanted (workers))
    return;
  /* The range of values is the same, fused or not. */
  if (scheduler->variant && !(workers->options.is_fused &&
                              (verdict == GDL_VERDICT_DIFFERS || verdict == GDL_VERDICT_FAILS))) {
    gdl_variant_reject (scheduler->variant, verdict, reason, large_steps);
    return;
  }
  gdl_engine_note_rejection (scheduler->engine, GDL_CHANGE_FUSE, reason);
  scheduler->cannot_fuse = TRUE;
  for (GdlWorkers *each = scheduler->workers; each < scheduler->workers + scheduler->n_instances;
       each++) {
    each->is_retired |= each->options.is_fused;
    g_cond_broadcast (&each->due);
  }
}

static gboolean
is_on_host (const GdlScheduler *scheduler)
{
  return !gdl_device_is_cuda (scheduler->engine->instance->device);
}

/* Those with no limit of their own. */
static guint
count_instances (const GdlScheduler *scheduler, gboolean are_fused)
{
  guint count = 0;

  for (guint i = 0; i < scheduler->n_instances; i++)
    count += scheduler->workers[i].options.is_fused == are_fused &&
             scheduler->workers[i].options.most_rows == 0;
  return count;
}

/* For a model that takes one frame at a time. */
static guint
count_for_single_frames (const GdlScheduler *scheduler, gboolean has_graph)
{
  if (!is_on_host (scheduler))
    return has_graph ? MIN (1 + scheduler->queue.n_waiting / FRAMES_PER_INSTANCE,
                            MOST_AUTOMATIC_INSTANCES)
                     : 1;
  /* Another element has stated the number of instances. */
  if (scheduler->n_instances > 1 &&
      scheduler->workers[scheduler->n_instances - 1].options.n_cores == 0)
    return 1;
  if (count_sharing_cores () == 1 || !frames_pile_up (scheduler) ||
      scheduler->n_batches < BATCHES_BEFORE_SHARING_CORES)
    return 1;
  return 1 + count_sharing_cores ();
}

/* Half of the GPU is left to the decoders and to others. */
static gboolean
has_memory_to_spare (const GdlScheduler *scheduler)
{
  gsize free_bytes, total_bytes;

  gdl_device_get_memory (scheduler->engine->instance->device, &free_bytes, &total_bytes);
  return free_bytes > total_bytes / 2;
}

/* Whether to add an instance for full batches, and if so whether a fused one. */
static gboolean
is_at_the_limit (const GdlWorkers *workers, const GdlRequest *request, GdlInstanceOptions *options)
{
  const GdlScheduler *scheduler = workers->scheduler;
  const GdlModelInfo *model = workers->instance->info;
  const guint wanted = request->instances > 0
                           ? request->instances
                           : 1 + (scheduler->batch_time < SHORT_BATCH_MICROSECONDS);

  if (scheduler->backlog < BACKLOG_AT_THE_LIMIT || !request->permissions.adds_instances ||
      !model->needs_batch_check || !gdl_batch_is_transient (workers->instance, request) ||
      options->input.shape[0] != request->max_batch ||
      gdl_batch_check_get_proven_rows (scheduler->batch_check) < request->max_batch)
    return FALSE;
  options->is_fused = (request->permissions.changes & GDL_CHANGE_FUSE) && !scheduler->cannot_fuse &&
                      g_strcmp0 (model->precision, "float16") == 0;
  return count_instances (scheduler, options->is_fused) < wanted &&
         (options->is_fused || !scheduler->engine->runs_user_code);
}

/* FALSE where there are enough. */
static gboolean
choose_instance (const GdlWorkers *workers, const GdlRequest *request, GdlInstanceOptions *options)
{
  GdlScheduler *scheduler = workers->scheduler;
  const guint n_plain = count_instances (scheduler, FALSE);
  const gboolean has_graph = gdl_batch_is_transient (workers->instance, request);
  const gboolean runs_singly =
      request->max_batch == 1 || gdl_batch_check_get_failure (scheduler->batch_check);

  if (n_plain == 0) {
    options->warm_up = GDL_WARM_UP_ALL;
    if (workers->options.is_interim && 2 * workers->options.most_rows < request->max_batch)
      options->most_rows = 2 * workers->options.most_rows;
    options->input.shape[0] = options->most_rows > 0 ? options->most_rows : request->max_batch;
    return scheduler->backlog >= BACKLOG_FOR_LARGER_BATCHES || request->instances > 1 ||
           workers->options.is_interim;
  }
  if (n_plain < request->instances && !scheduler->engine->runs_user_code)
    return TRUE;
  if (runs_singly) {
    options->n_cores = is_on_host (scheduler) ? share_out_cores (n_plain - 1) : 0;
    return request->instances == 0 && workers->instance->info->is_cheap_to_repeat &&
           n_plain < count_for_single_frames (scheduler, has_graph);
  }
  if (!is_at_the_limit (workers, request, options))
    return FALSE;
  scheduler->backlog = 0;
  return has_memory_to_spare (scheduler);
}

static void
time_batch (GdlWorkers *workers)
{
  const gint64 now = g_get_monotonic_time ();
  const gint64 time = MIN (now - workers->last_finish, 2 * SHORT_BATCH_MICROSECONDS);

  workers->scheduler->batch_time += (time - workers->scheduler->batch_time) / 8;
  workers->last_finish = now;
}

/* One at a time: runtimes take turns at setting up anyway, and so each instance helps sooner. */
void
gdl_scheduler_grow (GdlWorkers *workers, const GdlRequest *request, const GdlTensorInfo *input)
{
  GdlScheduler *scheduler = workers->scheduler;
  GdlInstanceOptions options = {.input = *input, .keeps_tensors = request->keep_tensors};

  time_batch (workers);
  if (!scheduler->model_check || scheduler->cannot_grow || scheduler->engine->stopping ||
      scheduler->n_instances == GDL_INSTANCE_SLOTS ||
      scheduler->workers[scheduler->n_instances - 1].is_loading || request->error ||
      (request->awaits_loading && request->instances == 0))
    return;
  if (gdl_batch_is_transient (workers->instance, request))
    options.warm_up = GDL_WARM_UP_LARGEST;
  if (!choose_instance (workers, request, &options))
    return;
  if (options.is_fused && !scheduler->variant && !scheduler->preparation.fingerprint) {
    scheduler->picture = gdl_engine_describe_picture (scheduler->engine, request);
    scheduler->preparation.input = scheduler->picture;
    scheduler->preparation.fingerprint = request->permissions.fingerprint;
  }
  GST_INFO ("Adding instance %u%s: %u frames wait, a batch takes %" G_GINT64_FORMAT
            " us, and instances is %u (0 is automatic)",
            scheduler->n_instances + 1, options.is_fused ? ", fused" : "",
            scheduler->queue.n_waiting, scheduler->batch_time, request->instances);
  gdl_scheduler_add_instance (scheduler, &options, NULL);
}
