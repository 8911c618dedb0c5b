/* dlpackoverlay with results made by hand: memory, sharing, ordering, and shapes with known
 * answers. Colours, text and blurs are compared with other libraries in
 * tests/python/test_overlay.py.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "draw/painter.h"
#include "draw/scene.h"
#include "draw/sheet.h"
#include "results/relations.h"
#include "tensor/cuda-frame.h"
#include "tensor/meta.h"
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

static void
picture_clear (Picture *picture)
{
  g_free (picture->bytes);
  g_free (picture->is_pixel);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (Picture, picture_clear)

/* Of one @level, or of noise where that is negative. */
static Picture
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
static GstBuffer *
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
static GdlFrame *
open_settled (GstBuffer *buffer, const Picture *picture)
{
  GdlFrame *frame = gdl_frame_open (buffer, &picture->info, gdl_buffer_get_device (buffer, NULL),
                                    GST_MAP_READ, NULL, NULL);

  fail_unless (gdl_event_synchronize (frame->ready, NULL));
  return frame;
}

/* Of a frame that was drawn on in place, padding included. */
static guint8 *
read_frame (GstBuffer *buffer, const Picture *picture, const guint8 *data)
{
  g_autoptr (GdlFrame) frame = open_settled (buffer, picture);
  guint8 *bytes = g_malloc (picture->info.size);

  fail_unless (frame->planes[0] == data + picture->info.offset[0], "the frame was copied");
  test_copy (bytes, data, picture->info.size);
  return bytes;
}

static GstHarness *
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

static void
free_harness (GstHarness *harness)
{
  gst_bus_set_flushing (GST_ELEMENT_BUS (harness->element), TRUE);
  gst_harness_teardown (harness);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstHarness, free_harness)

static guint64
get_stat (GstHarness *harness, const gchar *field)
{
  g_autoptr (GstStructure) stats = NULL;

  g_object_get (harness->element, "stats", &stats, NULL);
  return g_value_get_uint64 (gst_structure_get_value (stats, field));
}

static GstAnalyticsMtd
add_object (GstBuffer *buffer, const gchar *label, GdlRect box, gfloat rotation)
{
  GstAnalyticsMtd object;

  gst_analytics_relation_meta_add_oriented_od_mtd (gdl_relations_ensure (buffer, 8),
                                                   g_quark_from_string (label), box.x, box.y,
                                                   box.width, box.height, rotation, 0.5F, &object);
  return object;
}

static GstAnalyticsMtd
add_classes (GstAnalyticsRelationMeta *meta, const gchar *first, const gchar *second)
{
  GQuark labels[] = {g_quark_from_string (first), g_quark_from_string (second)};
  GstAnalyticsMtd classes;

  gst_analytics_relation_meta_add_cls_mtd (meta, 2, (gfloat[]){0.75F, 0.25F}, labels, &classes);
  return classes;
}

/* Of 4 by 2 cells, which are 0 but for a 1 in the bottom right. */
static GstAnalyticsMtd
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

static void
add_class_map (GstBuffer *buffer, const gchar *label, GdlRect rect)
{
  GstAnalyticsRelationMeta *meta = gdl_relations_ensure (buffer, 8);
  const GstAnalyticsMtd map = add_grid (meta, rect), key = add_classes (meta, "background", label);

  gdl_relate (&map, &key);
}

/* One of everything, over every edge, and then values that no detector should give. */
static void
add_everything (GstBuffer *buffer, gint width, gint height)
{
  const GdlKeypoint points[17] = {
      {3, 4, 1}, {width + 5, height / 2.0F, 1}, {NAN, 1, 1}, {1e30F, 1, 1}, {width, height, NAN}};
  const GdlRect box = {width / 3, height / 3, width, height};
  const GstAnalyticsMtd object = add_object (buffer, "cat", box, 0);
  const GstAnalyticsMtd mask = add_grid (object.meta, box);
  const GstAnalyticsMtd classes = add_classes (object.meta, "tabby", "siamese");
  GstAnalyticsMtd track;

  gst_analytics_relation_meta_add_tracking_mtd (object.meta, G_MAXUINT64, 0, &track);
  gdl_relate (&object, &mask);
  gdl_relate (&object, &classes);
  gdl_relate (&object, &track);
  gdl_keypoints_add (&object, points, G_N_ELEMENTS (points));
  add_classes (object.meta, "indoors", "\xff\n<b>");
  add_class_map (buffer, "floor", (GdlRect){-3, 0, width + 3, height + 1});
  add_object (buffer, "face", (GdlRect){-5, height / 2, width * 2 / 3 + 5, height}, 0);
  add_object (buffer, "face", (GdlRect){width - 1, 0, 1, 1}, 0);
  add_object (buffer, "plane", (GdlRect){width / 2, -4, width / 2, height / 2}, 0.4F);
  for (gint i = 0; i < 8; i++)
    add_object (buffer, i & 1 ? "face" : "far",
                (GdlRect){i & 2 ? G_MININT : G_MAXINT, 1, i & 4 ? G_MAXINT : -9, 5},
                i % 3 ? 0 : NAN);
  add_object (buffer, "vast", (GdlRect){-(1 << 30), -(1 << 30), G_MAXINT, G_MAXINT}, 1);
}

static guint8 *
draw_everything (const Picture *picture, GdlDevice *device)
{
  g_autoptr (GstHarness) harness = make_harness (device, picture, "blur=face zero-copy=require");
  guint8 *data;
  g_autoptr (GstBuffer) buffer = make_frame (picture, device, &data);

  add_everything (buffer, picture->info.width, picture->info.height);
  buffer = gst_harness_push_and_pull (harness, buffer);
  return read_frame (buffer, picture, data);
}

static void
check_everything (const gchar *format, gint width, gint height)
{
  g_auto (Picture) picture = make_picture (format, width, height, -1);
  g_autofree guint8 *found = draw_everything (&picture, test_device ());
  g_autofree guint8 *in_c = gdl_device_is_cuda (test_device ())
                                ? draw_everything (&picture, gdl_device_get_host ())
                                : NULL;
  const GdlSampling sampling = gdl_surface_of (&(GdlFrame){.format = picture.info.finfo,
                                                           .planes = {found, found, found, found}})
                                   .sampling;
  gint most = 0;

  fail_if (memcmp (found, picture.bytes, picture.info.size) == 0, "nothing drawn on %s", format);
  for (gsize at = 0; at < picture.info.size; at++)
    if (!picture.is_pixel[at] && found[at] != MARKER)
      fail ("%s %dx%d: byte %zu of the padding was written", format, width, height, at);
  for (gsize at = 0; in_c && at < picture.info.size; at += sampling.depth > 8 ? 2 : 1)
    most = MAX (most, (gint)fabsf (gdl_sample_read (&sampling, found + at) -
                                   gdl_sample_read (&sampling, in_c + at)));
  /* A GPU fuses multiplications and additions, which 16 bits can show. */
  fail_unless (most <= (sampling.depth == 16 ? 8 : 1), "%s differs from C by %d", format, most);
}

GST_START_TEST (every_format_is_drawn_in_place_as_in_c_and_no_padding_is_touched)
{
  g_auto (GStrv) formats = g_strsplit_set (GDL_VIDEO_FORMATS, "{, }", -1);

  for (gchar **format = formats; *format; format++)
    if (**format)
      check_everything (*format, 101, 75);
  check_everything ("NV12", 241, 321);
  check_everything ("NV12", 642, 64);
  check_everything ("I420", 2, 2);
  check_everything ("Y41B", 1, 1);
}
GST_END_TEST

/* A row of the picture below, with its padding. */
typedef guint8 Rgb[64 * 8 + 12];

/* Of 64 by 48 pixels, with results from @add. */
static Rgb *
draw_on_black (const gchar *properties, void (*add) (GstBuffer *))
{
  g_auto (Picture) picture = make_picture ("RGB", 64, 48, 0);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, properties);
  guint8 *data, *bytes;
  g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);

  add (buffer);
  buffer = gst_harness_push_and_pull (harness, buffer);
  bytes = read_frame (buffer, &picture, data);
  return memmove (bytes, bytes + picture.info.offset[0], 48 * sizeof (Rgb));
}

static gint
brightness (Rgb *rows, gint x, gint y)
{
  return rows[y][3 * x] + rows[y][3 * x + 1] + rows[y][3 * x + 2];
}

static void
add_only_map (GstBuffer *buffer)
{
  add_class_map (buffer, "floor", (GdlRect){10, 6, 40, 30});
}

GST_START_TEST (a_class_map_tints_its_cells_but_not_the_background)
{
  g_autofree Rgb *solid = draw_on_black ("show=masks mask-opacity=1", add_only_map);
  g_autofree Rgb *faint = draw_on_black ("show=masks mask-opacity=0.25", add_only_map);

  for (gint y = 0; y < 48; y++)
    for (gint x = 0; x < 64; x++)
      if ((brightness (solid, x, y) > 0) != (x >= 40 && x < 50 && y >= 21 && y < 36) ||
          fabs (brightness (faint, x, y) - brightness (solid, x, y) / 4.0) > 1.5)
        fail ("wrong at %d,%d", x, y);
}
GST_END_TEST

static void
add_only_mask (GstBuffer *buffer)
{
  const GstAnalyticsMtd object = add_object (buffer, "cat", (GdlRect){8, 4, 48, 24}, 0);
  const GstAnalyticsMtd mask = add_grid (object.meta, (GdlRect){8, 4, 48, 24});

  gdl_relate (&object, &mask);
}

GST_START_TEST (a_mask_ends_where_its_bilinear_enlargement_is_a_half)
{
  g_autofree Rgb *rows = draw_on_black ("show=masks mask-opacity=1", add_only_mask);
  const gint solid = brightness (rows, 55, 27);

  fail_unless (solid > 0);
  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      /* The centre of the last cell is at 50,22, and cells are 12 pixels wide and high. */
      const gdouble value = CLAMP ((x + 0.5 - 38) / 12, 0, 1) * CLAMP ((y + 0.5 - 10) / 12, 0, 1);
      const gdouble inside = x < 56 && y < 28 ? value : 0;

      if (fabs (inside - 0.5) > 0.05 && brightness (rows, x, y) != (inside > 0.5 ? solid : 0))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

/* The left shoulder and elbow are sure, and the wrist is not. */
static void
add_only_arm (GstBuffer *buffer)
{
  const GdlKeypoint points[17] = {[5] = {10, 10, 0.9F}, [7] = {40, 40, 0.9F}, [9] = {58, 10, 0.1F}};
  const GstAnalyticsMtd object = add_object (buffer, "person", (GdlRect){0, 0, 64, 48}, 0);

  gdl_keypoints_add (&object, points, G_N_ELEMENTS (points));
}

GST_START_TEST (sure_keypoints_are_dots_with_a_limb_between_them)
{
  g_autofree Rgb *rows = draw_on_black ("show=keypoints line-width=4", add_only_arm);

  fail_unless (brightness (rows, 10, 10) == 3 * 255 && brightness (rows, 39, 39) == 3 * 255);
  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gdouble to_dot = fmin (hypot (x - 9.5, y - 9.5), hypot (x - 39.5, y - 39.5)) - 6.5;
      const gdouble to_limb = x + y > 20 && x + y < 80 ? abs (x - y) / G_SQRT2 - 2 : INFINITY;
      const gdouble outside = fmin (to_dot, to_limb);

      if (fabs (outside) > 0.5 && (brightness (rows, x, y) > 0) != (outside < 0))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

static void
add_only_rotated (GstBuffer *buffer)
{
  add_object (buffer, "ship", (GdlRect){12, 18, 40, 12}, 0.5F);
}

GST_START_TEST (a_rotated_box_turns_about_its_centre)
{
  g_autofree Rgb *rows = draw_on_black ("show=boxes line-width=2", add_only_rotated);

  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gdouble along = (x - 31.5) * cos (0.5) + (y - 23.5) * sin (0.5);
      const gdouble across = (y - 23.5) * cos (0.5) - (x - 31.5) * sin (0.5);
      const gdouble to_side = fabs (fmax (fabs (along) - 20, fabs (across) - 6));

      if (fabs (to_side - 1) > 0.51 && (brightness (rows, x, y) > 0) != (to_side < 1))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

static void
add_beyond_crop (GstBuffer *buffer)
{
  GstVideoCropMeta *crop = gst_buffer_add_video_crop_meta (buffer);

  crop->x = 9;
  crop->y = 5;
  crop->width = 40;
  crop->height = 36;
  add_object (buffer, "wider than the picture", (GdlRect){0, 0, 64, 48}, 0);
}

GST_START_TEST (drawing_stays_inside_the_crop)
{
  g_autofree Rgb *rows = draw_on_black ("", add_beyond_crop);

  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gint depth = MIN (MIN (x - 9, 48 - x), MIN (y - 5, 40 - y));

      if (depth < 2 && (brightness (rows, x, y) > 0) != (depth >= 0))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

static void
add_named (GstBuffer *buffer, const gchar *best, const gchar *second, guint64 id)
{
  const GstAnalyticsMtd object = add_object (buffer, "", (GdlRect){0, 40, 8, 8}, 0);
  const GstAnalyticsMtd classes = add_classes (object.meta, best, second);
  GstAnalyticsMtd track;

  gst_analytics_relation_meta_add_tracking_mtd (object.meta, id, 0, &track);
  gdl_relate (&object, &classes);
  gdl_relate (&object, &track);
}

static void
add_tabby (GstBuffer *buffer)
{
  add_named (buffer, "tabby", "tiger", 3);
}

/* The id has the same colour. */
static void
add_other_id (GstBuffer *buffer)
{
  add_named (buffer, "tabby", "lynx", 20);
}

static void
add_other_class (GstBuffer *buffer)
{
  add_named (buffer, "tiger", "tabby", 3);
}

GST_START_TEST (an_object_has_a_line_for_its_id_and_one_for_its_best_class)
{
  const gchar *properties = "show=tracks+classes font=\"\" font-size=10";
  g_autofree Rgb *tabby = draw_on_black (properties, add_tabby);
  g_autofree Rgb *other_id = draw_on_black (properties, add_other_id);
  g_autofree Rgb *other_class = draw_on_black (properties, add_other_class);
  const gsize line = 14 * sizeof (Rgb);

  fail_unless (!brightness (tabby, 0, 11) && brightness (tabby, 0, 12) &&
               brightness (tabby, 0, 39) && !brightness (tabby, 0, 40));
  fail_unless (memcmp (tabby + 12, other_id + 12, line) != 0);
  fail_unless (memcmp (tabby + 26, other_id + 26, line) == 0);
  fail_unless (memcmp (tabby + 12, other_class + 12, line) == 0);
  fail_unless (memcmp (tabby + 26, other_class + 26, line) != 0);
}
GST_END_TEST

static void
assert_same_pixels (GstBuffer *buffer, const Picture *picture, const guint8 *wanted)
{
  g_autoptr (GdlFrame) frame = open_settled (buffer, picture);

  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gsize rows, row_bytes;
    g_autofree guint8 *bytes = NULL;

    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    bytes = g_malloc (rows * frame->strides[plane]);
    test_copy (bytes, frame->planes[plane], (rows - 1) * frame->strides[plane] + row_bytes);
    for (gsize row = 0; row < rows; row++)
      if (memcmp (bytes + row * frame->strides[plane],
                  wanted + picture->info.offset[plane] + row * picture->info.stride[plane],
                  row_bytes) != 0)
        fail ("row %zu of plane %u differs", row, plane);
  }
}

GST_START_TEST (a_shared_frame_is_copied_where_it_is_and_keeps_its_results)
{
  g_auto (Picture) picture = make_picture ("I420", 101, 75, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=face");
  g_autofree guint8 *in_place = draw_everything (&picture, test_device ());
  const gchar *kind = gdl_device_is_cuda (test_device ()) ? "device-copies" : "host-copies";
  guint8 *data;
  g_autoptr (GstBuffer) kept = make_frame (&picture, test_device (), &data);

  gst_buffer_unref (gst_harness_push_and_pull (harness, gst_buffer_ref (kept)));
  fail_unless (get_stat (harness, "copies") == 0, "nothing to draw needs no copy");
  add_everything (kept, 101, 75);
  for (guint round = 1; round <= 2; round++) {
    /* The whole buffer is shared, and then only its memory. */
    g_autoptr (GstBuffer) given = gst_buffer_ref (kept);
    g_autoptr (GstBuffer) drawn = NULL;
    g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();

    if (round == 2)
      given = gdl_buffer_make_writable (given);
    drawn = gst_harness_push_and_pull (harness, g_steal_pointer (&given));
    assert_same_pixels (drawn, &picture, in_place);
    assert_same_pixels (kept, &picture, picture.bytes);
    gdl_annotations_read (annotations, drawn);
    assert_equals_int (annotations->objects->len, 13);
    fail_unless (g_array_index (annotations->objects, GdlObject, 0).mask.pixels);
    fail_unless (get_stat (harness, kind) == round && get_stat (harness, "copies") == round);
  }
}
GST_END_TEST

GST_START_TEST (a_blur_outlasts_skipped_frames_and_then_ends)
{
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=Face");
  g_autoptr (GstMessage) warning = NULL;
  g_autoptr (GError) error = NULL;
  g_autofree guint8 *blurred = NULL;

  for (gint number = 0; number < 4; number++) {
    guint8 *data;
    g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);

    if (number == 0)
      add_object (buffer, "face", (GdlRect){10, 10, 30, 30}, 0);
    if (number % 2 == 1)
      gdl_buffer_mark_skipped (buffer);
    buffer = gst_harness_push_and_pull (harness, buffer);
    if (number == 0)
      blurred = read_frame (buffer, &picture, data);
    assert_same_pixels (buffer, &picture, number < 2 ? blurred : picture.bytes);
  }
  fail_if (memcmp (blurred, picture.bytes, picture.info.size) == 0);
  while (!error || !strstr (error->message, "dlpacktrack")) {
    g_clear_error (&error);
    gst_clear_message (&warning);
    warning = gst_bus_pop_filtered (GST_ELEMENT_BUS (harness->element), GST_MESSAGE_WARNING);
    fail_unless (warning != NULL, "no warning named dlpacktrack");
    gst_message_parse_warning (warning, &error, NULL);
  }
}
GST_END_TEST

GST_START_TEST (a_class_of_a_map_is_blurred_too)
{
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=floor");
  guint8 *data;
  g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);
  g_autofree guint8 *bytes = NULL;

  add_only_map (buffer);
  buffer = gst_harness_push_and_pull (harness, buffer);
  bytes = read_frame (buffer, &picture, data);
  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gsize at = picture.info.offset[0] + (gsize)y * picture.info.stride[0] + x;

      if (x >= 40 && x < 50 && y >= 21 && y < 36
              ? abs (bytes[at] - bytes[at - 1]) > 4
              : (x < 36 || y < 16) && bytes[at] != picture.bytes[at])
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

GST_START_TEST (new_ids_and_scores_need_no_new_words)
{
  g_autoptr (GdlSketch) sketch = gdl_sketch_new ();
  g_autoptr (GdlFont) font = gdl_font_new ("Sans", 13, 200);
  const GdlPage page = {sketch, font};
  guint size = 0;

  for (guint64 track = 0; track < 1000; track++) {
    const GdlCaption caption = {"car", TRUE, 1234567890 + track, (gfloat)track / 1000};

    gdl_sketch_begin (sketch, (GdlRect){0, 0, 640, 360});
    gdl_page_write (&page, (GdlRect){50, 50, 10, 10}, &caption, 1);
    size = size ? size : gdl_font_get_atlas (font)->bytes->len;
  }
  fail_unless (size > 0);
  assert_equals_int (gdl_font_get_atlas (font)->bytes->len, size);
}
GST_END_TEST

/* Each frame has a label of its own, so the atlas grows on the device, and is begun again. */
GST_START_TEST (words_stay_right_while_labels_never_repeat)
{
  g_auto (Picture) picture = make_picture ("GRAY8", 2800, 44, 0);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "font-size=100");

  for (gint number = 0; number < 40; number++) {
    g_autofree gchar *label =
        g_strdup_printf ("%d is one of many labels, all of them long", number);
    g_autoptr (GstHarness) fresh =
        number % 13 == 0 ? make_harness (test_device (), &picture, "font-size=100") : NULL;
    g_autofree guint8 *found = NULL;

    for (gint pass = 0; pass < (fresh ? 2 : 1); pass++) {
      guint8 *data;
      g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);

      add_object (buffer, label, (GdlRect){0, 0, 8, 8}, 0);
      buffer = gst_harness_push_and_pull (pass ? fresh : harness, buffer);
      if (pass)
        assert_same_pixels (buffer, &picture, found);
      else
        found = read_frame (buffer, &picture, data);
    }
  }
}
GST_END_TEST

GST_START_TEST (the_allocation_query_gets_a_minimum_and_no_pool)
{
  g_auto (Picture) picture = make_picture ("NV12", 64, 48, 0);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "");
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (harness->srcpad);
  g_autoptr (GstQuery) query = gst_query_new_allocation (caps, TRUE);
  GstBufferPool *pool;
  guint size, least;

  gst_harness_add_propose_allocation_meta (harness, GST_VIDEO_META_API_TYPE, NULL);
  fail_unless (gst_pad_peer_query (harness->srcpad, query));
  gst_query_parse_nth_allocation_pool (query, 0, &pool, &size, &least, NULL);
  fail_unless (!pool && size == 64 * 48 * 3 / 2 && least == 2);
  fail_unless (gst_query_find_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL));
}
GST_END_TEST

/* A late producer must not paint over us, and a reader must not get ahead of a late painter. */
GST_START_TEST (painting_follows_the_producer_and_readers_follow_the_painting)
{
  GdlDevice *device = test_device ();
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, 9);
  g_autoptr (GdlSketch) sketch = gdl_sketch_new ();
  g_autoptr (GdlPainter) painter = NULL;
  GdlStream producer, own;

  fail_unless (gdl_stream_new (device, &producer, NULL) && gdl_stream_new (device, &own, NULL));
  painter = gdl_painter_new (device, own);
  gdl_sketch_begin (sketch, (GdlRect){0, 0, 64, 48});
  gdl_sketch_fill (sketch, (GdlRect){0, 0, 1, 1}, (GdlInk){{200}, 1});
  /* The first round loads and allocates, which synchronises. */
  for (gint round = 0; round < 3; round++) {
    guint8 *data;
    g_autoptr (GstBuffer) buffer = make_frame (&picture, device, &data);
    g_autoptr (GdlEvent) produced = NULL;
    g_autofree guint8 *bytes = NULL;

    test_delay (round == 1 ? producer : own, 50);
    gdl_stream_zero (device, producer, data, picture.info.size, NULL);
    gdl_event_record (device, producer, &produced, NULL);
    gdl_cuda_frame_mark_written (buffer, device, produced);
    fail_unless (gdl_painter_paint (
        painter, gdl_frame_open (buffer, &picture.info, device, GST_MAP_READWRITE, NULL, NULL),
        sketch, NULL, NULL));
    fail_unless (gdl_buffer_is_private (buffer), "the next element would copy the frame");
    bytes = read_frame (buffer, &picture, data);
    fail_unless (bytes[picture.info.offset[0]] == 200 && bytes[picture.info.offset[0] + 1] == 0);
    /* For the staged list to return to its pool, so that the next round allocates nothing. */
    g_usleep (10 * G_TIME_SPAN_MILLISECOND);
  }
  g_clear_pointer (&painter, gdl_painter_free);
  gdl_stream_free (device, producer);
  gdl_stream_free (device, own);
}
GST_END_TEST

static Suite *
make_suite (void)
{
  Suite *suite = suite_create ("draw");
  TCase *tests = tcase_create ("all");

  suite_add_tcase (suite, tests);
  tcase_add_test (tests, every_format_is_drawn_in_place_as_in_c_and_no_padding_is_touched);
  tcase_add_test (tests, a_class_map_tints_its_cells_but_not_the_background);
  tcase_add_test (tests, a_mask_ends_where_its_bilinear_enlargement_is_a_half);
  tcase_add_test (tests, sure_keypoints_are_dots_with_a_limb_between_them);
  tcase_add_test (tests, a_rotated_box_turns_about_its_centre);
  tcase_add_test (tests, drawing_stays_inside_the_crop);
  tcase_add_test (tests, an_object_has_a_line_for_its_id_and_one_for_its_best_class);
  tcase_add_test (tests, a_shared_frame_is_copied_where_it_is_and_keeps_its_results);
  tcase_add_test (tests, a_blur_outlasts_skipped_frames_and_then_ends);
  tcase_add_test (tests, a_class_of_a_map_is_blurred_too);
  tcase_add_test (tests, new_ids_and_scores_need_no_new_words);
  tcase_add_test (tests, words_stay_right_while_labels_never_repeat);
  tcase_add_test (tests, the_allocation_query_gets_a_minimum_and_no_pool);
  if (gdl_device_is_cuda (test_device ()))
    tcase_add_test (tests, painting_follows_the_producer_and_readers_follow_the_painting);
  return suite;
}

int
main (int argc, char **argv)
{
  return test_main (argc, argv, make_suite);
}
