/* A meta that is a list of plain items with positions in the picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/list-meta.h"

#include "meta/relations.h"

typedef struct {
  GstMeta meta;
  GdlListMetaType *kind;
  GArray *items;
} ListMeta;

static gboolean
init_meta (GstMeta *meta, gpointer kind, GstBuffer *buffer)
{
  ListMeta *list = (ListMeta *)meta;

  list->kind = kind;
  list->items = g_array_new (FALSE, FALSE, list->kind->item_size);
  return TRUE;
}

static void
free_meta (GstMeta *meta, GstBuffer *buffer)
{
  g_array_unref (((ListMeta *)meta)->items);
}

/* A compositor adds several frames' items to one buffer. */
static gboolean
transform_meta (GstBuffer *to, GstMeta *meta, GstBuffer *from, GQuark type, gpointer how)
{
  const ListMeta *list = (const ListMeta *)meta;
  g_autoptr (GArray) items = g_array_copy (list->items);

  for (gsize i = items->len; i-- > 0;)
    if (!list->kind->transform (items->data + i * list->kind->item_size, type, how))
      g_array_remove_index (items, i);
  gdl_list_meta_append (to, list->kind, items->data, items->len);
  return items->len == list->items->len;
}

GArray *
gdl_list_meta_peek (GstBuffer *buffer, GdlListMetaType *kind)
{
  const ListMeta *list;

  if (g_once_init_enter_pointer (&kind->info)) {
    g_autofree gchar *name = g_strconcat (kind->name, "API", NULL);
    const GType api = gst_meta_api_type_register (name, gdl_position_tags ());

    g_once_init_leave_pointer (
        &kind->info,
        gst_meta_register (api, kind->name, sizeof *list, init_meta, free_meta, transform_meta));
  }
  list = (const ListMeta *)gst_buffer_get_meta (buffer, kind->info->api);
  return list ? list->items : NULL;
}

void
gdl_list_meta_append (GstBuffer *buffer, GdlListMetaType *kind, gconstpointer items, guint n_items)
{
  GArray *list = gdl_list_meta_peek (buffer, kind);

  if (n_items == 0)
    return;
  if (!list)
    list = ((ListMeta *)gst_buffer_add_meta (buffer, kind->info, kind))->items;
  g_array_append_vals (list, items, n_items);
}
