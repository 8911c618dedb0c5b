/* Turns an item's format, colorimetry, geometry and recipe into plain numbers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/paths.h"

/* Gray reads its one component three times. */
static guint
component_of (const GstVideoFormatInfo *format, guint index)
{
  return GST_VIDEO_FORMAT_INFO_IS_GRAY (format) ? 0 : index;
}

/* GStreamer's table puts the V of P010 and its kin at 1, counting words; elsewhere it counts bytes.
 */
static guint
first_sample_offset (const GstVideoFormatInfo *format, guint component)
{
  const guint offset = format->poffset[component];

  return format->depth[component] > 8 ? GST_ROUND_UP_2 (offset) : offset;
}

static GdlSampling
describe_sampling (const GstVideoFormatInfo *format)
{
  const guint second = component_of (format, 1);

  return (GdlSampling){
      .step = {format->pixel_stride[0], format->pixel_stride[second]},
      .sub_x = format->w_sub[second],
      .sub_y = format->h_sub[second],
      .depth = format->depth[0],
      .shift = format->shift[0],
      .big_endian = format->depth[0] > 8 && !GST_VIDEO_FORMAT_INFO_IS_LE (format),
      .yuv = GST_VIDEO_FORMAT_INFO_IS_YUV (format),
  };
}

/* The levels are those of ITU-T H.273. */
static GdlColour
describe_colour (const GdlSampling *sampling, GstVideoColorMatrix matrix, gboolean full_range)
{
  const gdouble level = 1 << (sampling->depth - 8);
  const gdouble black = full_range ? 0 : 16 * level;
  const gdouble luma_range = full_range ? 256 * level - 1 : 219 * level;
  const gdouble chroma_range = full_range ? 256 * level - 1 : 224 * level;
  gdouble kr, kb;

  if (!sampling->yuv)
    return (GdlColour){.gain = 255 / luma_range, .bias = -255 * black / luma_range};

  if (!gst_video_color_matrix_get_Kr_Kb (matrix, &kr, &kb))
    g_return_val_if_reached ((GdlColour){0});
  return (GdlColour){
      .gain = 1 / luma_range,
      .bias = -black / luma_range,
      .neutral = 128 * level,
      .r_v = 2 * (1 - kr) / chroma_range,
      .g_u = -2 * (1 - kb) * kb / (1 - kr - kb) / chroma_range,
      .g_v = -2 * (1 - kr) * kr / (1 - kr - kb) / chroma_range,
      .b_u = 2 * (1 - kb) / chroma_range,
  };
}

static GdlElement
element_of (DLDataType dtype)
{
  if (gdl_dtype_equal (dtype, GDL_FLOAT16))
    return GDL_ELEMENT_FLOAT16;
  if (gdl_dtype_equal (dtype, GDL_BFLOAT16))
    return GDL_ELEMENT_BFLOAT16;
  return gdl_dtype_equal (dtype, GDL_UINT8) ? GDL_ELEMENT_UINT8 : GDL_ELEMENT_FLOAT32;
}

static GdlEncoding
describe_encoding (const GdlRecipe *recipe)
{
  GdlEncoding encoding = {
      .pad = recipe->pad_value,
      .element = element_of (recipe->dtype),
      .gray = recipe->channels == GDL_CHANNELS_GRAY,
      .bgr = recipe->channels == GDL_CHANNELS_BGR,
      .interleaved = recipe->layout == GDL_LAYOUT_NHWC && recipe->channels != GDL_CHANNELS_GRAY,
      .rounds = recipe->interpolation == GDL_INTERPOLATION_ANTIALIAS_8BIT ||
                recipe->interpolation == GDL_INTERPOLATION_BICUBIC_8BIT,
  };

  for (gint channel = 0; channel < (encoding.gray ? 1 : 3); channel++) {
    encoding.gain[channel] = recipe->scale / recipe->std[channel];
    encoding.bias[channel] = -recipe->mean[channel] / recipe->std[channel];
  }
  return encoding;
}

GdlStyle
gdl_item_get_style (const GdlPreprocessItem *item)
{
  const GdlSampling sampling = describe_sampling (item->frame->format);

  return (GdlStyle){sampling, describe_colour (&sampling, item->matrix, item->full_range),
                    describe_encoding (item->recipe)};
}

GdlFilter
gdl_item_get_filter (const GdlPreprocessItem *item)
{
  static const GdlFilter filters[] = {
      [GDL_INTERPOLATION_BILINEAR] = GDL_FILTER_LINEAR,
      [GDL_INTERPOLATION_NEAREST] = GDL_FILTER_NEAREST,
      [GDL_INTERPOLATION_ANTIALIAS] = GDL_FILTER_TRIANGLE,
      [GDL_INTERPOLATION_BICUBIC] = GDL_FILTER_CUBIC,
      [GDL_INTERPOLATION_ANTIALIAS_8BIT] = GDL_FILTER_ROUNDED_TRIANGLE,
      [GDL_INTERPOLATION_BICUBIC_8BIT] = GDL_FILTER_CUBIC,
  };

  return filters[item->recipe->interpolation];
}

/* @vertical is about the tensor. */
static GdlAxis
describe_axis (const GdlGeometry *geometry, gboolean vertical, gint start, gint length,
               gboolean mirror)
{
  const gint placed_length = vertical ? geometry->placed.height : geometry->placed.width;

  return (GdlAxis){
      /* Two divisions, as in OpenCV: their rounding decides which pixel is the nearest. */
      .ratio = 1 / ((gdouble)placed_length / length),
      .start = start,
      .length = length,
      .placed_start = vertical ? geometry->placed.y : geometry->placed.x,
      .placed_length = placed_length,
      .side = vertical ? geometry->height : geometry->width,
      .mirror = mirror,
  };
}

GdlJob
gdl_item_get_job (const GdlPreprocessItem *item)
{
  const GdlFrame *frame = item->frame;
  const GdlGeometry *geometry = &item->geometry;
  const GdlRect region = geometry->region;
  const GdlTurn turn = gdl_turn_of (geometry->orientation);
  GdlJob job = {
      .output = item->output,
      .x = describe_axis (geometry, turn.transpose, region.x, region.width, turn.mirror_x),
      .y = describe_axis (geometry, !turn.transpose, region.y, region.height, turn.mirror_y),
      .transpose = turn.transpose,
  };

  for (guint i = 0; i < 3; i++) {
    const guint component = component_of (frame->format, i);
    const guint plane = frame->format->plane[component];

    job.components[i] = frame->planes[plane] + first_sample_offset (frame->format, component);
    job.strides[i] = frame->strides[plane];
  }
  return job;
}
