/* What one track's step means to each zone and line.
 *
 * An event is given in the frame that geometry says. The object is then `is_near` that border until
 * it is a margin away from it, and only the side that it leaves on can give another event.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "zones/counter-private.h"
#include "zones/plane.h"

#include <math.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackzones", "Zones and lines")

/* Rounded timestamps must not put an event off by a frame. */
#define TIME_TOLERANCE GST_MSECOND

static GdlZoneEvent *
add_event (GdlZoneCounter *counter, Zone *zone, const Track *track, GdlZoneEventType type)
{
  const Visit *visit = &track->visits[zone - counter->zones];
  GdlZoneEvent event = {.type = type,
                        .name = zone->given->name,
                        .label = visit->label,
                        .track = track->id,
                        .count = ++zone->counts.counts[type],
                        .duration = (type == GDL_ZONE_ENTER ? counter->clock : track->detected_at) -
                                    visit->entered_at};

  zone->counts.inside += (type == GDL_ZONE_ENTER) - (type == GDL_ZONE_EXIT);
  event.inside = zone->counts.inside;
  GST_LOG ("track %" G_GUINT64_FORMAT " at %.1f, %.1f gives event %d of '%s'", track->id,
           track->at.x, track->at.y, type, event.name);
  g_array_append_val (counter->events, event);
  return &g_array_index (counter->events, GdlZoneEvent, counter->events->len - 1);
}

void
gdl_zone_track_leave_unseen (GdlZoneCounter *counter, Track *track, guint index)
{
  Visit *visit = &track->visits[index];

  if (!visit->is_inside)
    return;
  add_event (counter, &counter->zones[index], track, GDL_ZONE_EXIT)->is_lost = TRUE;
  visit->is_inside = visit->is_near = FALSE;
}

/* A bit for each side of the picture that @point is beyond, or at most a pixel from. */
static guint
find_borders (const GdlZoneCounter *counter, GdlPoint point)
{
  if (counter->size.x == 0)
    return 0;
  return (point.x <= 1) | (point.y <= 1) << 1 | (point.x >= counter->size.x - 1) << 2 |
         (point.y >= counter->size.y - 1) << 3;
}

const gchar *
gdl_zone_counter_find_outside (const GdlZoneCounter *counter)
{
  for (const Zone *zone = counter->zones; zone < counter->zones + counter->n_zones; zone++) {
    guint borders = G_MAXUINT;

    for (guint i = 0; i < zone->counts.n_points; i++)
      borders &= find_borders (counter, zone->points[i]);
    if (borders)
      return zone->given->name;
  }
  return NULL;
}

/* Of the edge that ends at @corner. */
static GdlPoint
start_of (const Zone *zone, guint corner)
{
  return zone->points[(corner ? corner : zone->counts.n_points) - 1];
}

/* From the start to the end of the edge that is nearest to the middle of a step. */
static GdlPoint
find_heading (const Zone *zone, GdlPoint before, GdlPoint after)
{
  const GdlPoint middle = {(before.x + after.x) / 2, (before.y + after.y) / 2};
  GdlPoint heading = {0};
  gdouble least = INFINITY;

  for (guint i = 0; i < zone->counts.n_points; i++) {
    const GdlPoint from = start_of (zone, i), to = zone->points[i];
    const gdouble distance = gdl_segment_get_distance (from, to, middle);

    if (distance < least && (from.x != to.x || from.y != to.y)) {
      least = distance;
      heading = (GdlPoint){to.x - from.x, to.y - from.y};
    }
  }
  return heading;
}

/* Only edges of about that @heading count, so that a walk along a narrow zone is no jitter. Nor can
 * anything jitter across an edge that lies along the picture's border. */
static gboolean
is_near_edge (const GdlZoneCounter *counter, const Zone *zone, GdlPoint heading,
              const GdlSighting *seen)
{
  for (guint i = 0; i < zone->counts.n_points; i++) {
    const GdlPoint from = start_of (zone, i), to = zone->points[i];

    if ((to.x - from.x) * heading.x + (to.y - from.y) * heading.y > 0 &&
        gdl_segment_get_distance (from, to, seen->at) < seen->margin &&
        !(find_borders (counter, from) & find_borders (counter, to)))
      return TRUE;
  }
  return FALSE;
}

static void
visit_zone (GdlZoneCounter *counter, Zone *zone, Track *track, GdlPoint before,
            const GdlSighting *seen)
{
  const gboolean is_inside = gdl_polygon_contains (zone->points, zone->counts.n_points, seen->at);
  const GstClockTime dwell = zone->given->dwell;
  Visit *visit = &track->visits[zone - counter->zones];

  visit->is_near = visit->is_near && is_near_edge (counter, zone, visit->heading, seen);
  if (!visit->is_near && is_inside != visit->is_inside) {
    if (is_inside)
      visit->entered_at = track->detected_at;
    visit->is_inside = is_inside;
    visit->has_dwelt = FALSE;
    visit->heading = find_heading (zone, before, seen->at);
    visit->is_near = is_near_edge (counter, zone, visit->heading, seen);
    add_event (counter, zone, track, is_inside ? GDL_ZONE_ENTER : GDL_ZONE_EXIT);
  }
  if (is_inside && visit->is_inside && !visit->has_dwelt &&
      track->detected_at - visit->entered_at + TIME_TOLERANCE >= dwell) {
    visit->has_dwelt = TRUE;
    add_event (counter, zone, track, GDL_ZONE_DWELL);
  }
}

void
gdl_zone_track_visit_line (GdlZoneCounter *counter, Zone *line, Track *track, GdlPoint before,
                           const GdlSighting *seen)
{
  const GdlPoint from = line->points[0], to = line->points[1];
  const gint side = gdl_side_of (from, to, seen->at), side_before = gdl_side_of (from, to, before);
  const gboolean is_near = gdl_segment_get_distance (from, to, seen->at) < seen->margin;
  Visit *visit = &track->visits[line - counter->zones];

  /* Whoever stands on the line is still on the side that they came from. */
  if (side_before != 0)
    visit->side = side_before;
  if (side * visit->side < 0 &&
      gdl_side_of (before, seen->at, from) * gdl_side_of (before, seen->at, to) <= 0)
    visit->crossings += side;
  if (visit->is_near && is_near)
    return;
  /* Jitter around an end of the line can cross it again and again in one direction. */
  if (visit->is_near ? visit->crossings * visit->direction < 0 : visit->crossings != 0) {
    visit->direction = visit->crossings > 0 ? 1 : -1;
    visit->is_near = TRUE;
    add_event (counter, line, track,
               visit->direction > 0 ? GDL_ZONE_CROSS_LEFT : GDL_ZONE_CROSS_RIGHT);
  }
  visit->is_near &= is_near;
  visit->crossings = 0;
}

void
gdl_zone_track_visit_all (GdlZoneCounter *counter, Track *track, GdlPoint before,
                          const GdlSighting *seen)
{
  for (guint i = 0; i < counter->n_zones; i++) {
    Zone *zone = &counter->zones[i];
    Visit *visit = &track->visits[i];

    if (wants (zone->given, seen->label))
      visit->label = seen->label;
    if (visit->label)
      (gdl_zone_is_line (zone->given) ? gdl_zone_track_visit_line
                                      : visit_zone) (counter, zone, track, before, seen);
  }
}
