/* Prepared models on disk, under XDG_CACHE_HOME. Whatever goes wrong there only costs time.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

/* One prepared model. All calls are thread safe. */
typedef struct GdlOrtCacheEntry GdlOrtCacheEntry;

/* Appends a digest of the file's content to @text. FALSE where it cannot be read. */
gboolean gdl_ort_cache_append_digest (GString *text, const gchar *path);

/* Reads what the disk has for @key, which is any text. Entries in use with one key are the same. */
GdlOrtCacheEntry *gdl_ort_cache_open (const gchar *key);

/* Waits a moment for a write that is under way, and then leaves it to itself. */
void gdl_ort_cache_close (GdlOrtCacheEntry *entry);

/* Returns the model, or else what @make returns. Others who ask meanwhile wait for that. */
GBytes *gdl_ort_cache_get_model (GdlOrtCacheEntry *entry,
                                 GBytes *(*make) (gpointer user_data, GError **error),
                                 gpointer user_data, GError **error);

/* As it was on disk when the entry was opened. */
guint gdl_ort_cache_get_rows (const GdlOrtCacheEntry *entry);

/* Has the entry written, on another thread. */
void gdl_ort_cache_approve (GdlOrtCacheEntry *entry, guint rows);
