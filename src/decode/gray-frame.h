/* Streams of one gray picture, to overwrite what a hardware decoder has of another source.
 *
 * Nothing but decoding writes to a decoder's own surfaces, and an LGPL FFmpeg encodes neither of
 * these codecs.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Parameter sets and an IDR picture of exactly that size, in 4:2:0 with start codes. H.264's sides
 * are multiples of 16, and its depth is 8. HEVC's are multiples of 8. */
GBytes *gdl_gray_frame_h264 (guint width, guint height);
GBytes *gdl_gray_frame_hevc (guint width, guint height, guint depth);
