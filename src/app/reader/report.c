/* What became of one source of a reader.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/report.h"

void
gdl_report_free (GdlReport *report)
{
  g_free (report->error);
  g_strfreev (report->warnings);
  g_free (report);
}

GstStructure *
gdl_report_describe (const GdlReport *report)
{
  GstStructure *fields = gst_structure_new (
      "dlpack-report", "index", G_TYPE_UINT, report->index, "decoded", G_TYPE_UINT64,
      report->n_decoded, "frames", G_TYPE_UINT64, report->n_frames, "complete", G_TYPE_BOOLEAN,
      report->is_complete, "error", G_TYPE_STRING, report->error, NULL);
  GValue warnings = G_VALUE_INIT;

  gst_value_array_init (&warnings, 0);
  for (GStrv each = report->warnings; each && *each; each++) {
    GValue text = G_VALUE_INIT;

    g_value_set_string (g_value_init (&text, G_TYPE_STRING), *each);
    gst_value_array_append_and_take_value (&warnings, &text);
  }
  gst_structure_take_value (fields, "warnings", &warnings);
  return fields;
}
