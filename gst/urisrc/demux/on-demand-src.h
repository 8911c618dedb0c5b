/* A source that is read once, to its end: a file, here or on a server.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* A bin with the pad `src`. It is played once and thrown away, and reports to its source. */
#define GDL_TYPE_ON_DEMAND_SRC (gdl_on_demand_src_get_type ())
G_DECLARE_FINAL_TYPE (GdlOnDemandSrc, gdl_on_demand_src, GDL, ON_DEMAND_SRC, GstBin)

/* Floating. */
GstElement *gdl_on_demand_src_new (GdlSource *source, GError **error);
