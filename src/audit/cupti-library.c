/* Finding and loading CUPTI.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/cupti-library.h"

#include "device/device.h"

#include <dlfcn.h>

#define OLDEST_MAJOR 12
#define NEWEST_MAJOR 13

/* The newest major version of CUDA that the driver runs, or 0. */
static gint
start_driver (GError **error)
{
  gpointer driver = dlopen ("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  __typeof__ (cuInit) *init = driver ? dlsym (driver, "cuInit") : NULL;
  __typeof__ (cuDriverGetVersion) *get_version =
      driver ? dlsym (driver, "cuDriverGetVersion") : NULL;
  gint version = 0;

  if (!init || !get_version)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "Copies cannot be audited: the CUDA driver is not installed. Run this on a "
                     "machine with an NVIDIA GPU.");
  CUresult result = init (0);
  if (result != CUDA_SUCCESS || get_version (&version) != CUDA_SUCCESS || version < 1000)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "Copies cannot be audited: the CUDA driver did not start (error %d). Check "
                     "nvidia-smi and CUDA_VISIBLE_DEVICES.",
                     result);
  return version / 1000;
}

static gpointer
open_library (gint driver_major, GError **error)
{
  const gchar *named = g_getenv ("GST_DLPACK_CUPTI");
  gpointer library = NULL;

  if (named && *named) {
    if (!(library = dlopen (named, RTLD_NOW | RTLD_LOCAL)))
      gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                "Copies cannot be audited: %s. Set GST_DLPACK_CUPTI to the path of libcupti.so.",
                dlerror ());
    return library;
  }

  /* Two copies of CUPTI in one process get in each other's way, so one already loaded wins. */
  for (gint pass = 0; pass < 2; pass++) {
    for (gint major = MIN (driver_major, NEWEST_MAJOR); major >= OLDEST_MAJOR; major--) {
      g_autofree gchar *name = g_strdup_printf ("libcupti.so.%d", major);

      if ((library =
               pass ? gdl_toolkit_open_library (name) : dlopen (name, RTLD_NOW | RTLD_NOLOAD)))
        return library;
    }
  }
  gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
            "Copies cannot be audited: no CUPTI was found for this driver, which runs CUDA %d. "
            "Install the CUDA Toolkit (12 or 13) or the nvidia-cuda-cupti wheel, or set "
            "GST_DLPACK_CUPTI to the path of libcupti.so.",
            driver_major);
  return NULL;
}

gboolean
gdl_cupti_load (GdlCupti *cupti, GError **error)
{
  gint driver_major = start_driver (error);
  gpointer library = driver_major ? open_library (driver_major, error) : NULL;
  GdlCupti loaded;
  const struct {
    const gchar *name;
    gpointer slot;
  } functions[] = {
      {"cuptiGetResultString", &loaded.get_result_string},
      {"cuptiSubscribe", &loaded.subscribe},
      {"cuptiUnsubscribe", &loaded.unsubscribe},
      {"cuptiGetCallbackName", &loaded.get_callback_name},
      {"cuptiEnableCallback", &loaded.enable_callback},
      {"cuptiActivityRegisterCallbacks", &loaded.register_callbacks},
      {"cuptiActivityEnable", &loaded.enable},
      {"cuptiActivityDisable", &loaded.disable},
      {"cuptiActivityFlushAll", &loaded.flush_all},
      {"cuptiActivityGetNextRecord", &loaded.get_next_record},
      {"cuptiActivityGetNumDroppedRecords", &loaded.get_dropped_records},
  };

  if (!library)
    return FALSE;
  for (gsize i = 0; i < G_N_ELEMENTS (functions); i++) {
    gpointer function = dlsym (library, functions[i].name);

    if (!function)
      return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                       "Copies cannot be audited: the library taken for CUPTI lacks %s. Set "
                       "GST_DLPACK_CUPTI to the path of libcupti.so from CUDA 12 or 13.",
                       functions[i].name);
    memcpy (functions[i].slot, &function, sizeof function);
  }
  *cupti = loaded;
  return TRUE;
}
