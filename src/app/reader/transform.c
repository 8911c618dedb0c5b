/* From a frame to its row of a batch: the settings, and what is chosen for each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/transform.h"

#include "config/preprocessing.h"

#include <math.h>

/* As in torchvision's RandomResizedCrop. */
#define CROP_ATTEMPTS 10
#define WIDEST_CROP (4.0 / 3)

/* SplitMix64. A GRand takes microseconds to seed, and each frame would need one. */
guint64
gdl_seed_mix (guint64 seed, guint64 number)
{
  guint64 bits = seed + (number + 1) * G_GUINT64_CONSTANT (0x9e3779b97f4a7c15);

  bits = (bits ^ bits >> 30) * G_GUINT64_CONSTANT (0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * G_GUINT64_CONSTANT (0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

gdouble
gdl_seed_draw (guint64 *seed)
{
  *seed = gdl_seed_mix (*seed, 0);
  return ldexp ((gdouble)(*seed >> 11), -53);
}

/* Pixels stay whole numbers, unless they are to be normalised. */
static gboolean
keep_size (GdlSettings *settings, GError **error)
{
  const gboolean normalises = gdl_settings_is_stated (settings, "mean") ||
                              gdl_settings_is_stated (settings, "std") ||
                              gdl_settings_is_stated (settings, "scale");

  if (gdl_settings_get_enum (settings, "fit") != GDL_FIT_STRETCH)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "fit needs a size to fit into. Give one.");
  return gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS, "width", "1", error) &&
         gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS, "height", "1", error) &&
         (normalises || gdl_settings_is_stated (settings, "dtype") ||
          gdl_settings_set_text (settings, GDL_SETTINGS_PREPROCESS, "dtype", "uint8", error));
}

gboolean
gdl_transform_settle (GdlTransform *self, const GdlSettings *stated, const GdlTensorInfo *input,
                      GError **error)
{
  g_autoptr (GdlSettings) settings = gdl_settings_copy (stated);

  self->keeps_size = !input && gdl_settings_get_uint (settings, "width") == 0 &&
                     gdl_settings_get_uint (settings, "height") == 0;
  g_set_str (&self->colorimetry, gdl_settings_get_string (settings, "colorimetry"));
  if (self->most_area > 0 &&
      (self->keeps_size || gdl_settings_get_enum (settings, "fit") != GDL_FIT_STRETCH))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "A random crop is stretched to the size. Give a size, and no fit.");
  /* A wrong colorimetry would otherwise be blamed on the first source. */
  return gdl_settings_check (settings, error) && gdl_colorimetry_check (self->colorimetry, error) &&
         (!self->keeps_size || keep_size (settings, error)) &&
         gdl_preprocess_config_settle (&self->config, settings, input, error) &&
         gdl_roi_settle (&self->roi, settings, error);
}

gboolean
gdl_transform_parse_crop (GdlTransform *self, const gchar *text, GError **error)
{
  gchar *end = "";

  self->least_area = self->most_area = 0;
  if (!text)
    return TRUE;
  self->least_area = g_ascii_strtod (text, &end);
  if (*end == ',')
    self->most_area = g_ascii_strtod (end + 1, &end);
  if (!*end && self->least_area > 0 && self->least_area <= self->most_area && self->most_area <= 1)
    return TRUE;
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "random-crop is '%s'. Give the least and the most share of the picture's area, "
                   "above 0 and up to 1, as in 0.08,1.",
                   text);
}

/* The range of shapes is the same for an upright picture and one on its side, and so is the chance
 * of each place. So the orientation plays no part. */
static GdlRect
choose_crop (const GdlTransform *self, GdlRect whole, gdouble pixel_aspect, guint64 *seed)
{
  const gdouble aspect = pixel_aspect * whole.width / whole.height;
  GdlRect crop = whole;

  for (guint i = 0; i < CROP_ATTEMPTS; i++) {
    const gdouble area =
        (gdouble)whole.width * whole.height *
        (self->least_area + gdl_seed_draw (seed) * (self->most_area - self->least_area));
    const gdouble shape = pow (WIDEST_CROP, 2 * gdl_seed_draw (seed) - 1) / pixel_aspect;
    const gdouble width = rint (sqrt (area * shape)), height = rint (sqrt (area / shape));

    if (width > 0 && width <= whole.width && height > 0 && height <= whole.height)
      return (GdlRect){whole.x + (gint)(gdl_seed_draw (seed) * (whole.width - width + 1)),
                       whole.y + (gint)(gdl_seed_draw (seed) * (whole.height - height + 1)),
                       (gint)width, (gint)height};
  }
  if (aspect > WIDEST_CROP)
    crop.width = MAX ((gint)rint (whole.width * WIDEST_CROP / aspect), 1);
  else if (aspect < 1 / WIDEST_CROP)
    crop.height = MAX ((gint)rint (whole.height * WIDEST_CROP * aspect), 1);
  crop.x += (whole.width - crop.width) / 2;
  crop.y += (whole.height - crop.height) / 2;
  return crop;
}

/* Left and right as a player shows them. */
static GstVideoOrientationMethod
flip (GstVideoOrientationMethod orientation)
{
  static const GstVideoOrientationMethod flipped[] = {
      [GST_VIDEO_ORIENTATION_IDENTITY] = GST_VIDEO_ORIENTATION_HORIZ,
      [GST_VIDEO_ORIENTATION_HORIZ] = GST_VIDEO_ORIENTATION_IDENTITY,
      [GST_VIDEO_ORIENTATION_180] = GST_VIDEO_ORIENTATION_VERT,
      [GST_VIDEO_ORIENTATION_VERT] = GST_VIDEO_ORIENTATION_180,
      [GST_VIDEO_ORIENTATION_90R] = GST_VIDEO_ORIENTATION_UL_LR,
      [GST_VIDEO_ORIENTATION_UL_LR] = GST_VIDEO_ORIENTATION_90R,
      [GST_VIDEO_ORIENTATION_90L] = GST_VIDEO_ORIENTATION_UR_LL,
      [GST_VIDEO_ORIENTATION_UR_LL] = GST_VIDEO_ORIENTATION_90L,
  };

  return flipped[orientation];
}

gboolean
gdl_transform_plan (const GdlTransform *self, const GdlVideo *video, const GdlFrame *frame,
                    guint64 seed, GdlPreprocessConfig *config, GdlPreprocessItem *item,
                    GError **error)
{
  const gdouble pixel_aspect = (gdouble)video->info.par_n / video->info.par_d;
  GdlVideo shown = *video;
  GdlRect region;

  *config = self->config;
  if (!gdl_roi_clip (self->roi, frame->visible, &region, error))
    return FALSE;
  if (self->flip_chance > 0 && gdl_seed_draw (&seed) < self->flip_chance)
    shown.orientation = flip (shown.orientation);
  if (self->most_area > 0)
    region = choose_crop (self, region, pixel_aspect, &seed);
  if (self->keeps_size)
    gdl_find_shown_size (region.width, region.height, pixel_aspect, shown.orientation,
                         &config->framing.width, &config->framing.height);
  return gdl_preprocess_config_plan (config, &shown, region, frame, item, error);
}

void
gdl_find_shown_size (gint width, gint height, gdouble pixel_aspect,
                     GstVideoOrientationMethod orientation, gint *shown_width, gint *shown_height)
{
  const gboolean is_turned = gdl_turn_of (orientation).transpose;

  *(is_turned ? shown_height : shown_width) =
      (gint)CLAMP (rint (width * pixel_aspect), 1, GDL_MAX_TENSOR_SIDE);
  *(is_turned ? shown_width : shown_height) = height;
}
