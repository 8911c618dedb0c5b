/* Making one object of what several tiles saw of it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/results.h"

/* A prediction, in the buffer's pixels. */
typedef struct GdlTileBox GdlTileBox;
struct GdlTileBox {
  const GdlResultsPart *part;
  guint index; /* among the part's predictions */
  gint class_index;
  gfloat score;
  gboolean is_weak;
  GdlRect box;      /* of all its pieces */
  GdlRect own_box;  /* of this prediction alone */
  GdlRect tile;     /* what the model saw, for all its pieces */
  GdlTileBox *next; /* a further piece of an object that no tile saw whole */
};

/* @boxes points at GdlTileBoxs. Leaves one for each object, the best first. What becomes of
 * the strong ones does not depend on the weak. */
void gdl_merge_tile_boxes (GPtrArray *boxes, gfloat iou);

/* The smallest that holds both. */
GdlRect gdl_rect_unite (GdlRect a, GdlRect b);
