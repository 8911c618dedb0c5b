/* Merging what describes a model.
 *
 * A value from a lower source is left out where a higher one has taken away its meaning: a
 * crop-fraction under another fit, say.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/description.h"

#include "config/hub.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackconfig", "A model's settings, and where they come from")

#define DOWNSTREAM "the tensor decoder downstream"

#define NAMES(...) ((const gchar *const[]){__VA_ARGS__, NULL})

static void
drop (GdlSettings *settings, const gchar *const *names, const gchar *reason)
{
  for (; *names; names++) {
    if (gdl_settings_is_stated (settings, *names))
      GST_INFO ("%s from %s is left out, because %s", *names,
                gdl_settings_get_origin (settings, *names), reason);
    gdl_settings_unset (settings, *names);
  }
}

static gboolean
overrides (const GdlSettings *settings, const GdlSettings *lower, const gchar *name)
{
  return gdl_settings_is_stated (settings, name) && gdl_settings_is_stated (lower, name) &&
         gdl_settings_get_enum (settings, name) != gdl_settings_get_enum (lower, name);
}

/* These values ask the model, so they must not hide its answer. */
static void
drop_questions (GdlSettings *settings)
{
  if (gdl_settings_get_enum (settings, "postprocess") == GDL_HEAD_AUTO)
    gdl_settings_unset (settings, "postprocess");
  if (gdl_settings_get_enum (settings, "activation") == GDL_ACTIVATION_AUTO)
    gdl_settings_unset (settings, "activation");
  if (gdl_settings_get_enum (settings, "attach-tensors") == GDL_CHOICE_AUTO)
    gdl_settings_unset (settings, "attach-tensors");
  if (gdl_settings_get_uint (settings, "clip") == 0)
    gdl_settings_unset (settings, "clip");
  if (gdl_settings_get_uint (settings, "width") == 0)
    gdl_settings_unset (settings, "width");
  if (gdl_settings_get_uint (settings, "height") == 0)
    gdl_settings_unset (settings, "height");
}

static void
merge (GdlSettings *settings, GdlSettings *lower)
{
  const GdlSettings *fit_from = gdl_settings_is_stated (settings, "fit") ? settings : lower;

  drop_questions (settings);
  if (overrides (settings, lower, "fit"))
    drop (lower, NAMES ("crop-fraction", "longest-edge", "size-multiple"), "fit is overridden");
  if (overrides (settings, lower, "postprocess") &&
      gdl_settings_get_enum (settings, "postprocess") != GDL_HEAD_NONE)
    drop (lower, NAMES ("activation"), "postprocess is overridden");
  /* There, either side alone is the edge's length. */
  if (gdl_settings_get_enum (fit_from, "fit") == GDL_FIT_SHORTEST_EDGE &&
      (gdl_settings_is_stated (settings, "width") || gdl_settings_is_stated (settings, "height")))
    drop (lower, NAMES ("width", "height"), "the shortest edge is overridden");
  gdl_settings_fill (settings, lower);
}

GdlDescription *
gdl_description_new (GdlSettings *settings, gboolean will_run, GError **error)
{
  g_autoptr (GdlDescription) description = g_new0 (GdlDescription, 1);
  GdlModelFiles *files = description->files = g_new0 (GdlModelFiles, 1);
  const gchar *model = gdl_settings_get_string (settings, "model");

  description->bundled = gdl_config_new ();
  if (!gdl_model_files_find (files, model, will_run, error))
    return NULL;
  GST_INFO ("the model is %s, with the .modelinfo file %s and the configuration in %s",
            files->model, files->modelinfo ? files->modelinfo : "(none)",
            files->folder ? files->folder : "(none)");
  if (files->modelinfo) {
    description->modelinfo = gdl_modelinfo_load (files->modelinfo, error);
    if (!description->modelinfo)
      return NULL;
    merge (settings, description->modelinfo->stated->settings);
  }
  if (files->folder)
    gdl_hub_read (description->bundled, files->folder);
  if (!gdl_config_check (description->bundled, error) ||
      (will_run && !gdl_description_read_prompts (description, settings, error)))
    return NULL;
  return g_steal_pointer (&description);
}

void
gdl_description_free (GdlDescription *description)
{
  g_free (description->files->model);
  g_free (description->files->folder);
  g_free (description->files->modelinfo);
  g_free (description->files);
  g_clear_pointer (&description->modelinfo, gdl_modelinfo_free);
  g_free (description->ids);
  g_free (description->prompts);
  gdl_config_free (description->bundled);
  g_free (description);
}

static void
merge_implied (GdlSettings *settings, GdlModelinfo *info)
{
  static const gchar *const normalisation[] = {"scale", "mean", "std", NULL};
  const gchar *activation = NULL, *origin = info->head.values[GDL_KEY_GROUP_ID].origin;
  const gchar *head =
      gdl_tensor_group_get_head (gdl_modelinfo_get (&info->head, GDL_KEY_GROUP_ID), &activation);

  if (head)
    gdl_config_set (info->implied, origin, "postprocess", head);
  if (activation)
    gdl_config_set (info->implied, origin, "activation", activation);
  /* The three that `ranges` gives mean something only together. */
  for (const gchar *const *name = normalisation; *name; name++)
    if (gdl_settings_is_stated (settings, *name))
      drop (info->implied->settings, normalisation, "scale, mean or std is stated");
  merge (settings, info->implied->settings);
}

static gboolean
has_fixed_size (const GdlTensorInfo *input)
{
  const gint64 *dims =
      input && (input->ndim == 3 || input->ndim == 4) ? input->shape + input->ndim - 3 : NULL;

  return dims && dims[0] > 0 && dims[1] > 0 && dims[2] > 0;
}

/* A stated size is the tensor's. Regions, and tiles beside their frame, have several shapes, and
 * only tensors of one size share a batch; Ultralytics too gives such a batch a square. */
static gboolean
suits_rectangle (const GdlSettings *settings, const GdlTensorInfo *input)
{
  if (gdl_settings_is_stated (settings, "fit"))
    return gdl_settings_get_enum (settings, "fit") == GDL_FIT_LETTERBOX_RECT;
  return input && input->ndim == 4 && input->shape[2] < 0 && input->shape[3] < 0 &&
         gdl_settings_get_uint (settings, "width") == 0 &&
         gdl_settings_get_uint (settings, "height") == 0 &&
         !gdl_settings_is_stated (settings, "regions") &&
         g_str_equal (gdl_settings_get_string (settings, "tiles"), "1x1");
}

/* A configuration is older than the export, so the exported input has the last word. */
static void
yield_to_input (GdlConfig *bundled, const GdlSettings *settings, const GdlTensorInfo *input)
{
  if (input && gdl_dtype_equal (input->dtype, GDL_UINT8))
    drop (bundled->settings, NAMES ("scale", "mean", "std"), "the input is uint8");
  if (!has_fixed_size (input))
    return;
  drop (bundled->settings, NAMES ("width", "height"), "the input has a fixed size");
  if (!gdl_fit_varies (gdl_settings_get_enum (bundled->settings, "fit")))
    return;
  if (!gdl_settings_is_stated (settings, "fit"))
    gdl_config_warn (bundled, gdl_settings_get_origin (bundled->settings, "fit"),
                     "The model's pipeline keeps the picture's shape, but this export has a fixed "
                     "size, so pictures are stretched. Export it with a dynamic size, or set fit.");
  drop (bundled->settings, NAMES ("fit", "longest-edge", "size-multiple"),
        "the input has a fixed size");
}

/* A model with no head of its own has always been used through its raw tensors. Where its only one
 * is the embedding, the head attaches that, and leaves the model free to be prepared. */
static void
keep_raw_tensors (GdlConfig *bundled, const GdlModelInfo *model)
{
  if (gdl_settings_get_enum (bundled->settings, "postprocess") == GDL_HEAD_EMBED &&
      !(bundled->gives_only_embedding && model->n_outputs == 0))
    gdl_config_set (bundled, gdl_settings_get_origin (bundled->settings, "postprocess"),
                    "attach-tensors", "always");
}

/* Two decoders would report everything twice, so ours runs only where the user named it. */
static void
yield_to_decoder (GdlSettings *settings, gboolean head_was_chosen)
{
  g_autoptr (GdlConfig) config = gdl_config_new ();

  if (!head_was_chosen)
    gdl_settings_unset (settings, "postprocess");
  gdl_config_set (config, DOWNSTREAM, "postprocess", "none");
  gdl_config_set (config, DOWNSTREAM, "attach-tensors", "always");
  gdl_settings_fill (settings, config->settings);
}

/* An end-to-end export's shape does not give its number of classes, but its own names do. */
static gboolean
check_count (GdlLabels *labels, const GdlLabels *own, const GdlSettings *settings, GError **error)
{
  if (!own || gdl_settings_get_enum (settings, "postprocess") == GDL_HEAD_NONE)
    return TRUE;
  if (gdl_labels_count (labels) == gdl_labels_count (own)) {
    labels->ambiguity = NULL;
    return TRUE;
  }
  gdl_fail (error, GST_DLPACK_ERROR_INVALID,
            "The model has %u classes by its metadata, but there are %u labels. Give one for each "
            "class, or leave labels unset for the model's own.",
            gdl_labels_count (own), gdl_labels_count (labels));
  return gdl_labels_explain (gdl_labels_get_source (labels), error);
}

gboolean
gdl_description_complete (GdlDescription *description, GdlSettings *settings,
                          const GdlModelInfo *model, const GdlTensorInfo *input, GdlLabels **labels,
                          GError **error)
{
  const gboolean head_was_chosen = gdl_settings_get_enum (settings, "postprocess") != GDL_HEAD_AUTO;
  const GdlModelinfoSection *sections[GDL_MAX_TENSORS] = {0};
  GdlModelinfo *info = description->modelinfo;
  GdlConfig *bundled = description->bundled;

  if (info && !gdl_modelinfo_match (info, model, sections, error))
    return FALSE;
  if (info)
    merge_implied (settings, info);

  const gboolean is_ultralytics = gdl_ultralytics_read (bundled, model);

  if (is_ultralytics && suits_rectangle (settings, input))
    gdl_ultralytics_use_rectangle (bundled, model);
  if (!gdl_config_check (bundled, error))
    return FALSE;
  yield_to_input (bundled, settings, input);
  if (model->n_inputs > 0 && (model->inputs[0].ndim != 5 || model->inputs[0].shape[1] > 0))
    drop (bundled->settings, NAMES ("clip"), "the input has a fixed number of frames");
  if (!head_was_chosen)
    keep_raw_tensors (bundled, model);
  merge (settings, bundled->settings);
  if (*labels && (*labels)->warning)
    gdl_config_warn (bundled, (*labels)->origin, "%s", (*labels)->warning);
  if (!*labels && gdl_labels_count (bundled->labels) > 0) {
    *labels = g_steal_pointer (&bundled->labels);
    description->labels_origin = (*labels)->origin;
  } else if (*labels && is_ultralytics &&
             !check_count (*labels, bundled->labels, settings, error)) {
    return FALSE;
  }
  description->ids =
      gdl_tensor_ids_new (model, info, sections, settings, gdl_labels_count (*labels), error);
  if (!description->ids || !gdl_settings_get_demand (settings))
    return description->ids != NULL;
  yield_to_decoder (settings, head_was_chosen);
  return gdl_settings_get_enum (settings, "attach-tensors") == GDL_CHOICE_YES ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "The tensor decoder downstream needs tensors. Remove attach-tensors=never.");
}

static void
post_warnings (const GdlConfig *config, GdlCopyCounter *counter)
{
  for (guint i = 0; i < config->warnings->len; i++)
    gdl_copy_counter_warn_once (counter, config->warnings->pdata[i]);
}

void
gdl_description_warn (const GdlDescription *description, GdlCopyCounter *counter)
{
  if (description->modelinfo)
    post_warnings (description->modelinfo->stated, counter);
  post_warnings (description->bundled, counter);
}

/* For a setting that is not stated. Compared as text, since the types of numbers differ. */
static gboolean
has_default (const GdlSettings *settings, const GstStructure *fields, const gchar *name)
{
  g_autoptr (GstStructure) defaults = gst_structure_new_empty ("defaults");
  g_autofree gchar *settled = gst_value_serialize (gst_structure_get_value (fields, name));
  g_autofree gchar *usual = NULL;

  gdl_settings_describe (settings, name, defaults);
  if (gst_structure_has_field (defaults, name))
    usual = gst_value_serialize (gst_structure_get_value (defaults, name));
  return g_strcmp0 (settled, usual) == 0;
}

void
gdl_description_add_origins (const GdlDescription *description, const GdlSettings *settings,
                             GstStructure *fields)
{
  g_autofree const gchar **names = gdl_settings_list (GDL_SETTINGS_DESCRIBED);

  for (const gchar **name = names; *name; name++) {
    const gboolean is_stated = gdl_settings_is_stated (settings, *name);
    const gchar *origin = gdl_settings_get_origin (settings, *name);
    g_autofree gchar *field = g_strconcat (*name, "-from", NULL), *value = NULL;

    if (is_stated && !gst_structure_has_field (fields, *name))
      gdl_settings_describe (settings, *name, fields);
    if (!gst_structure_has_field (fields, *name) || g_str_equal (*name, "model"))
      continue;
    if (!origin && is_stated)
      origin = "property";
    else if (!origin)
      origin = has_default (settings, fields, *name) ? "default" : "the model";
    gst_structure_set (fields, field, G_TYPE_STRING, origin, NULL);
    value = gst_value_serialize (gst_structure_get_value (fields, *name));
    GST_INFO ("%s=%s, from %s", *name, g_str_equal (*name, "backend-options") ? "..." : value,
              origin);
  }
  if (description->labels_origin)
    gst_structure_set (fields, "labels-from", G_TYPE_STRING, description->labels_origin, NULL);
}
