/* What the C tests share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "device/kernel.h"

#include <glib/gstdio.h>

#define EXIT_SKIPPED 77

extern const guint8 gdl_fatbin_support[];

static GdlDevice *device;

GdlDevice *
test_device (void)
{
  return device;
}

int
test_main (int argc, char **argv, TestDevices devices, TestAddFunc add_tests)
{
  g_autoptr (GError) error = NULL;
  g_autofree gchar *name = g_path_get_basename (argv[0]);
  Suite *suite;
  TCase *tests;

  /* A CUDA context does not survive fork(). */
  g_setenv ("CK_FORK", "no", TRUE);
  /* Each result as it comes. A failed test leaves its pipeline playing, the next one's end waits
   * for that, and the summary is then never printed. */
  g_setenv ("CK_LOG_FILE_NAME", "-", TRUE);
  gst_check_init (&argc, &argv);
  if (!gst_dlpack_register (NULL))
    return EXIT_FAILURE;

  device = gdl_device_choose (argc > 1 ? argv[1] : "cpu", NULL, &error);
  if (!device) {
    g_print ("No device: %s\n", error->message);
    return g_getenv ("GST_DLPACK_REQUIRE_GPU") ? EXIT_FAILURE : EXIT_SKIPPED;
  }
  if (!(devices & (gdl_device_is_cuda (device) ? TEST_CUDA : TEST_CPU))) {
    g_print ("Nothing to test on %s\n", gdl_device_get_name (device));
    return EXIT_SKIPPED;
  }
  suite = suite_create (name);
  tests = tcase_create (name);
  suite_add_tcase (suite, tests);
  add_tests (suite, tests);
  return gst_check_run_suite (suite, argv[0], __FILE__) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

void
test_delay (GdlStream stream, guint milliseconds)
{
  static const GdlKernel delay = {.fatbin = gdl_fatbin_support, .name = "delay"};
  /* No GPU's clock is much above 2 GHz, and a longer delay does no harm. */
  const gint64 cycles = (gint64)milliseconds * 2000000;
  g_autoptr (GError) error = NULL;

  gdl_kernel_launch (device, stream, &delay, &(GdlLaunch){0}, &cycles, sizeof cycles, &error);
  assert_no_error (error);
}

void
test_copy (gpointer to, gconstpointer from, gsize size)
{
  g_autoptr (GError) error = NULL;

  if (gdl_stream_copy (device, NULL, to, from, size, &error))
    gdl_stream_synchronize (device, NULL, &error);
  assert_no_error (error);
}

guint64
test_get_stat (GstElement *element, const gchar *name)
{
  g_autoptr (GstStructure) stats = NULL;
  guint64 value;

  g_object_get (element, "stats", &stats, NULL);
  fail_unless (gst_structure_get_uint64 (stats, name, &value));
  return value;
}

gchar *
test_make_clip (const gchar *source, guint frame_rate, const gchar *encoder)
{
  g_autofree gchar *description =
      g_strdup_printf ("videotestsrc %s ! video/x-raw,width=160,height=144,framerate=%u/1 "
                       "! vp8enc deadline=1 %s ! webmmux ! filesink name=file",
                       source, frame_rate, encoder);
  g_autoptr (GstElement) writer = gst_parse_launch (description, NULL);
  g_autoptr (GstElement) file = gst_bin_get_by_name (GST_BIN (writer), "file");
  g_autoptr (GstBus) bus = gst_element_get_bus (writer);
  gchar *path;

  g_close (g_file_open_tmp ("dlpack-XXXXXX.webm", &path, NULL), NULL);
  g_object_set (file, "location", path, NULL);
  gst_element_set_state (writer, GST_STATE_PLAYING);
  g_autoptr (GstMessage) end = gst_bus_timed_pop_filtered (bus, 60 * GST_SECOND, GST_MESSAGE_EOS);
  fail_unless (end != NULL);
  gst_element_set_state (writer, GST_STATE_NULL);
  return path;
}
