/* The steps of tone mapping, from a PQ or HLG signal in 0 to 1 to an SDR one. Compiled both as C
 * and as CUDA. Light is in units of HDR reference white, which becomes the SDR display's peak.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/pixel.h"

typedef enum {
  GDL_TRANSFER_SDR, /* or HDR that is left as it is */
  GDL_TRANSFER_PQ,
  GDL_TRANSFER_HLG,
} GdlTransferFunction;

/* It has no padding bytes, so that memcmp() can compare two. */
typedef struct {
  uint32_t transfer; /* a GdlTransferFunction */
  /* What the light of the frame's primaries adds to luminance, and to each primary of BT.709. */
  float luminance[3], to_bt709[3][3];
} GdlTone;

/* In cd/m2: reference white by ITU-R BT.2408, and the nominal peak of HLG, which serves for PQ too
 * because the curve is flat there. Then the PQ signals of both. */
#define GDL_HDR_WHITE 203.F
#define GDL_HDR_PEAK 1000.F
#define GDL_HDR_WHITE_PQ 0.58068888F
#define GDL_HDR_PEAK_PQ 0.75182710F

/* The constants of ITU-R BT.2100. */
#define GDL_PQ_PEAK 10000.F
#define GDL_PQ_M1 (2610.F / 16384)
#define GDL_PQ_M2 (2523.F / 32)
#define GDL_PQ_C1 (3424.F / 4096)
#define GDL_PQ_C2 (2413.F / 128)
#define GDL_PQ_C3 (2392.F / 128)
#define GDL_HLG_A 0.17883277F
#define GDL_HLG_B 0.28466892F
#define GDL_HLG_C 0.55991073F
#define GDL_HLG_GAMMA 1.2F

#define GDL_BT1886_GAMMA 2.4F
#define GDL_LN2 0.69314718F

GDL_INLINE float
gdl_max (float a, float b)
{
  return a > b ? a : b;
}

GDL_INLINE float
gdl_divide (float dividend, float divisor)
{
#ifdef __CUDACC__
  return __fdividef (dividend, divisor);
#else
  return dividend / divisor;
#endif
}

/* Anything less than 2^-60 counts as that, which leaves neither infinity nor NaN. */
GDL_INLINE float
gdl_log2 (float value)
{
#ifdef __CUDACC__
  return __log2f (gdl_max (value, 0x1p-60F));
#else
  return log2f (gdl_max (value, 0x1p-60F));
#endif
}

GDL_INLINE float
gdl_power (float base, float exponent)
{
  return exp2f (gdl_log2 (base) * exponent);
}

/* The EOTF, in terms of 1 - signal^(1/m2). That is a series here, since the standard's form loses
 * two digits of a float. */
GDL_INLINE float
gdl_pq_to_light (float signal)
{
  const float x = gdl_log2 (signal) * (GDL_LN2 / GDL_PQ_M2);
  const float lack = -x * (1 + x * (0.5F + x * (1.F / 6 + x * (1.F / 24))));
  const float base = gdl_divide (1 - GDL_PQ_C1 - lack, GDL_PQ_C2 - GDL_PQ_C3 + GDL_PQ_C3 * lack);

  return GDL_PQ_PEAK / GDL_HDR_WHITE * gdl_power (base, 1 / GDL_PQ_M1);
}

GDL_INLINE float
gdl_pq_from_light (float light)
{
  const float y = gdl_power (light * (GDL_HDR_WHITE / GDL_PQ_PEAK), GDL_PQ_M1);

  return gdl_power (gdl_divide (GDL_PQ_C1 + GDL_PQ_C2 * y, 1 + GDL_PQ_C3 * y), GDL_PQ_M2);
}

/* The inverse OETF, to the scene's light in 0 to 1. */
GDL_INLINE float
gdl_hlg_to_scene (float signal)
{
  const float upper = exp2f ((signal - GDL_HLG_C) * (1 / GDL_HLG_A / GDL_LN2)) + GDL_HLG_B;

  return signal <= 0.5F ? signal * signal * (1.F / 3) : upper * (1.F / 12);
}

GDL_INLINE float
gdl_rgb_weigh (GdlRgb pixel, const float weights[3])
{
  return pixel.r * weights[0] + pixel.g * weights[1] + pixel.b * weights[2];
}

/* The OOTF: the factor from a scene of this @luminance to a display with the nominal peak. */
GDL_INLINE float
gdl_hlg_gain (float luminance)
{
  return GDL_HDR_PEAK / GDL_HDR_WHITE * gdl_power (luminance, GDL_HLG_GAMMA - 1);
}

/* The factor by which the EETF of ITU-R BT.2390 dims @light. With the knee where the report puts
 * it, its Hermite spline is this cubic. The brightest primary sets the factor of all three, which
 * keeps the hue. */
GDL_INLINE float
gdl_eetf_gain (float light)
{
  const float knee = 1.5F * GDL_HDR_WHITE_PQ - 0.5F * GDL_HDR_PEAK_PQ;
  const float rest = (GDL_HDR_PEAK_PQ - gdl_pq_from_light (light)) * (1 / (GDL_HDR_PEAK_PQ - knee));
  const float t = gdl_saturate (rest, 1);
  const float dimmed = gdl_pq_to_light (GDL_HDR_WHITE_PQ - (GDL_HDR_WHITE_PQ - knee) * t * t * t);

  return rest < 1 ? gdl_divide (dimmed, light) : 1;
}

/* Colours beyond BT.709, which need a primary's light below 0, are clipped here. */
GDL_INLINE float
gdl_sdr_from_light (float light)
{
  return gdl_saturate (gdl_power (light, 1 / GDL_BT1886_GAMMA), 1);
}
