/* What one element does to each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/job.h"

#include "model/binding.h"
#include "model/recipe.h"
#include "tensor/meta.h"

struct GdlJob {
  GdlSettings *settings;
  gchar *name;
  GdlLedger *ledger;
  GdlDevice *device;
  GdlClient *client;
  GdlTransfer *transfer;

  /* NULL without a model. */
  const GdlModelInfo *model;
  GdlBinding *binding;
  GdlLabels *labels;

  GdlRecipe recipe;
  GError *recipe_error; /* matters only once a picture is needed */
  GdlRect roi;
  GdlDecodeOptions decode;
  GdlChoice attach;
  guint max_batch; /* 0 where frames run singly for want of proof that batching is right */
  guint every;

  /* The preparing side. */
  GdlVideo video;
  GError *video_error;
  gboolean is_video, has_seen_picture;
  guint64 n_frames;

  /* The finishing side. */
  guint n_warnings;
};

static gboolean
is_stated (const GdlJob *job, const gchar *name)
{
  return gdl_settings_is_stated (job->settings, name);
}

static void
pass_on_warnings (GdlJob *job)
{
  const gchar *text;

  while ((text = gdl_lane_get_warning (gdl_client_get_lane (job->client), job->n_warnings))) {
    gdl_ledger_warn_once (job->ledger, text);
    job->n_warnings++;
  }
}

static gboolean
join_engine (GdlJob *job, const GdlRuntime *runtime, GError **error)
{
  const GstClockTime max_wait = gdl_settings_get_uint64 (job->settings, "max-wait");
  const gboolean may_move =
      g_str_equal (gdl_settings_get_string (job->settings, "device"), "auto") &&
      gdl_settings_get_enum (job->settings, "zero-copy") == GDL_ZERO_COPY_PREFER;
  g_autoptr (GError) failure = NULL;

  job->client = gdl_client_join (job->device, runtime, max_wait, &failure);
  if (may_move && gdl_device_is_cuda (job->device) &&
      g_error_matches (failure, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NO_DEVICE)) {
    g_autofree gchar *text = g_strconcat ("The model runs on the CPU, although there is a GPU. ",
                                          failure->message, NULL);

    gdl_ledger_warn_once (job->ledger, text);
    job->device = gdl_device_get_host ();
    job->client = gdl_client_join (job->device, runtime, max_wait, error);
  } else if (failure) {
    g_propagate_error (error, g_steal_pointer (&failure));
  }
  return job->client != NULL;
}

static gboolean
open_model (GdlJob *job, GError **error)
{
  const gchar *model = gdl_settings_get_string (job->settings, "model"),
              *labels = gdl_settings_get_string (job->settings, "labels");
  g_autoptr (GdlRuntime) runtime = NULL;

  if (!model)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "There is no model. Set model to a .onnx, .pt2 or .pt file, or to file.py:callable.");
  runtime =
      gdl_runtime_find (model, gdl_settings_get_string (job->settings, "backend-options"), error);
  if (!runtime || (labels && !(job->labels = gdl_labels_load (labels, error))) ||
      !join_engine (job, runtime, error))
    return FALSE;
  job->model = gdl_lane_get_info (gdl_client_get_lane (job->client));
  job->binding = gdl_binding_new (job->settings, job->model, error);
  return job->binding != NULL;
}

static gboolean
settle_decoding (GdlJob *job, GError **error)
{
  const GdlModelInfo *model = job->model;
  const GdlFraming *framing = &job->recipe.framing;
  const gboolean size_is_known =
      !job->recipe_error && !is_stated (job, "inputs") && framing->fit != GDL_FIT_SHORTEST_EDGE;

  job->attach = gdl_settings_get_enum (job->settings, "attach-tensors");
  job->decode = (GdlDecodeOptions){
      .head = gdl_settings_get_enum (job->settings, "postprocess"),
      .n_labels = gdl_labels_count (job->labels),
      .activation = gdl_settings_get_enum (job->settings, "activation"),
      .threshold = (gfloat)gdl_settings_get_double (job->settings, "threshold"),
      .iou = (gfloat)gdl_settings_get_double (job->settings, "iou"),
      .top_k = gdl_settings_get_uint (job->settings, "top-k"),
  };
  if (job->decode.head == GDL_HEAD_AUTO) {
    job->decode.head =
        gdl_head_identify (model->outputs, model->n_outputs, job->decode.n_labels, model->metadata);
    if (job->decode.head == GDL_HEAD_NONE)
      gdl_ledger_warn_once (job->ledger,
                            "The model's outputs cannot be identified for certain, so they are "
                            "attached as raw tensors. "
                            "Set postprocess to decode them, or to none if that is what you want.");
  }
  return job->decode.head == GDL_HEAD_NONE ||
         gdl_head_check (&job->decode, model->outputs, model->n_outputs,
                         size_is_known ? framing->width : 0, size_is_known ? framing->height : 0,
                         error);
}

static void
settle_batch (GdlJob *job, const GdlTensorInfo *input)
{
  job->max_batch = gdl_settings_get_uint (job->settings, "max-batch");
  if (input && input->ndim == 3)
    job->max_batch = 1;
  else if (input && input->ndim == 4 && input->shape[0] > 0)
    job->max_batch = (guint)(is_stated (job, "max-batch") ? MIN (input->shape[0], job->max_batch)
                                                          : input->shape[0]);
  else if (job->model && !job->model->keeps_rows && !is_stated (job, "max-batch"))
    job->max_batch = 0;
  else if (job->model && job->model->max_batch > 0)
    job->max_batch = MIN (job->max_batch, job->model->max_batch);
}

static gboolean
settle (GdlJob *job, GError **error)
{
  const GdlTensorInfo *input = job->binding ? gdl_binding_get_picture_input (job->binding) : NULL;
  const gchar *stated = gdl_settings_find_stated (job->settings, GDL_SETTINGS_PREPROCESS);

  if (!gdl_recipe_settle (&job->recipe, job->settings, input, &job->recipe_error) &&
      (stated || !job->model)) {
    g_propagate_error (error, g_steal_pointer (&job->recipe_error));
    return FALSE;
  }
  job->every = gdl_settings_get_uint (job->settings, "every");
  settle_batch (job, input);
  return gdl_roi_settle (&job->roi, job->settings, error) &&
         (!job->model || settle_decoding (job, error));
}

GdlJob *
gdl_job_new (const GdlSettings *settings, GdlDevice *device, gboolean with_model, const gchar *name,
             GdlLedger *ledger, GError **error)
{
  g_autoptr (GdlJob) job = g_new0 (GdlJob, 1);

  job->settings = gdl_settings_copy (settings);
  job->name = g_strdup (name);
  job->ledger = gdl_ledger_ref (ledger);
  job->device = device;
  job->decode.head = GDL_HEAD_NONE;
  if (!(with_model ? open_model (job, error) : join_engine (job, NULL, error)) ||
      !settle (job, error))
    return NULL;
  job->transfer = gdl_transfer_new (job->device, ledger);
  pass_on_warnings (job);
  return g_steal_pointer (&job);
}

void
gdl_job_free (GdlJob *job)
{
  g_clear_pointer (&job->binding, gdl_binding_free);
  g_clear_pointer (&job->client, gdl_client_leave);
  g_clear_pointer (&job->transfer, gdl_transfer_free);
  g_clear_pointer (&job->labels, gdl_labels_free);
  g_clear_error (&job->recipe_error);
  g_clear_error (&job->video_error);
  gdl_ledger_unref (job->ledger);
  gdl_settings_free (job->settings);
  g_free (job->name);
  g_free (job);
}

GdlDevice *
gdl_job_get_device (const GdlJob *job)
{
  return job->device;
}

GdlClient *
gdl_job_get_client (const GdlJob *job)
{
  return job->client;
}

GdlTransfer *
gdl_job_get_transfer (const GdlJob *job)
{
  return job->transfer;
}

GstStructure *
gdl_job_describe (const GdlJob *job)
{
  GstStructure *description = gst_structure_new ("dlpack-description", "device", G_TYPE_STRING,
                                                 gdl_device_get_name (job->device), "max-batch",
                                                 G_TYPE_UINT, MAX (job->max_batch, 1), NULL);
  g_autofree gchar *model = NULL;

  if (!job->recipe_error)
    gdl_recipe_to_structure (&job->recipe, description);
  if (!job->model)
    return description;
  model = g_filename_display_name (gdl_settings_get_string (job->settings, "model"));
  gst_structure_set (description, "model", G_TYPE_STRING, model, "runtime", G_TYPE_STRING,
                     job->model->runtime, "postprocess", G_TYPE_STRING,
                     gdl_settings_get_nick ("postprocess", job->decode.head), "n-labels",
                     G_TYPE_UINT, job->decode.n_labels, NULL);
  return description;
}

/* An error waits for the first picture. Stopping a pipeline in the middle of its negotiation would
 * make upstream post a second one. */
void
gdl_job_set_caps (GdlJob *job, const GstCaps *caps)
{
  g_clear_error (&job->video_error);
  job->is_video = gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw");
  if (job->is_video)
    gdl_video_set_caps (&job->video, caps, gdl_settings_get_string (job->settings, "colorimetry"),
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

/* Only now is it certain that these settings are used. */
static void
warn_of_assumptions (GdlJob *job)
{
  if (!is_stated (job, "scale") && !is_stated (job, "mean") && !is_stated (job, "std") &&
      !gdl_dtype_equal (job->recipe.dtype, GDL_UINT8)) {
    g_autofree gchar *text =
        g_strdup_printf ("Nothing says how this model's input is normalised, so channels=%s "
                         "scale=1/255 mean=0 std=1 is assumed. "
                         "Wrong values give plausible but wrong results: set scale, mean and std.",
                         gdl_settings_get_nick ("channels", job->recipe.channels));

    gdl_ledger_warn_once (job->ledger, text);
  }
  if (job->max_batch == 0)
    gdl_ledger_warn_once (
        job->ledger, "Frames run one at a time, because nothing shows that each output's first "
                     "dimension is the batch. If it is, set max-batch=32; if not, max-batch=1.");
}

static gboolean
prepare_picture (GdlJob *job, GstBuffer *buffer, GdlRequest *request, GError **error)
{
  const GError *obstacle = job->recipe_error ? job->recipe_error : job->video_error;

  if (obstacle) {
    g_propagate_error (error, g_error_copy (obstacle));
    return FALSE;
  }
  if (job->model && !job->has_seen_picture)
    warn_of_assumptions (job);
  job->has_seen_picture = TRUE;

  request->recipe = job->recipe;
  request->frame = gdl_transfer_frame (job->transfer, buffer, &job->video.info, error);
  if (!request->frame || !gdl_recipe_plan (&request->recipe, &job->video, job->roi, request->frame,
                                           &request->picture, error))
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
  if (job->binding && !gdl_binding_collect (job->binding, buffer, job->is_video, job->transfer,
                                            &made->bound, &failure)) {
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

  made->max_batch = made->bound ? 1 : MAX (job->max_batch, 1);
  made->decode = job->decode;
  made->keep_tensors =
      job->attach == GDL_CHOICE_YES ||
      (job->attach == GDL_CHOICE_AUTO && (tensors_wanted || job->decode.head == GDL_HEAD_NONE));
  *request = g_steal_pointer (&made);
  return TRUE;
}

static gboolean
attach_tensors (GdlJob *job, GdlRequest *request, GstBuffer *buffer, GError **error)
{
  const GdlNamedTensor *tensors = (GdlNamedTensor *)request->tensors->data;

  for (guint i = 0; i < request->tensors->len; i++) {
    gdl_memory_set_ledger (tensors[i].memory, job->ledger);
    gdl_tensor_set_origin (tensors[i].memory, &request->geometry, !job->model);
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
    gdl_results_attach (request->results, &request->geometry, job->labels, buffer);
    if (gdl_results_get_warning (request->results))
      gdl_ledger_warn_once (job->ledger, gdl_results_get_warning (request->results));
  }
  return !request->tensors || attach_tensors (job, request, buffer, error);
}
