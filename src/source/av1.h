/* An AV1 decoder of last resort, on dav1d: gst-libav has none, and many builds have no other.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* A new reference, or NULL in a build without dav1d. It has no rank, so nothing else plugs it. */
GstElementFactory *gdl_av1_find_factory (void);
