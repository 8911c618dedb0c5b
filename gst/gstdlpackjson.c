/* dlpackjson: each frame's results as a line of JSON.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx postprocess=yolo \
 *       ! dlpackjson ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "broker/gstdlpackbrokersink.h"
#include "common/events.h"
#include "common/report.h"
#include "meta/json.h"
#include "meta/relations.h"
#include "meta/zone-events.h"

typedef enum {
  ONLY_ALL,
  ONLY_OBJECTS,
  ONLY_EVENTS,
} Only;

G_DECLARE_FINAL_TYPE (GstDLPackJson, gst_dlpack_json, GST, DLPACK_JSON, GstDLPackFilter)

struct _GstDLPackJson {
  GstDLPackFilter parent;

  /* Under the object's lock. */
  gchar *stream_name;
  Only only;
  GdlChoice tracked_embeddings;

  /* The streaming thread's, while the pads are active. */
  gchar *source_name;
  GdlJsonFrame frame;
  GdlAnnotations *annotations;
  GString *line;
  gboolean has_pushed;      /* since the latest segment */
  GstClockTime latest_time; /* of a live frame, or 0 */
  gboolean has_warned, is_published;
};

G_DEFINE_FINAL_TYPE (GstDLPackJson, gst_dlpack_json, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackjson, "dlpackjson", GST_RANK_NONE, gst_dlpack_json_get_type ());

static gboolean
has_events (GstDLPackJson *self, GstBuffer *buffer, Only only)
{
  const GdlZoneResults *zones = gdl_zone_results_peek (buffer);

  if (!zones && only == ONLY_EVENTS && !self->has_warned) {
    self->has_warned = TRUE;
    gdl_report_warning (GST_ELEMENT (self),
                        "With only=events these frames get no line, since they "
                        "have passed no dlpackzones. Put one before dlpackjson.");
  }
  return gdl_zone_results_count_events (zones) > 0;
}

/* Under the object's lock. */
static const gchar *
get_stream_name (GstDLPackJson *self)
{
  if (self->stream_name)
    return self->stream_name;
  return self->source_name ? self->source_name : GST_OBJECT_NAME (self);
}

/* Returns whether the frame gets one. */
static gboolean
write_line (GstDLPackJson *self, GstBuffer *buffer)
{
  GdlJsonFrame frame = self->frame;
  GdlRect picture;
  gboolean is_wanted;
  Only only;

  GST_OBJECT_LOCK (self);
  only = self->only;
  GST_OBJECT_UNLOCK (self);
  frame.time = gdl_json_get_time (buffer);
  self->latest_time = frame.time;
  if (self->frame.index++ == 0)
    self->is_published = gdl_pad_leads_to_broker (self->parent.srcpad);
  is_wanted = only == ONLY_ALL || has_events (self, buffer, only);
  if (!is_wanted && only == ONLY_EVENTS)
    return FALSE;

  /* The line must be the same whether upstream cropped the pixels or only said where to. */
  picture = gdl_buffer_find_picture (buffer, self->parent.width, self->parent.height);
  gdl_annotations_read (self->annotations, buffer);
  if (picture.width > 0 && picture.height > 0)
    gdl_annotations_clip (self->annotations, picture);
  if (!is_wanted && self->annotations->objects->len == 0)
    return FALSE;
  frame.width = picture.width;
  frame.height = picture.height;
  frame.pts = gdl_buffer_get_position (buffer, &self->parent.segment);

  GST_OBJECT_LOCK (self);
  frame.stream = get_stream_name (self);
  /* They served the tracker, and would make an event's message many times as large. */
  frame.omits_tracked_embeddings = self->tracked_embeddings == GDL_CHOICE_AUTO
                                       ? self->annotations->zones || self->is_published
                                       : self->tracked_embeddings == GDL_CHOICE_NO;
  gdl_json_append_line (g_string_truncate (self->line, 0), &frame, self->annotations);
  GST_OBJECT_UNLOCK (self);
  self->frame.dropped = 0;
  return TRUE;
}

/* A sink cannot preroll on nothing. A gap for every frame would pile up in an appsink, which keeps
 * events until a buffer is pulled. */
static void
let_sink_preroll (GstDLPackJson *self, GstClockTime time)
{
  gboolean is_playing;

  GST_OBJECT_LOCK (self);
  is_playing = GST_STATE_TARGET (self) == GST_STATE_PLAYING;
  GST_OBJECT_UNLOCK (self);
  if (!self->has_pushed || !is_playing)
    gst_pad_push_event (
        self->parent.srcpad,
        gst_event_new_gap (GST_CLOCK_TIME_IS_VALID (time) ? time : 0, GST_CLOCK_TIME_NONE));
  self->has_pushed = TRUE;
}

static GstBuffer *
wrap_line (GstDLPackJson *self)
{
  GstBuffer *line = gst_buffer_new_memdup (self->line->str, self->line->len);

  gdl_line_set_writer (line, GST_ELEMENT (self));
  self->has_pushed = TRUE;
  return line;
}

static void
push_exits (GstDLPackJson *self, const GdlZoneResults *exits)
{
  GST_OBJECT_LOCK (self);
  gdl_json_append_events (g_string_truncate (self->line, 0), get_stream_name (self),
                          self->latest_time, exits);
  GST_OBJECT_UNLOCK (self);
  gst_pad_push (self->parent.srcpad, wrap_line (self));
}

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackJson *self = GST_DLPACK_JSON (filter);
  GstBuffer *line;

  if (!write_line (self, buffer)) {
    const GstClockTime time = GST_BUFFER_PTS (buffer);

    gst_buffer_unref (buffer);
    let_sink_preroll (self, time);
    return NULL;
  }
  line = wrap_line (self);
  GST_BUFFER_PTS (line) = GST_BUFFER_PTS (buffer);
  GST_BUFFER_DURATION (line) = GST_BUFFER_DURATION (buffer);
  /* The decoder gets its surface back before a slow reader can block us. */
  gst_buffer_unref (buffer);
  return line;
}

/* Our caps never change, so they need not wait for upstream's, which a silent source lacks. */
static gboolean
push_segment (GstDLPackJson *self, GstEvent *event)
{
  self->has_pushed = FALSE;
  if (!gst_pad_has_current_caps (self->parent.srcpad)) {
    g_autoptr (GstCaps) caps = gst_pad_get_pad_template_caps (self->parent.srcpad);

    gdl_filter_set_src_caps (&self->parent, caps, NULL);
  }

  /* A file sink seeks to the start of a segment of bytes, and a funnel repeats segments. */
  if (self->parent.segment.format != GST_FORMAT_TIME) {
    const guint32 seqnum = gst_event_get_seqnum (event);
    GstSegment segment;

    gst_event_unref (event);
    gst_segment_init (&segment, GST_FORMAT_TIME);
    event = gst_event_new_segment (&segment);
    gst_event_set_seqnum (event, seqnum);
  }
  return gst_pad_push_event (self->parent.srcpad, event);
}

static gboolean
sink_event (GstDLPackFilter *filter, GstEvent *event)
{
  GstDLPackJson *self = GST_DLPACK_JSON (filter);
  const guint64 dropped = gdl_event_get_dropped (event);
  const GdlZoneResults *exits = gdl_event_get_exits (event);

  if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT)
    return push_segment (self, event);
  if (dropped > 0)
    self->frame.dropped += dropped;
  else if (exits)
    push_exits (self, exits);
  else if (gst_event_has_name (event, "dlpack-stream"))
    g_set_str (&self->source_name,
               gst_structure_get_string (gst_event_get_structure (event), "name"));
  else if (GST_EVENT_TYPE (event) != GST_EVENT_CAPS && GST_EVENT_TYPE (event) != GST_EVENT_TAG)
    return gst_pad_event_default (filter->sinkpad, GST_OBJECT (filter), event);

  /* These describe the video, and a funnel would send them again with every line. */
  gst_event_unref (event);
  return TRUE;
}

static gboolean
start (GstDLPackFilter *filter, GError **error)
{
  GstDLPackJson *self = GST_DLPACK_JSON (filter);

  self->frame = (GdlJsonFrame){0};
  self->has_warned = FALSE;
  self->annotations = gdl_annotations_new ();
  self->line = g_string_new (NULL);
  return TRUE;
}

static void
stop (GstDLPackFilter *filter)
{
  GstDLPackJson *self = GST_DLPACK_JSON (filter);

  g_clear_pointer (&self->source_name, g_free);
  g_clear_pointer (&self->annotations, gdl_annotations_free);
  g_string_free (g_steal_pointer (&self->line), TRUE);
}

static void
gst_dlpack_json_class_init (GstDLPackJsonClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackjson",
      .long_name = "Results to JSON",
      .classification = "Formatter/Metadata",
      .description = "Writes each frame's objects and classes as a line of JSON",
      .sink_caps = GDL_RESULTS_CAPS,
      .src_caps = "application/x-ndjson",
  };
  static const GEnumValue choices[] = {
      {ONLY_ALL, "Every frame", "all"},
      {ONLY_OBJECTS, "Those with an object or an event", "objects"},
      {ONLY_EVENTS, "Those with an event of dlpackzones", "events"},
      {0},
  };
  static const GEnumValue embeddings[] = {
      {GDL_CHOICE_AUTO, "Not behind dlpackzones, and not for a broker", "auto"},
      {GDL_CHOICE_YES, "Always", "yes"},
      {GDL_CHOICE_NO, "Never", "no"},
      {0},
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  filter_class->start = start;
  filter_class->stop = stop;
  filter_class->transform = transform;
  filter_class->sink_event = sink_event;
  gdl_filter_class_setup (filter_class, &details);
  gdl_class_add_field (
      klass, offsetof (GstDLPackJson, stream_name),
      g_param_spec_string ("stream-name", "Stream name",
                           "Each line's \"stream\". Without it: the source's name for the stream, "
                           "or else this element's name",
                           NULL, GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackJson, only),
                       gdl_param_spec_enum ("only", "GstDLPackJsonOnly", choices,
                                            "The frames that get a line", GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackJson, tracked_embeddings),
                       gdl_param_spec_enum ("tracked-embeddings", "GstDLPackJsonEmbeddings",
                                            embeddings,
                                            "Whether lines have the embeddings of tracked objects",
                                            GDL_PARAM_PLAYING));
}

static void
gst_dlpack_json_init (GstDLPackJson *self)
{
}
