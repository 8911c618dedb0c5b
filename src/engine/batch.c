/* Running one batch: preprocess, model and decode on one stream, then one wait.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/batch.h"

#include "device/trace.h"
#include "engine/clip-input.h"

/* How many times its last wait a thread must have rested, to spend the next one polling. */
#define REST_BEFORE_POLLING 20

GdlBatchRunner *
gdl_batch_runner_new (GdlInstance *instance)
{
  GdlBatchRunner *runner = g_new0 (GdlBatchRunner, 1);

  runner->instance = instance;
  runner->device = instance->device;
  runner->stream = instance->host.stream;
  runner->preprocessor = gdl_preprocessor_new (runner->device);
  runner->postprocessor = gdl_postprocessor_new (runner->device);
  runner->outputs = gdl_named_tensors_new ();
  runner->in_use = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
  return runner;
}

void
gdl_batch_runner_free (GdlBatchRunner *runner)
{
  gdl_preprocessor_free (runner->preprocessor);
  gdl_postprocessor_free (runner->postprocessor);
  g_array_unref (runner->outputs);
  g_ptr_array_unref (runner->in_use);
  g_free (runner);
}

static guint
count_clip (const GdlRequest *request)
{
  return request->clip ? request->clip->len : 0;
}

gboolean
gdl_batch_accepts (const GdlRequest *first, const GdlRequest *other)
{
  const GdlPreprocessConfig *a = &first->config, *b = &other->config;

  return !first->bound && !other->bound && first->geometry.width == other->geometry.width &&
         first->geometry.height == other->geometry.height && a->layout == b->layout &&
         count_clip (first) == count_clip (other) &&
         first->has_channels_first == other->has_channels_first &&
         first->checks_batches == other->checks_batches && gdl_dtype_equal (a->dtype, b->dtype) &&
         !((first->permissions.changes ^ other->permissions.changes) & GDL_CHANGE_FUSE) &&
         (a->channels == GDL_CHANNELS_GRAY) == (b->channels == GDL_CHANNELS_GRAY) &&
         gdl_head_options_share_batch (&first->decode, &other->decode);
}

gboolean
gdl_batch_is_transient (const GdlInstance *instance, const GdlRequest *request)
{
  /* A graph writes to the same addresses each time, so its outputs cannot travel. */
  return gdl_device_is_cuda (instance->device) && instance->info->replays && !request->bound &&
         !request->keep_tensors;
}

static gboolean
preprocess (GdlBatchRunner *runner, const GdlPreprocessItem *items, guint n_items, GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("preprocess");

  return gdl_preprocessor_run (runner->preprocessor, runner->stream, items, n_items, error);
}

/* Each picture gets a tensor of its own, so that holding one does not hold the batch. */
static gboolean
queue_conversion (GdlBatchRunner *runner, GError **error)
{
  g_autofree GdlPreprocessItem *items = g_new (GdlPreprocessItem, runner->n_requests);

  for (guint i = 0; i < runner->n_requests; i++) {
    GdlRequest *request = runner->requests[i];
    const GdlTensorInfo info =
        gdl_preprocess_config_describe (&request->config, &request->picture.geometry);
    GdlNamedTensor image = {info.name, gdl_pool_acquire (runner->instance->pool, info.dtype,
                                                         info.ndim, info.shape, error)};

    if (!image.memory)
      return FALSE;
    items[i] = request->picture;
    items[i].output = gst_dlpack_memory_get_tensor (image.memory)->data;
    request->tensors = gdl_named_tensors_new ();
    g_array_append_val (request->tensors, image);
  }
  return preprocess (runner, items, runner->n_requests, error);
}

guint
gdl_batch_get_only_rows (GdlBatchRunner *runner, const GdlRequest *request)
{
  const GdlModelInfo *model = runner->instance->info;
  const gint64 fixed = model->n_inputs > 0 ? gdl_get_fixed_rows (model->inputs) : 0;

  if (model->n_inputs > 0 && model->inputs[0].ndim == 3)
    return 1;
  if (fixed > 0)
    return (guint)fixed;
  return runner->instance->keeps_one_shape
             ? gdl_instance_choose_rows (runner->instance, 1, request->max_batch, FALSE, FALSE)
             : 0;
}

static guint
choose_rows (GdlBatchRunner *runner)
{
  const GdlBatch *batch = runner->batch;
  const GdlRequest *first = runner->requests[0];
  guint limit = first->max_batch;

  if (batch->rows > 0)
    return batch->rows;
  if (batch->most_rows > 0 && !runner->instance->keeps_one_shape)
    limit = MIN (limit, batch->most_rows);
  return gdl_instance_choose_rows (runner->instance, runner->n_requests, limit, runner->transient,
                                   first->is_live || first->holds_up_source);
}

/* The shape of the batch's pictures, as @declared (nullable) wants it. Sets the rows. */
static GdlTensorInfo
shape_pictures (GdlBatchRunner *runner, const GdlTensorInfo *declared)
{
  const GdlRequest *first = runner->requests[0];
  const gint64 fixed = gdl_get_fixed_rows (declared);
  GdlTensorInfo info = gdl_request_describe_input (first);

  if (declared && declared->ndim == 3) {
    memmove (info.shape, info.shape + 1, 3 * sizeof *info.shape);
    info.ndim = 3;
    return info;
  }
  if (fixed > 0)
    runner->rows = (guint)fixed;
  else if (!first->bound)
    runner->rows = choose_rows (runner);
  info.shape[0] = runner->rows;
  return info;
}

static gboolean
queue_pictures (GdlBatchRunner *runner, guint input, GError **error)
{
  const GdlModelInfo *model = runner->instance->info;
  const GdlTensorInfo *declared = input < model->n_inputs ? &model->inputs[input] : NULL;
  const GdlTensorInfo *info = &runner->pictures_info;
  g_autofree GdlPreprocessItem *items = NULL;
  guint n_items;
  guint8 *data;
  gsize row_bytes;

  runner->pictures_info = shape_pictures (runner, declared);
  if (runner->transient && runner->requests[0]->is_live && runner->rows > 1 &&
      gdl_get_fixed_rows (declared) == 0)
    gdl_instance_warm_up_smaller_batches (runner->instance, info);
  runner->pictures = gdl_instance_acquire_input (runner->instance, info, &runner->transient, error);
  if (!runner->pictures)
    return FALSE;
  data = gst_dlpack_memory_get_tensor (runner->pictures)->data;
  row_bytes = runner->pictures->size / runner->rows;
  n_items = runner->batch->repeats ? runner->rows : runner->n_requests;
  if (!gdl_stream_zero (runner->device, runner->stream, data + n_items * row_bytes,
                        (runner->rows - n_items) * row_bytes, error))
    return FALSE;
  if (runner->requests[0]->clip)
    return gdl_clips_gather (runner->device, runner->stream, runner->requests, runner->n_requests,
                             data, n_items, error);
  items = g_new (GdlPreprocessItem, n_items);
  for (guint i = 0; i < n_items; i++) {
    items[i] =
        i < runner->n_requests ? runner->requests[i]->picture : items[i - runner->n_requests];
    items[i].output = data + i * row_bytes;
  }
  return preprocess (runner, items, n_items, error);
}

static gboolean
check_rows (GdlBatchRunner *runner, GError **error)
{
  for (guint i = 0; runner->rows > 1 && i < runner->outputs->len; i++) {
    const GdlNamedTensor *output = &g_array_index (runner->outputs, GdlNamedTensor, i);
    const GdlTensorInfo info =
        gdl_tensor_info_of (output->name, gst_dlpack_memory_get_tensor (output->memory));
    g_autofree gchar *text = NULL;

    if (info.ndim > 0 && info.shape[0] == runner->rows)
      continue;
    text = gdl_tensor_info_to_string (&info);
    return gdl_fail (error, GST_DLPACK_ERROR_MODEL,
                     "For a batch of %u, the model's output '%s' is %s, so it cannot be shared out "
                     "among the frames. "
                     "Set max-batch=1, or export the model with a batch of 1.",
                     runner->rows, output->name, text);
  }
  return TRUE;
}

static gboolean
queue_decoding (GdlBatchRunner *runner, GError **error)
{
  g_autofree const GdlHeadOptions **options = g_new (const GdlHeadOptions *, runner->n_requests);
  const GdlHeadBatch batch = {
      .outputs = (GdlNamedTensor *)runner->outputs->data,
      .n_outputs = runner->outputs->len,
      .model_rows = runner->rows,
      .n_rows = runner->n_requests,
      .options = options,
      .width = runner->requests[0]->geometry.width,
      .height = runner->requests[0]->geometry.height,
  };
  g_autoptr (GdlTraced) traced = gdl_traced ("postprocess");

  for (guint i = 0; i < runner->n_requests; i++)
    options[i] = &runner->requests[i]->decode;
  return options[0]->head == GDL_HEAD_NONE ||
         gdl_postprocessor_launch (runner->postprocessor, runner->stream, &batch, error);
}

static GArray *
share_outputs (GdlBatchRunner *runner, guint row)
{
  GArray *tensors = gdl_named_tensors_new ();

  for (guint i = 0; i < runner->outputs->len; i++) {
    GdlNamedTensor output = g_array_index (runner->outputs, GdlNamedTensor, i);

    output.memory = runner->rows > 1 ? gdl_memory_slice (output.memory, row, 1)
                                     : gst_memory_ref (output.memory);
    g_array_append_val (tensors, output);
  }
  return tensors;
}

/* Makes @tensors, which are outputs or rows of them, outlast the next run. A graph keeps its own
 * outputs alive. */
static gboolean
queue_keeping (GdlBatchRunner *runner, GArray *tensors, GError **error)
{
  for (guint i = 0; runner->transient && i < tensors->len; i++) {
    GstMemory **memory = &g_array_index (tensors, GdlNamedTensor, i).memory;
    GstMemory *copy = gdl_pool_snapshot (runner->instance->pool, *memory, runner->stream, error);

    if (!copy)
      return FALSE;
    g_ptr_array_add (runner->in_use, *memory);
    *memory = copy;
  }
  return TRUE;
}

/* What the checks want to see of the run. */
static gboolean
queue_evidence (GdlBatchRunner *runner, GstMemory *peaks, GError **error)
{
  g_autoptr (GstMemory) readable = NULL;

  if (peaks &&
      !(readable = gdl_pool_snapshot (gdl_pool_get_shared (runner->device, GDL_SPACE_PINNED), peaks,
                                      runner->stream, error)))
    return FALSE;
  for (guint row = 0; row < runner->n_requests; row++) {
    GdlRequest *request = runner->requests[row];

    request->peaks = readable ? gst_memory_ref (readable) : NULL;
    if (!request->wants_outputs)
      continue;
    request->outputs = share_outputs (runner, row);
    if (!queue_keeping (runner, request->outputs, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
queue_inference (GdlBatchRunner *runner, GError **error)
{
  const GPtrArray *bound = runner->requests[0]->bound;
  const guint n_inputs = bound ? bound->len : 1;
  GstMemory *inputs[GDL_MAX_TENSORS], *peaks = NULL;
  gboolean queued;

  runner->transient = TRUE;
  for (guint i = 0; i < runner->n_requests; i++)
    runner->transient &= gdl_batch_is_transient (runner->instance, runner->requests[i]);
  for (guint i = 0; i < n_inputs; i++) {
    inputs[i] = bound ? bound->pdata[i] : NULL;
    if (!inputs[i] && !queue_pictures (runner, i, error))
      return FALSE;
    if (!inputs[i])
      inputs[i] = runner->pictures;
  }
  gdl_instance_wait_for_turn (runner->instance, runner->batch->turn);
  queued = gdl_instance_run (runner->instance, inputs, n_inputs, runner->transient, runner->outputs,
                             &peaks, error);
  runner->has_replayed = runner->instance->has_replayed;
  if (peaks)
    g_ptr_array_add (runner->in_use, peaks);
  if (!queued || !check_rows (runner, error))
    return FALSE;
  if (runner->is_tried)
    return queue_keeping (runner, runner->outputs, error);
  return queue_decoding (runner, error) && queue_evidence (runner, peaks, error);
}

/* Waking from sleep adds to a live frame's latency. So a thread that is mostly idle polls first. */
static gboolean
wait_for_device (GdlBatchRunner *runner, GdlEvent *finished, GError **error)
{
  const gint64 start = g_get_monotonic_time ();
  const gint64 allowance = (start - runner->last_wait_ended) / REST_BEFORE_POLLING;
  const GdlRequest *first = runner->requests[0];
  gboolean sound;

  if (first->is_live && !runner->batch->keeps_turn && runner->last_wait < allowance) {
    const gint64 deadline = start + MIN (2 * runner->last_wait, allowance);

    /* So does the thread that pushes the frame. Only one, to bound the cost. */
    if (runner->n_requests == 1)
      first->nearly_done (first->user_data, deadline);
    while (!gdl_event_is_done (finished) && g_get_monotonic_time () < deadline)
      continue;
  }
  sound = gdl_event_synchronize (finished, error);
  runner->last_wait_ended = g_get_monotonic_time ();
  runner->last_wait = runner->last_wait_ended - start;
  return sound;
}

static gboolean
queue_and_wait (GdlBatchRunner *runner, const GdlBatch *batch, gboolean is_tried, GError **error)
{
  g_autoptr (GdlEvent) finished = NULL;
  gboolean queued, recorded;

  runner->batch = batch;
  runner->requests = batch->requests;
  runner->n_requests = batch->n_requests;
  runner->is_tried = is_tried;
  runner->rows = 1;
  /* On the host, one batch is preprocessed while another is in the model. */
  if (gdl_device_is_cuda (runner->device))
    gdl_instance_wait_for_turn (runner->instance, batch->turn);
  queued =
      runner->instance->info ? queue_inference (runner, error) : queue_conversion (runner, error);
  /* Also after a failure, since the part that was queued reads the frames. */
  recorded =
      gdl_event_record_waking (runner->device, runner->stream, &finished, queued ? error : NULL);
  if (!batch->keeps_turn)
    gdl_instance_end_turn (runner->instance, batch->turn);
  return recorded && wait_for_device (runner, finished, queued ? error : NULL) && queued;
}

void
gdl_batch_run (GdlBatchRunner *runner, const GdlBatch *batch)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("batch");
  g_autoptr (GError) error = NULL;

  queue_and_wait (runner, batch, FALSE, &error);
  for (guint row = 0; row < batch->n_requests; row++) {
    GdlRequest *request = batch->requests[row];

    if (error) {
      request->error = g_error_copy (error);
      continue;
    }
    if (request->decode.head != GDL_HEAD_NONE)
      request->results = gdl_postprocessor_collect (runner->postprocessor, row, &request->error);
    if (request->keep_tensors && !request->tensors)
      request->tensors = share_outputs (runner, row);
  }
  g_clear_pointer (&runner->pictures, gst_memory_unref);
  g_ptr_array_set_size (runner->in_use, 0);
  g_array_set_size (runner->outputs, 0);
}

GArray *
gdl_batch_try (GdlBatchRunner *runner, const GdlBatch *batch, GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("batch");
  const gboolean has_run = queue_and_wait (runner, batch, TRUE, error);
  g_autoptr (GArray) outputs = runner->outputs;

  runner->outputs = gdl_named_tensors_new ();
  g_clear_pointer (&runner->pictures, gst_memory_unref);
  g_ptr_array_set_size (runner->in_use, 0);
  return has_run ? g_steal_pointer (&outputs) : NULL;
}
