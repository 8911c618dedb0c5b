/* The metadata that Ultralytics puts in a model's file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"
#include "describe/layer.h"

/* Any model's `names` become labels. The rest is read only where the file is Ultralytics', and
 * the result says whether it is. */
gboolean gdl_ultralytics_read (GdlLayer *layer, const GdlModelInfo *model);
