/* GstDLPackMemory: import, export, pools, copies, and tensors on buffers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "meta/tensors.h"
#include "tensor/pool.h"

#include <gst/analytics/analytics.h>

static gint n_deleted;

static void
count_deletion (DLManagedTensorVersioned *managed)
{
  g_atomic_int_inc (&n_deleted);
}

static void
count_legacy_deletion (DLManagedTensor *managed)
{
  g_atomic_int_inc (&n_deleted);
}

static guint64
count_copies (const gchar *field)
{
  g_autoptr (GstStructure) stats = gst_dlpack_get_copy_stats ();

  return g_value_get_uint64 (gst_structure_get_value (stats, field));
}

/* 0, 1, 2 and so on, as bytes on the test's device. */
static GstMemory *
make_ramp (gint64 rows, gint64 columns)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 0);
  GstMemory *memory = gdl_pool_acquire (pool, GDL_UINT8, 2, (gint64[]){rows, columns}, NULL);
  g_autofree guint8 *bytes = g_malloc (memory->size);

  for (gsize i = 0; i < memory->size; i++)
    bytes[i] = (guint8)i;
  test_copy (test_data (memory), bytes, memory->size);
  return memory;
}

GST_START_TEST (import_and_export_keep_the_pointer_and_the_owner)
{
  g_autoptr (GstMemory) storage = make_ramp (4, 8);
  DLManagedTensorVersioned foreign = {
      .version = {1, 0},
      .deleter = count_deletion,
      .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {test_data (storage), gdl_device_to_dl (test_device ()), 2, GDL_UINT8,
                    (gint64[]){3, 8}, NULL, 8},
  };
  GstMemory *memory;
  DLManagedTensorVersioned *versioned;
  DLManagedTensor *legacy;

  n_deleted = 0;
  memory = gst_dlpack_memory_import (&foreign, GST_DLPACK_NO_STREAM, NULL);
  versioned = gst_dlpack_memory_export (memory, GST_DLPACK_NO_STREAM, NULL);
  legacy = gst_dlpack_memory_export_legacy (memory, GST_DLPACK_NO_STREAM, NULL);
  gst_memory_unref (memory);

  fail_unless (versioned->dl_tensor.data == test_data (storage) + 8);
  fail_unless (legacy->dl_tensor.data == test_data (storage) + 8);
  assert_equals_int (versioned->dl_tensor.byte_offset, 0);
  assert_equals_int (versioned->dl_tensor.strides[0], 8);
  assert_equals_int (versioned->version.major, 1);
  assert_equals_int (versioned->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  versioned->deleter (versioned);
  assert_equals_int (n_deleted, 0);
  legacy->deleter (legacy);
  assert_equals_int (n_deleted, 1);
}
GST_END_TEST

GST_START_TEST (malformed_tensors_are_refused_and_deleted_once)
{
  static gfloat data[4];
  const DLDevice cpu = {kDLCPU, 0};
  const struct {
    DLTensor tensor;
    const gchar *words;
  } cases[] = {
      {{data, {kDLOpenCL, 0}, 1, GDL_FLOAT32, (gint64[]){4}}, "DLPack type 4"},
      {{data, {kDLCUDA, 99}, 1, GDL_FLOAT32, (gint64[]){4}}, "no CUDA device 99"},
      {{data, cpu, 9, GDL_FLOAT32, (gint64[9]){0}}, "9 dimensions"},
      {{data, cpu, -1, GDL_FLOAT32}, "-1 dimensions"},
      {{data, cpu, 1, GDL_FLOAT32, NULL}, "no shape"},
      {{data, cpu, 1, GDL_FLOAT32, (gint64[]){-4}}, "negative"},
      {{data, cpu, 2, GDL_FLOAT32, (gint64[]){1L << 40, 1L << 40}}, "overflows"},
      {{data, cpu, 2, GDL_FLOAT32, (gint64[]){1L << 40, 1L << 40}, (gint64[]){0, 0}}, "overflows"},
      {{data, cpu, 1, GDL_FLOAT32, (gint64[]){4}, (gint64[]){1L << 61}}, "overflows"},
      {{data, cpu, 1, GDL_FLOAT32, (gint64[]){4}, NULL, G_MAXUINT64}, "overflows"},
      {{data, cpu, 1, GDL_FLOAT32, (gint64[]){4}, (gint64[]){-1}}, "negative stride"},
      {{data, cpu, 1, {kDLFloat, 32, 4}, (gint64[]){1}}, "4 lanes"},
      {{data, cpu, 1, GDL_FLOAT32, (gint64[]){2}, NULL, 1}, "not aligned"},
      {{NULL, cpu, 1, GDL_FLOAT32, (gint64[]){4}}, "NULL"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    DLManagedTensorVersioned versioned = {
        .version = {1, 0}, .deleter = count_deletion, .dl_tensor = cases[i].tensor};
    DLManagedTensor legacy = {.deleter = count_legacy_deletion, .dl_tensor = cases[i].tensor};
    g_autoptr (GError) error = NULL;

    n_deleted = 0;
    fail_if (gst_dlpack_memory_import (&versioned, NULL, &error));
    assert_error_mentions (error, cases[i].words);
    assert_equals_int (n_deleted, 1);
    fail_if (gst_dlpack_memory_import_legacy (&legacy, NULL, NULL));
    assert_equals_int (n_deleted, 2);
  }
}
GST_END_TEST

GST_START_TEST (an_unknown_major_version_is_only_deleted)
{
  DLManagedTensorVersioned future = {.version = {2, 0}, .deleter = count_deletion};
  g_autoptr (GError) error = NULL;

  n_deleted = 0;
  fail_if (gst_dlpack_memory_import (&future, NULL, &error));
  assert_error_mentions (error, "major version 2");
  assert_equals_int (n_deleted, 1);
}
GST_END_TEST

GST_START_TEST (a_host_pointer_is_not_taken_for_cuda_memory)
{
  static gfloat data[4];
  DLManagedTensorVersioned foreign = {
      .version = {1, 0},
      .deleter = count_deletion,
      .dl_tensor = {data, {kDLCUDA, 0}, 1, GDL_FLOAT32, (gint64[]){4}}};
  g_autoptr (GError) error = NULL;

  n_deleted = 0;
  fail_if (gst_dlpack_memory_import (&foreign, NULL, &error));
  assert_error_mentions (error, "not CUDA memory");
  assert_equals_int (n_deleted, 1);
}
GST_END_TEST

GST_START_TEST (a_pool_reuses_only_what_nobody_holds)
{
  GdlPool *pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 0);
  GstMemory *batch = gdl_pool_acquire (pool, GDL_FLOAT32, 2, (gint64[]){4, 100}, NULL);
  GstMemory *row = gdl_memory_slice (batch, 2, 1);
  const guint8 *address = test_data (batch);
  g_autoptr (GstMemory) other = NULL;
  g_autoptr (GstMemory) again = NULL;

  fail_unless (test_data (row) == address + 800);
  assert_equals_int (row->size, 400);
  gst_memory_unref (batch);
  other = gdl_pool_acquire_bytes (pool, 1600, NULL);
  fail_if (test_data (other) == address);
  gst_memory_unref (row);
  again = gdl_pool_acquire_bytes (pool, 1590, NULL);
  fail_unless (test_data (again) == address);

  gdl_pool_free (pool);
  test_copy (test_data (again), "still valid", 12);
}
GST_END_TEST

GST_START_TEST (running_out_of_memory_names_the_remedy_and_loses_nothing)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 1);
  g_autoptr (GstMemory) small = NULL;
  g_autoptr (GError) error = NULL;

  fail_if (gdl_pool_acquire_bytes (pool, ((gsize)16 << 30) + 1, &error));
  assert_error_mentions (error, "the limit for one tensor is 16 GiB");
  g_clear_error (&error);
  fail_if (gdl_device_alloc (test_device (), GDL_SPACE_DEVICE, (gsize)1 << 50, &error));
  fail_unless (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NO_MEMORY));
  assert_error_mentions (error, "Lower max-batch");
  small = gdl_pool_acquire_bytes (pool, 16, NULL);
  fail_unless (small != NULL);
}
GST_END_TEST

GST_START_TEST (mapping_downloads_once_and_again_after_a_loan)
{
  g_autoptr (GstMemory) memory = make_ramp (4, 8);
  const guint64 before = count_copies ("download-copies"),
                each = gdl_device_is_cuda (test_device ());
  DLManagedTensorVersioned *loan;
  GstMapInfo map;

  for (guint i = 0; i < 2; i++) {
    fail_unless (gst_memory_map (memory, &map, GST_MAP_READ));
    assert_equals_int (map.data[31], 31);
    gst_memory_unmap (memory, &map);
  }
  assert_equals_uint64 (count_copies ("download-copies") - before, each);

  loan = gst_dlpack_memory_export (memory, NULL, NULL);
  test_copy (loan->dl_tensor.data, "x", 1);
  loan->deleter (loan);
  fail_unless (gst_memory_map (memory, &map, GST_MAP_READ));
  assert_equals_int (map.data[0], 'x');
  gst_memory_unmap (memory, &map);
  assert_equals_uint64 (count_copies ("download-copies") - before, 2 * each);
}
GST_END_TEST

static void
append_to_log (GstDebugCategory *category, GstDebugLevel level, const gchar *file,
               const gchar *function, gint line, GObject *object, GstDebugMessage *message,
               gpointer log)
{
  g_string_append_printf (log, "%s %s\n", gst_debug_level_get_name (level),
                          gst_debug_message_get (message));
}

GST_START_TEST (every_copy_is_logged_with_its_cause)
{
  g_autoptr (GdlCopyCounter) counter = gdl_copy_counter_new (NULL, GDL_ZERO_COPY_PREFER);
  g_autoptr (GString) log = g_string_new (NULL);

  gst_debug_add_log_function (append_to_log, log, NULL);
  gst_debug_set_threshold_for_name ("dlpackdevice", GST_LEVEL_LOG);
  gdl_copy_counter_admit (counter, GDL_COPY_UPLOAD, 12, "It is far.", NULL);
  gdl_copy_counter_admit (counter, GDL_COPY_UPLOAD, 34, "It is far.", NULL);
  gst_debug_remove_log_function (append_to_log);
  gst_debug_unset_threshold_for_name ("dlpackdevice");
  fail_unless (g_regex_match_simple (
                   "INFO.* 12 to upload-bytes. It is far.\nLOG.* 34 to upload-bytes. It is far",
                   log->str, 0, 0),
               "%s", log->str);
}
GST_END_TEST

GST_START_TEST (an_explicit_copy_packs_pitched_and_transposed_tensors)
{
  g_autoptr (GstMemory) storage = make_ramp (4, 8);
  const struct {
    gint64 shape[2], strides[2];
    guint8 expected[6];
  } cases[] = {
      {{2, 3}, {8, 1}, {0, 1, 2, 8, 9, 10}},
      {{3, 2}, {1, 8}, {0, 8, 1, 9, 2, 10}},
      {{2, 3}, {0, 2}, {0, 2, 4, 0, 2, 4}},
  };
  const gchar *const targets[] = {NULL, "cpu"};

  for (gsize i = 0; i < 2 * G_N_ELEMENTS (cases); i++) {
    const DLTensor view = {
        test_data (storage), gdl_device_to_dl (test_device ()), 2,
        GDL_UINT8,           (gint64 *)cases[i / 2].shape,      (gint64 *)cases[i / 2].strides};
    g_autoptr (GstMemory) strided =
        gst_dlpack_memory_new_wrapped (&view, 0, NULL, NULL, NULL, NULL);
    const guint64 before = count_copies ("copied-bytes");
    g_autoptr (GstMemory) packed = gst_dlpack_memory_copy (strided, targets[i % 2], NULL);
    GstMapInfo map;

    assert_equals_uint64 (count_copies ("copied-bytes") - before, 6);
    fail_unless (gst_memory_map (packed, &map, GST_MAP_READ));
    fail_unless (map.size == 6 && memcmp (map.data, cases[i / 2].expected, 6) == 0, "case %zu", i);
    gst_memory_unmap (packed, &map);
  }
}
GST_END_TEST

GST_START_TEST (tensors_of_one_name_are_told_apart_by_element)
{
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  g_autoptr (GstMemory) first = make_ramp (1, 4);
  g_autoptr (GstMemory) second = make_ramp (2, 4);
  g_autoptr (GstMemory) latest = NULL;
  g_autoptr (GstMemory) chosen = NULL;
  g_autoptr (GError) error = NULL;
  g_auto (GStrv) names = NULL;

  gdl_buffer_add_tensors (buffer, "a", &(GdlNamedTensor){"out.0", first}, 1, NULL);
  gdl_buffer_add_tensors (buffer, "b", &(GdlNamedTensor){"out.0", second}, 1, NULL);
  names = gst_dlpack_buffer_list_tensors (buffer);
  fail_unless (
      g_strv_equal ((const gchar *const *)names, (const gchar *[]){"a.out.0", "out.0", NULL}));
  latest = gst_dlpack_buffer_get_tensor (buffer, "out.0", NULL);
  chosen = gdl_buffer_get_only_tensor (buffer, "a.out.0", NULL);
  fail_unless (latest == second && chosen == first);
  fail_if (gdl_buffer_get_only_tensor (buffer, "out.0", &error));
  assert_error_mentions (error, "a.out.0 or b.out.0");
}
GST_END_TEST

GST_START_TEST (detections_survive_making_a_buffer_writable)
{
  g_autoptr (GstBuffer) shared = gst_buffer_new ();
  g_autoptr (GstBuffer) own = NULL;
  GstAnalyticsODMtd object;
  gint x, y, width, height;

  gst_analytics_relation_meta_add_od_mtd (gst_buffer_add_analytics_relation_meta (shared), 0, 1, 2,
                                          3, 4, 1, NULL);
  own = gdl_buffer_make_writable (gst_buffer_ref (shared));
  fail_unless (own != shared);
  assert_equals_int (
      gst_analytics_relation_get_length (gst_buffer_get_analytics_relation_meta (own)), 1);
  fail_unless (gst_analytics_relation_meta_get_od_mtd (gst_buffer_get_analytics_relation_meta (own),
                                                       0, &object));
  gst_analytics_od_mtd_get_location (&object, &x, &y, &width, &height, NULL);
  fail_unless (x == 1 && y == 2 && width == 3 && height == 4);
}
GST_END_TEST

GST_START_TEST (detections_and_marks_survive_the_copies_that_others_make)
{
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  g_autoptr (GstBuffer) copy = NULL;
  g_autoptr (GstBuffer) second = NULL;
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  gdl_buffer_add_detector_mark (buffer);
  gst_analytics_relation_meta_add_od_mtd (gst_buffer_get_analytics_relation_meta (buffer), 1, 2, 3,
                                          4, 5, 1, &mtd);
  gdl_buffer_add_mark (buffer, GDL_MARK_INCOMPLETE);
  gdl_buffer_set_missing (buffer, GDL_MISSING_BOXES);
  gdl_buffer_set_missing (buffer, GDL_MISSING_CLASS_MAP);
  copy = gst_buffer_copy (buffer);
  second = gst_buffer_copy (copy);
  fail_unless (gst_analytics_relation_meta_iterate (gst_buffer_get_analytics_relation_meta (second),
                                                    &state, gst_analytics_od_mtd_get_mtd_type (),
                                                    &mtd));
  fail_unless (gdl_buffer_has_mark (second, GDL_MARK_INCOMPLETE));
  fail_if (gdl_buffer_is_skipped (second));
  assert_equals_int (gdl_buffer_count_detector_marks (second), 1);
  assert_equals_int (gdl_buffer_get_missing (second), GDL_MISSING_CLASS_MAP);
}
GST_END_TEST

GST_START_TEST (a_tensor_becomes_a_frame_and_its_planes_are_the_tensor)
{
  g_autoptr (GstMemory) storage = make_ramp (6, 8);
  const DLTensor pitched = {
      test_data (storage), gdl_device_to_dl (test_device ()), 2, GDL_UINT8, (gint64[]){6, 6},
      (gint64[]){8, 1}};
  g_autoptr (GstCaps) caps = NULL;
  g_autoptr (GstBuffer) frame =
      gst_dlpack_frame_new (gst_dlpack_memory_new_wrapped (&pitched, 0, NULL, NULL, NULL, NULL),
                            GST_VIDEO_FORMAT_NV12, &caps, NULL);
  g_autoptr (GPtrArray) planes = NULL;
  g_autoptr (GError) error = NULL;
  const DLTensor *chroma;
  GstVideoInfo info;

  fail_unless (gst_video_info_from_caps (&info, caps) && info.width == 6 && info.height == 4);
  planes = gst_dlpack_frame_get_planes (frame, &info, &error);
  assert_no_error (error);
  chroma = gst_dlpack_memory_get_tensor (planes->pdata[1]);
  fail_unless (test_data (planes->pdata[0]) == test_data (storage) &&
               chroma->data == test_data (storage) + 32);
  fail_unless (chroma->ndim == 3 && chroma->shape[0] == 2 && chroma->shape[1] == 3 &&
               chroma->shape[2] == 2 && chroma->strides[0] == 8);

  fail_if (gst_dlpack_frame_new (gst_memory_ref (storage), GST_VIDEO_FORMAT_RGB, NULL, &error));
  assert_error_mentions (error, "uint8 [6,8]");
}
GST_END_TEST

GST_START_TEST (writable_planes_copy_only_a_shared_frame)
{
  g_autoptr (GstMemory) storage = make_ramp (4, 8);
  g_autoptr (GstBuffer) frame =
      gst_dlpack_frame_new (gst_memory_ref (storage), GST_VIDEO_FORMAT_GRAY8, NULL, NULL);
  g_autoptr (GstBuffer) other_branch = NULL;
  g_autoptr (GPtrArray) planes = NULL;
  const guint64 before = count_copies ("copies");
  GstVideoInfo info;
  guint8 last;

  gst_video_info_set_format (&info, GST_VIDEO_FORMAT_GRAY8, 8, 4);
  planes = gst_dlpack_frame_get_writable_planes (&frame, &info, NULL);
  fail_unless (test_data (planes->pdata[0]) == test_data (storage));
  assert_equals_uint64 (count_copies ("copies"), before);

  g_clear_pointer (&planes, g_ptr_array_unref);
  other_branch = gst_buffer_copy (frame);
  planes = gst_dlpack_frame_get_writable_planes (&frame, &info, NULL);
  fail_if (test_data (planes->pdata[0]) == test_data (storage));
  assert_equals_uint64 (count_copies ("copies"), before + 1);
  gst_dlpack_memory_wait (planes->pdata[0], GST_DLPACK_NO_STREAM, NULL);
  test_copy (&last, test_data (planes->pdata[0]) + 31, 1);
  assert_equals_int (last, 31);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, import_and_export_keep_the_pointer_and_the_owner);
  tcase_add_test (tests, malformed_tensors_are_refused_and_deleted_once);
  tcase_add_test (tests, an_unknown_major_version_is_only_deleted);
  tcase_add_test (tests, a_pool_reuses_only_what_nobody_holds);
  tcase_add_test (tests, running_out_of_memory_names_the_remedy_and_loses_nothing);
  tcase_add_test (tests, mapping_downloads_once_and_again_after_a_loan);
  tcase_add_test (tests, every_copy_is_logged_with_its_cause);
  tcase_add_test (tests, an_explicit_copy_packs_pitched_and_transposed_tensors);
  tcase_add_test (tests, tensors_of_one_name_are_told_apart_by_element);
  tcase_add_test (tests, detections_survive_making_a_buffer_writable);
  tcase_add_test (tests, detections_and_marks_survive_the_copies_that_others_make);
  tcase_add_test (tests, a_tensor_becomes_a_frame_and_its_planes_are_the_tensor);
  tcase_add_test (tests, writable_planes_copy_only_a_shared_frame);
  if (gdl_device_is_cuda (test_device ()))
    tcase_add_test (tests, a_host_pointer_is_not_taken_for_cuda_memory);
}

TEST_MAIN (TEST_BOTH, add_tests)
