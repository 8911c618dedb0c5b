/* The decoders of src/decode as a GstVideoDecoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* Whether it takes @caps with no parser before it. It decodes all of gdl_codec_from_caps(). */
gboolean gdl_builtin_decoder_can_sink (GstCaps *caps);

/* A floating element that decodes in software; or that takes only whole key frames of H.264 or
 * HEVC, and shares the decoders of the device @shared. Its errors come from its parent. @source
 * must outlive it. */
GstElement *gdl_builtin_decoder_new (GdlSource *source, GdlDevice *shared);
