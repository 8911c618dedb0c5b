/* Which of a model's inputs takes the picture, and which take upstream tensors.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"
#include "config/settings.h"

typedef struct GdlBinding GdlBinding;

/* Reads the `inputs` setting. @model must outlive the binding. */
GdlBinding *gdl_binding_new (const GdlSettings *settings, const GdlModelInfo *model,
                             GError **error);
void gdl_binding_free (GdlBinding *binding);

/* Hugging Face's detectors take a `pixel_mask` that tells picture from padding. Where the user
 * bound nothing to it, it gets ones, which go to @device once. */
gboolean gdl_binding_add_mask (GdlBinding *binding, GdlDevice *device, GdlCopyCounter *counter,
                               GError **error);

/* The input that takes the picture; NULL where the model declares none, or there is no such one. */
const GdlTensorInfo *gdl_binding_get_picture_input (const GdlBinding *binding);

/* Sets @bound as GdlRequest has it, with the tensors on @transfer's device. */
gboolean gdl_binding_collect (GdlBinding *binding, GstBuffer *buffer, gboolean is_video,
                              GdlTransfer *transfer, GPtrArray **bound, GError **error);

/* Marks @tensor as made from a picture, so that boxes decoded further downstream find their way
 * back to the frame. @is_picture is TRUE for the output of preprocessing itself. */
void gdl_tensor_set_origin (GstMemory *tensor, const GdlGeometry *geometry, gboolean is_picture);

/* NULL for a tensor with no such mark. */
const GdlGeometry *gdl_tensor_get_geometry (GstMemory *tensor);
