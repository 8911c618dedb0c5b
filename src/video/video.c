/* What a stream's caps and tags say about its pictures.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "video/video.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackvideo", "What caps say about pictures")

#define MAX_STANDARD_DEFINITION_LINES 576

/* Strides and coordinates are 32-bit numbers. */
#define MAX_FRAME_SIDE 32767
#define MAX_FRAME_BYTES G_MAXINT

/* Takes from @text each field that it states. */
static gboolean
merge_colorimetry (GstVideoColorimetry *colour, const gchar *text)
{
  GstVideoColorimetry stated = {0};
  gdouble kr, kb;

  if (g_str_equal (text, "full"))
    stated.range = GST_VIDEO_COLOR_RANGE_0_255;
  else if (g_str_equal (text, "limited"))
    stated.range = GST_VIDEO_COLOR_RANGE_16_235;
  else if (!*text || !gst_video_colorimetry_from_string (&stated, text))
    return FALSE;

  if ((guint)stated.range > GST_VIDEO_COLOR_RANGE_16_235)
    return FALSE;
  if (gst_video_color_matrix_get_Kr_Kb (stated.matrix, &kr, &kb))
    colour->matrix = stated.matrix;
  else if ((guint)stated.matrix > GST_VIDEO_COLOR_MATRIX_RGB)
    return FALSE;
  if (stated.range != GST_VIDEO_COLOR_RANGE_UNKNOWN)
    colour->range = stated.range;
  if (stated.transfer != GST_VIDEO_TRANSFER_UNKNOWN)
    colour->transfer = stated.transfer;
  if (stated.primaries != GST_VIDEO_COLOR_PRIMARIES_UNKNOWN &&
      (guint)stated.primaries <= GST_VIDEO_COLOR_PRIMARIES_EBU3213)
    colour->primaries = stated.primaries;
  return TRUE;
}

static gboolean
merge_override (GstVideoColorimetry *colour, const gchar *override, GError **error)
{
  g_auto (GStrv) words = g_strsplit (override, ",", -1);

  for (gchar **word = words; *word; word++)
    if (!merge_colorimetry (colour, g_strstrip (*word)))
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "colorimetry=%s is not understood. Use bt601, bt709, bt2020, bt2100-pq, "
                       "bt2100-hlg, full, limited, a pair such as bt709,full, or GStreamer's "
                       "range:matrix:transfer:primaries",
                       override);
  return TRUE;
}

gboolean
gdl_colorimetry_check (const gchar *colorimetry, GError **error)
{
  return !colorimetry || merge_override (&(GstVideoColorimetry){0}, colorimetry, error);
}

static gboolean
format_is_supported (GstVideoFormat format)
{
  g_auto (GStrv) names = g_strsplit_set (GDL_VIDEO_FORMATS, "{, }", -1);

  return g_strv_contains ((const gchar *const *)names, gst_video_format_to_string (format));
}

static gboolean
refuse_size (gint width, gint height, GError **error)
{
  return gdl_fail (
      error, GST_DLPACK_ERROR_UNSUPPORTED,
      "Frames of %dx%d are too large: the limits are %d pixels a side and 2 GiB. Scale "
      "or cut them upstream",
      width, height, MAX_FRAME_SIDE);
}

/* By the caps' own numbers, since GStreamer does not read caps whose frames overflow its sizes. */
static gboolean
check_size (const GstCaps *caps, GError **error)
{
  const GstStructure *structure = gst_caps_get_structure (caps, 0);
  gint width = 0, height = 0;

  gst_structure_get_int (structure, "width", &width);
  gst_structure_get_int (structure, "height", &height);
  return MAX (width, height) <= MAX_FRAME_SIDE || refuse_size (width, height, error);
}

GstVideoColorMatrix
gdl_video_guess_matrix (gint height)
{
  return height > MAX_STANDARD_DEFINITION_LINES ? GST_VIDEO_COLOR_MATRIX_BT709
                                                : GST_VIDEO_COLOR_MATRIX_BT601;
}

/* HDR comes with the matrix and the primaries of BT.2020, unless it says otherwise. */
static void
fill_colorimetry (GstVideoColorimetry *colour, const GstVideoInfo *info)
{
  const gboolean hdr = gdl_transfer_is_hdr (colour->transfer), yuv = GST_VIDEO_INFO_IS_YUV (info);

  if (!yuv)
    colour->matrix = GST_VIDEO_COLOR_MATRIX_RGB;
  else if (colour->matrix == GST_VIDEO_COLOR_MATRIX_UNKNOWN)
    colour->matrix = hdr ? GST_VIDEO_COLOR_MATRIX_BT2020 : gdl_video_guess_matrix (info->height);
  if (colour->range == GST_VIDEO_COLOR_RANGE_UNKNOWN)
    colour->range = yuv ? GST_VIDEO_COLOR_RANGE_16_235 : GST_VIDEO_COLOR_RANGE_0_255;
  if (hdr && colour->primaries == GST_VIDEO_COLOR_PRIMARIES_UNKNOWN)
    colour->primaries = GST_VIDEO_COLOR_PRIMARIES_BT2020;
}

gboolean
gdl_video_set_caps (GdlVideo *video, const GstCaps *caps, const gchar *colorimetry, GError **error)
{
  GstVideoColorimetry colour = {0};
  GstVideoInfo info;
  const gchar *tagged;

  if (gst_caps_is_fixed (caps) && !check_size (caps, error))
    return FALSE;
  if (!gst_caps_is_fixed (caps) || !gst_video_info_from_caps (&info, caps) || info.width < 1 ||
      info.height < 1) {
    g_autofree gchar *text = gst_caps_to_string (caps);

    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The caps %s do not describe raw video. Put a decoder upstream", text);
  }
  if (info.size > MAX_FRAME_BYTES)
    return refuse_size (info.width, info.height, error);
  if (!format_is_supported (GST_VIDEO_INFO_FORMAT (&info)))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The video format %s is not supported. Put videoconvert upstream",
                     GST_VIDEO_INFO_NAME (&info));

  /* @info has lost the range if the matrix was unknown. A tag that cannot be read says nothing. */
  tagged = gst_structure_get_string (gst_caps_get_structure (caps, 0), "colorimetry");
  if (tagged && !merge_colorimetry (&colour, tagged))
    GST_WARNING ("Ignoring the stream's colorimetry '%s'", tagged);
  if (colorimetry && !merge_override (&colour, colorimetry, error))
    return FALSE;

  fill_colorimetry (&colour, &info);
  g_autofree gchar *chosen = gst_video_colorimetry_to_string (&colour);

  GST_DEBUG ("%dx%d %s is read as %s, in %s range: the caps say %s, "
             "colorimetry says %s, and the rest follows from the height",
             info.width, info.height, GST_VIDEO_INFO_NAME (&info), GST_STR_NULL (chosen),
             colour.range == GST_VIDEO_COLOR_RANGE_0_255 ? "full" : "limited",
             tagged ? tagged : "nothing", colorimetry ? colorimetry : "nothing");
  video->info = info;
  video->matrix = colour.matrix;
  video->full_range = colour.range == GST_VIDEO_COLOR_RANGE_0_255;
  video->transfer = colour.transfer;
  video->primaries = colour.primaries;
  return TRUE;
}

void
gdl_video_set_tags (GdlVideo *video, const GstTagList *tags)
{
  GstVideoOrientationMethod orientation;

  if (gst_video_orientation_from_tag ((GstTagList *)tags, &orientation))
    video->orientation = orientation;
}

/* Upstream fault: GStreamer's table puts the V of P010 and its kin at 1, counting words; elsewhere
 * it counts bytes. Seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst-libs/gst/video/video-format.c
 */
guint
gdl_video_get_sample_offset (const GstVideoFormatInfo *format, guint component)
{
  const guint offset = format->poffset[component];

  return format->depth[component] > 8 ? GST_ROUND_UP_2 (offset) : offset;
}
