/* What one element does to each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/job.h"

#include "device/trace.h"
#include "model/crops.h"
#include "model/permissions.h"
#include "model/recipe.h"
#include "results/searches.h"
#include "tensor/meta.h"
#include "tensor/objects.h"

#define NO_PICTURE                                                                               \
  "%s has no effect here, because the model takes tensors from upstream. Set it on the element " \
  "that makes them."

struct GdlJob {
  GdlSetup *setup;
  gchar *name;
  GdlTransfer *transfer;
  GdlCropper *cropper;
  guint instances;
  gint takes_only_tensors; /* atomic: the model has run on upstream's, and on no picture of ours */
  gint misplaces_boxes;    /* atomic */
  GMutex lock;
  GdlTraits traits; /* guarded by the lock */

  /* The preparing side. */
  GdlTuning tuning;
  GdlVideo video;
  GError *video_error;
  gboolean is_video, has_seen_picture;
  guint64 n_frames;

  /* The finishing side. */
  guint n_warnings;
  GdlModelState model_state;
};

static void
pass_on_warnings (GdlJob *job)
{
  const gchar *text;

  while (
      (text = gdl_lane_get_warning (gdl_client_get_lane (job->setup->client), job->n_warnings))) {
    gdl_ledger_warn_once (job->setup->ledger, text);
    job->n_warnings++;
  }
}

GdlJob *
gdl_job_new (const GdlSettings *settings, GdlDevice *device, gboolean with_model, const gchar *name,
             GdlLedger *ledger, GError **error)
{
  g_autoptr (GdlSetup) setup = gdl_setup_new (settings, device, with_model, ledger, error);
  GdlCropper *cropper = setup ? gdl_cropper_new (setup, error) : NULL;
  GdlJob *job;

  if (!cropper)
    return NULL;
  job = g_new0 (GdlJob, 1);
  job->cropper = cropper;
  job->name = g_strdup (name);
  job->transfer = gdl_transfer_new (setup->device, ledger);
  job->tuning = setup->tuning;
  g_mutex_init (&job->lock);
  job->traits = setup->traits;
  job->instances = with_model ? gdl_settings_get_uint (setup->settings, "instances") : 1;
  job->model_state = (GdlModelState){
      .precision = setup->permissions.own_precision,
      .max_batch = MAX (setup->max_batch, 1),
      .n_instances = 1,
      .is_pending = (setup->permissions.changes & ~GDL_CHANGE_FUSE) != 0,
  };
  job->setup = g_steal_pointer (&setup);
  pass_on_warnings (job);
  return job;
}

void
gdl_job_free (GdlJob *job)
{
  gdl_setup_free (job->setup);
  gdl_cropper_free (job->cropper);
  gdl_transfer_free (job->transfer);
  g_clear_error (&job->video_error);
  g_mutex_clear (&job->lock);
  g_free (job->name);
  g_free (job);
}

const GdlSetup *
gdl_job_get_setup (const GdlJob *job)
{
  return job->setup;
}

GstStructure *
gdl_job_describe (const GdlJob *job)
{
  return gdl_setup_describe (job->setup, &job->model_state);
}

/* Frames can come from two models by turns, while the later one is being checked. */
gboolean
gdl_job_follow_model (GdlJob *job, const GPtrArray *requests)
{
  const GdlPermissions *permissions = &job->setup->permissions;
  const GdlModelState *state =
      requests && requests->len > 0 ? &((GdlRequest *)requests->pdata[0])->model_state : NULL;

  if (!state || !(permissions->changes || permissions->adds_instances) ||
      state->serial < job->model_state.serial || gdl_model_state_equal (state, &job->model_state))
    return FALSE;
  job->model_state = *state;
  return TRUE;
}

GdlTransfer *
gdl_job_get_transfer (const GdlJob *job)
{
  return job->transfer;
}

const gchar *const *
gdl_job_get_region_labels (const GdlJob *job)
{
  return gdl_cropper_get_labels (job->cropper);
}

GdlTraits
gdl_job_get_traits (const GdlJob *job)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new ((GMutex *)&job->lock);

  return job->traits;
}

gboolean
gdl_job_misplaces_boxes (const GdlJob *job)
{
  return g_atomic_int_get (&job->misplaces_boxes);
}

gboolean
gdl_job_check_change (const GdlJob *job, const GdlSettings *properties, const gchar *name,
                      const GstCaps *caps, GError **error)
{
  GdlRect frame = {0}, roi;

  if (!g_str_equal (name, "roi") || !gdl_settings_is_stated (properties, name))
    return gdl_setup_check_use (job->setup, gdl_job_get_traits (job), name, error);
  if (g_atomic_int_get (&job->takes_only_tensors))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, NO_PICTURE, "roi");
  if (gdl_setup_feeds_box_decoder (job->setup))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The tensor decoder downstream knows nothing of a roi, so its boxes would be "
                     "in the wrong places. Leave it out and let dlpackinfer decode.");
  if (!gdl_roi_settle (&roi, properties, error))
    return FALSE;
  return !caps ||
         !gst_structure_get (gst_caps_get_structure (caps, 0), "width", G_TYPE_INT, &frame.width,
                             "height", G_TYPE_INT, &frame.height, NULL) ||
         gdl_roi_clip (roi, frame, &roi, error);
}

gboolean
gdl_job_tune (GdlJob *job, const GdlSettings *properties, GError **error)
{
  GdlTuning tuning;

  if (!gdl_setup_tune (job->setup, properties, &tuning, error))
    return FALSE;
  if (tuning.every != job->tuning.every)
    job->n_frames = 0;
  job->tuning = tuning;
  return TRUE;
}

const GdlTuning *
gdl_job_get_tuning (const GdlJob *job)
{
  return &job->tuning;
}

/* An error waits for the first picture. Stopping a pipeline in the middle of its negotiation would
 * make upstream post a second one. */
void
gdl_job_set_caps (GdlJob *job, const GstCaps *caps)
{
  g_clear_error (&job->video_error);
  job->is_video = gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw");
  if (job->is_video)
    gdl_video_set_caps (&job->video, caps,
                        gdl_settings_get_string (job->setup->settings, "colorimetry"),
                        &job->video_error);
}

void
gdl_job_set_tags (GdlJob *job, const GstTagList *tags)
{
  gdl_video_set_tags (&job->video, tags);
}

void
gdl_job_begin_stream (GdlJob *job)
{
  job->video.orientation = GST_VIDEO_ORIENTATION_IDENTITY;
  job->n_frames = 0;
}

static GdlRequest *
add_request (const GdlJob *job, const GdlDemands *demands, GPtrArray *requests)
{
  const GdlSetup *setup = job->setup;
  GdlRequest *request = gdl_request_new ();

  request->recipe = setup->recipe;
  request->max_batch_as_given = MAX (setup->max_batch, 1);
  request->checks_batches = setup->checks_batches;
  request->instances = job->instances;
  request->is_live = demands->is_live;
  request->is_crop =
      gdl_cropper_takes_regions (job->cropper) || gdl_cropper_takes_tiles (job->cropper);
  request->tuning = job->tuning;
  request->decode = setup->decode;
  request->decode.threshold = job->tuning.threshold;
  request->decode.iou = job->tuning.iou;
  request->decode.top_k = job->tuning.top_k;
  if (!gdl_cropper_takes_regions (job->cropper))
    request->decode.threshold = MIN (request->decode.threshold, demands->lowest_score);
  request->keep_tensors =
      setup->attach == GDL_CHOICE_YES ||
      (setup->attach == GDL_CHOICE_AUTO && !gdl_cropper_takes_tiles (job->cropper) &&
       (demands->wants_tensors || setup->decode.head == GDL_HEAD_NONE));
  g_ptr_array_add (requests, request);
  return request;
}

static GdlFrame *
open_frame (GdlJob *job, GstBuffer *buffer, GError **error)
{
  const GError *obstacle = job->setup->recipe_error ? job->setup->recipe_error : job->video_error;

  if (obstacle) {
    g_propagate_error (error, g_error_copy (obstacle));
    return NULL;
  }
  if (job->setup->model && !job->has_seen_picture)
    gdl_setup_warn_of_assumptions (job->setup);
  job->has_seen_picture = TRUE;
  return gdl_transfer_frame (job->transfer, buffer, &job->video.info, error);
}

static gboolean
set_picture (const GdlJob *job, GdlRequest *request, GdlFrame *frame, GdlRect area, GError **error)
{
  request->frame = gdl_frame_share (frame);
  if (!gdl_recipe_plan (&request->recipe, &job->video, area, frame, &request->picture, error))
    return FALSE;
  request->geometry = request->picture.geometry;
  return TRUE;
}

static gboolean
prepare_crops (GdlJob *job, GstBuffer *buffer, const GdlDemands *demands, GdlStats *stats,
               GPtrArray *requests, GError **error)
{
  const gboolean are_regions = gdl_cropper_takes_regions (job->cropper);
  g_autoptr (GdlFrame) frame = NULL;
  const GArray *crops;
  guint skipped = 0;
  GdlRect picture;

  if (!job->is_video)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "regions and tiles need video, and this stream has only tensors. Leave them out.");
  frame = open_frame (job, buffer, error);
  if (!frame)
    return FALSE;
  /* Planning says what is wrong with such a roi. */
  if (!gdl_rect_intersect (job->tuning.roi, frame->visible, &picture))
    return set_picture (job, add_request (job, demands, requests), frame, job->tuning.roi, error);

  crops = gdl_cropper_list (job->cropper, buffer, picture, job->video.orientation, &skipped);
  for (guint i = 0; i < crops->len; i++) {
    const GdlCrop *crop = &g_array_index (crops, GdlCrop, i);
    GdlRequest *request = add_request (job, demands, requests);

    request->object = crop->object;
    if (set_picture (job, request, frame, crop->area, are_regions ? NULL : error))
      continue;
    if (!are_regions)
      return FALSE;
    /* A sliver can be too long for fit=shortest-edge. */
    g_ptr_array_remove_index (requests, requests->len - 1);
    skipped++;
  }
  if (skipped > 0)
    gdl_stats_count_skipped_regions (stats, skipped);
  return TRUE;
}

/* For tensors that no picture of ours made: boxes stay in the pixels of the model's input. */
static GdlGeometry
unit_geometry (GstMemory *input)
{
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (input);
  const gboolean channels_last = tensor->ndim == 4 && tensor->shape[1] > 3 && tensor->shape[3] <= 3;
  const GdlRect everything = {0, 0, 1 << 24, 1 << 24};
  GdlRect whole = {0};

  if (tensor->ndim != 4 || (!channels_last && tensor->shape[1] > 3))
    return (GdlGeometry){.region = everything, .placed = everything};
  whole.height = (gint)MIN (tensor->shape[2 - channels_last], G_MAXINT);
  whole.width = (gint)MIN (tensor->shape[3 - channels_last], G_MAXINT);
  return (GdlGeometry){
      .width = whole.width, .height = whole.height, .region = whole, .placed = whole};
}

static GdlGeometry
inherit_geometry (const GPtrArray *bound)
{
  for (guint i = 0; i < bound->len; i++)
    if (gdl_tensor_get_geometry (bound->pdata[i]))
      return *gdl_tensor_get_geometry (bound->pdata[i]);
  return unit_geometry (bound->pdata[0]);
}

static gboolean
prepare_tensors (GdlJob *job, GdlRequest *request, GError **error)
{
  const gchar *unused = NULL;

  if (job->tuning.has_roi && !gdl_settings_get_origin (job->setup->settings, "roi"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, NO_PICTURE, "roi");
  if (!g_atomic_int_exchange (&job->takes_only_tensors, TRUE))
    unused = gdl_settings_find_stated (job->setup->settings, GDL_SETTINGS_PREPROCESS);
  if (unused) {
    g_autofree gchar *text = g_strdup_printf (NO_PICTURE, unused);

    gdl_ledger_warn_once (job->setup->ledger, text);
  }
  request->geometry = inherit_geometry (request->bound);
  return TRUE;
}

/* Any other decoder than GStreamer's own may make no boxes at all, so it is only warned of. */
static gboolean
check_decoder (GdlJob *job, const GdlGeometry *geometry, GError **error)
{
  const GdlRect frame = {0, 0, job->video.info.width, job->video.info.height};
  g_autofree gchar *text = NULL;

  if (!job->setup->model || !job->is_video || geometry->width == 0 ||
      !gdl_tensor_ids_misplace (job->setup->description->ids, geometry, frame))
    return TRUE;
  g_atomic_int_set (&job->misplaces_boxes, TRUE);
  text = g_strdup_printf (
      "The tensor decoder downstream knows nothing of resizing, cropping or turning, so its boxes "
      "would be in the wrong places on frames of %dx%d. Scale the frames to %dx%d first, upright "
      "and with no roi, or leave it out and let dlpackinfer decode.",
      frame.width, frame.height, geometry->width, geometry->height);
  if (gdl_setup_feeds_box_decoder (job->setup))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s", text);
  gdl_ledger_warn_once (job->setup->ledger, text);
  return TRUE;
}

static gboolean
prepare_whole (GdlJob *job, GstBuffer *buffer, GdlRequest *request, GError **error)
{
  g_autoptr (GdlFrame) frame = NULL;

  if (job->setup->binding && !gdl_binding_collect (job->setup->binding, buffer, job->is_video,
                                                   job->transfer, &request->bound, error))
    return FALSE;
  if (request->bound) {
    request->max_batch_as_given = 1;
    request->checks_batches = FALSE;
  }
  if (request->bound && !g_ptr_array_find (request->bound, NULL, NULL))
    return prepare_tensors (job, request, error) && check_decoder (job, &request->geometry, error);
  frame = open_frame (job, buffer, error);
  /* videoscale keeps the picture's proportions in the shape of its pixels. A letterbox that
   * restored them would move the decoder's boxes. */
  if (gdl_setup_feeds_box_decoder (job->setup))
    job->video.info.par_n = job->video.info.par_d = 1;
  return frame && set_picture (job, request, frame, job->tuning.roi, error) &&
         check_decoder (job, &request->geometry, error);
}

/* A model on regions keeps its turn until a frame comes that has been searched. Otherwise one
 * dropped frame would put it out of step with its detector's `every`, and it would see nothing. */
static gboolean
takes_turn (GdlJob *job, GstBuffer *buffer)
{
  const gboolean is_due = job->n_frames % job->tuning.every == 0;

  if (is_due && gdl_cropper_takes_regions (job->cropper) && gdl_buffer_is_skipped (buffer) &&
      !gst_buffer_get_analytics_relation_meta (buffer))
    return FALSE;
  job->n_frames++;
  return is_due;
}

gboolean
gdl_job_prepare (GdlJob *job, GstBuffer *buffer, const GdlDemands *demands, GdlStats *stats,
                 GPtrArray **requests, GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("submit");
  g_autoptr (GPtrArray) made = NULL;
  g_autoptr (GError) failure = NULL;
  /* Not the first frame of a part of one, whose place can depend on timing. */
  const gboolean begins_file =
      job->n_frames == 0 && GST_BUFFER_PTS (buffer) == 0 && !demands->is_live;

  if (!takes_turn (job, buffer))
    return TRUE;
  if (demands->is_live && gdl_device_is_cuda (job->setup->device))
    gdl_client_announce (job->setup->client);
  made = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_request_unref);
  if (gdl_cropper_takes_regions (job->cropper) || gdl_cropper_takes_tiles (job->cropper)
          ? prepare_crops (job, buffer, demands, stats, made, &failure)
          : prepare_whole (job, buffer, add_request (job, demands, made), &failure)) {
    for (guint i = 0; i < made->len; i++) {
      GdlRequest *request = made->pdata[i];

      request->permissions = gdl_permissions_narrow (&job->setup->permissions, request);
      request->begins_file = begins_file;
    }
    *requests = g_steal_pointer (&made);
    return TRUE;
  }
  /* The element that makes the tensors passed over this frame. */
  if (g_error_matches (failure, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NOT_FOUND) &&
      gdl_buffer_is_skipped (buffer))
    return TRUE;
  g_propagate_error (error, g_steal_pointer (&failure));
  return FALSE;
}

static gboolean
attach_tensors (GdlJob *job, GdlRequest *request, GstBuffer *buffer, GError **error)
{
  const GdlNamedTensor *tensors = (GdlNamedTensor *)request->tensors->data;

  for (guint i = 0; i < request->tensors->len; i++) {
    gdl_memory_set_ledger (tensors[i].memory, job->setup->ledger);
    gdl_tensor_set_origin (tensors[i].memory, &request->geometry, !job->setup->model);
  }
  if (gdl_cropper_takes_regions (job->cropper))
    gdl_object_add_tensors (buffer, request->object, tensors, request->tensors->len);
  else if (!gdl_buffer_add_tensors (buffer, job->name, tensors, request->tensors->len, error))
    return FALSE;
  gdl_setup_name_tensors (job->setup, buffer);
  g_clear_pointer (&request->tensors, g_array_unref);
  return TRUE;
}

static void
learn_traits (GdlJob *job, const GdlResults *results, GstBuffer *buffer)
{
  gboolean has_learnt;

  g_mutex_lock (&job->lock);
  has_learnt = gdl_results_narrow_traits (results, &job->traits);
  g_mutex_unlock (&job->lock);
  if (!has_learnt)
    return;
  gdl_buffer_mark_new_traits (buffer);
  gdl_setup_warn_of_unused (job->setup, gdl_job_get_traits (job));
}

/* Tiles are merged. Each region's results go to its object. */
static void
attach_results (GdlJob *job, const GPtrArray *requests, GstBuffer *buffer)
{
  const GdlSetup *setup = job->setup;
  g_autofree GdlResultsPart *parts = g_new (GdlResultsPart, requests->len);
  GdlAttachOptions options = {.labels = setup->labels};

  for (guint i = 0; i < requests->len; i++) {
    const GdlRequest *request = requests->pdata[i];
    const GstAnalyticsMtd parent = {request->object,
                                    gst_buffer_get_analytics_relation_meta (buffer)};

    options.iou = request->tuning.iou;
    options.threshold = request->tuning.threshold;
    options.filters_classes = request->tuning.filters_classes;
    parts[i] = (GdlResultsPart){request->results, &request->geometry};
    learn_traits (job, request->results, buffer);
    if (gdl_results_get_warning (request->results))
      gdl_ledger_warn_once (setup->ledger, gdl_results_get_warning (request->results));
    if (gdl_cropper_takes_regions (job->cropper)) {
      options.parent = &parent;
      gdl_results_attach (&parts[i], 1, &options, buffer);
    }
  }
  if (!gdl_cropper_takes_regions (job->cropper))
    gdl_results_attach (parts, requests->len, &options, buffer);
}

static void
mark_skipped (const GdlJob *job, GstBuffer *buffer)
{
  guint missing = gdl_buffer_get_missing (buffer);

  /* Whether a frame counts as inferred is up to its detector, not to a model on its regions. */
  if (!gdl_cropper_takes_regions (job->cropper))
    gdl_buffer_mark_skipped (buffer);
  if (job->setup->decode.head == GDL_HEAD_SEGMENT)
    missing |= GDL_MISSING_CLASS_MAP;
  /* A tensor decoder downstream may be the one that finds the boxes. */
  if (gdl_head_finds_boxes (job->setup->decode.head) ||
      gdl_settings_get_demand (job->setup->settings))
    missing |= GDL_MISSING_BOXES;
  gdl_buffer_set_missing (buffer, missing);
}

gboolean
gdl_job_finish (GdlJob *job, const GPtrArray *requests, GstBuffer *buffer, GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("attach");

  if (!requests) {
    mark_skipped (job, buffer);
    return TRUE;
  }
  pass_on_warnings (job);
  for (guint i = 0; i < requests->len; i++) {
    GdlRequest *request = requests->pdata[i];

    if (request->error) {
      g_propagate_error (error, g_steal_pointer (&request->error));
      return FALSE;
    }
    if (!gdl_permissions_check_outcome (request, error) ||
        (request->tensors && !attach_tensors (job, request, buffer, error)))
      return FALSE;
  }
  if (job->setup->decode.head != GDL_HEAD_NONE)
    attach_results (job, requests, buffer);
  else if (job->setup->model && requests->len > 0)
    gdl_buffer_mark_inferred (buffer);
  /* gst/detectors.c counts the same models, and expects a mark from each. */
  if (job->setup->decode.head == GDL_HEAD_NONE
          ? job->setup->model && gdl_settings_get_demand (job->setup->settings)
          : job->setup->decode.head != GDL_HEAD_CLASSIFY)
    gdl_buffer_add_search (buffer);
  return TRUE;
}
