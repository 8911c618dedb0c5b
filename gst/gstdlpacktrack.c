/* dlpacktrack: gives each detection the id of its object, which stays from frame to frame.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpacktrack \
 *       ! dlpackjson ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "common/events.h"
#include "common/report.h"
#include "meta/weak.h"
#include "track/tracking.h"

G_DECLARE_FINAL_TYPE (GstDLPackTrack, gst_dlpack_track, GST, DLPACK_TRACK, GstDLPackFilter)

struct _GstDLPackTrack {
  GstDLPackFilter parent;

  /* Under the object's lock. */
  gdouble max_lost, remember; /* seconds */
  gdouble min_iou, weak_threshold;

  /* The streaming thread's. */
  GdlTracking *tracking;       /* while the pads are active */
  gboolean has_gap, has_drops; /* since the last frame */
};

G_DEFINE_FINAL_TYPE (GstDLPackTrack, gst_dlpack_track, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpacktrack, "dlpacktrack", GST_RANK_NONE,
                             gst_dlpack_track_get_type ());

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (filter);
  GstClockTime time = GST_BUFFER_PTS (buffer);
  GdlTrackOptions options;

  GST_OBJECT_LOCK (self);
  options = (GdlTrackOptions){.max_lost = (GstClockTime)(self->max_lost * GST_SECOND),
                              .remember = (GstClockTime)(self->remember * GST_SECOND),
                              .min_iou = self->min_iou,
                              .rate = ABS (filter->segment.rate * filter->segment.applied_rate)};
  GST_OBJECT_UNLOCK (self);
  if (filter->segment.format == GST_FORMAT_TIME)
    time = gst_segment_to_running_time (&filter->segment, GST_FORMAT_TIME, time);
  /* A camera was down. A gap alone is only a low frame rate, and so are drops alone. */
  if (self->has_gap && (self->has_drops || GST_BUFFER_IS_DISCONT (buffer))) {
    GDL_FILTER_LOG (DEBUG, filter, "all tracks were hidden during a gap");
    gdl_tracking_interrupt (self->tracking);
  }
  self->has_gap = self->has_drops = FALSE;
  return gdl_tracking_process (self->tracking, &options, buffer, time, error);
}

static gboolean
sink_event (GstDLPackFilter *filter, GstEvent *event)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (filter);

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_STREAM_START:
    case GST_EVENT_FLUSH_STOP:
      GDL_FILTER_LOG (DEBUG, filter, "all tracks end at %s", GST_EVENT_TYPE_NAME (event));
      gdl_tracking_reset (self->tracking);
      break;
    case GST_EVENT_GAP:
      self->has_gap = TRUE;
      break;
    case GST_EVENT_CAPS:
      gdl_tracking_set_size (self->tracking, filter->width, filter->height);
      break;
    case GST_EVENT_EOS:
      if (gdl_tracking_lacks_detector (self->tracking))
        gdl_report_warning (GST_ELEMENT (self),
                            "No frame came with results, so nothing was tracked. Put dlpacktrack "
                            "behind a dlpackinfer that finds boxes.");
      break;
    default:
      self->has_drops |= gdl_event_get_dropped (event) > 0;
      break;
  }
  return gst_pad_event_default (filter->sinkpad, GST_OBJECT (filter), event);
}

static gboolean
answer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (filter);
  gdouble threshold;

  GST_OBJECT_LOCK (self);
  threshold = self->weak_threshold;
  GST_OBJECT_UNLOCK (self);
  return (GST_PAD_IS_SINK (pad) && gdl_weak_query_answer (query, (gfloat)threshold)) ||
         gst_pad_query_default (pad, GST_OBJECT (filter), query);
}

static gboolean
start (GstDLPackFilter *filter, GError **error)
{
  GST_DLPACK_TRACK (filter)->tracking = gdl_tracking_new (GST_ELEMENT (filter));
  return TRUE;
}

static void
stop (GstDLPackFilter *filter)
{
  g_clear_pointer (&GST_DLPACK_TRACK (filter)->tracking, gdl_tracking_free);
}

/* The detectors upstream then ask for the threshold again. */
static void
property_changed (GstDLPackFilter *filter, GParamSpec *spec)
{
  if (g_str_equal (spec->name, "weak-threshold"))
    gst_pad_push_event (filter->sinkpad, gst_event_new_reconfigure ());
}

static void
gst_dlpack_track_class_init (GstDLPackTrackClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpacktrack",
      .long_name = "Object tracker",
      .classification = "Filter/Analyzer/Video",
      .description =
          "Gives detections ids that stay from frame to frame, by their motion and any embeddings",
      .sink_caps = "video/x-raw(ANY); application/x-dlpack",
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  filter_class->start = start;
  filter_class->stop = stop;
  filter_class->property_changed = property_changed;
  filter_class->transform = transform;
  filter_class->sink_event = sink_event;
  filter_class->query = answer_query;
  gdl_filter_class_setup (filter_class, &details);
  gdl_class_add_field (
      klass, offsetof (GstDLPackTrack, max_lost),
      gdl_param_spec_number (G_TYPE_DOUBLE, "max-lost",
                             "How long an object may be hidden and still keep its id, in seconds",
                             0, 600, 1, GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackTrack, remember),
                       gdl_param_spec_number (
                           G_TYPE_DOUBLE, "remember",
                           "For how many seconds after max-lost an object can still be recognised "
                           "by its embedding; 0 ignores embeddings",
                           0, 600, 10, GDL_PARAM_PLAYING));
  gdl_class_add_field (
      klass, offsetof (GstDLPackTrack, min_iou),
      gdl_param_spec_number (G_TYPE_DOUBLE, "min-iou",
                             "The least overlap of a detection with where its track was expected",
                             0, 1, 0.2, GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackTrack, weak_threshold),
                       gdl_param_spec_number (
                           G_TYPE_DOUBLE, "weak-threshold",
                           "Boxes from this score up to dlpackinfer's threshold keep tracks alive, "
                           "and are never output; 1 asks for none",
                           0, 1, 0.1, GDL_PARAM_PLAYING));
}

static void
gst_dlpack_track_init (GstDLPackTrack *self)
{
}
