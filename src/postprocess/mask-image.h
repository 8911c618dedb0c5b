/* Masks, class maps and keypoints on their way from a model's input to the buffer's pixels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/results.h"

/* A byte for each cell of a grid that is stretched over @rect, the same way up as the buffer. */
typedef struct {
  guint8 *pixels;
  gint width, height, stride;
  GdlRect rect;
} GdlMaskImage;

/* Zeroed. Its cells are as fine as those of @grid, but no finer than the buffer's pixels. */
GdlMaskImage gdl_mask_image_new (GdlRect rect, const GdlGrid *grid, const GdlGeometry *geometry);

/* Paints the cells whose centres lie in @area. A grid of bits only sets cells; one of bytes
 * replaces them. */
void gdl_mask_image_paint (GdlMaskImage *image, GdlRect area, const GdlGrid *grid,
                           const GdlGeometry *geometry);

/* A GRAY8 picture with a GstVideoMeta, which takes over the pixels. */
GstBuffer *gdl_mask_image_to_buffer (GdlMaskImage *image);

/* Not clipped: models place hidden joints outside the picture. */
GdlKeypoint gdl_keypoint_to_frame (const GdlGeometry *geometry, GdlKeypoint point);
