/* A CUDA device, in its primary context.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/cuda-driver.h"
#include "device/device-private.h"

#include <gst/cuda/gstcuda.h>

static void
cuda_enter (GdlDevice *device)
{
  gdl_cuda.cuCtxPushCurrent (device->context);
}

static void
cuda_leave (void)
{
  CUcontext context;

  gdl_cuda.cuCtxPopCurrent (&context);
}

static void
cuda_get_memory (gsize *free_bytes, gsize *total_bytes)
{
  gdl_cuda.cuMemGetInfo (free_bytes, total_bytes);
}

static gboolean
check_allocation (CUresult result, GdlDevice *device, GdlSpace space, gsize size, GError **error)
{
  g_autofree gchar *wanted = NULL, *left = NULL, *action = NULL;
  size_t free_bytes = 0, total_bytes = 0;

  if (result == CUDA_SUCCESS)
    return TRUE;
  gdl_cuda.cuMemGetInfo (&free_bytes, &total_bytes);
  wanted = g_format_size (size);
  left = g_format_size (free_bytes);
  action = space == GDL_SPACE_PINNED ? g_strdup_printf ("allocate %s of pinned host memory", wanted)
                                     : g_strdup_printf ("allocate %s on %s, which has %s free",
                                                        wanted, device->name, left);
  return gdl_cuda_check (result, action, error);
}

static gpointer
cuda_alloc (GdlDevice *device, GdlSpace space, gsize size, GError **error)
{
  gpointer data = NULL;
  CUresult result = space == GDL_SPACE_PINNED
                        ? gdl_cuda.cuMemHostAlloc (&data, size, CU_MEMHOSTALLOC_DEVICEMAP)
                        : gdl_cuda.cuMemAlloc ((CUdeviceptr *)&data, size);

  return check_allocation (result, device, space, size, error) ? data : NULL;
}

static void
cuda_free (GdlSpace space, gpointer data)
{
  if (space == GDL_SPACE_PINNED)
    gdl_cuda.cuMemFreeHost (data);
  else
    gdl_cuda.cuMemFree ((CUdeviceptr)data);
}

static gboolean
cuda_copy (GdlStream stream, gpointer to, gconstpointer from, gsize size, GError **error)
{
  return gdl_cuda_check (gdl_cuda.cuMemcpyAsync ((CUdeviceptr)to, (CUdeviceptr)from, size, stream),
                         "copy memory", error);
}

static gboolean
cuda_zero (GdlStream stream, gpointer data, gsize size, GError **error)
{
  return gdl_cuda_check (gdl_cuda.cuMemsetD8Async ((CUdeviceptr)data, 0, size, stream),
                         "clear memory", error);
}

static gboolean
cuda_check_pointer (GdlDevice *device, gconstpointer data, GError **error)
{
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  guint type = 0;
  gint ordinal = 0;
  gpointer values[] = {&type, &ordinal};
  CUresult result = gdl_cuda.cuPointerGetAttributes (G_N_ELEMENTS (attributes), attributes, values,
                                                     (CUdeviceptr)data);

  if (result != CUDA_SUCCESS || type == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The tensor claims to be on %s, but address %p is not CUDA memory. Check its "
                     "device, pointer, shape and strides.",
                     device->name, data);
  if (type == CU_MEMORYTYPE_DEVICE && ordinal != device->dl.device_id)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "The tensor claims to be on %s, but its memory is on cuda:%d. Name that device.",
        device->name, ordinal);
  return TRUE;
}

static gboolean
cuda_stream_new (GdlStream *stream, GError **error)
{
  return gdl_cuda_check (gdl_cuda.cuStreamCreate ((CUstream *)stream, CU_STREAM_NON_BLOCKING),
                         "create a stream", error);
}

static gboolean
cuda_stream_is_capturing (GdlStream stream)
{
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = gdl_cuda.cuStreamIsCapturing (stream, &status);

  return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static gboolean
cuda_stream_wait (GdlStream stream, gpointer event, GError **error)
{
  return gdl_cuda_check (gdl_cuda.cuStreamWaitEvent (stream, event, 0), "order two streams", error);
}

static gpointer
cuda_event_new (gboolean waking, GError **error)
{
  CUevent event = NULL;
  const guint flags = CU_EVENT_DISABLE_TIMING | (waking ? CU_EVENT_BLOCKING_SYNC : 0);

  return gdl_cuda_check (gdl_cuda.cuEventCreate (&event, flags), "create an event", error) ? event
                                                                                           : NULL;
}

static gboolean
cuda_event_record (gpointer event, GdlStream stream, GError **error)
{
  CUresult result = gdl_cuda.cuEventRecord (event, stream);

  if (result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_INVALID_CONTEXT)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Stream %p is not a stream of this device's primary CUDA context. Create it "
                     "in that context (with PyCUDA, import pycuda.autoprimaryctx).",
                     stream);
  return gdl_cuda_check (result, "record an event", error);
}

static gboolean
cuda_event_is_done (gpointer event)
{
  return gdl_cuda.cuEventQuery (event) != CUDA_ERROR_NOT_READY;
}

static gboolean
cuda_event_synchronize (gpointer event, GError **error)
{
  return gdl_cuda_check (gdl_cuda.cuEventSynchronize (event), "run the queued work", error);
}

static const GdlDeviceOps cuda_ops = {
    .alloc = cuda_alloc,
    .free = cuda_free,
    .copy = cuda_copy,
    .zero = cuda_zero,
    .enter = cuda_enter,
    .leave = cuda_leave,
    .get_memory = cuda_get_memory,
    .check_pointer = cuda_check_pointer,
    .stream_new = cuda_stream_new,
    .stream_is_capturing = cuda_stream_is_capturing,
    .stream_wait = cuda_stream_wait,
    .event_new = cuda_event_new,
    .event_record = cuda_event_record,
    .event_is_done = cuda_event_is_done,
    .event_synchronize = cuda_event_synchronize,
};

static gboolean
find_device (gint index, CUdevice *handle, GError **error)
{
  gint count = 0;

  if (!gdl_cuda_load (error) ||
      !gdl_cuda_check (gdl_cuda.cuDeviceGetCount (&count), "count the GPUs", error))
    return FALSE;
  if (index >= count)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                     "There is no CUDA device %d: the driver shows %d, counted from 0. Check "
                     "CUDA_VISIBLE_DEVICES.",
                     index, count);
  return gdl_cuda_check (gdl_cuda.cuDeviceGet (handle, index), "open the GPU", error);
}

GdlDevice *
gdl_cuda_open (gint index, GError **error)
{
  g_autofree GdlDevice *device = g_new0 (GdlDevice, 1);
  CUdevice handle = 0;

  g_mutex_init (&device->lock);
  device->ops = &cuda_ops;
  device->dl = (DLDevice){kDLCUDA, index};
  g_snprintf (device->name, sizeof device->name, "cuda:%d", index);
  if (!find_device (index, &handle, error) ||
      !gdl_cuda_check (gdl_cuda.cuDevicePrimaryCtxRetain ((CUcontext *)&device->context, handle),
                       "open the GPU's primary context", error) ||
      !gdl_stream_new (device, &device->shared_stream, error))
    return NULL;
  gdl_cuda.cuDeviceGetName (device->product, sizeof device->product, handle);

  if (gst_cuda_load_library ())
    device->gst_context = (GstObject *)gst_cuda_context_new_wrapped (device->context, handle);
  if (!device->gst_context) {
    gdl_cuda.cuStreamDestroy (device->shared_stream);
    gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
              "GStreamer's CUDA library cannot use the driver. Run with GST_DEBUG=cuda*:5 for its "
              "reason.");
    return NULL;
  }
  GST_OBJECT_FLAG_SET (device->gst_context, GST_OBJECT_FLAG_MAY_BE_LEAKED);
  gst_cuda_memory_init_once ();
  device->loaded = g_hash_table_new (NULL, NULL);
  return g_steal_pointer (&device);
}
