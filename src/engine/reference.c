/* The model as given, run on single frames for a prepared model to be compared with.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/reference.h"

#include "engine/clip-input.h"

#include <math.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* A picture has content where so many samples of it vary by so many levels of 255. */
#define THUMBNAIL_SIDE 64
#define LEAST_DEVIATION 8

#define FEW_VALUES 256
#define NEGLIGIBLE_DIFFERENCE 0.005

struct GdlReference {
  GdlInstance *given;

  GMutex own_lock; /* guards the next two */
  GdlInstance *own;
  gint is_cancelled; /* atomic, for reading without the lock */

  GMutex lock; /* guards what follows, and is held while it loads or runs; taken before a turn */
  gboolean has_tried_loading;
  GdlInstance *instance; /* one of the two */
  GdlBatchRunner *runner;
  GdlPreprocessor *preprocessor;
};

GdlReference *
gdl_reference_new (GdlInstance *given)
{
  GdlReference *reference = g_new0 (GdlReference, 1);

  g_mutex_init (&reference->own_lock);
  g_mutex_init (&reference->lock);
  reference->given = reference->instance = given;
  reference->runner = gdl_batch_runner_new (given);
  reference->preprocessor = gdl_preprocessor_new (given->device);
  return reference;
}

void
gdl_reference_free (GdlReference *reference)
{
  gdl_batch_runner_free (reference->runner);
  gdl_preprocessor_free (reference->preprocessor);
  g_clear_pointer (&reference->own, gdl_instance_close);
  g_mutex_clear (&reference->own_lock);
  g_mutex_clear (&reference->lock);
  g_free (reference);
}

void
gdl_reference_cancel (GdlReference *reference)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&reference->own_lock);

  g_atomic_int_set (&reference->is_cancelled, TRUE);
  if (reference->own)
    gdl_instance_cancel (reference->own);
}

/* FALSE once it is cancelled. */
static gboolean
set_own_instance (GdlReference *reference, GdlInstance *instance)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&reference->own_lock);

  reference->own = reference->is_cancelled ? NULL : instance;
  return !reference->is_cancelled;
}

static void
warm_up (GdlInstance *instance, const GdlTensorInfo *picture, gboolean transient)
{
  const GdlModelInfo *model = instance->info;
  const guint64 turn = gdl_instance_take_turn (instance);
  const gint64 fixed = model->n_inputs > 0 ? gdl_get_fixed_rows (model->inputs) : 0;
  GdlTensorInfo input = *picture;

  if (fixed > 0)
    input.shape[0] = fixed;
  gdl_instance_wait_for_turn (instance, turn);
  gdl_instance_warm_up (instance, &input, model->replays && transient, NULL);
  gdl_instance_end_turn (instance, turn);
}

static void
load_own (GdlReference *reference, const GdlPreparation *preparation, GdlChanges peaks)
{
  const GdlPreparation own = {
      .changes = peaks, .input = preparation->input, .fingerprint = preparation->fingerprint};
  g_autoptr (GError) error = NULL;
  g_autoptr (GdlInstance) instance = gdl_instance_new_another (reference->given, &own, 0, &error);

  reference->has_tried_loading = TRUE;
  if (!instance || !set_own_instance (reference, instance))
    return;
  if (!gdl_instance_load (instance, &error)) {
    GST_INFO ("The reference has no copy of its own: %s", error->message);
    set_own_instance (reference, NULL);
    return;
  }
  gdl_batch_runner_free (reference->runner);
  reference->instance = g_steal_pointer (&instance);
  reference->runner = gdl_batch_runner_new (reference->instance);
}

void
gdl_reference_load (GdlReference *reference, const GdlPreparation *preparation,
                    const GdlTensorInfo *picture, gboolean transient)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&reference->lock);
  const GdlModelInfo *given = reference->given->info;
  const GdlChanges peaks = given->possible_changes & GDL_CHANGE_PEAKS;

  /* Without graphs, the given one would set itself up again between its batches and our frames. */
  if (!reference->has_tried_loading && ((peaks && (preparation->changes & GDL_CHANGE_FLOAT16)) ||
                                        (given->prefers_few_shapes && !given->replays)))
    load_own (reference, preparation, peaks);
  /* A shape that fails here says why when a frame has it. */
  if (gdl_device_is_cuda (reference->instance->device) &&
      !g_atomic_int_get (&reference->is_cancelled))
    warm_up (reference->instance, picture, transient);
}

/* A clip has no frame any more, so the first channel of its last picture tells. */
static gboolean
find_clip_content (GdlReference *reference, const GdlRequest *request, gboolean *has_content,
                   GError **error)
{
  const GdlPreprocessConfig *config = &request->config;
  GstMemory *last = request->clip->pdata[request->clip->len - 1];
  g_autoptr (GstMemory) values =
      config->layout == GDL_LAYOUT_NCHW ? gdl_memory_slice (last, 0, 1) : gst_memory_ref (last);
  GdlSimilarity similarity;

  if (!gdl_tensor_compare (values, values, FALSE, reference->instance->host.stream, &similarity,
                           error))
    return FALSE;
  *has_content = similarity.deviation * fabs (config->std[0] / config->scale) >= LEAST_DEVIATION;
  return TRUE;
}

static gboolean
find_frame_content (GdlReference *reference, const GdlRequest *request, gboolean *has_content,
                    GError **error)
{
  static const gint64 shape[] = {THUMBNAIL_SIDE, THUMBNAIL_SIDE};
  const GdlPreprocessConfig config = {
      .interpolation = GDL_INTERPOLATION_NEAREST,
      .channels = GDL_CHANNELS_GRAY,
      .dtype = GDL_UINT8,
      .scale = 1,
      .std = {1, 1, 1},
  };
  GdlStream stream = reference->instance->host.stream;
  g_autoptr (GstMemory) thumbnail =
      gdl_pool_acquire (reference->instance->pool, GDL_UINT8, 2, shape, error);
  GdlPreprocessItem item = request->picture;
  GdlSimilarity similarity;

  if (!thumbnail)
    return FALSE;
  item.config = &config;
  item.geometry.width = item.geometry.height = THUMBNAIL_SIDE;
  item.geometry.placed = (GdlRect){0, 0, THUMBNAIL_SIDE, THUMBNAIL_SIDE};
  item.output = gst_dlpack_memory_get_tensor (thumbnail)->data;
  if (!gdl_preprocessor_run (reference->preprocessor, stream, &item, 1, error) ||
      !gdl_tensor_compare (thumbnail, thumbnail, FALSE, stream, &similarity, error))
    return FALSE;
  *has_content = similarity.deviation >= LEAST_DEVIATION;
  return TRUE;
}

static gboolean
find_content (GdlReference *reference, const GdlRequest *request, gboolean *has_content,
              GError **error)
{
  return (request->clip ? find_clip_content : find_frame_content) (reference, request, has_content,
                                                                   error);
}

static gboolean
compare_outputs (GdlReference *reference, const GArray *outputs, GdlComparison *comparison,
                 GError **error)
{
  const GArray *expected = comparison->request->outputs;
  GdlSimilarity *worst = &comparison->similarity, similarity;

  if (outputs->len != expected->len)
    *worst = (GdlSimilarity){.distance = 1};
  for (guint i = 0; outputs->len == expected->len && i < outputs->len; i++) {
    GstMemory *right = g_array_index (expected, GdlNamedTensor, i).memory;
    const DLTensor *tensor = gst_dlpack_memory_get_tensor (right);

    if (!gdl_tensor_compare (right, g_array_index (outputs, GdlNamedTensor, i).memory,
                             comparison->sorts, reference->instance->host.stream, &similarity,
                             error))
      return FALSE;
    /* One value that is near 0 would decide both measures. */
    if (gdl_shape_count (tensor->ndim, tensor->shape) < FEW_VALUES &&
        isfinite (similarity.difference)) {
      similarity.distance = 0;
      similarity.cosine = similarity.difference <= NEGLIGIBLE_DIFFERENCE ? 1 : similarity.cosine;
    }
    worst->distance = MAX (worst->distance, similarity.distance);
    worst->cosine = MIN (worst->cosine, similarity.cosine);
  }
  return TRUE;
}

gboolean
gdl_reference_compare (GdlReference *reference, const GdlRequest *request,
                       GdlComparison *comparison, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&reference->lock);
  GdlRequest *same;
  gboolean done;
  guint64 turn;

  if (g_atomic_int_get (&reference->is_cancelled))
    return gdl_fail (error, GST_DLPACK_ERROR_MODEL, "The model is being closed.");
  turn = gdl_instance_take_turn (reference->instance);
  same = gdl_request_new_like (request);
  *comparison = (GdlComparison){
      .request = same, .similarity.cosine = 1, .sorts = reference->given->info->sorts};
  same->decode = gdl_head_options_widen (&request->decode);
  same->wants_outputs = request->outputs != NULL;
  gdl_batch_run (reference->runner, &(GdlBatch){.requests = &same,
                                                .n_requests = 1,
                                                .turn = turn,
                                                .keeps_turn = TRUE,
                                                .most_rows = 1,
                                                .repeats = TRUE});
  if (same->error)
    g_propagate_error (error, g_error_copy (same->error));
  done = !same->error && find_content (reference, request, &comparison->has_content, error) &&
         (!request->outputs || compare_outputs (reference, request->outputs, comparison, error));
  gdl_instance_end_turn (reference->instance, turn);
  return done;
}

gboolean
gdl_reference_sees_content (GdlReference *reference, const GdlRequest *request)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&reference->lock);
  const guint64 turn = gdl_instance_take_turn (reference->instance);
  gboolean has_content = TRUE;

  gdl_instance_wait_for_turn (reference->instance, turn);
  find_content (reference, request, &has_content, NULL);
  gdl_instance_end_turn (reference->instance, turn);
  return has_content;
}

void
gdl_comparison_clear (GdlComparison *comparison)
{
  g_clear_pointer (&comparison->request, gdl_request_unref);
}
