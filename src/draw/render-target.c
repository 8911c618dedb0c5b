/* Render targets: frames that are open for drawing, or made to be drawn on.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/render-target.h"

#include "meta/tensors.h"
#include "tensor/cuda-frame.h"
#include "tensor/pool.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdraw", "Drawing on frames")

/* Stock CUDA elements read planes as textures, whose addresses must be aligned. */
#define CUDA_PITCH_ALIGNMENT 512

/* The levels are those of ITU-T H.273. Gray has the weights of BT.601, as in preprocessing. */
GdlColourMatrix
gdl_colour_matrix_of (const GdlVideo *video)
{
  const GstVideoFormatInfo *format = video->info.finfo;
  const gdouble level = 1 << (format->depth[0] - 8);
  const gfloat black = video->full_range ? 0 : 16 * level;
  const gfloat luma = (video->full_range ? 256 * level - 1 : 219 * level) / 255;
  const gfloat chroma = (video->full_range ? 256 * level - 1 : 224 * level) / 255;
  gdouble kr = 0.299, kb = 0.114, kg, u, v;

  if (GST_VIDEO_FORMAT_INFO_IS_RGB (format))
    return (GdlColourMatrix){{{luma, 0, 0}, {0, luma, 0}, {0, 0, luma}}, {black, black, black}};
  if (GST_VIDEO_FORMAT_INFO_IS_YUV (format))
    gst_video_color_matrix_get_Kr_Kb (video->matrix, &kr, &kb);
  kg = 1 - kr - kb;
  u = chroma / (2 * (1 - kb));
  v = chroma / (2 * (1 - kr));
  return (GdlColourMatrix){{{kr * luma, kg * luma, kb * luma},
                            {-kr * u, -kg * u, (1 - kb) * u},
                            {(1 - kr) * v, -kg * v, -kb * v}},
                           {black, 128 * level, 128 * level}};
}

static GdlComponent
component_of (const GdlFrame *frame, guint index)
{
  const GstVideoFormatInfo *format = frame->format;
  const guint plane = format->plane[index];

  if (index >= format->n_components)
    return (GdlComponent){0};
  return (GdlComponent){frame->planes[plane] + gdl_video_get_sample_offset (format, index),
                        frame->strides[plane], format->pixel_stride[index]};
}

GdlSurface
gdl_surface_of (const GdlFrame *frame)
{
  const GstVideoFormatInfo *format = frame->format;

  return (GdlSurface){
      .components = {component_of (frame, 0), component_of (frame, 1), component_of (frame, 2)},
      .alpha = component_of (frame, 3),
      .width = frame->width,
      .height = frame->height,
      .sampling = {.sub_x = format->w_sub[1],
                   .sub_y = format->h_sub[1],
                   .depth = format->depth[0],
                   .shift = format->shift[0],
                   .big_endian = format->depth[0] > 8 && !GST_VIDEO_FORMAT_INFO_IS_LE (format)},
  };
}

/* Only the memory is held meanwhile: a held buffer would look shared, and the next element that
 * draws would copy it. A pool may take the buffer back early, but its next writer works on the
 * memory's stream, which waits for us. */
gboolean
gdl_render_target_close (GdlFrame *frame, GdlStream stream, GdlEvent **done, GError **error)
{
  g_autoptr (GdlFrame) owned = frame;

  if (!gdl_event_record (frame->device, stream, done, error))
    return FALSE;
  if (gdl_device_is_cuda (frame->device)) {
    gdl_cuda_frame_mark_written (frame->buffer, frame->device, *done);
    gdl_release_after (done, 1, (GDestroyNotify)gst_memory_unref,
                       gst_buffer_get_memory (frame->buffer, 0));
  }
  return TRUE;
}

/* Whole buffers are reused because a GstCudaMemory waits for its stream when it is freed, and
 * allocates pinned memory when it is first downloaded. Upstream's pool lacks some of our formats.
 */
struct _GdlTargetPool {
  GstBufferPool parent;
  GdlDevice *device;
  GstVideoInfo layout;
  GError *failure; /* of the latest allocation */
};

G_DEFINE_FINAL_TYPE (GdlTargetPool, gdl_target_pool, GST_TYPE_BUFFER_POOL)

/* Zeroed, because padding is never drawn on. */
static GstFlowReturn
alloc_buffer (GstBufferPool *pool, GstBuffer **buffer, GstBufferPoolAcquireParams *parameters)
{
  GdlTargetPool *self = GDL_TARGET_POOL (pool);
  GError **error = &self->failure;
  g_autoptr (GdlPool) source = gdl_pool_new (self->device, GDL_SPACE_DEVICE, 0);
  g_autoptr (GstMemory) bytes = gdl_pool_acquire_bytes (source, self->layout.size, error);
  gpointer data = bytes ? gst_dlpack_memory_get_tensor (bytes)->data : NULL;
  GdlStream stream = gdl_stream_get_shared (self->device);

  if (!bytes || !gdl_stream_zero (self->device, stream, data, self->layout.size, error) ||
      !gdl_memory_add_work (bytes, stream, error))
    return GST_FLOW_ERROR;
  *buffer = gdl_frame_wrap (bytes, &self->layout, error);
  return *buffer ? GST_FLOW_OK : GST_FLOW_ERROR;
}

static void
gdl_target_pool_class_init (GdlTargetPoolClass *klass)
{
  GST_BUFFER_POOL_CLASS (klass)->alloc_buffer = alloc_buffer;
}

static void
gdl_target_pool_init (GdlTargetPool *self)
{
}

void
gdl_target_pool_free (GdlTargetPool *pool)
{
  gst_buffer_pool_set_active (GST_BUFFER_POOL (pool), FALSE);
  gst_object_unref (pool);
}

static GdlTargetPool *
open_pool (GdlDevice *device, const GstVideoInfo *layout)
{
  GdlTargetPool *pool = gst_object_ref_sink (g_object_new (gdl_target_pool_get_type (), NULL));
  GstStructure *config = gst_buffer_pool_get_config (GST_BUFFER_POOL (pool));

  GST_DEBUG ("a pool of %s frames of %dx%d on %s", GST_VIDEO_INFO_NAME (layout), layout->width,
             layout->height, gdl_device_get_name (device));
  pool->device = device;
  pool->layout = *layout;
  gst_buffer_pool_config_set_params (config, NULL, (guint)layout->size, 0, 0);
  gst_buffer_pool_set_config (GST_BUFFER_POOL (pool), config);
  gst_buffer_pool_set_active (GST_BUFFER_POOL (pool), TRUE);
  return pool;
}

/* In CUDA memory the planes follow each other with the given @strides, or else with one pitch. */
static gboolean
plan_layout (const GdlFrame *shape, const gint *strides, GstVideoInfo *layout, GError **error)
{
  gsize rows, row_bytes, pitch = 0;

  if (!gst_video_info_set_format (layout, shape->format->format, shape->width, shape->height))
    return gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY,
                     "A frame of %dx%d pixels is too large for GStreamer.", shape->width,
                     shape->height);
  if (!gdl_device_is_cuda (shape->device))
    return TRUE;
  for (guint plane = 0; plane < shape->format->n_planes; plane++) {
    gdl_frame_get_plane_size (shape, plane, &rows, &row_bytes);
    pitch = MAX (pitch, GST_ROUND_UP_N (row_bytes, CUDA_PITCH_ALIGNMENT));
  }
  layout->size = 0;
  for (guint plane = 0; plane < shape->format->n_planes; plane++) {
    gdl_frame_get_plane_size (shape, plane, &rows, &row_bytes);
    layout->offset[plane] = layout->size;
    layout->stride[plane] = strides ? strides[plane] : (gint)pitch;
    layout->size += rows * layout->stride[plane];
  }
  return TRUE;
}

static GstBuffer *
acquire (GdlTargetPool **pool, const GdlFrame *shape, const gint *strides, GError **error)
{
  GstBuffer *buffer = NULL;
  GstVideoInfo layout;

  if (!plan_layout (shape, strides, &layout, error))
    return NULL;
  if (*pool &&
      ((*pool)->device != shape->device || !gst_video_info_is_equal (&(*pool)->layout, &layout)))
    g_clear_pointer (pool, gdl_target_pool_free);
  if (!*pool)
    *pool = open_pool (shape->device, &layout);
  if (gst_buffer_pool_acquire_buffer (GST_BUFFER_POOL (*pool), &buffer, NULL) != GST_FLOW_OK)
    g_propagate_error (error, g_steal_pointer (&(*pool)->failure));
  return buffer;
}

GstBuffer *
gdl_target_pool_acquire (GdlTargetPool **pool, GdlDevice *device, const GstVideoInfo *info,
                         GError **error)
{
  const GdlFrame shape = {
      .device = device, .format = info->finfo, .width = info->width, .height = info->height};

  return acquire (pool, &shape, NULL, error);
}

/* CUDA frames keep their pitches, so each plane is one run. */
static gboolean
copy_planes (const GdlFrame *to, const GdlFrame *from, GdlStream stream, GError **error)
{
  if (!gdl_stream_wait (to->device, stream, from->ready, error) ||
      !gdl_stream_wait (to->device, stream, to->ready, error))
    return FALSE;
  for (guint plane = 0; plane < from->format->n_planes; plane++) {
    gsize runs, length;

    gdl_frame_get_plane_size (from, plane, &runs, &length);
    if (to->strides[plane] == from->strides[plane]) {
      length += (runs - 1) * from->strides[plane];
      runs = 1;
    }
    for (gsize run = 0; run < runs; run++)
      if (!gdl_stream_copy (to->device, stream, to->planes[plane] + run * to->strides[plane],
                            from->planes[plane] + run * from->strides[plane], length, error))
        return FALSE;
  }
  return TRUE;
}

GstBuffer *
gdl_target_pool_copy (GdlTargetPool **pool, GstBuffer *buffer, const GstVideoInfo *info,
                      GdlDevice *device, GdlStream stream, GError **error)
{
  g_autoptr (GdlFrame) from = gdl_frame_open (buffer, info, device, GST_MAP_READ, NULL, error);
  g_autoptr (GstBuffer) copy = from ? acquire (pool, from, from->strides, error) : NULL;
  g_autoptr (GdlFrame) to = NULL;
  g_autoptr (GdlEvent) copied = NULL;

  if (!copy)
    return NULL;
  gdl_buffer_copy_metadata (copy, buffer);
  to = gdl_frame_open (copy, info, device, GST_MAP_WRITE, NULL, error);
  if (!to || !copy_planes (to, from, stream, error) ||
      !gdl_render_target_close (g_steal_pointer (&to), stream, &copied, error))
    return NULL;
  /* The whole buffer, so that another branch does not take it for its own and draw on it. */
  gdl_release_after (&copied, 1, (GDestroyNotify)gdl_frame_free, g_steal_pointer (&from));
  return g_steal_pointer (&copy);
}
