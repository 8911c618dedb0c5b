/* Whether the results of a changed model are those of the model as given.
 *
 * Boxes are matched whatever their class: where two classes score nearly the same, rounding picks
 * one. A model whose classes were really mixed up shows that in its raw outputs.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect-math.h"
#include "postprocess/results.h"

#define SCORE_TOLERANCE 0.02F
#define LEAST_IOU 0.9F

/* Oriented boxes are to match Ultralytics' within 2 pixels, 0.02 radians and 0.01 of the score, and
 * an overlap tells little of that: a square has the same Gaussian at any rotation. A change gets a
 * quarter of each, since a frame is larger than the input, and since smaller errors already turn
 * the threshold and the suppression for one box in a hundred. */
#define STRICT_PIXELS 0.5F
#define STRICT_RADIANS 0.005F
#define STRICT_SCORE 0.0025F

GdlHeadOptions
gdl_head_options_widen (const GdlHeadOptions *options)
{
  const gfloat threshold = gdl_head_options_get_lowest_threshold (options);
  GdlHeadOptions wider = *options;

  wider.threshold = MAX (threshold - SCORE_TOLERANCE, threshold / 2);
  if (gdl_head_finds_boxes (options->head))
    wider.classes = NULL;
  wider.iou = 1;
  wider.top_k = GDL_MAX_TOP_K;
  return wider;
}

gboolean
gdl_results_are_empty (const GdlResults *results)
{
  return results->count == 0 && !results->class_map.cells;
}

/* Scores can be logits. */
static gfloat
get_tolerance (gfloat score)
{
  return SCORE_TOLERANCE * MAX (1, fabsf (score));
}

static gboolean
have_equal_scores (const GdlPrediction *a, const GdlPrediction *b)
{
  return fabsf (a->score - b->score) <= get_tolerance (b->score);
}

static gboolean
overlap (const GdlResults *results, GdlPrediction a, GdlPrediction b, gfloat iou)
{
  a.class_index = b.class_index;
  if (results->are_oriented)
    return gdl_gaussians_are_near (gdl_gaussian_of (a), gdl_gaussian_of (b),
                                   gdl_distance_of_overlap (iou));
  return gdl_suppresses (a, b, iou);
}

/* A list that is full may have lost it. */
static gboolean
may_be_cut_off (const GdlPrediction *prediction, const GdlResults *list, guint limit)
{
  return list->count == limit && prediction->score <= list->predictions[limit - 1].score +
                                                          get_tolerance (prediction->score);
}

static gboolean
coincide (const GdlPrediction *a, const GdlPrediction *b)
{
  const gfloat left = a->left - b->left, right = a->right - b->right;
  const gfloat top = a->top - b->top, bottom = a->bottom - b->bottom;

  return fabsf (a->score - b->score) <= STRICT_SCORE &&
         MAX (fabsf (left + right), fabsf (top + bottom)) / 2 <= STRICT_PIXELS &&
         MAX (fabsf (right - left), fabsf (bottom - top)) <= STRICT_PIXELS &&
         fabsf (remainderf (a->rotation - b->rotation, (gfloat)G_PI)) <= STRICT_RADIANS;
}

static gboolean
is_a_candidate (const GdlPrediction *box, const GdlResults *reference, gboolean is_strict)
{
  for (const GdlPrediction *other = reference->predictions;
       other < reference->predictions + reference->count; other++)
    if (is_strict && reference->are_oriented
            ? coincide (box, other)
            : have_equal_scores (box, other) && overlap (reference, *box, *other, LEAST_IOU))
      return TRUE;
  return may_be_cut_off (box, reference, GDL_MAX_DETECTIONS);
}

/* Suppression leaves each candidate, or else a better box that overlaps it by more than @iou. */
static gboolean
is_represented (const GdlPrediction *candidate, const GdlResults *results, gfloat iou)
{
  for (guint i = 0; i < results->count; i++)
    if (results->predictions[i].score >= candidate->score - get_tolerance (candidate->score) &&
        overlap (results, *candidate, results->predictions[i], iou * LEAST_IOU))
      return TRUE;
  return may_be_cut_off (candidate, results, GDL_MAX_DETECTIONS);
}

/* An oriented box can be suppressed by one that is suppressed itself. */
static gboolean
follows_overlap (const GdlPrediction *candidate, const GdlResults *reference, gfloat iou)
{
  for (const GdlPrediction *better = reference->predictions; better < candidate; better++)
    if (overlap (reference, *candidate, *better, iou * LEAST_IOU))
      return TRUE;
  return FALSE;
}

static gboolean
has_area (const GdlPrediction *box)
{
  return box->right > box->left && box->bottom > box->top;
}

static void
compare_boxes (const GdlResults *results, const GdlResults *reference,
               const GdlHeadOptions *options, gboolean is_strict, GdlAgreement *agreement)
{
  const GdlPrediction *lost = NULL;

  for (const GdlPrediction *box = results->predictions; box < results->predictions + results->count;
       box++) {
    agreement->n_compared++;
    agreement->n_missed += has_area (box) && !is_a_candidate (box, reference, is_strict);
  }
  for (const GdlPrediction *box = reference->predictions;
       box < reference->predictions + reference->count; box++) {
    if (box->score <=
            gdl_head_options_get_threshold (options, box->class_index) + SCORE_TOLERANCE ||
        !has_area (box) || is_represented (box, results, options->iou) ||
        (reference->are_oriented && follows_overlap (box, reference, options->iou)) ||
        (lost && overlap (results, *box, *lost, options->iou)))
      continue;
    lost = box;
    agreement->n_compared++;
    agreement->n_missed++;
  }
}

static gboolean
has_class (const GdlPrediction *prediction, const GdlResults *reference)
{
  for (guint i = 0; i < reference->count; i++)
    if (reference->predictions[i].class_index == prediction->class_index)
      return have_equal_scores (prediction, &reference->predictions[i]);
  return may_be_cut_off (prediction, reference, GDL_MAX_TOP_K);
}

static void
compare_classes (const GdlResults *results, const GdlResults *reference, GdlAgreement *agreement)
{
  for (guint i = 0; i < results->count; i++) {
    agreement->n_compared++;
    agreement->has_wrong_class |=
        i >= reference->count ||
        !have_equal_scores (&results->predictions[i], &reference->predictions[i]) ||
        !has_class (&results->predictions[i], reference);
  }
}

static void
compare_maps (const GdlGrid *map, const GdlGrid *reference, GdlAgreement *agreement)
{
  const gboolean fits = map->width == reference->width && map->height == reference->height;

  for (gsize y = 0; y < (gsize)map->height; y++)
    for (gsize x = 0; x < (gsize)map->width; x++)
      agreement->n_missed +=
          !fits || map->cells[y * map->stride + x] != reference->cells[y * reference->stride + x];
  agreement->n_compared += (guint64)map->width * map->height;
}

void
gdl_results_compare (const GdlResults *results, const GdlResults *reference,
                     const GdlHeadOptions *options, gboolean is_strict, GdlAgreement *agreement)
{
  if (results->are_boxes)
    compare_boxes (results, reference, options, is_strict, agreement);
  else if (results->class_map.cells)
    compare_maps (&results->class_map, &reference->class_map, agreement);
  else
    compare_classes (results, reference, agreement);
}
