/* dlpackjson: each frame's results as a line of JSON.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx postprocess=yolo \
 *       ! dlpackjson ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "common/events.h"
#include "meta/json.h"

G_DECLARE_FINAL_TYPE (GstDLPackJson, gst_dlpack_json, GST, DLPACK_JSON, GstDLPackFilter)

struct _GstDLPackJson {
  GstDLPackFilter parent;

  /* Under the object's lock. */
  gchar *stream_name;

  /* The streaming thread's, while the pads are active. */
  gchar *source_name;
  GdlJsonFrame frame;
  GdlAnnotations *annotations;
  GString *line;
};

G_DEFINE_FINAL_TYPE (GstDLPackJson, gst_dlpack_json, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackjson, "dlpackjson", GST_RANK_NONE, gst_dlpack_json_get_type ());

static void
write_line (GstDLPackJson *self, GstBuffer *buffer)
{
  const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta (buffer);
  GdlJsonFrame frame = self->frame;
  GdlRect picture = {0, 0, self->parent.width, self->parent.height};

  /* The line must be the same whether upstream cropped the pixels or only said where to. */
  if (crop)
    picture = (GdlRect){crop->x, crop->y, crop->width, crop->height};
  gdl_annotations_read (self->annotations, buffer);
  if (picture.width > 0 && picture.height > 0)
    gdl_annotations_clip (self->annotations, picture);
  frame.width = picture.width;
  frame.height = picture.height;
  frame.pts = gdl_buffer_get_position (buffer, &self->parent.segment);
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

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackJson *self = GST_DLPACK_JSON (filter);
  GstBuffer *line;

  write_line (self, buffer);
  line = gst_buffer_new_memdup (self->line->str, self->line->len);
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

  if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT)
    return push_segment (self, event);
  if (dropped > 0)
    self->frame.dropped += dropped;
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
}

static void
gst_dlpack_json_init (GstDLPackJson *self)
{
}
