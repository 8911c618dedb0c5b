/* The arithmetic of comparing two tensors, for the C path and the kernel.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/row.h"

#define GDL_COMPARE_BLOCKS 64

typedef enum {
  GDL_NUMBERS_FLOAT,
  GDL_NUMBERS_BFLOAT,
  GDL_NUMBERS_SIGNED,
  GDL_NUMBERS_UNSIGNED, /* and bool */
} GdlNumberKind;

typedef struct {
  const void *data;
  GdlNumberKind kind;
  uint32_t bits;
} GdlNumbers;

typedef struct {
  double difference; /* the sum of gdl_relative_difference() */
  double count;      /* of the pairs that are not both 0 */

  /* Over the pairs that are finite. */
  double first, products, squares[2];
} GdlCompareSums;

typedef struct {
  GdlNumbers sides[2];
  int64_t n_terms;      /* the values of one side, or the items of both */
  int64_t item_size;    /* 0 where values are compared in place */
  GdlCompareSums *sums; /* one for each block */
} GdlCompareJob;

GDL_INLINE double
gdl_numbers_get (GdlNumbers numbers, int64_t index)
{
  const uint64_t bits = numbers.bits == 8    ? ((const uint8_t *)numbers.data)[index]
                        : numbers.bits == 16 ? ((const uint16_t *)numbers.data)[index]
                        : numbers.bits == 32 ? ((const uint32_t *)numbers.data)[index]
                                             : ((const uint64_t *)numbers.data)[index];

  if (numbers.kind == GDL_NUMBERS_UNSIGNED)
    return (double)bits;
  if (numbers.kind == GDL_NUMBERS_SIGNED)
    return numbers.bits == 8    ? (int8_t)bits
           : numbers.bits == 16 ? (int16_t)bits
           : numbers.bits == 32 ? (int32_t)bits
                                : (double)(int64_t)bits;
  if (numbers.kind == GDL_NUMBERS_BFLOAT)
    return gdl_float_from_bits ((uint32_t)bits << 16);
  if (numbers.bits == 64)
    return ((const double *)numbers.data)[index];
  return numbers.bits == 16 ? gdl_float_from_half ((uint32_t)bits)
                            : gdl_float_from_bits ((uint32_t)bits);
}

/* From 0 to 1. Each value is its own scale, since one tensor can hold both pixels and scores. */
GDL_INLINE double
gdl_relative_difference (double a, double b)
{
  if (a == b || (isnan (a) && isnan (b)))
    return 0;
  return isfinite (a - b) ? fabs (a - b) / (fabs (a) + fabs (b)) : 1;
}

GDL_INLINE void
gdl_compare_sums_add (GdlCompareSums *total, GdlCompareSums sums)
{
  total->difference += sums.difference;
  total->count += sums.count;
  total->first += sums.first;
  total->products += sums.products;
  total->squares[0] += sums.squares[0];
  total->squares[1] += sums.squares[1];
}

/* Of @size values from each start. It gives up once the difference has reached @enough. */
GDL_INLINE GdlCompareSums
gdl_compare_values (GdlNumbers a, int64_t a_start, GdlNumbers b, int64_t b_start, int64_t size,
                    double enough)
{
  GdlCompareSums sums = {0};

  for (int64_t i = 0; i < size && sums.difference < enough; i++) {
    const double first = gdl_numbers_get (a, a_start + i),
                 second = gdl_numbers_get (b, b_start + i);

    sums.difference += gdl_relative_difference (first, second);
    sums.count += first != 0 || second != 0;
    if (!isfinite (first - second))
      continue;
    sums.first += first;
    sums.products += first * second;
    sums.squares[0] += first * first;
    sums.squares[1] += second * second;
  }
  return sums;
}

/* Of one item and the nearest item of the other side. */
GDL_INLINE GdlCompareSums
gdl_compare_item (const GdlCompareJob *job, int64_t term)
{
  const GdlNumbers own = job->sides[term % 2], other = job->sides[1 - term % 2];
  const int64_t size = job->item_size, start = term / 2 * size;
  GdlCompareSums best = gdl_compare_values (own, start, other, start, size, INFINITY);

  for (int64_t i = 0; i < job->n_terms / 2 && best.difference > 0; i++) {
    const GdlCompareSums sums =
        gdl_compare_values (own, start, other, i * size, size, best.difference);

    if (sums.difference < best.difference)
      best = sums;
  }
  return best;
}

/* Adds up every @step-th term from @first on. */
GDL_INLINE GdlCompareSums
gdl_compare_terms (const GdlCompareJob *job, int64_t first, int64_t step)
{
  GdlCompareSums total = {0};

  for (int64_t i = first; i < job->n_terms; i += step) {
    const GdlCompareSums sums =
        job->item_size ? gdl_compare_item (job, i)
                       : gdl_compare_values (job->sides[0], i, job->sides[1], i, 1, INFINITY);

    gdl_compare_sums_add (&total, sums);
  }
  return total;
}
