/* Choosing and setting up the elements that turn one video stream into frames.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "base/surfaces.h"
#include "urisrc/source.h"
#include "video/video.h"

#define GDL_DECODED_CAPS                                                         \
  GST_VIDEO_CAPS_MAKE_WITH_FEATURES (GDL_CUDA_MEMORY_FEATURE, GDL_VIDEO_FORMATS) \
  "; " GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS)

/* A bin with the pads `sink` and `src`, and no thread of its own. It gives GDL_DECODED_CAPS. */
#define GDL_TYPE_DECODE_BIN (gdl_decode_bin_get_type ())
G_DECLARE_FINAL_TYPE (GdlDecodeBin, gdl_decode_bin, GDL, DECODE_BIN, GstBin)

/* A floating decoder for a stream with @caps, whose frames will leave through the source pad
 * @output. It can follow `share-decoder` only where it gets @keys_alone. */
GdlDecodeBin *gdl_decode_bin_new (GdlSource *source, GstCaps *caps, GstPad *output,
                                  gboolean keys_alone, GError **error);

/* Stops it for good. For the streaming thread. */
void gdl_decode_bin_close (GdlDecodeBin *self);

gboolean gdl_decode_bin_is_shared (GdlDecodeBin *self);

/* Whether it can go on when the stream changes to @caps. */
gboolean gdl_decode_bin_accepts (GdlDecodeBin *self, GstCaps *caps);
