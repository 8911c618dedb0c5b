/* From the packets of a video stream to the frames that are wanted, whatever its codec becomes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/decoder/decode-bin.h"

/* A bin with the pads `sink` and `src`, and no thread of its own. It posts at most one error, which
 * names the source, the cause and the remedy: GST_STREAM_ERROR_DECODE where the data may be to
 * blame, and another where trying again cannot help. */
#define GDL_TYPE_VIDEO_DECODER (gdl_video_decoder_get_type ())
G_DECLARE_FINAL_TYPE (GdlVideoDecoder, gdl_video_decoder, GDL, VIDEO_DECODER, GstBin)

/* Floating. */
GstElement *gdl_video_decoder_new (GdlSource *source);

/* Pushes the frames that are left, frees the codec and forgets any error. Call it from the
 * streaming thread, between two streams. */
void gdl_video_decoder_reset (GdlVideoDecoder *self);
