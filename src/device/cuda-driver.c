/* Loading the CUDA driver, and wording its errors.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/cuda-driver.h"

#include "device/device.h"

#include <dlfcn.h>

GdlCudaDriver gdl_cuda;

static const gchar *
describe (CUresult result)
{
  const gchar *text = NULL;

  gdl_cuda.cuGetErrorString (result, &text);
  return text ? text : "unknown error";
}

static gboolean
load (GError **error)
{
  static const gchar *const names[] = {GDL_CUDA_FUNCTIONS (GDL_FUNCTION_NAME) NULL};
  const gboolean was_loaded = dlopen ("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL;
  gpointer library = dlopen ("libcuda.so.1", RTLD_NOW);
  const gchar *missing;
  CUresult result;
  gint version = 0;

  if (!library)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "The NVIDIA driver (libcuda.so.1) is not installed.");
  if ((missing = gdl_library_find_functions (library, names, &gdl_cuda)))
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "The NVIDIA driver is too old (it lacks %s). Update it.", missing);
  result = gdl_cuda.cuInit (0);
  /* Its answer where another library has used it before a fork. */
  if (result == CUDA_ERROR_NOT_INITIALIZED && was_loaded)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, GDL_CUDA_AFTER_FORK);
  if (result != CUDA_SUCCESS)
    return gdl_fail (
        error, GST_DLPACK_ERROR_NO_DEVICE,
        "The NVIDIA driver found no usable GPU (%s). Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
        describe (result));
  gdl_cuda.cuDriverGetVersion (&version);
  if (version / 1000 < CUDA_VERSION / 1000)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "The NVIDIA driver supports CUDA %d, but this build needs CUDA %d. Update the "
                     "driver%s.",
                     version / 1000, CUDA_VERSION / 1000,
                     version >= 12000 ? ", or build with the older toolkit" : "");
  return TRUE;
}

gboolean
gdl_cuda_load (GError **error)
{
  static gsize tried;
  static GError *failure;

  if (g_once_init_enter (&tried)) {
    load (&failure);
    g_once_init_leave (&tried, 1);
  }
  return !failure || gdl_fail_with_copy (failure, error);
}

gboolean
gdl_cuda_check (CUresult result, const gchar *action, GError **error)
{
  switch (result) {
    case CUDA_SUCCESS:
      return TRUE;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY,
                       "Out of GPU memory while trying to %s. Lower max-batch or max-in-flight, or "
                       "run fewer streams or programs on this GPU.",
                       action);
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return gdl_fail (error, GST_DLPACK_ERROR_DEVICE,
                       "This build has no kernels for this GPU. Add its compute capability to the "
                       "build option cuda-archs, or set device=cpu.");
    default:
      return gdl_fail (error, GST_DLPACK_ERROR_DEVICE, "CUDA failed to %s: %s (error %d).", action,
                       describe (result), (gint)result);
  }
}
