/* Between a buffer's GstAnalyticsRelationMeta and the tracker.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "track/tracking.h"

#include "common/report.h"
#include "meta/class-ids.h"
#include "meta/object-tensors.h"
#include "meta/tensors.h"
#include "meta/weak.h"

#include <math.h>

/* Keeps a box's corners, and their differences, within a gint. */
#define LARGEST_COORDINATE 1e9F

struct GdlTracking {
  GstElement *element;
  GdlTrackIds *ids;
  GdlTracker *tracker;
  gint width, height;
  gboolean has_seen_frame, has_seen_results, has_warned;
  GPtrArray *embeddings; /* GstMemory: those of the observations */
  GArray
      *observations; /* GdlObservation: the detections, the weak boxes, and then the carried ones */
  GArray *detections; /* guint: their ids in the meta */
};

GdlTracking *
gdl_tracking_new (GstElement *element)
{
  GdlTracking *tracking = g_new0 (GdlTracking, 1);

  tracking->element = element;
  tracking->embeddings = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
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
  g_ptr_array_unref (tracking->embeddings);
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
gdl_tracking_interrupt (GdlTracking *tracking)
{
  gdl_tracker_interrupt (tracking->tracker);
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

static GdlPlace
to_place (GdlRect box, gfloat rotation)
{
  return (GdlPlace){{(gfloat)box.x, (gfloat)box.y, (gfloat)box.x + (gfloat)box.width,
                     (gfloat)box.y + (gfloat)box.height},
                    isfinite (rotation) ? rotation : 0};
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

static gboolean
can_compare (const GdlTracking *tracking, GstMemory *embedding)
{
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (embedding);

  return gdl_dtype_equal (tensor->dtype, GDL_FLOAT32) && gdl_tensor_is_compact (tensor) &&
         embedding->size > 0 &&
         (tracking->embeddings->len == 0 ||
          gdl_memory_get_device (embedding) ==
              gdl_memory_get_device (tracking->embeddings->pdata[0]));
}

/* It lasts until @tracking's embeddings are cleared. */
static GstMemory *
read_embedding (GdlTracking *tracking, const GstAnalyticsODMtd *detection)
{
  const GstTensor *tensor = gdl_object_find_tensor (detection, GDL_EMBEDDING);
  g_autoptr (GstMemory) memory = tensor ? gdl_tensor_get_memory (tensor, NULL) : NULL;

  if (memory && can_compare (tracking, memory)) {
    g_ptr_array_add (tracking->embeddings, memory);
    return g_steal_pointer (&memory);
  }
  if (tensor && !tracking->has_warned)
    gdl_report_warning (tracking->element,
                        "Some objects are tracked without their embeddings, which must be float32 "
                        "and all on one device. Set postprocess=embed, and the same device, on the "
                        "models that give them.");
  tracking->has_warned |= tensor != NULL;
  return NULL;
}

static void
read_detections (GdlTracking *tracking, GstBuffer *buffer, gboolean with_embeddings)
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
    gfloat rotation;
    guint n_ids;
    const gint *class_ids = gdl_class_ids_get (&mtd, &n_ids);

    if (has_track (&mtd))
      continue;
    gst_analytics_od_mtd_get_oriented_location (&mtd, &box.x, &box.y, &box.width, &box.height,
                                                &rotation, &observation.score);
    observation.class_id = n_ids > 0 ? class_ids[0] : GDL_NO_CLASS_ID;
    observation.place = to_place (box, rotation);
    observation.embedding = with_embeddings ? read_embedding (tracking, &mtd) : NULL;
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
    const GdlObservation observation = {.place = to_place (boxes[i].box, boxes[i].rotation),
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

static void
write_carried (GstAnalyticsRelationMeta *meta, const GdlObservation *carried, GdlRect frame)
{
  GdlRect box = to_rect (carried->place.box), shown;
  GstAnalyticsODMtd detection;

  if (frame.width > 0 &&
      !gdl_rect_intersect (to_rect (gdl_place_enclose (carried->place)), frame, &shown))
    return;
  if (frame.width > 0 && carried->place.rotation == 0)
    box = shown;
  detection = gdl_detection_add (meta, carried->label, carried->class_id, carried->score, box,
                                 carried->place.rotation);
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
                   gdl_buffer_find_picture (buffer, tracking->width, tracking->height));
}

/* An object that the detector misses for a moment must stay blurred, and stay in its zones. */
static void
write_undetected (GdlTracking *tracking, GstBuffer *buffer)
{
  g_array_set_size (tracking->observations, 0);
  gdl_tracker_list_undetected (tracking->tracker, tracking->observations);
  for (guint i = 0; i < tracking->observations->len; i++) {
    const GdlObservation *held = &g_array_index (tracking->observations, GdlObservation, i);
    const GdlWeakBox box = {.label = held->label ? g_quark_to_string (held->label) : "",
                            .box = to_rect (gdl_place_enclose (held->place)),
                            .track = held->track,
                            .successor = held->successor,
                            .is_for_blur = TRUE};

    gdl_weak_add (buffer, &box, 1);
  }
}

GstBuffer *
gdl_tracking_process (GdlTracking *tracking, const GdlTrackOptions *options, GstBuffer *buffer,
                      GstClockTime running_time, GError **error)
{
  const guint missing = gdl_buffer_get_missing (buffer);
  GdlTrackOptions placed = *options;
  guint first_carried;
  gboolean is_tracked;

  /* Before reading, since a copy may number its entries differently. */
  buffer = gdl_buffer_make_writable (buffer);
  g_array_set_size (tracking->observations, 0);
  g_array_set_size (tracking->detections, 0);
  avoid_given_ids (tracking, buffer);
  read_detections (tracking, buffer, options->remember > 0);
  take_weak_boxes (tracking, buffer);
  first_carried = tracking->observations->len;
  placed.picture = gdl_buffer_find_picture (buffer, tracking->width, tracking->height);
  is_tracked = gdl_tracker_update (tracking->tracker, &placed, running_time,
                                   missing & GDL_MISSING_BOXES, tracking->observations, error);
  g_ptr_array_set_size (tracking->embeddings, 0);
  if (!is_tracked) {
    gst_buffer_unref (buffer);
    return NULL;
  }
  if (missing & GDL_MISSING_BOXES) {
    gdl_buffer_set_missing (buffer, missing & ~GDL_MISSING_BOXES);
    gdl_buffer_add_mark (buffer, GDL_MARK_INCOMPLETE);
  }
  write_tracks (tracking, buffer, first_carried);
  write_undetected (tracking, buffer);
  return buffer;
}
