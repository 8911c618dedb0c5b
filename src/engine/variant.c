/* Which prepared model a request goes to, and what is tried next when one fails.
 *
 * A variant is the model as some requests let it be: these changes, for this size. It tries them
 * all at once, then those of shape alone, then float16 alone, and ends as the model as given.
 *
 * Frames of files wait for a variant that may be float16, so that their precision does not depend
 * on how long it takes to load. All other frames run on what is ready meanwhile. A file's very
 * first frame always runs as given: it may be the only one, and is then not worth a second's wait.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/engine-private.h"

#include "engine/clip-input.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* A variant that nothing waits for is not loaded for fewer pictures than this. */
#define PICTURES_WORTH_LOADING 32
#define FIRST_FRAMES_WORTH_BATCHING 64

/* Where pictures have many sizes, so many are told apart, and so many get a model of their own. */
#define MOST_SIZES_COUNTED 64
#define MOST_SIZES_LOADED 4

/* With so many cameras, the model as given may not keep up for the seconds that each size of batch
 * takes to warm up. */
#define STREAMS_WORTH_AN_INTERIM 8

/* Each time, the model is loaded again. */
#define MOST_FINDINGS_OF_LARGE_STEPS 3

struct GdlVariant {
  GdlEngine *engine;

  /* What tells it from the others. The input is as in GdlPreparation. */
  GdlChanges wanted;
  GdlTensorInfo input;
  gboolean needs_float16;

  /* From the request that it was started for. */
  GdlInstanceOptions options;
  const gchar *fingerprint;
  guint max_batch, max_batch_as_given;
  guint interim_rows; /* a frame of each live stream; 0 where they are few */
  gboolean is_awaited, is_started;

  guint n_pictures;   /* until then */
  GdlChanges allowed; /* what has not been ruled out */
  GArray *large_steps;
  guint n_findings;
  GdlScheduler *scheduler; /* NULL before the start, and once nothing is left to try */
};

void
gdl_variant_free (GdlVariant *variant)
{
  g_array_unref (variant->large_steps);
  g_free (variant);
}

GdlTensorInfo
gdl_engine_describe_picture (const GdlEngine *engine, const GdlRequest *request)
{
  const GdlModelInfo *model = engine->instance->info;
  GdlTensorInfo picture = gdl_request_describe_input (request);

  if (model->n_inputs > 0)
    picture.name = model->inputs[0].name;
  return picture;
}

static void
try_changes (GdlVariant *variant, GdlChanges changes)
{
  const GdlPreparation preparation = {
      .changes = changes,
      .input = variant->input,
      .large_steps = (const guint *)variant->large_steps->data,
      .n_large_steps = changes & GDL_CHANGE_FLOAT16 ? variant->large_steps->len : 0,
      .fingerprint = variant->fingerprint,
  };
  const GdlModelInfo *given = variant->engine->instance->info;
  const guint rows = changes & GDL_CHANGE_BATCH ? variant->max_batch : variant->max_batch_as_given;
  GdlInstanceOptions options = variant->options;

  variant->scheduler = NULL;
  if (changes == 0)
    return;
  variant->scheduler = gdl_scheduler_new (variant->engine, variant, &preparation);
  variant->scheduler->picture = variant->options.input;
  variant->scheduler->is_awaited = variant->is_awaited && (variant->allowed & GDL_CHANGE_FLOAT16);
  if (variant->scheduler->is_awaited)
    options.warm_up = GDL_WARM_UP_NONE;
  if (variant->scheduler->is_awaited || options.most_rows >= rows)
    options.most_rows = 0;
  options.input.shape[0] = options.most_rows > 0 ? options.most_rows : rows;
  if (!(changes & GDL_CHANGE_BATCH) && given->n_inputs > 0 && given->inputs[0].shape[0] > 0) {
    options.input.shape[0] = given->inputs[0].shape[0];
    options.most_rows = 0;
  } else if (!variant->scheduler->is_awaited &&
             MIN (variant->interim_rows, rows) >= STREAMS_WORTH_AN_INTERIM) {
    options.is_interim = TRUE;
    options.warm_up = GDL_WARM_UP_LARGEST;
    options.input.shape[0] = options.most_rows = MIN (variant->interim_rows, rows);
  }
  gdl_scheduler_add_instance (variant->scheduler, &options, NULL);
}

/* A camera cannot wait for the first run of a size, so all that it may need are run ahead. More
 * cameras than that get a further instance. Many cameras first get one size, in which all fit. */
static void
start (GdlVariant *variant, const GdlRequest *request, gboolean is_awaited)
{
  const guint n_members = (guint)g_atomic_int_get (&variant->engine->n_members);
  const GdlInstance *given = variant->engine->instance;

  variant->is_started = TRUE;
  variant->is_awaited = is_awaited;
  variant->fingerprint = request->permissions.fingerprint;
  variant->max_batch = request->permissions.max_batch;
  variant->max_batch_as_given = request->max_batch_as_given;
  variant->options = (GdlInstanceOptions){
      .warm_up = request->is_live ? GDL_WARM_UP_ALL : GDL_WARM_UP_EXTREMES,
      .input = gdl_engine_describe_picture (variant->engine, request),
      .keeps_tensors = request->keep_tensors,
      .most_rows = request->is_live && !request->is_crop ? gdl_round_up_rows (2 * n_members) : 0,
  };
  if (variant->options.most_rows > 0 && !request->keep_tensors &&
      gdl_device_is_cuda (given->device) && given->info->is_cheap_to_repeat)
    variant->interim_rows = gdl_round_up_rows (n_members);
  try_changes (variant, variant->allowed);
}

/* NULL where there are too many sizes. */
static GdlVariant *
obtain_variant (GdlEngine *engine, const GdlRequest *request, GdlChanges changes)
{
  const GdlPermissions *permissions = &request->permissions;
  GdlTensorInfo input = gdl_engine_describe_picture (engine, request);
  gint64 *size = input.shape + input.ndim - 3 + (request->config.layout == GDL_LAYOUT_NCHW);
  GdlVariant *variant;

  if (permissions->size_varies && !(changes & GDL_CHANGE_SIZE))
    size[0] = size[1] = -1;
  for (guint i = 0; i < engine->variants->len; i++) {
    variant = engine->variants->pdata[i];
    if (variant->wanted == changes && variant->needs_float16 == permissions->needs_float16 &&
        gdl_dtype_equal (variant->input.dtype, input.dtype) &&
        memcmp (variant->input.shape, input.shape, sizeof input.shape) == 0)
      return variant;
  }
  if (size[0] > 0 && permissions->size_varies && engine->variants->len >= MOST_SIZES_COUNTED)
    return NULL;
  variant = g_new (GdlVariant, 1);
  *variant = (GdlVariant){
      .engine = engine,
      .wanted = changes,
      .allowed = changes,
      .input = input,
      .needs_float16 = permissions->needs_float16,
      .large_steps = g_array_new (FALSE, FALSE, sizeof (guint)),
  };
  g_ptr_array_add (engine->variants, variant);
  return variant;
}

static guint
count_sizes_loaded (const GdlEngine *engine)
{
  guint count = 0;

  for (guint i = 0; i < engine->variants->len; i++) {
    const GdlVariant *variant = engine->variants->pdata[i];

    count += variant->is_started && (variant->wanted & GDL_CHANGE_SIZE);
  }
  return count;
}

/* While every frame is compared, a scheduler is slower than the model as given. So it gets one
 * frame at a time. So does an interim instance whose batches the batch check is limiting. */
static gboolean
is_ready (GdlScheduler *scheduler)
{
  const GdlWorkers *first = scheduler->workers;
  const gboolean pads_in_vain = first->options.is_interim && !first->is_retired &&
                                gdl_batch_check_get_limit (scheduler->batch_check) != G_MAXUINT;

  /* An interim instance is retired only for one that is open. */
  return (first->instance || first->is_retired) &&
         ((gdl_model_check_has_passed (scheduler->model_check) && !pads_in_vain) ||
          ((!scheduler->is_awaited || scheduler->has_delivered) &&
           scheduler->queue.n_waiting == 0 && gdl_scheduler_count_running (scheduler) == 0));
}

/* Where sizes vary, a few get a model of their own, and the rest share one. NULL for no changes. */
static GdlVariant *
choose_variant (GdlEngine *engine, const GdlRequest *request, GdlChanges changes)
{
  GdlVariant *variant = NULL;

  if (request->permissions.size_varies && (changes & GDL_CHANGE_SIZE)) {
    variant = request->is_crop ? NULL : obtain_variant (engine, request, changes);
    if (variant && (variant->is_started || count_sizes_loaded (engine) < MOST_SIZES_LOADED))
      return variant;
    changes &= ~GDL_CHANGE_SIZE;
  }
  return changes ? obtain_variant (engine, request, changes) : NULL;
}

/* NULL where the request is to run on the model as given, for now or for good. */
static GdlScheduler *
find_scheduler (GdlEngine *engine, GdlRequest *request, GdlChanges changes)
{
  GdlVariant *variant = engine->stopping ? NULL : choose_variant (engine, request, changes);
  const gboolean waits = !request->is_live && (changes & GDL_CHANGE_FLOAT16);

  if (!variant)
    return NULL;
  if (!variant->is_started && (waits || ++variant->n_pictures >= PICTURES_WORTH_LOADING))
    start (variant, request, waits);
  if (variant->scheduler &&
      ((waits && (variant->allowed & GDL_CHANGE_FLOAT16)) || is_ready (variant->scheduler)))
    return variant->scheduler;
  request->is_provisional = variant->scheduler || !variant->is_started;
  request->awaits_loading =
      variant->scheduler ? variant->scheduler->workers[0].is_loading : !variant->is_started;
  return NULL;
}

/* Only a folder of pictures has enough of them for batches or instances to be worth setting up. */
static GdlScheduler *
route_first_frame (GdlEngine *engine, GdlRequest *request)
{
  GdlScheduler *given = engine->schedulers->pdata[0];

  request->is_provisional = TRUE;
  request->awaits_loading = given->n_batches < FIRST_FRAMES_WORTH_BATCHING;
  request->max_batch =
      request->awaits_loading && !request->is_crop ? 1 : request->max_batch_as_given;
  return given;
}

GdlScheduler *
gdl_engine_route (GdlEngine *engine, GdlRequest *request, GdlScheduler *leader)
{
  const GdlChanges changes = request->permissions.changes & ~GDL_CHANGE_FUSE;
  GdlScheduler *scheduler = NULL;

  request->is_provisional = request->awaits_loading = FALSE;
  if (request->begins_file && (changes & GDL_CHANGE_FLOAT16) && !request->permissions.needs_float16)
    return route_first_frame (engine, request);
  if (changes)
    scheduler = find_scheduler (engine, request, changes);
  /* The tensors of one frame's regions can be joined without a copy only where one run made them.
   */
  if (leader && request->keep_tensors)
    scheduler = leader;
  if (!scheduler)
    scheduler = engine->schedulers->pdata[0];
  request->max_batch = scheduler->preparation.changes & GDL_CHANGE_BATCH
                           ? request->permissions.max_batch
                           : request->max_batch_as_given;
  return scheduler;
}

gboolean
gdl_engine_prepare (GdlEngine *engine, const GdlRequest *request)
{
  const GdlChanges changes = request->permissions.changes & ~GDL_CHANGE_FUSE;
  GdlVariant *variant = changes ? choose_variant (engine, request, changes) : NULL;

  if (variant && !variant->is_started)
    start (variant, request, FALSE);
  return variant && variant->scheduler && variant->scheduler->workers[0].is_loading;
}

void
gdl_engine_reroute (GdlEngine *engine, GdlRequest *request)
{
  GdlScheduler *scheduler = gdl_engine_route (engine, request, NULL);

  gdl_request_clear_outcome (request);
  request->wants_outputs = FALSE;
  gdl_subqueue_add (&scheduler->moved, request);
  gdl_scheduler_wake (scheduler);
}

void
gdl_engine_note_rejection (GdlEngine *engine, GdlChanges changes, const GError *reason)
{
  GST_INFO ("Giving up the changes (%s): %s", gdl_changes_to_string (changes), reason->message);
  for (guint i = 0; i < GDL_N_CHANGES; i++)
    if (changes & 1U << i)
      engine->rejections[i] = g_intern_string (reason->message);
}

/* Where float16 and a change of shape have failed together, either may be the cause. */
static GdlChanges
choose_fewer (GdlVariant *variant, GdlVerdict verdict)
{
  const GdlScheduler *failed = variant->scheduler;
  const GdlChanges tried = failed->preparation.changes;

  if (verdict == GDL_VERDICT_HAS_LARGE_STEPS &&
      ++variant->n_findings <= MOST_FINDINGS_OF_LARGE_STEPS)
    return tried;
  /* A file that has had results in float32 keeps that. */
  if (failed->has_delivered && !(tried & GDL_CHANGE_FLOAT16))
    variant->allowed &= ~GDL_CHANGE_FLOAT16;
  if (verdict == GDL_VERDICT_NOT_OUR_FAULT)
    variant->allowed = 0;
  else if (verdict == GDL_VERDICT_HAS_LARGE_STEPS || verdict == GDL_VERDICT_OVERFLOWS)
    variant->allowed &= ~GDL_CHANGE_FLOAT16;
  else if (verdict == GDL_VERDICT_MIXES_ROWS ||
           (variant->needs_float16 && (tried & GDL_CHANGES_OF_SHAPE)))
    variant->allowed &= ~GDL_CHANGES_OF_SHAPE;
  else if ((tried & GDL_CHANGE_FLOAT16) && (tried & GDL_CHANGES_OF_SHAPE))
    return tried & GDL_CHANGES_OF_SHAPE;
  else
    variant->allowed &= ~tried;
  return variant->allowed;
}

/* TRUE where the user has asked for the one change that is left. */
static gboolean
insists (const GdlVariant *variant, GdlVerdict verdict, const GError *reason)
{
  GdlScheduler *scheduler = variant->scheduler;
  g_autofree gchar *text = NULL;

  if (!variant->needs_float16 || verdict != GDL_VERDICT_DIFFERS ||
      scheduler->preparation.changes != GDL_CHANGE_FLOAT16)
    return FALSE;
  gdl_model_check_waive (scheduler->model_check);
  text = g_strdup_printf ("precision=float16 changes this model's results. Set precision=auto for "
                          "those of the model as given. (%s)",
                          reason->message);
  gdl_instance_warn (variant->engine->instance, text);
  return TRUE;
}

void
gdl_variant_reject (GdlVariant *variant, GdlVerdict verdict, const GError *reason,
                    const GArray *large_steps)
{
  GdlEngine *engine = variant->engine;
  GdlScheduler *failed = variant->scheduler, *given = engine->schedulers->pdata[0];
  GdlChanges next;

  if (insists (variant, verdict, reason))
    return;
  if (large_steps)
    g_array_append_vals (variant->large_steps, large_steps->data, large_steps->len);
  next = choose_fewer (variant, verdict);
  gdl_engine_note_rejection (engine, failed->preparation.changes & ~next, reason);
  given->serial = ++engine->serial;
  try_changes (variant, next);
  gdl_scheduler_retire (failed);
}
