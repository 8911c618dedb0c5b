/* The preprocessing kernels for SDR video.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/params.h"

using Style = GdlStyle;

GDL_INLINE const Style &
style_of (const GdlPreprocessBatch &batch, const GdlPreprocessParams &params)
{
  return batch.styles[params.style];
}

#define PACKS_8_BITS 1

GDL_INLINE GdlRgb
to_sdr (const Style &, GdlRgb pixel, float)
{
  return pixel;
}

#include "preprocess/kernels.cuh"
