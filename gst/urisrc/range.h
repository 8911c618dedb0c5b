/* Keeping a stream's full range on its way through a decoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* From now on, the caps that @decoder is given say all that the stream does about its range. */
void gdl_range_watch (GstElement *decoder);
