/* The format of decoded frames, as GStreamer states it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/format.h"

#include "tensor/cuda-frame.h"
#include "video/video.h"

#include <libavutil/pixdesc.h>

#define PAIR(av, gst) {AV_PIX_FMT_##av, GST_VIDEO_FORMAT_##gst}

static const struct {
  enum AVPixelFormat av;
  GstVideoFormat gst;
} formats[] = {
    /* clang-format off */
    PAIR (YUV420P, I420), PAIR (NV12, NV12), PAIR (NV21, NV21), PAIR (YUVA420P, A420),
    PAIR (YUV420P10LE, I420_10LE), PAIR (YUV420P12LE, I420_12LE), PAIR (P010LE, P010_10LE),
    PAIR (P012LE, P012_LE), PAIR (P016LE, P016_LE), PAIR (YUV411P, Y41B), PAIR (YUV422P, Y42B),
    PAIR (NV16, NV16), PAIR (YUYV422, YUY2), PAIR (UYVY422, UYVY), PAIR (YVYU422, YVYU),
    PAIR (YUV422P10LE, I422_10LE), PAIR (YUV422P12LE, I422_12LE), PAIR (YUV444P, Y444),
    PAIR (NV24, NV24), PAIR (VUYA, VUYA), PAIR (YUV444P10LE, Y444_10LE),
    PAIR (YUV444P12LE, Y444_12LE), PAIR (YUV444P16LE, Y444_16LE), PAIR (RGB24, RGB),
    PAIR (BGR24, BGR), PAIR (RGBA, RGBA), PAIR (BGRA, BGRA), PAIR (RGB0, RGBx), PAIR (BGR0, BGRx),
    PAIR (ARGB, ARGB), PAIR (ABGR, ABGR), PAIR (0RGB, xRGB), PAIR (0BGR, xBGR), PAIR (GBRP, GBR),
    PAIR (GBRAP, GBRA), PAIR (GBRP10LE, GBR_10LE), PAIR (GBRP12LE, GBR_12LE),
    PAIR (GBRP16LE, GBR_16LE), PAIR (RGBA64LE, RGBA64_LE), PAIR (RGBA64BE, RGBA64_BE),
    PAIR (GRAY8, GRAY8), PAIR (GRAY16LE, GRAY16_LE), PAIR (GRAY16BE, GRAY16_BE),
    /* clang-format on */
};

enum AVPixelFormat
gdl_format_without_range (enum AVPixelFormat format)
{
  switch (format) {
    case AV_PIX_FMT_YUVJ411P:
      return AV_PIX_FMT_YUV411P;
    case AV_PIX_FMT_YUVJ420P:
      return AV_PIX_FMT_YUV420P;
    case AV_PIX_FMT_YUVJ422P:
      return AV_PIX_FMT_YUV422P;
    case AV_PIX_FMT_YUVJ440P:
      return AV_PIX_FMT_YUV440P;
    case AV_PIX_FMT_YUVJ444P:
      return AV_PIX_FMT_YUV444P;
    default:
      return format;
  }
}

GstVideoFormat
gdl_video_format_from_av (enum AVPixelFormat format)
{
  format = gdl_format_without_range (format);
  for (gsize i = 0; i < G_N_ELEMENTS (formats); i++)
    if (formats[i].av == format)
      return formats[i].gst;
  return GST_VIDEO_FORMAT_UNKNOWN;
}

enum AVPixelFormat
gdl_video_format_to_av (GstVideoFormat format)
{
  for (gsize i = 0; i < G_N_ELEMENTS (formats); i++)
    if (formats[i].gst == format)
      return formats[i].av;
  return AV_PIX_FMT_NONE;
}

enum AVPixelFormat
gdl_find_nearest_format (enum AVPixelFormat format, gboolean (*allows) (GstVideoFormat, gpointer),
                         gpointer user_data)
{
  enum AVPixelFormat best = AV_PIX_FMT_NONE;

  /* Nothing of ours reads alpha. */
  for (gsize i = 0; i < G_N_ELEMENTS (formats); i++)
    if (!allows || allows (formats[i].gst, user_data))
      best = av_find_best_pix_fmt_of_2 (best, formats[i].av, format, FALSE, NULL);
  return best;
}

/* What is not stated is filled in, since stock elements replace an incomplete colorimetry by a
 * default, range and all. */
static GstVideoColorimetry
settle_colorimetry (const GdlFrameFormat *format, GdlColour colour)
{
  const GstVideoFormatInfo *layout = gst_video_format_get_info (format->format);
  const GstVideoTransferFunction transfer = gst_video_transfer_function_from_iso (colour.transfer);
  const GstVideoColorPrimaries primaries = gst_video_color_primaries_from_iso (colour.primaries);
  GstVideoColorMatrix matrix = gst_video_color_matrix_from_iso (colour.matrix);
  GstVideoColorimetry result;

  if (matrix == GST_VIDEO_COLOR_MATRIX_UNKNOWN || matrix == GST_VIDEO_COLOR_MATRIX_RGB)
    matrix = gdl_transfer_is_hdr (transfer) ? GST_VIDEO_COLOR_MATRIX_BT2020
                                            : gdl_video_guess_matrix (format->height);
  gst_video_colorimetry_from_string (&result, !GST_VIDEO_FORMAT_INFO_IS_YUV (layout)   ? "sRGB"
                                              : matrix == GST_VIDEO_COLOR_MATRIX_BT709 ? "bt709"
                                              : matrix == GST_VIDEO_COLOR_MATRIX_BT2020
                                                  ? "bt2020-10"
                                                  : "bt601");
  if (!GST_VIDEO_FORMAT_INFO_IS_RGB (layout)) {
    result.matrix = matrix;
    result.range =
        colour.is_full_range ? GST_VIDEO_COLOR_RANGE_0_255 : GST_VIDEO_COLOR_RANGE_16_235;
  }
  if (transfer != GST_VIDEO_TRANSFER_UNKNOWN)
    result.transfer = transfer;
  if (primaries != GST_VIDEO_COLOR_PRIMARIES_UNKNOWN)
    result.primaries = primaries;
  return result;
}

void
gdl_frame_format_complete (GdlFrameFormat *format, const GdlTrack *track, GdlColour colour,
                           AVRational pixel_aspect)
{
  if (track->pixel_aspect.num > 0 && track->pixel_aspect.den > 0)
    pixel_aspect = track->pixel_aspect;
  if (pixel_aspect.num <= 0 || pixel_aspect.den <= 0)
    pixel_aspect = (AVRational){1, 1};
  av_reduce (&format->pixel_aspect.num, &format->pixel_aspect.den, pixel_aspect.num,
             pixel_aspect.den, G_MAXINT);
  format->frame_rate = track->frame_rate;
  format->orientation = track->orientation;
  format->colorimetry = settle_colorimetry (format, colour);
}

void
gdl_frame_format_to_info (const GdlFrameFormat *format, GstVideoInfo *info)
{
  gst_video_info_set_format (info, format->format, format->width, format->height);
  info->interlace_mode = format->may_be_interlaced ? GST_VIDEO_INTERLACE_MODE_MIXED
                                                   : GST_VIDEO_INTERLACE_MODE_PROGRESSIVE;
  info->par_n = format->pixel_aspect.num;
  info->par_d = format->pixel_aspect.den;
  info->fps_n = format->frame_rate.num;
  info->fps_d = format->frame_rate.den;
  info->colorimetry = format->colorimetry;
}

GstCaps *
gdl_frame_format_to_caps (const GdlFrameFormat *format)
{
  GstVideoInfo info;
  GstCaps *caps;

  gdl_frame_format_to_info (format, &info);
  caps = gst_video_info_to_caps (&info);
  if (format->is_on_gpu)
    gst_caps_set_features_simple (caps, gst_caps_features_new_single (GDL_CUDA_FEATURE));
  return caps;
}

GstBuffer *
gdl_frame_pack (GstBuffer *frame, const GstVideoInfo *given, const GstVideoInfo *wanted,
                GstVideoConverter *converter)
{
  GstBuffer *result = gst_buffer_new_allocate (NULL, wanted->size, NULL);
  GstVideoFrame from, to;

  gst_buffer_copy_into (result, frame, GST_BUFFER_COPY_FLAGS | GST_BUFFER_COPY_TIMESTAMPS, 0, -1);
  gst_video_frame_map (&from, given, frame, GST_MAP_READ);
  gst_video_frame_map (&to, wanted, result, GST_MAP_WRITE);
  if (converter)
    gst_video_converter_frame (converter, &from, &to);
  else
    gst_video_frame_copy (&to, &from);
  gst_video_frame_unmap (&to);
  gst_video_frame_unmap (&from);
  gst_buffer_unref (frame);
  return result;
}
