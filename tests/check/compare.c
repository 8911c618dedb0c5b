/* The distance between two tensors, against values that are worked out here in float64.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/compare.h"
#include "support.h"
#include "tensor/pool.h"

#include <math.h>

#define TYPE(code, bits) ((DLDataType){code, bits, 1})

/* [1,n_items,size], as row 1 of a larger tensor, so that it has an offset. */
static GstMemory *
make_tensor (DLDataType dtype, gconstpointer values, gint64 n_items, gint64 size)
{
  g_autoptr (GstMemory) whole =
      gdl_pool_acquire (gdl_pool_get_shared (test_device (), GDL_SPACE_DEVICE), dtype, 3,
                        (gint64[]){2, n_items, size}, NULL);
  const gsize bytes = n_items * size * gdl_dtype_size (dtype);

  test_copy ((guint8 *)test_data (whole) + bytes, values, bytes);
  return gdl_memory_slice (whole, 1, 1);
}

/* Takes both. */
static void
assert_distance (GstMemory *a, GstMemory *b, gboolean any_order, gdouble right)
{
  GdlSimilarity similarity;

  fail_unless (gdl_tensor_compare (a, b, any_order, gdl_stream_get_shared (test_device ()),
                                   &similarity, NULL));
  fail_unless (fabs (similarity.distance - right) < 1e-12, "%.15g is not %.15g",
               similarity.distance, right);
  gst_memory_unref (a);
  gst_memory_unref (b);
}

GST_START_TEST (random_values_agree_with_a_plain_loop)
{
  const gint64 count = (gint64[]){1, 255, 70001}[__i__];
  g_autoptr (GRand) random = g_rand_new_with_seed (__i__);
  g_autofree gfloat *a = g_new (gfloat, count), *b = g_new (gfloat, count);
  gdouble sum = 0, n_counted = 0;

  for (gint64 i = 0; i < count; i++) {
    a[i] = i % 7 == 3 ? 0 : (gfloat)g_rand_double_range (random, -600, 600);
    b[i] = a[i] * (gfloat)g_rand_double_range (random, -0.1, 2);
    if (a[i] == 0)
      continue;
    sum += fabs ((gdouble)a[i] - b[i]) / (fabs ((gdouble)a[i]) + fabs ((gdouble)b[i]));
    n_counted++;
  }
  assert_distance (make_tensor (GDL_FLOAT32, a, 1, count), make_tensor (GDL_FLOAT32, b, 1, count),
                   FALSE, sum / n_counted);
}
GST_END_TEST

GST_START_TEST (every_type_is_read_as_its_numbers)
{
  const struct {
    DLDataType dtype;
    gconstpointer values;
    gfloat numbers[2];
  } cases[] = {
      {GDL_FLOAT16, (guint16[]){0x3e00, 0xc200}, {1.5F, -3}},
      {GDL_BFLOAT16, (guint16[]){0x3fc0, 0xc040}, {1.5F, -3}},
      {TYPE (kDLFloat, 64), (gdouble[]){1.5, -3}, {1.5F, -3}},
      {TYPE (kDLInt, 8), (gint8[]){5, -128}, {5, -128}},
      {TYPE (kDLInt, 16), (gint16[]){300, -3}, {300, -3}},
      {TYPE (kDLInt, 32), (gint32[]){70000, -3}, {70000, -3}},
      {TYPE (kDLInt, 64), (gint64[]){1LL << 40, -3}, {0x1p40F, -3}},
      {GDL_UINT8, (guint8[]){200, 1}, {200, 1}},
      {TYPE (kDLUInt, 16), (guint16[]){60000, 1}, {60000, 1}},
      {TYPE (kDLBool, 8), (guint8[]){0, 1}, {0, 1}},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++)
    assert_distance (make_tensor (cases[i].dtype, cases[i].values, 1, 2),
                     make_tensor (GDL_FLOAT32, cases[i].numbers, 1, 2), FALSE, 0);
}
GST_END_TEST

GST_START_TEST (what_is_not_finite_equals_only_itself)
{
  const gfloat a[] = {NAN, INFINITY, NAN, INFINITY, 0}, b[] = {NAN, INFINITY, 1, -INFINITY, 0};

  assert_distance (make_tensor (GDL_FLOAT32, a, 1, 5), make_tensor (GDL_FLOAT32, b, 1, 5), FALSE,
                   0.5);
  assert_distance (make_tensor (GDL_FLOAT32, a, 1, 5), make_tensor (GDL_FLOAT32, a, 5, 1), FALSE,
                   1);
}
GST_END_TEST

GST_START_TEST (a_list_may_be_in_any_order_but_may_lose_nothing)
{
  const gfloat list[] = {1, 1, 3, 3, 0, 0}, swapped[] = {3, 3, 1, 1, 0, 0}, empty[6] = {0};
  const struct {
    const gfloat *a, *b;
    gboolean any_order;
    gdouble distance;
  } cases[] = {
      {list, swapped, FALSE, 0.5},
      {list, swapped, TRUE, 0},
      {list, empty, TRUE, 1},
      {empty, list, TRUE, 1},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++)
    assert_distance (make_tensor (GDL_FLOAT32, cases[i].a, 3, 2),
                     make_tensor (GDL_FLOAT32, cases[i].b, 3, 2), cases[i].any_order,
                     cases[i].distance);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, random_values_agree_with_a_plain_loop, 0, 3);
  tcase_add_test (tests, every_type_is_read_as_its_numbers);
  tcase_add_test (tests, what_is_not_finite_equals_only_itself);
  tcase_add_test (tests, a_list_may_be_in_any_order_but_may_lose_nothing);
}

TEST_MAIN (TEST_BOTH, add_tests)
