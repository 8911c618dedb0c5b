/* Seeking in the file that dlpackurisrc reads.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/file-private.h"

/* A seek begins with the frame that is on show at its time, which keeps its own time. */
void
gdl_file_src_snap_to_frame (GdlFileSrc *self, GstClockTime earliest)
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
is_possible (GdlFileSrc *self, GstEvent *seek)
{
  GstFormat format;
  gdouble rate;

  gst_event_parse_seek (seek, &rate, &format, NULL, NULL, NULL, NULL, NULL);
  return format == GST_FORMAT_TIME && rate > 0 && !self->cannot_seek &&
         self->source->state != GDL_SOURCE_FAILED;
}

static void
apply_seek (GdlFileSrc *self, GstEvent *seek)
{
  GstSeekType start_type, stop_type;
  gint64 start, stop;
  gdouble rate;

  gst_event_parse_seek (seek, &rate, NULL, &self->seek_flags, &start_type, &start, &stop_type,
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

gboolean
gdl_file_src_seek (GdlFileSrc *self, GstEvent *event)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->seek_lock);
  const guint32 seqnum = gst_event_get_seqnum (event);
  GstSeekFlags flags;
  GstEvent *flush;

  /* Each sink of a pipeline sends the same seek. */
  if (seqnum == self->seqnum)
    return TRUE;
  if (!is_possible (self, event) || !gst_pad_is_active (self->pad))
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
    gdl_file_src_push_event (self, gst_event_new_flush_stop (TRUE));
  if (flags & GST_SEEK_FLAG_SEGMENT) {
    GstMessage *message = gst_message_new_segment_start (GST_OBJECT (self), GST_FORMAT_TIME,
                                                         (gint64)self->segment.start);

    gst_message_set_seqnum (message, seqnum);
    gst_element_post_message (GST_ELEMENT (self), message);
  }
  /* The other way round, a stop between the two would be undone. */
  self->must_pause = FALSE;
  if (gdl_input_is_interrupted (self->input))
    self->must_pause = TRUE;
  else
    gst_pad_start_task (self->pad, gdl_file_src_play, self, NULL);
  GST_PAD_STREAM_UNLOCK (self->pad);
  return TRUE;
}
