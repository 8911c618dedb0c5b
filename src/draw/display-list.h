/* One frame's shapes, sorted into the tiles that they reach.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/shapes.h"
#include "meta/annotations.h"

/* Begin it again and again, and it stops allocating. */
typedef struct {
  GdlRect picture; /* shapes are clipped to it */
  guint n_blurs;
  GArray *shapes;   /* GdlShape */
  GByteArray *data; /* the grids' bytes and inks */

  /* Filled by gdl_display_list_sort(). */
  GArray *tiles; /* GdlTile */
  GArray *order; /* guint32 */
  GArray *slots; /* private */
} GdlDisplayList;

GdlDisplayList *gdl_display_list_new (void);
void gdl_display_list_free (GdlDisplayList *list);

void gdl_display_list_begin (GdlDisplayList *list, GdlRect picture);

/* Each shape goes in front of the earlier ones. Any coordinates are safe. */

/* Before every other shape. */
void gdl_display_list_blur (GdlDisplayList *list, GdlRect rect);

void gdl_display_list_fill (GdlDisplayList *list, GdlRect rect, GdlInk ink);
void gdl_display_list_line (GdlDisplayList *list, gfloat x0, gfloat y0, gfloat x1, gfloat y1,
                            gfloat radius, GdlInk ink);

/* @start is the atlas's byte for the top left of @rect. The steps lead to the next column and row.
 */
void gdl_display_list_text (GdlDisplayList *list, GdlRect rect, gint start, gint step_x,
                            gint step_y, GdlInk ink);

/* Both copy the grid. @inks has GDL_MASK_IDS entries. */
void gdl_display_list_mask (GdlDisplayList *list, const GdlMask *grid, GdlInk ink);
void gdl_display_list_classes (GdlDisplayList *list, const GdlMask *grid, const GdlInk *inks);

/* @surface contains the picture. */
void gdl_display_list_sort (GdlDisplayList *list, const GdlSurface *surface);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlDisplayList, gdl_display_list_free)
