/* What an element's settings let the engine do to its model, and telling the user what it did.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/setup.h"

/* Sets the setup's permissions from the rest of it. @input is nullable. Fails for a `precision`
 * that the model cannot have. */
gboolean gdl_permissions_settle (GdlSetup *setup, const GdlTensorInfo *input, GError **error);

/* Those of @request, whose other settings are complete. */
GdlPermissions gdl_permissions_narrow (const GdlPermissions *permissions,
                                       const GdlRequest *request);

/* Fails where @request has run, but not with the `precision` that was stated. */
gboolean gdl_permissions_check_outcome (const GdlRequest *request, GError **error);

/* Sets the fields of `dlpack-description` that @state has. */
void gdl_model_state_describe (const GdlModelState *state, GstStructure *description);
gboolean gdl_model_state_equal (const GdlModelState *a, const GdlModelState *b);
