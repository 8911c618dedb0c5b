/* Boxes that score under the user's threshold. They are for trackers and blurs, and never output.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/weak.h"

#include "common/events.h"
#include "meta/list-meta.h"
#include "meta/relations.h"

#include <math.h>

#define QUERY_NAME "dlpack-weak-boxes"
#define QUERY_FIELD "lowest-score"

static gboolean
transform_box (gpointer item, GQuark type, gconstpointer how)
{
  GdlRect *box = &((GdlWeakBox *)item)->box;
  gfloat x[] = {(gfloat)box->x, (gfloat)(box->x + box->width)};
  gfloat y[] = {(gfloat)box->y, (gfloat)(box->y + box->height)};

  if (!gdl_transform_point (type, how, &x[0], &y[0]) ||
      !gdl_transform_point (type, how, &x[1], &y[1]))
    return FALSE;
  *box = (GdlRect){(gint)lroundf (MIN (x[0], x[1])), (gint)lroundf (MIN (y[0], y[1])),
                   (gint)lroundf (fabsf (x[1] - x[0])), (gint)lroundf (fabsf (y[1] - y[0]))};
  return TRUE;
}

static GdlListMetaType kind = {"GstDLPackWeakMeta", sizeof (GdlWeakBox), transform_box};

void
gdl_weak_add (GstBuffer *buffer, const GdlWeakBox *boxes, guint n_boxes)
{
  gdl_list_meta_append (buffer, &kind, boxes, n_boxes);
}

const GdlWeakBox *
gdl_weak_read (GstBuffer *buffer, guint *n_boxes)
{
  const GArray *boxes = gdl_list_meta_peek (buffer, &kind);

  *n_boxes = boxes ? boxes->len : 0;
  return *n_boxes ? (const GdlWeakBox *)boxes->data : NULL;
}

void
gdl_weak_remove (GstBuffer *buffer)
{
  GArray *boxes = gdl_list_meta_peek (buffer, &kind);

  for (guint i = boxes ? boxes->len : 0; i-- > 0;)
    if (!g_array_index (boxes, GdlWeakBox, i).is_for_blur)
      g_array_remove_index_fast (boxes, i);
}

GstQuery *
gdl_weak_query_new (void)
{
  return gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new_empty (QUERY_NAME));
}

gboolean
gdl_weak_query_answer (GstQuery *query, gfloat lowest_score)
{
  gfloat earlier = lowest_score;

  if (!gdl_query_has_name (query, QUERY_NAME))
    return FALSE;
  gdl_weak_query_parse (query, &earlier);
  gst_structure_set (gst_query_writable_structure (query), QUERY_FIELD, G_TYPE_FLOAT,
                     MIN (earlier, lowest_score), NULL);
  return TRUE;
}

gboolean
gdl_weak_query_parse (GstQuery *query, gfloat *lowest_score)
{
  return gdl_query_has_name (query, QUERY_NAME) &&
         gst_structure_get (gst_query_get_structure (query), QUERY_FIELD, G_TYPE_FLOAT,
                            lowest_score, NULL);
}
