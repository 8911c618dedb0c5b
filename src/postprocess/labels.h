/* Class names.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#define GDL_MOST_CLASSES 1000000

typedef struct {
  GArray *names;                   /* GQuark; 0 for a class that the file leaves out */
  const gchar *origin, *ambiguity; /* as in GdlLabelsSource */
  const gchar *warning;            /* interned and nullable: of a name that may be misread */
} GdlLabels;

GdlLabels *gdl_labels_new (void);
void gdl_labels_free (GdlLabels *labels);

/* A file in any of the forms of docs/reference/model-description.md. The error names it. */
GdlLabels *gdl_labels_load (const gchar *path, GError **error);

/* Class names as Python prints them: `{0: 'cat', 1: "hen's egg"}` or `['cat', 'dog']`. NULL for
 * anything else. @text is UTF-8. */
GdlLabels *gdl_labels_parse_python (const gchar *text);

/* Refuses an index that is beyond the limit or already has a name. The error is a clause. */
gboolean gdl_labels_add (GdlLabels *labels, guint64 index, const gchar *name, GError **error);

/* 0 for NULL. */
guint gdl_labels_count (const GdlLabels *labels);

/* The class's number, as text, where @labels is NULL or has no name for it. */
GQuark gdl_labels_get (const GdlLabels *labels, guint class_index);

gboolean gdl_labels_has (const GdlLabels *labels, guint class_index);

/* A sentence for an error, without its full stop: the labels among @names that @typed may be a slip
 * for, then those that hold it or that it holds, as `Human face` holds `face`; or else the first.
 */
gchar *gdl_labels_name_nearest (const GPtrArray *names, const gchar *typed);

/* What a check of their number needs. Plain data, which can outlast the labels. */
typedef struct {
  const gchar *origin; /* interned and nullable: a file's name, say */

  /* Interned sentences with the cause and the remedy, where the file can be read in two ways, or
   * NULL. Such labels are only for a model whose number of classes bears them out. */
  const gchar *ambiguity;
  gboolean starts_at_1;
} GdlLabelsSource;

/* Zeroed for NULL. */
GdlLabelsSource gdl_labels_get_source (const GdlLabels *labels);

/* Ends an error about the number of labels with their origin and any likely cause. Always FALSE. */
gboolean gdl_labels_explain (GdlLabelsSource source, GError **error);

/* For labels that are ambiguous or start at 1, where nothing can bear them out. Always FALSE. */
gboolean gdl_labels_refuse_ambiguity (GdlLabelsSource source, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlLabels, gdl_labels_free)
