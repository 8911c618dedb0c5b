/* Turns an item's format, colorimetry, geometry and config into plain numbers.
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

static gboolean
rounds (const GdlPreprocessConfig *config)
{
  return config->interpolation == GDL_INTERPOLATION_ANTIALIAS_8BIT ||
         config->interpolation == GDL_INTERPOLATION_BICUBIC_8BIT;
}

static GdlEncoding
describe_encoding (const GdlPreprocessConfig *config)
{
  GdlEncoding encoding = {
      .pad = config->pad_value,
      .element = element_of (config->dtype),
      .gray = config->channels == GDL_CHANNELS_GRAY,
      .bgr = config->channels == GDL_CHANNELS_BGR,
      .interleaved = config->layout == GDL_LAYOUT_NHWC && config->channels != GDL_CHANNELS_GRAY,
      .rounds = rounds (config),
  };

  for (gint channel = 0; channel < (encoding.gray ? 1 : 3); channel++) {
    encoding.gain[channel] = config->scale / config->std[channel];
    encoding.bias[channel] = -config->mean[channel] / config->std[channel];
  }
  return encoding;
}

GdlStyle
gdl_item_get_style (const GdlPreprocessItem *item)
{
  const GdlSampling sampling = describe_sampling (item->frame->format);

  return (GdlStyle){sampling, describe_colour (&sampling, item->matrix, item->full_range),
                    describe_encoding (item->config)};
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

/* The rows that are read: every @step-th of each plane, from its row @offset. @start and @length
 * count among those. */
typedef struct {
  gint offset, step;
  gint start, length;
} Rows;

/* A field is a picture of half the height, whose chroma rows alternate with the other's as its luma
 * rows do. Stretched over the region, it lies within half a row of its place in the frame. */
static Rows
find_rows (const GdlPreprocessItem *item)
{
  const GdlRect region = item->geometry.region;
  const gint offset = item->field == GDL_FIELD_BOTTOM;
  const gint sub_y = (gint)item->frame->format->h_sub[component_of (item->frame->format, 1)];
  const gint chroma_rows = (GST_VIDEO_SUB_SCALE (sub_y, item->frame->height) + 1 - offset) / 2;
  const gint start = (region.y + 1 - offset) / 2;
  /* In 4:2:0 with 4n + 2 rows, the last row of the bottom field has no chroma. */
  const gint end = MIN ((region.y + region.height + 1 - offset) / 2, chroma_rows << sub_y);

  if (item->field == GDL_FIELD_BOTH || end <= start)
    return (Rows){0, 1, region.y, region.height};
  return (Rows){offset, 2, start, end - start};
}

GdlPreprocessParams
gdl_item_get_params (const GdlPreprocessItem *item)
{
  const GdlFrame *frame = item->frame;
  const GdlGeometry *geometry = &item->geometry;
  const GdlRect region = geometry->region;
  const GdlTurn turn = gdl_turn_of (geometry->orientation);
  const Rows rows = find_rows (item);
  GdlPreprocessParams params = {
      .output = item->output,
      .x = describe_axis (geometry, turn.transpose, region.x, region.width, turn.mirror_x),
      .y = describe_axis (geometry, !turn.transpose, rows.start, rows.length, turn.mirror_y),
      .transpose = turn.transpose,
  };

  for (guint i = 0; i < 3; i++) {
    const guint component = component_of (frame->format, i);
    const guint plane = frame->format->plane[component];

    params.components[i] = frame->planes[plane] + (ptrdiff_t)rows.offset * frame->strides[plane] +
                           gdl_video_get_sample_offset (frame->format, component);
    params.strides[i] = rows.step * frame->strides[plane];
  }
  return params;
}

static gboolean
keeps_size (const GdlPreprocessItem *item)
{
  const GdlRect placed = item->geometry.placed;
  const gboolean transposed = gdl_turn_of (item->geometry.orientation).transpose;

  return item->geometry.region.width == (transposed ? placed.height : placed.width) &&
         find_rows (item).length == (transposed ? placed.width : placed.height);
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

  /* Every filter then gives the pixel itself, and the nearest costs the least. */
  if (keeps_size (item) && !rounds (item->config))
    return GDL_FILTER_NEAREST;
  return filters[item->config->interpolation];
}
