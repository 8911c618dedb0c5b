/* One open model with its stream and its memory.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/lane.h"

#include "device/kernel.h"
#include "device/trace.h"

#include <glib/gstdio.h>

/* Each costs an input tensor and a graph. Further shapes run without a graph. */
#define MAX_TRANSIENT_SHAPES 32

/* Running this many rows of padding takes about as long as preparing a new batch size. */
#define PADDING_WORTH_A_SIZE 4096

/* TorchScript compiles during the first few runs of each shape. */
#define RUNS_IN_A_REHEARSAL 4

struct GdlLane {
  GdlBackendHost host; /* first, so that the back end's calls find the lane */
  GdlDevice *device;
  GdlPool *pool;
  GdlLane *first; /* the lane that keeps what all have in common */
  const GdlBackend *backend;
  gchar *path;
  GHashTable *options;
  GStatBuf file;              /* as it was before the model was read */
  GdlPreparation preparation; /* owns its large steps */
  gpointer model;             /* atomic for gdl_lane_cancel() */
  const GdlModelInfo *info;

  GMutex turn_lock; /* guards the counts of turns */
  GCond turn_ended;
  guint64 turns_taken, turns_ended;

  /* For the batch whose turn it is; not used on the host. */
  GPtrArray *transient_inputs;
  guint eager_rows, avoidable_padding;

  /* Atomic: the rows that a model which keeps one shape has run. */
  gint kept_rows;

  GMutex warnings_lock;
  GPtrArray *warnings;
};

/* No event guards the release: the next user of the block is on the same stream. */
static DLManagedTensorVersioned *
host_allocate (const GdlBackendHost *host, const GdlTensorInfo *info, GError **error)
{
  g_autoptr (GstMemory) memory =
      gdl_pool_acquire (((GdlLane *)host)->pool, info->dtype, info->ndim, info->shape, error);

  return memory ? gst_dlpack_memory_export (memory, GST_DLPACK_NO_STREAM, error) : NULL;
}

static gpointer
host_capture (const GdlBackendHost *host, GdlQueueFunc queue, gpointer user_data, GError **error)
{
  return gdl_graph_capture (((GdlLane *)host)->device, host->stream, queue, user_data, error);
}

static gboolean
host_replay (const GdlBackendHost *host, gpointer graph, GError **error)
{
  return gdl_graph_launch (graph, host->stream, error);
}

static gboolean
host_synchronize (const GdlBackendHost *host, GError **error)
{
  return gdl_stream_synchronize (((GdlLane *)host)->device, host->stream, error);
}

static void
host_warn (const GdlBackendHost *host, const gchar *text)
{
  GdlLane *lane = ((GdlLane *)host)->first;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lane->warnings_lock);

  if (!g_ptr_array_find_with_equal_func (lane->warnings, text, g_str_equal, NULL))
    g_ptr_array_add (lane->warnings, g_strdup (text));
}

static void
host_debug (const GdlBackendHost *host, const gchar *text)
{
  GST_DEBUG ("%s", text);
}

static GdlLane *
lane_new (GdlDevice *device, GError **error)
{
  g_autoptr (GdlLane) lane = g_new0 (GdlLane, 1);

  lane->host = (GdlBackendHost){
      .device = gdl_device_to_dl (device),
      .error_domain = GST_DLPACK_ERROR,
      .error_invalid = GST_DLPACK_ERROR_INVALID,
      .error_not_found = GST_DLPACK_ERROR_NOT_FOUND,
      .error_no_device = GST_DLPACK_ERROR_NO_DEVICE,
      .error_no_memory = GST_DLPACK_ERROR_NO_MEMORY,
      .error_model = GST_DLPACK_ERROR_MODEL,
      .allocate = host_allocate,
      .capture = host_capture,
      .replay = host_replay,
      .free_graph = (GDestroyNotify)gdl_graph_free,
      .synchronize = host_synchronize,
      .warn = host_warn,
      .debug = host_debug,
  };
  lane->first = lane;
  lane->device = device;
  lane->pool = gdl_pool_new (device, GDL_SPACE_DEVICE, 0);
  lane->transient_inputs = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
  lane->warnings = g_ptr_array_new_with_free_func (g_free);
  g_mutex_init (&lane->turn_lock);
  g_cond_init (&lane->turn_ended);
  g_mutex_init (&lane->warnings_lock);
  return gdl_stream_new (device, &lane->host.stream, error) ? g_steal_pointer (&lane) : NULL;
}

static gboolean
open_model (GdlLane *lane, const GdlBackend *backend, const gchar *path, GHashTable *options,
            GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (lane->device);
  g_autoptr (GdlTraced) traced = gdl_traced ("load");

  lane->backend = backend;
  lane->path = g_strdup (path);
  lane->options = g_hash_table_ref (options);
  g_stat (path, &lane->file);
  g_atomic_pointer_set (&lane->model, backend->open (&lane->host, path, options, error));
  if (lane->model)
    lane->info = backend->describe (lane->model);
  return lane->model != NULL;
}

GdlLane *
gdl_lane_open (GdlDevice *device, const GdlRuntime *runtime, GError **error)
{
  g_autoptr (GdlLane) lane = lane_new (device, error);

  if (lane && runtime &&
      !open_model (lane, runtime->backend, runtime->model, runtime->options, error))
    return NULL;
  return g_steal_pointer (&lane);
}

static GstMemory *
find_transient_input (const GdlLane *lane, const GdlTensorInfo *info)
{
  for (guint i = 0; i < lane->transient_inputs->len; i++)
    if (gdl_tensor_fits (gst_dlpack_memory_get_tensor (lane->transient_inputs->pdata[i]), info))
      return lane->transient_inputs->pdata[i];
  return NULL;
}

static gboolean
check_wanted (GdlLane *lane, GError **error)
{
  return !g_atomic_int_get (&lane->host.cancelled) ||
         gdl_fail (error, GST_DLPACK_ERROR_MODEL, "The model is being closed.");
}

gboolean
gdl_lane_rehearse (GdlLane *lane, const GdlTensorInfo *info, gboolean transient, GError **error)
{
  const guint n_runs = transient ? RUNS_IN_A_REHEARSAL : 1;
  g_autoptr (GstMemory) input = gdl_lane_acquire_input (lane, info, &transient, error);
  g_autoptr (GArray) outputs = gdl_named_tensors_new ();
  gboolean queued =
      input && gdl_stream_zero (lane->device, lane->host.stream,
                                gst_dlpack_memory_get_tensor (input)->data, input->size, error);

  for (guint run = 0; queued && run < n_runs; run++)
    queued = check_wanted (lane, error) &&
             gdl_lane_run (lane, &input, 1, transient, outputs, NULL, error);
  if (queued && !transient)
    lane->eager_rows = MAX (lane->eager_rows, info->ndim == 4 ? (guint)info->shape[0] : 1);
  return gdl_stream_synchronize (lane->device, lane->host.stream, queued ? error : NULL) && queued;
}

/* Otherwise frames would go to two different models. */
static gboolean
check_unchanged (const GdlLane *lane, GError **error)
{
  const GStatBuf *then = &lane->file;
  GStatBuf now;

  return (g_stat (lane->path, &now) == 0 && now.st_ino == then->st_ino &&
          now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
          now.st_mtim.tv_nsec == then->st_mtim.tv_nsec) ||
         gdl_fail (error, GST_DLPACK_ERROR_MODEL, "Its file has changed since it was loaded.");
}

GdlLane *
gdl_lane_new_another (GdlLane *first, const GdlPreparation *preparation, guint n_cores,
                      GError **error)
{
  GdlLane *lane = lane_new (first->device, error);

  if (!lane)
    return NULL;
  lane->first = first;
  lane->host.n_cores = n_cores;
  if (preparation->changes == 0) {
    lane->kept_rows = g_atomic_int_get (&first->kept_rows);
    return lane;
  }
  lane->preparation = *preparation;
  lane->preparation.large_steps =
      g_memdup2 (preparation->large_steps, preparation->n_large_steps * sizeof (guint));
  lane->preparation.given_model = first->model;
  lane->host.preparation = &lane->preparation;
  return lane;
}

gboolean
gdl_lane_load (GdlLane *lane, GError **error)
{
  const GdlLane *first = lane->first;

  return check_wanted (lane, error) &&
         open_model (lane, first->backend, first->path, first->options, error) &&
         check_unchanged (first, error) && check_wanted (lane, error);
}

void
gdl_lane_cancel (GdlLane *lane)
{
  gpointer model;

  g_atomic_int_set (&lane->host.cancelled, TRUE);
  model = g_atomic_pointer_get (&lane->model);
  if (model && lane->backend->interrupt)
    lane->backend->interrupt (model);
}

void
gdl_lane_approve (GdlLane *lane, guint rows)
{
  if (lane->backend->approve)
    lane->backend->approve (lane->model, rows);
}

void
gdl_lane_close (GdlLane *lane)
{
  g_autoptr (GdlEntered) entered = gdl_entered (lane->device);

  if (lane->model) {
    gdl_stream_synchronize (lane->device, lane->host.stream, NULL);
    lane->backend->close (lane->model);
  }
  g_free (lane->path);
  g_free ((gpointer)lane->preparation.large_steps);
  g_clear_pointer (&lane->options, g_hash_table_unref);
  g_ptr_array_unref (lane->transient_inputs);
  gdl_pool_free (lane->pool);
  gdl_stream_free (lane->device, lane->host.stream);
  g_ptr_array_unref (lane->warnings);
  g_mutex_clear (&lane->turn_lock);
  g_cond_clear (&lane->turn_ended);
  g_mutex_clear (&lane->warnings_lock);
  g_free (lane);
}

GdlDevice *
gdl_lane_get_device (const GdlLane *lane)
{
  return lane->device;
}

GdlStream
gdl_lane_get_stream (const GdlLane *lane)
{
  return lane->host.stream;
}

GdlPool *
gdl_lane_get_pool (const GdlLane *lane)
{
  return lane->pool;
}

const GdlModelInfo *
gdl_lane_get_info (const GdlLane *lane)
{
  return lane->info;
}

void
gdl_lane_warn (GdlLane *lane, const gchar *text)
{
  host_warn (&lane->host, text);
}

const gchar *
gdl_lane_get_warning (GdlLane *lane, guint index)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lane->warnings_lock);

  return index < lane->warnings->len ? lane->warnings->pdata[index] : NULL;
}

guint64
gdl_lane_take_turn (GdlLane *lane)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lane->turn_lock);

  return ++lane->turns_taken;
}

void
gdl_lane_wait_for_turn (GdlLane *lane, guint64 turn)
{
  g_mutex_lock (&lane->turn_lock);
  while (lane->turns_ended + 1 != turn)
    g_cond_wait (&lane->turn_ended, &lane->turn_lock);
  g_mutex_unlock (&lane->turn_lock);
}

void
gdl_lane_end_turn (GdlLane *lane, guint64 turn)
{
  gdl_lane_wait_for_turn (lane, turn);
  g_mutex_lock (&lane->turn_lock);
  lane->turns_ended = turn;
  g_cond_broadcast (&lane->turn_ended);
  g_mutex_unlock (&lane->turn_lock);
}

guint
gdl_round_up_rows (guint count)
{
  const guint power = count > 1 ? 1U << g_bit_storage (count - 1) : 1;

  return power >= 16 && count <= power / 4 * 3 ? power / 4 * 3 : power;
}

/* A larger size that is ready serves until its padding has cost as much as preparing @bucket would.
 * So the last few frames of a file cause no pause. */
static guint
choose_transient_rows (GdlLane *lane, guint bucket, guint limit, gboolean is_urgent)
{
  gint64 ready = G_MAXINT64;

  for (guint i = 0; i < lane->transient_inputs->len; i++) {
    const DLTensor *input = gst_dlpack_memory_get_tensor (lane->transient_inputs->pdata[i]);

    if (input->shape[0] >= bucket && input->shape[0] <= limit)
      ready = MIN (ready, input->shape[0]);
  }
  if (ready == G_MAXINT64)
    return bucket;
  lane->avoidable_padding += is_urgent ? (guint)ready - bucket : 0;
  if (lane->avoidable_padding < PADDING_WORTH_A_SIZE)
    return (guint)ready;
  lane->avoidable_padding = 0;
  return bucket;
}

guint
gdl_lane_choose_rows (GdlLane *lane, guint n_frames, guint limit, gboolean transient,
                      gboolean is_urgent)
{
  const guint bucket = MIN (gdl_round_up_rows (n_frames), limit);
  const guint kept_rows = (guint)g_atomic_int_get (&lane->kept_rows);

  /* An element with a smaller limit than the first shares its size. The back end refuses more. */
  if (lane->info->keeps_one_shape)
    return n_frames <= kept_rows ? kept_rows : limit;
  if (!gdl_device_is_cuda (lane->device) || !(transient || lane->info->prefers_few_shapes))
    return n_frames;
  if (transient)
    return choose_transient_rows (lane, bucket, limit, is_urgent);
  /* Without a graph for each shape, every change of shape costs a new plan. So only grow. */
  lane->eager_rows = MAX (lane->eager_rows, bucket);
  return MIN (lane->eager_rows, limit);
}

void
gdl_lane_rehearse_smaller_batches (GdlLane *lane, const GdlTensorInfo *input)
{
  GdlTensorInfo smaller = *input;

  if (lane->info->keeps_one_shape || find_transient_input (lane, input))
    return;
  /* A size that fails here says why when a real batch has it. */
  for (guint rows = 1;
       rows < input->shape[0] && lane->transient_inputs->len + 1 < MAX_TRANSIENT_SHAPES;
       rows = gdl_round_up_rows (rows + 1)) {
    smaller.shape[0] = rows;
    if (!find_transient_input (lane, &smaller) && !gdl_lane_rehearse (lane, &smaller, TRUE, NULL))
      return;
  }
}

GstMemory *
gdl_lane_acquire_input (GdlLane *lane, const GdlTensorInfo *info, gboolean *transient,
                        GError **error)
{
  GstMemory *input = *transient ? find_transient_input (lane, info) : NULL;

  if (input)
    return gst_memory_ref (input);
  input = gdl_pool_acquire (lane->pool, info->dtype, info->ndim, info->shape, error);
  *transient = *transient && lane->transient_inputs->len < MAX_TRANSIENT_SHAPES;
  if (input && *transient)
    g_ptr_array_add (lane->transient_inputs, gst_memory_ref (input));
  return input;
}

static void
named_tensor_clear (gpointer data)
{
  gst_memory_unref (((GdlNamedTensor *)data)->memory);
}

GArray *
gdl_named_tensors_new (void)
{
  GArray *tensors = g_array_new (FALSE, FALSE, sizeof (GdlNamedTensor));

  g_array_set_clear_func (tensors, named_tensor_clear);
  return tensors;
}

static gboolean
take_output (GdlLane *lane, const gchar *name, DLManagedTensorVersioned *managed, GArray *outputs,
             GError **error)
{
  GdlNamedTensor output = {name, gst_dlpack_memory_import (managed, GST_DLPACK_NO_STREAM, error)};

  if (!output.memory) {
    g_prefix_error (error, "The model's output '%s' cannot be used. ", name);
    return FALSE;
  }
  g_array_append_val (outputs, output);
  if (gdl_memory_get_device (output.memory) != lane->device ||
      !gdl_tensor_is_compact (gst_dlpack_memory_get_tensor (output.memory)))
    return gdl_fail (
        error, GST_DLPACK_ERROR_MODEL,
        "The model's output '%s' is strided or not on %s. Make it contiguous, on that device.",
        name, gdl_device_get_name (lane->device));
  return TRUE;
}

gboolean
gdl_lane_run (GdlLane *lane, GstMemory *const *inputs, guint n_inputs, gboolean transient,
              GArray *outputs, GstMemory **peaks, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (lane->device);
  g_autoptr (GdlTraced) traced = gdl_traced ("model");
  GdlBackendRun run = {.n_inputs = n_inputs, .transient = transient};
  gboolean usable = TRUE;

  for (guint i = 0; i < n_inputs; i++)
    if (!gst_dlpack_memory_wait (inputs[i], lane->host.stream, error))
      return FALSE;
  /* The caller's references cover the queued work, so the deleters need not touch the stream. */
  for (guint i = 0; i < n_inputs; i++)
    run.inputs[i] = gst_dlpack_memory_export (inputs[i], GST_DLPACK_NO_STREAM, NULL);
  if (!lane->backend->run (lane->model, &run, error))
    return FALSE;
  if (lane->info->keeps_one_shape && gst_dlpack_memory_get_tensor (inputs[0])->ndim > 0)
    g_atomic_int_set (&lane->kept_rows, (gint)gst_dlpack_memory_get_tensor (inputs[0])->shape[0]);
  for (guint i = 0; i < run.n_outputs; i++)
    usable &=
        take_output (lane, run.output_names[i], run.outputs[i], outputs, usable ? error : NULL);
  if (usable && peaks && lane->info->has_peaks) {
    *peaks = gst_memory_ref (g_array_index (outputs, GdlNamedTensor, outputs->len - 1).memory);
    g_array_set_size (outputs, outputs->len - 1);
  }
  return usable;
}
