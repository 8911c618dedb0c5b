/* What became of one source of a reader.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* A reader keeps one for each source until it is asked for, so it is smaller than a structure. */
typedef struct {
  guint index;
  gboolean is_complete;
  guint64 n_decoded, n_frames;
  gchar *error;   /* or NULL */
  GStrv warnings; /* or NULL */
} GdlReport;

void gdl_report_free (GdlReport *report);

/* As gst_dlpack_reader_pop_report() describes it. */
GstStructure *gdl_report_describe (const GdlReport *report);
