/* The device's preprocessing against the C path, on seeded random frames.
 *
 * The C path gets each picture alone, with fresh working memory and without AVX2. The device gets
 * whole batches, and frames whose row padding differs, so a stale cache or a stray read shows too.
 * tests/python/test_pixels.py compares both with independent references.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "preprocess/host.h"

#include <math.h>

#define GUARD_BYTES 64
#define GUARD_VALUE 0xa5

/* In levels of 0 to 255, before rounding to the tensor's type. */
#define TOLERANCE 0.01

/* The SDR curve is infinitely steep at black, so where a colour lies on the edge of BT.709 the last
 * bit of a float shows. That may happen to this share of a batch's values. */
#define HDR_TOLERANCE 0.05
#define HDR_EDGE_TOLERANCE 3
#define HDR_EDGE_SHARE 0.005

typedef struct {
  GstVideoFormat format;
  gint width, height;
  gboolean aligned; /* as a decoder's surface is; otherwise pointers and strides are arbitrary */
  GdlRect region;
  GstVideoOrientationMethod orientation;
  GstVideoColorMatrix matrix;
  gboolean full_range;
  GstVideoTransferFunction transfer;
  GstVideoColorPrimaries primaries;
  GdlField field;
  GdlPreprocessConfig config;
} Case;

/* A case's frame and tensor on one device. Each plane ends where its allocation does. */
typedef struct {
  GdlFrame frame;
  guint8 *allocations[GST_VIDEO_MAX_PLANES];
  guint8 *guarded;
  gsize n_values, guarded_size;
} Copy;

static GRand *dice;
static GstCaps *all_formats;

static gint
roll (gint lowest, gint highest)
{
  return g_rand_int_range (dice, lowest, highest + 1);
}

static GstVideoFormat
random_format (void)
{
  const GValue *list = gst_structure_get_value (gst_caps_get_structure (all_formats, 0), "format");
  const gint index = roll (0, (gint)gst_value_list_get_size (list) - 1);

  return gst_video_format_from_string (g_value_get_string (gst_value_list_get_value (list, index)));
}

static GdlPreprocessConfig
random_config (void)
{
  const DLDataType dtypes[] = {GDL_FLOAT32, GDL_FLOAT32, GDL_FLOAT16, GDL_BFLOAT16, GDL_UINT8};
  GdlPreprocessConfig config = {.scale = 1};

  config.framing.fit = roll (GDL_FIT_STRETCH, GDL_FIT_SHORTEST_EDGE);
  config.framing.width = roll (1, 70);
  config.framing.height = roll (1, 20);
  config.framing.crop_fraction = roll (5, 10) / 10.0;
  config.interpolation = roll (GDL_INTERPOLATION_BILINEAR, GDL_INTERPOLATION_BICUBIC);
  config.channels = roll (GDL_CHANNELS_RGB, GDL_CHANNELS_GRAY);
  config.layout = roll (GDL_LAYOUT_NCHW, GDL_LAYOUT_NHWC);
  config.dtype = dtypes[roll (0, G_N_ELEMENTS (dtypes) - 1)];
  config.pad_value = roll (0, 255);
  for (gint channel = 0; channel < 3; channel++) {
    config.mean[channel] = roll (-40, 40);
    config.std[channel] = roll (10, 20) / 10.0;
  }
  return config;
}

static Case
random_case (void)
{
  const GstVideoFormat read_wide[] = {GST_VIDEO_FORMAT_NV12, GST_VIDEO_FORMAT_I420,
                                      GST_VIDEO_FORMAT_P010_10LE};
  Case c = {.config = random_config ()};

  c.format = roll (0, 1) ? random_format () : read_wide[roll (0, G_N_ELEMENTS (read_wide) - 1)];
  c.width = c.region.width = roll (1, 130);
  c.height = c.region.height = roll (1, 70);
  if (roll (0, 1)) {
    c.region.x = roll (0, c.width - 1);
    c.region.y = roll (0, c.height - 1);
    c.region.width = roll (1, c.width - c.region.x);
    c.region.height = roll (1, c.height - c.region.y);
  }
  c.aligned = roll (0, 2) > 0;
  c.orientation = roll (GST_VIDEO_ORIENTATION_IDENTITY, GST_VIDEO_ORIENTATION_UR_LL);
  c.matrix = roll (GST_VIDEO_COLOR_MATRIX_FCC, GST_VIDEO_COLOR_MATRIX_BT2020);
  c.full_range = roll (0, 1);
  c.field = roll (0, 1) ? GDL_FIELD_BOTH : roll (GDL_FIELD_TOP, GDL_FIELD_BOTTOM);
  return c;
}

static void
make_hdr (Case *c, gboolean pq)
{
  c->transfer = pq ? GST_VIDEO_TRANSFER_SMPTE2084 : GST_VIDEO_TRANSFER_ARIB_STD_B67;
  c->primaries = GST_VIDEO_COLOR_PRIMARIES_BT2020;
}

static Case
plain_case (gint width, gint height, gint tensor_width, gint tensor_height,
            GdlInterpolation interpolation)
{
  return (Case){
      .format = GST_VIDEO_FORMAT_NV12,
      .width = width,
      .height = height,
      .aligned = TRUE,
      .region = {0, 0, width, height},
      .matrix = GST_VIDEO_COLOR_MATRIX_BT709,
      .config = {.framing = {GDL_FIT_STRETCH, tensor_width, tensor_height},
                 .interpolation = interpolation,
                 .dtype = GDL_FLOAT32,
                 .scale = 1,
                 .std = {1, 1, 1}},
  };
}

static guint8 *
put_on_device (GdlDevice *device, const guint8 *bytes, gsize size)
{
  g_autoptr (GError) error = NULL;
  guint8 *data = gdl_device_alloc (device, GDL_SPACE_DEVICE, size, &error);

  assert_no_error (error);
  if (gdl_device_is_cuda (device))
    test_copy (data, bytes, size);
  else
    memcpy (data, bytes, size);
  return data;
}

static gint
row_bytes (const GstVideoFormatInfo *format, guint plane, gint width)
{
  gint bytes = 0;

  for (guint i = 0; i < format->n_components; i++) {
    const gint samples = GST_VIDEO_FORMAT_INFO_SCALE_WIDTH (format, i, width);

    if (format->plane[i] == plane)
      bytes = MAX (bytes, samples * format->pixel_stride[i]);
  }
  return bytes;
}

/* The pixels depend on @seed alone; the layout and the padding are new each time. */
static void
make_plane (Copy *copy, const Case *c, guint plane, guint32 seed)
{
  const GstVideoFormatInfo *format = copy->frame.format;
  const gint used = row_bytes (format, plane, c->width);
  const gsize stride = c->aligned ? GST_ROUND_UP_8 (used) + 8 * roll (0, 2) : used + roll (0, 9);
  const gsize start = c->aligned ? 0 : roll (0, 7);
  g_autoptr (GRand) pixels = g_rand_new_with_seed (seed + plane);
  g_autofree guint8 *bytes = NULL;
  gint components[GST_VIDEO_MAX_COMPONENTS];
  gsize rows, size;

  gst_video_format_info_component (format, plane, components);
  rows = GST_VIDEO_FORMAT_INFO_SCALE_HEIGHT (format, components[0], c->height);
  size = start + (rows - 1) * stride + used;
  bytes = memset (g_malloc (size), roll (0, 255), size);
  for (gsize y = 0; y < rows; y++)
    for (gint x = 0; x < used; x++)
      bytes[start + y * stride + x] = g_rand_int (pixels);

  copy->allocations[plane] = put_on_device (copy->frame.device, bytes, size);
  copy->frame.planes[plane] = copy->allocations[plane] + start;
  copy->frame.strides[plane] = (gint)stride;
}

static GdlPreprocessItem
copy_init (Copy *copy, GdlDevice *device, const Case *c, guint32 seed)
{
  const GdlVideo video = {.orientation = c->orientation};
  const gsize element_size = gdl_dtype_size (c->config.dtype);
  GdlPreprocessItem item = {&copy->frame,
                            c->matrix,
                            c->full_range,
                            .config = &c->config,
                            .transfer = c->transfer,
                            .primaries = c->primaries,
                            .field = c->field};
  g_autoptr (GError) error = NULL;
  g_autofree guint8 *guards = NULL;
  GdlTensorInfo info;

  *copy = (Copy){.frame = {device, gst_video_format_get_info (c->format), c->width, c->height}};
  for (guint plane = 0; plane < copy->frame.format->n_planes; plane++)
    make_plane (copy, c, plane, seed);

  gdl_geometry_init (&item.geometry, &video, c->region, &c->config.framing, &error);
  assert_no_error (error);
  info = gdl_preprocess_config_describe (&c->config, &item.geometry);
  copy->n_values = gdl_shape_count (info.ndim, info.shape);
  /* One element more in front, so that the tensor is aligned no further than it must be. */
  copy->guarded_size = (copy->n_values + 1) * element_size + 2 * GUARD_BYTES;
  guards = memset (g_malloc (copy->guarded_size), GUARD_VALUE, copy->guarded_size);
  copy->guarded = put_on_device (device, guards, copy->guarded_size);
  item.output = copy->guarded + GUARD_BYTES + element_size;
  return item;
}

static void
copy_clear (Copy *copy)
{
  for (guint plane = 0; plane < copy->frame.format->n_planes; plane++)
    gdl_device_free (copy->frame.device, GDL_SPACE_DEVICE, copy->allocations[plane]);
  gdl_device_free (copy->frame.device, GDL_SPACE_DEVICE, copy->guarded);
}

static void
run_items (GdlDevice *device, const GdlPreprocessItem *items, guint n_items)
{
  g_autoptr (GdlPreprocessor) preprocessor = gdl_preprocessor_new (device);
  g_autoptr (GError) error = NULL;
  GdlStream stream = NULL;

  if (gdl_stream_new (device, &stream, &error) &&
      gdl_preprocessor_run (preprocessor, stream, items, n_items, &error))
    gdl_stream_synchronize (device, stream, &error);
  assert_no_error (error);
  gdl_stream_free (device, stream);
}

static void
run_reference (const GdlPreprocessItem *item)
{
  GdlHostPath *path = gdl_host_path_new ();

  gdl_host_path_run_plain (path, item);
  gdl_host_path_free (path);
}

/* The value at @index, and in @step the distance to the type's next value. */
static gdouble
decode (DLDataType dtype, gconstpointer tensor, gsize index, gdouble *step)
{
  const gint fraction_bits = dtype.code == kDLBfloat ? 7 : 10;
  const gint bias = dtype.code == kDLBfloat ? 127 : 15;
  gint bits, exponent;

  *step = dtype.bits == 8;
  if (dtype.bits != 16)
    return dtype.bits == 8 ? ((const guint8 *)tensor)[index] : ((const gfloat *)tensor)[index];
  bits = ((const guint16 *)tensor)[index];
  exponent = (bits & 0x7fff) >> fraction_bits;
  *step = ldexp (1, MAX (exponent, 1) - bias - fraction_bits);
  return (bits & 0x8000 ? -*step : *step) *
         ((bits & ((1 << fraction_bits) - 1)) + (exponent ? 1 << fraction_bits : 0));
}

/* Returns the number of values that needed HDR_EDGE_TOLERANCE. */
static gsize
compare (const Case *c, guint number, const Copy *copy, gconstpointer wanted)
{
  const gsize start = GUARD_BYTES + gdl_dtype_size (c->config.dtype);
  g_autofree guint8 *found = g_malloc (copy->guarded_size);
  const gdouble tolerance = gdl_transfer_is_hdr (c->transfer) ? HDR_EDGE_TOLERANCE : TOLERANCE;
  gsize n_edges = 0;

  test_copy (found, copy->guarded, copy->guarded_size);
  for (gsize i = 0; i < GUARD_BYTES; i++)
    if (found[start - 1 - i] != GUARD_VALUE || found[copy->guarded_size - 1 - i] != GUARD_VALUE)
      fail ("case %u wrote outside its tensor", number);

  for (gsize i = 0; i < copy->n_values; i++) {
    gdouble step;
    const gdouble ours = decode (c->config.dtype, found + start, i, &step);
    const gdouble theirs = decode (c->config.dtype, wanted, i, &step);

    if (!(fabs (ours - theirs) <= tolerance + step))
      fail ("case %u (%s %dx%d, interpolation %d, orientation %d): value %zu is %g, not %g", number,
            gst_video_format_to_string (c->format), c->width, c->height, c->config.interpolation,
            c->orientation, i, ours, theirs);
    n_edges += fabs (ours - theirs) > HDR_TOLERANCE + step;
  }
  return n_edges;
}

static void
check_batch (const Case *cases, guint n_cases)
{
  g_autofree GdlPreprocessItem *items = g_new (GdlPreprocessItem, n_cases);
  g_autofree Copy *copies = g_new (Copy, n_cases);
  gsize n_values = 0, n_edges = 0;

  for (guint i = 0; i < n_cases; i++)
    items[i] = copy_init (&copies[i], test_device (), &cases[i], i);
  run_items (test_device (), items, n_cases);

  for (guint i = 0; i < n_cases; i++) {
    Copy reference;
    const GdlPreprocessItem item = copy_init (&reference, gdl_device_get_host (), &cases[i], i);

    run_reference (&item);
    n_edges += compare (&cases[i], i, &copies[i], item.output);
    n_values += copies[i].n_values;
    copy_clear (&reference);
    copy_clear (&copies[i]);
  }
  fail_if (n_edges > HDR_EDGE_SHARE * n_values, "%zu of %zu values differ", n_edges, n_values);
}

GST_START_TEST (test_mixed_batch)
{
  Case cases[400];

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++)
    cases[i] = random_case ();
  check_batch (cases, G_N_ELEMENTS (cases));
}
GST_END_TEST

/* What the AVX2 form serves, at ratios on both sides of the reach of its loads. */
GST_START_TEST (test_few_taps_upright)
{
  const GstVideoOrientationMethod upright[] = {
      GST_VIDEO_ORIENTATION_IDENTITY, GST_VIDEO_ORIENTATION_180, GST_VIDEO_ORIENTATION_HORIZ,
      GST_VIDEO_ORIENTATION_VERT};
  Case cases[600];

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    cases[i] = random_case ();
    cases[i].orientation = upright[roll (0, G_N_ELEMENTS (upright) - 1)];
    cases[i].config.interpolation = roll (GDL_INTERPOLATION_BILINEAR, GDL_INTERPOLATION_NEAREST);
  }
  check_batch (cases, G_N_ELEMENTS (cases));
}
GST_END_TEST

GST_START_TEST (test_hdr_among_sdr)
{
  Case cases[300];

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    cases[i] = random_case ();
    if (roll (0, 3))
      make_hdr (&cases[i], roll (0, 1));
    if (!roll (0, 3))
      cases[i].primaries = GST_VIDEO_COLOR_PRIMARIES_SMPTEEG432;
  }
  check_batch (cases, G_N_ELEMENTS (cases));
}
GST_END_TEST

/* What a decoder gives, over several tiles, upright and on its side. */
GST_START_TEST (test_hdr_surfaces)
{
  Case cases[8];

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    cases[i] = plain_case (1282, 70, 150, 33, __i__);
    cases[i].format = GST_VIDEO_FORMAT_P010_10LE;
    cases[i].matrix = GST_VIDEO_COLOR_MATRIX_BT2020;
    cases[i].orientation = i & 1 ? GST_VIDEO_ORIENTATION_90R : GST_VIDEO_ORIENTATION_IDENTITY;
    cases[i].field = i & 2 ? GDL_FIELD_BOTTOM : GDL_FIELD_BOTH;
    make_hdr (&cases[i], i < 4);
  }
  check_batch (cases, G_N_ELEMENTS (cases));
}
GST_END_TEST

GST_START_TEST (test_more_items_than_one_launch_takes)
{
  Case cases[70];

  for (gint i = 0; i < (gint)G_N_ELEMENTS (cases); i++)
    cases[i] = plain_case (20 + i, 18, 9, 7, __i__);
  check_batch (cases, G_N_ELEMENTS (cases));
}
GST_END_TEST

/* Several tiles, windows wider than a strip or taller than a band, and extreme enlargement. */
GST_START_TEST (test_ratios)
{
  const gint sizes[][4] = {{1918, 40, 224, 9}, {7680, 6, 32, 3}, {7680, 4, 2, 2},   {6, 4320, 3, 2},
                           {2, 2, 300, 21},    {1, 1, 5, 5},     {261, 19, 261, 19}};
  Case cases[3 * G_N_ELEMENTS (sizes)];

  for (gsize i = 0; i < G_N_ELEMENTS (sizes); i++) {
    const gint *size = sizes[i];

    cases[3 * i] = cases[3 * i + 1] = plain_case (size[0], size[1], size[2], size[3], __i__);
    cases[3 * i + 1].orientation = GST_VIDEO_ORIENTATION_180;
    cases[3 * i + 2] = plain_case (size[0], size[1], size[3], size[2], __i__);
    cases[3 * i + 2].orientation = GST_VIDEO_ORIENTATION_90R;
  }
  check_batch (cases, G_N_ELEMENTS (cases));
}
GST_END_TEST

/* The frame is filled late, on another stream. */
GST_START_TEST (test_waits_for_the_frame)
{
  const Case c = plain_case (64, 16, 16, 8, GDL_INTERPOLATION_BILINEAR);
  GdlDevice *device = test_device ();
  g_autoptr (GError) error = NULL;
  Copy copy, reference;
  const GdlPreprocessItem item = copy_init (&copy, device, &c, 0);
  const GdlPreprocessItem wanted = copy_init (&reference, gdl_device_get_host (), &c, 0);
  GdlStream producer;

  memset (reference.frame.planes[0], 0, reference.frame.strides[0] * 8);
  run_reference (&wanted);
  /* Loading the kernel for the first time could wait for the producer by accident. */
  run_items (device, &item, 1);

  fail_unless (gdl_stream_new (device, &producer, NULL));
  test_delay (producer, 50);
  if (gdl_stream_zero (device, producer, copy.frame.planes[0], copy.frame.strides[0] * 8, &error))
    gdl_event_record (device, producer, &copy.frame.ready, &error);
  assert_no_error (error);
  run_items (device, &item, 1);
  compare (&c, 0, &copy, wanted.output);

  gdl_event_unref (copy.frame.ready);
  gdl_stream_free (device, producer);
  copy_clear (&reference);
  copy_clear (&copy);
}
GST_END_TEST

static void
set_up (void)
{
  dice = g_rand_new_with_seed (1);
  all_formats = gst_caps_from_string ("video/x-raw, format=" GDL_VIDEO_FORMATS);
}

static void
tear_down (void)
{
  g_clear_pointer (&dice, g_rand_free);
  gst_clear_caps (&all_formats);
}

static void
add_tests (Suite *suite, TCase *tests)
{
  const gint n_interpolations = GDL_INTERPOLATION_BICUBIC + 1;

  tcase_add_checked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, test_mixed_batch);
  tcase_add_test (tests, test_few_taps_upright);
  tcase_add_test (tests, test_hdr_among_sdr);
  tcase_add_loop_test (tests, test_hdr_surfaces, 0, n_interpolations);
  tcase_add_loop_test (tests, test_more_items_than_one_launch_takes, 0, n_interpolations);
  tcase_add_loop_test (tests, test_ratios, 0, n_interpolations);
  if (gdl_device_is_cuda (test_device ()))
    tcase_add_test (tests, test_waits_for_the_frame);
}

TEST_MAIN (TEST_BOTH, add_tests)
