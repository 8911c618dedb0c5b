/* The preprocessing kernels for PQ and HLG video.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/params.h"

struct Style : GdlStyle {
  GdlTone tone;
};

GDL_INLINE Style
style_of (const GdlPreprocessBatch &batch, const GdlPreprocessParams &params)
{
  return {batch.styles[params.style], batch.tone};
}

/* HDR in 8 bits is too rare for code of its own. */
#define PACKS_8_BITS 0

/* With @white as the highest level. gdl_host_tone_map() takes the same steps. */
GDL_INLINE GdlRgb
to_sdr (const Style &style, GdlRgb pixel, float white)
{
  const GdlTone &tone = style.tone;
  const float r = pixel.r * (1 / white), g = pixel.g * (1 / white), b = pixel.b * (1 / white);
  float gain = 1;
  GdlRgb own;

  if (tone.transfer == GDL_TRANSFER_PQ) {
    own = {gdl_pq_to_light (r), gdl_pq_to_light (g), gdl_pq_to_light (b)};
  } else {
    own = {gdl_hlg_to_scene (r), gdl_hlg_to_scene (g), gdl_hlg_to_scene (b)};
    gain = gdl_hlg_gain (gdl_rgb_weigh (own, tone.luminance));
  }

  const GdlRgb light = {gdl_rgb_weigh (own, tone.to_bt709[0]),
                        gdl_rgb_weigh (own, tone.to_bt709[1]),
                        gdl_rgb_weigh (own, tone.to_bt709[2])};

  gain *= gdl_eetf_gain (gain * gdl_max (light.r, gdl_max (light.g, light.b)));
  return {white * gdl_sdr_from_light (gain * light.r), white * gdl_sdr_from_light (gain * light.g),
          white * gdl_sdr_from_light (gain * light.b)};
}

#include "preprocess/kernels.cuh"
