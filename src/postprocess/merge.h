/* Making one object of what several tiles saw of it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/results.h"

/* A finding, in the buffer's pixels. */
typedef struct GdlSighting GdlSighting;
struct GdlSighting {
  const GdlResultsPart *part;
  guint index; /* among the part's findings */
  gint class_index;
  gfloat score;
  gboolean is_weak;
  GdlRect box;       /* of all its pieces */
  GdlRect own_box;   /* of this finding alone */
  GdlRect tile;      /* what the model saw, for all its pieces */
  GdlSighting *next; /* a further piece of an object that no tile saw whole */
};

/* @sightings points at GdlSightings. Leaves one for each object, the best first. What becomes of
 * the strong ones does not depend on the weak. */
void gdl_merge_sightings (GPtrArray *sightings, gfloat iou);

/* The smallest that holds both. */
GdlRect gdl_rect_unite (GdlRect a, GdlRect b);
