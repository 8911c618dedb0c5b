/* Words as pictures, each rendered once.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* A byte of coverage for each pixel of each word. It only grows. */
typedef struct {
  GByteArray *bytes;
  guint generation; /* no two atlases have the same, and none has 0 */
} GdlAtlas;

/* Compact rows in the atlas, as many as the font is high. */
typedef struct {
  gint start, width;
} GdlWord;

/* For one thread at a time. Only font.c writes to it. */
typedef struct {
  gint size, widest, height, baseline;
  GdlAtlas atlas;
  GHashTable *words;               /* text to GdlWord */
  struct _PangoLayout *layout;     /* NULL for the built-in font */
  struct FT_LibraryRec_ *freetype; /* only for that; it owns @face */
  struct FT_FaceRec_ *face;
} GdlFont;

/* @name is Pango's, such as `Sans Bold`; NULL, or a machine without fonts, gives the built-in font.
 * @size is in pixels. Words wider than @widest are cut short. */
GdlFont *gdl_font_new (const gchar *name, gint size, gint widest);
void gdl_font_free (GdlFont *font);

/* @text is plain text on one line, whatever its bytes. */
GdlWord gdl_font_get_word (GdlFont *font, const gchar *text);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlFont, gdl_font_free)
