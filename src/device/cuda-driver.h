/* The CUDA driver, loaded at run time so that the plugin works without one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

#include <cuda.h>

/* cuda.h renames some of these to versioned symbols, in the fields and in the look-up alike. */
/* clang-format off */
#define GDL_CUDA_FUNCTIONS(X) \
  X (cuInit) X (cuDriverGetVersion) X (cuGetErrorString) X (cuDeviceGetCount) X (cuDeviceGet) \
  X (cuDeviceGetName) X (cuDevicePrimaryCtxRetain) X (cuCtxPushCurrent) X (cuCtxPopCurrent) \
  X (cuMemAlloc) X (cuMemFree) X (cuMemHostAlloc) X (cuMemFreeHost) X (cuMemGetInfo) \
  X (cuMemcpyAsync) X (cuMemsetD8Async) X (cuPointerGetAttributes) X (cuStreamCreate) \
  X (cuStreamDestroy) X (cuStreamWaitEvent) X (cuStreamIsCapturing) X (cuStreamBeginCapture) \
  X (cuStreamEndCapture) X (cuEventCreate) X (cuEventRecord) X (cuEventQuery) \
  X (cuEventSynchronize) X (cuModuleLoadData) X (cuModuleGetFunction) X (cuLaunchKernel) \
  X (cuGraphGetNodes) X (cuGraphNodeGetType) X (cuGraphMemcpyNodeGetParams) \
  X (cuGraphInstantiateWithFlags) X (cuGraphLaunch) X (cuGraphDestroy) X (cuGraphExecDestroy)
/* clang-format on */

typedef struct {
  GDL_CUDA_FUNCTIONS (GDL_FUNCTION_FIELD)
} GdlCudaDriver;

/* Filled once gdl_cuda_load() has succeeded. */
extern GdlCudaDriver gdl_cuda;

gboolean gdl_cuda_load (GError **error);

/* Turns a failure into @error. @action completes "CUDA failed to ...". */
gboolean gdl_cuda_check (CUresult result, const gchar *action, GError **error);
