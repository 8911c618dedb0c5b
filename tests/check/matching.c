/* How the tracker compares and pairs objects, against plain references.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"
#include "tensor/pool.h"
#include "track/assignment.h"
#include "track/place.h"
#include "track/vectors.h"

#include <math.h>

#define MOST 7

/* By trying every pairing. A gain of 0 is a pair that is not allowed. */
static gdouble
best_sum (gdouble gains[MOST][MOST], guint n_rows, guint n_columns)
{
  gdouble best[1 << MOST] = {0}; /* by the set of columns that may be used */

  for (guint row = 0; row < n_rows; row++)
    for (guint set = (1U << n_columns) - 1; set > 0; set--)
      for (guint column = 0; column < n_columns; column++)
        if (set & 1U << column)
          best[set] = MAX (best[set], best[set ^ 1U << column] + gains[row][column]);
  return best[(1U << n_columns) - 1];
}

GST_START_TEST (the_assignment_is_optimal)
{
  g_autoptr (GdlAssignment) assignment = gdl_assignment_new ();
  g_autoptr (GRand) random = g_rand_new_with_seed (1);

  for (guint trial = 0; trial < 3000; trial++) {
    const guint n_rows = g_rand_int_range (random, 0, MOST + 1);
    const guint n_columns = g_rand_int_range (random, 0, MOST + 1);
    const gint levels = trial % 2 ? 3 : 1000; /* few levels make many ties */
    const gdouble density = g_rand_double (random);
    gdouble gains[MOST][MOST] = {0}, sum = 0;
    guint used_rows = 0;

    gdl_assignment_begin (assignment, n_columns);
    for (guint row = 0; row < n_rows; row++) {
      for (guint column = 0; column < n_columns; column++) {
        if (g_rand_double (random) > density)
          continue;
        gains[row][column] = g_rand_int_range (random, 1, levels + 1) / (gdouble)levels;
        gdl_assignment_allow (assignment, column, gains[row][column]);
      }
      gdl_assignment_end_row (assignment);
    }
    for (guint column = 0; column < n_columns; column++) {
      const guint row = gdl_assignment_get_row (assignment, column);

      if (row == GDL_UNPAIRED)
        continue;
      fail_unless (gains[row][column] > 0 && !(used_rows & 1U << row));
      used_rows |= 1U << row;
      sum += gains[row][column];
    }
    fail_unless (fabs (sum - best_sum (gains, n_rows, n_columns)) < 1e-9, "trial %u", trial);
  }
}
GST_END_TEST

static gboolean
covers (GdlPlace place, gdouble x, gdouble y)
{
  const GdlBox box = place.box;
  const gdouble right = x - (box.left + box.right) / 2, below = y - (box.top + box.bottom) / 2;
  const gdouble angle = atan2 (below, right) - place.rotation, radius = hypot (right, below);

  return fabs (radius * cos (angle)) < (box.right - box.left) / 2 &&
         fabs (radius * sin (angle)) < (box.bottom - box.top) / 2;
}

GST_START_TEST (rotated_boxes_overlap_by_the_points_that_they_share)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (2);

  for (guint trial = 0; trial < 40; trial++) {
    GdlPlace places[2];
    guint n_both = 0, n_either = 0;

    for (guint i = 0; i < 2; i++) {
      const gfloat x = g_rand_int_range (random, 30, 50), y = g_rand_int_range (random, 30, 50);

      places[i] = (GdlPlace){
          {x, y, x + g_rand_int_range (random, 15, 50), y + g_rand_int_range (random, 15, 50)},
          (gfloat)g_rand_double_range (random, -4, 4)};
    }
    for (gint y = 0; y < 130; y++)
      for (gint x = 0; x < 130; x++) {
        const gint count = covers (places[0], x, y) + covers (places[1], x, y);

        n_both += count == 2;
        n_either += count > 0;
      }
    fail_unless (fabs (gdl_place_get_iou (places[0], places[1]) - (gdouble)n_both / n_either) <
                 0.02);
    fail_unless (fabs (gdl_place_get_iou (places[0], places[0]) - 1) < 1e-6);
  }
}
GST_END_TEST

/* More than a launch takes, and a length that no warp divides. */
#define N_VECTORS (GDL_VECTORS_PER_LAUNCH + 5)
#define LENGTH 77

static gdouble
dot (const gfloat *a, const gfloat *b)
{
  gdouble sum = 0;

  for (guint i = 0; i < LENGTH; i++)
    sum += (gdouble)a[i] * b[i];
  return sum;
}

/* Random vectors, of which the first is zero and the second not finite, and then twice as many that
 * are stale. */
static GstMemory *
make_vectors (gfloat values[3][N_VECTORS][LENGTH])
{
  g_autoptr (GRand) random = g_rand_new_with_seed (3);
  const gsize size = 3 * sizeof values[0];
  GstMemory *memory =
      gdl_pool_acquire_bytes (gdl_pool_get_shared (test_device (), GDL_SPACE_DEVICE), size, NULL);

  for (guint i = 0; i < N_VECTORS; i++)
    for (guint j = 0; j < LENGTH; j++) {
      values[0][i][j] = i == 0 ? 0 : (gfloat)g_rand_double_range (random, -9, 9);
      values[1][i][j] = values[2][i][j] = NAN;
    }
  values[0][1][40] = INFINITY;
  test_copy (test_data (memory), values, size);
  return memory;
}

GST_START_TEST (distances_are_cosine_distances)
{
  static gfloat values[3][N_VECTORS][LENGTH];
  g_autoptr (GstMemory) memory = make_vectors (values), matrix = NULL;
  g_autoptr (GArray) rows = g_array_new (FALSE, FALSE, sizeof (GdlVector)), columns = NULL;

  for (gsize i = 0; i < N_VECTORS; i++)
    g_array_append_vals (rows, &(GdlVector){(gfloat *)test_data (memory) + i * LENGTH, LENGTH}, 1);
  columns = g_array_set_size (g_array_copy (rows), N_VECTORS - 1);
  g_array_index (columns, GdlVector, 2).length--;
  matrix = gdl_vectors_compare (test_device (), gdl_stream_get_shared (test_device ()), rows,
                                columns, NULL);
  for (guint i = 0; i < rows->len; i++)
    for (guint j = 0; j < columns->len; j++) {
      const gfloat *a = values[0][i], *b = values[0][j];
      const gfloat found = gdl_vectors_get_values (matrix)[i * columns->len + j];

      fail_unless (i < 2 || j < 3
                       ? isnan (found)
                       : fabs (1 - dot (a, b) / sqrt (dot (a, a) * dot (b, b)) - found) < 1e-5);
    }
}
GST_END_TEST

GST_START_TEST (a_mean_is_of_unit_vectors_and_passes_over_broken_ones)
{
  static gfloat values[3][N_VECTORS][LENGTH];
  g_autoptr (GstMemory) memory = make_vectors (values);
  g_autoptr (GArray) blends = g_array_new (FALSE, FALSE, sizeof (GdlBlend));
  gfloat (*there)[N_VECTORS][LENGTH] = (gpointer)test_data (memory);
  GdlStream stream = gdl_stream_get_shared (test_device ());

  for (guint pass = 0; pass < 2; pass++) {
    g_array_set_size (blends, N_VECTORS);
    for (guint i = 0; i < N_VECTORS; i++)
      g_array_index (blends, GdlBlend, i) = (GdlBlend){{there[0][pass ? 5 : i], LENGTH},
                                                       there[1][i],
                                                       pass ? NULL : there[2][i],
                                                       pass ? 0.25F : 1};
    fail_unless (gdl_vectors_blend (test_device (), stream, blends, NULL));
  }
  fail_unless (gdl_stream_synchronize (test_device (), stream, NULL));
  test_copy (values, there, sizeof values);
  for (guint i = 0; i < N_VECTORS; i++)
    for (guint j = 0; j < LENGTH; j++) {
      const gdouble first = i < 2 ? 0 : values[0][i][j] / sqrt (dot (values[0][i], values[0][i]));
      const gdouble second = values[0][5][j] / sqrt (dot (values[0][5], values[0][5]));

      fail_unless (fabs (values[2][i][j] - first) < 1e-6);
      fail_unless (fabs (values[1][i][j] - (0.75 * first + 0.25 * second)) < 1e-6);
    }
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, distances_are_cosine_distances);
  tcase_add_test (tests, a_mean_is_of_unit_vectors_and_passes_over_broken_ones);
  if (!gdl_device_is_cuda (test_device ())) {
    tcase_add_test (tests, the_assignment_is_optimal);
    tcase_add_test (tests, rotated_boxes_overlap_by_the_points_that_they_share);
  }
}

TEST_MAIN (TEST_BOTH, add_tests)
