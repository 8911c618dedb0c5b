/* The best classes of each row of a batch. One block takes one row.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/classify-math.h"
#include "postprocess/reduce.cuh"

/* 0 where no class is left. */
GDL_INLINE GdlRank
best_below (GdlValues values, int64_t start, uint32_t n_classes, GdlRank limit)
{
  GdlRank best = 0;

  for (uint32_t i = threadIdx.x; i < n_classes; i += GDL_DECODE_THREADS) {
    const float value = gdl_values_get (values, start + i);
    const GdlRank rank = gdl_rank (value, i);

    if (isfinite (value) && rank < limit && rank > best)
      best = rank;
  }
  return block_best (best);
}

extern "C" __global__ void
classify (const GdlClassifyJob job)
{
  const GdlRowOptions options = job.options[blockIdx.x];
  const int64_t start = (int64_t)(job.first_row + blockIdx.x) * job.n_classes;
  GdlRow *row = &job.rows[job.first_row + blockIdx.x];
  GdlRank best = best_below (job.values, start, job.n_classes, ~0ULL);
  const float highest = best ? gdl_values_get (job.values, start + gdl_rank_index (best)) : 0;
  GdlActivation activation = options.activation;
  GdlRemark remark = GDL_REMARK_NONE;
  double probability_sum = 0, softmax_sum = 0;
  uint32_t count = 0;

  for (uint32_t i = threadIdx.x; i < job.n_classes; i += GDL_DECODE_THREADS) {
    const float value = gdl_values_get (job.values, start + i);

    probability_sum += gdl_probability_term (value);
    softmax_sum += gdl_softmax_term (value, highest);
  }
  probability_sum = block_sum (probability_sum);
  softmax_sum = block_sum (softmax_sum);
  if (activation == GDL_ACTIVATION_AUTO)
    activation = gdl_choose_activation (probability_sum, &remark);

  for (; best && count < options.top_k; count++) {
    const uint32_t index = gdl_rank_index (best);

    if (threadIdx.x == 0)
      row->findings[count] = gdl_class_finding (index, gdl_values_get (job.values, start + index),
                                                activation, highest, softmax_sum);
    best = best_below (job.values, start, job.n_classes, best);
  }
  if (threadIdx.x == 0) {
    row->count = count;
    row->remark = remark;
  }
}
