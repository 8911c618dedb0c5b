/* From where tracks stand, frame by frame, to events and counts.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "zones/counter-private.h"

#include <math.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackzones", "Zones and lines")

/* For a tracker that does not say which tracks it still has. */
#define MAX_LOST GST_SECOND

/* A new track counts once it is detected again. Where the detector looks less often than this, a
 * person who walks gets a new id each time, so one detection has to do. */
#define LONGEST_CONFIRMATION (450 * GST_MSECOND)

/* How long the place of a lost track is kept. */
#define MEMORY (60 * GST_SECOND)

/* Points are rounded to this part of a pixel, so that 0.1 of 640 is 64. */
#define SUBPIXELS 1024

static void
clear_track (gpointer track)
{
  g_free (((Track *)track)->visits);
}

GdlZoneCounter *
gdl_zone_counter_new (void)
{
  GdlZoneCounter *counter = g_new0 (GdlZoneCounter, 1);

  counter->tracks = g_array_new (FALSE, FALSE, sizeof (Track));
  g_array_set_clear_func (counter->tracks, clear_track);
  counter->events = g_array_new (FALSE, FALSE, sizeof (GdlZoneEvent));
  return counter;
}

static void
free_zones (GdlZoneCounter *counter)
{
  for (guint i = 0; i < counter->n_zones; i++)
    g_free (counter->zones[i].points);
  g_free (counter->zones);
  g_clear_pointer (&counter->layout, gdl_zone_layout_free);
}

void
gdl_zone_counter_free (GdlZoneCounter *counter)
{
  free_zones (counter);
  g_array_unref (counter->tracks);
  g_array_unref (counter->events);
  g_free (counter);
}

static Track *
track_at (const GdlZoneCounter *counter, guint index)
{
  return &g_array_index (counter->tracks, Track, index);
}

static void
lose (GdlZoneCounter *counter, Track *track)
{
  for (guint i = 0; !track->is_lost && i < counter->n_zones; i++)
    gdl_zone_track_leave_unseen (counter, track, i);
  track->is_lost = TRUE;
}

void
gdl_zone_counter_end_tracks (GdlZoneCounter *counter)
{
  for (guint i = 0; i < counter->tracks->len; i++)
    lose (counter, track_at (counter, i));
  g_array_set_size (counter->tracks, 0);
  counter->confirms_until = 0;
}

GstEvent *
gdl_zone_counter_announce_exits (GdlZoneCounter *counter)
{
  g_autoptr (GArray) exits = g_array_new (FALSE, FALSE, sizeof (GdlZoneEvent));

  for (guint i = 0; i < counter->tracks->len; i++)
    lose (counter, track_at (counter, i));
  for (guint i = 0; i < counter->events->len; i++) {
    GdlZoneEvent *event = &g_array_index (counter->events, GdlZoneEvent, i);

    if (!event->is_announced)
      g_array_append_val (exits, *event);
    event->is_announced = TRUE;
  }
  return exits->len > 0 ? gdl_event_new_exits (exits) : NULL;
}

static gdouble
rescale (gdouble position, gdouble from, gdouble to)
{
  return from > 0 && to > 0 ? round (position * to / from * SUBPIXELS) / SUBPIXELS : position;
}

static GdlPoint
rescale_point (GdlPoint point, GdlPoint from, GdlPoint to)
{
  return (GdlPoint){rescale (point.x, from.x, to.x), rescale (point.y, from.y, to.y)};
}

static void
place_zones (GdlZoneCounter *counter)
{
  for (Zone *zone = counter->zones; zone < counter->zones + counter->n_zones; zone++)
    for (guint i = 0; i < zone->counts.n_points; i++)
      zone->points[i] = rescale_point (
          g_array_index (zone->given->points, GdlPoint, i),
          counter->layout->size.x > 0 ? counter->layout->size : counter->first_size, counter->size);
}

void
gdl_zone_counter_set_size (GdlZoneCounter *counter, GdlPoint size)
{
  if (size.x == counter->size.x && size.y == counter->size.y)
    return;
  GST_DEBUG ("the picture is shown as %.0f x %.0f", size.x, size.y);
  for (guint i = 0; i < counter->tracks->len; i++) {
    Track *track = track_at (counter, i);

    track->at = rescale_point (track->at, counter->size, size);
    track->first_at = rescale_point (track->first_at, counter->size, size);
  }
  if (counter->first_size.x == 0)
    counter->first_size = size;
  counter->size = size;
  place_zones (counter);
}

/* Its place in @layout, or -1. */
static gint
find_namesake (const GdlZoneLayout *layout, const GdlZone *zone)
{
  for (guint i = 0; layout && i < layout->zones->len; i++) {
    const GdlZone *other = &g_array_index (layout->zones, GdlZone, i);

    if (other->name == zone->name && gdl_zone_is_line (other) == gdl_zone_is_line (zone))
      return (gint)i;
  }
  return -1;
}

static gboolean
have_same_classes (const GdlZone *a, const GdlZone *b)
{
  return g_strv_equal ((const gchar *const *)a->labels->pdata,
                       (const gchar *const *)b->labels->pdata);
}

static void
move_visits (GdlZoneCounter *counter, Track *track, const GdlZoneLayout *layout)
{
  Visit *visits = g_new0 (Visit, layout->zones->len);

  for (guint i = 0; i < counter->n_zones; i++) {
    const GdlZone *before = counter->zones[i].given;
    const gint place = find_namesake (layout, before);
    const GdlZone *after = place < 0 ? NULL : &g_array_index (layout->zones, GdlZone, place);

    if (after && (have_same_classes (before, after) || wants (after, track->label)))
      visits[place] = track->visits[i];
    else
      gdl_zone_track_leave_unseen (counter, track, i);
  }
  g_free (track->visits);
  track->visits = visits;
}

void
gdl_zone_counter_set_layout (GdlZoneCounter *counter, GdlZoneLayout *layout)
{
  Zone *zones = g_new0 (Zone, layout->zones->len);

  for (guint i = 0; i < counter->tracks->len; i++)
    move_visits (counter, track_at (counter, i), layout);
  for (guint i = 0; i < layout->zones->len; i++) {
    const GdlZone *given = &g_array_index (layout->zones, GdlZone, i);
    const gint earlier = find_namesake (counter->layout, given);

    zones[i] = (Zone){given, g_new (GdlPoint, given->points->len), {.name = given->name}};
    if (earlier >= 0)
      zones[i].counts = counter->zones[earlier].counts;
    zones[i].counts.n_points = given->points->len;
  }
  free_zones (counter);
  counter->layout = layout;
  counter->zones = zones;
  counter->n_zones = layout->zones->len;
  place_zones (counter);
}

const GdlZoneLayout *
gdl_zone_counter_get_layout (const GdlZoneCounter *counter)
{
  return counter->layout;
}

static void
detect (GdlZoneCounter *counter, Track *track, const GdlSighting *seen)
{
  const GdlPoint before = track->at;

  /* The first detection counts late, with its own place and time. */
  if (track->is_tentative && !track->is_lost)
    gdl_zone_track_visit_all (
        counter, track, before,
        &(GdlSighting){.label = track->label, .at = before, .margin = seen->margin});
  track->is_tentative = !track->label && counter->clock < counter->confirms_until;
  track->at = seen->at;
  track->label = seen->label;
  track->detected_at = counter->clock;
  track->is_lost = FALSE;
  if (!track->is_tentative)
    gdl_zone_track_visit_all (counter, track, before, seen);
}

/* Where the track with @id is, or belongs. */
static guint
find_place (const GdlZoneCounter *counter, guint64 id)
{
  guint first = 0, end = counter->tracks->len;

  while (first < end) {
    const guint middle = first + (end - first) / 2;

    if (track_at (counter, middle)->id < id)
      first = middle + 1;
    else
      end = middle;
  }
  return first;
}

static Track *
find_track (const GdlZoneCounter *counter, guint64 id)
{
  const guint place = find_place (counter, id);

  return place < counter->tracks->len && track_at (counter, place)->id == id
             ? track_at (counter, place)
             : NULL;
}

static Track *
ensure_track (GdlZoneCounter *counter, guint64 id, GdlPoint at)
{
  const guint place = find_place (counter, id);

  if (place == counter->tracks->len || track_at (counter, place)->id != id)
    g_array_insert_vals (
        counter->tracks, place,
        &(Track){.id = id, .at = at, .first_at = at, .visits = g_new0 (Visit, counter->n_zones)},
        1);
  return track_at (counter, place);
}

/* @young turns out to be @earlier's object, so what it has been counted for must not count again.
 */
static void
join_tracks (GdlZoneCounter *counter, Track *earlier, Track *young)
{
  for (guint i = 0; i < counter->n_zones; i++) {
    Visit *visit = &earlier->visits[i], *recent = &young->visits[i];
    const gboolean is_line = gdl_zone_is_line (counter->zones[i].given);

    if (is_line && visit->label)
      gdl_zone_track_visit_line (counter, &counter->zones[i], earlier, earlier->at,
                                 &(GdlSighting){.at = young->first_at});
    if (recent->label && !visit->is_inside) {
      *visit = *recent;
      recent->is_inside = FALSE;
    }
  }
  earlier->at = young->at;
  earlier->detected_at = young->detected_at;
  earlier->is_lost = FALSE;
}

static void
note_sighting (GdlZoneCounter *counter, const GdlSighting *seen)
{
  Track *track = seen->kind == GDL_SIGHTING_DETECTED ? ensure_track (counter, seen->track, seen->at)
                                                     : find_track (counter, seen->track);
  Track *earlier = track && seen->successor ? find_track (counter, seen->successor) : NULL;

  if (earlier) {
    join_tracks (counter, earlier, track);
    lose (counter, track);
  } else if (track && !track->sighting) {
    track->sighting = seen;
    track->was_hidden = seen->kind == GDL_SIGHTING_HIDDEN;
  }
}

/* A lost track is remembered, because it may be recognised on the other side of a line. */
static void
miss_tracks (GdlZoneCounter *counter, gboolean skipped)
{
  for (guint i = 0; i < counter->tracks->len; i++) {
    Track *track = track_at (counter, i);
    const GstClockTime absence = counter->clock - track->detected_at;

    if (track->sighting || !(track->was_hidden || (!skipped && absence > MAX_LOST)))
      continue;
    lose (counter, track);
    if (absence > MEMORY)
      g_array_remove_index (counter->tracks, i--);
  }
}

static void
follow_sighting (GdlZoneCounter *counter, const GdlSighting *seen, GArray *members)
{
  Track *track = find_track (counter, seen->track);

  if (!track || track->sighting != seen)
    return;
  track->sighting = NULL;
  if (seen->kind == GDL_SIGHTING_DETECTED)
    detect (counter, track, seen);
  for (guint i = 0; !track->was_hidden && i < counter->n_zones; i++)
    if (track->visits[i].is_inside)
      g_array_append_vals (members, &(GdlZoneMember){track->id, counter->zones[i].given->name}, 1);
}

void
gdl_zone_counter_update (GdlZoneCounter *counter, GstClockTime elapsed, gboolean skipped,
                         const GArray *sightings, GdlZoneResults *results)
{
  counter->clock += elapsed;
  for (guint i = 0; i < sightings->len; i++)
    note_sighting (counter, &g_array_index (sightings, GdlSighting, i));
  /* First, so that an object that comes back with a new id is not in a zone twice. */
  miss_tracks (counter, skipped);
  for (guint i = 0; i < sightings->len; i++)
    follow_sighting (counter, &g_array_index (sightings, GdlSighting, i), results->members);
  if (!skipped)
    counter->confirms_until = counter->clock + LONGEST_CONFIRMATION;

  g_array_append_vals (results->events, counter->events->data, counter->events->len);
  g_array_set_size (counter->events, 0);
  for (Zone *zone = counter->zones; zone < counter->zones + counter->n_zones; zone++) {
    zone->counts.first_point = results->points->len;
    g_array_append_val (results->counts, zone->counts);
    g_array_append_vals (results->points, zone->points, zone->counts.n_points);
  }
}
