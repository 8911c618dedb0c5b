/* A video frame, opened for the device that holds it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/frame.h"

#include "tensor/cuda-frame.h"

GdlDevice *
gdl_buffer_get_device (GstBuffer *buffer, GError **error)
{
  const gint index = gdl_cuda_frame_get_index (buffer);

  return index < 0 ? gdl_device_get_host () : gdl_device_get_cuda (index, error);
}

static gboolean
find_visible (GdlFrame *frame, const GstVideoInfo *info, GError **error)
{
  const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta (frame->buffer);

  /* Without a crop, whatever the buffer has beyond the size in the caps is padding. */
  frame->width = crop ? frame->mapping.info.width : info->width;
  frame->height = crop ? frame->mapping.info.height : info->height;
  frame->visible = (GdlRect){0, 0, frame->width, frame->height};
  if (!crop)
    return TRUE;
  if (crop->x >= (guint)frame->width || crop->y >= (guint)frame->height || !crop->width ||
      !crop->height)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "A frame's crop metadata leaves nothing of its %dx%d pixels. Check the element that crops.",
        frame->width, frame->height);
  frame->visible =
      (GdlRect){(gint)crop->x, (gint)crop->y, (gint)MIN (crop->width, frame->width - crop->x),
                (gint)MIN (crop->height, frame->height - crop->y)};
  return TRUE;
}

static GdlField
find_first_field (GstBuffer *buffer, const GstVideoInfo *info)
{
  const GdlField flagged =
      GST_BUFFER_FLAG_IS_SET (buffer, GST_VIDEO_BUFFER_FLAG_TFF) ? GDL_FIELD_TOP : GDL_FIELD_BOTTOM;

  if (info->interlace_mode == GST_VIDEO_INTERLACE_MODE_INTERLEAVED)
    return GST_VIDEO_INFO_FIELD_ORDER (info) == GST_VIDEO_FIELD_ORDER_TOP_FIELD_FIRST
               ? GDL_FIELD_TOP
               : flagged;
  if (info->interlace_mode == GST_VIDEO_INTERLACE_MODE_MIXED &&
      GST_BUFFER_FLAG_IS_SET (buffer, GST_VIDEO_BUFFER_FLAG_INTERLACED))
    return flagged;
  return GDL_FIELD_BOTH;
}

/* GStreamer trusts video metadata, and asserts where it contradicts the caps. */
static gboolean
check_layout (GstBuffer *buffer, const GstVideoInfo *info, GError **error)
{
  const GstVideoMeta *meta = gst_buffer_get_video_meta (buffer);
  const gsize size = gst_buffer_get_size (buffer);
  gboolean fits = size >= info->size;

  if (meta) {
    const GdlFrame whole = {
        .format = info->finfo, .width = (gint)meta->width, .height = (gint)meta->height};

    fits = meta->format == GST_VIDEO_INFO_FORMAT (info) &&
           meta->n_planes == info->finfo->n_planes && whole.width >= info->width &&
           whole.height >= info->height;
    for (guint plane = 0; fits && plane < meta->n_planes; plane++) {
      gsize rows, row_bytes;

      gdl_frame_get_plane_size (&whole, plane, &rows, &row_bytes);
      fits = meta->stride[plane] >= (gint64)row_bytes &&
             meta->offset[plane] + (rows - 1) * meta->stride[plane] + row_bytes <= size;
    }
  }
  return fits || gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                           "A buffer of %" G_GSIZE_FORMAT
                           " bytes does not hold the %dx%d %s frame that its caps describe. "
                           "Correct the caps or the video metadata.",
                           size, info->width, info->height, GST_VIDEO_INFO_NAME (info));
}

GdlFrame *
gdl_frame_open (GstBuffer *buffer, const GstVideoInfo *info, GdlDevice *device, GstMapFlags access,
                GdlCopyCounter *counter, GError **error)
{
  const gboolean on_gpu = gdl_device_is_cuda (device);
  g_autoptr (GdlFrame) frame = g_new0 (GdlFrame, 1);

  if (!check_layout (buffer, info, error))
    return NULL;
  if (!gst_video_frame_map (&frame->mapping, info, buffer,
                            access | GST_VIDEO_FRAME_MAP_FLAG_NO_REF |
                                (on_gpu ? GDL_MAP_CUDA : 0))) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "A frame's memory cannot be mapped. Give frames in system or CUDA memory.");
    return NULL;
  }
  frame->buffer = gst_buffer_ref (buffer);
  frame->device = device;
  frame->format = info->finfo;
  frame->first_field = find_first_field (buffer, info);
  for (guint plane = 0; plane < info->finfo->n_planes; plane++) {
    frame->planes[plane] = GST_VIDEO_FRAME_PLANE_DATA (&frame->mapping, plane);
    frame->strides[plane] = GST_VIDEO_FRAME_PLANE_STRIDE (&frame->mapping, plane);
  }
  if (!find_visible (frame, info, error))
    return NULL;
  if (on_gpu) {
    /* Device pointers outlive the mapping, whose lock would make GStreamer copy the memory. */
    gst_video_frame_unmap (&frame->mapping);
    frame->mapping.buffer = NULL;
    if (!gdl_cuda_frame_record_ready (buffer, device, counter, &frame->ready, error))
      return NULL;
  }
  return g_steal_pointer (&frame);
}

GdlFrame *
gdl_frame_share (GdlFrame *frame)
{
  g_atomic_int_inc (&frame->further_holders);
  return frame;
}

void
gdl_frame_free (GdlFrame *frame)
{
  if (g_atomic_int_add (&frame->further_holders, -1) > 0)
    return;
  if (frame->mapping.buffer)
    gst_video_frame_unmap (&frame->mapping);
  gst_clear_buffer (&frame->buffer);
  g_clear_pointer (&frame->uploaded, gst_memory_unref);
  g_clear_pointer (&frame->staged, gst_memory_unref);
  gdl_event_unref (frame->ready);
  g_free (frame);
}

void
gdl_frame_get_plane_size (const GdlFrame *frame, guint plane, gsize *rows, gsize *row_bytes)
{
  const GstVideoFormatInfo *format = frame->format;

  *rows = *row_bytes = 0;
  for (guint component = 0; component < format->n_components; component++) {
    if (format->plane[component] != plane)
      continue;
    *rows =
        MAX (*rows, (gsize)GST_VIDEO_FORMAT_INFO_SCALE_HEIGHT (format, component, frame->height));
    *row_bytes = MAX (*row_bytes,
                      (gsize)GST_VIDEO_FORMAT_INFO_SCALE_WIDTH (format, component, frame->width) *
                          format->pixel_stride[component]);
  }
}

GstBuffer *
gdl_frame_wrap (GstMemory *tensor, const GstVideoInfo *info, GError **error)
{
  GstMemory *memory;
  GstBuffer *buffer;

  if (gdl_device_is_cuda (gdl_memory_get_device (tensor)))
    memory = gdl_cuda_frame_wrap (tensor, info, error);
  else
    memory = gst_memory_new_wrapped (0, gst_dlpack_memory_get_tensor (tensor)->data, info->size, 0,
                                     info->size, gst_memory_ref (tensor),
                                     (GDestroyNotify)gst_memory_unref);
  if (!memory)
    return NULL;
  GST_MINI_OBJECT_FLAG_SET (memory, GST_MEMORY_FLAGS (tensor) & GST_MEMORY_FLAG_READONLY);
  buffer = gst_buffer_new ();
  gst_buffer_append_memory (buffer, memory);
  gst_buffer_add_video_meta_full (buffer, GST_VIDEO_FRAME_FLAG_NONE, GST_VIDEO_INFO_FORMAT (info),
                                  info->width, info->height, info->finfo->n_planes, info->offset,
                                  info->stride);
  return buffer;
}
