/* The masks or keypoints of the boxes that were kept.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/masks-keypoints-math.h"
#include "postprocess/results.h"
#include "postprocess/workspace.h"

/* Follows gdl_detect_launch(). @params lacks only its rows and output. */
gboolean gdl_extras_launch (GdlWorkspace *workspace, guint n_rows, GdlExtrasParams params,
                            GError **error);

/* Copies a row's into @results, which has its boxes. */
void gdl_extras_collect (const GdlWorkspace *workspace, guint row, GdlResults *results);
