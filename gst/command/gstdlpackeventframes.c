/* dlpackeventframes passes only the frames on which dlpackzones has found an event. So what follows
 * it, such as drawing and encoding a snapshot, costs the other frames nothing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "meta/zone-events.h"

G_DECLARE_FINAL_TYPE (GstDLPackEventFrames, gst_dlpack_event_frames, GST, DLPACK_EVENT_FRAMES,
                      GstDLPackFilter)

struct _GstDLPackEventFrames {
  GstDLPackFilter parent;
};

G_DEFINE_FINAL_TYPE (GstDLPackEventFrames, gst_dlpack_event_frames, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackeventframes, "dlpackeventframes", GST_RANK_NONE,
                             gst_dlpack_event_frames_get_type ());

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *frame, GError **error)
{
  if (gdl_zone_results_count_events (gdl_zone_results_peek (frame)) > 0)
    return frame;
  gst_buffer_unref (frame);
  return NULL;
}

static void
gst_dlpack_event_frames_class_init (GstDLPackEventFramesClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackeventframes",
      .long_name = "Frames with events",
      .classification = "Filter/Video",
      .description = "Passes only the frames that have an event",
      .sink_caps = "video/x-raw(" GDL_CUDA_FEATURE "); video/x-raw",
  };

  klass->parent_class.transform = transform;
  gdl_filter_class_setup (&klass->parent_class, &details);
}

static void
gst_dlpack_event_frames_init (GstDLPackEventFrames *self)
{
}
