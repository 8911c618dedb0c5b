/* One frame's decoded results.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/results.h"

GdlResults *
gdl_results_new (const GdlRow *row, gboolean are_boxes)
{
  const gsize size = row->count * sizeof (GdlFinding);
  GdlResults *results = g_malloc0 (sizeof (GdlResults) + size);

  results->are_boxes = are_boxes;
  results->remark = row->remark;
  if (are_boxes)
    results->traits = row->traits;
  for (guint i = 0; i < row->count; i++) {
    if (row->findings[i].class_index == GDL_NOT_A_BOX)
      results->remark = GDL_REMARK_INVERTED_BOXES;
    else
      results->findings[results->count++] = row->findings[i];
  }
  return results;
}

void
gdl_results_free (GdlResults *results)
{
  if (!results)
    return;
  for (guint i = 0; results->masks && i < results->n_detailed; i++)
    g_free (results->masks[i].cells);
  g_free (results->masks);
  g_free (results->keypoints);
  g_free (results->class_map.cells);
  g_free (results);
}

gboolean
gdl_results_narrow_traits (const GdlResults *results, GdlTraits *traits)
{
  const GdlTraits before = *traits, shown = results->traits;

  traits->first_class = MAX (before.first_class, shown.first_class);
  if (shown.end_class > 0 && (before.end_class == 0 || shown.end_class < before.end_class))
    traits->end_class = shown.end_class;
  traits->may_have_background = FALSE;
  traits->is_finished |= shown.is_finished;
  return traits->first_class != before.first_class || traits->end_class != before.end_class ||
         traits->is_finished != before.is_finished;
}

const gchar *
gdl_results_get_warning (const GdlResults *results)
{
  /* Rounding can carry a true probability a little over 1. */
  if (results->are_boxes && results->count > 0 && results->findings[0].score > 1.01F)
    return "The detector's scores exceed 1. If they are logits, set activation=sigmoid or softmax; "
           "for a YOLO pose model, set keypoint-shape; otherwise the model's output is not what "
           "postprocess expects.";
  if (results->remark == GDL_REMARK_INVERTED_BOXES)
    return "Boxes that end before they begin were dropped. If the model gives a position and a "
           "size, set box-format to cxcywh or xywh.";
  if (results->remark == GDL_REMARK_TOO_MANY_DETAILS)
    return "Only a frame's best " G_STRINGIFY (
        GDL_MAX_DETAILED) " boxes get their masks or keypoints, and one has more. Raise threshold.";
  if (results->remark == GDL_REMARK_TOO_MANY_BOXES)
    return "A frame has more than " G_STRINGIFY (
        GDL_MAX_DETECTIONS) " boxes, and only that many "
                            "of the best are kept. Raise threshold.";
  if (results->remark == GDL_REMARK_DOUBTFUL_SOFTMAX)
    return "The class scores lie between 0 and 1 but do not add up to 1, so they were taken for "
           "logits. Set activation=softmax if they are, or activation=none if each is a "
           "probability by itself.";
  return results->count > 0 ? results->assumption : NULL;
}
