/* Hands a batch to the C path or to the CUDA path.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/paths.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackpreprocess", "Frames to model input")

struct GdlPreprocessor {
  GdlDevice *device;
  GdlHostPath *host; /* NULL on a CUDA device */
};

GdlTensorInfo
gdl_preprocess_config_describe (const GdlPreprocessConfig *config, const GdlGeometry *geometry)
{
  const gchar *name = g_intern_static_string ("image");
  const gint channels = config->channels == GDL_CHANNELS_GRAY ? 1 : 3;

  if (config->layout == GDL_LAYOUT_NHWC)
    return (GdlTensorInfo){
        name, config->dtype, 4, {1, geometry->height, geometry->width, channels}};
  return (GdlTensorInfo){name, config->dtype, 4, {1, channels, geometry->height, geometry->width}};
}

GdlPreprocessor *
gdl_preprocessor_new (GdlDevice *device)
{
  GdlPreprocessor *preprocessor = g_new0 (GdlPreprocessor, 1);

  GST_INFO ("preprocessing runs %s, since the device is %s",
            gdl_device_is_cuda (device) ? "in CUDA kernels" : "in C", gdl_device_get_name (device));
  preprocessor->device = device;
  if (!gdl_device_is_cuda (device))
    preprocessor->host = gdl_host_path_new ();
  return preprocessor;
}

void
gdl_preprocessor_free (GdlPreprocessor *preprocessor)
{
  g_clear_pointer (&preprocessor->host, gdl_host_path_free);
  g_free (preprocessor);
}

gboolean
gdl_preprocessor_run (GdlPreprocessor *preprocessor, GdlStream stream,
                      const GdlPreprocessItem *items, guint n_items, GError **error)
{
  GdlEvent *awaited = NULL;

  /* Regions of one frame follow each other, and need one wait between them. A wait that is not
   * needed would still cost the GPU a moment. */
  for (guint i = 0; i < n_items; i++) {
    GdlEvent *ready = items[i].frame->ready;

    if (ready != awaited && !gdl_event_is_done (ready) &&
        !gdl_stream_wait (preprocessor->device, stream, ready, error))
      return FALSE;
    awaited = ready;
  }

  if (!preprocessor->host)
    return gdl_launch_items (preprocessor->device, stream, items, n_items, error);
  for (guint i = 0; i < n_items; i++)
    gdl_host_path_run (preprocessor->host, &items[i]);
  return TRUE;
}
