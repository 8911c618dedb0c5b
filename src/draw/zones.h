/* How zones, lines and their counts look.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "draw/visualization.h"
#include "meta/zone-events.h"

/* Adds to the target's list, with text if the target has a font. */
void gdl_zones_draw (const GdlVisualization *vis, const GdlZoneResults *results);
