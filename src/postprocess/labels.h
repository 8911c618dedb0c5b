/* Class names.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef struct GdlLabels GdlLabels;

GdlLabels *gdl_labels_new (void);
GdlLabels *gdl_labels_load (const gchar *path, GError **error);
void gdl_labels_free (GdlLabels *labels);

/* FALSE for an index beyond the limit. */
gboolean gdl_labels_set (GdlLabels *labels, guint64 class_index, const gchar *name);

/* 0 for NULL. */
guint gdl_labels_count (const GdlLabels *labels);

/* The class's number, as text, where @labels is NULL or has no name for it. */
GQuark gdl_labels_get (const GdlLabels *labels, guint class_index);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlLabels, gdl_labels_free)
