/* The numbers that a model has for its labels, which upstream's entries have no room for.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "video/geometry.h"

#include <gst/analytics/analytics.h>

#define GDL_NO_CLASS_ID (-1)

/* These add upstream's entries, whose ids follow copies and scalings of the buffer. An id can be
 * GDL_NO_CLASS_ID. */
GstAnalyticsMtd gdl_detection_add (GstAnalyticsRelationMeta *meta, GQuark label, gint class_id,
                                   gfloat score, GdlRect box, gfloat rotation);
GstAnalyticsMtd gdl_classification_add (GstAnalyticsRelationMeta *meta, GQuark *labels,
                                        const gint *class_ids, gfloat *scores, guint count);

/* NULL and 0 where another element added the entry. Valid until the meta is changed. */
const gint *gdl_class_ids_get (const GstAnalyticsMtd *labelled, guint *n_ids);

/* The number by which a detection finds its keypoints, or 0. Its id would not do, since copies and
 * edits change that. Only one from gdl_detection_add() can be given a key. */
guint gdl_detection_get_key (const GstAnalyticsMtd *detection);
void gdl_detection_set_key (const GstAnalyticsMtd *detection, guint key);
