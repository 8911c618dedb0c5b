/* Whether a JPEG file is a plain baseline picture, and whole, without decoding its pixels.
 *
 * A GPU's JPEG engines report no damage, and what they leave undecoded may hold an earlier picture.
 * So they get only files in which every block has been counted.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/format.h"

/* The bytes of the picture, and the format that software would give it. 0 for any other file. */
gsize gdl_jpeg_check_baseline (const guint8 *file, gsize size, GdlFrameFormat *format);
