/* What one element does to each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/job.h"

#include "model/recipe.h"
#include "tensor/meta.h"

struct GdlJob {
  GdlSetup *setup;
  gchar *name;
  GdlTransfer *transfer;
  guint every;

  /* The preparing side. */
  GdlVideo video;
  GError *video_error;
  gboolean is_video, has_seen_picture;
  guint64 n_frames;

  /* The finishing side. */
  guint n_warnings;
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
  GdlSetup *setup = gdl_setup_new (settings, device, with_model, ledger, error);
  GdlJob *job;

  if (!setup)
    return NULL;
  job = g_new0 (GdlJob, 1);
  job->setup = setup;
  job->name = g_strdup (name);
  job->transfer = gdl_transfer_new (setup->device, ledger);
  job->every = gdl_settings_get_uint (setup->settings, "every");
  pass_on_warnings (job);
  return job;
}

void
gdl_job_free (GdlJob *job)
{
  gdl_setup_free (job->setup);
  gdl_transfer_free (job->transfer);
  g_clear_error (&job->video_error);
  g_free (job->name);
  g_free (job);
}

const GdlSetup *
gdl_job_get_setup (const GdlJob *job)
{
  return job->setup;
}

GdlTransfer *
gdl_job_get_transfer (const GdlJob *job)
{
  return job->transfer;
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

static gboolean
prepare_picture (GdlJob *job, GstBuffer *buffer, GdlRequest *request, GError **error)
{
  const GError *obstacle = job->setup->recipe_error ? job->setup->recipe_error : job->video_error;

  if (obstacle) {
    g_propagate_error (error, g_error_copy (obstacle));
    return FALSE;
  }
  if (job->setup->model && !job->has_seen_picture)
    gdl_setup_warn_of_assumptions (job->setup);
  job->has_seen_picture = TRUE;

  request->recipe = job->setup->recipe;
  request->frame = gdl_transfer_frame (job->transfer, buffer, &job->video.info, error);
  if (!request->frame || !gdl_recipe_plan (&request->recipe, &job->video, job->setup->roi,
                                           request->frame, &request->picture, error))
    return FALSE;
  request->geometry = request->picture.geometry;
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

gboolean
gdl_job_prepare (GdlJob *job, GstBuffer *buffer, gboolean tensors_wanted, GdlRequest **request,
                 GError **error)
{
  g_autoptr (GdlRequest) made = NULL;
  g_autoptr (GError) failure = NULL;

  if (job->n_frames++ % job->every != 0)
    return TRUE;
  made = gdl_request_new ();
  if (job->setup->binding && !gdl_binding_collect (job->setup->binding, buffer, job->is_video,
                                                   job->transfer, &made->bound, &failure)) {
    /* The element that makes the tensors passed over this frame. */
    if (g_error_matches (failure, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NOT_FOUND) &&
        gdl_buffer_is_skipped (buffer))
      return TRUE;
    g_propagate_error (error, g_steal_pointer (&failure));
    return FALSE;
  }
  if (made->bound && !g_ptr_array_find (made->bound, NULL, NULL))
    made->geometry = inherit_geometry (made->bound);
  else if (!prepare_picture (job, buffer, made, error))
    return FALSE;

  made->max_batch = made->bound ? 1 : MAX (job->setup->max_batch, 1);
  made->decode = job->setup->decode;
  made->keep_tensors = job->setup->attach == GDL_CHOICE_YES ||
                       (job->setup->attach == GDL_CHOICE_AUTO &&
                        (tensors_wanted || job->setup->decode.head == GDL_HEAD_NONE));
  *request = g_steal_pointer (&made);
  return TRUE;
}

static gboolean
attach_tensors (GdlJob *job, GdlRequest *request, GstBuffer *buffer, GError **error)
{
  const GdlNamedTensor *tensors = (GdlNamedTensor *)request->tensors->data;

  for (guint i = 0; i < request->tensors->len; i++) {
    gdl_memory_set_ledger (tensors[i].memory, job->setup->ledger);
    gdl_tensor_set_origin (tensors[i].memory, &request->geometry, !job->setup->model);
  }
  if (!gdl_buffer_add_tensors (buffer, job->name, tensors, request->tensors->len, error))
    return FALSE;
  g_clear_pointer (&request->tensors, g_array_unref);
  return TRUE;
}

gboolean
gdl_job_finish (GdlJob *job, GdlRequest *request, GstBuffer *buffer, GError **error)
{
  if (!request) {
    gdl_buffer_mark_skipped (buffer);
    return TRUE;
  }
  pass_on_warnings (job);
  if (request->error) {
    g_propagate_error (error, g_steal_pointer (&request->error));
    return FALSE;
  }
  if (request->results) {
    gdl_results_attach (&(GdlResultsPart){request->results, &request->geometry}, 1,
                        &(GdlAttachOptions){.labels = job->setup->labels}, buffer);
    if (gdl_results_get_warning (request->results))
      gdl_ledger_warn_once (job->setup->ledger, gdl_results_get_warning (request->results));
  }
  return !request->tensors || attach_tensors (job, request, buffer, error);
}
