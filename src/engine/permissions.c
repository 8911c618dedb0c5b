/* What an element's settings let the engine do to its model, and telling the user what it did.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/setup.h"

#include "config/preprocessing.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* A batch that we chose may take an eighth of the GPU's memory. For each pixel of its input, a
 * detector of medium size needs about so many bytes in float32. */
#define SHARE_OF_MEMORY 8
#define BYTES_PER_PIXEL 400

static guint
choose_max_batch (const GdlSetup *setup)
{
  const GdlFraming *framing = &setup->config.framing;
  guint rows = gdl_settings_get_uint (setup->settings, "max-batch");
  gsize free_bytes, total_bytes;

  gdl_device_get_memory (setup->device, &free_bytes, &total_bytes);
  while (!gdl_settings_is_stated (setup->settings, "max-batch") && rows > 1 &&
         (gsize)rows * framing->width * framing->height * BYTES_PER_PIXEL >
             total_bytes / SHARE_OF_MEMORY)
    rows /= 2;
  return rows;
}

static const gchar *
describe_fingerprint (const GdlSetup *setup)
{
  g_autoptr (GstStructure) settings =
      gst_structure_new ("settings", "gpu", G_TYPE_STRING, gdl_device_get_product (setup->device),
                         "head", G_TYPE_INT, setup->decode.head, NULL);
  g_autofree gchar *text = NULL;

  gdl_preprocess_config_to_structure (&setup->config, settings);
  text = gst_structure_to_string (settings);
  return g_intern_string (text);
}

/* A model that declares no input, such as a Hugging Face folder, computes in the type it gets. */
static const gchar *
find_own_precision (const GdlSetup *setup)
{
  const gboolean follows_input = setup->model->precision && setup->model->n_inputs == 0 &&
                                 !setup->config_error && setup->config.dtype.bits == 16;

  return g_intern_string (follows_input ? gdl_dtype_name (setup->config.dtype)
                                        : setup->model->precision);
}

/* None where frames cannot come as the model's one input, in a batch. */
static GdlChanges
find_possible_changes (const GdlSetup *setup, const GdlTensorInfo *input)
{
  const GdlModelInfo *model = setup->model;

  if (setup->config_error || model->keeps_one_shape || model->n_inputs > 1 ||
      (input && input->ndim >= 0 && input->ndim != 4))
    return 0;
  if (g_strcmp0 (find_own_precision (setup), "float32") != 0)
    return model->possible_changes & ~(GDL_CHANGE_PEAKS | GDL_CHANGE_FLOAT16);
  return model->possible_changes & ~GDL_CHANGE_PEAKS;
}

static gboolean
check_precision (const GdlSetup *setup, GdlPrecision precision, GdlChanges possible, GError **error)
{
  const gchar *own = find_own_precision (setup);

  if (precision == GDL_PRECISION_FLOAT32 && own && !g_str_equal (own, "float32"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "precision is float32, but the model's export or dtype makes it %s. Change "
                     "that, or leave precision unset.",
                     own);
  if (precision == GDL_PRECISION_FLOAT16 && g_strcmp0 (own, "float16") != 0 &&
      !(possible & GDL_CHANGE_FLOAT16))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "precision is float16, but this model cannot be converted. That takes "
                     "float32 layers in a model of one input, no Python callable, and neither "
                     "tf32=off nor fuse=on. Export it in float16, or leave precision unset.");
  return TRUE;
}

/* On a CPU no change is faster. The variable is for testing them without a GPU. */
static gboolean
is_worth_preparing (const GdlSetup *setup)
{
  return gdl_settings_get_boolean (setup->settings, "prepare") &&
         (gdl_device_is_cuda (setup->device) || g_getenv ("GST_DLPACK_PREPARE_ON_CPU"));
}

gboolean
gdl_permissions_settle (GdlSetup *setup, const GdlTensorInfo *input, GError **error)
{
  const GdlPrecision precision = gdl_settings_get_enum (setup->settings, "precision");
  const GdlChanges possible = find_possible_changes (setup, input);
  GdlPermissions *permissions = &setup->permissions;

  if (!check_precision (setup, precision, possible, error))
    return FALSE;
  *permissions = (GdlPermissions){
      .own_precision = find_own_precision (setup),
      .adds_instances = is_worth_preparing (setup),
      .needs_float16 = precision == GDL_PRECISION_FLOAT16 && (possible & GDL_CHANGE_FLOAT16),
      .size_varies = gdl_fit_varies (setup->config.framing.fit),
  };
  permissions->changes = is_worth_preparing (setup) ? possible : 0;
  if (precision == GDL_PRECISION_FLOAT32 || gdl_settings_is_stated (setup->settings, "dtype"))
    permissions->changes &= ~GDL_CHANGE_FLOAT16;
  if (permissions->needs_float16)
    permissions->changes |= GDL_CHANGE_FLOAT16;
  if (permissions->changes == 0)
    return TRUE;
  permissions->fingerprint = describe_fingerprint (setup);
  permissions->max_batch = choose_max_batch (setup);
  if (permissions->max_batch <= setup->max_batch || !setup->checks_batches)
    permissions->changes &= ~GDL_CHANGE_BATCH;
  GST_INFO ("Of the changes that the back end offers (%s), the settings allow (%s). The GPU's "
            "memory and max-batch allow batches of %u",
            gdl_changes_to_string (possible), gdl_changes_to_string (permissions->changes),
            permissions->max_batch);
  return TRUE;
}

GdlPermissions
gdl_permissions_narrow (const GdlPermissions *permissions, const GdlRequest *request)
{
  GdlPermissions narrower = *permissions;

  if (request->bound)
    narrower.changes = 0;
  /* Nothing tells what use is made of raw tensors, so nothing can show that they are near enough.
   */
  else if ((request->keep_tensors || request->decode.head == GDL_HEAD_NONE) &&
           !permissions->needs_float16)
    narrower.changes &= ~(GDL_CHANGE_FLOAT16 | GDL_CHANGE_FUSE);
  /* Without graphs, each change of a batch's size holds the model up, and a camera drops frames. */
  if (request->keep_tensors && request->is_live)
    narrower.changes &= GDL_CHANGE_FLOAT16;
  return narrower;
}

gboolean
gdl_permissions_check_outcome (const GdlRequest *request, GError **error)
{
  const GdlModelState *state = &request->model_state;

  if (!request->permissions.needs_float16 || (state->changes & GDL_CHANGE_FLOAT16) ||
      state->is_pending)
    return TRUE;
  return gdl_fail (error, GST_DLPACK_ERROR_MODEL,
                   "The model cannot run with precision=float16. Set precision=auto. (%s)",
                   state->rejections ? state->rejections : "It takes tensors from upstream.");
}

/* Frames can come from two models by turns, while the later one is being checked. */
gboolean
gdl_model_state_follow (GdlModelState *told, const GdlModelState *latest)
{
  if (latest->serial < told->serial ||
      (latest->precision == told->precision && latest->rejections == told->rejections &&
       latest->changes == told->changes && latest->max_batch == told->max_batch &&
       latest->n_instances == told->n_instances && latest->is_pending == told->is_pending))
    return FALSE;
  *told = *latest;
  return TRUE;
}
