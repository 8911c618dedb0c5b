/* The EXIF orientation of a picture's file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

#include <gst/video/video.h>

/* @file is all of a JPEG, PNG, WebP or TIFF file. Upright where it states nothing readable. */
GstVideoOrientationMethod gdl_exif_find_orientation (enum AVCodecID codec, const guint8 *file,
                                                     gsize size);

/* A tag of the first directory that holds one number, or 0. */
guint32 gdl_tiff_read_tag (const guint8 *tiff, gsize size, guint tag);

/* The place of a PNG file's whole EXIF chunk, or 0. */
gsize gdl_png_find_exif (const guint8 *file, gsize size, gsize *length);
