/* The primary picture of a HEIC or AVIF file, put together from its tiles.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

#include <gst/video/video.h>

/* @file is all of it. The frame is cropped, and @orientation makes it upright. */
AVFrame *gdl_heif_decode (const AVPacket *file, GstVideoOrientationMethod *orientation,
                          GError **error);
