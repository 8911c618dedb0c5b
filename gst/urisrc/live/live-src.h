/* A source that is watched for as long as the pipeline plays: a camera.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* A live source element with the pad `src`. It is played once and thrown away, and reports to its
 * source. */
#define GDL_TYPE_LIVE_SRC (gdl_live_src_get_type ())
G_DECLARE_FINAL_TYPE (GdlLiveSrc, gdl_live_src, GDL, LIVE_SRC, GstBin)

/* Floating. */
GstElement *gdl_live_src_new (GdlSource *source);
