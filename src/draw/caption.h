/* Lines of text on coloured backgrounds, upright for the viewer and inside the picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/display-list.h"
#include "draw/font.h"
#include "video/geometry.h"

typedef struct {
  GdlDisplayList *list;
  GdlFont *font;
  GdlTurn turn; /* what a player does to the picture */
} GdlTextTarget;

typedef struct {
  const gchar *label; /* may be empty */
  gboolean has_track;
  guint64 track;
  gfloat score; /* shown as a percentage if it is from 0 to 1 */
  GdlInk background, text;
} GdlCaption;

/* Stacks the lines above @box (buffer pixels), or inside its top where there is no room. Empty
 * lines, and those for which the picture is too low, are left out. */
void gdl_captions_draw (const GdlTextTarget *target, GdlRect box, const GdlCaption *lines,
                        guint n_lines);

/* Stacks them in the bottom left corner, where objects have theirs least often. */
void gdl_captions_draw_footer (const GdlTextTarget *target, const GdlCaption *lines, guint n_lines);
