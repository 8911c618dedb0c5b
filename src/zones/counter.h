/* From where tracks stand, frame by frame, to events and counts.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "zones/layout.h"

typedef enum {
  GDL_SIGHTING_DETECTED,
  GDL_SIGHTING_PREDICTED, /* it has a box, but no model has looked */
  GDL_SIGHTING_HIDDEN,    /* it has none, and its tracker has not given it up */
} GdlSightingKind;

/* A track in one frame. */
typedef struct {
  guint64 track;
  GdlSightingKind kind;
  guint64 successor; /* of a hidden one: the track that it has been recognised as, or 0 */

  /* Only of a detected one. */
  const gchar *label; /* interned */
  GdlPoint at;        /* pixels of the picture as it is shown */
  gdouble margin;     /* how far its box may jitter */
} GdlSighting;

/* For one stream, and one thread at a time. It is in the pixels of the picture as it is shown. */
typedef struct GdlZoneCounter GdlZoneCounter;

GdlZoneCounter *gdl_zone_counter_new (void);
void gdl_zone_counter_free (GdlZoneCounter *counter);

/* Takes @layout. A zone or line that keeps its name keeps its counts and its objects. */
void gdl_zone_counter_set_layout (GdlZoneCounter *counter, GdlZoneLayout *layout);
const GdlZoneLayout *gdl_zone_counter_get_layout (const GdlZoneCounter *counter);

/* Of the frames that follow, or 0 where it is not known. */
void gdl_zone_counter_set_size (GdlZoneCounter *counter, GdlPoint size);

/* The name of a zone or line that is wholly beside the picture, or NULL. */
const gchar *gdl_zone_counter_find_outside (const GdlZoneCounter *counter);

/* All tracks are lost, which the next frame reports. */
void gdl_zone_counter_end_tracks (GdlZoneCounter *counter);

/* All objects leave their zones, since no frame may follow. Returns an event with the exits that
 * no frame has had yet, or NULL. The next frame has them too, for those who read only frames. */
GstEvent *gdl_zone_counter_announce_exits (GdlZoneCounter *counter);

/* Takes a frame, @elapsed after the last, with its array of GdlSighting, and appends to @results.
 * Where the detector @skipped it, a track that is absent is not missed. */
void gdl_zone_counter_update (GdlZoneCounter *counter, GstClockTime elapsed, gboolean skipped,
                              const GArray *sightings, GdlZoneResults *results);
