/* Frames in upstream's GstCudaMemory. Nothing else in the library uses that unstable type.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/memory.h"

#include <gst/video/video.h>

/* GST_MAP_CUDA and GST_CAPS_FEATURE_MEMORY_CUDA_MEMORY. */
#define GDL_MAP_CUDA (GST_MAP_FLAG_LAST << 1)
#define GDL_CUDA_FEATURE "memory:CUDAMemory"

/* The device that holds the frame, or -1 for a buffer that is not in CUDA memory. */
gint gdl_cuda_frame_get_index (GstBuffer *buffer);

/* An event behind the frame's producer. Mapping a CUDA frame does not wait for that. */
gboolean gdl_cuda_frame_record_ready (GstBuffer *buffer, GdlDevice *device, GdlCopyCounter *counter,
                                      GdlEvent **ready, GError **error);

/* Makes the frame's later readers wait for @event, behind which it was written. */
void gdl_cuda_frame_mark_written (GstBuffer *buffer, GdlDevice *device, GdlEvent *event);

/* CUDA memory with @info's layout over @tensor, to which it keeps a reference. */
GstMemory *gdl_cuda_frame_wrap (GstMemory *tensor, const GstVideoInfo *info, GError **error);
