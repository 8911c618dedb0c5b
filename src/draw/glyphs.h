/* A small ASCII font, for machines that have no other. Sizes are in pixels.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

gint gdl_glyphs_get_height (gint size);
gint gdl_glyphs_get_width (const gchar *ascii, gint size);

/* Writes coverage into compact rows of @width bytes, as many as the font is high. */
void gdl_glyphs_render (const gchar *ascii, gint size, guint8 *rows, gint width);
