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

  /* Filled by gdl_sketch_sort(). */
  GArray *tiles; /* GdlTile */
  GArray *order; /* guint32 */
  GArray *slots; /* private */
} GdlSketch;

GdlSketch *gdl_sketch_new (void);
void gdl_sketch_free (GdlSketch *sketch);

void gdl_sketch_begin (GdlSketch *sketch, GdlRect picture);

/* Each shape goes in front of the earlier ones. Any coordinates are safe. */

/* Before every other shape. */
void gdl_sketch_blur (GdlSketch *sketch, GdlRect rect);

void gdl_sketch_fill (GdlSketch *sketch, GdlRect rect, GdlInk ink);
void gdl_sketch_line (GdlSketch *sketch, gfloat x0, gfloat y0, gfloat x1, gfloat y1, gfloat radius,
                      GdlInk ink);

/* @start is the atlas's byte for the top left of @rect. The steps lead to the next column and row.
 */
void gdl_sketch_text (GdlSketch *sketch, GdlRect rect, gint start, gint step_x, gint step_y,
                      GdlInk ink);

/* Both copy the grid. @inks has GDL_MASK_IDS entries. */
void gdl_sketch_mask (GdlSketch *sketch, const GdlMask *grid, GdlInk ink);
void gdl_sketch_classes (GdlSketch *sketch, const GdlMask *grid, const GdlInk *inks);

/* @surface contains the picture. */
void gdl_sketch_sort (GdlSketch *sketch, const GdlSurface *surface);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlSketch, gdl_sketch_free)
