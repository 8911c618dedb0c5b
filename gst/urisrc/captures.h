/* Keeping CUDA graph captures away while one of GStreamer's hardware decoders opens.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* gdl_graph_exclude_captures(), or NULL in a build without CUDA. */
GRecMutexLocker *gdl_captures_exclude (void);

/* Call it before adding other probes to @decoder's source pad. */
void gdl_captures_watch (GstElement *decoder);

/* For the streaming thread, once the watched @decoder has its answer to the allocation query. */
void gdl_captures_expect_opening (GstElement *decoder);
