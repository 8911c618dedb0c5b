/* What users type for a source: a URI or a path.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* @location as it was typed, without any password and as valid UTF-8: fit for messages. */
gchar *gdl_location_get_name (const gchar *location);

/* A floating source element with an always pad `src`. A local file is checked here, where the cause
 * of a failure is still known. */
GstElement *gdl_location_open (const gchar *location, GError **error);
