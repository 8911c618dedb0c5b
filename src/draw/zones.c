/* How zones, lines and their counts look.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/zones.h"

static const GdlRgb empty = {255, 255, 255}, occupied = {255, 200, 0}, text = {20, 24, 31};

/* The pixel of the picture that is nearest to the corner that a viewer sees highest. */
static GdlRect
find_top (const GdlTextTarget *target, const GdlPoint *points, guint n_points)
{
  const GdlRect picture = target->list->picture;
  const GdlTurn turn = target->turn;
  const gdouble down = (turn.transpose ? turn.mirror_x : turn.mirror_y) ? -1 : 1;
  GdlPoint top = points[0];

  for (guint i = 1; i < n_points; i++)
    if (down * (turn.transpose ? points[i].x - top.x : points[i].y - top.y) < 0)
      top = points[i];
  return (GdlRect){(gint)fmin (fmax (top.x, picture.x), picture.x + picture.width - 1),
                   (gint)fmin (fmax (top.y, picture.y), picture.y + picture.height - 1), 1, 1};
}

static void
write_counts (const GdlVisualization *vis, const GdlZoneCounts *zone, const GdlPoint *points,
              GdlInk background)
{
  const GdlInk ink = gdl_colour_matrix_apply (&vis->matrix, text);
  gchar counts[64];
  const GdlCaption lines[] = {
      {.label = zone->name, .score = -1, .background = background, .text = ink},
      {.label = counts, .score = -1, .background = background, .text = ink},
  };

  if (zone->n_points == 2)
    g_snprintf (counts, sizeof counts, "%" G_GUINT64_FORMAT " left, %" G_GUINT64_FORMAT " right",
                zone->counts[GDL_ZONE_CROSS_LEFT], zone->counts[GDL_ZONE_CROSS_RIGHT]);
  else
    g_snprintf (counts, sizeof counts, "%u inside, %" G_GUINT64_FORMAT " entered", zone->inside,
                zone->counts[GDL_ZONE_ENTER]);
  gdl_captions_draw (&vis->target, find_top (&vis->target, points, zone->n_points), lines,
                     G_N_ELEMENTS (lines));
}

static void
draw_edge (const GdlVisualization *vis, GdlPoint from, GdlPoint to, gfloat widths, GdlInk ink)
{
  gdl_display_list_line (vis->target.list, (gfloat)from.x, (gfloat)from.y, (gfloat)to.x,
                         (gfloat)to.y, widths * (gfloat)vis->line_width / 2, ink);
}

void
gdl_zones_draw (const GdlVisualization *vis, const GdlZoneResults *results)
{
  for (guint i = 0; i < results->counts->len; i++) {
    const GdlZoneCounts *zone = &g_array_index (results->counts, GdlZoneCounts, i);
    const GdlPoint *points = &g_array_index (results->points, GdlPoint, zone->first_point);
    const GdlInk ink = gdl_colour_matrix_apply (&vis->matrix, zone->inside ? occupied : empty);

    for (guint corner = 1; corner < zone->n_points; corner++)
      draw_edge (vis, points[corner - 1], points[corner], 1, ink);
    /* A dot marks a line's `from`, without which left and right mean nothing. */
    if (zone->n_points == 2)
      draw_edge (vis, points[0], points[0], 4, ink);
    else
      draw_edge (vis, points[zone->n_points - 1], points[0], 1, ink);
    if (vis->target.font)
      write_counts (vis, zone, points, ink);
  }
}
