/* dlpackmp4sink writes H.264 without B-frames to a file that survives a kill or a full disk.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpackmp4sink.h"

#include "common/property.h"
#include "common/report.h"
#include "mp4/writer.h"

#include <gst/base/gstbasesink.h>

G_DECLARE_FINAL_TYPE (GstDLPackMp4Sink, gst_dlpack_mp4_sink, GST, DLPACK_MP4_SINK, GstBaseSink)

struct _GstDLPackMp4Sink {
  GstBaseSink parent;

  /* These do not change once the element has started. */
  gint fd;
  gboolean is_quicktime;

  /* The streaming thread's. */
  GdlMp4Writer *writer;
  gboolean failed;
};

enum {
  PROP_FD = 1,
  PROP_QUICKTIME,
};

static GstStaticPadTemplate sink_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS,
                             GST_STATIC_CAPS ("video/x-h264, stream-format=avc, alignment=au"));

G_DEFINE_FINAL_TYPE (GstDLPackMp4Sink, gst_dlpack_mp4_sink, GST_TYPE_BASE_SINK)
GST_ELEMENT_REGISTER_DEFINE (dlpackmp4sink, "dlpackmp4sink", GST_RANK_NONE,
                             gst_dlpack_mp4_sink_get_type ());

/* Only once: the file describes all its frames alike. */
static gboolean
set_caps (GstBaseSink *base, GstCaps *caps)
{
  GstDLPackMp4Sink *self = GST_DLPACK_MP4_SINK (base);
  g_autoptr (GstBuffer) avcc = NULL;
  GstVideoInfo info;

  if (self->writer || !gst_video_info_from_caps (&info, caps) ||
      !gst_structure_get (gst_caps_get_structure (caps, 0), "codec_data", GST_TYPE_BUFFER, &avcc,
                          NULL))
    return FALSE;
  self->writer = gdl_mp4_writer_new (self->fd, self->is_quicktime, &info, avcc);
  return TRUE;
}

static GstFlowReturn
render (GstBaseSink *base, GstBuffer *buffer)
{
  GstDLPackMp4Sink *self = GST_DLPACK_MP4_SINK (base);
  const GstClockTime time =
      gst_segment_to_running_time (&base->segment, GST_FORMAT_TIME, GST_BUFFER_PTS (buffer));
  g_autoptr (GError) error = NULL;

  if (!self->writer)
    return GST_FLOW_NOT_NEGOTIATED;
  if (!self->failed && !gdl_mp4_writer_add (self->writer, buffer, time, &error)) {
    self->failed = TRUE;
    gdl_report_error (GST_ELEMENT (self), error);
  }
  return self->failed ? GST_FLOW_ERROR : GST_FLOW_OK;
}

static gboolean
take_event (GstBaseSink *base, GstEvent *event)
{
  GstDLPackMp4Sink *self = GST_DLPACK_MP4_SINK (base);
  g_autoptr (GError) error = NULL;

  if (GST_EVENT_TYPE (event) == GST_EVENT_EOS && self->writer && !self->failed &&
      !gdl_mp4_writer_finish (self->writer, &error))
    gdl_report_error (GST_ELEMENT (self), error);
  return GST_BASE_SINK_CLASS (gst_dlpack_mp4_sink_parent_class)->event (base, event);
}

static gboolean
stop (GstBaseSink *base)
{
  GstDLPackMp4Sink *self = GST_DLPACK_MP4_SINK (base);

  g_clear_pointer (&self->writer, gdl_mp4_writer_free);
  self->failed = FALSE;
  return TRUE;
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackMp4Sink *self = GST_DLPACK_MP4_SINK (object);

  if (!gdl_property_accept (GST_ELEMENT (object), spec, value))
    return;
  if (id == PROP_FD)
    self->fd = g_value_get_int (value);
  else
    self->is_quicktime = g_value_get_boolean (value);
}

static void
gst_dlpack_mp4_sink_class_init (GstDLPackMp4SinkClass *klass)
{
  const GParamFlags flags = G_PARAM_WRITABLE | G_PARAM_STATIC_STRINGS;
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstBaseSinkClass *sink_class = GST_BASE_SINK_CLASS (klass);

  object_class->set_property = set_property;
  sink_class->set_caps = set_caps;
  sink_class->render = render;
  sink_class->event = take_event;
  sink_class->stop = stop;
  g_object_class_install_property (
      object_class, PROP_FD,
      g_param_spec_int ("fd", NULL, "An empty file or a pipe", -1, G_MAXINT, -1, flags));
  g_object_class_install_property (
      object_class, PROP_QUICKTIME,
      g_param_spec_boolean ("quicktime", NULL, "Whether it is a .mov file", FALSE, flags));
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_set_static_metadata (element_class, "MP4 sink", "Sink/File",
                                         "Writes each frame to an MP4 file as it comes",
                                         "The gst-dlpack authors");
}

static void
gst_dlpack_mp4_sink_init (GstDLPackMp4Sink *self)
{
  self->fd = -1;
}
