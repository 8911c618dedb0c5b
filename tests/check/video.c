/* Colorimetry from caps and from the override, and orientation from tags.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "video/video.h"

static gboolean
set_caps (GdlVideo *video, const gchar *format, gint height, const gchar *tag,
          const gchar *override, GError **error)
{
  g_autoptr (GstCaps) caps =
      gst_caps_new_simple ("video/x-raw", "format", G_TYPE_STRING, format, "width", G_TYPE_INT, 720,
                           "height", G_TYPE_INT, height, NULL);

  if (tag)
    gst_caps_set_simple (caps, "colorimetry", G_TYPE_STRING, tag, NULL);
  return gdl_video_set_caps (video, caps, override, error);
}

static const struct {
  const gchar *format;
  gint height;
  const gchar *tag, *override;
  GstVideoColorMatrix matrix;
  gboolean full_range;
} colours[] = {
    {"NV12", 576, NULL, NULL, GST_VIDEO_COLOR_MATRIX_BT601, FALSE},
    {"NV12", 578, NULL, NULL, GST_VIDEO_COLOR_MATRIX_BT709, FALSE},
    {"NV12", 2160, NULL, "", GST_VIDEO_COLOR_MATRIX_BT709, FALSE},
    {"NV12", 480, "bt709", NULL, GST_VIDEO_COLOR_MATRIX_BT709, FALSE},
    {"P010_10LE", 480, "bt2100-pq", NULL, GST_VIDEO_COLOR_MATRIX_BT2020, FALSE},
    {"I420", 480, "1:0:0:0", NULL, GST_VIDEO_COLOR_MATRIX_BT601, TRUE},
    {"I420", 1080, "0:4:0:0", NULL, GST_VIDEO_COLOR_MATRIX_BT601, FALSE},
    {"I420", 1080, "sRGB", NULL, GST_VIDEO_COLOR_MATRIX_BT709, TRUE},
    {"I420", 1080, "nonsense", NULL, GST_VIDEO_COLOR_MATRIX_BT709, FALSE},
    {"NV12", 480, "1:4:0:0", "bt709", GST_VIDEO_COLOR_MATRIX_BT709, FALSE},
    {"NV12", 480, "bt2020", "full", GST_VIDEO_COLOR_MATRIX_BT2020, TRUE},
    {"NV12", 480, "1:4:0:0", "0:3:0:0", GST_VIDEO_COLOR_MATRIX_BT709, TRUE},
    {"NV12", 480, NULL, "bt709, full", GST_VIDEO_COLOR_MATRIX_BT709, TRUE},
    {"RGB", 480, NULL, NULL, GST_VIDEO_COLOR_MATRIX_RGB, TRUE},
    {"GBR", 480, "2:1:0:0", NULL, GST_VIDEO_COLOR_MATRIX_RGB, FALSE},
    {"GRAY8", 480, NULL, NULL, GST_VIDEO_COLOR_MATRIX_RGB, TRUE},
    {"GRAY8", 480, NULL, "limited", GST_VIDEO_COLOR_MATRIX_RGB, FALSE},
};

GST_START_TEST (test_colorimetry)
{
  g_autoptr (GError) error = NULL;
  GdlVideo video = {0};

  set_caps (&video, colours[__i__].format, colours[__i__].height, colours[__i__].tag,
            colours[__i__].override, &error);
  assert_no_error (error);
  assert_equals_int (video.matrix, colours[__i__].matrix);
  assert_equals_int (video.full_range, colours[__i__].full_range);
}
GST_END_TEST

static const gchar *const bad_overrides[] = {"bt.709",   "709",      "1:4",   "3:4:0:0",
                                             "1:99:0:0", "-1:4:0:0", "bt709,"};

GST_START_TEST (test_bad_override)
{
  g_autoptr (GError) error = NULL;
  GdlVideo video = {0};

  fail_if (set_caps (&video, "NV12", 480, NULL, bad_overrides[__i__], &error));
  assert_error_mentions (error, bad_overrides[__i__]);
  assert_error_mentions (error, "bt601");
}
GST_END_TEST

GST_START_TEST (test_unsupported_format)
{
  g_autoptr (GError) error = NULL;
  GdlVideo video = {0};

  fail_if (set_caps (&video, "v210", 480, NULL, NULL, &error));
  assert_error_mentions (error, "v210");
  assert_error_mentions (error, "videoconvert");
}
GST_END_TEST

GST_START_TEST (test_orientation_outlasts_other_tags_and_caps)
{
  g_autoptr (GstTagList) turned = gst_tag_list_new (GST_TAG_IMAGE_ORIENTATION, "rotate-90", NULL);
  g_autoptr (GstTagList) upright = gst_tag_list_new (GST_TAG_IMAGE_ORIENTATION, "rotate-0", NULL);
  g_autoptr (GstTagList) other = gst_tag_list_new (GST_TAG_TITLE, "Street", NULL);
  GdlVideo video = {0};

  gdl_video_set_tags (&video, turned);
  gdl_video_set_tags (&video, other);
  fail_unless (set_caps (&video, "NV12", 480, NULL, NULL, NULL));
  assert_equals_int (video.orientation, GST_VIDEO_ORIENTATION_90R);
  gdl_video_set_tags (&video, upright);
  assert_equals_int (video.orientation, GST_VIDEO_ORIENTATION_IDENTITY);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, test_colorimetry, 0, G_N_ELEMENTS (colours));
  tcase_add_loop_test (tests, test_bad_override, 0, G_N_ELEMENTS (bad_overrides));
  tcase_add_test (tests, test_unsupported_format);
  tcase_add_test (tests, test_orientation_outlasts_other_tags_and_caps);
}

TEST_MAIN (TEST_CPU, add_tests)
