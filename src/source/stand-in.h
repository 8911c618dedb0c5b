/* What takes a decoder's place in a stream whose key frames go to a shared one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "source/source.h"

/* A floating element that takes what the decoders of @factory take, but only whole key frames. They
 * are decoded on @device. @source must outlive it. */
GstElement *gdl_stand_in_new (GdlSource *source, GstElementFactory *factory, GdlDevice *device);
