/* Noticing a decoder that cannot open.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* From now on, @decoder posts an error if it keeps failing before it has given a frame,
 * at the start or after a change of format. */
void gdl_opening_watch (GstElement *decoder);
