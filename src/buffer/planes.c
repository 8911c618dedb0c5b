/* Frames as tensors, and tensors as frames.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/tensors.h"
#include "tensor/cuda-frame.h"
#include "tensor/frame.h"
#include "tensor/pool.h"

static void
mark_written (gpointer data, GdlEvent *event)
{
  GdlFrame *frame = data;

  gdl_cuda_frame_mark_written (frame->buffer, frame->device, event);
}

static gboolean
check_format (const GstVideoFormatInfo *format, GError **error)
{
  const gboolean whole_samples =
      format->n_components > 0 && format->pixel_stride[0] > 0 &&
      (format->bits == 8
           ? format->depth[0] == 8
           : GST_VIDEO_FORMAT_INFO_IS_LE (format) && format->bits <= 16 && format->depth[0] > 8);

  if (!whole_samples ||
      (format->flags & (GST_VIDEO_FORMAT_FLAG_COMPLEX | GST_VIDEO_FORMAT_FLAG_TILED |
                        GST_VIDEO_FORMAT_FLAG_PALETTE)) ||
      (format->bits > 8 && format->n_planes == 1 &&
       format->pixel_stride[0] < 2 * (gint)format->n_components && !format->w_sub[1]))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The planes of %s are not plain arrays of samples. Convert the video, for "
                     "example to NV12 or RGB.",
                     format->name);
  return TRUE;
}

static DLDataType
get_sample_type (const GstVideoFormatInfo *format)
{
  return (DLDataType){kDLUInt, format->bits > 8 ? 16 : 8, 1};
}

/* The samples in one pixel of @plane. */
static gint64
count_samples (const GstVideoFormatInfo *format, guint plane)
{
  gint components[GST_VIDEO_MAX_COMPONENTS];

  gst_video_format_info_component (format, plane, components);
  return format->pixel_stride[components[0]] / (gint64)gdl_dtype_size (get_sample_type (format));
}

static GstMemory *
view_plane (GdlFrame *frame, guint plane, GstMapFlags access)
{
  const DLDataType dtype = get_sample_type (frame->format);
  const gint64 samples = count_samples (frame->format, plane),
               size = (gint64)gdl_dtype_size (dtype);
  gint64 shape[3], strides[3] = {frame->strides[plane] / size, samples, 1};
  const DLTensor tensor = {.data = frame->planes[plane],
                           .ndim = samples > 1 ? 3 : 2,
                           .dtype = dtype,
                           .shape = shape,
                           .strides = strides};
  gsize rows, row_bytes;
  GstMemory *view;

  gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
  shape[0] = (gint64)rows;
  shape[1] = (gint64)row_bytes / size / samples;
  shape[2] = samples;
  view =
      gdl_memory_new (frame->device, &tensor, access & GST_MAP_WRITE ? 0 : GST_MEMORY_FLAG_READONLY,
                      gdl_frame_share (frame), (GDestroyNotify)gdl_frame_free);
  gdl_memory_add_event (view, frame->ready);
  if ((access & GST_MAP_WRITE) && gdl_device_is_cuda (frame->device))
    gdl_memory_set_return_notify (view, mark_written);
  return view;
}

static GdlFrame *
open_in_place (GstBuffer *buffer, const GstVideoInfo *info, GstMapFlags access, GError **error)
{
  GdlDevice *device =
      check_format (info->finfo, error) ? gdl_buffer_get_device (buffer, error) : NULL;

  return device ? gdl_frame_open (buffer, info, device, access, NULL, error) : NULL;
}

static GPtrArray *
view_planes (GstBuffer *buffer, const GstVideoInfo *info, GstMapFlags access, GError **error)
{
  g_autoptr (GdlFrame) frame = open_in_place (buffer, info, access, error);
  GPtrArray *planes;

  if (!frame)
    return NULL;
  planes = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
  for (guint plane = 0; plane < frame->format->n_planes; plane++)
    g_ptr_array_add (planes, view_plane (frame, plane, access));
  return planes;
}

GPtrArray *
gst_dlpack_frame_get_planes (GstBuffer *buffer, const GstVideoInfo *info, GError **error)
{
  g_return_val_if_fail (GST_IS_BUFFER (buffer) && info && info->finfo, NULL);
  return view_planes (buffer, info, GST_MAP_READ, error);
}

/* The copy keeps the pitches, which stock CUDA elements depend on, so each plane is one run. */
static GstMemory *
copy_planes (const GdlFrame *frame, GstVideoInfo *layout, GError **error)
{
  GdlDevice *device = frame->device;
  GdlStream stream = gdl_stream_get_shared (device);
  g_autoptr (GstMemory) copy = NULL;
  gsize used[GST_VIDEO_MAX_PLANES] = {0}, rows, row_bytes;

  gst_video_info_set_format (layout, frame->format->format, frame->width, frame->height);
  layout->size = 0;
  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    used[plane] = (rows - 1) * frame->strides[plane] + row_bytes;
    layout->offset[plane] = layout->size;
    layout->stride[plane] = frame->strides[plane];
    layout->size += GST_ROUND_UP_2 (rows) * frame->strides[plane];
  }
  gdl_copy_counter_admit (NULL, gdl_device_is_cuda (device) ? GDL_COPY_DEVICE : GDL_COPY_HOST,
                          layout->size, NULL, NULL);
  copy =
      gdl_pool_acquire_bytes (gdl_pool_get_shared (device, GDL_SPACE_DEVICE), layout->size, error);
  if (!copy || !gdl_stream_wait (device, stream, frame->ready, error))
    return NULL;
  for (guint plane = 0; plane < frame->format->n_planes; plane++)
    if (!gdl_stream_copy (device, stream,
                          (guint8 *)gst_dlpack_memory_get_tensor (copy)->data +
                              layout->offset[plane],
                          frame->planes[plane], used[plane], error))
      return NULL;
  return g_steal_pointer (&copy);
}

static GstBuffer *
copy_frame (GstBuffer *buffer, const GstVideoInfo *info, GError **error)
{
  g_autoptr (GdlFrame) frame = open_in_place (buffer, info, GST_MAP_READ, error);
  g_autoptr (GdlEvent) copied = NULL;
  GstVideoInfo layout;
  g_autoptr (GstMemory) pixels = frame ? copy_planes (frame, &layout, error) : NULL;
  GstBuffer *copy;

  if (!pixels ||
      !gdl_event_record (frame->device, gdl_stream_get_shared (frame->device), &copied, error))
    return NULL;
  gdl_memory_add_event (pixels, copied);
  gdl_release_after (&copied, 1, (GDestroyNotify)gdl_frame_free, g_steal_pointer (&frame));
  copy = gdl_frame_wrap (pixels, &layout, error);
  if (copy)
    gdl_buffer_copy_metadata (copy, buffer);
  return copy;
}

GPtrArray *
gst_dlpack_frame_get_writable_planes (GstBuffer **buffer, const GstVideoInfo *info, GError **error)
{
  g_return_val_if_fail (buffer && GST_IS_BUFFER (*buffer) && info && info->finfo, NULL);

  if (!gdl_buffer_is_private (*buffer)) {
    GstBuffer *copy = copy_frame (*buffer, info, error);

    if (!copy)
      return NULL;
    gst_buffer_unref (*buffer);
    *buffer = copy;
  }
  return view_planes (*buffer, info, GST_MAP_READWRITE, error);
}

/* Fills @info for a tensor whose planes follow each other with one pitch. */
static gboolean
read_layout (const DLTensor *tensor, const GstVideoFormatInfo *format, GstVideoInfo *info)
{
  const gboolean semi_planar = format->n_planes == 2 && format->n_components == 3 &&
                               format->w_sub[1] == 1 && format->h_sub[1] == 1;
  const gboolean planar = format->n_planes > 1 && !semi_planar;
  const gint64 samples = count_samples (format, 0), size = (gint64)gdl_dtype_size (tensor->dtype);
  const gint64 *shape = tensor->shape + planar, *strides = tensor->strides + planar;
  const gint ndim = tensor->ndim - planar;
  gint64 height, plane_step;

  if (ndim < 2 || ndim > 3 || (ndim == 3 ? shape[2] != samples || strides[2] != 1 : samples != 1) ||
      strides[1] != samples || strides[0] < shape[1] * samples)
    return FALSE;
  if (planar && (tensor->shape[0] != format->n_planes || format->n_planes != format->n_components ||
                 format->w_sub[1] || format->h_sub[1]))
    return FALSE;
  if ((semi_planar && shape[0] % 3 != 0) || (format->w_sub[1] && shape[1] % 2 != 0))
    return FALSE;
  height = semi_planar ? shape[0] / 3 * 2 : shape[0];
  plane_step = planar ? tensor->strides[0] : height * strides[0];
  if (!tensor->data || height > G_MAXINT || strides[0] * size > G_MAXINT ||
      !gst_video_info_set_format (info, format->format, shape[1], height))
    return FALSE;
  for (guint plane = 0; plane < format->n_planes; plane++) {
    info->offset[plane] = plane * plane_step * size;
    info->stride[plane] = (gint)(strides[0] * size);
  }
  if (!gdl_tensor_get_span (tensor, &info->size))
    return FALSE;
  if (tensor->device.device_type != kDLCUDA)
    return TRUE;
  /* Stock elements download CUDA memory as size / pitch rows, of which they read only the pixels.
   */
  info->size += (info->stride[0] - info->size % info->stride[0]) % info->stride[0];
  return plane_step % strides[0] == 0;
}

GstBuffer *
gst_dlpack_frame_new (GstMemory *memory, GstVideoFormat format, GstCaps **caps, GError **error)
{
  g_autoptr (GstMemory) owned = memory;
  const GstVideoFormatInfo *format_info = gst_video_format_get_info (format);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (owned);
  GstVideoInfo info;
  GstBuffer *buffer;

  g_return_val_if_fail (tensor && format_info, NULL);
  if (!check_format (format_info, error))
    return NULL;
  if (!gdl_dtype_equal (tensor->dtype, get_sample_type (format_info)) ||
      !read_layout (tensor, format_info, &info)) {
    const GdlTensorInfo given = gdl_tensor_info_of (NULL, tensor);
    g_autofree gchar *text = gdl_tensor_info_to_string (&given);

    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "A tensor of %s with these strides is not a frame of %s. Give %s, contiguous within "
              "each row: [height, width, components] for a packed format, "
              "[planes, height, width] for one such as RGBP, or [height * 3 / 2, width] for NV12.",
              text, format_info->name, gdl_dtype_name (get_sample_type (format_info)));
    return NULL;
  }
  buffer = gdl_frame_wrap (owned, &info, error);
  if (buffer && caps) {
    /* Nothing is known of the colours, so the caps must not state GStreamer's guess. */
    *caps = gst_video_info_to_caps (&info);
    gst_structure_remove_fields (gst_caps_get_structure (*caps, 0), "colorimetry", "chroma-site",
                                 NULL);
    if (tensor->device.device_type == kDLCUDA)
      gst_caps_set_features_simple (*caps, gst_caps_features_new (GDL_CUDA_FEATURE, NULL));
  }
  return buffer;
}
