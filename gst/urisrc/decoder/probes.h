/* Pad probes that adapt GStreamer's decoders. Each has a file of its own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* The caps that @decoder is given will say all that the stream does about its range. */
void gdl_color_range_watch (GstElement *decoder);

/* @decoder will post an error if it keeps failing before it has given a frame, at the start or
 * after a change of format. */
void gdl_max_errors_watch (GstElement *decoder);

/* Keeps CUDA graph captures away while @decoder opens. Call it before adding other probes to
 * @decoder's source pad. */
void gdl_graph_capture_watch (GstElement *decoder);

/* For the streaming thread, once the watched @decoder has its answer to the allocation query. */
void gdl_graph_capture_expect_open (GstElement *decoder);
