/* dlpackmuxsink writes H.264 without B-frames, and its source's sound, to a file that survives a
 * kill or a full disk.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/elements.h"
#include "base/fields.h"
#include "base/negotiation.h"
#include "common/report.h"
#include "decode/plan.h"
#include "mux/muxer.h"
#include "urisrc/location.h"

#include <gst/base/gstbasesink.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackmuxsink", "Video file sink")

/* A picture that begins later than this keeps the sound before it. */
#define LATE (GST_SECOND / 2)

G_DECLARE_FINAL_TYPE (GstDLPackMuxSink, gst_dlpack_mux_sink, GST, DLPACK_MUX_SINK, GstBaseSink)

struct _GstDLPackMuxSink {
  GstBaseSink parent;

  /* These do not change once the element has started. */
  gint fd;
  gchar *format, *sound_uri;

  gdouble sound_end; /* guarded by the object lock */

  /* The streaming thread's. */
  GstVideoInfo info;
  GstBuffer *avcc;
  GdlMuxer *muxer;
  GstClockTime origin; /* the running time at which the file begins */
  gboolean has_ended;  /* or failed */
};

static GstStaticPadTemplate sink_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS,
                             GST_STATIC_CAPS ("video/x-h264, stream-format=avc, alignment=au"));

G_DEFINE_FINAL_TYPE (GstDLPackMuxSink, gst_dlpack_mux_sink, GST_TYPE_BASE_SINK)
GST_ELEMENT_REGISTER_DEFINE (dlpackmuxsink, "dlpackmuxsink", GST_RANK_NONE,
                             gst_dlpack_mux_sink_get_type ());

/* Only once: the file describes all its frames alike. */
static gboolean
set_caps (GstBaseSink *base, GstCaps *caps)
{
  GstDLPackMuxSink *self = GST_DLPACK_MUX_SINK (base);

  return !self->avcc && gst_video_info_from_caps (&self->info, caps) &&
         gst_structure_get (gst_caps_get_structure (caps, 0), "codec_data", GST_TYPE_BUFFER,
                            &self->avcc, NULL);
}

static gboolean
can_seek (GstDLPackMuxSink *self)
{
  g_autoptr (GstQuery) query = gst_query_new_seeking (GST_FORMAT_TIME);
  gboolean answer = FALSE;

  if (gst_pad_peer_query (GST_BASE_SINK_PAD (self), query))
    gst_query_parse_seeking (query, NULL, &answer, NULL, NULL);
  return answer;
}

/* The frames are worth more than the sound, so a failure is a warning. */
static GdlAudioReader *
open_sound (GstDLPackMuxSink *self, GstClockTime running_time)
{
  g_autoptr (GError) error = NULL;
  GdlInput *input =
      can_seek (self) ? gdl_location_make_input (self->sound_uri, GDL_HTTP_PATIENCE, &error) : NULL;
  GdlAudioReader *sound =
      input ? gdl_audio_reader_open (input, self->format, self->parent.segment.time + running_time,
                                     &error)
            : NULL;

  if (!input || error) {
    g_autofree gchar *name = gdl_location_get_name (self->sound_uri);
    g_autofree gchar *cause = gdl_location_censor (
        self->sound_uri, error && error->domain != GDL_NOT_A_FILE
                             ? error->message
                             : "it is a stream, and can be read only once. Save it as a file.");
    g_autofree gchar *text = g_strdup_printf ("Any sound of '%s' is left out: %s", name, cause);

    gdl_report_warning (GST_ELEMENT (self), text);
  }
  return sound;
}

static gboolean
open_muxer (GstDLPackMuxSink *self, GstClockTime first, GError **error)
{
  const GstClockTime origin = first > LATE ? 0 : first;
  GdlAudioReader *sound = NULL;

  /* The encoder may have been given a nominal rate, and a camera does not keep to any. */
  if (gdl_upstream_is_live (self->parent.sinkpad))
    self->info.fps_n = 0;
  else if (self->sound_uri)
    sound = open_sound (self, origin);
  self->origin = sound ? origin : first;
  GST_INFO_OBJECT (self, "writing %s at %d/%d frames a second, %s sound", self->format,
                   self->info.fps_n, self->info.fps_d, sound ? "with" : "without");
  self->muxer = gdl_muxer_new (self->fd, self->format, &self->info, self->avcc, sound, error);
  return self->muxer != NULL;
}

static GstFlowReturn
render (GstBaseSink *base, GstBuffer *buffer)
{
  GstDLPackMuxSink *self = GST_DLPACK_MUX_SINK (base);
  GstClockTime time =
      gst_segment_to_running_time (&base->segment, GST_FORMAT_TIME, GST_BUFFER_PTS (buffer));
  g_autoptr (GError) error = NULL;

  if (!self->avcc)
    return GST_FLOW_NOT_NEGOTIATED;
  if (!GST_CLOCK_TIME_IS_VALID (time))
    time = 0;
  if (!self->has_ended && (self->muxer || open_muxer (self, time, &error)))
    gdl_muxer_add (self->muxer, buffer, GST_CLOCK_DIFF (self->origin, time), &error);
  if (error) {
    self->has_ended = TRUE;
    gdl_report_error (GST_ELEMENT (self), error);
  }
  return self->has_ended ? GST_FLOW_ERROR : GST_FLOW_OK;
}

static gboolean
take_event (GstBaseSink *base, GstEvent *event)
{
  GstDLPackMuxSink *self = GST_DLPACK_MUX_SINK (base);
  g_autoptr (GError) error = NULL;

  if (GST_EVENT_TYPE (event) == GST_EVENT_EOS && self->muxer && !self->has_ended) {
    GST_OBJECT_LOCK (self);
    const gdouble seconds = self->sound_end;
    GST_OBJECT_UNLOCK (self);
    const gint64 end = (gint64)((seconds < 0 ? GDL_MAX_SECONDS : seconds) * GST_SECOND);

    if (!gdl_muxer_finish (self->muxer, end - (gint64)(base->segment.time + self->origin), &error))
      gdl_report_error (GST_ELEMENT (self), error);
    g_clear_pointer (&self->muxer, gdl_muxer_free);
    self->has_ended = TRUE;
  }
  return GST_BASE_SINK_CLASS (gst_dlpack_mux_sink_parent_class)->event (base, event);
}

static gboolean
stop (GstBaseSink *base)
{
  GstDLPackMuxSink *self = GST_DLPACK_MUX_SINK (base);

  g_clear_pointer (&self->muxer, gdl_muxer_free);
  gst_clear_buffer (&self->avcc);
  self->has_ended = FALSE;
  return TRUE;
}

static void
finalize (GObject *object)
{
  gdl_object_free_fields (object);
  G_OBJECT_CLASS (gst_dlpack_mux_sink_parent_class)->finalize (object);
}

static void
gst_dlpack_mux_sink_class_init (GstDLPackMuxSinkClass *klass)
{
  const GParamFlags flags = G_PARAM_WRITABLE | G_PARAM_STATIC_STRINGS;
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstBaseSinkClass *sink_class = GST_BASE_SINK_CLASS (klass);

  object_class->set_property = gdl_field_set;
  object_class->finalize = finalize;
  sink_class->set_caps = set_caps;
  sink_class->render = render;
  sink_class->event = take_event;
  sink_class->stop = stop;
  gdl_class_add_field (
      klass, offsetof (GstDLPackMuxSink, fd),
      g_param_spec_int ("fd", NULL, "An empty file or a pipe", -1, G_MAXINT, -1, flags));
  gdl_class_add_field (klass, offsetof (GstDLPackMuxSink, format),
                       g_param_spec_string ("format", NULL, "mp4, mov or matroska", "mp4", flags));
  gdl_class_add_field (klass, offsetof (GstDLPackMuxSink, sound_uri),
                       g_param_spec_string ("sound-uri", NULL,
                                            "The frames' source, to keep its sound", NULL, flags));
  gdl_class_add_field (
      klass, offsetof (GstDLPackMuxSink, sound_end),
      g_param_spec_double ("sound-end", NULL,
                           "The second up to which sound may follow the last frame; -1 is all", -1,
                           GDL_MAX_SECONDS, -1, flags | GST_PARAM_MUTABLE_PLAYING));
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_set_static_metadata (element_class, "Video file sink", "Sink/File",
                                         "Writes each frame to an MP4 or Matroska file as it comes",
                                         "The gst-dlpack authors");
}

static void
gst_dlpack_mux_sink_init (GstDLPackMuxSink *self)
{
}
