/* Tensors that belong to a frame's detected objects.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "meta/tensors.h"

/* The name of the float32 [1,length] that stands for a frame, a clip or an object. */
#define GDL_EMBEDDING "embedding"

/* Attaches @tensors, which are compact, to the entry @object of @buffer's relation meta, with
 * references of its own. */
void gdl_object_add_tensors (GstBuffer *buffer, guint object, const GdlNamedTensor *tensors,
                             guint n_tensors);

/* The one attached last that has data, or NULL. */
const GstTensor *gdl_object_find_tensor (const GstAnalyticsMtd *object, const gchar *name);

/* The objects' tensors called @name, joined along their first dimension in the order of the
 * objects: in place where they are neighbours, and otherwise as a counted copy. NULL, with no
 * error, where no object has one. */
GstMemory *gdl_objects_join_tensors (GstBuffer *buffer, const gchar *name, GError **error);
