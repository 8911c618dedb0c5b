/* The event that tells downstream how many frames were dropped under load.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/drops.h"

#define NAME "dlpack-dropped"

GstEvent *
gdl_event_new_dropped (guint64 frames)
{
  return gst_event_new_custom (GST_EVENT_CUSTOM_DOWNSTREAM,
                               gst_structure_new (NAME, "frames", G_TYPE_UINT64, frames, NULL));
}

guint64
gdl_event_get_dropped (GstEvent *event)
{
  guint64 frames = 0;

  if (GST_EVENT_TYPE (event) == GST_EVENT_CUSTOM_DOWNSTREAM && gst_event_has_name (event, NAME))
    gst_structure_get_uint64 (gst_event_get_structure (event), "frames", &frames);
  return frames;
}
