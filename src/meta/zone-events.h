/* What dlpackzones leaves on a frame: its zones and lines, their counts, and the frame's events.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef struct {
  gdouble x, y;
} GdlPoint;

typedef enum {
  GDL_ZONE_ENTER,
  GDL_ZONE_EXIT,
  GDL_ZONE_DWELL,
  GDL_ZONE_CROSS_LEFT,
  GDL_ZONE_CROSS_RIGHT,
  GDL_ZONE_N_EVENT_TYPES,
} GdlZoneEventType;

/* Names and labels are interned, here and below. */
typedef struct {
  GdlZoneEventType type;
  const gchar *name, *label;
  guint64 track;
  guint64 count;         /* of this type and name, with this one */
  guint inside;          /* the zone's objects after it */
  GstClockTime duration; /* since the object entered */
  gboolean is_lost;      /* an exit that was not seen */
  gboolean is_announced; /* by gdl_event_new_exits(), so it has had its line */
} GdlZoneEvent;

/* A zone, or with two points a line, as it is after this frame. */
typedef struct {
  const gchar *name;
  guint first_point, n_points;
  guint inside;
  guint64 counts[GDL_ZONE_N_EVENT_TYPES];
} GdlZoneCounts;

typedef struct {
  guint64 track;
  const gchar *zone;
} GdlZoneMember;

typedef struct {
  GArray *counts;  /* GdlZoneCounts */
  GArray *points;  /* GdlPoint, in buffer pixels */
  GArray *members; /* GdlZoneMember */
  GArray *events;  /* GdlZoneEvent */
} GdlZoneResults;

/* Those of @buffer, which is writable, to append to. They follow its copies, scalings and flips. */
GdlZoneResults *gdl_zone_results_ensure (GstBuffer *buffer);

/* NULL where @buffer has passed no dlpackzones. They are the buffer's. */
const GdlZoneResults *gdl_zone_results_peek (GstBuffer *buffer);

/* For exits that cannot wait for a frame, since there may be none. It has a copy of @events, an
 * array of GdlZoneEvent. */
GstEvent *gdl_event_new_exits (const GArray *events);

/* They are @event's, and NULL for any other event. */
const GdlZoneResults *gdl_event_get_exits (GstEvent *event);

/* All that follow take NULL for @results, and then add nothing. */

/* Those that have not been announced, which are all that a line has. */
guint gdl_zone_results_count_events (const GdlZoneResults *results);

/* These append `,"events":[...]` and `,"zones":[...]`, where there are any. */
void gdl_zone_results_append_events (const GdlZoneResults *results, GString *line);
void gdl_zone_results_append_zones (const GdlZoneResults *results, guint64 track, GString *line);

/* These set a frame's `events` and `counts`, and an object's `zones`, as
 * gst_dlpack_buffer_get_results() gives them. */
void gdl_zone_results_describe (const GdlZoneResults *results, GstStructure *frame);
void gdl_zone_results_describe_zones (const GdlZoneResults *results, guint64 track,
                                      GstStructure *object);
