/* One open model with its stream and its memory.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/instance.h"

#include "device/capture-lock.h"
#include "device/kernel.h"
#include "device/trace.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackbackend", "The runtimes of models")

/* Each costs an input tensor and a graph. Further shapes run without a graph. */
#define MAX_TRANSIENT_SHAPES 32

/* Running this many rows of padding takes about as long as preparing a new batch size. */
#define PADDING_WORTH_A_SIZE 4096

/* TorchScript compiles during the first few runs of each shape. */
#define RUNS_TO_WARM_UP 4

/* No event guards the release: the next user of the block is on the same stream. */
static DLManagedTensorVersioned *
host_allocate (const GdlBackendHost *host, const GdlTensorInfo *info, GError **error)
{
  g_autoptr (GstMemory) memory =
      gdl_pool_acquire (((GdlInstance *)host)->pool, info->dtype, info->ndim, info->shape, error);

  return memory ? gst_dlpack_memory_export (memory, GST_DLPACK_NO_STREAM, error) : NULL;
}

static gboolean
check_wanted (GdlInstance *instance, GError **error)
{
  return !g_atomic_int_get (&instance->host.cancelled) ||
         gdl_fail (error, GST_DLPACK_ERROR_MODEL, "The model is being closed.");
}

static gpointer
host_capture (const GdlBackendHost *host, GdlCaptureFunc queue, gpointer user_data, GError **error)
{
  /* Under the lock, so that whoever cancels and then takes it knows that none will follow. */
  g_autoptr (GdlCaptureLock) alone = gdl_capture_lock_take ();

  if (!check_wanted ((GdlInstance *)host, error))
    return NULL;
  return gdl_graph_capture (((GdlInstance *)host)->device, host->stream, queue, user_data, error);
}

static gboolean
host_replay (const GdlBackendHost *host, gpointer graph, GError **error)
{
  ((GdlInstance *)host)->has_replayed = TRUE;
  return gdl_graph_launch (graph, host->stream, error);
}

static gboolean
host_synchronize (const GdlBackendHost *host, GError **error)
{
  return gdl_stream_synchronize (((GdlInstance *)host)->device, host->stream, error);
}

static void
host_warn (const GdlBackendHost *host, const gchar *text)
{
  GdlInstance *instance = ((GdlInstance *)host)->first;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&instance->warnings_lock);

  if (!g_ptr_array_find_with_equal_func (instance->warnings, text, g_str_equal, NULL))
    g_ptr_array_add (instance->warnings, g_strdup (text));
}

static void
host_debug (const GdlBackendHost *host, const gchar *text)
{
  GST_DEBUG ("%s", text);
}

static GdlInstance *
instance_new (GdlDevice *device, GError **error)
{
  g_autoptr (GdlInstance) instance = g_new0 (GdlInstance, 1);

  instance->host = (GdlBackendHost){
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
  instance->first = instance;
  instance->device = device;
  instance->pool = gdl_pool_new (device, GDL_SPACE_DEVICE, 0);
  instance->transient_inputs = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
  instance->warnings = g_ptr_array_new_with_free_func (g_free);
  g_mutex_init (&instance->turn_lock);
  g_cond_init (&instance->turn_ended);
  g_mutex_init (&instance->warnings_lock);
  return gdl_stream_new (device, &instance->host.stream, error) ? g_steal_pointer (&instance)
                                                                : NULL;
}

static gboolean
open_model (GdlInstance *instance, const GdlBackend *backend, const gchar *path,
            GHashTable *options, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (instance->device);
  g_autoptr (GdlTraced) traced = gdl_traced ("load");

  instance->backend = backend;
  instance->path = g_strdup (path);
  instance->options = g_hash_table_ref (options);
  g_stat (path, &instance->file);
  g_atomic_pointer_set (&instance->model, backend->open (&instance->host, path, options, error));
  if (!instance->model)
    return FALSE;
  instance->info = backend->describe (instance->model);
  instance->keeps_one_shape |= instance->info->keeps_one_shape;
  return TRUE;
}

GdlInstance *
gdl_instance_open (GdlDevice *device, const GdlRuntime *runtime, GError **error)
{
  g_autoptr (GdlInstance) instance = instance_new (device, error);

  if (instance && runtime &&
      !open_model (instance, runtime->backend, runtime->model, runtime->options, error))
    return NULL;
  return g_steal_pointer (&instance);
}

static GstMemory *
find_transient_input (const GdlInstance *instance, const GdlTensorInfo *info)
{
  for (guint i = 0; i < instance->transient_inputs->len; i++)
    if (gdl_tensor_fits (gst_dlpack_memory_get_tensor (instance->transient_inputs->pdata[i]), info))
      return instance->transient_inputs->pdata[i];
  return NULL;
}

gboolean
gdl_instance_warm_up (GdlInstance *instance, const GdlTensorInfo *info, gboolean transient,
                      GError **error)
{
  const guint n_runs = transient ? RUNS_TO_WARM_UP : 1;
  g_autoptr (GstMemory) input = gdl_instance_acquire_input (instance, info, &transient, error);
  g_autoptr (GArray) outputs = gdl_named_tensors_new ();
  gboolean queued =
      input && gdl_stream_zero (instance->device, instance->host.stream,
                                gst_dlpack_memory_get_tensor (input)->data, input->size, error);

  for (guint run = 0; queued && run < n_runs; run++)
    queued = check_wanted (instance, error) &&
             gdl_instance_run (instance, &input, 1, transient, outputs, NULL, error);
  if (queued && !transient)
    instance->eager_rows = MAX (instance->eager_rows, info->ndim >= 4 ? (guint)info->shape[0] : 1);
  return gdl_stream_synchronize (instance->device, instance->host.stream, queued ? error : NULL) &&
         queued;
}

/* Otherwise frames would go to two different models. */
static gboolean
check_unchanged (const GdlInstance *instance, GError **error)
{
  const GStatBuf *then = &instance->file;
  GStatBuf now;

  return (g_stat (instance->path, &now) == 0 && now.st_ino == then->st_ino &&
          now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
          now.st_mtim.tv_nsec == then->st_mtim.tv_nsec) ||
         gdl_fail (error, GST_DLPACK_ERROR_MODEL, "Its file has changed since it was loaded.");
}

GdlInstance *
gdl_instance_new_another (GdlInstance *first, const GdlPreparation *preparation, guint n_cores,
                          GError **error)
{
  GdlInstance *instance = instance_new (first->device, error);

  if (!instance)
    return NULL;
  instance->first = first;
  instance->host.n_cores = n_cores;
  if (preparation->changes == 0) {
    instance->kept_rows = g_atomic_int_get (&first->kept_rows);
    return instance;
  }
  instance->preparation = *preparation;
  instance->preparation.given_model = first->model;
  instance->host.preparation = &instance->preparation;
  return instance;
}

gboolean
gdl_instance_load (GdlInstance *instance, GError **error)
{
  const GdlInstance *first = instance->first;

  return check_wanted (instance, error) &&
         open_model (instance, first->backend, first->path, first->options, error) &&
         check_unchanged (first, error) && check_wanted (instance, error);
}

void
gdl_instance_cancel (GdlInstance *instance)
{
  gpointer model;

  g_atomic_int_set (&instance->host.cancelled, TRUE);
  model = g_atomic_pointer_get (&instance->model);
  if (model && instance->backend->interrupt)
    instance->backend->interrupt (model);
}

void
gdl_instance_close (GdlInstance *instance)
{
  g_autoptr (GdlEntered) entered = gdl_entered (instance->device);

  if (instance->model) {
    gdl_stream_synchronize (instance->device, instance->host.stream, NULL);
    instance->backend->close (instance->model);
  }
  g_free (instance->path);
  g_clear_pointer (&instance->options, g_hash_table_unref);
  g_ptr_array_unref (instance->transient_inputs);
  gdl_pool_free (instance->pool);
  gdl_stream_free (instance->device, instance->host.stream);
  g_ptr_array_unref (instance->warnings);
  g_mutex_clear (&instance->turn_lock);
  g_cond_clear (&instance->turn_ended);
  g_mutex_clear (&instance->warnings_lock);
  g_free (instance);
}

void
gdl_instance_warn (GdlInstance *instance, const gchar *text)
{
  host_warn (&instance->host, text);
}

const gchar *
gdl_instance_get_warning (GdlInstance *instance, guint index)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&instance->warnings_lock);

  return index < instance->warnings->len ? instance->warnings->pdata[index] : NULL;
}

guint64
gdl_instance_take_turn (GdlInstance *instance)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&instance->turn_lock);

  return ++instance->turns_taken;
}

gboolean
gdl_instance_is_free (GdlInstance *instance)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&instance->turn_lock);

  return instance->turns_taken == instance->turns_ended;
}

void
gdl_instance_wait_for_turn (GdlInstance *instance, guint64 turn)
{
  g_mutex_lock (&instance->turn_lock);
  while (instance->turns_ended + 1 != turn)
    g_cond_wait (&instance->turn_ended, &instance->turn_lock);
  g_mutex_unlock (&instance->turn_lock);
}

void
gdl_instance_end_turn (GdlInstance *instance, guint64 turn)
{
  gdl_instance_wait_for_turn (instance, turn);
  g_mutex_lock (&instance->turn_lock);
  instance->turns_ended = turn;
  g_cond_broadcast (&instance->turn_ended);
  g_mutex_unlock (&instance->turn_lock);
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
choose_transient_rows (GdlInstance *instance, guint bucket, guint limit, gboolean is_urgent)
{
  gint64 ready = G_MAXINT64;

  for (guint i = 0; i < instance->transient_inputs->len; i++) {
    const DLTensor *input = gst_dlpack_memory_get_tensor (instance->transient_inputs->pdata[i]);

    if (input->shape[0] >= bucket && input->shape[0] <= limit)
      ready = MIN (ready, input->shape[0]);
  }
  if (ready == G_MAXINT64)
    return bucket;
  instance->avoidable_padding += is_urgent ? (guint)ready - bucket : 0;
  if (instance->avoidable_padding < PADDING_WORTH_A_SIZE)
    return (guint)ready;
  instance->avoidable_padding = 0;
  return bucket;
}

guint
gdl_instance_choose_rows (GdlInstance *instance, guint n_frames, guint limit, gboolean transient,
                          gboolean is_urgent)
{
  const guint bucket = MIN (gdl_round_up_rows (n_frames), limit);
  const guint kept_rows = (guint)g_atomic_int_get (&instance->kept_rows);

  /* An element with a smaller limit than the first shares its size. The back end refuses more. */
  if (instance->keeps_one_shape)
    return n_frames <= kept_rows ? kept_rows : limit;
  if (!gdl_device_is_cuda (instance->device) || !(transient || instance->info->prefers_few_shapes))
    return n_frames;
  if (transient)
    return choose_transient_rows (instance, bucket, limit, is_urgent);
  /* Without a graph for each shape, every change of shape costs a new plan. So only grow. */
  instance->eager_rows = MAX (instance->eager_rows, bucket);
  return MIN (instance->eager_rows, limit);
}

void
gdl_instance_warm_up_smaller_batches (GdlInstance *instance, const GdlTensorInfo *input)
{
  GdlTensorInfo smaller = *input;

  if (instance->keeps_one_shape || find_transient_input (instance, input))
    return;
  /* A size that fails here says why when a real batch has it. */
  for (guint rows = 1;
       rows < input->shape[0] && instance->transient_inputs->len + 1 < MAX_TRANSIENT_SHAPES;
       rows = gdl_round_up_rows (rows + 1)) {
    smaller.shape[0] = rows;
    if (!find_transient_input (instance, &smaller) &&
        !gdl_instance_warm_up (instance, &smaller, TRUE, NULL))
      return;
  }
}

GstMemory *
gdl_instance_acquire_input (GdlInstance *instance, const GdlTensorInfo *info, gboolean *transient,
                            GError **error)
{
  GstMemory *input = *transient ? find_transient_input (instance, info) : NULL;

  if (input)
    return gst_memory_ref (input);
  input = gdl_pool_acquire (instance->pool, info->dtype, info->ndim, info->shape, error);
  *transient = *transient && instance->transient_inputs->len < MAX_TRANSIENT_SHAPES;
  if (input && *transient)
    g_ptr_array_add (instance->transient_inputs, gst_memory_ref (input));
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
take_output (GdlInstance *instance, const gchar *name, DLManagedTensorVersioned *managed,
             GArray *outputs, GError **error)
{
  GdlNamedTensor output = {name, gst_dlpack_memory_import (managed, GST_DLPACK_NO_STREAM, error)};

  if (!output.memory) {
    g_prefix_error (error, "The model's output '%s' cannot be used. ", name);
    return FALSE;
  }
  g_array_append_val (outputs, output);
  if (gdl_memory_get_device (output.memory) != instance->device ||
      !gdl_tensor_is_compact (gst_dlpack_memory_get_tensor (output.memory)))
    return gdl_fail (
        error, GST_DLPACK_ERROR_MODEL,
        "The model's output '%s' is strided or not on %s. Make it contiguous, on that device.",
        name, gdl_device_get_name (instance->device));
  return TRUE;
}

gboolean
gdl_instance_run (GdlInstance *instance, GstMemory *const *inputs, guint n_inputs,
                  gboolean transient, GArray *outputs, GstMemory **peaks, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (instance->device);
  g_autoptr (GdlTraced) traced = gdl_traced ("model");
  GdlBackendRun run = {.n_inputs = n_inputs, .transient = transient};
  gboolean usable = TRUE;

  instance->has_replayed = FALSE;
  for (guint i = 0; i < n_inputs; i++)
    if (!gst_dlpack_memory_wait (inputs[i], instance->host.stream, error))
      return FALSE;
  /* The caller's references cover the queued work, so the deleters need not touch the stream. */
  for (guint i = 0; i < n_inputs; i++)
    run.inputs[i] = gst_dlpack_memory_export (inputs[i], GST_DLPACK_NO_STREAM, NULL);
  if (!instance->backend->run (instance->model, &run, error))
    return FALSE;
  if (instance->keeps_one_shape && gst_dlpack_memory_get_tensor (inputs[0])->ndim > 0)
    g_atomic_int_set (&instance->kept_rows,
                      (gint)gst_dlpack_memory_get_tensor (inputs[0])->shape[0]);
  for (guint i = 0; i < run.n_outputs; i++)
    usable &=
        take_output (instance, run.output_names[i], run.outputs[i], outputs, usable ? error : NULL);
  if (usable && peaks && instance->info->has_peaks) {
    *peaks = gst_memory_ref (g_array_index (outputs, GdlNamedTensor, outputs->len - 1).memory);
    g_array_set_size (outputs, outputs->len - 1);
  }
  return usable;
}
