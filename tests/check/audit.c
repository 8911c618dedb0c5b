/* The audit, short of CUPTI: whom a copy is blamed on, how copies add up, and what is printed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "audit/totals.h"

#include <json-glib/json-glib.h>

static GdlAuditTotals *totals;
static GMutex lock;

static void
set_up (void)
{
  totals = gdl_audit_totals_new ();
}

static void
tear_down (void)
{
  g_clear_pointer (&totals, gdl_audit_totals_free);
}

static void
add (const gchar *name, const gchar *factory, gboolean running, GdlDirection direction,
     guint64 size, guint times)
{
  GdlDriverCopy copy = {
      .origin = {g_intern_string (name), g_intern_string (factory), running},
      .direction = direction,
      .size = size,
  };

  for (guint i = 0; i < times; i++)
    gdl_audit_totals_add_copy (totals, &copy);
}

static void
add_frames (const gchar *decoder, guint frames)
{
  for (guint i = 0; i < frames; i++)
    gdl_audit_totals_add_frame (totals, g_intern_string (decoder), TRUE);
}

static JsonObject *
report_as_json (void)
{
  g_autoptr (GstStructure) report = gdl_audit_totals_report (totals);
  g_autofree gchar *json = gst_dlpack_audit_to_json (report);
  g_autoptr (JsonNode) root = json_from_string (json, NULL);

  fail_unless (root != NULL, "not JSON: %s", json);
  return json_node_dup_object (root);
}

static gboolean
text_has (const gchar *words)
{
  g_autoptr (GstStructure) report = gdl_audit_totals_report (totals);
  g_autofree gchar *text = gst_dlpack_audit_to_text (report);

  return strstr (text, words) != NULL;
}

/* Returns the group, in which @index is the rank by bytes. */
static JsonObject *
check_group (JsonObject *report, guint index, const gchar *element, gint count, gdouble per_frame)
{
  JsonObject *group =
      json_array_get_object_element (json_object_get_array_member (report, "groups"), index);

  assert_equals_string (json_object_get_string_member (group, "element"), element);
  assert_equals_int (json_object_get_int_member (group, "count"), count);
  assert_equals_float (json_object_get_double_member (group, "per_frame"), per_frame);
  assert_equals_int (json_object_get_boolean_member (group, "steady"), per_frame > 0);
  return group;
}

GST_START_TEST (weights_are_start_up_and_what_goes_on_is_steady)
{
  add_frames ("left", 10);
  add_frames ("right", 30);
  add ("dlpack-engine", NULL, FALSE, GDL_DIRECTION_UPLOAD, 5000, 3);
  add ("dlpack-engine", NULL, FALSE, GDL_DIRECTION_UPLOAD, 7, 1);
  add ("dlpack-engine", NULL, FALSE, GDL_DIRECTION_DEVICE, 100, 2);
  add ("dlpack-engine", NULL, TRUE, GDL_DIRECTION_DEVICE, 100, 18);
  add ("left", "nvh264dec", TRUE, GDL_DIRECTION_DEVICE, 1000, 10);

  g_autoptr (JsonObject) report = report_as_json ();
  assert_equals_int (json_object_get_int_member (report, "frames"), 40);
  assert_equals_int (json_object_get_int_member (report, "copies"), 34);
  assert_equals_int (json_object_get_int_member (report, "bytes"), 27007);
  assert_equals_int (json_object_get_int_member (report, "steady_copies"), 30);
  assert_equals_int (json_object_get_int_member (report, "steady_bytes"), 12000);
  check_group (report, 0, "dlpack-engine", 3, 0);
  check_group (report, 1, "left", 10, 1);
  check_group (report, 2, "dlpack-engine", 20, 0.5);
  fail_unless (text_has ("left: The decoder copies frames"));
  fail_unless (text_has ("num-output-surfaces=0"));
  fail_unless (text_has ("upload    4 copies, 15007 bytes"));
  fail_if (text_has ("no copies"));
}
GST_END_TEST

GST_START_TEST (the_download_of_a_single_picture_is_not_start_up)
{
  add_frames ("pngdec0", 1);
  add ("a \"name\"", "cudadownload", FALSE, GDL_DIRECTION_DOWNLOAD, 1000, 1);

  g_autoptr (JsonObject) report = report_as_json ();
  JsonObject *group = check_group (report, 0, "a \"name\"", 1, 1);
  assert_equals_string (json_object_get_string_member (group, "direction"), "download");
  fail_unless (strstr (json_object_get_string_member (group, "remedy"), "Remove it"));
}
GST_END_TEST

GST_START_TEST (no_copies_is_claimed_only_for_a_complete_record_of_frames)
{
  fail_if (text_has ("no copies"));
  add_frames ("decoder", 5);
  fail_unless (text_has ("no copies"));
  gdl_audit_totals_add_lost (totals, 3);
  fail_if (text_has ("no copies"));
  fail_unless (text_has ("INCOMPLETE"));
}
GST_END_TEST

static void
count_frame (const gchar *element, gboolean is_new)
{
  g_mutex_lock (&lock);
  gdl_audit_totals_add_frame (totals, element, is_new);
  g_mutex_unlock (&lock);
}

/* Stands for a copy made by the element that runs it. */
static void
pretend_to_copy (gpointer size)
{
  GdlDriverCopy copy = {.origin = gdl_origin_get (), .size = GPOINTER_TO_UINT (size)};

  g_mutex_lock (&lock);
  gdl_audit_totals_add_copy (totals, &copy);
  g_mutex_unlock (&lock);
}

static void
copy_on_handoff (GstElement *pipeline, const gchar *name, guint size)
{
  g_autoptr (GstElement) element = gst_bin_get_by_name (GST_BIN (pipeline), name);

  g_signal_connect_swapped (element, "handoff", G_CALLBACK (pretend_to_copy),
                            GUINT_TO_POINTER (size));
}

GST_START_TEST (a_copy_is_blamed_on_the_element_that_is_running)
{
  g_autoptr (GstElement) pipeline = gst_parse_launch (
      "videotestsrc num-buffers=6 ! identity name=first ! ( identity name=nested ) ! tee name=t "
      "t. ! queue ! fakesink name=threaded signal-handoffs=true t. ! queue ! fakesink",
      NULL);
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);

  gdl_origin_watch (count_frame);
  copy_on_handoff (pipeline, "first", 400);
  copy_on_handoff (pipeline, "nested", 300);
  copy_on_handoff (pipeline, "threaded", 200);
  gst_element_set_state (pipeline, GST_STATE_READY);
  pretend_to_copy (GUINT_TO_POINTER (1));
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  g_autoptr (GstMessage) end = gst_bus_timed_pop_filtered (bus, 20 * GST_SECOND, GST_MESSAGE_EOS);
  fail_unless (end != NULL);
  gst_element_set_state (pipeline, GST_STATE_NULL);

  g_autoptr (JsonObject) report = report_as_json ();
  assert_equals_int (json_object_get_int_member (report, "frames"), 6);
  check_group (report, 2, "threaded", 6, 1);
  JsonArray *groups = json_object_get_array_member (report, "groups");
  const gchar *expected[][2] = {{"first", "identity"}, {"nested", "identity"}};
  for (guint i = 0; i < G_N_ELEMENTS (expected); i++) {
    JsonObject *group = json_array_get_object_element (groups, i);

    assert_equals_string (json_object_get_string_member (group, "element"), expected[i][0]);
    assert_equals_string (json_object_get_string_member (group, "factory"), expected[i][1]);
    assert_equals_int (json_object_get_int_member (group, "count"), 6);
  }
  /* Outside any element it is the thread, which is named after the program. */
  check_group (report, 3, "audit", 1, 0);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_checked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, weights_are_start_up_and_what_goes_on_is_steady);
  tcase_add_test (tests, the_download_of_a_single_picture_is_not_start_up);
  tcase_add_test (tests, no_copies_is_claimed_only_for_a_complete_record_of_frames);
  tcase_add_test (tests, a_copy_is_blamed_on_the_element_that_is_running);
}

TEST_MAIN (TEST_CPU, add_tests)
