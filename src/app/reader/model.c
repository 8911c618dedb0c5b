/* Taking a reader's preprocessing from a model's description.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/model.h"

#include "config/description.h"
#include "engine/binding.h"
#include "engine/instance.h"

static gboolean
has_suffix (const gchar *path, const gchar *pattern)
{
  return g_regex_match_simple (pattern, path, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

/* Leaves @instance NULL for the Python back end's models, which declare nothing. */
static gboolean
open_declarations (const gchar *model, GdlDevice *device, GdlInstance **instance, GError **error)
{
  g_autoptr (GdlRuntime) runtime = NULL;

  /* A folder's may be absent. */
  if (has_suffix (model, "/model\\.safetensors\\z") && !g_file_test (model, G_FILE_TEST_EXISTS))
    return TRUE;
  runtime = gdl_runtime_find (model, NULL, error);
  if (!runtime || runtime->runs_user_code)
    return runtime != NULL;
  /* Only a compiled package is tied to a device. */
  *instance = gdl_instance_open (has_suffix (model, "\\.pt2\\z") ? device : gdl_device_get_host (),
                                 runtime, error);
  return *instance != NULL;
}

static void
warn_of_assumptions (const GdlTransform *transform, const GdlSettings *settings,
                     GdlCopyCounter *counter)
{
  if (!gdl_settings_is_stated (settings, "scale") && !gdl_settings_is_stated (settings, "mean") &&
      !gdl_settings_is_stated (settings, "std") &&
      !gdl_dtype_equal (transform->config.dtype, GDL_UINT8))
    gdl_copy_counter_warn_once (counter,
                                "Nothing says how this model's input is normalised, so scale=1/255 "
                                "mean=0 std=1 is assumed. Set scale, mean and std.");
}

static gboolean
settle (GdlTransform *transform, GdlSettings *settings, GdlDevice *device, GdlCopyCounter *counter,
        GError **error)
{
  static const GdlModelInfo undeclared_model = {0};
  static const GdlTensorInfo undeclared_input = {.name = "image", .ndim = -1};
  g_autoptr (GdlDescription) description = gdl_description_new (settings, FALSE, error);
  g_autoptr (GdlInstance) instance = NULL;
  g_autoptr (GdlBinding) binding = NULL;
  g_autoptr (GdlLabels) labels = NULL;
  const GdlTensorInfo *input;
  const GdlModelInfo *model;

  if (!description || !open_declarations (description->files->model, device, &instance, error))
    return FALSE;
  model = instance ? instance->info : &undeclared_model;
  binding = gdl_binding_new (settings, model, gdl_device_get_host (), counter, error);
  input = binding ? gdl_binding_get_picture_input (binding) : NULL;
  if (!binding || !gdl_description_complete (description, settings, model, input, &labels, error) ||
      !gdl_transform_settle (transform, settings, input ? input : &undeclared_input, error))
    return FALSE;
  gdl_description_warn (description, counter);
  warn_of_assumptions (transform, settings, counter);
  return TRUE;
}

gboolean
gdl_transform_settle_for_model (GdlTransform *transform, const GdlSettings *stated,
                                const gchar *model, GdlDevice *device, GdlCopyCounter *counter,
                                GError **error)
{
  g_autoptr (GdlSettings) settings = gdl_settings_copy (stated);

  gdl_settings_set_text (settings, GDL_SETTINGS_MODEL, "model", model, NULL);
  /* In training, a random crop takes the place of the model's own. */
  if (transform->most_area > 0 && !gdl_settings_is_stated (settings, "fit"))
    gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS, "fit", "stretch", NULL);
  if (settle (transform, settings, device, counter, error))
    return TRUE;
  gdl_settings_explain (settings, error ? *error : NULL);
  /* The other codes would blame a source. */
  if (error && (*error)->code != GST_DLPACK_ERROR_NO_MEMORY)
    (*error)->code = GST_DLPACK_ERROR_INVALID;
  return FALSE;
}
