/* What counter.c and visits.c share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "zones/counter.h"

typedef struct {
  const GdlZone *given;
  GdlPoint *points; /* for the present size */
  GdlZoneCounts counts;
} Zone;

/* A track's dealings with one zone or line. */
typedef struct {
  const gchar *label; /* the last of the classes that it has had, or NULL; detectors waver */
  gboolean is_near;

  gboolean is_inside, has_dwelt;
  GstClockTime entered_at;
  GdlPoint heading; /* of the edge at which the last event was */

  gint side;      /* the last that it was on */
  gint direction; /* of the last event */
  gint crossings; /* since then, to the left less to the right */
} Visit;

typedef struct {
  guint64 id;
  const gchar *label;
  GdlPoint at, first_at;
  GstClockTime detected_at;
  const GdlSighting *sighting; /* its first in the frame that is being counted, or NULL */
  gboolean was_hidden;         /* since it was detected, so its tracker will say when it ends */
  gboolean is_lost;            /* and so in no zone */
  gboolean is_tentative;       /* its one detection has not been counted */
  Visit *visits;               /* one for each zone */
} Track;

struct GdlZoneCounter {
  GdlZoneLayout *layout;
  Zone *zones;
  guint n_zones;
  GdlPoint size, first_size;

  GArray *tracks; /* Track, by rising id */
  GArray *events; /* GdlZoneEvent: for the next frame */
  GstClockTime clock;
  GstClockTime confirms_until; /* a track that begins before then is tentative */
};

static inline gboolean
wants (const GdlZone *zone, const gchar *label)
{
  return zone->labels->len == 0 || g_ptr_array_find (zone->labels, label, NULL);
}

/* These add the events of a step from @before to @seen. */
void gdl_zone_track_visit_all (GdlZoneCounter *counter, Track *track, GdlPoint before,
                               const GdlSighting *seen);
void gdl_zone_track_visit_line (GdlZoneCounter *counter, Zone *line, Track *track, GdlPoint before,
                                const GdlSighting *seen);

/* Adds a lost exit, if @track is in the zone at @index. */
void gdl_zone_track_leave_unseen (GdlZoneCounter *counter, Track *track, guint index);
