/* The caps and the timestamps of the video that a tensor becomes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/to-video.h"

#include "tensor/cuda-frame.h"
#include "video/video.h"

/* The best first: those that lose nothing of 8 bits, and then those that encoders take. */
#define COLOUR_FORMATS "{ RGB, RGBx, RGBA, BGRx, BGRA, BGR, NV12, I420 }"
#define GRAY_FORMATS "{ GRAY8, GRAY16_LE, GRAY16_BE }"

static GstCaps *
make_offer (GdlPictureKind kind, gint rate_n, gint rate_d, const gchar *formats, gboolean in_cuda)
{
  g_autofree gchar *text = g_strdup_printf (
      "video/x-raw%s, format=(string)%s, width=%d, height=%d, framerate=%d/%d, "
      "pixel-aspect-ratio=1/1, interlace-mode=progressive",
      in_cuda ? "(" GDL_CUDA_FEATURE ")" : "", formats, kind.width, kind.height, rate_n, rate_d);

  return gst_caps_from_string (text);
}

/* NULL where downstream takes none. Gray is a last resort for a picture in colour. */
static GstCaps *
choose_format (GdlPictureKind kind, gint rate_n, gint rate_d, GstCaps *taken, gboolean in_cuda)
{
  const gchar *const choices[] = {GRAY_FORMATS, COLOUR_FORMATS, GDL_VIDEO_FORMATS};

  for (guint i = kind.is_gray ? 0 : 1; i < G_N_ELEMENTS (choices); i++) {
    g_autoptr (GstCaps) offer = make_offer (kind, rate_n, rate_d, choices[i], in_cuda);
    g_autoptr (GstCaps) common = gst_caps_intersect_full (offer, taken, GST_CAPS_INTERSECT_FIRST);

    if (!gst_caps_is_empty (common))
      return gst_caps_fixate (g_steal_pointer (&common));
  }
  return NULL;
}

/* Unless downstream has chosen, the colours are those that a player would assume. */
static void
state_colorimetry (GstStructure *structure, gint height)
{
  const GstVideoFormatInfo *format = gst_video_format_get_info (
      gst_video_format_from_string (gst_structure_get_string (structure, "format")));

  if (GST_VIDEO_FORMAT_INFO_IS_YUV (format) && !gst_structure_has_field (structure, "colorimetry"))
    gst_structure_set (
        structure, "colorimetry", G_TYPE_STRING,
        gdl_video_guess_matrix (height) == GST_VIDEO_COLOR_MATRIX_BT709 ? "bt709" : "bt601", NULL);
}

GstCaps *
gdl_picture_choose_caps (GdlPictureKind kind, gint rate_n, gint rate_d, GstCaps *taken,
                         GError **error)
{
  GstCaps *caps = choose_format (kind, rate_n, rate_d, taken, kind.is_on_gpu);

  if (!caps && kind.has_gpu)
    caps = choose_format (kind, rate_n, rate_d, taken, !kind.is_on_gpu);
  if (caps)
    state_colorimetry (gst_caps_get_structure (caps, 0), kind.height);
  else
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "The tensor makes video of %dx%d pixels at %d/%d frames a second%s, which the next "
              "element does not take. Put videoscale or videorate after this one.",
              kind.width, kind.height, rate_n, rate_d, kind.has_gpu ? "" : " in system memory");
  return caps;
}

static void
take_nearest (GstStructure *wanted, const gchar *field, gint *value)
{
  if (gst_structure_has_field (wanted, field))
    gst_structure_fixate_field_nearest_int (wanted, field, *value);
  gst_structure_get_int (wanted, field, value);
}

GstCaps *
gdl_picture_guess_caps (gint rate_n, gint rate_d, gboolean has_gpu, GstCaps *taken)
{
  GdlPictureKind kind = {320, 240, .is_on_gpu = has_gpu, .has_gpu = has_gpu};

  if (gst_caps_get_size (taken) > 0) {
    g_autoptr (GstStructure) wanted = gst_structure_copy (gst_caps_get_structure (taken, 0));

    take_nearest (wanted, "width", &kind.width);
    take_nearest (wanted, "height", &kind.height);
    gst_structure_get_fraction (wanted, "framerate", &rate_n, &rate_d);
  }
  return gdl_picture_choose_caps (kind, rate_n, rate_d, taken, NULL);
}

void
gdl_picture_copy_times (GstBuffer *frame, GstBuffer *source)
{
  gpointer state = NULL;
  GstMeta *meta;

  gst_buffer_copy_into (frame, source, GST_BUFFER_COPY_TIMESTAMPS, 0, (gsize)-1);
  GST_BUFFER_FLAG_SET (frame, GST_BUFFER_FLAGS (source) & GST_BUFFER_FLAG_DISCONT);
  while ((meta = gst_buffer_iterate_meta_filtered (source, &state,
                                                   GST_REFERENCE_TIMESTAMP_META_API_TYPE))) {
    const GstReferenceTimestampMeta *time = (const GstReferenceTimestampMeta *)meta;

    gst_buffer_add_reference_timestamp_meta (frame, time->reference, time->timestamp,
                                             time->duration);
  }
}
