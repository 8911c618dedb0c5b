/* Video frames as tensors, and tensors as video frames.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/dlpack/dlpack-memory.h>
#include <gst/video/video.h>

G_BEGIN_DECLS

/**
 * gst_dlpack_frame_get_planes:
 * @buffer: a frame in CUDA or system memory
 * @info: its format, from the caps
 * @error: return location for an error
 *
 * Views each plane in place, as [height, width] or [height, width, components] of `uint8` or
 * `uint16`. Rows keep their pitch. The views are read-only, and keep @buffer alive.
 *
 * A `GstVideoCropMeta` is not applied: the views then cover the whole buffer, as the coordinates of
 * results do, and may be larger than @info says.
 *
 * Returns: (transfer container) (element-type GstMemory) (nullable): a DLPack memory for each plane
 */
GST_DLPACK_API GPtrArray *gst_dlpack_frame_get_planes (GstBuffer *buffer, const GstVideoInfo *info,
                                                       GError **error);

/**
 * gst_dlpack_frame_get_writable_planes:
 * @buffer: (inout) (transfer full): a frame. Where anyone else can see its pixels, such as another
 *   branch of a `tee`, it is replaced by a copy on the same device, and the copy is counted.
 * @info: its format, from the caps
 * @error: return location for an error
 *
 * As gst_dlpack_frame_get_planes(), but for writing. Release the exported tensors before the frame
 * travels on: its later readers then wait for the writes.
 *
 * Returns: (transfer container) (element-type GstMemory) (nullable): a DLPack memory for each plane
 */
GST_DLPACK_API GPtrArray *
gst_dlpack_frame_get_writable_planes (GstBuffer **buffer, const GstVideoInfo *info, GError **error);

/**
 * gst_dlpack_frame_new:
 * @memory: (transfer full): a DLPack memory, whose rows may be pitched; released on failure too
 * @format: a packed format for [height, width] or [height, width, components]; a planar one without
 *   subsampling for [planes, height, width]; NV12 or P010_10LE for [height * 3 / 2, width]
 * @caps: (out) (transfer full) (optional): the frame's caps, with no frame rate
 * @error: return location for an error
 *
 * Makes a frame for `appsrc` over the tensor's memory, with no copy.
 *
 * Returns: (transfer full) (nullable): a frame in CUDA or system memory
 */
GST_DLPACK_API GstBuffer *gst_dlpack_frame_new (GstMemory *memory, GstVideoFormat format,
                                                GstCaps **caps, GError **error);

G_END_DECLS
