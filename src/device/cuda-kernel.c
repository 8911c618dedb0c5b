/* Kernels and graphs on a CUDA device.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/capture-lock.h"
#include "device/cuda-driver.h"
#include "device/device-private.h"

struct GdlGraph {
  GdlDevice *device;
  CUgraphExec executable;
};

static CUfunction
find_function (GdlDevice *device, const GdlKernel *kernel, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&device->lock);
  CUfunction function = g_hash_table_lookup (device->loaded, kernel);
  CUmodule module;

  if (function)
    return function;
  module = g_hash_table_lookup (device->loaded, kernel->fatbin);
  if (!module) {
    if (!gdl_cuda_check (gdl_cuda.cuModuleLoadData (&module, kernel->fatbin), "load kernels",
                         error))
      return NULL;
    g_hash_table_insert (device->loaded, (gpointer)kernel->fatbin, module);
  }
  if (!gdl_cuda_check (gdl_cuda.cuModuleGetFunction (&function, module, kernel->name),
                       "find a kernel", error))
    return NULL;
  g_hash_table_insert (device->loaded, (gpointer)kernel, function);
  return function;
}

gboolean
gdl_kernel_launch (GdlDevice *device, GdlStream stream, const GdlKernel *kernel,
                   const GdlLaunch *launch, gconstpointer parameters, gsize size, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);
  CUfunction function = find_function (device, kernel, error);
  const guint *grid = launch->grid, *block = launch->block;
  gpointer extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, (gpointer)parameters,
                      CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};

  return function &&
         gdl_cuda_check (gdl_cuda.cuLaunchKernel (function, MAX (grid[0], 1), MAX (grid[1], 1),
                                                  MAX (grid[2], 1), MAX (block[0], 1),
                                                  MAX (block[1], 1), MAX (block[2], 1),
                                                  launch->shared_bytes, stream, NULL, extra),
                         "launch a kernel", error);
}

/* 0 for pageable host memory. */
static guint
get_memory_type (CUmemorytype stated, gconstpointer host, CUdeviceptr device)
{
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  guint type = 0;
  gpointer value = &type;

  gdl_cuda.cuPointerGetAttributes (1, &attribute, &value,
                                   stated == CU_MEMORYTYPE_HOST ? (CUdeviceptr)host : device);
  return type;
}

/* A replay repeats no work of the host's, so it would use stale or freed host memory. Runtimes do
 * keep the pinned tables that they upload for their kernels. */
static gboolean
involves_host (CUgraphNode node)
{
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_HOST;
  CUDA_MEMCPY3D copy;

  gdl_cuda.cuGraphNodeGetType (node, &type);
  if (type != CU_GRAPH_NODE_TYPE_MEMCPY)
    return type == CU_GRAPH_NODE_TYPE_HOST;
  return gdl_cuda.cuGraphMemcpyNodeGetParams (node, &copy) != CUDA_SUCCESS ||
         get_memory_type (copy.srcMemoryType, copy.srcHost, copy.srcDevice) == 0 ||
         get_memory_type (copy.dstMemoryType, copy.dstHost, copy.dstDevice) != CU_MEMORYTYPE_DEVICE;
}

static gboolean
check_replayable (CUgraph graph, GError **error)
{
  g_autofree CUgraphNode *nodes = NULL;
  size_t count = 0;

  if (!gdl_cuda_check (gdl_cuda.cuGraphGetNodes (graph, NULL, &count), "read a graph", error))
    return FALSE;
  if (count == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "It queues no work on the GPU.");
  nodes = g_new (CUgraphNode, count);
  if (!gdl_cuda_check (gdl_cuda.cuGraphGetNodes (graph, nodes, &count), "read a graph", error))
    return FALSE;
  for (size_t i = 0; i < count; i++)
    if (involves_host (nodes[i]))
      return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                       "It calls the host or copies from or to it.");
  return TRUE;
}

GdlGraph *
gdl_graph_capture (GdlDevice *device, GdlStream stream, GdlCaptureFunc queue, gpointer user_data,
                   GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (device);
  g_autoptr (GdlCaptureLock) alone = gdl_capture_lock_take ();
  g_autofree GdlGraph *graph = g_new0 (GdlGraph, 1);
  CUgraph recorded = NULL;
  CUresult ended;
  gboolean usable;

  if (!gdl_cuda_check (gdl_cuda.cuStreamBeginCapture (stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                       "start recording a graph", error))
    return NULL;
  usable = queue (user_data, error);
  ended = gdl_cuda.cuStreamEndCapture (stream, &recorded);
  usable = usable && gdl_cuda_check (ended, "record a graph", error) &&
           check_replayable (recorded, error) &&
           gdl_cuda_check (gdl_cuda.cuGraphInstantiateWithFlags (&graph->executable, recorded, 0),
                           "build a graph", error);
  if (recorded)
    gdl_cuda.cuGraphDestroy (recorded);
  graph->device = device;
  return usable ? g_steal_pointer (&graph) : NULL;
}

gboolean
gdl_graph_launch (GdlGraph *graph, GdlStream stream, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (graph->device);

  return gdl_cuda_check (gdl_cuda.cuGraphLaunch (graph->executable, stream), "replay a graph",
                         error);
}

void
gdl_graph_free (GdlGraph *graph)
{
  g_autoptr (GdlEntered) entered = gdl_entered (graph->device);

  gdl_cuda.cuGraphExecDestroy (graph->executable);
  g_free (graph);
}
