/* Copying a buffer without losing its detections.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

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
