/* Decoded boxes on their way into GstAnalyticsRelationMeta.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/class-ids.h"
#include "meta/marks.h"
#include "meta/relations.h"
#include "meta/weak.h"
#include "postprocess/results.h"

static gboolean
has_extras (const GdlTileBox *piece)
{
  return piece->index < piece->part->results->n_with_extras;
}

static void
attach_mask (const GdlTileBox *first, const GstAnalyticsMtd *object)
{
  const GdlGrid *grid = &first->part->results->masks[first->index];
  GdlMaskImage image = gdl_mask_image_new (first->box, grid, first->part->geometry);
  GstAnalyticsMtd mtd;

  for (const GdlTileBox *piece = first; piece; piece = piece->next)
    if (has_extras (piece))
      gdl_mask_image_paint (&image, piece->own_box, &piece->part->results->masks[piece->index],
                            piece->part->geometry);
  gdl_mask_image_attach (&image, object->meta, GST_SEGMENTATION_TYPE_INSTANCE, (guint[]){0, 1}, 2,
                         &mtd);
  gdl_relate (object, &mtd);
}

/* Each point comes from the piece that is surest of it. */
static void
attach_keypoints (const GdlTileBox *first, const GstAnalyticsMtd *object, GstBuffer *buffer)
{
  const guint count = first->part->results->n_keypoints;
  g_autofree GdlKeypoint *points = g_new0 (GdlKeypoint, count);

  for (const GdlTileBox *piece = first; piece; piece = piece->next) {
    for (guint i = 0; has_extras (piece) && i < count; i++) {
      const GdlKeypoint point = gdl_keypoint_to_frame (
          piece->part->geometry, piece->part->results->keypoints[piece->index * count + i]);

      if (piece == first || point.score > points[i].score)
        points[i] = point;
    }
  }
  gdl_keypoints_add (buffer, object, points, count);
}

/* Before its rotation. */
static GdlRect
get_box (const GdlTileBox *seen)
{
  return seen->part->results->are_oriented ? gdl_oriented_box_get_rect (seen->oriented) : seen->box;
}

static void
attach_object (const GdlTileBox *seen, const GdlAttachOptions *options,
               GstAnalyticsRelationMeta *meta, GstBuffer *buffer)
{
  const GdlResults *results = seen->part->results;
  const GstAnalyticsMtd object =
      gdl_detection_add (meta, gdl_labels_get (options->labels, seen->class_index),
                         seen->class_index, seen->score, get_box (seen), seen->oriented.rotation);

  if (options->parent)
    gdl_relate_as_part (options->parent, &object);
  if (results->masks && has_extras (seen))
    attach_mask (seen, &object);
  if (results->keypoints && has_extras (seen))
    attach_keypoints (seen, &object, buffer);
}

static gboolean
is_weak (const GdlPrediction *found, const GdlAttachOptions *options)
{
  return found->score <
         gdl_class_filter_get_threshold (options->classes, found->class_index, options->threshold);
}

static gboolean
place (const GdlPrediction *found, GdlTileBox *seen)
{
  const GdlGeometry *geometry = seen->part->geometry;
  GdlRect inside;

  if (!seen->part->results->are_oriented)
    return gdl_box_to_pixels (
        geometry, (GdlBox){found->left, found->top, found->right, found->bottom}, &seen->box);
  if (!gdl_oriented_box_to_frame (geometry, found, &seen->oriented))
    return FALSE;
  seen->box = gdl_oriented_box_get_bounds (seen->oriented);
  if (gdl_rect_intersect (seen->box, seen->tile, &inside))
    seen->box = inside;
  return TRUE;
}

static void
gather_boxes (const GdlResultsPart *part, const GdlAttachOptions *options, GArray *boxes)
{
  const GdlRect tile = gdl_find_seen (part->geometry);

  for (guint i = 0; i < part->results->count; i++) {
    const GdlPrediction *found = &part->results->predictions[i];
    GdlTileBox seen = {.part = part,
                       .index = i,
                       .class_index = found->class_index,
                       .score = found->score,
                       .is_weak = is_weak (found, options),
                       .tile = tile};

    if (!place (found, &seen))
      continue;
    seen.own_box = seen.box;
    g_array_append_val (boxes, seen);
  }
}

/* A full list may have lost boxes that score as much as its last. */
static gboolean
may_lack_objects (const GdlResults *results, const GdlAttachOptions *options)
{
  const GdlHeadOptions strong = {
      .threshold = options->threshold, .classes = options->classes, .lowest_score = 1};

  return results->count == GDL_MAX_DETECTIONS &&
         results->predictions[GDL_MAX_DETECTIONS - 1].score >=
             gdl_head_options_get_lowest_threshold (&strong);
}

/* An object that is too small to be reported is still hidden by a blur. */
static void
attach_box (const GdlTileBox *seen, const GdlAttachOptions *options, GstAnalyticsRelationMeta *meta,
            GstBuffer *buffer)
{
  const GdlRect box = get_box (seen);
  const gboolean is_small = (guint)MIN (box.width, box.height) < options->min_size;
  GdlWeakBox weak = {.score = seen->score,
                     .box = is_small ? seen->box : box,
                     .is_for_blur = is_small,
                     .rotation = is_small ? 0 : seen->oriented.rotation};

  if (!seen->is_weak && !is_small) {
    attach_object (seen, options, meta, buffer);
  } else if (!seen->is_weak || (!is_small && !options->parent)) {
    weak.label = g_quark_to_string (gdl_labels_get (options->labels, seen->class_index));
    gdl_weak_add (buffer, &weak, 1);
  }
}

void
gdl_boxes_attach (const GdlResultsPart *parts, guint n_parts, const GdlAttachOptions *options,
                  GstBuffer *buffer)
{
  g_autoptr (GArray) boxes = g_array_new (FALSE, FALSE, sizeof (GdlTileBox));
  g_autoptr (GPtrArray) objects = g_ptr_array_new ();
  GstAnalyticsRelationMeta *meta;

  for (guint i = 0; i < n_parts; i++) {
    gather_boxes (&parts[i], options, boxes);
    if (may_lack_objects (parts[i].results, options))
      gdl_buffer_add_mark (buffer, GDL_MARK_INCOMPLETE);
  }
  for (guint i = 0; i < boxes->len; i++)
    g_ptr_array_add (objects, &g_array_index (boxes, GdlTileBox, i));
  if (n_parts > 1)
    gdl_merge_tile_boxes (objects, options->iou);

  meta = gdl_relations_ensure (buffer, objects->len);
  for (guint i = 0; i < objects->len; i++)
    attach_box (objects->pdata[i], options, meta, buffer);
}
