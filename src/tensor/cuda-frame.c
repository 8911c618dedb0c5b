/* Frames in upstream's GstCudaMemory.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/cuda-frame.h"

#if GDL_HAVE_CUDA
#include <gst/cuda/gstcuda.h>

G_STATIC_ASSERT (GDL_MAP_CUDA == GST_MAP_CUDA);

static GstCudaMemory *
peek (GstBuffer *buffer)
{
  GstMemory *memory = gst_buffer_n_memory (buffer) > 0 ? gst_buffer_peek_memory (buffer, 0) : NULL;

  return memory && gst_is_cuda_memory (memory) ? GST_CUDA_MEMORY_CAST (memory) : NULL;
}

static GdlStream
get_stream (GstCudaMemory *memory)
{
  return gst_cuda_stream_get_handle (gst_cuda_memory_get_stream (memory));
}

static gboolean
is_in_primary_context (GstCudaMemory *memory, GdlDevice *device)
{
  return gst_cuda_context_get_handle (memory->context) ==
         gst_cuda_context_get_handle (GST_CUDA_CONTEXT_CAST (gdl_device_get_gst_context (device)));
}

gint
gdl_cuda_frame_get_index (GstBuffer *buffer)
{
  GstCudaMemory *memory = peek (buffer);
  guint index = 0;

  if (!memory)
    return -1;
  g_object_get (memory->context, "cuda-device-id", &index, NULL);
  return (gint)index;
}

gboolean
gdl_cuda_frame_record_ready (GstBuffer *buffer, GdlDevice *device, GdlCopyCounter *counter,
                             GdlEvent **ready, GError **error)
{
  GstCudaMemory *memory = peek (buffer);
  CUresult result = CUDA_ERROR_INVALID_CONTEXT;

  if (is_in_primary_context (memory, device))
    return gdl_event_record (device, get_stream (memory), ready, error);

  if (counter)
    gdl_copy_counter_warn_once (
        counter,
        "Frames come from a CUDA context other than the primary one, which costs GPU memory and a "
        "wait for each frame. "
        "Use dlpackurisrc, or give the pipeline gst_dlpack_context_new() before it starts.");
  *ready = NULL;
  if (gst_cuda_context_push (memory->context)) {
    result = CuStreamSynchronize (get_stream (memory));
    gst_cuda_context_pop (NULL);
  }
  return result == CUDA_SUCCESS ||
         gdl_fail (error, GST_DLPACK_ERROR_DEVICE,
                   "The CUDA context that made a frame has failed (error %d).", (gint)result);
}

void
gdl_cuda_frame_mark_written (GstBuffer *buffer, GdlDevice *device, GdlEvent *event)
{
  GstCudaMemory *memory = peek (buffer);

  /* Stock elements take memory without a stream to be complete. */
  if (!get_stream (memory) || !is_in_primary_context (memory, device) ||
      !gdl_stream_wait (device, get_stream (memory), event, NULL))
    gdl_event_synchronize (event, NULL);
  GST_MINI_OBJECT_FLAG_SET (memory, GST_CUDA_MEMORY_TRANSFER_NEED_SYNC |
                                        GST_CUDA_MEMORY_TRANSFER_NEED_DOWNLOAD);
}

typedef struct {
  GstMemory *tensor;
  GstCudaStream *stream;
} Wrapped;

static void
unwrap (gpointer data)
{
  Wrapped *wrapped = data;

  gdl_memory_return (wrapped->tensor, gst_cuda_stream_get_handle (wrapped->stream));
  gst_memory_unref (wrapped->tensor);
  g_free (wrapped);
}

/* Stock elements learn of pending work only through a stream of their own kind. All wrapped frames
 * of a device share one, which lives as long as the device. */
static GstCudaStream *
get_wrapping_stream (GstCudaContext *context)
{
  static GMutex lock;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  GstCudaStream *stream = g_object_get_data (G_OBJECT (context), "dlpack-stream");

  if (!stream) {
    stream = gst_cuda_stream_new (context);
    if (stream)
      GST_MINI_OBJECT_FLAG_SET (stream, GST_MINI_OBJECT_FLAG_MAY_BE_LEAKED);
    g_object_set_data (G_OBJECT (context), "dlpack-stream", stream);
  }
  return stream;
}

GstMemory *
gdl_cuda_frame_wrap (GstMemory *tensor, const GstVideoInfo *info, GError **error)
{
  GstCudaContext *context =
      GST_CUDA_CONTEXT_CAST (gdl_device_get_gst_context (gdl_memory_get_device (tensor)));
  GstCudaStream *stream = get_wrapping_stream (context);
  Wrapped *wrapped;
  GstMemory *memory;

  if (!stream) {
    gdl_fail (error, GST_DLPACK_ERROR_DEVICE, "CUDA failed to create a stream.");
    return NULL;
  }
  if (!gst_dlpack_memory_wait (tensor, gst_cuda_stream_get_handle (stream), error))
    return NULL;
  wrapped = g_new (Wrapped, 1);
  *wrapped = (Wrapped){gst_memory_ref (tensor), stream};
  memory = gst_cuda_allocator_alloc_wrapped (
      NULL, context, stream, info, (CUdeviceptr)gst_dlpack_memory_get_tensor (tensor)->data,
      wrapped, unwrap);
  GST_MINI_OBJECT_FLAG_SET (memory, GST_CUDA_MEMORY_TRANSFER_NEED_SYNC |
                                        GST_CUDA_MEMORY_TRANSFER_NEED_DOWNLOAD);
  return memory;
}

#else /* No frame is in CUDA memory, so nothing calls the functions that take one. */

gint
gdl_cuda_frame_get_index (GstBuffer *buffer)
{
  return -1;
}

gboolean
gdl_cuda_frame_record_ready (GstBuffer *buffer, GdlDevice *device, GdlCopyCounter *counter,
                             GdlEvent **ready, GError **error)
{
  g_return_val_if_reached (FALSE);
}

void
gdl_cuda_frame_mark_written (GstBuffer *buffer, GdlDevice *device, GdlEvent *event)
{
  g_return_if_reached ();
}

GstMemory *
gdl_cuda_frame_wrap (GstMemory *tensor, const GstVideoInfo *info, GError **error)
{
  g_return_val_if_reached (NULL);
}

#endif
