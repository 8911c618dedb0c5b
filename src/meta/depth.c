/* Depth maps.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/depth.h"

#include "meta/list-meta.h"
#include "meta/relations.h"

#include <math.h>

static GQuark
rect_quark (void)
{
  return g_quark_from_static_string ("gst-dlpack-depth");
}

void
gdl_depth_mark (GstMemory *memory, GdlRect rect)
{
  gst_mini_object_set_qdata (GST_MINI_OBJECT (memory), rect_quark (),
                             g_memdup2 (&rect, sizeof rect), g_free);
}

static const GdlRect *
get_mark (GstMemory *memory)
{
  return gst_mini_object_get_qdata (GST_MINI_OBJECT (memory), rect_quark ());
}

gboolean
gdl_memory_is_depth (GstMemory *memory)
{
  return get_mark (memory) != NULL;
}

static gboolean
transform_place (gpointer item, GQuark type, gconstpointer how)
{
  GdlRect *rect = &((GdlDepth *)item)->rect;
  const gfloat right = (gfloat)(rect->x + rect->width), top = (gfloat)rect->y;
  gfloat x[] = {(gfloat)rect->x, right, right};
  gfloat y[] = {top, top, top + (gfloat)rect->height};

  for (gsize i = 0; i < G_N_ELEMENTS (x); i++)
    if (!gdl_transform_point (type, how, &x[i], &y[i]))
      return FALSE;
  *rect = (GdlRect){(gint)lroundf (x[0]), (gint)lroundf (y[0]), (gint)lroundf (x[1] - x[0]),
                    (gint)lroundf (y[2] - y[1])};
  return x[1] > x[0] && y[1] == y[0] && y[2] > y[1];
}

/* An item's memory is only compared. */
static GdlListMetaType kind = {"GstDLPackDepthMeta", sizeof (GdlDepth), transform_place};

void
gdl_depth_place (GstBuffer *buffer, GstMemory *memory)
{
  if (gdl_memory_is_depth (memory))
    gdl_list_meta_append (buffer, &kind, &(GdlDepth){memory, *get_mark (memory)}, 1);
}

/* The latest first: a map that was dropped may have had the same address. */
GdlDepth
gdl_depth_find (GstBuffer *buffer, GstMemory *memory)
{
  const GArray *places = gdl_list_meta_peek (buffer, &kind);

  for (guint i = places ? places->len : 0; i-- > 0;)
    if (g_array_index (places, GdlDepth, i).memory == memory)
      return g_array_index (places, GdlDepth, i);
  return (GdlDepth){0};
}
