/* Turns an item's transfer function and primaries into the numbers of its tone mapping.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/paths.h"

typedef struct {
  gdouble x, y, z;
} Xyz;

static Xyz
chromaticity (gdouble x, gdouble y, gdouble scale)
{
  return (Xyz){x * scale, y * scale, (1 - x - y) * scale};
}

static gdouble
determinant (Xyz a, Xyz b, Xyz c)
{
  return a.x * (b.y * c.z - b.z * c.y) - a.y * (b.x * c.z - b.z * c.x) +
         a.z * (b.x * c.y - b.y * c.x);
}

/* How much of primaries[@index] is in @colour, by Cramer's rule. */
static gdouble
share_of (const Xyz primaries[3], gint index, Xyz colour)
{
  const Xyz next = primaries[(index + 1) % 3], last = primaries[(index + 2) % 3];

  return determinant (colour, next, last) / determinant (primaries[index], next, last);
}

/* Red, green and blue, each as bright as it is in a white of luminance 1. */
static void
find_primaries (GstVideoColorPrimaries name, Xyz primaries[3])
{
  const GstVideoColorPrimariesInfo *info = gst_video_color_primaries_get_info (name);
  const Xyz white = chromaticity (info->Wx, info->Wy, 1 / info->Wy);
  const Xyz units[3] = {chromaticity (info->Rx, info->Ry, 1), chromaticity (info->Gx, info->Gy, 1),
                        chromaticity (info->Bx, info->By, 1)};

  for (gint i = 0; i < 3; i++)
    primaries[i] = chromaticity (units[i].x, units[i].y, share_of (units, i, white));
}

GdlTone
gdl_item_get_tone (const GdlPreprocessItem *item)
{
  GdlTone tone = {GDL_TRANSFER_SDR};
  Xyz own[3], bt709[3];

  if (!gdl_transfer_is_hdr (item->transfer))
    return tone;
  tone.transfer =
      item->transfer == GST_VIDEO_TRANSFER_SMPTE2084 ? GDL_TRANSFER_PQ : GDL_TRANSFER_HLG;
  find_primaries (item->primaries, own);
  find_primaries (GST_VIDEO_COLOR_PRIMARIES_BT709, bt709);
  for (gint from = 0; from < 3; from++) {
    tone.luminance[from] = (gfloat)own[from].y;
    for (gint to = 0; to < 3; to++)
      tone.to_bt709[to][from] = (gfloat)share_of (bt709, to, own[from]);
  }
  return tone;
}
