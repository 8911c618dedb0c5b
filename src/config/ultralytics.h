/* The metadata that Ultralytics puts in a model's file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"
#include "config/config.h"

/* Any model's `names` become labels. The rest is read only where the file is Ultralytics', and
 * the result says whether it is. */
gboolean gdl_ultralytics_read (GdlConfig *config, const GdlModelInfo *model);

/* Turns the letterbox that was read into the smallest rectangle that the model's stride allows,
 * where Ultralytics' predictor does so for a dynamic export. */
void gdl_ultralytics_use_rectangle (GdlConfig *config, const GdlModelInfo *model);
