/* Where a region of a frame lands in a model's input, and the way back.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "video/video.h"

#define GDL_MAX_TENSOR_SIDE 16384

typedef enum {
  GDL_FIT_STRETCH,
  GDL_FIT_LETTERBOX,
  GDL_FIT_LETTERBOX_TOP_LEFT,
  GDL_FIT_CROP,
  GDL_FIT_SHORTEST_EDGE,
  GDL_FIT_STRETCH_CROP,
  GDL_FIT_CLOSEST_EDGE,
  GDL_FIT_LETTERBOX_RECT,
} GdlFit;

/* Where a crop starts when half of the excess is no whole number. */
typedef enum {
  GDL_CROP_ROUNDING_EVEN,
  GDL_CROP_ROUNDING_DOWN,
} GdlCropRounding;

typedef struct {
  GdlFit fit;
  gint width, height;    /* of the tensor; for shortest-edge, the smaller is the edge's length */
  gdouble crop_fraction; /* for crop: the share of the resized picture that is kept */
  GdlCropRounding crop_rounding;
  gint longest_edge;  /* for shortest-edge: the limit of the other side, or 0 */
  gint size_multiple; /* for closest-edge and letterbox-rect: of both sides; 0 counts as 1 */
} GdlFraming;

static inline gboolean
gdl_fit_crops (GdlFit fit)
{
  return fit == GDL_FIT_CROP || fit == GDL_FIT_STRETCH_CROP;
}

/* Whether the tensor's size follows the picture's. */
static inline gboolean
gdl_fit_varies (GdlFit fit)
{
  return fit == GDL_FIT_SHORTEST_EDGE || fit == GDL_FIT_CLOSEST_EDGE ||
         fit == GDL_FIT_LETTERBOX_RECT;
}

/* Plain data. The region is turned upright and resized to @placed, which is in tensor pixels and
 * reaches beyond the tensor where the picture is cropped. The rest of the tensor is padding. */
typedef struct {
  gint width, height; /* of the tensor */
  GdlRect region;     /* buffer pixels */
  GstVideoOrientationMethod orientation;
  GdlRect placed;
} GdlGeometry;

/* Corners, with pixel edges at whole numbers. */
typedef struct {
  gfloat left, top, right, bottom;
} GdlBox;

/* An orientation as steps: mirror the buffer's axes, then swap them. */
typedef struct {
  gboolean mirror_x, mirror_y, transpose;
} GdlTurn;

GdlTurn gdl_turn_of (GstVideoOrientationMethod orientation);

/* @region is not empty and lies inside the frame. */
gboolean gdl_geometry_init (GdlGeometry *geometry, const GdlVideo *video, GdlRect region,
                            const GdlFraming *framing, GError **error);

/* From tensor to buffer pixels, clipped to the region. FALSE where nothing is left of the box. */
gboolean gdl_geometry_box_to_frame (const GdlGeometry *geometry, GdlBox box, GdlBox *in_frame);

/* FALSE where the two do not overlap. Any values are safe. */
gboolean gdl_rect_intersect (GdlRect a, GdlRect b, GdlRect *common);
