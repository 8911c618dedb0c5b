/* The EXIF orientation of a picture's file.
 *
 * Upstream fault: libavcodec gives it only for JPEG. Needed for FFmpeg 7.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavcodec/pngdec.c
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/picture.h"

#include "decode/jpeg.h"

#include <libavutil/intreadwrite.h>

#define ORIENTATION_TAG 0x112
#define ENTRY_SIZE 12
#define TYPE_LONG 4
#define PREFIX "Exif\0"

static guint32
read_number (const guint8 *tiff, gsize at, gboolean is_long)
{
  if (tiff[0] == 'I')
    return is_long ? AV_RL32 (tiff + at) : AV_RL16 (tiff + at);
  return is_long ? AV_RB32 (tiff + at) : AV_RB16 (tiff + at);
}

guint32
gdl_tiff_read_tag (const guint8 *tiff, gsize size, guint tag)
{
  gsize at;

  if (size < 8 || (memcmp (tiff, "II", 2) != 0 && memcmp (tiff, "MM", 2) != 0))
    return 0;
  at = (gsize)read_number (tiff, 4, TRUE) + 2;
  for (guint left = at <= size ? read_number (tiff, at - 2, FALSE) : 0;
       left > 0 && at + ENTRY_SIZE <= size; left--, at += ENTRY_SIZE)
    if (read_number (tiff, at, FALSE) == tag)
      return read_number (tiff, at + 8, read_number (tiff, at + 2, FALSE) == TYPE_LONG);
  return 0;
}

/* EXIF is a TIFF file with no pixels. */
static guint32
read_tiff (const guint8 *tiff, gsize size)
{
  if (size >= sizeof PREFIX && memcmp (tiff, PREFIX, sizeof PREFIX) == 0) {
    tiff += sizeof PREFIX;
    size -= sizeof PREFIX;
  }
  return gdl_tiff_read_tag (tiff, size, ORIENTATION_TAG);
}

static guint32
read_jpeg (const guint8 *file, gsize size)
{
  GdlJpegSegment segment = {.data = file};

  while (gdl_jpeg_next_segment (&segment, file + size) && segment.marker != GDL_JPEG_SOS)
    if (segment.marker == GDL_JPEG_APP1 && segment.size >= sizeof PREFIX &&
        memcmp (segment.data, PREFIX, sizeof PREFIX) == 0)
      return read_tiff (segment.data, segment.size);
  return 0;
}

gsize
gdl_png_find_exif (const guint8 *file, gsize size, gsize *length)
{
  for (gsize at = 8; at + 8 <= size; at += *length) {
    *length = 12 + (gsize)AV_RB32 (file + at);
    if (memcmp (file + at + 4, "eXIf", 4) == 0 && *length <= size - at)
      return at;
  }
  return 0;
}

static guint32
read_png (const guint8 *file, gsize size)
{
  gsize length;
  const gsize at = gdl_png_find_exif (file, size, &length);

  return at ? read_tiff (file + at + 8, length - 12) : 0;
}

static guint32
read_webp (const guint8 *file, gsize size)
{
  for (gsize at = 12; at + 8 <= size; at += 8 + GST_ROUND_UP_2 ((gsize)AV_RL32 (file + at + 4)))
    if (memcmp (file + at, "EXIF", 4) == 0)
      return read_tiff (file + at + 8, MIN (AV_RL32 (file + at + 4), size - at - 8));
  return 0;
}

GstVideoOrientationMethod
gdl_exif_find_orientation (enum AVCodecID codec, const guint8 *file, gsize size)
{
  static const GstVideoOrientationMethod methods[] = {
      [2] = GST_VIDEO_ORIENTATION_HORIZ, [3] = GST_VIDEO_ORIENTATION_180,
      [4] = GST_VIDEO_ORIENTATION_VERT,  [5] = GST_VIDEO_ORIENTATION_UL_LR,
      [6] = GST_VIDEO_ORIENTATION_90R,   [7] = GST_VIDEO_ORIENTATION_UR_LL,
      [8] = GST_VIDEO_ORIENTATION_90L,
  };
  const guint32 value = codec == AV_CODEC_ID_MJPEG  ? read_jpeg (file, size)
                        : codec == AV_CODEC_ID_PNG  ? read_png (file, size)
                        : codec == AV_CODEC_ID_WEBP ? read_webp (file, size)
                        : codec == AV_CODEC_ID_TIFF ? read_tiff (file, size)
                                                    : 0;

  return value < G_N_ELEMENTS (methods) ? methods[value] : GST_VIDEO_ORIENTATION_IDENTITY;
}
