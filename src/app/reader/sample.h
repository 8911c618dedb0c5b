/* Choosing a few frames or clips from all over a source.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/context.h"

/* The samples of @index, as arrays of GdlPlannedFrame. Within each the frames rise, so it
 * makes a plan; a clip that overlaps the one before begins the next. Only an array's last clip can
 * be short. */
GPtrArray *gdl_sample_choose (const GdlReaderContext *context, GdlIndex *index, guint64 seed);
