/* Render targets: frames that are open for drawing, or made to be drawn on.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/surface.h"
#include "tensor/frame.h"
#include "video/video.h"

GdlColourMatrix gdl_colour_matrix_of (const GdlVideo *video);
GdlSurface gdl_surface_of (const GdlFrame *frame);

/* Ends the drawing that was queued on @stream, after which the frame's later readers wait for it,
 * and its buffer is writable again. Takes @frame, on failure too. */
gboolean gdl_render_target_close (GdlFrame *frame, GdlStream stream, GdlEvent **done,
                                  GError **error);

/* For one thread at a time. The two calls below take a place for one that starts as NULL, and fill
 * it anew whenever the device or the layout has changed. */
G_DECLARE_FINAL_TYPE (GdlTargetPool, gdl_target_pool, GDL, TARGET_POOL, GstBufferPool)
void gdl_target_pool_free (GdlTargetPool *pool);

/* A frame with stale pixels. On the host it has GStreamer's default layout. */
GstBuffer *gdl_target_pool_acquire (GdlTargetPool **pool, GdlDevice *device,
                                    const GstVideoInfo *info, GError **error);

/* Queues a copy of @buffer, which is on @device, with its metadata. The caller counts it. */
GstBuffer *gdl_target_pool_copy (GdlTargetPool **pool, GstBuffer *buffer, const GstVideoInfo *info,
                                 GdlDevice *device, GdlStream stream, GError **error);
