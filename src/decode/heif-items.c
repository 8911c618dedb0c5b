/* The items of a HEIC or AVIF file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/heif-items.h"

/* Each is several times what the largest picture needs in the smallest tiles that phones use. */
#define MOST_ITEMS 16384
#define MOST_EXTENTS 256

guint64
gdl_box_read (GdlBox *box, guint n_bytes)
{
  guint64 value = 0;

  box->is_short |= n_bytes > box->size;
  for (; !box->is_short && n_bytes > 0; n_bytes--, box->size--)
    value = value << 8 | *box->data++;
  return value;
}

static gboolean
next_box (GdlBox *parent, GdlBox *box)
{
  const gsize before = parent->size;
  guint64 size = gdl_box_read (parent, 4);
  const guint32 type = gdl_box_read (parent, 4);

  size = size == 1 ? gdl_box_read (parent, 8) : size == 0 ? before : size;
  if (parent->is_short || size > before || size < before - parent->size)
    return FALSE;
  *box = (GdlBox){parent->data, size - (before - parent->size), type};
  parent->data += box->size;
  parent->size -= box->size;
  return TRUE;
}

/* Empty where there is none. */
static GdlBox
find_box (GdlBox parent, const gchar *type)
{
  for (GdlBox box; next_box (&parent, &box);)
    if (box.type == GST_READ_UINT32_BE (type))
      return box;
  return (GdlBox){0};
}

static guint
read_version (GdlBox *box)
{
  return gdl_box_read (box, 4) >> 24;
}

/* NULL for a number that the file does not list. */
static GdlHeifItem *
read_item (const GdlHeif *heif, GdlBox *box, gboolean is_long)
{
  return g_hash_table_lookup (heif->items, GUINT_TO_POINTER (gdl_box_read (box, is_long ? 4 : 2)));
}

static void
item_free (gpointer data)
{
  GdlHeifItem *item = data;

  g_array_unref (item->properties);
  g_array_unref (item->extents);
  g_ptr_array_unref (item->inputs);
  g_free (item);
}

static void
list_items (GdlHeif *heif, GdlBox iinf)
{
  gdl_box_read (&iinf, read_version (&iinf) ? 4 : 2);
  for (GdlBox infe; g_hash_table_size (heif->items) < MOST_ITEMS && next_box (&iinf, &infe);) {
    const guint number = gdl_box_read (&infe, read_version (&infe) > 2 ? 4 : 2);
    GdlHeifItem *item = g_new (GdlHeifItem, 1);

    /* The type follows two bytes that tell how the item is protected. */
    *item =
        (GdlHeifItem){(guint32)gdl_box_read (&infe, 6), g_array_new (FALSE, FALSE, sizeof (GdlBox)),
                      g_array_new (FALSE, FALSE, sizeof (GdlBox)), g_ptr_array_new ()};
    g_hash_table_insert (heif->items, GUINT_TO_POINTER (number), item);
  }
}

/* An extent beyond the end of the file is marked as short. */
static gboolean
locate_items (GdlHeif *heif, GdlBox iloc, GdlBox file, GdlBox idat)
{
  const guint version = read_version (&iloc), sizes = gdl_box_read (&iloc, 2);
  const guint64 n_items = gdl_box_read (&iloc, version > 1 ? 4 : 2);

  for (guint i = 0; i < MIN (n_items, MOST_ITEMS) && !iloc.is_short; i++) {
    GdlHeifItem *item = read_item (heif, &iloc, version > 1);
    const GdlBox *from = version > 0 && (gdl_box_read (&iloc, 2) & 15) == 1 ? &idat : &file;
    const gboolean is_elsewhere = gdl_box_read (&iloc, 2) != 0;
    const guint64 base = gdl_box_read (&iloc, sizes >> 4 & 15);
    const guint n_extents = gdl_box_read (&iloc, 2);

    if (n_extents > MOST_EXTENTS)
      return FALSE;
    for (guint j = 0; j < n_extents; j++) {
      GdlBox extent = {.is_short = TRUE};
      guint64 offset, length;

      gdl_box_read (&iloc, version > 0 ? sizes & 15 : 0);
      offset = base + gdl_box_read (&iloc, sizes >> 12);
      length = gdl_box_read (&iloc, sizes >> 8 & 15);
      if (!is_elsewhere && offset < from->size && length <= from->size - offset)
        extent = (GdlBox){from->data + offset, length ? length : from->size - offset};
      if (item && item->extents->len < MOST_EXTENTS)
        g_array_append_val (item->extents, extent);
    }
  }
  return !iloc.is_short;
}

static void
link_items (GdlHeif *heif, GdlBox iref)
{
  const gboolean is_long = read_version (&iref) > 0;

  for (GdlBox link; next_box (&iref, &link);) {
    GdlHeifItem *item = read_item (heif, &link, is_long);

    if (item && link.type == MKBETAG ('d', 'i', 'm', 'g'))
      for (guint left = gdl_box_read (&link, 2); left > 0 && !link.is_short; left--)
        g_ptr_array_add (item->inputs, read_item (heif, &link, is_long));
  }
}

static void
assign_properties (GdlHeif *heif, GdlBox ipma, const GArray *properties)
{
  const guint32 head = gdl_box_read (&ipma, 4);

  for (guint64 n_items = gdl_box_read (&ipma, 4); n_items > 0 && !ipma.is_short; n_items--) {
    GdlHeifItem *item = read_item (heif, &ipma, head >> 24 > 0);

    for (guint left = gdl_box_read (&ipma, 1); left > 0; left--) {
      const guint place =
          head & 1 ? gdl_box_read (&ipma, 2) & 0x7fff : gdl_box_read (&ipma, 1) & 0x7f;

      if (item && item->properties->len < G_MAXUINT8 && place > 0 && place <= properties->len)
        g_array_append_val (item->properties, g_array_index (properties, GdlBox, place - 1));
    }
  }
}

gboolean
gdl_heif_parse (GdlHeif *heif, const guint8 *data, gsize size)
{
  g_autoptr (GArray) properties = g_array_new (FALSE, FALSE, sizeof (GdlBox));
  const GdlBox file = {data, size};
  GdlBox meta = find_box (file, "meta"), pitm, iprp, ipco, box;

  read_version (&meta);
  heif->items = g_hash_table_new_full (NULL, NULL, NULL, item_free);
  list_items (heif, find_box (meta, "iinf"));
  link_items (heif, find_box (meta, "iref"));
  iprp = find_box (meta, "iprp");
  for (ipco = find_box (iprp, "ipco"); properties->len < G_MAXINT16 && next_box (&ipco, &box);)
    g_array_append_val (properties, box);
  while (next_box (&iprp, &box))
    if (box.type == MKBETAG ('i', 'p', 'm', 'a'))
      assign_properties (heif, box, properties);
  pitm = find_box (meta, "pitm");
  heif->primary = read_item (heif, &pitm, read_version (&pitm) > 0);
  return heif->primary &&
         locate_items (heif, find_box (meta, "iloc"), file, find_box (meta, "idat"));
}

void
gdl_heif_clear (GdlHeif *heif)
{
  g_clear_pointer (&heif->items, g_hash_table_unref);
}
