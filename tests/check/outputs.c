/* Outputs of random shapes, types and values: each head decodes or refuses them, a GPU agrees with
 * the C path, and whatever is attached lies in the frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/annotations.h"
#include "postprocess/results.h"
#include "support.h"

#define SIDE 32
#define MOST_OUTPUTS 4
#define PICK(random, ...) \
  ((gint[]){__VA_ARGS__}[g_rand_int_range (random, 0, G_N_ELEMENTS (((gint[]){__VA_ARGS__})))])

typedef struct {
  GdlHeadOptions options;
  guint n_rows, n_outputs;
  GdlTensorInfo outputs[MOST_OUTPUTS];
  guint32 seed; /* of the values */
} Model;

/* Mostly the shape that was asked for. */
static void
add_output (GRand *random, Model *model, gboolean may_be_whole, gint a, gint b, gint c)
{
  GdlTensorInfo *output = &model->outputs[model->n_outputs];

  *output = (GdlTensorInfo){(const gchar *[]){"a", "b", "c", "d"}[model->n_outputs++],
                            GDL_FLOAT32,
                            2 + (b >= 0) + (c >= 0),
                            {model->n_rows, a, b, c}};
  if (g_rand_int_range (random, 0, may_be_whole ? 2 : 30) == 0)
    output->dtype = (DLDataType){kDLInt, PICK (random, 32, 64), 1};
  if (g_rand_int_range (random, 0, 6) == 0)
    output->shape[g_rand_int_range (random, 0, output->ndim)] = PICK (random, 0, 1, 4, 5, 6, 7);
  if (g_rand_int_range (random, 0, 12) == 0)
    output->ndim = g_rand_int_range (random, 0, output->ndim);
}

static void
add_lists (GRand *random, Model *model)
{
  const gint n_boxes = PICK (random, 0, 1, 4, 5, 9, 40), n_scores = PICK (random, -1, 1, 2, 3, 5);
  const gint n_fields = PICK (random, 4, 4, 4, 5, 6, 7);

  model->options.box_format = PICK (random, 0, 1, 2, 3, 4);
  add_output (random, model, FALSE, n_boxes, n_fields, -1);
  if (n_fields == 4 || PICK (random, 0, 0, 1))
    add_output (random, model, FALSE, n_boxes, n_scores, -1);
  if (model->options.head == GDL_HEAD_DETR)
    return;
  model->options.background = PICK (random, 0, 0, 0, 1, 2, 3);
  if (n_scores < 2 && g_rand_boolean (random))
    add_output (random, model, TRUE, n_boxes, -1, -1);
  if (g_rand_boolean (random))
    add_output (random, model, TRUE, 1, -1, -1);
}

static void
add_yolo (GRand *random, Model *model)
{
  const gboolean has_masks = g_rand_boolean (random);

  model->options.n_keypoints = has_masks ? 0 : 5;
  model->options.keypoint_size = PICK (random, 2, 3);

  const gint extras = has_masks ? 32 : 5 * (gint)model->options.keypoint_size;

  if (g_rand_boolean (random))
    add_output (random, model, FALSE, 4 + 2 + extras, 21, -1);
  else
    add_output (random, model, FALSE, PICK (random, 3, 63), PICK (random, 6, 7) + extras, -1);
  if (has_masks)
    add_output (random, model, FALSE, 32, PICK (random, 1, 3, 8), PICK (random, 1, 5, 40));
}

static Model
draw_model (GdlHead head, guint32 seed)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (seed);
  Model model = {{head, PICK (random, 0, 0, 2), PICK (random, 0, 0, 0, 1, 2, 3), 0.25F, 0.45F},
                 .n_rows = seed % 50 == 0 ? GDL_ROWS_PER_LAUNCH + 2 : PICK (random, 1, 2),
                 .seed = seed};

  if (head == GDL_HEAD_SEGMENT)
    add_output (random, &model, TRUE, PICK (random, 1, 2, 5), PICK (random, 5, 5, 33),
                PICK (random, -1, 2, 5, 33));
  else if (head == GDL_HEAD_YOLO)
    add_yolo (random, &model);
  else
    add_lists (random, &model);
  return model;
}

/* In halves and quarters, so that a fused multiply-add rounds no differently. */
static GstMemory *
draw_values (GdlDevice *device, const GdlTensorInfo *output, GRand *random)
{
  const gsize count = gdl_shape_count (output->ndim, output->shape);
  const gsize size = count * gdl_dtype_size (output->dtype);
  const gfloat step = (gfloat)PICK (random, 1, 4, 4) / 4;
  const gint lowest = PICK (random, 0, 0, -4), end = PICK (random, 2, 5, 20);
  g_autofree gpointer values = g_malloc (size + 1);
  DLTensor tensor = {.device = gdl_device_to_dl (device),
                     .ndim = output->ndim,
                     .dtype = output->dtype,
                     .shape = (gint64 *)output->shape};

  for (gsize i = 0; i < count; i++) {
    const gint number = g_rand_int_range (random, lowest, end),
               rare = g_rand_int_range (random, 0, 900);

    if (output->dtype.code == kDLFloat)
      ((gfloat *)values)[i] = rare < 3 ? (gfloat[]){NAN, INFINITY, -INFINITY}[rare] : number * step;
    else if (output->dtype.bits == 32)
      ((gint32 *)values)[i] = number;
    else
      ((gint64 *)values)[i] = number;
  }
  if (size > 0) {
    tensor.data = gdl_device_alloc (device, GDL_SPACE_DEVICE, size, NULL);
    if (gdl_device_is_cuda (device))
      test_copy (tensor.data, values, size);
    else
      memcpy (tensor.data, values, size);
  }
  return gdl_memory_new (device, &tensor, 0, NULL, NULL);
}

/* The last row's results, or NULL where the model is refused. */
static GdlResults *
decode (GdlDevice *device, GdlPostprocessor *decoder, const Model *model)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (model->seed);
  const GdlHeadOptions *options[GDL_ROWS_PER_LAUNCH + 2];
  GdlNamedTensor outputs[MOST_OUTPUTS];
  const GdlHeadBatch batch = {
      outputs, model->n_outputs, model->n_rows, model->n_rows, options, SIDE, SIDE};
  GdlStream stream = gdl_stream_get_shared (device);
  g_autoptr (GError) error = NULL;
  GdlResults *results = NULL;

  for (guint i = 0; i < model->n_rows; i++)
    options[i] = &model->options;
  for (guint i = 0; i < model->n_outputs; i++)
    outputs[i] =
        (GdlNamedTensor){model->outputs[i].name, draw_values (device, &model->outputs[i], random)};
  gdl_head_check (&model->options, model->outputs, model->n_outputs, SIDE, SIDE, NULL, NULL);
  gdl_postprocessor_launch (decoder, stream, &batch, &error);
  fail_unless (gdl_stream_synchronize (device, stream, NULL));
  if (!error)
    results = gdl_postprocessor_collect (decoder, model->n_rows - 1, &error);
  fail_unless (results || g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID));
  for (guint i = 0; i < model->n_outputs; i++) {
    gpointer data = test_data (outputs[i].memory);

    gst_memory_unref (outputs[i].memory);
    if (data)
      gdl_device_free (device, GDL_SPACE_DEVICE, data);
  }
  return results;
}

/* Returns whether there was anything to attach. */
static gboolean
assert_lies_in_frame (const GdlResults *results)
{
  const GdlRect frame = {0, 0, 50, 100};
  const GdlGeometry geometry = {SIDE, SIDE, frame, GST_VIDEO_ORIENTATION_90R, {0, 8, SIDE, 16}};
  g_autoptr (GdlAnnotations) found = gdl_annotations_new ();
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();

  gdl_results_attach (&(GdlResultsPart){results, &geometry}, 1, &(GdlAttachOptions){0}, buffer);
  gdl_annotations_read (found, buffer);
  for (guint i = 0; i < found->objects->len; i++) {
    const GdlObject *object = &g_array_index (found->objects, GdlObject, i);
    GdlRect inside;

    fail_unless (gdl_rect_intersect (object->box, frame, &inside) &&
                 !memcmp (&inside, &object->box, sizeof inside) && isfinite (object->score));
  }
  fail_if (found->class_map.pixels && memcmp (&found->class_map.rect, &frame, sizeof frame) != 0);
  return found->objects->len > 0 || found->class_map.pixels;
}

static gboolean
grids_are_equal (const GdlGrid *a, const GdlGrid *b)
{
  return a->stride == b->stride && a->height == b->height &&
         (!a->cells || !memcmp (a->cells, b->cells, a->stride * a->height / (a->are_bits ? 8 : 1)));
}

static gboolean
are_equal (const GdlResults *a, const GdlResults *b)
{
  if (!a || !b)
    return a == b;
  if (a->count != b->count || a->warning != b->warning ||
      memcmp (a->predictions, b->predictions, a->count * sizeof (GdlPrediction)) != 0 ||
      (a->keypoints && memcmp (a->keypoints, b->keypoints,
                               sizeof (GdlKeypoint) * a->n_keypoints * a->n_with_extras) != 0))
    return FALSE;
  for (guint i = 0; a->masks && i < a->n_with_extras; i++)
    if (!grids_are_equal (&a->masks[i], &b->masks[i]))
      return FALSE;
  return grids_are_equal (&a->class_map, &b->class_map);
}

GST_START_TEST (any_outputs_are_decoded_or_refused)
{
  const GdlHead head =
      (GdlHead[]){GDL_HEAD_BOXES, GDL_HEAD_DETR, GDL_HEAD_SEGMENT, GDL_HEAD_YOLO}[__i__];
  const gchar *wanted = g_getenv ("GST_DLPACK_TEST_SEEDS");
  const guint n_seeds = wanted ? (guint)g_ascii_strtoull (wanted, NULL, 10) : 300;
  g_autoptr (GdlPostprocessor) on_device = gdl_postprocessor_new (test_device ());
  g_autoptr (GdlPostprocessor) on_host = gdl_postprocessor_new (gdl_device_get_host ());
  guint n_found = 0;

  for (guint seed = 0; seed < n_seeds; seed++) {
    const Model model = draw_model (head, seed);
    g_autoptr (GdlResults) results = decode (test_device (), on_device, &model);

    if (gdl_device_is_cuda (test_device ())) {
      g_autoptr (GdlResults) expected = decode (gdl_device_get_host (), on_host, &model);

      fail_unless (are_equal (results, expected), "the devices differ for seed %u", seed);
    }
    n_found += results && assert_lies_in_frame (results);
  }
  fail_unless (n_found > n_seeds / 25, "only %u models of head %d found anything", n_found, head);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, any_outputs_are_decoded_or_refused, 0, 4);
}

TEST_MAIN (TEST_BOTH, add_tests)
