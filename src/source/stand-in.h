/* What takes a decoder's place in a stream whose key frames go to shared ones.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "source/source.h"

/* Whether @caps are of a codec whose decoders can be shared. */
gboolean gdl_stand_in_takes (GstCaps *caps);

/* A floating element that takes only whole key frames, and decodes them on @device. Its errors come
 * from its parent. @source must outlive it. */
GstElement *gdl_stand_in_new (GdlSource *source, GdlDevice *device);
