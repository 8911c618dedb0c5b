/* An object's keypoints, as an entry of GstAnalyticsRelationMeta. GStreamer 1.28 has none.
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

/* The entry follows copies, scalings, crops and flips of its buffer. */
GstAnalyticsMtdType gdl_keypoints_get_mtd_type (void);

void gdl_keypoints_add (const GstAnalyticsMtd *object, const GdlKeypoint *points, guint n_points);

/* Valid until the meta is changed. */
const GdlKeypoint *gdl_keypoints_get (const GstAnalyticsMtd *mtd, guint *n_points);

/* COCO's skeleton for 17 points; no limbs for any other number. */
const GdlLimb *gdl_keypoints_get_skeleton (guint n_points, guint *n_limbs);
