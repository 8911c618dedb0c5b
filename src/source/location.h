/* What users type for a source: a URI or a path.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* @location as it was typed, without what may be secret and as valid UTF-8: fit for messages. */
gchar *gdl_location_get_name (const gchar *location);

/* @text, which a stock element wrote, without any URI or the secrets of @location. */
gchar *gdl_location_censor (const gchar *location, const gchar *text);

/* @location with its user part percent-encoded, or NULL where it has no password. */
gchar *gdl_location_escape_credentials (const gchar *location);

/* NULL where @location is not a local file. */
gchar *gdl_location_get_path (const gchar *location);

/* A floating source element. A local file is checked here, where the cause of a failure is still
 * known. Elements log their URI, so a password is handed over apart from it wherever it can be. */
GstElement *gdl_location_open (const gchar *location, GError **error);
