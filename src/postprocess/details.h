/* The masks or keypoints of the boxes that were kept.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/details-math.h"
#include "postprocess/results.h"
#include "postprocess/workspace.h"

/* Follows gdl_detect_launch(). @job lacks only its rows and details. */
gboolean gdl_details_launch (GdlWorkspace *workspace, guint n_rows, GdlDetailJob job,
                             GError **error);

/* Copies a row's into @results, which has its boxes. */
void gdl_details_collect (const GdlWorkspace *workspace, guint row, GdlResults *results);
