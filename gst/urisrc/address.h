/* The parts of a URI as people type it, and which of them may be shown.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* What follows `scheme://`, or NULL for a path. A colon alone is common in file names. */
const gchar *gdl_address_find_authority (const gchar *location);

/* Where the host begins: after the user part and its `@`, or at @authority if there is none. */
const gchar *gdl_address_find_host (const gchar *authority);

/* @text, which is UTF-8, without what may be secret in it. It is a URI, well formed or not. One
 * that does not even resemble a URI comes back as it is. */
gchar *gdl_address_hide_secrets (const gchar *text);

/* @text without any URI, and without the words that gdl_address_hide_secrets() hides in @address,
 * percent-encoded or not. Both are UTF-8. */
gchar *gdl_address_censor (const gchar *address, const gchar *text);
