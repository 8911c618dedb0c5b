/* Frames, results and harnesses for the tests of dlpackoverlay.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "meta/class-ids.h"
#include "support.h"

#include "meta/keypoints.h"
#include "meta/relations.h"
#include "tensor/cuda-frame.h"
#include "tensor/frame.h"
#include "tensor/pool.h"

#include <gst/check/gstharness.h>

#define MARKER 0xa5
#define GUARD_ROWS 2

/* A frame whose every row and plane is followed by marked padding. */
typedef struct {
  GstVideoInfo info;
  guint8 *bytes;
  guint8 *is_pixel;
} Picture;

static inline void
picture_clear (Picture *picture)
{
  g_free (picture->bytes);
  g_free (picture->is_pixel);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (Picture, picture_clear)

/* Of one @level, or of noise where that is negative. */
static inline Picture
make_picture (const gchar *format, gint width, gint height, gint level)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (width);
  const gint stride = width * (g_str_equal (format, "GRAY8") ? 1 : 8) + 12;
  Picture picture;
  GdlFrame shape = {.width = width, .height = height};

  gst_video_info_set_format (&picture.info, gst_video_format_from_string (format), width, height);
  shape.format = picture.info.finfo;
  picture.info.size = (gsize)(shape.format->n_planes * (height + GUARD_ROWS) + GUARD_ROWS) * stride;
  picture.bytes = memset (g_malloc (picture.info.size), MARKER, picture.info.size);
  picture.is_pixel = g_malloc0 (picture.info.size);
  for (guint plane = 0; plane < shape.format->n_planes; plane++) {
    const gsize start = (gsize)(plane * (height + GUARD_ROWS) + GUARD_ROWS) * stride;
    gsize rows, row_bytes;

    picture.info.offset[plane] = start;
    picture.info.stride[plane] = stride;
    gdl_frame_get_plane_size (&shape, plane, &rows, &row_bytes);
    for (gsize i = 0; i < rows * row_bytes; i++) {
      const gsize at = start + i / row_bytes * stride + i % row_bytes;

      picture.is_pixel[at] = TRUE;
      picture.bytes[at] = level < 0 ? g_rand_int (random) : (guint)level;
    }
  }
  return picture;
}

/* @data is where the frame's bytes are, for as long as the buffer lives. */
static inline GstBuffer *
make_frame (const Picture *picture, GdlDevice *device, guint8 **data)
{
  const GstVideoInfo *info = &picture->info;
  g_autoptr (GstMemory) bytes =
      gdl_pool_acquire_bytes (gdl_pool_get_shared (device, GDL_SPACE_DEVICE), info->size, NULL);
  GstBuffer *buffer = gst_buffer_new ();

  *data = test_data (bytes);
  test_copy (*data, picture->bytes, info->size);
  gst_buffer_append_memory (buffer,
                            gdl_device_is_cuda (device)
                                ? gdl_cuda_frame_wrap (bytes, info, NULL)
                                : gst_memory_new_wrapped (0, *data, info->size, 0, info->size,
                                                          gst_memory_ref (bytes),
                                                          (GDestroyNotify)gst_memory_unref));
  gst_buffer_add_video_meta_full (buffer, 0, GST_VIDEO_INFO_FORMAT (info), info->width,
                                  info->height, info->finfo->n_planes, info->offset, info->stride);
  return buffer;
}

/* Opens @buffer as any later element would, and waits for no more than that one must. */
static inline GdlFrame *
open_settled (GstBuffer *buffer, const Picture *picture)
{
  GdlFrame *frame = gdl_frame_open (buffer, &picture->info, gdl_buffer_get_device (buffer, NULL),
                                    GST_MAP_READ, NULL, NULL);

  fail_unless (gdl_event_synchronize (frame->ready, NULL));
  return frame;
}

/* Of a frame that was drawn on in place, padding included. */
static inline guint8 *
read_frame (GstBuffer *buffer, const Picture *picture, const guint8 *data)
{
  g_autoptr (GdlFrame) frame = open_settled (buffer, picture);
  guint8 *bytes = g_malloc (picture->info.size);

  fail_unless (frame->planes[0] == data + picture->info.offset[0], "the frame was copied");
  test_copy (bytes, data, picture->info.size);
  return bytes;
}

static inline GstHarness *
make_harness (GdlDevice *device, const Picture *picture, const gchar *properties)
{
  g_autofree gchar *description =
      g_strdup_printf ("dlpackoverlay device=%s %s", gdl_device_get_name (device), properties);
  g_autoptr (GstElement) element = gst_object_ref_sink (gst_parse_launch (description, NULL));
  g_autoptr (GstBus) bus = gst_bus_new ();
  GstHarness *harness = gst_harness_new_with_element (element, "sink", "src");
  GstCaps *caps = gst_video_info_to_caps (&picture->info);

  gst_element_set_bus (element, bus);
  if (gdl_device_is_cuda (device))
    gst_caps_set_features_simple (caps, gst_caps_features_new (GDL_CUDA_FEATURE, NULL));
  gst_harness_set_src_caps (harness, caps);
  return harness;
}

static inline void
free_harness (GstHarness *harness)
{
  gst_bus_set_flushing (GST_ELEMENT_BUS (harness->element), TRUE);
  gst_harness_teardown (harness);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstHarness, free_harness)

static inline GstAnalyticsMtd
add_object (GstBuffer *buffer, const gchar *label, GdlRect box, gfloat rotation)
{
  return gdl_detection_add (gdl_relations_ensure (buffer, 8), g_quark_from_string (label),
                            GDL_NO_CLASS_ID, 0.5F, box, rotation);
}

static inline GstAnalyticsMtd
add_classes (GstAnalyticsRelationMeta *meta, const gchar *first, const gchar *second)
{
  GQuark labels[] = {g_quark_from_string (first), g_quark_from_string (second)};
  GstAnalyticsMtd classes;

  gst_analytics_relation_meta_add_cls_mtd (meta, 2, (gfloat[]){0.75F, 0.25F}, labels, &classes);
  return classes;
}

/* Of 4 by 2 cells, which are 0 but for a 1 in the bottom right. */
static inline GstAnalyticsMtd
add_grid (GstAnalyticsRelationMeta *meta, GdlRect rect)
{
  GstBuffer *cells = gst_buffer_new_memdup ("\0\0\0\0\0\0\0\1", 8);
  GstAnalyticsMtd grid;

  gst_buffer_add_video_meta (cells, 0, GST_VIDEO_FORMAT_GRAY8, 4, 2);
  gst_analytics_relation_meta_add_segmentation_mtd (meta, cells, GST_SEGMENTATION_TYPE_SEMANTIC, 2,
                                                    (guint[]){0, 1}, rect.x, rect.y, rect.width,
                                                    rect.height, &grid);
  return grid;
}

static inline void
add_class_map (GstBuffer *buffer, const gchar *label, GdlRect rect)
{
  GstAnalyticsRelationMeta *meta = gdl_relations_ensure (buffer, 8);
  const GstAnalyticsMtd map = add_grid (meta, rect), key = add_classes (meta, "background", label);

  gdl_relate (&map, &key);
}

static inline void
add_only_map (GstBuffer *buffer)
{
  add_class_map (buffer, "floor", (GdlRect){10, 6, 40, 30});
}
