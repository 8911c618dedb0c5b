/* Loading and trying an element's next model, and closing its last one, beside the stream.
 *
 * The trial is on a black frame. It shows a model that loads but cannot run, and it pays for the
 * slow first run, during which a camera would drop frames. A frame of the stream would have to be
 * held up for that long, or be copied before anything drew on it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/model-loader.h"

#include <malloc.h>
#include <stdatomic.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* How long stopping waits for the user's code, or for a download. */
#define PATIENCE_MICROSECONDS G_TIME_SPAN_SECOND

#define POLL_MICROSECONDS (10 * G_TIME_SPAN_MILLISECOND)

/* Frames that a change has held up come in a burst after it. */
#define MICROSECONDS_TO_CATCH_UP G_TIME_SPAN_SECOND

/* Of all loaders, since their work holds up every model on the device. */
static atomic_int n_working;
static atomic_llong change_ends;

/* Reference counted, because its thread can outlast the element. */
struct GdlModelLoader {
  /* Constant. */
  GdlDevice *device;
  gchar *name;
  GdlCopyCounter *counter;
  GstCaps *demand;
  GdlLoadFailedFunc failed;
  gpointer user_data;
  GDestroyNotify user_data_free;

  GMutex lock; /* guards what follows */
  GCond changed;
  GdlSettings *wanted; /* nullable; not begun yet */
  GdlModelUse use;
  GdlProcessor *ready; /* atomic, for reading without the lock */
  GQueue retired;
  gboolean is_working, may_never_end, is_stopped;
};

gboolean
gdl_model_change_is_under_way (void)
{
  return n_working > 0 || g_get_monotonic_time () < change_ends;
}

void
gdl_model_change_prolong (void)
{
  change_ends = g_get_monotonic_time () + MICROSECONDS_TO_CATCH_UP;
}

static gboolean
is_remote (const gchar *model)
{
  return strstr (model, "://") != NULL;
}

static GdlRuntime *
find_runtime (const gchar *model, GError **error)
{
  GdlModelFiles files = {0};
  GdlRuntime *runtime = gdl_model_files_find (&files, model, TRUE, error)
                            ? gdl_runtime_find (files.model, NULL, error)
                            : NULL;

  g_free (files.model);
  g_free (files.folder);
  g_free (files.modelinfo);
  return runtime;
}

gboolean
gdl_model_check_name (const gchar *model, GError **error)
{
  g_autoptr (GError) failure = NULL;
  g_autoptr (GdlRuntime) runtime =
      model && !is_remote (model) ? find_runtime (model, &failure) : NULL;

  if (!model)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "model cannot be unset once the element has started. Give another model.");
  return !failure || gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s", failure->message);
}

static gboolean
may_never_end (const gchar *model)
{
  g_autoptr (GdlRuntime) runtime = is_remote (model) ? NULL : find_runtime (model, NULL);

  return is_remote (model) || (runtime && runtime->runs_user_code);
}

static GstBuffer *
make_black_frame (GdlDevice *device, const GstVideoInfo *info, GError **error)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (device, GDL_SPACE_DEVICE, 0);
  g_autoptr (GstMemory) pixels = gdl_pool_acquire_bytes (pool, info->size, error);
  GdlStream stream = gdl_stream_get_shared (device);

  if (!pixels ||
      !gdl_stream_zero (device, stream, gst_dlpack_memory_get_tensor (pixels)->data, info->size,
                        error) ||
      !gdl_stream_synchronize (device, stream, error))
    return NULL;
  return gdl_frame_wrap (pixels, info, error);
}

static void
run (GdlProcessor *processor, GPtrArray *requests)
{
  GdlFrameQueue *queue = gdl_frame_queue_new (processor->setup->client);
  g_auto (GdlEntry) entry = {GST_MINI_OBJECT_CAST (gst_buffer_new ()), g_ptr_array_ref (requests)};

  gdl_frame_queue_push (queue, &entry, 1, NULL);
  gdl_frame_queue_pop (queue, &entry);
  gdl_frame_queue_free (queue);
}

/* For the largest batch that live streams may bring to a GPU; the engine then prepares the smaller
 * sizes too. Its results go nowhere, so it needs no check. */
static GPtrArray *
make_batch (const GdlProcessor *processor, const GdlRequest *request, const GdlModelUse *use)
{
  const guint wanted = request->is_crop ? G_MAXUINT : 1U << g_bit_storage (use->n_streams);
  GPtrArray *batch = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_request_unref);

  while (request->is_live && !request->bound && gdl_device_is_cuda (processor->setup->device) &&
         batch->len < MIN (wanted, request->max_batch_as_given)) {
    GdlRequest *copy = gdl_request_new_like (request);

    copy->frame = request->frame ? gdl_frame_share (request->frame) : NULL;
    copy->is_live = TRUE;
    copy->instances = request->instances;
    g_ptr_array_add (batch, copy);
  }
  return batch;
}

static gboolean
is_still_wanted (GdlModelLoader *loader)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  return !loader->wanted && !loader->is_stopped;
}

/* The old model is prepared, and cameras that it keeps up with may be too many for the new one as
 * given. Files can wait for it themselves. */
static gboolean
await_preparation (GdlModelLoader *loader, GdlProcessor *processor, GstBuffer *frame,
                   const GdlModelUse *use, GError **error)
{
  g_autoptr (GdlRequest) request =
      gdl_processor_prepare_trial (processor, frame, &use->demands, error);

  while (request && is_still_wanted (loader) &&
         gdl_client_prepare (processor->setup->client, request))
    g_usleep (POLL_MICROSECONDS);
  return request != NULL;
}

static gboolean
try_model (GdlModelLoader *loader, GdlProcessor *processor, const GdlModelUse *use, GError **error)
{
  const GdlFraming *framing = &processor->setup->config.framing;
  g_autoptr (GPtrArray) alone = g_ptr_array_new (), batch = NULL;
  g_autoptr (GdlRequest) request = NULL;
  g_autoptr (GstBuffer) frame = NULL;
  g_autoptr (GstCaps) caps = NULL;
  GstVideoInfo info;

  /* Before the first frame, nothing says that such a model is not for tensors. */
  if (!use->takes_pictures || gdl_settings_is_stated (processor->setup->settings, "inputs") ||
      (use->width == 0 && (processor->setup->config_error || processor->window_error ||
                           processor->setup->model->n_inputs > 1)))
    return TRUE;
  gst_video_info_set_format (&info, GST_VIDEO_FORMAT_GRAY8,
                             use->width ? use->width : framing->width,
                             use->width ? use->height : framing->height);
  caps = gst_video_info_to_caps (&info);
  gdl_processor_set_caps (processor, caps);
  if (!gdl_rect_intersect (processor->frame_settings.roi, (GdlRect){0, 0, info.width, info.height},
                           &(GdlRect){0}))
    processor->frame_settings.roi = (GdlRect){0, 0, info.width, info.height};
  frame = make_black_frame (processor->setup->device, &info, error);
  request = frame ? gdl_processor_prepare_trial (processor, frame, &use->demands, error) : NULL;
  if (!request)
    return FALSE;
  batch = make_batch (processor, request, use);
  g_ptr_array_add (alone, request);
  run (processor, alone);
  if (request->error) {
    g_propagate_error (error, g_steal_pointer (&request->error));
    return FALSE;
  }
  if (batch->len > 1)
    run (processor, batch);
  return gdl_permissions_check_outcome (request, error) &&
         (!request->is_live || await_preparation (loader, processor, frame, use, error));
}

static void
set_may_never_end (GdlModelLoader *loader, gboolean value)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  loader->may_never_end = value;
  g_cond_broadcast (&loader->changed);
}

/* Gives back what is not needed: @processor itself, or one that no frame has taken. */
static GdlProcessor *
offer (GdlModelLoader *loader, GdlProcessor *processor)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  return loader->wanted || loader->is_stopped
             ? processor
             : g_atomic_pointer_exchange (&loader->ready, processor);
}

/* Without the lock. */
static void
load (GdlModelLoader *loader, const GdlSettings *settings, const GdlModelUse *use)
{
  const gchar *model = gdl_settings_get_string (settings, "model");
  g_autoptr (GdlProcessor) processor = NULL;
  g_autoptr (GError) error = NULL;

  set_may_never_end (loader, may_never_end (model));
  processor =
      gdl_processor_new (settings, loader->device, TRUE, loader->name, loader->counter, &error);
  if (processor && is_still_wanted (loader) && try_model (loader, processor, use, &error))
    processor = offer (loader, processor);
  GST_INFO ("The next model of %s, %s: %s", loader->name, model, error ? error->message : "loaded");
  if (error && is_still_wanted (loader))
    loader->failed (loader->user_data, model, error);
  set_may_never_end (loader, FALSE);
}

static void
loader_clear (gpointer data)
{
  GdlModelLoader *loader = data;

  loader->user_data_free (loader->user_data);
  gdl_copy_counter_unref (loader->counter);
  gst_clear_caps (&loader->demand);
  g_free (loader->name);
  g_mutex_clear (&loader->lock);
  g_cond_clear (&loader->changed);
}

/* Each model is loaded on a new thread, and so into any of malloc's arenas. Every one of them would
 * keep a model's worth of free pages. */
static void
close_model (GdlProcessor *processor)
{
  G_GNUC_UNUSED const gboolean is_last = gdl_client_count_members (processor->setup->client) == 1;

  gdl_processor_free (processor);
#ifdef __GLIBC__
  if (is_last)
    malloc_trim (0);
#endif
}

/* Old models go first, to make room. */
static gpointer
work (gpointer data)
{
  GdlModelLoader *loader = data;

  g_mutex_lock (&loader->lock);
  while (loader->retired.head || loader->wanted) {
    GdlProcessor *old = g_queue_pop_head (&loader->retired);
    GdlSettings *settings = old ? NULL : g_steal_pointer (&loader->wanted);
    const GdlModelUse use = loader->use;

    g_mutex_unlock (&loader->lock);
    g_clear_pointer (&old, close_model);
    if (settings)
      load (loader, settings, &use);
    g_clear_pointer (&settings, gdl_settings_free);
    g_mutex_lock (&loader->lock);
  }
  loader->is_working = FALSE;
  gdl_model_change_prolong ();
  n_working--;
  g_cond_broadcast (&loader->changed);
  g_mutex_unlock (&loader->lock);
  g_atomic_rc_box_release_full (loader, loader_clear);
  return NULL;
}

/* With the lock. */
static void
start_work (GdlModelLoader *loader)
{
  if (loader->is_working)
    return;
  loader->is_working = TRUE;
  n_working++;
  g_thread_unref (g_thread_new ("dlpack-model", work, g_atomic_rc_box_acquire (loader)));
}

GdlModelLoader *
gdl_model_loader_new (const GdlProcessor *first, GdlLoadFailedFunc failed, gpointer user_data,
                      GDestroyNotify user_data_free)
{
  GdlModelLoader *loader = g_atomic_rc_box_new0 (GdlModelLoader);

  loader->device = first->setup->device;
  loader->name = g_strdup (first->name);
  loader->counter = gdl_copy_counter_ref (first->setup->counter);
  gst_caps_replace (&loader->demand, (GstCaps *)gdl_settings_get_demand (first->setup->settings));
  loader->failed = failed;
  loader->user_data = user_data;
  loader->user_data_free = user_data_free;
  g_mutex_init (&loader->lock);
  g_cond_init (&loader->changed);
  return loader;
}

void
gdl_model_loader_free (GdlModelLoader *loader)
{
  const gint64 deadline = g_get_monotonic_time () + PATIENCE_MICROSECONDS;
  GQueue left;

  g_mutex_lock (&loader->lock);
  loader->is_stopped = TRUE;
  g_clear_pointer (&loader->wanted, gdl_settings_free);
  left = loader->retired;
  g_queue_init (&loader->retired);
  if (loader->ready)
    g_queue_push_tail (&left, g_atomic_pointer_exchange (&loader->ready, NULL));
  while (loader->is_working) {
    if (!loader->may_never_end)
      g_cond_wait (&loader->changed, &loader->lock);
    else if (!g_cond_wait_until (&loader->changed, &loader->lock, deadline))
      break;
  }
  g_mutex_unlock (&loader->lock);
  g_queue_clear_full (&left, (GDestroyNotify)gdl_processor_free);
  g_atomic_rc_box_release_full (loader, loader_clear);
}

void
gdl_model_loader_load (GdlModelLoader *loader, const GdlSettings *properties,
                       const GdlModelUse *use)
{
  GdlSettings *settings = gdl_settings_copy (properties);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  /* Under `auto`, it could move to the CPU, where the frames are not. */
  gdl_settings_set_text (settings, GDL_SETTINGS_DEVICE, "device",
                         gdl_device_get_name (loader->device), NULL);
  gdl_settings_set_demand (settings, loader->demand ? gst_caps_ref (loader->demand) : NULL);
  g_clear_pointer (&loader->wanted, gdl_settings_free);
  loader->wanted = settings;
  loader->use = *use;
  start_work (loader);
}

gboolean
gdl_model_loader_is_ready (GdlModelLoader *loader)
{
  return g_atomic_pointer_get (&loader->ready) != NULL;
}

GdlProcessor *
gdl_model_loader_take (GdlModelLoader *loader)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  return g_atomic_pointer_exchange (&loader->ready, NULL);
}

gchar *
gdl_model_loader_name_ready (GdlModelLoader *loader)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  return loader->ready
             ? g_strdup (gdl_settings_get_string (loader->ready->setup->settings, "model"))
             : NULL;
}

void
gdl_model_loader_retire (GdlModelLoader *loader, GdlProcessor *processor)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&loader->lock);

  g_queue_push_tail (&loader->retired, processor);
  start_work (loader);
}
