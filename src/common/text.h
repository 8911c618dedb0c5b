/* Text as people save and type it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* A file in UTF-8, or in UTF-16 with a byte order mark, as UTF-8 without the mark and with \n for
 * each line ending. The error does not name the file. @remedy ends it where the file is unreadable
 * or too large. */
gchar *gdl_text_load (const gchar *path, guint most_megabytes, const gchar *remedy, GError **error);

/* These take UTF-8 and work in place. Unquoting trims too, and knows a word processor's quotes. */
gchar *gdl_text_trim (gchar *text);
gchar *gdl_text_unquote (gchar *text);

/* What stands between the commas of @text (nullable), stripped, but for what is empty. */
GStrv gdl_text_split (const gchar *text);

/* Reads `1,2,3`, also with spaces, semicolons or brackets as people paste it from Python. Gives the
 * count, or 0 for anything else. */
guint gdl_text_parse_numbers (const gchar *text, gdouble *numbers, guint most);

/* The one of @words, which end with NULL, that @typed is likely to be a slip for; or NULL. */
const gchar *gdl_text_suggest (const gchar *typed, const gchar *const *words);
