/* Sharing the primary CUDA context with stock elements. Each function does nothing on the host.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* Call it on the way from NULL to READY. A decoder inside decodebin3 takes its context before it is
 * linked, so only a context that the bins remember can reach it. */
void gdl_context_offer (GstElement *element, GdlDevice *device);

/* TRUE where @query asked for the CUDA context and now has it. @device may be NULL. */
gboolean gdl_context_answer (GstElement *element, GdlDevice *device, GstQuery *query);
