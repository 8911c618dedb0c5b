/* The segments of a JPEG file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/jpeg.h"

gboolean
gdl_jpeg_next_segment (GdlJpegSegment *segment, const guint8 *end)
{
  for (const guint8 *at = segment->data + segment->size;
       end - at >= 2 && (at = memchr (at, 0xff, end - at - 1)); at++) {
    const guint marker = at[1];
    gssize length;

    if (marker < GDL_JPEG_SOF0 || marker == 0xff ||
        (marker >= GDL_JPEG_RST0 && marker < GDL_JPEG_SOI))
      continue;
    if (marker == GDL_JPEG_SOI || marker == GDL_JPEG_EOI) {
      *segment = (GdlJpegSegment){marker, at + 2, 0};
      return TRUE;
    }
    length = end - at >= 4 ? GST_READ_UINT16_BE (at + 2) : 0;
    if (length < 2 || length > end - at - 2)
      break;
    *segment = (GdlJpegSegment){marker, at + 4, length - 2};
    return TRUE;
  }
  return FALSE;
}

gsize
gdl_jpeg_measure (const guint8 *file, gsize size)
{
  GdlJpegSegment segment = {.data = file};

  while (gdl_jpeg_next_segment (&segment, file + size))
    if (segment.marker == GDL_JPEG_EOI)
      return segment.data - file;
  return 0;
}
