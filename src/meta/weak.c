/* Boxes that score under the user's threshold. They are for trackers and blurs, and never output.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/weak.h"

#include "meta/relations.h"

#include <math.h>

#define QUERY_NAME "dlpack-weak-boxes"
#define QUERY_FIELD "lowest-score"

typedef struct {
  GstMeta meta;
  GArray *boxes; /* GdlWeakBox */
} WeakMeta;

static gboolean
init_meta (GstMeta *meta, gpointer params, GstBuffer *buffer)
{
  ((WeakMeta *)meta)->boxes = g_array_new (FALSE, FALSE, sizeof (GdlWeakBox));
  return TRUE;
}

static void
free_meta (GstMeta *meta, GstBuffer *buffer)
{
  g_array_unref (((WeakMeta *)meta)->boxes);
}

static gboolean
transform_box (GQuark type, gconstpointer how, GdlRect *box)
{
  gfloat x[] = {(gfloat)box->x, (gfloat)(box->x + box->width)};
  gfloat y[] = {(gfloat)box->y, (gfloat)(box->y + box->height)};

  if (!gdl_transform_point (type, how, &x[0], &y[0]) ||
      !gdl_transform_point (type, how, &x[1], &y[1]))
    return FALSE;
  *box = (GdlRect){(gint)lroundf (MIN (x[0], x[1])), (gint)lroundf (MIN (y[0], y[1])),
                   (gint)lroundf (fabsf (x[1] - x[0])), (gint)lroundf (fabsf (y[1] - y[0]))};
  return TRUE;
}

static gboolean
transform_meta (GstBuffer *to, GstMeta *meta, GstBuffer *from, GQuark type, gpointer how)
{
  g_autoptr (GArray) boxes = g_array_copy (((WeakMeta *)meta)->boxes);

  for (guint i = 0; i < boxes->len; i++)
    if (!transform_box (type, how, &g_array_index (boxes, GdlWeakBox, i).box))
      return FALSE;
  gdl_weak_add (to, (const GdlWeakBox *)boxes->data, boxes->len);
  return TRUE;
}

static const GstMetaInfo *
get_info (void)
{
  static const GstMetaInfo *info;

  if (g_once_init_enter_pointer (&info)) {
    const GType api = gst_meta_api_type_register ("GstDLPackWeakMetaAPI", gdl_position_tags ());

    g_once_init_leave_pointer (&info,
                               gst_meta_register (api, "GstDLPackWeakMeta", sizeof (WeakMeta),
                                                  init_meta, free_meta, transform_meta));
  }
  return info;
}

static WeakMeta *
find_meta (GstBuffer *buffer)
{
  return (WeakMeta *)gst_buffer_get_meta (buffer, get_info ()->api);
}

void
gdl_weak_add (GstBuffer *buffer, const GdlWeakBox *boxes, guint n_boxes)
{
  WeakMeta *meta = find_meta (buffer);

  if (n_boxes == 0)
    return;
  if (!meta)
    meta = (WeakMeta *)gst_buffer_add_meta (buffer, get_info (), NULL);
  g_array_append_vals (meta->boxes, boxes, n_boxes);
}

const GdlWeakBox *
gdl_weak_read (GstBuffer *buffer, guint *n_boxes)
{
  const WeakMeta *meta = find_meta (buffer);

  *n_boxes = meta ? meta->boxes->len : 0;
  return meta ? (const GdlWeakBox *)meta->boxes->data : NULL;
}

void
gdl_weak_remove (GstBuffer *buffer)
{
  WeakMeta *meta = find_meta (buffer);

  for (guint i = meta ? meta->boxes->len : 0; i-- > 0;)
    if (!g_array_index (meta->boxes, GdlWeakBox, i).is_for_blur)
      g_array_remove_index_fast (meta->boxes, i);
  if (meta && meta->boxes->len == 0)
    gst_buffer_remove_meta (buffer, &meta->meta);
}

GstQuery *
gdl_weak_query_new (void)
{
  return gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new_empty (QUERY_NAME));
}

static gboolean
is_weak_query (GstQuery *query)
{
  const GstStructure *structure = gst_query_get_structure (query);

  return GST_QUERY_TYPE (query) == GST_QUERY_CUSTOM && structure &&
         gst_structure_has_name (structure, QUERY_NAME);
}

gboolean
gdl_weak_query_answer (GstQuery *query, gfloat lowest_score)
{
  gfloat earlier = lowest_score;

  if (!is_weak_query (query))
    return FALSE;
  gdl_weak_query_parse (query, &earlier);
  gst_structure_set (gst_query_writable_structure (query), QUERY_FIELD, G_TYPE_FLOAT,
                     MIN (earlier, lowest_score), NULL);
  return TRUE;
}

gboolean
gdl_weak_query_parse (GstQuery *query, gfloat *lowest_score)
{
  return is_weak_query (query) && gst_structure_get (gst_query_get_structure (query), QUERY_FIELD,
                                                     G_TYPE_FLOAT, lowest_score, NULL);
}
