/* Detection in two launches for a batch: every anchor is scored, then each row's boxes are picked.
 *
 * Picking takes the best candidate and strikes out those that it suppresses, until none is left.
 * That needs no sort, no atomic operation and no limit on candidates.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect-math.h"
#include "postprocess/reduce.cuh"

/* Where lists have a question, this comes first. One block takes one row, and one thread votes for
 * one anchor. */
extern "C" __global__ void
hold_vote (const GdlDetectJob job)
{
  const GdlLists *lists = &job.anchors.lists;
  const GdlVote vote = threadIdx.x < gdl_count_voters (lists)
                           ? gdl_vote (lists, job.first_row + blockIdx.x, threadIdx.x)
                           : GDL_VOTE_NO;
  const uint32_t n_yes = (uint32_t)block_sum (vote == GDL_VOTE_YES);
  const uint32_t n_last = (uint32_t)block_sum (vote == GDL_VOTE_LAST);
  const double corners =
      block_sum (gdl_vote_on_corners (lists, job.first_row + blockIdx.x, threadIdx.x));

  if (threadIdx.x == 0)
    job.readings[blockIdx.x] = gdl_count_votes (lists, n_yes, n_last, corners);
}

/* One thread takes one anchor; blockIdx.y is the row. */
extern "C" __global__ void
score_anchors (const GdlDetectJob job)
{
  const uint32_t anchor = blockIdx.x * GDL_DECODE_THREADS + threadIdx.x;
  const int64_t slot = (int64_t)blockIdx.y * job.anchors.n_anchors + anchor;
  GdlFinding finding;

  if (anchor >= job.anchors.n_anchors)
    return;
  if (gdl_read_anchor (&job, blockIdx.y, anchor, &finding)) {
    job.ranks[slot] = gdl_rank (finding.score, anchor);
    job.candidates[slot] = finding;
  } else {
    job.ranks[slot] = 0;
  }
}

/* Each thread owns every GDL_DECODE_THREADS-th rank before its @end. This packs those that @keep
 * accepts to the front, so that the next round is shorter, and returns the block's best. */
template <typename Keep>
GDL_INLINE GdlRank
sift (GdlRank *ranks, uint32_t *end, Keep keep)
{
  uint32_t kept = threadIdx.x;
  GdlRank best = 0;

  for (uint32_t i = threadIdx.x; i < *end; i += GDL_DECODE_THREADS) {
    const GdlRank rank = ranks[i];

    if (keep (rank)) {
      ranks[kept] = rank;
      kept += GDL_DECODE_THREADS;
      best = rank > best ? rank : best;
    }
  }
  *end = kept;
  return block_best (best);
}

/* One block takes one row. */
extern "C" __global__ void
pick_boxes (const GdlDetectJob job)
{
  const int64_t start = (int64_t)blockIdx.x * job.anchors.n_anchors;
  const GdlFinding *candidates = job.candidates + start;
  const bool suppress = gdl_row_needs_suppression (&job, blockIdx.x);
  const float iou = job.options[blockIdx.x].iou;
  GdlRank *ranks = job.ranks + start;
  GdlRow *row = &job.rows[job.first_row + blockIdx.x];
  uint32_t end = job.anchors.n_anchors, count = 0;
  GdlRank best = sift (ranks, &end, [] (GdlRank rank) { return rank != 0; });

  for (; best && count < gdl_most_boxes (&job.anchors); count++) {
    const GdlFinding picked = candidates[gdl_rank_index (best)];

    if (threadIdx.x == 0)
      row->findings[count] = picked;
    best = sift (ranks, &end, [=] (GdlRank rank) {
      return rank != best &&
             !(suppress && gdl_suppresses (picked, candidates[gdl_rank_index (rank)], iou));
    });
  }
  if (threadIdx.x == 0) {
    row->count = count;
    row->traits = gdl_traits_of_row (&job, blockIdx.x, count);
    row->remark = best && count == GDL_MAX_DETECTIONS ? GDL_REMARK_TOO_MANY_BOXES : GDL_REMARK_NONE;
  }
}
