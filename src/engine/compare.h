/* How far apart two tensors are, measured on the device that holds them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/memory.h"

typedef struct {
  /* The mean of |a - b| / (|a| + |b|) over the values that are not 0 in both: 0 for equal tensors,
   * and 1 where one is all zeros or the shapes differ. NaN equals NaN. */
  gdouble distance;
  gdouble cosine;
  gdouble difference; /* the root of the mean square; infinite where the shapes differ */
  gdouble deviation;  /* the standard one, of a's values; not with @any_order */
} GdlSimilarity;

/* With @any_order, a list such as [1,boxes] or [1,boxes,6] has each item compared with the nearest
 * of the other list, since rounding reorders items whose scores are nearly equal.
 *
 * The tensors are compact, on one device and ready for @stream. Their types may differ, and are not
 * complex. It waits for @stream, and only the sums reach the host. */
gboolean gdl_tensor_compare (GstMemory *a, GstMemory *b, gboolean any_order, GdlStream stream,
                             GdlSimilarity *similarity, GError **error);
