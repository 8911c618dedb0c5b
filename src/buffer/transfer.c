/* Bringing frames and tensors to the device that needs them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "buffer/transfer.h"

#include "meta/tensors.h"

#define PITCH_ALIGNMENT 64

struct GdlTransfer {
  GdlDevice *device;
  GdlCopyCounter *counter;
  GdlPool *pinned, *uploaded, *downloaded;
};

GdlTransfer *
gdl_transfer_new (GdlDevice *device, GdlCopyCounter *counter)
{
  GdlTransfer *transfer = g_new (GdlTransfer, 1);

  *transfer = (GdlTransfer){
      .device = device,
      .counter = gdl_copy_counter_ref (counter),
      .pinned = gdl_pool_new (device, GDL_SPACE_PINNED, 0),
      .uploaded = gdl_pool_new (device, GDL_SPACE_DEVICE, 0),
      .downloaded = gdl_pool_new (gdl_device_get_host (), GDL_SPACE_DEVICE, 0),
  };
  return transfer;
}

void
gdl_transfer_free (GdlTransfer *transfer)
{
  gdl_copy_counter_unref (transfer->counter);
  gdl_pool_free (transfer->pinned);
  gdl_pool_free (transfer->uploaded);
  gdl_pool_free (transfer->downloaded);
  g_free (transfer);
}

/* Lays the planes out one after another, with aligned rows. Gives the size. */
static gsize
plan_upload (const GdlFrame *frame, gsize *offsets, gint *strides)
{
  gsize size = 0, rows, row_bytes;

  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    offsets[plane] = size;
    strides[plane] = (gint)GST_ROUND_UP_N (row_bytes, PITCH_ALIGNMENT);
    size += rows * strides[plane];
  }
  return size;
}

static gboolean
upload (GdlTransfer *transfer, GdlFrame *frame, GError **error)
{
  gsize offsets[GST_VIDEO_MAX_PLANES] = {0}, rows, row_bytes;
  gint strides[GST_VIDEO_MAX_PLANES] = {0};
  const gsize size = plan_upload (frame, offsets, strides);
  GdlStream stream = gdl_stream_get_shared (transfer->device);
  guint8 *staged, *uploaded;

  if (!gdl_copy_counter_admit (
          transfer->counter, GDL_COPY_UPLOAD, size,
          "Frames arrive in system memory and are uploaded to the GPU. Decode them "
          "there, with dlpackurisrc and a codec that the GPU has.",
          error))
    return FALSE;
  frame->staged = gdl_pool_acquire_bytes (transfer->pinned, size, error);
  frame->uploaded = frame->staged ? gdl_pool_acquire_bytes (transfer->uploaded, size, error) : NULL;
  if (!frame->uploaded)
    return FALSE;
  staged = gst_dlpack_memory_get_tensor (frame->staged)->data;
  uploaded = gst_dlpack_memory_get_tensor (frame->uploaded)->data;

  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    for (gsize row = 0; row < rows; row++)
      memcpy (staged + offsets[plane] + row * strides[plane],
              frame->planes[plane] + row * frame->strides[plane], row_bytes);
    frame->planes[plane] = uploaded + offsets[plane];
    frame->strides[plane] = strides[plane];
  }
  frame->device = transfer->device;
  if (!gdl_stream_copy (transfer->device, stream, uploaded, staged, size, error) ||
      !gdl_event_record (transfer->device, stream, &frame->ready, error))
    return FALSE;
  /* A frame can be dropped before anything has waited for its upload. */
  gdl_memory_add_event (frame->staged, frame->ready);
  gdl_memory_add_event (frame->uploaded, frame->ready);
  return TRUE;
}

/* Points @frame's planes at a copy in pinned memory. Mapping the buffer for the CPU would wait for
 * the producer's whole stream, and lose what a plane has beyond the first one's width, such as the
 * last V of NV12 at an odd width. */
static gboolean
download (GdlFrame *frame, GError **error)
{
  GdlStream stream = gdl_stream_get_shared (frame->device);
  gsize spans[GST_VIDEO_MAX_PLANES] = {0}, size = 0, rows, row_bytes;
  guint8 *to;

  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    size += spans[plane] = (rows - 1) * frame->strides[plane] + row_bytes;
  }
  frame->staged =
      gdl_pool_acquire_bytes (gdl_pool_get_shared (frame->device, GDL_SPACE_PINNED), size, error);
  /* The wait is on the host, so that a slow producer does not block the shared stream. */
  if (!frame->staged || !gdl_event_synchronize (frame->ready, error))
    return FALSE;
  to = gst_dlpack_memory_get_tensor (frame->staged)->data;
  for (guint plane = 0; plane < frame->format->n_planes; to += spans[plane++]) {
    if (!gdl_stream_copy (frame->device, stream, to, frame->planes[plane], spans[plane], error))
      return FALSE;
    frame->planes[plane] = to;
  }
  if (!gdl_stream_synchronize (frame->device, stream, error))
    return FALSE;
  frame->device = gdl_device_get_host ();
  g_clear_pointer (&frame->ready, gdl_event_unref);
  return TRUE;
}

GdlFrame *
gdl_transfer_frame (GdlTransfer *transfer, GstBuffer *buffer, const GstVideoInfo *info,
                    GError **error)
{
  GdlDevice *host = gdl_device_get_host (), *holder = gdl_buffer_get_device (buffer, error);
  g_autoptr (GdlFrame) frame = NULL;

  if (!holder)
    return NULL;
  if (holder == transfer->device)
    return gdl_frame_open (buffer, info, holder, GST_MAP_READ, transfer->counter, error);

  if (holder != host && transfer->device != host) {
    gdl_fail (error, GST_DLPACK_ERROR_INVALID,
              "Frames arrive on %s, but this element runs on %s. Set the same device on the source "
              "and here.",
              gdl_device_get_name (holder), gdl_device_get_name (transfer->device));
    return NULL;
  }
  if (holder != host &&
      !gdl_copy_counter_admit (transfer->counter, GDL_COPY_DOWNLOAD, info->size,
                               "Frames arrive in GPU memory and are downloaded to be "
                               "processed on the CPU. Set device=cuda.",
                               error))
    return NULL;
  frame = gdl_frame_open (buffer, info, holder, GST_MAP_READ, transfer->counter, error);
  if (frame && !(holder == host ? upload (transfer, frame, error) : download (frame, error)))
    return NULL;
  return g_steal_pointer (&frame);
}

GstMemory *
gdl_transfer_tensor (GdlTransfer *transfer, GstMemory *tensor, GError **error)
{
  GdlDevice *holder = gdl_memory_get_device (tensor);
  g_autofree gchar *cause = NULL;

  if (holder == transfer->device)
    return gst_memory_ref (tensor);
  cause = g_strdup_printf ("Tensors arrive on %s and are copied to %s. Make them on the device "
                           "that the model runs on, or set device=%s.",
                           gdl_device_get_name (holder), gdl_device_get_name (transfer->device),
                           gdl_device_get_name (holder));
  return gdl_memory_copy_to (tensor, transfer->device, transfer->counter, cause, error);
}

GstBuffer *
gdl_transfer_to_system (GdlTransfer *transfer, GstBuffer *buffer, const GstVideoInfo *info,
                        GError **error)
{
  g_autoptr (GdlFrame) frame = NULL;
  GdlDevice *holder;
  GstVideoInfo packed;
  gsize rows, row_bytes;
  g_autoptr (GstMemory) bytes = NULL;
  guint8 *to;
  GstBuffer *copy;

  if (!gdl_copy_counter_admit (
          transfer->counter, GDL_COPY_DOWNLOAD, info->size,
          "Frames are downloaded because the next element takes only system memory. "
          "Follow with one that takes video/x-raw(memory:CUDAMemory).",
          error))
    return NULL;
  holder = gdl_buffer_get_device (buffer, error);
  frame =
      holder ? gdl_frame_open (buffer, info, holder, GST_MAP_READ, transfer->counter, error) : NULL;
  if (!frame || !download (frame, error))
    return NULL;

  /* The default layout, because the next element may not read video metadata. */
  gst_video_info_set_format (&packed, GST_VIDEO_INFO_FORMAT (info), frame->width, frame->height);
  /* From a pool, since fresh memory would cost a page fault for every few rows. It is not pinned,
   * since downstream may hold any number of frames. */
  bytes = gdl_pool_acquire_bytes (transfer->downloaded, packed.size, error);
  copy = bytes ? gdl_frame_wrap (bytes, &packed, error) : NULL;
  if (!copy)
    return NULL;
  to = gst_dlpack_memory_get_tensor (bytes)->data;
  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    for (gsize row = 0; row < rows; row++)
      memcpy (to + packed.offset[plane] + row * packed.stride[plane],
              frame->planes[plane] + row * frame->strides[plane], row_bytes);
  }
  gdl_buffer_copy_metadata (copy, buffer);
  return copy;
}
