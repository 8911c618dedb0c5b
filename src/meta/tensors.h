/* Tensors that ride on buffers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "meta/marks.h"
#include "meta/relations.h"
#include "tensor/memory.h"

/* Fills an empty @tensor that has room for @named's dimensions, with a reference of its own. */
void gdl_tensor_fill_description (GstTensor *tensor, const GdlNamedTensor *named);

/* A reference to the memory of one of ours, or else a read-only view of @tensor's data. */
GstMemory *gdl_tensor_get_memory (const GstTensor *tensor, GError **error);

/* Attaches @tensors as one GstTensorMeta, with references of its own. @element (nullable) is the
 * name that `element.tensor` finds them by. */
gboolean gdl_buffer_add_tensors (GstBuffer *buffer, const gchar *element,
                                 const GdlNamedTensor *tensors, guint n_tensors, GError **error);

gboolean gdl_buffer_has_tensors (GstBuffer *buffer);

/* As gst_dlpack_buffer_get_tensor(), but a name that several tensors have is an error. */
GstMemory *gdl_buffer_get_only_tensor (GstBuffer *buffer, const gchar *name, GError **error);
