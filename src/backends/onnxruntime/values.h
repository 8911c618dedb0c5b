/* Between DLPack tensors and the runtime's values, without copying.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "session.h"

gpointer gdl_ort_tensor_data (const DLManagedTensorVersioned *tensor);

/* Fills in all of @info but its name. */
gboolean gdl_ort_read_shape (const GdlOrtSession *session, const OrtTensorTypeAndShapeInfo *shape,
                             GdlTensorInfo *info, GError **error);

/* A value over the memory of @tensor, which it does not keep alive. */
OrtValue *gdl_ort_value_borrow (const GdlOrtSession *session,
                                const DLManagedTensorVersioned *tensor, GError **error);

/* A tensor that owns @value; takes that on failure too. A value holds a reference to the arena that
 * its memory came from, so it outlives the session. */
DLManagedTensorVersioned *gdl_ort_tensor_adopt (const GdlOrtSession *session, OrtValue *value,
                                                GError **error);

/* Takes @tensor and returns one that can be lent many times: each gdl_ort_tensor_ref() is matched
 * by one more call of the deleter. Adopted tensors are such already. */
DLManagedTensorVersioned *gdl_ort_tensor_share (DLManagedTensorVersioned *tensor);
DLManagedTensorVersioned *gdl_ort_tensor_ref (DLManagedTensorVersioned *shared);
