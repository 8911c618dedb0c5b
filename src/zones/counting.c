/* Between a buffer's results, in its own pixels, and the counter, in the picture as it is shown.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "zones/counting.h"

#include "meta/marks.h"
#include "meta/relations.h"
#include "meta/weak.h"

#include <math.h>

/* The smallest boxes jitter by a few pixels too. */
#define LEAST_SIDE 16

typedef struct {
  GdlRect picture; /* buffer pixels; empty for tensors without video */
  GdlTurn turn;
  GdlPoint size; /* as it is shown */
} View;

GdlCounting *
gdl_counting_new (void)
{
  GdlCounting *counting = g_new0 (GdlCounting, 1);

  counting->counter = gdl_zone_counter_new ();
  counting->position = GST_CLOCK_TIME_NONE;
  counting->sightings = g_array_new (FALSE, FALSE, sizeof (GdlSighting));
  return counting;
}

void
gdl_counting_free (GdlCounting *counting)
{
  gdl_zone_counter_free (counting->counter);
  g_array_unref (counting->sightings);
  g_free (counting);
}

static GdlPoint
transpose (const View *view, GdlPoint point)
{
  return view->turn.transpose ? (GdlPoint){point.y, point.x} : point;
}

static GdlPoint
mirror (const View *view, GdlPoint point)
{
  return (GdlPoint){view->turn.mirror_x ? view->picture.width - point.x : point.x,
                    view->turn.mirror_y ? view->picture.height - point.y : point.y};
}

static GdlPoint
to_shown (const View *view, GdlPoint point)
{
  return transpose (
      view, mirror (view, (GdlPoint){point.x - view->picture.x, point.y - view->picture.y}));
}

static GdlPoint
to_buffer (const View *view, GdlPoint point)
{
  point = mirror (view, transpose (view, point));
  return (GdlPoint){point.x + view->picture.x, point.y + view->picture.y};
}

static View
find_view (const GdlCountingOptions *options, GstBuffer *buffer)
{
  View view = {gdl_buffer_find_picture (buffer, options->width, options->height)};

  if (view.picture.width > 0)
    view.turn = gdl_turn_of (options->orientation);
  view.size = transpose (&view, (GdlPoint){view.picture.width, view.picture.height});
  return view;
}

/* A rotated box has no bottom edge, so the upright box around it serves. FALSE where the object is
 * beside the picture. */
static gboolean
place (GdlSighting *sighting, const GstAnalyticsODMtd *mtd, const View *view, gboolean at_centre)
{
  gfloat rotation, score;
  GdlPoint extent;
  GdlRect box;

  gst_analytics_od_mtd_get_oriented_location (mtd, &box.x, &box.y, &box.width, &box.height,
                                              &rotation, &score);
  if (rotation == 0 && view->size.x > 0 && !gdl_rect_intersect (box, view->picture, &box))
    return FALSE;
  extent = (GdlPoint){box.width, box.height};
  if (rotation != 0 && isfinite (rotation)) {
    const gdouble along = fabsf (cosf (rotation)), across = fabsf (sinf (rotation));

    extent = (GdlPoint){box.width * along + box.height * across,
                        box.width * across + box.height * along};
  }
  sighting->margin *= fmax (sqrt ((gdouble)box.width * box.height), LEAST_SIDE);
  sighting->at = to_shown (view, (GdlPoint){box.x + box.width / 2.0, box.y + box.height / 2.0});
  sighting->at.y += at_centre ? 0 : transpose (view, extent).y / 2;
  /* Feet that the picture cuts off are in a zone that was drawn to its last row of pixels. */
  if (view->size.x > 0)
    sighting->at = (GdlPoint){fmin (fmax (sighting->at.x, 1), view->size.x - 1),
                              fmin (fmax (sighting->at.y, 1), view->size.y - 1)};
  return TRUE;
}

/* Trackers differ in the direction of the relation that they set. */
static gboolean
find_track (const GstAnalyticsODMtd *object, GstAnalyticsTrackingMtd *track)
{
  const GstAnalyticsMtdType type = gst_analytics_tracking_mtd_get_mtd_type ();
  gpointer state = NULL;

  if (gst_analytics_relation_meta_get_direct_related (
          object->meta, object->id, GST_ANALYTICS_REL_TYPE_ANY, type, &state, track))
    return TRUE;
  for (state = NULL; gst_analytics_relation_meta_iterate (object->meta, &state, type, track);)
    if (gst_analytics_relation_meta_get_relation (object->meta, track->id, object->id))
      return TRUE;
  return FALSE;
}

static void
read_objects (GdlCounting *counting, const GdlCountingOptions *options, GstBuffer *buffer,
              const View *view, gboolean has_predictions)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);
  const gboolean at_centre = gdl_zone_counter_get_layout (counting->counter)->at_centre;
  const GstClockTime now =
      options->segment->format == GST_FORMAT_TIME
          ? gst_segment_to_running_time (options->segment, GST_FORMAT_TIME, GST_BUFFER_PTS (buffer))
          : GST_BUFFER_PTS (buffer);
  gboolean has_objects = FALSE;
  gpointer state = NULL;
  GstAnalyticsMtd object, track;

  while (meta && gst_analytics_relation_meta_iterate (
                     meta, &state, gst_analytics_od_mtd_get_mtd_type (), &object)) {
    const GQuark label = gst_analytics_od_mtd_get_obj_type (&object);
    GdlSighting sighting = {.label = label ? g_quark_to_string (label) : "",
                            .margin = options->margin};
    GstClockTime last_seen;

    has_objects = TRUE;
    if (!find_track (&object, &track) ||
        !gst_analytics_tracking_mtd_get_info (&track, &sighting.track, NULL, &last_seen, NULL))
      continue;
    counting->has_seen_track = TRUE;
    /* A prediction may run over a line at which the object stops. */
    if (has_predictions && (last_seen != now || !GST_CLOCK_TIME_IS_VALID (now)))
      sighting.kind = GDL_SIGHTING_PREDICTED;
    if (place (&sighting, &object, view, at_centre))
      g_array_append_val (counting->sightings, sighting);
  }
  counting->n_untracked = counting->has_seen_track ? 0 : counting->n_untracked + has_objects;
}

static void
read_hidden (GdlCounting *counting, GstBuffer *buffer)
{
  guint count;
  const GdlWeakBox *boxes = gdl_weak_read (buffer, &count);

  for (guint i = 0; i < count; i++)
    if (boxes[i].track)
      g_array_append_vals (counting->sightings,
                           &(GdlSighting){boxes[i].track, GDL_SIGHTING_HIDDEN, boxes[i].successor},
                           1);
}

/* By the position in the stream, which the rate of playback does not change. */
static GstClockTime
advance (GdlCounting *counting, const GdlCountingOptions *options, GstBuffer *buffer)
{
  const GstClockTime before = counting->position;
  const GstClockTime now = counting->position = gdl_buffer_get_position (buffer, options->segment);

  return GST_CLOCK_TIME_IS_VALID (now) && now >= before ? now - before : options->period;
}

GstBuffer *
gdl_counting_process (GdlCounting *counting, const GdlCountingOptions *options, GstBuffer *buffer)
{
  const View view = find_view (options, buffer);
  const gboolean has_predictions =
      gdl_buffer_is_skipped (buffer) && gdl_buffer_has_mark (buffer, GDL_MARK_INCOMPLETE);
  GdlZoneResults *results;
  guint first_point;

  buffer = gdl_buffer_make_writable (buffer);
  g_array_set_size (counting->sightings, 0);
  if (gdl_zone_counter_get_layout (counting->counter)->zones->len > 0)
    read_objects (counting, options, buffer, &view, has_predictions);
  read_hidden (counting, buffer);

  results = gdl_zone_results_ensure (buffer);
  first_point = results->points->len;
  gdl_zone_counter_set_size (counting->counter, view.size);
  gdl_zone_counter_update (counting->counter, advance (counting, options, buffer),
                           has_predictions || (gdl_buffer_get_missing (buffer) & GDL_MISSING_BOXES),
                           counting->sightings, results);
  for (guint i = first_point; i < results->points->len; i++)
    g_array_index (results->points, GdlPoint, i) =
        to_buffer (&view, g_array_index (results->points, GdlPoint, i));
  return buffer;
}
