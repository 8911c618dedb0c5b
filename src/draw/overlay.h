/* What dlpackoverlay does to each frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/copy-counter.h"
#include "device/device.h"
#include "draw/blur.h"
#include "draw/visualization.h"

typedef struct {
  GdlShow show;
  gchar *blur;                 /* nullable: labels with commas between them, or `*` */
  gchar *font;                 /* as for gdl_font_new(), or `built-in` */
  guint font_size, line_width; /* pixels; 0 suits the picture's size */
  gdouble mask_opacity;
} GdlOverlayOptions;

/* For one stream, and one thread at a time. */
typedef struct GdlOverlay GdlOverlay;

/* It draws on frames of @device and of the host, and draws nothing until it is configured. */
GdlOverlay *gdl_overlay_new (GdlDevice *device, GdlCopyCounter *counter, GError **error);
void gdl_overlay_free (GdlOverlay *overlay);

/* For the frames that follow. It keeps nothing of @options. */
void gdl_overlay_configure (GdlOverlay *overlay, const GdlOverlayOptions *options,
                            GdlBlurSources sources);

/* Draws @buffer's results, in place where nobody else sees its pixels and otherwise on a counted
 * copy. Takes @buffer, on failure too. It waits for the GPU only when that has fallen behind. */
GstBuffer *gdl_overlay_draw (GdlOverlay *overlay, GstBuffer *buffer, const GdlVideo *video,
                             GError **error);

/* The stream has ended. */
void gdl_overlay_finish (GdlOverlay *overlay);
