/* The files that a `model` property leads to.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/description.h"
#include "config/hub.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackconfig", "A model's settings, and where they come from")

/* NULL unless it is a regular file: a pipe that nobody named must not block us. */
static gchar *
find_file (const gchar *folder, const gchar *name)
{
  g_autofree gchar *path = g_build_filename (folder, name, NULL);

  return g_file_test (path, G_FILE_TEST_IS_REGULAR) ? g_steal_pointer (&path) : NULL;
}

static gboolean
has_file (const gchar *folder, const gchar *name)
{
  g_autofree gchar *path = find_file (folder, name);

  return path != NULL;
}

static gboolean
has_configuration (const gchar *folder)
{
  return has_file (folder, "config.json") || has_file (folder, "preprocessor_config.json") ||
         has_file (folder, "processor_config.json") ||
         has_file (folder, "video_preprocessor_config.json");
}

static void
list_onnx (const gchar *folder, const gchar *inner, GPtrArray *paths)
{
  g_autofree gchar *place = g_build_filename (folder, inner, NULL);
  g_autoptr (GDir) listing = g_dir_open (place, 0, NULL);
  const gchar *name;

  while (listing && (name = g_dir_read_name (listing)))
    if (g_str_has_suffix (name, ".onnx"))
      g_ptr_array_add (paths, g_build_filename (place, name, NULL));
}

static gchar *
find_weights (const gchar *folder, gboolean will_run, GError **error)
{
  static const gchar *const usual[] = {
      "model.onnx",
      "onnx/model.onnx",
      "model.safetensors",
      "model.safetensors.index.json",
  };
  g_autoptr (GPtrArray) others = g_ptr_array_new_with_free_func (g_free);
  g_autofree gchar *shown = g_filename_display_name (folder);

  /* The ONNX export of a model that has texts wants those as an input. */
  const gsize first = gdl_hub_has_texts (folder) ? 2 : 0;

  for (gsize i = first; i < first + G_N_ELEMENTS (usual); i++)
    if (has_file (folder, usual[i % G_N_ELEMENTS (usual)]))
      return g_build_filename (folder, usual[i % G_N_ELEMENTS (usual)], NULL);
  list_onnx (folder, NULL, others);
  list_onnx (folder, "onnx", others);
  if (others->len == 1)
    return g_ptr_array_steal_index (others, 0);
  if (others->len == 0 && !will_run && has_configuration (folder))
    return g_build_filename (folder, "model.safetensors", NULL);
  if (others->len > 1)
    gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "The folder '%s' has %u ONNX files, and none is model.onnx. Set model to one of them.",
        shown, others->len);
  else if (has_file (folder, "pytorch_model.bin"))
    gdl_fail (
        error, GST_DLPACK_ERROR_UNSUPPORTED,
        "The folder '%s' has its weights in pytorch_model.bin, a pickle, which is not loaded. "
        "Get its model.safetensors, or write one with save_pretrained().",
        shown);
  else
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
              "The folder '%s' has no model.onnx, onnx/model.onnx or model.safetensors. Set model "
              "to a folder that has one, or to a model's file.",
              shown);
  return NULL;
}

/* A configuration may lie beside unrelated models, so it counts only for Hugging Face's names. */
static gchar *
find_configured_folder (const gchar *path)
{
  g_autofree gchar *folder = g_path_get_dirname (path), *name = g_path_get_basename (path);
  g_autofree gchar *absolute = g_canonicalize_filename (folder, NULL);
  g_autofree gchar *parent = g_path_get_dirname (absolute);

  if (!(g_str_has_prefix (name, "model") || g_str_has_prefix (name, "vision_model")) ||
      g_str_has_suffix (name, ".py"))
    return NULL;
  if (has_configuration (folder))
    return g_steal_pointer (&folder);
  return g_str_has_suffix (absolute, "/onnx") ? g_steal_pointer (&parent) : NULL;
}

/* Upstream's two names: model.onnx.modelinfo, then model.modelinfo. */
static gchar *
find_modelinfo (const gchar *path)
{
  g_autofree gchar *folder = g_path_get_dirname (path), *name = g_path_get_basename (path);
  g_autofree gchar *longer = g_strconcat (name, ".modelinfo", NULL), *shorter = NULL;
  gchar *suffix = strrchr (name, '.');

  if (has_file (folder, longer) || !suffix)
    return find_file (folder, longer);
  *suffix = '\0';
  shorter = g_strconcat (name, ".modelinfo", NULL);
  return find_file (folder, shorter);
}

static gchar *
fetch (const gchar *name, gboolean will_run, GError **error)
{
  const GdlBackendHost host = {
      .error_domain = GST_DLPACK_ERROR,
      .error_not_found = GST_DLPACK_ERROR_NOT_FOUND,
      .error_model = GST_DLPACK_ERROR_NOT_FOUND,
  };
  const GdlBackend *python = gdl_runtime_load_backend ("python", error);

  GST_INFO ("asking the hub's client for %s", name);
  return python ? python->fetch (&host, name, will_run, error) : NULL;
}

gboolean
gdl_model_files_find (GdlModelFiles *files, const gchar *stated, gboolean will_run, GError **error)
{
  g_autofree gchar *model =
      g_str_has_prefix (stated, "hf://") ? fetch (stated, will_run, error) : g_strdup (stated);
  const gboolean is_folder = model && g_file_test (model, G_FILE_TEST_IS_DIR);
  g_autofree gchar *path = NULL;

  files->model = is_folder ? find_weights (model, will_run, error) : g_strdup (model);
  if (!files->model)
    return FALSE;
  path = gdl_runtime_get_path (files->model);
  files->folder = is_folder ? g_strdup (model) : find_configured_folder (path);
  files->modelinfo = find_modelinfo (path);
  if (!files->modelinfo && is_folder)
    files->modelinfo = find_file (model, "model.modelinfo");
  return TRUE;
}
