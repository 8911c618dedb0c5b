/* Parsing a JPEG file, without decoding its pixels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/format.h"

enum {
  GDL_JPEG_SOF0 = 0xc0,
  GDL_JPEG_DHT = 0xc4,
  GDL_JPEG_RST0 = 0xd0,
  GDL_JPEG_SOI = 0xd8,
  GDL_JPEG_EOI = 0xd9,
  GDL_JPEG_SOS = 0xda,
  GDL_JPEG_DQT = 0xdb,
  GDL_JPEG_DRI = 0xdd,
  GDL_JPEG_APP0 = 0xe0,
  GDL_JPEG_APP1 = 0xe1,
  GDL_JPEG_APP14 = 0xee,
  GDL_JPEG_COM = 0xfe,
};

typedef struct {
  guint marker;
  const guint8 *data; /* after its length */
  gsize size;
} GdlJpegSegment;

/* Goes on to the next one, over any coded data. Begin with only `data` set, to the file's start.
 * FALSE where no whole segment comes before @end. */
gboolean gdl_jpeg_next_segment (GdlJpegSegment *segment, const guint8 *end);

/* The bytes of the first picture in @file, or 0 where it is cut short. */
gsize gdl_jpeg_measure (const guint8 *file, gsize size);

/* The bytes of a plain baseline picture that is whole, and the format that software would give it;
 * 0 for any other file. A GPU's JPEG engines report no damage, and what they leave undecoded may
 * hold an earlier picture. So they get only files in which every block has been counted. */
gsize gdl_jpeg_check_baseline (const guint8 *file, gsize size, GdlFrameFormat *format);
