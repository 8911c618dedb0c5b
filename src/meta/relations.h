/* What the writers of results share: the meta, its relations, and following a changed picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <gst/analytics/analytics.h>

/* The meta of @buffer, which is writable. A new one has room for @n_entries. */
GstAnalyticsRelationMeta *gdl_relations_ensure (GstBuffer *buffer, guint n_entries);

/* In both directions, as upstream's decoders do. */
void gdl_relate (const GstAnalyticsMtd *a, const GstAnalyticsMtd *b);
void gdl_relate_as_part (const GstAnalyticsMtd *whole, const GstAnalyticsMtd *part);

/* The picture among @buffer's pixels, in which its boxes are. @width and @height are from the caps,
 * which with crop metadata give only the crop's size. */
GdlRect gdl_buffer_find_picture (GstBuffer *buffer, gint width, gint height);

/* Appends @structure, which it takes, to a GST_TYPE_ARRAY. */
void gdl_array_take_structure (GValue *array, GstStructure *structure);

/* The tags of a meta that holds positions in the picture. */
const gchar **gdl_position_tags (void);

/* Moves a point as a meta's transform of this @type says. FALSE for an unknown type. */
gboolean gdl_transform_point (GQuark type, gconstpointer how, gfloat *x, gfloat *y);

/* copy.c: copying a buffer without losing its detections. */

/* Use this in place of gst_buffer_make_writable(). The frame's memory is still shared afterwards.
 */
GstBuffer *gdl_buffer_make_writable (GstBuffer *buffer);

/* Whether nobody else can see @buffer's pixels. */
gboolean gdl_buffer_is_private (GstBuffer *buffer);

/* Copies flags, timestamps and all metadata but the frame's layout, detections included. */
void gdl_buffer_copy_metadata (GstBuffer *to, GstBuffer *from);

/* Adds a meta that puts the detections back in copies that others make, and in copies of those. It
 * must come after the relation meta, so call it again after replacing that. */
void gdl_relations_guard (GstBuffer *buffer);
