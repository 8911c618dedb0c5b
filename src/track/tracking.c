/* Between a buffer's GstAnalyticsRelationMeta and the tracker.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "track/tracking.h"

#include "meta/marks.h"
#include "meta/relations.h"
#include "meta/weak.h"

#include <gst/video/video.h>
#include <math.h>

/* Keeps a box's corners, and their differences, within a gint. */
#define LARGEST_COORDINATE 1e9F

struct GdlTracking {
  GdlTrackIds *ids;
  GdlTracker *tracker;
  gint width, height;
  gboolean has_seen_frame, has_seen_results;
  GArray
      *observations; /* GdlObservation: the detections, the weak boxes, and then the carried ones */
  GArray *detections; /* guint: their ids in the meta */
};

GdlTracking *
gdl_tracking_new (GstElement *element)
{
  GdlTracking *tracking = g_new0 (GdlTracking, 1);

  tracking->ids = gdl_track_ids_join (element);
  tracking->tracker = gdl_tracker_new (tracking->ids);
  tracking->observations = g_array_new (FALSE, FALSE, sizeof (GdlObservation));
  tracking->detections = g_array_new (FALSE, FALSE, sizeof (guint));
  return tracking;
}

void
gdl_tracking_free (GdlTracking *tracking)
{
  gdl_tracker_free (tracking->tracker);
  gdl_track_ids_leave (tracking->ids);
  g_array_unref (tracking->observations);
  g_array_unref (tracking->detections);
  g_free (tracking);
}

void
gdl_tracking_reset (GdlTracking *tracking)
{
  gdl_tracker_reset (tracking->tracker);
}

void
gdl_tracking_set_size (GdlTracking *tracking, gint width, gint height)
{
  if (tracking->width > 0 && tracking->height > 0 && width > 0 && height > 0)
    gdl_tracker_scale (tracking->tracker, (gdouble)width / tracking->width,
                       (gdouble)height / tracking->height);
  tracking->width = width;
  tracking->height = height;
}

gboolean
gdl_tracking_lacks_detector (const GdlTracking *tracking)
{
  return tracking->has_seen_frame && !tracking->has_seen_results;
}

static GdlBox
to_corners (GdlRect box)
{
  return (GdlBox){(gfloat)box.x, (gfloat)box.y, (gfloat)box.x + (gfloat)box.width,
                  (gfloat)box.y + (gfloat)box.height};
}

static gboolean
has_track (const GstAnalyticsODMtd *detection)
{
  gpointer state = NULL;
  GstAnalyticsMtd track;

  return gst_analytics_relation_meta_get_direct_related (
      detection->meta, detection->id, GST_ANALYTICS_REL_TYPE_ANY,
      gst_analytics_tracking_mtd_get_mtd_type (), &state, &track);
}

static void
avoid_given_ids (GdlTracking *tracking, GstBuffer *buffer)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);
  GstAnalyticsTrackingMtd track;
  gpointer state = NULL;
  guint64 id;

  while (meta && gst_analytics_relation_meta_iterate (
                     meta, &state, gst_analytics_tracking_mtd_get_mtd_type (), &track))
    if (gst_analytics_tracking_mtd_get_info (&track, &id, NULL, NULL, NULL))
      gdl_track_ids_avoid (tracking->ids, id);
}

static void
read_detections (GdlTracking *tracking, GstBuffer *buffer)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);
  gpointer state = NULL;
  GstAnalyticsODMtd mtd;

  tracking->has_seen_frame = TRUE;
  tracking->has_seen_results |= meta != NULL;
  while (meta && gst_analytics_relation_meta_iterate (meta, &state,
                                                      gst_analytics_od_mtd_get_mtd_type (), &mtd)) {
    GdlObservation observation = {.label = gst_analytics_od_mtd_get_obj_type (&mtd)};
    GdlRect box;

    if (has_track (&mtd))
      continue;
    gst_analytics_od_mtd_get_oriented_location (&mtd, &box.x, &box.y, &box.width, &box.height,
                                                &observation.rotation, &observation.score);
    observation.box = to_corners (box);
    g_array_append_val (tracking->observations, observation);
    g_array_append_val (tracking->detections, mtd.id);
  }
}

static void
take_weak_boxes (GdlTracking *tracking, GstBuffer *buffer)
{
  guint count;
  const GdlWeakBox *boxes = gdl_weak_read (buffer, &count);

  for (guint i = 0; i < count; i++) {
    const GdlObservation observation = {.box = to_corners (boxes[i].box),
                                        .label = g_quark_from_string (boxes[i].label),
                                        .score = boxes[i].score,
                                        .is_weak = TRUE};

    if (!boxes[i].is_for_blur)
      g_array_append_val (tracking->observations, observation);
  }
  gdl_weak_remove (buffer);
}

static void
write_track (GstAnalyticsRelationMeta *meta, guint detection, const GdlObservation *observation)
{
  GstAnalyticsTrackingMtd track;

  if (!gst_analytics_relation_meta_add_tracking_mtd (meta, observation->track,
                                                     observation->first_seen, &track))
    return;
  gst_analytics_tracking_mtd_update_last_seen (&track, observation->last_seen);
  gdl_relate (&(GstAnalyticsMtd){.id = detection, .meta = meta}, &track);
}

static gint
to_pixel (gfloat coordinate)
{
  return (gint)lroundf (CLAMP (coordinate, -LARGEST_COORDINATE, LARGEST_COORDINATE));
}

static GdlRect
to_rect (GdlBox box)
{
  const gint x = to_pixel (box.left), y = to_pixel (box.top);

  return (GdlRect){x, y, to_pixel (box.right) - x, to_pixel (box.bottom) - y};
}

/* Boxes are in the buffer's pixels, and with crop metadata the caps give only the crop's size. */
static GdlRect
find_picture (const GdlTracking *tracking, GstBuffer *buffer)
{
  const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta (buffer);

  return crop ? (GdlRect){crop->x, crop->y, crop->width, crop->height}
              : (GdlRect){0, 0, tracking->width, tracking->height};
}

static void
write_carried (GstAnalyticsRelationMeta *meta, const GdlObservation *carried, GdlRect frame)
{
  GdlRect box = to_rect (carried->box);
  GstAnalyticsODMtd detection;

  if (frame.width > 0 && carried->rotation == 0 && !gdl_rect_intersect (box, frame, &box))
    return;
  if (gst_analytics_relation_meta_add_oriented_od_mtd (meta, carried->label, box.x, box.y,
                                                       box.width, box.height, carried->rotation,
                                                       carried->score, &detection))
    write_track (meta, detection.id, carried);
}

static void
write_tracks (GdlTracking *tracking, GstBuffer *buffer, guint first_carried)
{
  GArray *observations = tracking->observations, *detections = tracking->detections;
  GstAnalyticsRelationMeta *meta;

  if (detections->len == 0 && observations->len == first_carried)
    return;
  meta = gdl_relations_ensure (buffer, 2 * observations->len);
  for (guint i = 0; i < detections->len; i++)
    write_track (meta, g_array_index (detections, guint, i),
                 &g_array_index (observations, GdlObservation, i));
  for (guint i = first_carried; i < observations->len; i++)
    write_carried (meta, &g_array_index (observations, GdlObservation, i),
                   find_picture (tracking, buffer));
}

/* The upright box around a rotated one. */
static GdlBox
enclose (GdlBox box, gfloat rotation)
{
  const gfloat along = fabsf (cosf (rotation)), across = fabsf (sinf (rotation));
  const gfloat width = box.right - box.left, height = box.bottom - box.top;
  const gfloat x = (width * along + height * across - width) / 2;
  const gfloat y = (width * across + height * along - height) / 2;

  return isfinite (rotation) ? (GdlBox){box.left - x, box.top - y, box.right + x, box.bottom + y}
                             : box;
}

/* An object that the detector misses for a moment must stay blurred. */
static void
write_undetected (GdlTracking *tracking, GstBuffer *buffer)
{
  g_array_set_size (tracking->observations, 0);
  gdl_tracker_list_undetected (tracking->tracker, tracking->observations);
  for (guint i = 0; i < tracking->observations->len; i++) {
    const GdlObservation *held = &g_array_index (tracking->observations, GdlObservation, i);
    const GdlWeakBox box = {.label = held->label ? g_quark_to_string (held->label) : "",
                            .box = to_rect (enclose (held->box, held->rotation)),
                            .is_for_blur = TRUE};

    gdl_weak_add (buffer, &box, 1);
  }
}

GstBuffer *
gdl_tracking_process (GdlTracking *tracking, const GdlTrackOptions *options, GstBuffer *buffer,
                      GstClockTime running_time)
{
  const guint missing = gdl_buffer_get_missing (buffer);
  guint first_carried;

  /* Before reading, since a copy may number its entries differently. */
  buffer = gdl_buffer_make_writable (buffer);
  g_array_set_size (tracking->observations, 0);
  g_array_set_size (tracking->detections, 0);
  avoid_given_ids (tracking, buffer);
  read_detections (tracking, buffer);
  take_weak_boxes (tracking, buffer);
  first_carried = tracking->observations->len;
  gdl_tracker_update (tracking->tracker, options, running_time, missing & GDL_MISSING_BOXES,
                      tracking->observations);
  if (missing & GDL_MISSING_BOXES) {
    gdl_buffer_set_missing (buffer, missing & ~GDL_MISSING_BOXES);
    gdl_buffer_add_mark (buffer, GDL_MARK_INCOMPLETE);
  }
  write_tracks (tracking, buffer, first_carried);
  write_undetected (tracking, buffer);
  return buffer;
}
