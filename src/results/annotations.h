/* A frame's GstAnalyticsRelationMeta as plain structs, whichever element wrote it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef struct {
  const gchar *label; /* interned; empty where there is none */
  gfloat score;
} GdlClass;

typedef struct {
  guint id;           /* of its entry in the meta */
  const gchar *label; /* interned; empty where there is none */
  gfloat score;
  GdlRect box;     /* buffer pixels, before the rotation */
  gfloat rotation; /* radians, about the box's centre */
  gboolean is_tracked;
  guint64 track;
  guint first_class, n_classes; /* in GdlAnnotations.object_classes */
} GdlObject;

/* Holds no reference to the buffer. Read into it again and again, and it stops allocating. */
typedef struct {
  gboolean inferred;      /* a model ran on this frame */
  GArray *objects;        /* GdlObject */
  GArray *object_classes; /* GdlClass */
  GArray *classes;        /* GdlClass: those that belong to no object */
  GArray *entries;        /* private */
} GdlAnnotations;

GdlAnnotations *gdl_annotations_new (void);
void gdl_annotations_free (GdlAnnotations *annotations);

/* Replaces what @annotations held. It never maps @buffer. */
void gdl_annotations_read (GdlAnnotations *annotations, GstBuffer *buffer);

/* Makes boxes relative to @picture and clips them to it; those outside it are removed. A rotated
 * box is only moved, because it would not stay a rectangle. */
void gdl_annotations_clip (GdlAnnotations *annotations, GdlRect picture);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlAnnotations, gdl_annotations_free)
