/* The items of a HEIC or AVIF file (ISO/IEC 23008-12).
 *
 * libavformat 7.1 lists a grid's tiles, but not how the grid is cropped, turned and mirrored.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

/* Bytes of the file. Reading beyond their end gives zeros, and sets @is_short. */
typedef struct {
  const guint8 *data;
  gsize size;
  guint32 type; /* as from MKBETAG() */
  gboolean is_short;
} GdlBox;

/* The next number, of up to 8 bytes. */
guint64 gdl_box_read (GdlBox *box, guint n_bytes);

typedef struct {
  guint32 type;
  GArray *properties; /* of GdlBox, in the order in which they apply */
  GArray *extents;    /* of GdlBox: its data */
  GPtrArray *inputs;  /* the items that it is derived from */
} GdlHeifItem;

typedef struct {
  GHashTable *items; /* by number */
  const GdlHeifItem *primary;
} GdlHeif;

/* It points into @file. Clear it also after a failure, which means damage. */
gboolean gdl_heif_parse (GdlHeif *heif, const guint8 *file, gsize size);
void gdl_heif_clear (GdlHeif *heif);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (GdlHeif, gdl_heif_clear)
