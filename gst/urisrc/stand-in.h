/* What takes a stock decoder's place: the decoders of src/decode, as an element.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* Whether it takes @caps with no parser before it. It decodes all of gdl_codec_from_caps(). */
gboolean gdl_stand_in_can_sink (GstCaps *caps);

/* A floating element that decodes in software. Its errors come from its parent. @source must
 * outlive it. */
GstElement *gdl_stand_in_new (GdlSource *source);

/* The same for whole key frames of H.264 or HEVC alone, which take turns at @device's decoders. */
GstElement *gdl_stand_in_new_shared (GdlSource *source, GdlDevice *device);
