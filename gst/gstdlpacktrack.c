/* dlpacktrack: gives each detection the id of its object, which stays from frame to frame.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpacktrack \
 *       ! dlpackjson ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpacktrack.h"

#include "common/events.h"
#include "common/lenient.h"
#include "common/property.h"
#include "common/report.h"
#include "meta/weak.h"
#include "track/tracking.h"

#define CAPS "video/x-raw(ANY); application/x-dlpack"

struct _GstDLPackTrack {
  GstElement parent;
  GstPad *sink, *src;

  /* Under the object's lock. */
  gdouble max_lost; /* seconds */
  gdouble min_iou, weak_threshold;

  /* The streaming thread's. */
  GstSegment segment;
  GdlTracking *tracking; /* while the pads are active */
};

enum {
  PROP_MAX_LOST = 1,
  PROP_MIN_IOU,
  PROP_WEAK_THRESHOLD,
  N_PROPERTIES,
};

static GstStaticPadTemplate sink_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS (CAPS));

static GstStaticPadTemplate src_template =
    GST_STATIC_PAD_TEMPLATE ("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS (CAPS));

G_DEFINE_FINAL_TYPE (GstDLPackTrack, gst_dlpack_track, GST_TYPE_ELEMENT)
GST_ELEMENT_REGISTER_DEFINE (dlpacktrack, "dlpacktrack", GST_RANK_NONE, GST_TYPE_DLPACK_TRACK);

static GstFlowReturn
chain (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (parent);
  GstClockTime time = GST_BUFFER_PTS (buffer);
  GdlTrackOptions options;

  GST_OBJECT_LOCK (self);
  options = (GdlTrackOptions){.max_lost = (GstClockTime)(self->max_lost * GST_SECOND),
                              .min_iou = self->min_iou};
  GST_OBJECT_UNLOCK (self);
  if (self->segment.format == GST_FORMAT_TIME)
    time = gst_segment_to_running_time (&self->segment, GST_FORMAT_TIME, time);
  return gst_pad_push (self->src, gdl_tracking_process (self->tracking, &options, buffer, time));
}

static void
read_caps (GstDLPackTrack *self, GstEvent *event)
{
  gint width = 0, height = 0;
  GstCaps *caps;

  gst_event_parse_caps (event, &caps);
  gst_structure_get_int (gst_caps_get_structure (caps, 0), "width", &width);
  gst_structure_get_int (gst_caps_get_structure (caps, 0), "height", &height);
  gdl_tracking_set_size (self->tracking, width, height);
}

static gboolean
sink_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (parent);

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_STREAM_START:
    case GST_EVENT_FLUSH_STOP:
      gdl_tracking_reset (self->tracking);
      break;
    case GST_EVENT_CAPS:
      read_caps (self, event);
      break;
    case GST_EVENT_SEGMENT:
      gst_event_copy_segment (event, &self->segment);
      break;
    case GST_EVENT_EOS:
      if (gdl_tracking_lacks_detector (self->tracking))
        gdl_report_warning (GST_ELEMENT (self),
                            "No frame came with results, so nothing was tracked. Put dlpacktrack "
                            "behind a dlpackinfer that finds boxes.");
      break;
    default:
      break;
  }
  return gst_pad_event_default (pad, parent, event);
}

static gboolean
sink_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (parent);
  gdouble threshold;

  GST_OBJECT_LOCK (self);
  threshold = self->weak_threshold;
  GST_OBJECT_UNLOCK (self);
  return gdl_weak_query_answer (query, (gfloat)threshold) ||
         gst_pad_query_default (pad, parent, query);
}

static gboolean
start (GstDLPackTrack *self, GError **error)
{
  if (!gdl_lenient_check_object (self, error))
    return FALSE;
  self->tracking = gdl_tracking_new (GST_ELEMENT (self));
  gst_segment_init (&self->segment, GST_FORMAT_UNDEFINED);
  return TRUE;
}

static GstStateChangeReturn
change_state (GstElement *element, GstStateChange transition)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (element);
  g_autoptr (GError) error = NULL;
  GstStateChangeReturn result;

  if (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !start (self, &error)) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }
  result = GST_ELEMENT_CLASS (gst_dlpack_track_parent_class)->change_state (element, transition);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY)
    g_clear_pointer (&self->tracking, gdl_tracking_free);
  return result;
}

static gdouble *
find_number (GstDLPackTrack *self, guint id)
{
  if (id == PROP_MAX_LOST)
    return &self->max_lost;
  return id == PROP_MIN_IOU ? &self->min_iou : &self->weak_threshold;
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackTrack *self = GST_DLPACK_TRACK (object);

  if (!gdl_property_accept (GST_ELEMENT (self), spec, value))
    return;
  GST_OBJECT_LOCK (self);
  *find_number (self, id) = g_value_get_double (value);
  GST_OBJECT_UNLOCK (self);
  /* The detectors upstream then ask for it again. */
  if (id == PROP_WEAK_THRESHOLD && gdl_element_has_started (GST_ELEMENT (self)))
    gst_pad_push_event (self->sink, gst_event_new_reconfigure ());
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GST_OBJECT_LOCK (object);
  g_value_set_double (value, *find_number (GST_DLPACK_TRACK (object), id));
  GST_OBJECT_UNLOCK (object);
}

static void
install_properties (GObjectClass *klass)
{
  const GParamFlags flags =
      G_PARAM_READWRITE | G_PARAM_CONSTRUCT | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_PLAYING;
  GParamSpec *specs[N_PROPERTIES] = {
      [PROP_MAX_LOST] = g_param_spec_double (
          "max-lost", NULL, "How long an object may be hidden and still keep its id, in seconds", 0,
          600, 1, flags),
      [PROP_MIN_IOU] = g_param_spec_double (
          "min-iou", NULL, "The least overlap of a detection with where its track was expected", 0,
          1, 0.2, flags),
      [PROP_WEAK_THRESHOLD] = g_param_spec_double (
          "weak-threshold", NULL,
          "Boxes from this score up to dlpackinfer's threshold keep tracks alive, "
          "and are never output; 1 asks for none",
          0, 1, 0.1, flags),
  };

  for (guint id = 1; id < N_PROPERTIES; id++)
    g_object_class_install_property (klass, id, gdl_param_spec_make_lenient (specs[id]));
}

static void
gst_dlpack_track_class_init (GstDLPackTrackClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);

  object_class->set_property = set_property;
  object_class->get_property = get_property;
  install_properties (object_class);

  element_class->change_state = change_state;
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_add_static_pad_template (element_class, &src_template);
  gst_element_class_set_static_metadata (
      element_class, "Object tracker", "Filter/Analyzer/Video",
      "Gives detections ids that stay from frame to frame, by ByteTrack's method",
      "The gst-dlpack authors");
}

static void
add_pad (GstDLPackTrack *self, GstPad *pad)
{
  GST_PAD_SET_PROXY_CAPS (pad);
  GST_PAD_SET_PROXY_ALLOCATION (pad);
  gst_element_add_pad (GST_ELEMENT (self), pad);
}

static void
gst_dlpack_track_init (GstDLPackTrack *self)
{
  self->sink = gst_pad_new_from_static_template (&sink_template, "sink");
  self->src = gst_pad_new_from_static_template (&src_template, "src");
  gst_pad_set_chain_function (self->sink, chain);
  gdl_pad_set_event_function (self->sink, sink_event, self->src);
  gst_pad_set_query_function (self->sink, sink_query);
  add_pad (self, self->sink);
  add_pad (self, self->src);
}
