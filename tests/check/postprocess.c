/* The heads: known answers, a plain reference on random data, and the kernels against the C path.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/results.h"
#include "support.h"

#include <gst/analytics/analytics.h>

/* A model's output, with float32 values that are stored as @dtype, and how to decode it. */
typedef struct {
  const gfloat *values;
  DLDataType dtype;
  gint64 shape[4]; /* ends at the first 0 */
  guint model_rows, n_rows;
  gint width, height;
  GdlHeadOptions options;
  gboolean varied; /* each row has options of its own: see options_of_row() */
} Case;

#define YOLO ((GdlHeadOptions){.head = GDL_HEAD_YOLO, .threshold = 0.25F, .iou = 0.45F})
#define YOLOX ((GdlHeadOptions){.head = GDL_HEAD_YOLOX, .threshold = 0.25F, .iou = 0.45F})
#define CLASSIFY ((GdlHeadOptions){.head = GDL_HEAD_CLASSIFY, .top_k = 3})

static DLDataType
nth_dtype (gint index)
{
  return (DLDataType[]){GDL_FLOAT32, GDL_FLOAT16, GDL_BFLOAT16}[index % 3];
}

static GdlHeadOptions
options_of_row (const Case *test, guint row)
{
  GdlHeadOptions options = test->options;

  if (test->varied) {
    options.threshold = 0.125F * (gfloat)(1 + row % 5);
    options.iou = 0.25F * (gfloat)(1 + row % 3);
    options.top_k = (guint[]){1, 5, GDL_MAX_TOP_K}[row % 3];
  }
  return options;
}

/* The tests' values have at most eight significant bits, so every type holds them exactly. */
static guint16
to_16_bits (gfloat value, DLDataType dtype)
{
  const guint sign = signbit (value) ? 0x8000 : 0;
  guint32 bits;
  gint exponent;
  const gfloat fraction = frexpf (fabsf (value), &exponent);

  memcpy (&bits, &value, sizeof bits);
  if (dtype.code == kDLBfloat)
    return bits >> 16;
  if (!isfinite (value))
    return sign | (isnan (value) ? 0x7e00 : 0x7c00);
  if (fabsf (value) < 0x1p-14F)
    return sign | (guint)(fabsf (value) * 0x1p24F);
  return sign | (guint)(exponent + 14) << 10 | (guint)(fraction * 2048 - 1024);
}

static GstMemory *
upload (GdlDevice *device, const Case *test)
{
  DLTensor tensor = {.device = gdl_device_to_dl (device), .shape = (gint64 *)test->shape};
  g_autoptr (GError) error = NULL;
  GstMemory *memory;

  tensor.dtype = test->dtype.bits ? test->dtype : GDL_FLOAT32;
  while (tensor.ndim < 4 && test->shape[tensor.ndim] != 0)
    tensor.ndim++;

  const gsize count = gdl_shape_count (tensor.ndim, tensor.shape);
  const gsize size = count * gdl_dtype_size (tensor.dtype);
  g_autofree guint16 *narrow = g_new (guint16, count);
  gconstpointer bytes = tensor.dtype.bits == 16 ? (gconstpointer)narrow : test->values;

  for (gsize i = 0; tensor.dtype.bits == 16 && i < count; i++)
    narrow[i] = to_16_bits (test->values[i], tensor.dtype);
  tensor.data = gdl_device_alloc (device, GDL_SPACE_DEVICE, size, &error);
  assert_no_error (error);
  if (gdl_device_is_cuda (device))
    test_copy (tensor.data, bytes, size);
  else
    memcpy (tensor.data, bytes, size);
  memory = gst_dlpack_memory_new_wrapped (&tensor, 0, NULL, NULL, NULL, &error);
  assert_no_error (error);
  return memory;
}

/* The results of each row, or NULL. One decoder runs the first row and then the whole batch. */
static GPtrArray *
decode_on (GdlDevice *device, const Case *test, GError **error)
{
  const guint model_rows = test->model_rows ? test->model_rows : 1;
  const guint n_rows = test->n_rows ? test->n_rows : model_rows;
  const GdlNamedTensor output = {"scores", upload (device, test)};
  gpointer data = gst_dlpack_memory_get_tensor (output.memory)->data;
  g_autoptr (GPtrArray) rows = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_results_free);
  g_autoptr (GdlPostprocessor) decoder = gdl_postprocessor_new (device);
  g_autofree GdlHeadOptions *options = g_new (GdlHeadOptions, n_rows);
  g_autofree const GdlHeadOptions **pointers = g_new (const GdlHeadOptions *, n_rows);
  GdlHeadBatch batch = {&output, 1, model_rows, 1, pointers, test->width, test->height};
  GdlStream stream = NULL;
  gboolean done = gdl_stream_new (device, &stream, error);

  for (guint i = 0; i < n_rows; i++) {
    options[i] = options_of_row (test, i);
    pointers[i] = &options[i];
  }
  for (guint pass = 0; done && pass < 2; pass++, batch.n_rows = n_rows)
    done = gdl_postprocessor_launch (decoder, stream, &batch, error) &&
           gdl_stream_synchronize (device, stream, error);
  for (guint i = 0; done && i < n_rows; i++) {
    g_ptr_array_add (rows, gdl_postprocessor_collect (decoder, i, error));
    done = rows->pdata[i] != NULL;
  }
  gdl_stream_free (device, stream);
  gst_memory_unref (output.memory);
  gdl_device_free (device, GDL_SPACE_DEVICE, data);
  return done ? g_steal_pointer (&rows) : NULL;
}

static void
assert_findings (const GdlResults *results, const GdlPrediction *expected, guint count,
                 gdouble tolerance)
{
  assert_equals_int (results->count, count);
  for (guint i = 0; i < count; i++) {
    const GdlPrediction a = results->predictions[i], b = expected[i];
    const gdouble box_error = fabsf (a.left - b.left) + fabsf (a.top - b.top) +
                              fabsf (a.right - b.right) + fabsf (a.bottom - b.bottom);

    if (a.class_index != b.class_index || !(fabsf (a.score - b.score) <= tolerance) ||
        !(box_error <= tolerance * 100))
      fail ("result %u is class %d at %.9g (%g,%g,%g,%g), not class %d at %.9g (%g,%g,%g,%g)", i,
            a.class_index, a.score, a.left, a.top, a.right, a.bottom, b.class_index, b.score,
            b.left, b.top, b.right, b.bottom);
  }
}

/* Decodes on the test's device. A GPU must give the C path's boxes exactly; softmax, whose sum
 * has another order there, within 1e-6. */
static GPtrArray *
decode (const Case *test)
{
  g_autoptr (GError) error = NULL;
  g_autoptr (GPtrArray) on_host = NULL;
  GPtrArray *rows = decode_on (test_device (), test, &error);

  assert_no_error (error);
  if (!gdl_device_is_cuda (test_device ()))
    return rows;
  on_host = decode_on (gdl_device_get_host (), test, &error);
  assert_no_error (error);
  for (guint i = 0; i < rows->len; i++) {
    const GdlResults *found = rows->pdata[i], *expected = on_host->pdata[i];

    assert_findings (found, expected->predictions, expected->count, found->are_boxes ? 0 : 1e-6);
    assert_equals_int (found->warning, expected->warning);
  }
  return rows;
}

/* @warning is a part of the warning that is expected, or NULL. */
static void
assert_decodes (const Case *test, const GdlPrediction *expected, guint count, const gchar *warning)
{
  g_autoptr (GPtrArray) rows = decode (test);
  const gchar *given = gdl_results_get_warning (rows->pdata[0]);

  assert_findings (rows->pdata[0], expected, count, 1e-6);
  fail_unless (warning ? given && strstr (given, warning) : !given, "the warning is '%s'", given);
}

static void
assert_refused (const Case *test, const gchar *words)
{
  g_autoptr (GError) error = NULL;

  fail_unless (decode_on (test_device (), test, &error) == NULL);
  assert_error_mentions (error, words);
}

/* From @low to @high in steps of 1/16, so that ties are common; now and then not finite. */
static gfloat
draw (GRand *random, gint low, gint high)
{
  if (g_rand_int_range (random, 0, 100) == 0)
    return (gfloat[]){NAN, INFINITY, -INFINITY}[g_rand_int_range (random, 0, 3)];
  return (gfloat)g_rand_int_range (random, low * 16, high * 16 + 1) / 16;
}

GST_START_TEST (classes_have_known_answers)
{
  Case test = {(gfloat[]){1, 3, NAN, 2, 3, -INFINITY}, nth_dtype (__i__), {1, 6, 1, 1}};

  test.options = CLASSIFY;
  assert_decodes (&test, (GdlPrediction[]){{0.3994863F, 1}, {0.3994863F, 4}, {0.1469628F, 3}}, 3,
                  NULL);
  test.options.activation = GDL_ACTIVATION_SIGMOID;
  assert_decodes (&test, (GdlPrediction[]){{0.9525741F, 1}, {0.9525741F, 4}, {0.8807971F, 3}}, 3,
                  NULL);
  test.options.activation = GDL_ACTIVATION_NONE;
  test.options.top_k = 100;
  assert_decodes (&test, (GdlPrediction[]){{3, 1}, {3, 4}, {2, 3}, {1, 0}}, 4, NULL);

  /* Probabilities, without a batch dimension; the last is subnormal in float16. */
  test = (Case){(gfloat[]){0.25F, 0.75F, 0x1p-16F}, test.dtype, {3}, .options = CLASSIFY};
  assert_decodes (&test, (GdlPrediction[]){{0.75F, 1}, {0.25F, 0}, {0x1p-16F, 2}}, 3, NULL);
  test.values = (gfloat[]){0.5F, 0.5F, 0.5F};
  assert_decodes (&test, (GdlPrediction[]){{1 / 3.F, 0}, {1 / 3.F, 1}, {1 / 3.F, 2}}, 3,
                  "activation=none");
  test.values = (gfloat[]){-1024, 1024, 0};
  assert_decodes (&test, (GdlPrediction[]){{1, 1}, {0, 2}, {0, 0}}, 3, NULL);
  test.values = (gfloat[]){NAN, INFINITY, NAN};
  assert_decodes (&test, NULL, 0, NULL);
}
GST_END_TEST

GST_START_TEST (random_classes_match_float64)
{
  /* The last batch needs two launches. */
  const guint n_rows = __i__ < 3 ? 4 : GDL_ROWS_PER_LAUNCH + 2, n_classes = __i__ < 3 ? 1001 : 3;
  g_autoptr (GRand) random = g_rand_new_with_seed (__i__);
  g_autofree gfloat *values = g_new (gfloat, (n_rows + 1) * n_classes);
  Case test = {values, nth_dtype (__i__), {n_rows + 1, n_classes}, n_rows + 1, n_rows};
  g_autoptr (GPtrArray) rows = NULL;

  for (guint i = 0; i < (n_rows + 1) * n_classes; i++)
    values[i] = draw (random, -8, 8);
  test.options = (GdlHeadOptions){GDL_HEAD_CLASSIFY, n_classes, GDL_ACTIVATION_SOFTMAX};
  test.varied = TRUE;
  rows = decode (&test);
  for (guint row = 0; row < n_rows; row++) {
    const gfloat *logits = values + row * n_classes;
    GdlPrediction expected[GDL_MAX_TOP_K];
    gdouble sum = 0;
    guint count = 0;

    for (guint i = 0; i < n_classes; i++)
      sum += isfinite (logits[i]) ? exp (logits[i]) : 0;
    for (gint level = 8 * 16; level >= -8 * 16; level--)
      for (guint i = 0; i < n_classes && count < options_of_row (&test, row).top_k; i++)
        if (logits[i] * 16 == (gfloat)level)
          expected[count++] = (GdlPrediction){(gfloat)(exp (logits[i]) / sum), (gint)i};
    assert_findings (rows->pdata[row], expected, count, 1e-6);
  }
}
GST_END_TEST

static gdouble
overlap (GdlPrediction a, GdlPrediction b)
{
  const gdouble common = fmax (0, fmin (a.right, b.right) - fmax (a.left, b.left)) *
                         fmax (0, fmin (a.bottom, b.bottom) - fmax (a.top, b.top));

  return common / ((a.right - a.left) * (a.bottom - a.top) +
                   (b.right - b.left) * (b.bottom - b.top) - common);
}

/* Textbook suppression of YOLOv8's [4+classes,anchors], for scores in steps of 1/16. */
static GArray *
reference_boxes (const gfloat *values, guint n_classes, guint n_anchors, GdlHeadOptions options)
{
  GArray *kept = g_array_new (FALSE, FALSE, sizeof (GdlPrediction));

  for (gint level = 16; level >= options.threshold * 16; level--) {
    for (const gfloat *at = values; at < values + n_anchors; at++) {
      const gfloat x = at[0], y = at[n_anchors], w = at[2 * n_anchors], h = at[3 * n_anchors];
      GdlPrediction box = {0, 0, x - w / 2, y - h / 2, x + w / 2, y + h / 2};
      gboolean keep = isfinite (x + y + w + h) && w > 0 && h > 0;

      for (guint i = 0; i < n_classes; i++) {
        if (isfinite (at[(4 + i) * n_anchors]) && at[(4 + i) * n_anchors] > box.score) {
          box.score = at[(4 + i) * n_anchors];
          box.class_index = (gint)i;
        }
      }
      keep = keep && box.score * 16 == (gfloat)level;
      for (guint i = 0; keep && i < kept->len; i++)
        keep = g_array_index (kept, GdlPrediction, i).class_index != box.class_index ||
               overlap (g_array_index (kept, GdlPrediction, i), box) <= options.iou;
      if (keep)
        g_array_append_val (kept, box);
    }
  }
  return kept;
}

GST_START_TEST (crowded_boxes_match_the_reference)
{
  /* The last batch needs two launches. Every batch ends with a row of padding. */
  const guint n_rows = __i__ < 3 ? 3 : GDL_ROWS_PER_LAUNCH + 2;
  const guint n_anchors = __i__ < 3 ? 1029 : 9, n_classes = 3, size = (4 + n_classes) * n_anchors;
  g_autoptr (GRand) random = g_rand_new_with_seed (__i__);
  g_autofree gfloat *values = g_new (gfloat, (n_rows + 1) * size);
  Case test = {values, nth_dtype (__i__), {n_rows + 1, 4 + n_classes, n_anchors}, n_rows + 1};
  g_autoptr (GPtrArray) rows = NULL;

  for (guint i = 0; i < (n_rows + 1) * size; i++)
    values[i] = i % size < 4 * n_anchors ? ceilf (draw (random, -1, 8)) : draw (random, 0, 1);
  test.n_rows = n_rows;
  test.options = YOLO;
  test.options.n_labels = n_classes;
  test.varied = TRUE;
  rows = decode (&test);
  for (guint row = 0; row < n_rows; row++) {
    g_autoptr (GArray) expected =
        reference_boxes (values + row * size, n_classes, n_anchors, options_of_row (&test, row));

    fail_unless (n_anchors < 100 || (expected->len > 20 && expected->len < n_anchors * 3 / 4));
    assert_findings (rows->pdata[row], (GdlPrediction *)expected->data, expected->len, 0);
  }
}
GST_END_TEST

GST_START_TEST (the_best_boxes_survive_the_limit)
{
  const guint count = GDL_MAX_DETECTIONS + __i__;
  g_autofree gfloat *values = g_new0 (gfloat, 5 * count);
  g_autofree GdlPrediction *expected = g_new (GdlPrediction, count);
  Case test = {values, .shape = {1, count, 5}, .options = YOLO};

  for (guint i = 0; i < count; i++) {
    const gfloat x = 4 * (gfloat)i, score = 0.5F + (gfloat)i / 4096;

    memcpy (values + 5 * i, (gfloat[]){x, 1, 2, 2, score}, 5 * sizeof (gfloat));
    expected[count - 1 - i] = (GdlPrediction){score, 0, x - 1, 0, x + 1, 2};
  }
  test.options.n_labels = 1;
  assert_decodes (&test, expected, GDL_MAX_DETECTIONS, __i__ ? "more than 1000 boxes" : NULL);
}
GST_END_TEST

GST_START_TEST (yolox_boxes_follow_their_grid)
{
  /* 128x64 has grids of 16x8, 8x4 and 4x2 cells, and for P6 one of 2x1. */
  gfloat values[170][7] = {
      [17] = {0.5F, 0.25F, 0, 1, 0.5F, 0.125F, 0.75F},
      [128 + 10] = {0, 0, -1, 0, 1, 0.5F, 0},
      [160 + 7] = {-0.5F, 0, 0, 0, 1, 0, 0.625F},
      [169] = {0.5F, 0.5F, 0, 0, 1, 1, 0},
      [3] = {0, 0, 128, 0, 1, 1, 0}, /* a width that overflows */
  };
  const GdlPrediction expected[] = {
      {1, 0, 64, 0, 128, 64},
      {0.625F, 1, 64, 16, 96, 48},
      {0.5F, 0, 29.056964F, 8, 34.943036F, 24},
      {0.375F, 1, 8, -0.873127F, 16, 20.873127F},
  };
  Case test = {values[0], nth_dtype (__i__), {1, 170, 7}, 1, 1, 128, 64, YOLOX};

  assert_decodes (&test, expected, 4, NULL);
  test.shape[1] = 168;
  assert_decodes (&test, expected + 1, 3, NULL);
  test.width = 64;
  assert_refused (&test, "64x64 has 84 grid cells (85 with stride 64), not 168");
}
GST_END_TEST

GST_START_TEST (six_columns_are_told_apart)
{
  /* 32x32 has 21 cells, and so 63 anchors in YOLOv5. The third line cannot be corners. */
  gfloat values[63][6] = {{8, 10, 12, 14, 0.5F, 1}, {8, 10, 12, 14, 0.375F, 1}, {20, 20, 4, 4}};
  const GdlPrediction corners[] = {{0.5F, 1, 8, 10, 12, 14}, {0.375F, 1, 8, 10, 12, 14}};
  Case test = {values[0], .shape = {1, 63, 6}, .width = 32, .height = 32, .options = YOLO};

  assert_decodes (&test, &(GdlPrediction){0.5F, 0, 2, 3, 14, 17}, 1, NULL);
  test.options.n_labels = 80;
  assert_decodes (&test, corners, 2, NULL);
  test.options.n_labels = 0;
  test.shape[1] = 21;
  assert_decodes (&test, &(GdlPrediction){0.5F, 0, 2, 3, 14, 17}, 1, NULL);
  test.shape[1] = 50;
  assert_decodes (&test, corners, 2, NULL);
  test.options.n_labels = 1;
  assert_refused (&test, "class 1, counted from 0, but there are only 1 labels");
  values[0][5] = 0.75F;
  assert_decodes (&test, &(GdlPrediction){0.375F, 0, 2, 3, 14, 17}, 1, NULL);
  test.options.n_labels = 0;
  assert_refused (&test, "not a whole number");
}
GST_END_TEST

GST_START_TEST (a_list_of_boxes_is_shared_out)
{
  const gfloat values[][7] = {{2, 1, 2, 3, 4, 5, 0.5F}, {0, 5, 6, 7, 8, 9, 0.75F}};
  const Case test = {values[0], .shape = {2, 7}, .model_rows = 3, .options = YOLO};
  g_autoptr (GPtrArray) rows = decode (&test);

  assert_findings (rows->pdata[0], &(GdlPrediction){0.75F, 9, 5, 6, 7, 8}, 1, 0);
  assert_findings (rows->pdata[1], NULL, 0, 0);
  assert_findings (rows->pdata[2], &(GdlPrediction){0.5F, 5, 1, 2, 3, 4}, 1, 0);
}
GST_END_TEST

GST_START_TEST (logits_of_boxes_need_the_sigmoid)
{
  const gfloat values[21][6] = {{4, 4, 2, 2, 1, 2}};
  Case test = {values[0], .shape = {1, 21, 6}, .width = 32, .height = 32, .options = YOLO};

  test.options.n_labels = 2;
  assert_decodes (&test, &(GdlPrediction){2, 1, 3, 3, 5, 5}, 1, "activation=sigmoid");
  test.options.activation = GDL_ACTIVATION_SIGMOID;
  assert_decodes (&test, &(GdlPrediction){0.8807971F, 1, 3, 3, 5, 5}, 1, NULL);
  test.options.activation = GDL_ACTIVATION_SOFTMAX;
  assert_refused (&test, "activation=softmax");
  test.options = YOLO;
  test.model_rows = 2;
  assert_refused (&test, "given 2 frames and has results for 1");
}
GST_END_TEST

GST_START_TEST (boxes_are_clipped_or_dropped)
{
  /* A frame of 128x64, halved and centred in 64x64. */
  const GdlGeometry geometry = {
      64, 64, {0, 0, 128, 64}, GST_VIDEO_ORIENTATION_IDENTITY, {0, 16, 64, 32}};
  const gfloat values[][6] = {{10, 2, 20, 16, 1, 0}, {-0.5F, 15.5F, 64.5F, 30.2F, 0.5F, 7}};
  const Case test = {values[0], .shape = {1, 2, 6}, .width = 64, .height = 64, .options = YOLO};
  g_autoptr (GPtrArray) rows = decode (&test);
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  GstAnalyticsRelationMeta *meta;
  GstAnalyticsODMtd object;
  GdlRect box;
  gfloat score;

  gdl_results_attach (&(GdlResultsPart){rows->pdata[0], &geometry}, 1, &(GdlAttachOptions){0},
                      buffer);
  meta = gst_buffer_get_analytics_relation_meta (buffer);
  /* The class id takes no entry, whose type gst-python would not know. */
  assert_equals_int (gst_analytics_relation_get_length (meta), 1);
  fail_unless (gst_analytics_relation_meta_get_od_mtd (meta, 0, &object));
  gst_analytics_od_mtd_get_location (&object, &box.x, &box.y, &box.width, &box.height, &score);
  fail_unless (box.x == 0 && box.y == 0 && box.width == 128 && box.height == 28 && score == 0.5F);
  assert_equals_string (g_quark_to_string (gst_analytics_od_mtd_get_obj_type (&object)), "7");
}
GST_END_TEST

GST_START_TEST (declarations_are_checked)
{
  static const struct {
    GdlHead head;
    guint n_labels;
    gint ndim;
    gint64 shape[4];
    const gchar *refusal;
  } cases[] = {
      {GDL_HEAD_CLASSIFY, 1000, 4, {-1, 1000, 1, 1}},
      {GDL_HEAD_CLASSIFY, 1000, 1, {1000}},
      {GDL_HEAD_CLASSIFY, 80, 2, {-1, -1}},
      {GDL_HEAD_CLASSIFY, 80, 2, {8, 1000}, "1000 classes, but there are 80 labels. Set labels"},
      {GDL_HEAD_CLASSIFY, 0, 3, {1, 84, 8400}, "'out' (float32 [1,84,8400])"},
      {GDL_HEAD_CLASSIFY, 0, 2, {1, 1}, "activation=sigmoid"},
      {GDL_HEAD_YOLO, 0, 3, {-1, 84, 8400}},
      {GDL_HEAD_YOLO, 0, 3, {1, 25500, 85}},
      {GDL_HEAD_YOLO, 80, 2, {-1, 7}},
      {GDL_HEAD_YOLO, 80, -1},
      {GDL_HEAD_YOLO, 81, 3, {1, 84, 8400}, "80 classes, but there are 81 labels"},
      {GDL_HEAD_YOLO, 81, 3, {1, 25200, 85}, "80 classes, but there are 81 labels"},
      {GDL_HEAD_YOLO, 80, 3, {1, 25200, 6}, "1 classes, but there are 80 labels"},
      {GDL_HEAD_YOLO, 0, 3, {1, 8400, 85}, "postprocess=yolox"},
      {GDL_HEAD_YOLO, 3, 3, {1, 8400, 85}, "with 3 labels"},
      {GDL_HEAD_YOLO, 0, 4, {1, 3, 80, 80}, "one table of boxes"},
      {GDL_HEAD_YOLOX, 80, 3, {1, 8400, 85}},
      {GDL_HEAD_YOLOX, 79, 3, {1, 8400, 85}, "80 classes, but there are 79 labels"},
      {GDL_HEAD_YOLOX, 0, 3, {1, 25200, 85}, "postprocess=yolo."},
      {GDL_HEAD_YOLOX, 0, 3, {1, 8400, 4}, "5+classes"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    const GdlHeadOptions options = {cases[i].head, cases[i].n_labels};
    GdlTensorInfo output = {"out", GDL_FLOAT32, cases[i].ndim};
    g_autoptr (GError) error = NULL;

    memcpy (output.shape, cases[i].shape, sizeof cases[i].shape);
    assert_equals_int (gdl_head_check (&options, &output, 1, 640, 640, NULL, &error),
                       !cases[i].refusal);
    if (cases[i].refusal)
      assert_error_mentions (error, cases[i].refusal);
  }
}
GST_END_TEST

GST_START_TEST (only_certain_heads_are_identified)
{
  const GdlTensorInfo vector = {"out", GDL_FLOAT32, 2, {-1, 1000}};
  const GdlTensorInfo v5 = {"out", GDL_FLOAT32, 3, {1, 25200, 85}};
  const GdlTensorInfo v8[] = {{"out", GDL_FLOAT16, 3, {1, 84, 8400}},
                              {"masks", GDL_FLOAT16, 4, {1, 32, 160, 160}}};
  g_autoptr (GHashTable) metadata = g_hash_table_new (g_str_hash, g_str_equal);

  assert_equals_int (gdl_head_identify (&vector, 1, 1000, NULL), GDL_HEAD_CLASSIFY);
  assert_equals_int (gdl_head_identify (&vector, 1, 0, NULL), GDL_HEAD_NONE);
  assert_equals_int (gdl_head_identify (v8, 1, 80, NULL), GDL_HEAD_YOLO);
  assert_equals_int (gdl_head_identify (v8, 1, 0, NULL), GDL_HEAD_NONE);
  assert_equals_int (gdl_head_identify (&v5, 1, 80, NULL), GDL_HEAD_NONE);
  g_hash_table_insert (metadata, "stride", "32");
  g_hash_table_insert (metadata, "names", "{0: 'person'}");
  assert_equals_int (gdl_head_identify (&v5, 1, 0, metadata), GDL_HEAD_YOLO);
  assert_equals_int (gdl_head_identify (v8, 2, 0, metadata), GDL_HEAD_YOLO);
  g_hash_table_insert (metadata, "task", "pose");
  assert_equals_int (gdl_head_identify (v8, 1, 0, metadata), GDL_HEAD_NONE);
  g_hash_table_insert (metadata, "kpt_shape", "[17, 3]");
  assert_equals_int (gdl_head_identify (v8, 1, 0, metadata), GDL_HEAD_YOLO);
  g_hash_table_insert (metadata, "task", "obb");
  assert_equals_int (gdl_head_identify (v8, 1, 0, metadata), GDL_HEAD_OBB);
  g_hash_table_insert (metadata, "task", "segment");
  assert_equals_int (gdl_head_identify (v8, 1, 0, metadata), GDL_HEAD_NONE);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, classes_have_known_answers, 0, 3);
  tcase_add_loop_test (tests, random_classes_match_float64, 0, 4);
  tcase_add_loop_test (tests, crowded_boxes_match_the_reference, 0, 4);
  tcase_add_loop_test (tests, the_best_boxes_survive_the_limit, 0, 2);
  tcase_add_loop_test (tests, yolox_boxes_follow_their_grid, 0, 3);
  tcase_add_test (tests, six_columns_are_told_apart);
  tcase_add_test (tests, a_list_of_boxes_is_shared_out);
  tcase_add_test (tests, logits_of_boxes_need_the_sigmoid);
  tcase_add_test (tests, boxes_are_clipped_or_dropped);
  tcase_add_test (tests, declarations_are_checked);
  tcase_add_test (tests, only_certain_heads_are_identified);
}

TEST_MAIN (TEST_BOTH, add_tests)
