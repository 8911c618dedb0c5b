/* dlpackjson: each frame's results as a line of JSON.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx postprocess=yolo \
 *       ! dlpackjson ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpackjson.h"

#include "common/drops.h"
#include "common/events.h"
#include "common/property.h"
#include "meta/json.h"

#include <gst/video/video.h>

struct _GstDLPackJson {
  GstElement parent;
  GstPad *sink, *src;

  /* Under the object's lock. */
  gchar *stream_name;

  /* The streaming thread's. */
  gchar *source_name;
  GstSegment segment;
  GdlJsonFrame frame;
  GdlAnnotations *annotations;
  GString *line;
};

enum {
  PROP_STREAM_NAME = 1,
};

static GstStaticPadTemplate sink_template = GST_STATIC_PAD_TEMPLATE (
    "sink", GST_PAD_SINK, GST_PAD_ALWAYS,
    GST_STATIC_CAPS ("video/x-raw(memory:CUDAMemory); video/x-raw; video/x-raw(ANY); "
                     "application/x-dlpack"));

static GstStaticPadTemplate src_template = GST_STATIC_PAD_TEMPLATE (
    "src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS ("application/x-ndjson"));

G_DEFINE_FINAL_TYPE (GstDLPackJson, gst_dlpack_json, GST_TYPE_ELEMENT)
GST_ELEMENT_REGISTER_DEFINE (dlpackjson, "dlpackjson", GST_RANK_NONE, GST_TYPE_DLPACK_JSON);

static void
write_line (GstDLPackJson *self, GstBuffer *buffer)
{
  const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta (buffer);
  GdlJsonFrame frame = self->frame;
  GdlRect picture = {0, 0, frame.width, frame.height};

  /* The line must be the same whether upstream cropped the pixels or only said where to. */
  if (crop)
    picture = (GdlRect){crop->x, crop->y, crop->width, crop->height};
  gdl_annotations_read (self->annotations, buffer);
  if (picture.width > 0 && picture.height > 0)
    gdl_annotations_clip (self->annotations, picture);
  frame.width = picture.width;
  frame.height = picture.height;
  frame.pts = gdl_buffer_get_position (buffer, &self->segment);
  frame.time = gdl_json_get_time (buffer);

  GST_OBJECT_LOCK (self);
  frame.stream = self->stream_name ? self->stream_name : self->source_name;
  if (!frame.stream)
    frame.stream = GST_OBJECT_NAME (self);
  gdl_json_append_line (g_string_truncate (self->line, 0), &frame, self->annotations);
  GST_OBJECT_UNLOCK (self);
  self->frame.index++;
  self->frame.dropped = 0;
}

static GstFlowReturn
chain (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  GstDLPackJson *self = GST_DLPACK_JSON (parent);
  GstBuffer *line;

  write_line (self, buffer);
  line = gst_buffer_new_memdup (self->line->str, self->line->len);
  GST_BUFFER_PTS (line) = GST_BUFFER_PTS (buffer);
  GST_BUFFER_DURATION (line) = GST_BUFFER_DURATION (buffer);
  /* The decoder gets its surface back before a slow reader can block us. */
  gst_buffer_unref (buffer);
  return gst_pad_push (self->src, line);
}

static void
read_caps (GstDLPackJson *self, GstEvent *event)
{
  const GstStructure *structure;
  GstCaps *caps;

  gst_event_parse_caps (event, &caps);
  structure = gst_caps_get_structure (caps, 0);
  if (!gst_structure_get_int (structure, "width", &self->frame.width) ||
      !gst_structure_get_int (structure, "height", &self->frame.height))
    self->frame.width = self->frame.height = 0;
}

/* Our caps never change, so they need not wait for upstream's, which a silent source lacks. */
static gboolean
push_segment (GstDLPackJson *self, GstEvent *event)
{
  if (!gst_pad_has_current_caps (self->src)) {
    g_autoptr (GstCaps) caps = gst_pad_get_pad_template_caps (self->src);

    gst_pad_push_event (self->src, gst_event_new_caps (caps));
  }

  /* A file sink seeks to the start of a segment of bytes, and a funnel repeats segments. */
  gst_event_copy_segment (event, &self->segment);
  if (self->segment.format != GST_FORMAT_TIME) {
    const guint32 seqnum = gst_event_get_seqnum (event);
    GstSegment segment;

    gst_event_unref (event);
    gst_segment_init (&segment, GST_FORMAT_TIME);
    event = gst_event_new_segment (&segment);
    gst_event_set_seqnum (event, seqnum);
  }
  return gst_pad_push_event (self->src, event);
}

static gboolean
sink_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GstDLPackJson *self = GST_DLPACK_JSON (parent);
  const guint64 dropped = gdl_event_get_dropped (event);

  if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT)
    return push_segment (self, event);
  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS)
    read_caps (self, event);
  else if (dropped > 0)
    self->frame.dropped += dropped;
  else if (gst_event_has_name (event, "dlpack-stream"))
    g_set_str (&self->source_name,
               gst_structure_get_string (gst_event_get_structure (event), "name"));
  else if (GST_EVENT_TYPE (event) != GST_EVENT_TAG)
    return gst_pad_event_default (pad, parent, event);

  /* These describe the video, and a funnel would send them again with every line. */
  gst_event_unref (event);
  return TRUE;
}

/* In our order and not the filter's: CUDA memory comes first, so that nothing downloads for us. */
static void
answer_caps (GstPad *pad, GstQuery *query)
{
  g_autoptr (GstCaps) ours = gst_pad_get_pad_template_caps (pad);
  g_autoptr (GstCaps) common = NULL;
  GstCaps *filter;

  gst_query_parse_caps (query, &filter);
  if (filter)
    common = gst_caps_intersect_full (ours, filter, GST_CAPS_INTERSECT_FIRST);
  gst_query_set_caps_result (query, common ? common : ours);
}

static gboolean
sink_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      answer_caps (pad, query);
      return TRUE;
    case GST_QUERY_ALLOCATION:
      /* We read no pixels, so no layout is worth a copy upstream. */
      gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
      gst_query_add_allocation_meta (query, GST_VIDEO_CROP_META_API_TYPE, NULL);
      return TRUE;
    default:
      return gst_pad_query_default (pad, parent, query);
  }
}

static GstStateChangeReturn
change_state (GstElement *element, GstStateChange transition)
{
  GstDLPackJson *self = GST_DLPACK_JSON (element);

  if (transition == GST_STATE_CHANGE_READY_TO_PAUSED) {
    self->frame = (GdlJsonFrame){0};
    g_clear_pointer (&self->source_name, g_free);
  }
  return GST_ELEMENT_CLASS (gst_dlpack_json_parent_class)->change_state (element, transition);
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackJson *self = GST_DLPACK_JSON (object);

  if (id != PROP_STREAM_NAME) {
    G_OBJECT_WARN_INVALID_PROPERTY_ID (object, id, spec);
    return;
  }
  if (!gdl_property_accept (GST_ELEMENT (self), spec, value))
    return;
  GST_OBJECT_LOCK (self);
  g_set_str (&self->stream_name, g_value_get_string (value));
  GST_OBJECT_UNLOCK (self);
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackJson *self = GST_DLPACK_JSON (object);

  if (id != PROP_STREAM_NAME) {
    G_OBJECT_WARN_INVALID_PROPERTY_ID (object, id, spec);
    return;
  }
  GST_OBJECT_LOCK (self);
  g_value_set_string (value, self->stream_name);
  GST_OBJECT_UNLOCK (self);
}

static void
finalize (GObject *object)
{
  GstDLPackJson *self = GST_DLPACK_JSON (object);

  g_free (self->stream_name);
  g_free (self->source_name);
  gdl_annotations_free (self->annotations);
  g_string_free (self->line, TRUE);
  G_OBJECT_CLASS (gst_dlpack_json_parent_class)->finalize (object);
}

static void
gst_dlpack_json_class_init (GstDLPackJsonClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);

  object_class->set_property = set_property;
  object_class->get_property = get_property;
  object_class->finalize = finalize;
  element_class->change_state = change_state;

  g_object_class_install_property (
      object_class, PROP_STREAM_NAME,
      g_param_spec_string ("stream-name", "Stream name",
                           "Each line's \"stream\". Without it: the source's name for the stream, "
                           "or else this element's name",
                           NULL,
                           G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_PLAYING));
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_add_static_pad_template (element_class, &src_template);
  gst_element_class_set_static_metadata (
      element_class, "Results to JSON", "Formatter/Metadata",
      "Writes each frame's objects and classes as a line of JSON", "The gst-dlpack authors");
}

static void
gst_dlpack_json_init (GstDLPackJson *self)
{
  self->annotations = gdl_annotations_new ();
  self->line = g_string_new (NULL);

  self->sink = gst_pad_new_from_static_template (&sink_template, "sink");
  self->src = gst_pad_new_from_static_template (&src_template, "src");
  gst_pad_set_chain_function (self->sink, chain);
  gdl_pad_set_event_function (self->sink, sink_event, self->src);
  gst_pad_set_query_function (self->sink, sink_query);
  GST_PAD_SET_ACCEPT_TEMPLATE (self->sink);
  GST_PAD_SET_ACCEPT_INTERSECT (self->sink);
  gst_element_add_pad (GST_ELEMENT (self), self->sink);

  gst_pad_use_fixed_caps (self->src);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
}
