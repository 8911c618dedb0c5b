/* How the kernels of kernels.cuh read a frame's pixels, singly and four at a time.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/params.h"

#include <type_traits>

/* Four pixels of a buffer row, from a column that is a multiple of four. */
struct Quad {
  GdlRgb pixels[GDL_QUAD];
};

GDL_INLINE const uint8_t *
row_start (const GdlPreprocessParams &params, const Style &style, int component, int y)
{
  return params.components[component] + gdl_row_offset (&params, &style.sampling, component, y);
}

GDL_INLINE GdlRgb
read_pixel (const GdlPreprocessParams &params, const Style &style, int x, int y)
{
  float samples[3];

#pragma unroll
  for (int i = 0; i < 3; i++)
    samples[i] = gdl_sample_read (&style.sampling, row_start (params, style, i, y) +
                                                       gdl_column_offset (&style.sampling, i, x));

  const GdlRgb pixel = style.sampling.yuv
                           ? gdl_rgb_from_yuv (&style.colour, samples[0], samples[1], samples[2])
                           : gdl_rgb_from_rgb (&style.colour, samples[0], samples[1], samples[2]);

  return to_sdr (style, pixel, 255);
}

/* The samples of a quad as they lie in memory: four of luma, or U, V, U, V. */
template <GdlPacking packing>
using Samples = std::conditional_t<packing == GDL_PACKING_P010, uint2, uint32_t>;

template <typename Vector>
GDL_INLINE Vector
read_vector (const GdlPreprocessParams &params, int component, int x, int row)
{
  const auto *column =
      (const uint8_t *)((const Vector *)params.components[component] + (unsigned)x / GDL_QUAD);

  return __ldg ((const Vector *)(column + (ptrdiff_t)row * params.strides[component]));
}

template <GdlPacking packing>
GDL_INLINE Samples<packing>
read_luma (const GdlPreprocessParams &params, int x, int y)
{
  return read_vector<Samples<packing>> (params, 0, x, y);
}

template <GdlPacking packing>
GDL_INLINE Samples<packing>
read_chroma (const GdlPreprocessParams &params, int x, int y)
{
  if constexpr (packing == GDL_PACKING_I420)
    return __byte_perm (read_vector<uint16_t> (params, 1, x, y >> 1),
                        read_vector<uint16_t> (params, 2, x, y >> 1), 0x5140);
  else
    return read_vector<Samples<packing>> (params, 1, x, y >> 1);
}

GDL_INLINE float4
unpack (const GdlSampling *, uint32_t bytes)
{
  return make_float4 (__byte_perm (bytes, 0, 0x4440), __byte_perm (bytes, 0, 0x4441),
                      __byte_perm (bytes, 0, 0x4442), __byte_perm (bytes, 0, 0x4443));
}

GDL_INLINE float4
unpack (const GdlSampling *sampling, uint2 words)
{
  return make_float4 (gdl_sample_from_word (sampling, words.x & 0xffff),
                      gdl_sample_from_word (sampling, words.x >> 16),
                      gdl_sample_from_word (sampling, words.y & 0xffff),
                      gdl_sample_from_word (sampling, words.y >> 16));
}

/* With @white as the highest level. */
template <typename Packed>
GDL_INLINE Quad
to_quad (const Style &style, Packed packed_luma, Packed packed_chroma, float white)
{
  const float4 luma = unpack (&style.sampling, packed_luma);
  const float4 chroma = unpack (&style.sampling, packed_chroma);
  const auto convert = [&] (float y, float u, float v) {
    return to_sdr (style, gdl_scaled_rgb_from_yuv (&style.colour, y, u, v, white), white);
  };

  return {{convert (luma.x, chroma.x, chroma.y), convert (luma.y, chroma.x, chroma.y),
           convert (luma.z, chroma.z, chroma.w), convert (luma.w, chroma.z, chroma.w)}};
}

/* Only GDL_PACKING_OTHER may reach past the region's end; it repeats the last pixel there. */
template <GdlPacking packing>
GDL_INLINE Quad
read_quad (const GdlPreprocessParams &params, const Style &style, int x, int y)
{
  if constexpr (packing == GDL_PACKING_OTHER) {
    Quad quad;

#pragma unroll
    for (int i = 0; i < GDL_QUAD; i++)
      quad.pixels[i] =
          read_pixel (params, style, min (x + i, params.x.start + params.x.length - 1), y);
    return quad;
  } else {
    return to_quad (style, read_luma<packing> (params, x, y), read_chroma<packing> (params, x, y),
                    255);
  }
}

/* The quads of an even row and of the next, which share their chroma. */
template <GdlPacking packing> struct RowPair {
  Samples<packing> upper, lower, chroma;
};

/* Rows beyond @last repeat it. */
template <GdlPacking packing>
GDL_INLINE RowPair<packing>
read_pair (const GdlPreprocessParams &params, int x, int y, int last)
{
  return {read_luma<packing> (params, x, min (y, last)),
          read_luma<packing> (params, x, min (y + 1, last)),
          read_chroma<packing> (params, x, min (y, last))};
}

/* How to read quads that end at or before the column @end. */
GDL_INLINE GdlPacking
packing_up_to (const GdlPreprocessParams &params, int end)
{
  return end <= params.x.start + params.x.length ? (GdlPacking)params.packing : GDL_PACKING_OTHER;
}

GDL_INLINE int
quad_start (int x)
{
  return x & ~(GDL_QUAD - 1);
}
