/* A stream that is no file and is read to its end, such as finished DASH: demuxer ! decoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/reader.h"

#include "source/demuxer.h"
#include "source/location.h"
#include "source/video-decoder.h"

/* As FFmpeg assumes, and as GStreamer's parsers do for H.264 and HEVC. */
#define ASSUMED_INTERVAL (GST_SECOND / 25)

struct _GdlReader {
  GstBin parent;

  /* Constant once it is built. */
  GdlSource *source;
  GstPad *packets; /* the decoder's sink */

  atomic_bool may_end; /* a frame or a seek has passed, so EOS is no surprise */

  /* The streaming thread's. */
  gboolean is_jpeg;
  GstClockTime next_time; /* for a picture that has none */
};

G_DEFINE_FINAL_TYPE (GdlReader, gdl_reader, GST_TYPE_BIN)

static void
review_end (GdlReader *self)
{
  if (self->source->state == GDL_SOURCE_FAILED)
    return;
  if (self->may_end) {
    gdl_source_set_state (self->source, GDL_SOURCE_ENDED, NULL);
    return;
  }

  g_autoptr (GError) error = gdl_source_make_error (
      self->source,
      "no %sframe of it could be decoded. It may be damaged or cut short: copy or record it again.",
      self->source->options.keyframes_only ? "key " : "");
  gdl_source_fail (self->source, error);
}

static void
note_duration (GdlReader *self)
{
  gint64 duration;

  if (gst_pad_peer_query_duration (self->packets, GST_FORMAT_TIME, &duration) && duration > 0)
    self->source->duration = duration;
}

static GstPadProbeReturn
watch_output (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlReader *self = user_data;

  if (!GST_IS_EVENT (info->data) || GST_EVENT_TYPE (info->data) == GST_EVENT_SEEK) {
    if (!atomic_exchange (&self->may_end, TRUE))
      note_duration (self);
    gdl_source_set_state (self->source, GDL_SOURCE_STREAMING, NULL);
  } else if (GST_EVENT_TYPE (info->data) == GST_EVENT_EOS) {
    review_end (self);
  }
  return GST_PAD_PROBE_OK;
}

static void
send_eos (GstObject *pad, gpointer unused)
{
  gst_pad_send_event (GST_PAD (pad), gst_event_new_eos ());
}

/* A pipeline stops from its sinks upward, so @element's own target may not show that yet. */
static gboolean
is_being_stopped (GstElement *element)
{
  g_autoptr (GstObject) parent = gst_object_get_parent (GST_OBJECT (element));
  GstState current, target;

  GST_OBJECT_LOCK (element);
  current = GST_STATE (element);
  target = GST_STATE_TARGET (element);
  GST_OBJECT_UNLOCK (element);
  return (current >= GST_STATE_PAUSED && target <= GST_STATE_READY) ||
         (parent && is_being_stopped (GST_ELEMENT (parent)));
}

/* Not every failure is followed by an EOS. Ours is sent from another thread: this one may be inside
 * the decoder, or changing the state. */
static void
handle_error (GdlReader *self, GstMessage *message)
{
  g_autoptr (GError) error = NULL;

  gst_message_parse_error (message, &error, NULL);
  gdl_source_fail (self->source, error);
  if (self->source->options.on_error == GDL_ON_ERROR_SKIP)
    gst_object_call_async (GST_OBJECT (self->packets), send_eos, NULL);
}

/* A stock element does not say which of many sources it means. */
static void
handle_warning (GdlReader *self, GstMessage *message)
{
  g_autoptr (GError) warning = NULL;

  gst_message_parse_warning (message, &warning, NULL);
  g_autofree gchar *remark = gdl_location_censor (self->source->location, warning->message);
  g_autofree gchar *text = g_strdup_printf ("While reading '%s': %s", self->source->name, remark);
  gdl_ledger_warn_once (self->source->ledger, text);
}

static void
gdl_reader_handle_message (GstBin *bin, GstMessage *message)
{
  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    /* A stock decoder that is stopped while it negotiates takes that for a failure. */
    if (!is_being_stopped (GST_ELEMENT (bin)))
      handle_error (GDL_READER (bin), message);
    gst_message_unref (message);
  } else if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING) {
    handle_warning (GDL_READER (bin), message);
    gst_message_unref (message);
  } else {
    GST_BIN_CLASS (gdl_reader_parent_class)->handle_message (bin, message);
  }
}

/* Motion JPEG with no container has no times, without which `max-fps` and muxers cannot work. */
static GstPadProbeReturn
time_pictures (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlReader *self = user_data;
  GstCaps *caps;

  if (GST_IS_EVENT (info->data) && GST_EVENT_TYPE (info->data) == GST_EVENT_CAPS) {
    gst_event_parse_caps (info->data, &caps);
    self->is_jpeg = gst_structure_has_name (gst_caps_get_structure (caps, 0), "image/jpeg");
  }
  if (!self->is_jpeg || !GST_IS_BUFFER (info->data))
    return GST_PAD_PROBE_OK;
  if (!GST_CLOCK_TIME_IS_VALID (GST_BUFFER_DTS_OR_PTS (info->data))) {
    info->data = gst_buffer_make_writable (info->data);
    GST_BUFFER_PTS (info->data) = self->next_time;
    GST_BUFFER_DURATION (info->data) = ASSUMED_INTERVAL;
  }
  self->next_time = GST_BUFFER_DTS_OR_PTS (info->data) + ASSUMED_INTERVAL;
  return GST_PAD_PROBE_OK;
}

GstElement *
gdl_reader_new (GdlSource *source, GError **error)
{
  GstElement *demuxer = gdl_demuxer_new (source, error);

  if (!demuxer)
    return NULL;

  GdlReader *self = g_object_new (GDL_TYPE_READER, NULL);
  GstElement *decoder = gdl_video_decoder_new (source);
  g_autoptr (GstPad) frames = gst_element_get_static_pad (decoder, "src");
  self->source = gdl_source_ref (source);
  self->packets = gst_element_get_static_pad (decoder, "sink");
  gst_pad_add_probe (self->packets, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, time_pictures, self, NULL);
  gst_bin_add_many (GST_BIN (self), demuxer, decoder, NULL);
  gst_element_link_pads_full (demuxer, "src", decoder, "sink", GST_PAD_LINK_CHECK_NOTHING);

  GstPad *src = gst_ghost_pad_new ("src", frames);
  gst_pad_add_probe (src, GST_PAD_PROBE_TYPE_DATA_BOTH, watch_output, self, NULL);
  gst_element_add_pad (GST_ELEMENT (self), src);
  return GST_ELEMENT (self);
}

static void
gdl_reader_finalize (GObject *object)
{
  GdlReader *self = GDL_READER (object);

  gst_object_unref (self->packets);
  gdl_source_unref (self->source);
  G_OBJECT_CLASS (gdl_reader_parent_class)->finalize (object);
}

static void
gdl_reader_class_init (GdlReaderClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_reader_finalize;
  GST_BIN_CLASS (klass)->handle_message = gdl_reader_handle_message;
}

static void
gdl_reader_init (GdlReader *self)
{
}
