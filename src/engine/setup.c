/* Settling an element's settings against its model.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/setup.h"

#include "config/preprocessing.h"
#include "meta/marks.h"
#include "meta/tensors.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

#define MAX_FIXED_BATCH 65536

static gboolean
is_stated (const GdlSetup *setup, const gchar *name)
{
  return gdl_settings_is_stated (setup->settings, name);
}

/* Only a model on a GPU gains enough from full batches to wait for them unasked. */
static GstClockTime
get_max_wait (const GdlSetup *setup, const GdlRuntime *runtime)
{
  if (runtime && gdl_device_is_cuda (setup->device) && !is_stated (setup, "max-wait"))
    return GST_CLOCK_TIME_NONE;
  return gdl_settings_get_uint64 (setup->settings, "max-wait");
}

static gboolean
join_engine (GdlSetup *setup, const GdlRuntime *runtime, GError **error)
{
  const gboolean may_move =
      g_str_equal (gdl_settings_get_string (setup->settings, "device"), "auto") &&
      gdl_settings_get_enum (setup->settings, "zero-copy") == GDL_ZERO_COPY_PREFER;
  g_autoptr (GError) failure = NULL;

  setup->client = gdl_client_join (setup->device, runtime, get_max_wait (setup, runtime), &failure);
  if (may_move && gdl_device_is_cuda (setup->device) &&
      g_error_matches (failure, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NO_DEVICE)) {
    g_autofree gchar *text = g_strconcat ("The model runs on the CPU, although there is a GPU. ",
                                          failure->message, NULL);

    gdl_copy_counter_warn_once (setup->counter, text);
    setup->device = gdl_device_get_host ();
    setup->client = gdl_client_join (setup->device, runtime, get_max_wait (setup, runtime), error);
  } else if (failure) {
    g_propagate_error (error, g_steal_pointer (&failure));
  }
  return setup->client != NULL;
}

static gboolean
load_model (GdlSetup *setup, GError **error)
{
  const gchar *labels = gdl_settings_get_string (setup->settings, "labels");
  g_autoptr (GdlRuntime) runtime =
      gdl_description_find_runtime (setup->description, setup->settings, error);

  if (runtime && runtime->runs_user_code &&
      gdl_settings_get_uint (setup->settings, "instances") > 1)
    gdl_copy_counter_warn_once (
        setup->counter,
        "instances has no effect on a Python model, which is loaded once. Leave it unset.");
  if (!runtime || (labels && !(setup->labels = gdl_labels_load (labels, error))) ||
      !join_engine (setup, runtime, error))
    return FALSE;
  setup->model = gdl_client_get_instance (setup->client)->info;
  setup->binding =
      gdl_binding_new (setup->settings, setup->model, setup->device, setup->counter, error);
  return setup->binding != NULL;
}

static gboolean
open_model (GdlSetup *setup, GError **error)
{
  if (!gdl_settings_get_string (setup->settings, "model"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "There is no model. Set model to a .onnx, .pt2 or .pt file, a Hugging Face "
                     "folder, hf://OWNER/NAME, or file.py:callable.");
  setup->description = gdl_description_new (setup->settings, TRUE, error);
  if (!setup->description || !load_model (setup, error) ||
      !gdl_description_complete (setup->description, setup->settings, setup->model,
                                 gdl_binding_get_picture_input (setup->binding), &setup->labels,
                                 error))
    return FALSE;
  gdl_description_warn (setup->description, setup->counter);
  return TRUE;
}

static gboolean
settle_decoding (GdlSetup *setup, GError **error)
{
  const GdlModelInfo *model = setup->model;
  const GdlFraming *framing = &setup->config.framing;
  /* With letterbox-rect, the head is checked for the largest size that the model can be given. */
  const gboolean size_is_known =
      !setup->config_error && !is_stated (setup, "inputs") &&
      (!gdl_fit_varies (framing->fit) || framing->fit == GDL_FIT_LETTERBOX_RECT);

  setup->attach = gdl_settings_get_enum (setup->settings, "attach-tensors");
  setup->decode = (GdlHeadOptions){
      .head = gdl_settings_get_enum (setup->settings, "postprocess"),
      .n_labels = gdl_labels_count (setup->labels),
      .labels = gdl_labels_get_source (setup->labels),
      .activation = gdl_settings_get_enum (setup->settings, "activation"),
      .box_format = gdl_settings_get_enum (setup->settings, "box-format"),
      .box_units = gdl_settings_get_enum (setup->settings, "box-units"),
      .background = gdl_settings_get_enum (setup->settings, "background-class"),
  };
  if (!gdl_head_options_set_outputs (&setup->decode,
                                     gdl_settings_get_string (setup->settings, "outputs"), error) ||
      !gdl_head_options_set_keypoints (&setup->decode,
                                       gdl_settings_get_string (setup->settings, "keypoint-shape"),
                                       model->metadata, error))
    return FALSE;
  if (setup->decode.head == GDL_HEAD_AUTO) {
    setup->decode.head = gdl_head_identify (model->outputs, model->n_outputs,
                                            setup->decode.n_labels, model->metadata);
    if (setup->decode.head == GDL_HEAD_NONE)
      gdl_copy_counter_warn_once (
          setup->counter, "The model's outputs cannot be identified for certain, so they are "
                          "attached as raw tensors. "
                          "Set postprocess to decode them, or to none if that is what you want.");
  }
  /* Where the user has not asked for an embedding, any output may be what is wanted. A description
   * that names the head says itself whether they are attached. */
  setup->decode.is_optional = setup->decode.head == GDL_HEAD_EMBED && !setup->decode.embedding &&
                              !gdl_settings_is_property (setup->settings, "postprocess");
  setup->gives_outputs =
      setup->decode.head == GDL_HEAD_NONE ||
      (setup->decode.head == GDL_HEAD_EMBED && !is_stated (setup, "postprocess"));
  return setup->decode.head == GDL_HEAD_NONE ||
         gdl_head_check (&setup->decode, model->outputs, model->n_outputs,
                         size_is_known ? framing->width : 0, size_is_known ? framing->height : 0,
                         &setup->traits, error);
}

/* Upstream fault: Ultralytics traces its NMS for so many pictures, whatever batch the export
 * declares, and further rows come back empty. Seen in 8.4. This is 0 for any other model.
 * https://github.com/ultralytics/ultralytics/blob/main/ultralytics/engine/exporter.py */
static guint
find_traced_batch (const GdlModelInfo *model)
{
  const gchar *arguments = model->metadata ? g_hash_table_lookup (model->metadata, "args") : NULL;
  const gchar *text;
  guint64 batch = 1;

  if (!arguments || !g_regex_match_simple ("['\"]nms['\"]\\s*:\\s*[Tt]rue", arguments, 0, 0))
    return 0;
  text = g_hash_table_lookup (model->metadata, "batch");
  if (text)
    g_ascii_string_to_unsigned (text, 10, 1, G_MAXUINT, &batch, NULL);
  return (guint)batch;
}

/* A check cannot vouch for a length that depends on the data, and happened to be the batch's. */
static gboolean
may_keep_rows (const GdlModelInfo *model, const GdlTensorInfo *input)
{
  return model->keeps_rows || gdl_get_fixed_batch (input) > 0 ||
         (model->needs_batch_check && !model->has_varying_shapes);
}

static void
settle_batch (GdlSetup *setup, const GdlTensorInfo *input)
{
  const GdlModelInfo *model = setup->model;
  const gint64 fixed = gdl_get_fixed_batch (input);
  guint traced;

  setup->max_batch = gdl_settings_get_uint (setup->settings, "max-batch");
  setup->instances = model ? gdl_settings_get_uint (setup->settings, "instances") : 1;
  if (!model)
    return;
  traced = find_traced_batch (model);
  setup->checks_batches = model->needs_batch_check && traced == 0;
  if (input && input->ndim == 3)
    setup->max_batch = 1;
  else if (fixed > 0)
    setup->max_batch =
        (guint)(is_stated (setup, "max-batch") ? MIN (fixed, setup->max_batch) : fixed);
  else if (model->max_batch > 0)
    setup->max_batch = MIN (setup->max_batch, model->max_batch);

  if (traced > 0)
    setup->max_batch = MIN (setup->max_batch, traced);
  else if (setup->max_batch > 1 && !is_stated (setup, "max-batch") && !may_keep_rows (model, input))
    setup->max_batch = 0;
}

static gboolean
settle_classes (const GdlSetup *setup, const gchar *text, const GdlClassFilter **classes,
                GError **error)
{
  const GdlHead head = setup->decode.head;

  if (head != GDL_HEAD_CLASSIFY && !gdl_head_locates_classes (head))
    return TRUE;
  if (!gdl_class_filter_parse (text, setup->labels, setup->traits, classes, error))
    return FALSE;
  return head != GDL_HEAD_SEGMENT || !gdl_class_filter_has_thresholds (*classes) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "classes has a threshold, and a class map has no scores. Give only labels.");
}

static gboolean
settle_frame_settings (const GdlSetup *setup, GdlFrameSettings *frame_settings,
                       const GdlSettings *settings, GError **error)
{
  *frame_settings = (GdlFrameSettings){
      .has_roi = gdl_settings_is_stated (settings, "roi"),
      .every = gdl_settings_get_uint (settings, "every"),
      .threshold = (gfloat)gdl_settings_get_double (settings, "threshold"),
      .iou = (gfloat)gdl_settings_get_double (settings, "iou"),
      .filters_classes = gdl_settings_is_stated (settings, "threshold"),
      .top_k = gdl_settings_get_uint (settings, "top-k"),
      .min_size = gdl_settings_get_uint (settings, "min-size"),
  };
  return gdl_roi_settle (&frame_settings->roi, settings, error) &&
         settle_classes (setup, gdl_settings_get_string (settings, "classes"),
                         &frame_settings->classes, error);
}

static gboolean
check_head_uses (const gchar *name, GdlHead head, GError **error)
{
  const gboolean classifies = head == GDL_HEAD_CLASSIFY, finds_boxes = gdl_head_finds_boxes (head);
  const gchar *users = NULL;

  if (g_str_equal (name, "threshold") && !classifies && !finds_boxes)
    users = "detectors and classifiers";
  else if ((g_str_equal (name, "iou") || g_str_equal (name, "min-size")) && !finds_boxes)
    users = "detectors";
  else if (g_str_equal (name, "classes") && !classifies && !gdl_head_locates_classes (head))
    users = "detectors, classifiers and class maps";
  else if (g_str_equal (name, "top-k") && !classifies)
    users = "classifiers";
  return !users || gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                             "%s has no effect with postprocess=%s: it is for %s. Leave it unset.",
                             name, gdl_settings_get_nick ("postprocess", head), users);
}

static gboolean
settle (GdlSetup *setup, GError **error)
{
  const GdlTensorInfo *input =
      setup->binding ? gdl_binding_get_picture_input (setup->binding) : NULL;
  const gchar *stated = gdl_settings_find_stated (setup->settings, GDL_SETTINGS_PREPROCESS);

  if (!gdl_preprocess_config_settle (&setup->config, setup->settings, input,
                                     &setup->config_error) &&
      (stated || !setup->model)) {
    g_propagate_error (error, g_steal_pointer (&setup->config_error));
    return FALSE;
  }
  if (gdl_get_fixed_batch (input) > MAX_FIXED_BATCH)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The model has a fixed batch of %" G_GINT64_FORMAT ", and the limit is %d. "
                     "Export it with a dynamic batch, or a smaller one.",
                     gdl_get_fixed_batch (input), MAX_FIXED_BATCH);
  settle_batch (setup, input);
  if (setup->model)
    GST_INFO ("Batches of up to %u for the model as given: max-batch is %u (%s), the input's batch "
              "is %" G_GINT64_FORMAT
              " (0 is dynamic), its NMS was traced for %u (0 is none), and batches are %s",
              MAX (setup->max_batch, 1), gdl_settings_get_uint (setup->settings, "max-batch"),
              is_stated (setup, "max-batch") ? "stated" : "the default",
              gdl_get_fixed_batch (input), find_traced_batch (setup->model),
              setup->max_batch == 0   ? "unsafe, since output lengths vary"
              : setup->checks_batches ? "checked against single frames"
                                      : "trusted");
  if ((setup->model && !settle_decoding (setup, error)) ||
      !settle_frame_settings (setup, &setup->frame_settings, setup->settings, error))
    return FALSE;
  setup->traits.classes = setup->frame_settings.classes;
  return !setup->model || gdl_permissions_settle (setup, input, error);
}

gboolean
gdl_setup_check_use (const GdlSetup *setup, GdlHeadInfo traits, const gchar *name, GError **error)
{
  if (g_str_equal (name, "iou") && traits.is_finished &&
      g_str_equal (gdl_settings_get_string (setup->settings, "tiles"), "1x1"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "iou has no effect on this model without tiles: its boxes are finished, and "
                     "none is suppressed here. Leave it unset.");
  return check_head_uses (name, setup->decode.head, error);
}

/* A description is left alone: its values are for the model's usual head, and not for this use. */
void
gdl_setup_warn_of_unused (const GdlSetup *setup, GdlHeadInfo traits)
{
  const GdlSettings *settings = setup->settings;
  g_autofree const gchar **names = gdl_settings_list (GDL_SETTINGS_MODEL);

  for (const gchar **name = names; *name; name++) {
    g_autoptr (GError) unused = NULL;

    if (gdl_settings_is_property (settings, *name) &&
        !gdl_setup_check_use (setup, traits, *name, &unused))
      gdl_copy_counter_warn_once (setup->counter, unused->message);
  }
  if (gdl_settings_is_property (settings, "tile-overlap") && !is_stated (setup, "tiles"))
    gdl_copy_counter_warn_once (setup->counter,
                                "tile-overlap has no effect without tiles. Set tiles too.");
}

GdlSetup *
gdl_setup_new (const GdlSettings *settings, GdlDevice *device, gboolean with_model,
               GdlCopyCounter *counter, GError **error)
{
  g_autoptr (GdlSetup) setup = g_new0 (GdlSetup, 1);

  setup->settings = gdl_settings_copy (settings);
  setup->counter = gdl_copy_counter_ref (counter);
  setup->device = device;
  setup->decode.head = GDL_HEAD_NONE;
  setup->gives_outputs = TRUE;
  if (!gdl_settings_check (settings, error) ||
      !(with_model ? open_model (setup, error) : join_engine (setup, NULL, error)) ||
      !settle (setup, error)) {
    gdl_settings_explain (setup->settings, error ? *error : NULL);
    return NULL;
  }
  gdl_settings_explain (setup->settings, setup->config_error);
  gdl_setup_warn_of_unused (setup, setup->traits);
  return g_steal_pointer (&setup);
}

void
gdl_setup_free (GdlSetup *setup)
{
  g_clear_pointer (&setup->binding, gdl_binding_free);
  g_clear_pointer (&setup->description, gdl_description_free);
  g_clear_pointer (&setup->client, gdl_client_leave);
  g_clear_pointer (&setup->labels, gdl_labels_free);
  g_clear_error (&setup->config_error);
  gdl_copy_counter_unref (setup->counter);
  gdl_settings_free (setup->settings);
  g_free (setup);
}

gboolean
gdl_setup_get_frame_settings (const GdlSetup *setup, const GdlSettings *properties,
                              GdlFrameSettings *frame_settings, GError **error)
{
  g_autoptr (GdlSettings) settings = gdl_settings_copy (properties);
  g_autoptr (GdlSettings) described = gdl_settings_copy (setup->settings);

  gdl_settings_unset_properties (described);
  gdl_settings_fill (settings, described);
  return gdl_settings_check (settings, error) &&
         settle_frame_settings (setup, frame_settings, settings, error);
}

GdlAttachOptions
gdl_setup_get_attach_options (const GdlSetup *setup, const GdlRequest *request,
                              const gchar *element)
{
  const GdlFrameSettings *settings = &request->frame_settings;

  return (GdlAttachOptions){
      .labels = setup->labels,
      .iou = settings->iou,
      .threshold = settings->threshold,
      .filters_classes = settings->filters_classes,
      .classes = settings->classes,
      .top_k = settings->top_k,
      .min_size = settings->min_size,
      .has_outputs = request->keep_tensors,
      .element = element,
      .counter = setup->counter,
  };
}

GstStructure *
gdl_setup_describe (const GdlSetup *setup, const GdlModelState *state)
{
  GstStructure *description = gst_structure_new ("dlpack-description", "device", G_TYPE_STRING,
                                                 gdl_device_get_name (setup->device), "max-batch",
                                                 G_TYPE_UINT, state->max_batch, NULL);
  g_autofree gchar *model = NULL;

  if (!setup->config_error)
    gdl_preprocess_config_to_structure (&setup->config, description);
  if (!setup->model)
    return description;
  model = g_filename_display_name (gdl_settings_get_string (setup->settings, "model"));
  gst_structure_set (
      description, "model", G_TYPE_STRING, model, "runtime", G_TYPE_STRING, setup->model->runtime,
      "postprocess", G_TYPE_STRING, gdl_settings_get_nick ("postprocess", setup->decode.head),
      "n-labels", G_TYPE_UINT, setup->decode.n_labels, "batch-size", G_TYPE_UINT, state->max_batch,
      "instances", G_TYPE_UINT, state->n_instances, "changes", G_TYPE_STRING,
      gdl_changes_to_string (state->changes), "pending", G_TYPE_BOOLEAN, state->is_pending, NULL);
  if (state->precision)
    gst_structure_set (description, "precision", G_TYPE_STRING, state->precision, NULL);
  if (state->rejections)
    gst_structure_set (description, "rejected", G_TYPE_STRING, state->rejections, NULL);
  gdl_description_add_origins (setup->description, setup->settings, description);
  return description;
}

static gboolean
runs_on_whole_frames (const GdlSetup *setup)
{
  return setup->model && !is_stated (setup, "regions");
}

void
gdl_setup_announce_tensors (const GdlSetup *setup, GstCaps *caps)
{
  if (runs_on_whole_frames (setup) && setup->attach != GDL_CHOICE_NO &&
      (setup->attach != GDL_CHOICE_AUTO || setup->gives_outputs) &&
      gst_structure_has_field (gst_caps_get_structure (caps, 0), "width"))
    gdl_tensor_ids_set_caps (setup->description->ids, caps);
}

gboolean
gdl_setup_feeds_box_decoder (const GdlSetup *setup)
{
  return runs_on_whole_frames (setup) && gdl_tensor_ids_become_boxes (setup->description->ids);
}

void
gdl_setup_name_tensors (const GdlSetup *setup, GstBuffer *buffer)
{
  if (runs_on_whole_frames (setup))
    gdl_tensor_ids_apply (setup->description->ids, buffer);
}

void
gdl_setup_mark_skipped (const GdlSetup *setup, GstBuffer *buffer, gboolean takes_regions)
{
  guint missing = gdl_buffer_get_missing (buffer);

  /* Whether a frame counts as inferred is up to its detector, not to a model on its regions. */
  if (!takes_regions)
    gdl_buffer_add_mark (buffer, GDL_MARK_SKIPPED);
  if (setup->decode.head == GDL_HEAD_SEGMENT)
    missing |= GDL_MISSING_CLASS_MAP;
  /* A tensor decoder downstream may be the one that finds the boxes. */
  if (gdl_head_finds_boxes (setup->decode.head) || gdl_settings_get_demand (setup->settings))
    missing |= GDL_MISSING_BOXES;
  gdl_buffer_set_missing (buffer, missing);
}

void
gdl_setup_mark_inferred (const GdlSetup *setup, GstBuffer *buffer, guint n_requests)
{
  const GdlHead head = setup->decode.head;
  const gboolean gives_tensors = head == GDL_HEAD_NONE || gdl_head_gives_tensor (head);

  if (gives_tensors && setup->model && n_requests > 0)
    gdl_buffer_add_mark (buffer, GDL_MARK_INFERRED);
  /* gst/base/detectors.c counts the same models, and expects a mark from each. */
  if (gives_tensors ? setup->model && gdl_settings_get_demand (setup->settings)
                    : gdl_head_locates_classes (head))
    gdl_buffer_add_detector_mark (buffer);
}

void
gdl_setup_warn_of_assumptions (const GdlSetup *setup)
{
  if (!is_stated (setup, "scale") && !is_stated (setup, "mean") && !is_stated (setup, "std") &&
      !gdl_dtype_equal (setup->config.dtype, GDL_UINT8)) {
    g_autofree gchar *text =
        g_strdup_printf ("Nothing says how this model's input is normalised, so channels=%s "
                         "scale=0.003921569 (1/255) mean=0 std=1 is assumed. "
                         "Wrong values give plausible but wrong results: set scale, mean and std.",
                         gdl_settings_get_nick ("channels", setup->config.channels));

    gdl_copy_counter_warn_once (setup->counter, text);
  }
  if (setup->max_batch == 0)
    gdl_copy_counter_warn_once (
        setup->counter, "Frames run one at a time, because the model's outputs vary in length, and "
                        "nothing shows that their first "
                        "dimension is the batch. If it is, set max-batch=32; if not, max-batch=1.");
}
