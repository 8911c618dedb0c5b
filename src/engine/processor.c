/* What one element does to each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/processor.h"

#include "config/preprocessing.h"
#include "device/trace.h"
#include "meta/marks.h"
#include "meta/object-tensors.h"
#include "meta/tensors.h"

#define NO_PICTURE                                                                               \
  "%s has no effect here, because the model takes tensors from upstream. Set it on the element " \
  "that makes them."

static void
pass_on_warnings (GdlProcessor *processor)
{
  const gchar *text;

  while ((text = gdl_instance_get_warning (gdl_client_get_instance (processor->setup->client),
                                           processor->n_warnings))) {
    gdl_copy_counter_warn_once (processor->setup->counter, text);
    processor->n_warnings++;
  }
}

GdlProcessor *
gdl_processor_new (const GdlSettings *settings, GdlDevice *device, gboolean with_model,
                   const gchar *name, GdlCopyCounter *counter, GError **error)
{
  g_autoptr (GdlSetup) setup = gdl_setup_new (settings, device, with_model, counter, error);
  GdlCropper *cropper = setup ? gdl_cropper_new (setup, error) : NULL;
  GdlProcessor *processor;

  if (!cropper)
    return NULL;
  processor = g_new0 (GdlProcessor, 1);
  processor->cropper = cropper;
  processor->name = g_strdup (name);
  processor->transfer = gdl_transfer_new (setup->device, counter);
  processor->frame_settings = setup->frame_settings;
  g_mutex_init (&processor->lock);
  processor->traits = setup->traits;
  processor->model_state = (GdlModelState){
      .precision = setup->permissions.own_precision,
      .max_batch = MAX (setup->max_batch, 1),
      .n_instances = 1,
      .is_pending = (setup->permissions.changes & ~GDL_CHANGE_FUSE) != 0,
  };
  processor->setup = g_steal_pointer (&setup);
  pass_on_warnings (processor);
  return processor;
}

void
gdl_processor_free (GdlProcessor *processor)
{
  gdl_setup_free (processor->setup);
  gdl_cropper_free (processor->cropper);
  gdl_transfer_free (processor->transfer);
  g_clear_error (&processor->video_error);
  g_mutex_clear (&processor->lock);
  g_free (processor->name);
  g_free (processor);
}

gboolean
gdl_processor_follow_model (GdlProcessor *processor, const GPtrArray *requests)
{
  const GdlPermissions *permissions = &processor->setup->permissions;

  return requests && requests->len > 0 && (permissions->changes || permissions->adds_instances) &&
         gdl_model_state_follow (&processor->model_state,
                                 &((GdlRequest *)requests->pdata[0])->model_state);
}

GdlHeadInfo
gdl_processor_get_traits (const GdlProcessor *processor)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new ((GMutex *)&processor->lock);

  return processor->traits;
}

gboolean
gdl_processor_check_change (const GdlProcessor *processor, const GdlSettings *properties,
                            const gchar *name, const GstCaps *caps, GError **error)
{
  GdlRect frame = {0}, roi;

  if (!g_str_equal (name, "roi") || !gdl_settings_is_stated (properties, name))
    return gdl_setup_check_use (processor->setup, gdl_processor_get_traits (processor), name,
                                error);
  if (g_atomic_int_get (&processor->takes_only_tensors))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, NO_PICTURE, "roi");
  if (gdl_setup_feeds_box_decoder (processor->setup))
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
gdl_processor_update_settings (GdlProcessor *processor, const GdlSettings *properties,
                               GError **error)
{
  GdlFrameSettings frame_settings;

  if (!gdl_setup_get_frame_settings (processor->setup, properties, &frame_settings, error))
    return FALSE;
  if (frame_settings.every != processor->frame_settings.every)
    processor->n_frames = 0;
  processor->frame_settings = frame_settings;
  return TRUE;
}

/* An error waits for the first picture. Stopping a pipeline in the middle of its negotiation would
 * make upstream post a second one. */
void
gdl_processor_set_caps (GdlProcessor *processor, const GstCaps *caps)
{
  g_clear_error (&processor->video_error);
  processor->is_video = gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw");
  if (processor->is_video)
    gdl_video_set_caps (&processor->video, caps,
                        gdl_settings_get_string (processor->setup->settings, "colorimetry"),
                        &processor->video_error);
}

void
gdl_processor_set_tags (GdlProcessor *processor, const GstTagList *tags)
{
  gdl_video_set_tags (&processor->video, tags);
}

void
gdl_processor_begin_stream (GdlProcessor *processor)
{
  processor->video.orientation = GST_VIDEO_ORIENTATION_IDENTITY;
  processor->n_frames = 0;
}

static GdlRequest *
add_request (const GdlProcessor *processor, const GdlDemands *demands, GPtrArray *requests)
{
  const GdlSetup *setup = processor->setup;
  GdlRequest *request = gdl_request_new ();

  request->config = setup->config;
  request->max_batch_as_given = MAX (setup->max_batch, 1);
  request->checks_batches = setup->checks_batches;
  request->instances = setup->instances;
  request->is_live = demands->is_live;
  request->is_crop = processor->cropper->takes_regions || processor->cropper->takes_tiles;
  request->frame_settings = processor->frame_settings;
  request->decode = setup->decode;
  request->decode.threshold = processor->frame_settings.threshold;
  request->decode.iou = processor->frame_settings.iou;
  request->decode.top_k = processor->frame_settings.top_k;
  if (!processor->cropper->takes_regions)
    request->decode.threshold = MIN (request->decode.threshold, demands->lowest_score);
  request->keep_tensors = setup->attach == GDL_CHOICE_YES ||
                          (setup->attach == GDL_CHOICE_AUTO && !processor->cropper->takes_tiles &&
                           (demands->wants_tensors || setup->decode.head == GDL_HEAD_NONE));
  g_ptr_array_add (requests, request);
  return request;
}

static GdlFrame *
open_frame (GdlProcessor *processor, GstBuffer *buffer, GError **error)
{
  const GError *obstacle =
      processor->setup->config_error ? processor->setup->config_error : processor->video_error;

  if (obstacle) {
    g_propagate_error (error, g_error_copy (obstacle));
    return NULL;
  }
  if (processor->setup->model && !processor->has_seen_picture)
    gdl_setup_warn_of_assumptions (processor->setup);
  processor->has_seen_picture = TRUE;
  return gdl_transfer_frame (processor->transfer, buffer, &processor->video.info, error);
}

static gboolean
set_picture (const GdlProcessor *processor, GdlRequest *request, GdlFrame *frame, GdlRect area,
             GError **error)
{
  request->frame = gdl_frame_share (frame);
  if (!gdl_preprocess_config_plan (&request->config, &processor->video, area, frame,
                                   &request->picture, error))
    return FALSE;
  request->geometry = request->picture.geometry;
  return TRUE;
}

static gboolean
prepare_crops (GdlProcessor *processor, GstBuffer *buffer, const GdlDemands *demands,
               GdlStats *stats, GPtrArray *requests, GError **error)
{
  const gboolean are_regions = processor->cropper->takes_regions;
  g_autoptr (GdlFrame) frame = NULL;
  const GArray *crops;
  guint skipped = 0;
  GdlRect picture;

  if (!processor->is_video)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "regions and tiles need video, and this stream has only tensors. Leave them out.");
  frame = open_frame (processor, buffer, error);
  if (!frame)
    return FALSE;
  /* Planning says what is wrong with such a roi. */
  if (!gdl_rect_intersect (processor->frame_settings.roi, frame->visible, &picture))
    return set_picture (processor, add_request (processor, demands, requests), frame,
                        processor->frame_settings.roi, error);

  crops = gdl_cropper_list (processor->cropper, buffer, picture, processor->video.orientation,
                            &skipped);
  for (guint i = 0; i < crops->len; i++) {
    const GdlCrop *crop = &g_array_index (crops, GdlCrop, i);
    GdlRequest *request = add_request (processor, demands, requests);

    request->object = crop->object;
    if (set_picture (processor, request, frame, crop->area, are_regions ? NULL : error))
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

static gboolean
prepare_tensors (GdlProcessor *processor, GdlRequest *request, GError **error)
{
  const gchar *unused = NULL;

  if (processor->frame_settings.has_roi &&
      !gdl_settings_get_origin (processor->setup->settings, "roi"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, NO_PICTURE, "roi");
  if (!g_atomic_int_exchange (&processor->takes_only_tensors, TRUE))
    unused = gdl_settings_find_stated (processor->setup->settings, GDL_SETTINGS_PREPROCESS);
  if (unused) {
    g_autofree gchar *text = g_strdup_printf (NO_PICTURE, unused);

    gdl_copy_counter_warn_once (processor->setup->counter, text);
  }
  request->geometry = gdl_tensors_get_geometry (request->bound);
  return TRUE;
}

/* Any other decoder than GStreamer's own may make no boxes at all, so it is only warned of. */
static gboolean
check_decoder (GdlProcessor *processor, const GdlGeometry *geometry, GError **error)
{
  const GdlRect frame = {0, 0, processor->video.info.width, processor->video.info.height};
  g_autofree gchar *text = NULL;

  if (!processor->setup->model || !processor->is_video || geometry->width == 0 ||
      !gdl_tensor_ids_misplace (processor->setup->description->ids, geometry, frame))
    return TRUE;
  g_atomic_int_set (&processor->misplaces_boxes, TRUE);
  text = g_strdup_printf (
      "The tensor decoder downstream knows nothing of resizing, cropping or turning, so its boxes "
      "would be in the wrong places on frames of %dx%d. Scale the frames to %dx%d first, upright "
      "and with no roi, or leave it out and let dlpackinfer decode.",
      frame.width, frame.height, geometry->width, geometry->height);
  if (gdl_setup_feeds_box_decoder (processor->setup))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s", text);
  gdl_copy_counter_warn_once (processor->setup->counter, text);
  return TRUE;
}

static gboolean
prepare_whole (GdlProcessor *processor, GstBuffer *buffer, GdlRequest *request, GError **error)
{
  g_autoptr (GdlFrame) frame = NULL;

  if (processor->setup->binding &&
      !gdl_binding_collect (processor->setup->binding, buffer, processor->is_video,
                            processor->transfer, &request->bound, error))
    return FALSE;
  if (request->bound) {
    request->max_batch_as_given = 1;
    request->checks_batches = FALSE;
  }
  if (request->bound && !g_ptr_array_find (request->bound, NULL, NULL))
    return prepare_tensors (processor, request, error) &&
           check_decoder (processor, &request->geometry, error);
  frame = open_frame (processor, buffer, error);
  /* videoscale keeps the picture's proportions in the shape of its pixels. A letterbox that
   * restored them would move the decoder's boxes. */
  if (gdl_setup_feeds_box_decoder (processor->setup))
    processor->video.info.par_n = processor->video.info.par_d = 1;
  return frame && set_picture (processor, request, frame, processor->frame_settings.roi, error) &&
         check_decoder (processor, &request->geometry, error);
}

/* A model on regions keeps its turn until a frame comes that has been searched. Otherwise one
 * dropped frame would put it out of step with its detector's `every`, and it would see nothing. */
static gboolean
takes_turn (GdlProcessor *processor, GstBuffer *buffer)
{
  const gboolean is_due = processor->n_frames % processor->frame_settings.every == 0;

  if (is_due && processor->cropper->takes_regions && gdl_buffer_is_skipped (buffer) &&
      !gst_buffer_get_analytics_relation_meta (buffer))
    return FALSE;
  processor->n_frames++;
  return is_due;
}

gboolean
gdl_processor_prepare (GdlProcessor *processor, GstBuffer *buffer, const GdlDemands *demands,
                       GdlStats *stats, GPtrArray **requests, GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("submit");
  g_autoptr (GPtrArray) made = NULL;
  g_autoptr (GError) failure = NULL;
  /* Not the first frame of a part of one, whose place can depend on timing. */
  const gboolean begins_file =
      processor->n_frames == 0 && GST_BUFFER_PTS (buffer) == 0 && !demands->is_live;

  if (!takes_turn (processor, buffer))
    return TRUE;
  made = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_request_unref);
  if (processor->cropper->takes_regions || processor->cropper->takes_tiles
          ? prepare_crops (processor, buffer, demands, stats, made, &failure)
          : prepare_whole (processor, buffer, add_request (processor, demands, made), &failure)) {
    for (guint i = 0; i < made->len; i++) {
      GdlRequest *request = made->pdata[i];

      request->permissions = gdl_permissions_narrow (&processor->setup->permissions, request);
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
attach_tensors (GdlProcessor *processor, GdlRequest *request, GstBuffer *buffer, GError **error)
{
  const GdlNamedTensor *tensors = (GdlNamedTensor *)request->tensors->data;

  for (guint i = 0; i < request->tensors->len; i++) {
    gdl_memory_set_copy_counter (tensors[i].memory, processor->setup->counter);
    gdl_tensor_set_origin (tensors[i].memory, &request->geometry, !processor->setup->model);
  }
  if (processor->cropper->takes_regions)
    gdl_object_add_tensors (buffer, request->object, tensors, request->tensors->len);
  else if (!gdl_buffer_add_tensors (buffer, processor->name, tensors, request->tensors->len, error))
    return FALSE;
  gdl_setup_name_tensors (processor->setup, buffer);
  g_clear_pointer (&request->tensors, g_array_unref);
  return TRUE;
}

static void
learn_traits (GdlProcessor *processor, const GdlResults *results, GstBuffer *buffer)
{
  gboolean has_learnt;

  g_mutex_lock (&processor->lock);
  has_learnt = gdl_results_update_head_info (results, &processor->traits);
  g_mutex_unlock (&processor->lock);
  if (!has_learnt)
    return;
  gdl_buffer_add_mark (buffer, GDL_MARK_NEW_HEAD_INFO);
  gdl_setup_warn_of_unused (processor->setup, gdl_processor_get_traits (processor));
}

/* Tiles are merged. Each region's results go to its object. */
static void
attach_results (GdlProcessor *processor, const GPtrArray *requests, GstBuffer *buffer)
{
  const GdlSetup *setup = processor->setup;
  g_autofree GdlResultsPart *parts = g_new (GdlResultsPart, requests->len);
  GdlAttachOptions options = {.labels = setup->labels};

  for (guint i = 0; i < requests->len; i++) {
    const GdlRequest *request = requests->pdata[i];
    const GstAnalyticsMtd parent = {request->object,
                                    gst_buffer_get_analytics_relation_meta (buffer)};

    options.iou = request->frame_settings.iou;
    options.threshold = request->frame_settings.threshold;
    options.filters_classes = request->frame_settings.filters_classes;
    parts[i] = (GdlResultsPart){request->results, &request->geometry};
    learn_traits (processor, request->results, buffer);
    if (gdl_results_get_warning (request->results))
      gdl_copy_counter_warn_once (setup->counter, gdl_results_get_warning (request->results));
    if (processor->cropper->takes_regions) {
      options.parent = &parent;
      gdl_results_attach (&parts[i], 1, &options, buffer);
    }
  }
  if (!processor->cropper->takes_regions)
    gdl_results_attach (parts, requests->len, &options, buffer);
}

gboolean
gdl_processor_finish (GdlProcessor *processor, const GPtrArray *requests, GstBuffer *buffer,
                      GError **error)
{
  g_autoptr (GdlTraced) traced = gdl_traced ("attach");

  if (!requests) {
    gdl_setup_mark_skipped (processor->setup, buffer, processor->cropper->takes_regions);
    return TRUE;
  }
  pass_on_warnings (processor);
  for (guint i = 0; i < requests->len; i++) {
    GdlRequest *request = requests->pdata[i];

    if (request->error) {
      g_propagate_error (error, g_steal_pointer (&request->error));
      return FALSE;
    }
    if (!gdl_permissions_check_outcome (request, error) ||
        (request->tensors && !attach_tensors (processor, request, buffer, error)))
      return FALSE;
  }
  if (processor->setup->decode.head != GDL_HEAD_NONE)
    attach_results (processor, requests, buffer);
  gdl_setup_mark_inferred (processor->setup, buffer, requests->len);
  return TRUE;
}
