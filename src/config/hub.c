/* A Hugging Face folder's config.json, as transformers and timm write it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/hub.h"

#include "postprocess/labels-forms.h"

/* Detectors whose last logit means "no object". Their successors score each class by itself. */
static const gchar *const softmax_detectors[] = {"detr", "table-transformer", "yolos", NULL};

static void
read_labels (GdlHubFile *file, const gchar *key)
{
  JsonNode *node = gdl_hub_get (file->root, key);
  g_autoptr (GdlLabels) labels = gdl_labels_new ();
  g_autoptr (GError) error = NULL;

  if (node && gdl_labels_read_node (labels, node, &error))
    gdl_config_set_labels (file->config, gdl_hub_origin (file, key), g_steal_pointer (&labels));
  else if (node)
    gdl_config_fail (file->config, gdl_hub_origin (file, key),
                     "%s must give a name to each class, but %s", key, error->message);
}

static void
state_head (GdlHubFile *file, const gchar *key, const gchar *head, const gchar *activation)
{
  gdl_config_set (file->config, gdl_hub_origin (file, key), "postprocess", head);
  if (activation)
    gdl_config_set (file->config, gdl_hub_origin (file, key), "activation", activation);
}

/* As transformers' image-classification pipeline chooses it. */
static const gchar *
choose_activation (GdlHubFile *file)
{
  const gchar *problem = gdl_hub_get_string (file, file->root, "problem_type", "");

  if (g_str_equal (problem, "regression"))
    return "none";
  if (g_str_equal (problem, "multi_label_classification") ||
      gdl_labels_count (file->config->labels) == 1)
    return "sigmoid";
  return "softmax";
}

static void
read_transformers (GdlHubFile *file, const gchar *model_type)
{
  JsonNode *node = gdl_hub_get (file->root, "architectures");
  JsonArray *list = node && JSON_NODE_HOLDS_ARRAY (node) ? json_node_get_array (node) : NULL;
  const gchar *class = list && json_array_get_length (list) > 0
                           ? gdl_hub_as_string (json_array_get_element (list, 0))
                           : NULL;

  read_labels (file, "id2label");
  if (!class)
    return;
  if (strstr (class, "ForImageClassification"))
    state_head (file, "architectures", "classify", choose_activation (file));
  else if (g_str_has_suffix (class, "ForObjectDetection"))
    state_head (file, "architectures", "detr",
                g_strv_contains (softmax_detectors, model_type) ? "softmax" : "sigmoid");
  else if (g_str_has_suffix (class, "ForSemanticSegmentation"))
    state_head (file, "architectures", "segment", NULL);
  else if (g_str_has_suffix (class, "Model") || g_str_has_suffix (class, "ForDepthEstimation"))
    state_head (file, "architectures", "none", NULL);
}

static void
read_timm_geometry (GdlHubFile *file, JsonObject *cfg)
{
  const gchar *mode = gdl_hub_get_string (file, cfg, "crop_mode", "center");
  const gchar *filter = gdl_hub_get_string (file, cfg, "interpolation", "bicubic");
  const gchar *ours = g_str_equal (filter, "bicubic") ? "bicubic-8bit" : filter;
  gdouble size[3] = {3, 224, 224};

  if (gdl_hub_get_numbers (file, cfg, "input_size", size) % 3 != 0)
    gdl_config_fail (file->config, gdl_hub_origin (file, "input_size"),
                     "input_size must have three numbers: channels, height and width.");
  if (size[0] == 1)
    gdl_config_set (file->config, gdl_hub_origin (file, "input_size"), "channels", "gray");
  gdl_config_set_number (file->config, gdl_hub_origin (file, "input_size"), "height", size[1]);
  gdl_config_set_number (file->config, gdl_hub_origin (file, "input_size"), "width", size[2]);
  gdl_config_set_number (file->config, gdl_hub_origin (file, "crop_pct"), "crop-fraction",
                         gdl_hub_get_number (file, cfg, "crop_pct", 0.875));
  gdl_config_set (file->config, gdl_hub_origin (file, "crop_mode"), "fit",
                  g_str_equal (mode, "squash") ? "stretch-crop" : "crop");
  if (!g_str_equal (mode, "center") && !g_str_equal (mode, "squash"))
    gdl_config_warn (file->config, gdl_hub_origin (file, "crop_mode"),
                     "crop_mode '%s' is not reproduced, so the centre is cropped. Set fit.", mode);
  gdl_config_set (file->config, gdl_hub_origin (file, "interpolation"), "interpolation",
                  g_str_equal (filter, "bilinear") ? "antialias-8bit" : ours);
}

static void
read_timm (GdlHubFile *file, JsonObject *cfg)
{
  static const gchar *const keys[] = {"mean", "std"};
  gdouble numbers[][3] = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
  const gboolean has_classes =
      gdl_hub_get_number (file, file->root, "num_classes",
                          gdl_hub_get_number (file, cfg, "num_classes", 0)) > 0;

  read_timm_geometry (file, cfg);
  gdl_config_set (file->config, file->shown, "scale", "1/255");
  for (gsize i = 0; i < G_N_ELEMENTS (keys); i++) {
    const guint count = gdl_hub_get_numbers (file, cfg, keys[i], numbers[i]);

    gdl_config_set_numbers (file->config, gdl_hub_origin (file, keys[i]), keys[i], numbers[i],
                            count ? count : 3);
  }
  read_labels (file, "label_names");
  state_head (file, "num_classes", has_classes ? "classify" : "none",
              has_classes ? choose_activation (file) : NULL);
}

/* As in transformers, an image processor within processor_config.json comes first. */
static GdlHubFile *
load_processor (GdlConfig *config, const gchar *folder)
{
  g_autoptr (GdlHubFile) file = gdl_hub_file_load (config, folder, "processor_config.json");

  if (file && gdl_hub_file_enter (file, "image_processor"))
    return g_steal_pointer (&file);
  return gdl_hub_file_load (config, folder, "preprocessor_config.json");
}

void
gdl_hub_read (GdlConfig *config, const gchar *folder)
{
  g_autoptr (GdlHubFile) model = gdl_hub_file_load (config, folder, "config.json");
  g_autoptr (GdlHubFile) processor = load_processor (config, folder);
  JsonObject *timm = model ? gdl_hub_get_object (model->root, "pretrained_cfg") : NULL;
  const gchar *model_type =
      model ? gdl_hub_get_string (model, model->root, "model_type", NULL) : NULL;

  if (timm)
    read_timm (model, timm);
  else if (model_type)
    read_transformers (model, model_type);
  if (processor && !timm)
    gdl_hub_read_processor (processor, model_type);
}
