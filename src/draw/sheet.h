/* Sheets: frames that are open for drawing, or made to be drawn on.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/surface.h"
#include "tensor/frame.h"
#include "video/video.h"

GdlMixer gdl_mixer_of (const GdlVideo *video);
GdlSurface gdl_surface_of (const GdlFrame *frame);

/* Ends the drawing that was queued on @stream, after which the frame's later readers wait for it,
 * and its buffer is writable again. Takes @frame, on failure too. */
gboolean gdl_sheet_close (GdlFrame *frame, GdlStream stream, GdlEvent **done, GError **error);

/* A pool of frames that follows their device and layout. For one thread at a time. */
typedef struct GdlSheets GdlSheets;

GdlSheets *gdl_sheets_new (void);
void gdl_sheets_free (GdlSheets *sheets);

/* A frame with stale pixels. On the host it has GStreamer's default layout. */
GstBuffer *gdl_sheets_acquire (GdlSheets *sheets, GdlDevice *device, const GstVideoInfo *info,
                               GError **error);

/* Queues a copy of @buffer, which is on @device, with its metadata. The caller counts it. */
GstBuffer *gdl_sheets_copy (GdlSheets *sheets, GstBuffer *buffer, const GstVideoInfo *info,
                            GdlDevice *device, GdlStream stream, GError **error);
