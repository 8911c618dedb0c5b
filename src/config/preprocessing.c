/* Settling the preprocessing from the user's settings and the model's input.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/preprocessing.h"

#include "common/text.h"

#include <math.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackpreprocess", "Frames to model input")

static DLDataType
to_dl (GdlDType dtype)
{
  const DLDataType types[] = {
      [GDL_DTYPE_FLOAT32] = GDL_FLOAT32,
      [GDL_DTYPE_FLOAT16] = GDL_FLOAT16,
      [GDL_DTYPE_BFLOAT16] = GDL_BFLOAT16,
      [GDL_DTYPE_UINT8] = GDL_UINT8,
  };

  return types[dtype];
}

static gboolean
settle_triple (gdouble *values, const GdlSettings *settings, const gchar *name,
               GdlChannels channels, GError **error)
{
  const gchar *text = gdl_settings_get_string (settings, name);
  const guint count = gdl_text_parse_numbers (text, values, 3);

  if (count == 1)
    values[1] = values[2] = values[0];
  else if (count != 3 || channels == GDL_CHANNELS_GRAY)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s is '%s'. Give one number%s, with points for decimals.", name, text,
                     channels == GDL_CHANNELS_GRAY ? " for a tensor of one channel"
                                                   : ", or three with commas between them");
  return TRUE;
}

static gboolean
settle_normalisation (GdlPreprocessConfig *config, const GdlSettings *settings, GError **error)
{
  const gboolean bytes = gdl_dtype_equal (config->dtype, GDL_UINT8);

  config->scale = bytes && !gdl_settings_is_stated (settings, "scale")
                      ? 1
                      : gdl_settings_get_double (settings, "scale");
  config->pad_value = gdl_settings_get_double (settings, "pad-value");
  if (!settle_triple (config->mean, settings, "mean", config->channels, error) ||
      !settle_triple (config->std, settings, "std", config->channels, error))
    return FALSE;
  if (config->std[0] == 0 || config->std[1] == 0 || config->std[2] == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "std is '%s', and values are divided by it. Give numbers other than 0.",
                     gdl_settings_get_string (settings, "std"));
  if (config->scale == 0)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "scale is 0, which would blank the picture. Give a number such as 1 or 0.00392157.");
  return TRUE;
}

gboolean
gdl_refuse_input (const GdlTensorInfo *input, const gchar *complaint, GError **error)
{
  g_autofree gchar *text = gdl_tensor_info_to_string (input);

  return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "The model's input '%s' is %s, %s", input->name,
                   text, complaint);
}

static gboolean
settle_dtype (GdlPreprocessConfig *config, const GdlSettings *settings, const GdlTensorInfo *input,
              GError **error)
{
  config->dtype = to_dl (gdl_settings_get_enum (settings, "dtype"));
  if (!input || input->dtype.bits == 0 || gdl_dtype_equal (input->dtype, config->dtype))
    return TRUE;
  if (gdl_settings_is_stated (settings, "dtype"))
    return gdl_refuse_input (input, "which contradicts dtype. Leave dtype unset.", error);
  config->dtype = input->dtype;
  for (GdlDType known = GDL_DTYPE_FLOAT32; known <= GDL_DTYPE_UINT8; known++)
    if (gdl_dtype_equal (to_dl (known), input->dtype))
      return TRUE;
  return gdl_refuse_input (
      input,
      "but pictures become float32, float16, bfloat16 or uint8. Export the model "
      "for one of those, or bind a tensor with inputs.",
      error);
}

static gboolean
is_channel_count (gint64 length)
{
  return length == 1 || length == 3;
}

/* @dims are the input's last three dimensions. */
static gboolean
settle_layout (GdlPreprocessConfig *config, const GdlSettings *settings, const GdlTensorInfo *input,
               const gint64 *dims, GError **error)
{
  gint64 channels;

  if (!gdl_settings_is_stated (settings, "layout"))
    config->layout = !is_channel_count (dims[0]) && is_channel_count (dims[2]) ? GDL_LAYOUT_NHWC
                                                                               : GDL_LAYOUT_NCHW;
  channels = dims[config->layout == GDL_LAYOUT_NCHW ? 0 : 2];
  if (channels >= 0 && !is_channel_count (channels))
    return gdl_refuse_input (
        input,
        gdl_settings_is_stated (settings, "layout")
            ? "which contradicts layout. Leave layout unset."
            : "which is not a picture of 1 or 3 channels. Bind a tensor to it with inputs.",
        error);
  if (channels == 1 && !gdl_settings_is_stated (settings, "channels"))
    config->channels = GDL_CHANNELS_GRAY;
  if (channels >= 0 && (channels == 1) != (config->channels == GDL_CHANNELS_GRAY))
    return gdl_refuse_input (
        input, "which contradicts channels. Set channels=gray for one, and rgb or bgr for three.",
        error);
  return TRUE;
}

static gboolean
settle_side (gint *side, gint64 declared, const GdlTensorInfo *input, GError **error)
{
  if (declared < 0)
    return TRUE;
  if (declared == 0 || declared > G_MAXINT)
    return gdl_refuse_input (input, "which no picture fits. Export the model again.", error);
  if (*side != 0 && *side != declared)
    return gdl_refuse_input (input, "which contradicts width or height. Leave them unset.", error);
  *side = (gint)declared;
  return TRUE;
}

static gboolean
settle_shape (GdlPreprocessConfig *config, const GdlSettings *settings, const GdlTensorInfo *input,
              GError **error)
{
  const gint64 *dims, *size;

  if (input->ndim != 3 && input->ndim != 4)
    return gdl_refuse_input (input, "which is not a picture. Bind a tensor to it with inputs.",
                             error);
  dims = input->shape + input->ndim - 3;
  if (!settle_layout (config, settings, input, dims, error))
    return FALSE;
  size = dims + (config->layout == GDL_LAYOUT_NCHW);
  if (gdl_fit_varies (config->framing.fit) && (size[0] >= 0 || size[1] >= 0)) {
    g_autofree gchar *complaint =
        g_strdup_printf ("but fit=%s needs a dynamic size. Choose another fit.",
                         gdl_settings_get_nick ("fit", config->framing.fit));

    return gdl_refuse_input (input, complaint, error);
  }
  return settle_side (&config->framing.height, size[0], input, error) &&
         settle_side (&config->framing.width, size[1], input, error);
}

static gboolean
check_size (GdlFraming *framing, const GdlTensorInfo *input, GError **error)
{
  if (framing->fit == GDL_FIT_SHORTEST_EDGE && (!framing->width || !framing->height))
    framing->width = framing->height = MAX (framing->width, framing->height);
  if (framing->width && framing->height)
    return TRUE;
  if (input && input->ndim >= 0)
    return gdl_refuse_input (input, "so its size is not fixed. Set width and height.", error);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "Nothing says what size the tensor has. Set width and height.");
}

static gboolean
check_fit (const GdlFraming *framing, GError **error)
{
  if (framing->crop_fraction != 1 && !gdl_fit_crops (framing->fit))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "crop-fraction has no effect with this fit. Set fit=crop too.");
  if (framing->longest_edge && framing->fit != GDL_FIT_SHORTEST_EDGE)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "longest-edge has no effect with this fit. Set fit=shortest-edge too.");
  if (framing->size_multiple != 1 && framing->fit != GDL_FIT_CLOSEST_EDGE &&
      framing->fit != GDL_FIT_LETTERBOX_RECT)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "size-multiple has no effect with this fit. Set fit=closest-edge or "
                     "fit=letterbox-rect too.");
  return TRUE;
}

gboolean
gdl_preprocess_config_settle (GdlPreprocessConfig *config, const GdlSettings *settings,
                              const GdlTensorInfo *input, GError **error)
{
  *config = (GdlPreprocessConfig){
      .framing.fit = gdl_settings_get_enum (settings, "fit"),
      .framing.width = (gint)gdl_settings_get_uint (settings, "width"),
      .framing.height = (gint)gdl_settings_get_uint (settings, "height"),
      .framing.crop_fraction = gdl_settings_get_double (settings, "crop-fraction"),
      .framing.crop_rounding = gdl_settings_get_enum (settings, "crop-rounding"),
      .framing.longest_edge = (gint)gdl_settings_get_uint (settings, "longest-edge"),
      .framing.size_multiple = (gint)gdl_settings_get_uint (settings, "size-multiple"),
      .interpolation = gdl_settings_get_enum (settings, "interpolation"),
      .channels = gdl_settings_get_enum (settings, "channels"),
      .layout = gdl_settings_get_enum (settings, "layout"),
      .tone_map = gdl_settings_get_boolean (settings, "tone-map"),
      .deinterlace = gdl_settings_get_boolean (settings, "deinterlace"),
  };
  if (!check_fit (&config->framing, error) ||
      (input && input->ndim >= 0 && !settle_shape (config, settings, input, error)) ||
      !settle_dtype (config, settings, input, error) ||
      !check_size (&config->framing, input, error))
    return FALSE;
  GST_INFO ("tensors are %dx%d %s %s, by the settings%s", config->framing.width,
            config->framing.height, gdl_dtype_name (config->dtype),
            gdl_settings_get_nick ("layout", config->layout),
            input && input->ndim >= 0 ? " and the model's declared input" : " alone");
  return settle_normalisation (config, settings, error);
}

gboolean
gdl_roi_settle (GdlRect *roi, const GdlSettings *settings, GError **error)
{
  const gchar *text = gdl_settings_get_string (settings, "roi");
  gdouble values[4];
  gboolean valid;

  *roi = (GdlRect){0, 0, G_MAXINT, G_MAXINT};
  if (!text)
    return TRUE;
  valid = gdl_text_parse_numbers (text, values, 4) == 4 && values[2] >= 1 && values[3] >= 1;
  for (guint i = 0; valid && i < 4; i++)
    valid = values[i] == floor (values[i]) && fabs (values[i]) <= G_MAXINT;
  if (!valid)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "roi is '%s'. Give x,y,width,height in whole pixels, with a size of at least 1.", text);
  *roi = (GdlRect){(gint)values[0], (gint)values[1], (gint)values[2], (gint)values[3]};
  return TRUE;
}

gboolean
gdl_roi_clip (GdlRect roi, GdlRect visible, GdlRect *region, GError **error)
{
  return gdl_rect_intersect (roi, visible, region) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "roi is %d,%d,%d,%d, which lies outside the frame of %dx%d. Move it inside.",
                   roi.x, roi.y, roi.width, roi.height, visible.width, visible.height);
}

gboolean
gdl_preprocess_config_plan (const GdlPreprocessConfig *config, const GdlVideo *video, GdlRect roi,
                            const GdlFrame *frame, GdlPreprocessItem *item, GError **error)
{
  GdlRect region;

  *item = (GdlPreprocessItem){
      .frame = frame,
      .matrix = video->matrix,
      .full_range = video->full_range,
      .config = config,
      .transfer = config->tone_map ? video->transfer : GST_VIDEO_TRANSFER_UNKNOWN,
      .primaries = video->primaries,
      .field = config->deinterlace ? frame->first_field : GDL_FIELD_BOTH,
  };
  return gdl_roi_clip (roi, frame->visible, &region, error) &&
         gdl_geometry_init (&item->geometry, video, region, &config->framing, error);
}

static void
set_triple (GstStructure *description, const gchar *name, const gdouble *values)
{
  gchar parts[3][G_ASCII_DTOSTR_BUF_SIZE];
  g_autofree gchar *text = NULL;

  for (guint i = 0; i < 3; i++)
    g_ascii_formatd (parts[i], sizeof parts[i], "%.9g", values[i]);
  text = g_strjoin (",", parts[0], parts[1], parts[2], NULL);
  gst_structure_set (description, name, G_TYPE_STRING,
                     values[0] == values[1] && values[1] == values[2] ? parts[0] : text, NULL);
}

static void
set_nick (GstStructure *description, const gchar *name, guint value)
{
  gst_structure_set (description, name, G_TYPE_STRING, gdl_settings_get_nick (name, (gint)value),
                     NULL);
}

void
gdl_preprocess_config_to_structure (const GdlPreprocessConfig *config, GstStructure *description)
{
  gst_structure_set (description, "width", G_TYPE_INT, config->framing.width, "height", G_TYPE_INT,
                     config->framing.height, "crop-fraction", G_TYPE_DOUBLE,
                     config->framing.crop_fraction, "dtype", G_TYPE_STRING,
                     gdl_dtype_name (config->dtype), "scale", G_TYPE_DOUBLE, config->scale,
                     "pad-value", G_TYPE_DOUBLE, config->pad_value, NULL);
  set_triple (description, "mean", config->mean);
  set_triple (description, "std", config->std);
  set_nick (description, "fit", config->framing.fit);
  if (gdl_fit_crops (config->framing.fit))
    set_nick (description, "crop-rounding", config->framing.crop_rounding);
  if (config->framing.longest_edge)
    gst_structure_set (description, "longest-edge", G_TYPE_INT, config->framing.longest_edge, NULL);
  set_nick (description, "interpolation", config->interpolation);
  set_nick (description, "channels", config->channels);
  set_nick (description, "layout", config->layout);
}
