/* Renders display lists on one device's frames: at once on the host, and queued on a GPU.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/display-list.h"
#include "draw/font.h"
#include "tensor/frame.h"

/* A CUDA frame is held until it has been drawn on, and a decoder has few. */
#define GDL_MOST_FRAMES_QUEUED 6

/* For one thread at a time, and always with the same @stream, which must outlive it. */
typedef struct GdlRenderer GdlRenderer;

GdlRenderer *gdl_renderer_new (GdlDevice *device, GdlStream stream);
void gdl_renderer_free (GdlRenderer *renderer);

/* @frame is open for writing, and is taken and closed, on failure too. @atlas (nullable) has the
 * list's text. Nothing else is needed after the call, which waits for the GPU only while
 * GDL_MOST_FRAMES_QUEUED frames are unfinished. */
gboolean gdl_renderer_draw (GdlRenderer *renderer, GdlFrame *frame, GdlDisplayList *list,
                            const GdlAtlas *atlas, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlRenderer, gdl_renderer_free)
