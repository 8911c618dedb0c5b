/* The inside of GdlResults.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/postprocess.h"

struct GdlResults {
  gboolean are_boxes; /* or else classes of the whole picture */
  GdlRemark remark;
  guint count;
  GdlFinding findings[]; /* the best first */
};

GdlResults *gdl_results_new (const GdlRow *row, gboolean are_boxes);
