/* Tensors and marks that ride on buffers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/memory.h"

#include <gst/analytics/analytics.h>

/* Fills an empty @tensor that has room for @named's dimensions, with a reference of its own. */
void gdl_tensor_fill_description (GstTensor *tensor, const GdlNamedTensor *named);

/* Attaches @tensors as one GstTensorMeta, with references of its own. @element (nullable) is the
 * name that `element.tensor` finds them by. */
gboolean gdl_buffer_add_tensors (GstBuffer *buffer, const gchar *element,
                                 const GdlNamedTensor *tensors, guint n_tensors, GError **error);

gboolean gdl_buffer_has_tensors (GstBuffer *buffer);

/* As gst_dlpack_buffer_get_tensor(), but a name that several tensors have is an error. */
GstMemory *gdl_buffer_get_only_tensor (GstBuffer *buffer, const gchar *name, GError **error);

/* Use this in place of gst_buffer_make_writable(), which loses detections on GStreamer 1.28.0 to
 * 1.28.2. The frame's memory is still shared afterwards. */
GstBuffer *gdl_buffer_make_writable (GstBuffer *buffer);

/* Whether nobody else can see @buffer's pixels. */
gboolean gdl_buffer_is_private (GstBuffer *buffer);

/* Copies flags, timestamps and all metadata but the frame's layout, detections included. */
void gdl_buffer_copy_metadata (GstBuffer *to, GstBuffer *from);

/* A mark that a model passed over this frame. */
void gdl_buffer_mark_skipped (GstBuffer *buffer);
gboolean gdl_buffer_is_skipped (GstBuffer *buffer);

/* A mark that a model ran on this frame, for one that leaves no results to show it. */
void gdl_buffer_mark_inferred (GstBuffer *buffer);
gboolean gdl_buffer_is_marked_inferred (GstBuffer *buffer);

/* The results that a frame lacks because their model passed over it, or over its regions. A
 * classifier's skipping says nothing about the boxes. */
typedef enum {
  GDL_MISSING_BOXES = 1 << 0,
  GDL_MISSING_CLASS_MAP = 1 << 1,
} GdlMissing;

void gdl_buffer_set_missing (GstBuffer *buffer, guint missing);
guint gdl_buffer_get_missing (GstBuffer *buffer);
