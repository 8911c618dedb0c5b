/* What users type for a source: a URI or a path.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"

/* What follows `scheme://`, or NULL for a path. A colon alone is common in file names. */
const gchar *gdl_address_find_authority (const gchar *location);

/* Where the host begins: after the user part and its `@`, or at @authority if there is none. */
const gchar *gdl_address_find_host (const gchar *authority);

/* Whether @uri has a protocol that needs a server, and no host or a port that is none. */
gboolean gdl_address_lacks_server (const gchar *uri);

/* @text, which is UTF-8, without what may be secret in it. It is a URI, well formed or not. One
 * that does not even resemble a URI comes back as it is. */
gchar *gdl_address_hide_secrets (const gchar *text);

/* @location as it was typed, without what may be secret and as valid UTF-8: fit for messages. */
gchar *gdl_location_get_name (const gchar *location);

/* @text, which a stock element wrote, without any URI or the secrets of @location, whether they are
 * percent-encoded or not. */
gchar *gdl_location_censor (const gchar *location, const gchar *text);

/* @location with its user part percent-encoded, or NULL where it has no password. */
gchar *gdl_location_escape_credentials (const gchar *location);

/* NULL where @location is not a local file. */
gchar *gdl_location_get_path (const gchar *location);

/* That of dlpackurisrc by default, with its time to connect. */
#define GDL_HTTP_PATIENCE 7

/* For a local file, which is checked here, and for HTTP, which has @timeout seconds to answer.
 * NULL with no @error for any other URI. */
GdlInput *gdl_location_make_input (const gchar *location, gdouble timeout, GError **error);

/* For fd://N, which stays open; else NULL. What is read from it is lost to any other reader. */
GdlInput *gdl_location_take_descriptor (const gchar *location);

/* A failure of src/decode as users see it: with @name, and without the secrets of @location. */
GError *gdl_location_explain (const gchar *location, const gchar *name, const GError *cause);

/* A floating source element. Elements log their URI, so a password is handed over apart from it
 * wherever it can be. */
GstElement *gdl_location_open (const gchar *location, GError **error);
