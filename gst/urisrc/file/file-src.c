/* The part of dlpackurisrc that reads a file: one thread that plans, decodes and pushes.
 * Where more decoders gain, they have threads of their own, and that one only pushes.
 *
 * It is no GstBaseSrc, which asks for one buffer at a time. A hardware decoder gives its frames
 * within its own calls, and cannot keep them without holding surfaces.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/readers.h"

#include "base/surfaces.h"
#include "decode/parallel.h"
#include "urisrc/file/file-output.h"
#include "urisrc/location.h"

#define GDL_TYPE_FILE_SRC (gdl_file_src_get_type ())
G_DECLARE_FINAL_TYPE (GdlFileSrc, gdl_file_src, GDL, FILE_SRC, GstElement)

struct _GdlFileSrc {
  GstElement parent;

  /* Constant once it is built. */
  GdlSource *source;
  GdlInput *input;
  GstPad *pad;

  atomic_bool must_pause, cannot_seek;
  _Atomic GstClockTime position;
  GMutex seek_lock; /* held for each seek */

  /* Under the pad's stream lock. */
  GdlIndex *index;
  GdlDecoding decoding;
  GdlFileOutput output;
  GstSegment segment;
  guint32 seqnum;
  GstSeekFlags seek_flags;
  gboolean has_sought, has_started, needs_segment, has_told_damage;
  GstFlowReturn flow;
  GdlPlan *plan;
  guint n_engines; /* that it may spread over; 0 for none */
  guint64 n_given, n_seen_before;
};

G_DEFINE_FINAL_TYPE (GdlFileSrc, gdl_file_src, GST_TYPE_ELEMENT)

static atomic_uint n_open_files;

/* With the number of the last seek. Takes @event. */
static void
push_event (GdlFileSrc *self, GstEvent *event)
{
  gst_event_set_seqnum (event, self->seqnum);
  gst_pad_push_event (self->pad, event);
}

/* The same for a @message. */
static void
post_message (GdlFileSrc *self, GstMessage *message)
{
  gst_message_set_seqnum (message, self->seqnum);
  gst_element_post_message (GST_ELEMENT (self), message);
}

static void
update_counts (GdlFileSrc *self)
{
  const guint64 n_decoded = self->decoding.n_decoded;
  guint64 n_seen, n_left;

  gdl_plan_get_counts (self->plan, &n_seen, &n_left);
  n_seen += self->n_seen_before;
  self->source->decoder = self->decoding.decoder;
  self->source->decoder_streams = self->decoding.n_sharing;
  self->source->decoded = n_decoded;
  self->source->skipped = n_decoded - self->n_given;
  /* Those that are planned but still in the decoder are not left out. */
  if (n_seen != n_left + self->n_seen_before)
    self->source->discarded = n_seen - MIN (n_decoded, n_seen);
}

static guint
count_surfaces (gpointer user_data, const GdlFrameFormat *format)
{
  GdlFileSrc *self = user_data;

  /* A refusal is reported with the first frame, which must not count as a copy before that. */
  return gdl_file_output_negotiate (&self->output, format) ? self->output.n_surfaces
                                                           : GDL_DECODER_SURFACES;
}

static guint
count_decoders (gpointer user_data)
{
  return ((GdlFileSrc *)user_data)->n_engines / n_open_files;
}

static GstFlowReturn
push_frame (GdlFileSrc *self, GstBuffer *taken, const GdlFrameFormat *format, GError **error)
{
  g_autoptr (GstBuffer) frame = taken;

  if (self->must_pause)
    return GST_FLOW_FLUSHING;
  if (!gdl_file_output_negotiate (&self->output, format))
    return gdl_element_is_being_stopped (GST_ELEMENT (self)) ? GST_FLOW_FLUSHING
                                                             : GST_FLOW_NOT_NEGOTIATED;
  if (self->needs_segment) {
    GST_BUFFER_FLAG_SET (frame, GST_BUFFER_FLAG_DISCONT);
    push_event (self, gst_event_new_segment (&self->segment));
    self->needs_segment = FALSE;
  }
  gdl_source_options_set_duration (&self->source->options, frame);
  self->position = GST_BUFFER_PTS (frame);
  self->segment.position = GST_BUFFER_PTS (frame) +
                           (GST_BUFFER_DURATION_IS_VALID (frame) ? GST_BUFFER_DURATION (frame) : 0);
  self->n_given++;
  update_counts (self);
  gdl_source_set_state (self->source, GDL_SOURCE_STREAMING, NULL);
  return gdl_file_output_push (&self->output, g_steal_pointer (&frame), error);
}

/* The failure comes only at the file's end, which a run that is cut off never sees. */
static void
tell_damage (GdlFileSrc *self)
{
  const GstClockTime time = self->decoding.first_damage;
  GstElement *source = self->source->element;

  if (self->has_told_damage || !GST_CLOCK_TIME_IS_VALID (time))
    return;
  self->has_told_damage = TRUE;
  gst_element_post_message (
      source,
      gst_message_new_element (GST_OBJECT (source), gst_structure_new ("dlpack-damage", "pts-ns",
                                                                       G_TYPE_UINT64, time, NULL)));
}

static gboolean
take_frame (gpointer user_data, const GdlPlannedFrame *planned, GstBuffer *frame,
            const GdlFrameFormat *format, GError **error)
{
  GdlFileSrc *self = user_data;
  GError *refusal = NULL;

  tell_damage (self);
  if (frame)
    self->flow = push_frame (self, frame, format, &refusal);
  if (refusal) {
    self->flow = GST_FLOW_OK;
    g_propagate_error (error, refusal);
    return FALSE;
  }
  return self->flow == GST_FLOW_OK ||
         gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "%s", gdl_flow_explain (self->flow));
}

/* A seek begins with the frame that is on show at its time, which keeps its own time. The
 * segment's start moves back to that frame, but not to one before @earliest. */
static void
snap_to_frame (GdlFileSrc *self, GstClockTime earliest)
{
  const guint next = gdl_index_find_frame (self->index, self->segment.start + 1);
  GdlIndexPacket key;
  GdlIndexFrame frame, later;

  if (next == 0 || !gdl_index_get_frame (self->index, next - 1, &frame) ||
      (!gdl_index_get_frame (self->index, next, &later) &&
       self->segment.start >= frame.time + frame.duration))
    return;
  if (((self->seek_flags & GST_SEEK_FLAG_KEY_UNIT) || self->source->options.keyframes_only) &&
      gdl_index_get_packet (self->index, frame.key, &key) && key.frame != GDL_NO_FRAME)
    gdl_index_get_frame (self->index, key.frame, &frame);
  if (frame.time >= earliest)
    self->segment.start = self->segment.time = self->segment.position = frame.time;
}

static gboolean
make_plan (GdlFileSrc *self, GError **error)
{
  GdlSelection selection = gdl_source_options_select (&self->source->options);

  self->segment.start = self->segment.time = MAX (self->segment.start, selection.start);
  if (!gdl_index_skip_to (self->index, self->segment.start, error))
    return FALSE;
  if (self->has_sought && !self->cannot_seek)
    snap_to_frame (self, selection.start);
  selection.start = self->segment.start;
  selection.end = MIN (selection.end, self->segment.stop);
  self->plan = gdl_plan_new (self->index, &selection);
  return TRUE;
}

static gboolean
open_file (GdlFileSrc *self, GError **error)
{
  const GdlContainer *container;

  self->index = gdl_index_open (self->input, self->source->options.video_track, error);
  if (!self->index)
    return FALSE;
  container = gdl_index_get_container (self->index);
  self->cannot_seek = !container->can_seek;
  self->source->duration = gdl_container_get_duration (container);
  return TRUE;
}

static gboolean
decode (GdlFileSrc *self, GError **error)
{
  static const GdlInOrderSink sink = {{count_surfaces, take_frame}, count_decoders};
  const GstClockTime duration = self->source->duration;
  guint64 n_seen, n_left;
  gboolean is_whole;

  if (!make_plan (self, error))
    return FALSE;
  self->decoding.device = gdl_source_choose_device (self->source, self->pad);
  self->decoding.first_damage = GST_CLOCK_TIME_NONE;
  self->n_engines = 0;
  if (!self->decoding.shares && !self->source->options.surfaces && !self->cannot_seek)
    self->n_engines = gdl_nvdec_count_engines (self->decoding.device,
                                               gdl_index_get_container (self->index)->track);
  is_whole = gdl_decode_in_order (&self->decoding, self->plan, duration, &sink, self, error) &&
             gdl_decoding_check (&self->decoding, self->index, self->plan, error);
  update_counts (self);
  gdl_plan_get_counts (self->plan, &n_seen, &n_left);
  self->n_seen_before += n_seen;
  g_clear_pointer (&self->plan, gdl_plan_free);
  return is_whole;
}

/* An application may stop at an error, so the frames before it get to their sinks first. */
static void
report_failure (GdlFileSrc *self, const GError *cause)
{
  g_autoptr (GError) error =
      gdl_location_explain (self->source->location, self->source->name, cause);
  g_autoptr (GstQuery) drain = gst_query_new_drain ();

  if (self->input->is_unanswered && self->source->options.live == GDL_LIVENESS_AUTO) {
    g_autofree gchar *text = error->message;

    error->message = g_strconcat (text, " If it is a camera, set live=yes to wait for it.", NULL);
  }
  if (self->flow == GST_FLOW_OK && !self->needs_segment)
    gst_pad_peer_query (self->pad, drain);
  if (!self->must_pause)
    gdl_source_fail (self->source, error);
}

static void
finish (GdlFileSrc *self, gboolean is_whole)
{
  const gint64 end =
      (gint64)(GST_CLOCK_TIME_IS_VALID (self->segment.stop) ? self->segment.stop
                                                            : self->segment.position);

  if (!is_whole || !(self->segment.flags & GST_SEGMENT_FLAG_SEGMENT)) {
    gdl_source_set_state (self->source, GDL_SOURCE_ENDED, NULL);
    push_event (self, gst_event_new_eos ());
    return;
  }
  post_message (self, gst_message_new_segment_done (GST_OBJECT (self), GST_FORMAT_TIME, end));
  push_event (self, gst_event_new_segment_done (GST_FORMAT_TIME, end));
}

/* Plays one segment. An element downstream that returns an error has said why itself. */
static void
play (gpointer data)
{
  GdlFileSrc *self = data;
  g_autoptr (GError) error = NULL;

  gst_pad_pause_task (self->pad);
  if (self->must_pause)
    return;
  if (!self->index && !open_file (self, &error) && error->domain == GDL_NOT_A_FILE) {
    gst_element_post_message (
        GST_ELEMENT (self),
        gst_message_new_element (GST_OBJECT (self),
                                 gst_structure_new_empty (GDL_TURNS_OUT_NO_FILE)));
    return;
  }
  if (!self->has_started)
    self->has_started = gdl_pad_push_stream_start (self->pad);
  self->flow = GST_FLOW_OK;
  self->needs_segment = TRUE;
  if (!error)
    decode (self, &error);
  self->cannot_seek |= !self->index;
  if (self->must_pause || self->flow == GST_FLOW_FLUSHING)
    return;
  if (error && self->flow != GST_FLOW_EOS && self->flow != GST_FLOW_ERROR)
    report_failure (self, error);
  if (!self->must_pause)
    finish (self, !error);
}

static gboolean
can_do_seek (GdlFileSrc *self, GstEvent *event)
{
  GstFormat format;
  gdouble rate;

  gst_event_parse_seek (event, &rate, &format, NULL, NULL, NULL, NULL, NULL);
  return format == GST_FORMAT_TIME && rate > 0 && !self->cannot_seek &&
         self->source->state != GDL_SOURCE_FAILED;
}

static void
apply_seek (GdlFileSrc *self, GstEvent *event)
{
  GstSeekType start_type, stop_type;
  gint64 start, stop;
  gdouble rate;

  gst_event_parse_seek (event, &rate, NULL, &self->seek_flags, &start_type, &start, &stop_type,
                        &stop);
  if (start_type == GST_SEEK_TYPE_END || stop_type == GST_SEEK_TYPE_END)
    self->segment.duration = self->source->duration;
  gst_segment_do_seek (&self->segment, rate, GST_FORMAT_TIME, self->seek_flags, start_type, start,
                       stop_type, stop, NULL);
  self->segment.duration = GST_CLOCK_TIME_NONE;
  self->segment.start = self->segment.time = self->segment.position;
  self->segment.offset = 0;
  self->position = self->segment.start;
  self->has_sought = TRUE;
}

static gboolean
seek (GdlFileSrc *self, GstEvent *event)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->seek_lock);
  const guint32 seqnum = gst_event_get_seqnum (event);
  GstSeekFlags flags;
  GstEvent *flush;

  /* Each sink of a pipeline sends the same seek. */
  if (seqnum == self->seqnum)
    return TRUE;
  if (!can_do_seek (self, event) || !gst_pad_is_active (self->pad))
    return FALSE;
  gst_event_parse_seek (event, NULL, NULL, &flags, NULL, NULL, NULL, NULL);
  self->must_pause = TRUE;
  if (flags & GST_SEEK_FLAG_FLUSH) {
    flush = gst_event_new_flush_start ();
    gst_event_set_seqnum (flush, seqnum);
    gst_pad_push_event (self->pad, flush);
  }
  gst_pad_pause_task (self->pad);

  GST_PAD_STREAM_LOCK (self->pad);
  self->seqnum = seqnum;
  apply_seek (self, event);
  if (flags & GST_SEEK_FLAG_FLUSH)
    push_event (self, gst_event_new_flush_stop (TRUE));
  if (flags & GST_SEEK_FLAG_SEGMENT)
    post_message (self, gst_message_new_segment_start (GST_OBJECT (self), GST_FORMAT_TIME,
                                                       (gint64)self->segment.start));
  /* The other way round, a stop between the two would be undone. */
  self->must_pause = FALSE;
  if (gdl_input_is_interrupted (self->input))
    self->must_pause = TRUE;
  else
    gst_pad_start_task (self->pad, play, self, NULL);
  GST_PAD_STREAM_UNLOCK (self->pad);
  return TRUE;
}

static gboolean
on_event (GstPad *pad, GstObject *parent, GstEvent *taken)
{
  g_autoptr (GstEvent) event = taken;

  if (GST_EVENT_TYPE (event) == GST_EVENT_SEEK)
    return seek (GDL_FILE_SRC (parent), event);
  return GST_EVENT_TYPE (event) == GST_EVENT_RECONFIGURE ||
         GST_EVENT_TYPE (event) == GST_EVENT_LATENCY || GST_EVENT_TYPE (event) == GST_EVENT_QOS;
}

static gboolean
on_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlFileSrc *self = GDL_FILE_SRC (parent);
  const gint64 duration = self->source->duration ? (gint64)self->source->duration : -1;
  GstFormat format;

  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_DURATION:
      gst_query_parse_duration (query, &format, NULL);
      gst_query_set_duration (query, format, duration);
      return format == GST_FORMAT_TIME && duration >= 0;
    case GST_QUERY_POSITION:
      gst_query_parse_position (query, &format, NULL);
      gst_query_set_position (query, format, (gint64)self->position);
      return format == GST_FORMAT_TIME;
    case GST_QUERY_SEEKING:
      gst_query_parse_seeking (query, &format, NULL, NULL, NULL);
      gst_query_set_seeking (query, format, format == GST_FORMAT_TIME && !self->cannot_seek, 0,
                             duration);
      return TRUE;
    case GST_QUERY_LATENCY:
      gst_query_set_latency (query, FALSE, 0, GST_CLOCK_TIME_NONE);
      return TRUE;
    default:
      return gst_pad_query_default (pad, parent, query);
  }
}

static void
halt (GdlFileSrc *self)
{
  gdl_input_interrupt (self->input);
  self->must_pause = TRUE;
}

static gboolean
activate (GstPad *pad, GstObject *parent, GstPadMode mode, gboolean active)
{
  if (mode != GST_PAD_MODE_PUSH)
    return FALSE;
  if (active)
    return gst_pad_start_task (pad, play, parent, NULL);
  halt (GDL_FILE_SRC (parent));
  return gst_pad_stop_task (pad);
}

/* It waits for the streaming thread, which may be waiting for the application. */
static void
end_early (GstObject *object, gpointer eos)
{
  GdlFileSrc *self = GDL_FILE_SRC (object);

  GST_PAD_STREAM_LOCK (self->pad);
  if (!self->has_started)
    self->has_started = gdl_pad_push_stream_start (self->pad);
  gdl_source_set_state (self->source, GDL_SOURCE_ENDED, NULL);
  gst_pad_push_event (self->pad, eos);
  GST_PAD_STREAM_UNLOCK (self->pad);
}

static gboolean
gdl_file_src_send_event (GstElement *element, GstEvent *event)
{
  GdlFileSrc *self = GDL_FILE_SRC (element);

  if (GST_EVENT_TYPE (event) != GST_EVENT_EOS)
    return on_event (self->pad, GST_OBJECT (self), event);
  self->cannot_seek = TRUE;
  halt (self);
  gst_object_call_async (GST_OBJECT (self), end_early, event);
  return TRUE;
}

GstElement *
gdl_file_src_new (GdlSource *source, GdlInput *input)
{
  GdlFileSrc *self = g_object_new (GDL_TYPE_FILE_SRC, NULL);

  self->source = gdl_source_ref (source);
  self->input = input;
  n_open_files++;
  self->output = (GdlFileOutput){source, self->pad};
  gdl_decoding_init (&self->decoding, source->device, source->counter, source->name);
  self->decoding.shares = source->options.share_decoder;
  /* A stream that shares is one of many. */
  self->decoding.n_threads = self->decoding.shares ? 1 : gdl_decoding_share_cores (1);
  return GST_ELEMENT (self);
}

static void
gdl_file_src_finalize (GObject *object)
{
  GdlFileSrc *self = GDL_FILE_SRC (object);

  n_open_files--;
  gdl_file_output_clear (&self->output);
  g_clear_pointer (&self->index, gdl_index_free);
  gdl_input_free (self->input);
  gdl_source_unref (self->source);
  g_mutex_clear (&self->seek_lock);
  G_OBJECT_CLASS (gdl_file_src_parent_class)->finalize (object);
}

static void
gdl_file_src_class_init (GdlFileSrcClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_file_src_finalize;
  GST_ELEMENT_CLASS (klass)->send_event = gdl_file_src_send_event;
}

static void
gdl_file_src_init (GdlFileSrc *self)
{
  g_mutex_init (&self->seek_lock);
  gst_segment_init (&self->segment, GST_FORMAT_TIME);
  self->seqnum = gst_util_seqnum_next ();
  self->pad = gst_pad_new ("src", GST_PAD_SRC);
  gst_pad_use_fixed_caps (self->pad);
  gst_pad_set_activatemode_function (self->pad, activate);
  gst_pad_set_event_function (self->pad, on_event);
  gst_pad_set_query_function (self->pad, on_query);
  gst_element_add_pad (GST_ELEMENT (self), self->pad);
  GST_OBJECT_FLAG_SET (self, GST_ELEMENT_FLAG_SOURCE);
}
