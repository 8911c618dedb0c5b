/* An object's keypoints. GStreamer has entries for them since 1.30, which are then written too, and
 * read. Those hold only whole pixels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <gst/analytics/analytics.h>

/* Buffer pixels, with pixel edges at whole numbers. A point can lie outside the frame. */
typedef struct {
  gfloat x, y, score;
} GdlKeypoint;

/* Two keypoints, by index, that a drawing joins. */
typedef struct {
  guint8 from, to;
} GdlLimb;

/* @object is from gdl_detection_add(). The points follow copies, scalings, crops and flips of
 * @buffer. */
void gdl_keypoints_add (GstBuffer *buffer, const GstAnalyticsMtd *object, const GdlKeypoint *points,
                        guint n_points);

/* Appends those of @object to @points, and returns their number. Read a buffer's objects in order,
 * with one @cursor that begins at 0: a compositor can show one object twice. */
guint gdl_keypoints_read (GstBuffer *buffer, const GstAnalyticsMtd *object, guint *cursor,
                          GArray *points);

/* COCO's skeleton for 17 points; no limbs for any other number. */
const GdlLimb *gdl_keypoints_get_skeleton (guint n_points, guint *n_limbs);
