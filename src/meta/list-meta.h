/* A meta that is a list of plain items with positions in the picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* One static instance for each kind of item. */
typedef struct {
  const gchar *name;
  guint item_size;

  /* Moves a copy of an item as a meta's transform of this @type says. FALSE drops it. */
  gboolean (*transform) (gpointer item, GQuark type, gconstpointer how);
  const GstMetaInfo *info; /* private */
} GdlListMetaType;

/* @buffer is writable. The items follow its copies and scalings. */
void gdl_list_meta_append (GstBuffer *buffer, GdlListMetaType *kind, gconstpointer items,
                           guint n_items);

/* The buffer's own array, or NULL. */
GArray *gdl_list_meta_peek (GstBuffer *buffer, GdlListMetaType *kind);
