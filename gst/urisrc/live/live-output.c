/* What a live source sends downstream: one unbroken stream, however often it reconnects.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/live/live-output.h"

#include "base/negotiation.h"
#include "common/events.h"
#include "meta/tensors.h"

/* How long before its time a frame is pushed. Any longer, and frames would queue for a sink that
 * keeps time in the elements between, which drop the oldest. */
#define HEADROOM (50 * GST_MSECOND)

#define SLACK ((GstClockTimeDiff)(10 * GST_MSECOND))
#define WINDOW (2 * GST_SECOND)
/* For how long a network may hold frames back, and they still get their own times. */
#define LONGEST_DELAY (10 * GST_SECOND)
/* Containers count in milliseconds, and muxers refuse equal timestamps. */
#define LEAST_INTERVAL GST_MSECOND

/* Its first frame counts, or a single late one could be all that it has. */
static void
start_window (GdlTimeline *self, GstClockTime given, GstClockTime arrival)
{
  self->window_start = arrival;
  self->least_delay = GST_CLOCK_DIFF (given, arrival) - self->offset;
}

/* A network only ever delays, so the frames that arrive soonest after their timestamps show the
 * true offset. It is lowered at once when a frame would lie in the future, and raised when a whole
 * window of frames came late. Within the slack it stays put, and the camera's intervals are exact.
 */
static GstClockTime
follow (GdlTimeline *self, GstClockTime given, GstClockTime arrival)
{
  const GstClockTimeDiff delay = GST_CLOCK_DIFF (given, arrival) - self->offset;

  if (!self->is_anchored || given <= self->last_given || delay < -SLACK) {
    self->offset += delay;
    start_window (self, given, arrival);
  } else {
    self->least_delay = MIN (self->least_delay, delay);
    if (arrival >= self->window_start + WINDOW) {
      self->offset += self->least_delay > SLACK ? self->least_delay : 0;
      start_window (self, given, arrival);
    }
  }
  self->is_anchored = TRUE;
  self->last_given = given;
  return MAX ((GstClockTimeDiff)given + self->offset, 0);
}

GstClockTime
gdl_timeline_place (GdlTimeline *self, GstClockTime given, GstClockTime arrival)
{
  const GstClockTime time =
      GST_CLOCK_TIME_IS_VALID (given) ? follow (self, given, arrival) : arrival;

  self->position = MAX (time, self->position + LEAST_INTERVAL);
  return self->position;
}

void
gdl_timeline_break (GdlTimeline *self)
{
  self->is_anchored = FALSE;
}

static void
push_segment (GdlLiveOutput *self)
{
  GstSegment segment;

  gst_segment_init (&segment, GST_FORMAT_TIME);
  self->needs_segment = FALSE;
  gst_pad_push_event (self->pad, gst_event_new_segment (&segment));
}

/* Caps may not follow a segment, so some have to be made up, as stock decoders do before a GAP. */
static void
push_provisional_caps (GdlLiveOutput *self)
{
  g_autoptr (GstCaps) ours = gst_caps_from_string (gdl_device_is_cuda (self->source->device)
                                                       ? GDL_VIDEO_CAPS
                                                       : GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS));
  g_autoptr (GstCaps) caps = gst_pad_peer_query_caps (self->pad, ours);

  if (gst_caps_is_empty (caps))
    gst_caps_replace (&caps, ours);
  caps = gst_caps_make_writable (gst_caps_truncate (caps));

  GstStructure *format = gst_caps_get_structure (caps, 0);
  gst_structure_fixate_field_nearest_int (format, "width", 1280);
  gst_structure_fixate_field_nearest_int (format, "height", 720);
  gst_structure_fixate_field_nearest_fraction (format, "framerate", 0, 1);
  if (gst_structure_has_field (format, "pixel-aspect-ratio"))
    gst_structure_fixate_field_nearest_fraction (format, "pixel-aspect-ratio", 1, 1);
  caps = gst_caps_fixate (caps);
  gst_pad_push_event (self->pad, gst_event_new_caps (caps));
}

void
gdl_live_output_start (GdlLiveOutput *self, GdlSource *source, GstPad *pad)
{
  *self = (GdlLiveOutput){.source = source, .pad = pad, .is_discontinuous = TRUE};
  self->started_at = self->pushed_at = g_get_monotonic_time ();
  gdl_pad_push_stream_start (pad);
  push_provisional_caps (self);
  push_segment (self);
  gst_pad_push_event (pad, gst_event_new_gap (0, 0));
}

static GstClockTime
get_running_time (GdlLiveOutput *self)
{
  GstClockTime now = gst_element_get_current_running_time (self->source->element);

  if (!GST_CLOCK_TIME_IS_VALID (now))
    now = (g_get_monotonic_time () - self->started_at) * GST_USECOND;
  /* A flushing seek in another branch starts the running time again. */
  if (now + GST_SECOND < self->timeline.position) {
    self->timeline = (GdlTimeline){0};
    self->needs_segment = TRUE;
  }
  return now;
}

void
gdl_live_output_push_drops (GdlLiveOutput *self)
{
  const guint64 untold = self->source->drops - self->told_drops;

  self->told_drops += untold;
  if (untold)
    gst_pad_push_event (self->pad, gdl_event_new_dropped (untold));
}

/* It covers the past, so that a sink has nothing to wait for and holds up no funnel. */
void
gdl_live_output_push_gap (GdlLiveOutput *self)
{
  const GstClockTime now = get_running_time (self);
  const GstClockTime start = self->timeline.position;

  if (self->needs_segment)
    push_segment (self);
  gdl_live_output_push_drops (self);
  self->timeline.position =
      MAX (start, now - MIN (now, self->is_discontinuous ? 0 : LONGEST_DELAY));

  GstEvent *gap = gst_event_new_gap (start, self->timeline.position - start);

  /* Any other gap is only a low frame rate. */
  if (self->is_discontinuous)
    gst_event_set_gap_flags (gap, GST_GAP_FLAG_MISSING_DATA);
  self->needs_segment = !gst_pad_push_event (self->pad, gap);
}

void
gdl_live_output_break (GdlLiveOutput *self)
{
  gdl_timeline_break (&self->timeline);
  self->is_discontinuous = TRUE;
}

/* Where the decoder itself is behind, every frame is late, and some still have to pass. */
static gboolean
is_too_late (GdlLiveOutput *self, gint64 now, gint64 arrival)
{
  return now - arrival > gdl_source_get_max_lateness (self->source) &&
         now - self->pushed_at < G_TIME_SPAN_SECOND;
}

GstBuffer *
gdl_live_output_prepare (GdlLiveOutput *self, GstBuffer *frame, gint64 arrival, gint64 *due)
{
  static GstStaticCaps unix_time = GST_STATIC_CAPS ("timestamp/x-unix");
  const GstClockTime running_time = get_running_time (self);
  const GstClockTime wall_time = g_get_real_time () * GST_USECOND;
  const gint64 now = g_get_monotonic_time ();

  if (is_too_late (self, now, arrival)) {
    self->source->drops++;
    gst_buffer_unref (frame);
    return NULL;
  }

  const GstClockTime waited = MIN ((GstClockTime)(now - arrival) * GST_USECOND, running_time);
  const GstClockTime time =
      gdl_timeline_place (&self->timeline, GST_BUFFER_PTS (frame), running_time - waited);
  const GstClockTimeDiff age = GST_CLOCK_DIFF (time, running_time);
  const GstClockTimeDiff hold =
      GST_CLOCK_DIFF (HEADROOM, self->source->options.latency * GST_MSECOND);
  g_autoptr (GstCaps) reference = gst_static_caps_get (&unix_time);

  frame = gdl_buffer_make_writable (frame);
  GST_BUFFER_PTS (frame) = time;
  GST_BUFFER_DTS (frame) = GST_CLOCK_TIME_NONE;
  if (self->is_discontinuous)
    GST_BUFFER_FLAG_SET (frame, GST_BUFFER_FLAG_DISCONT);
  self->is_discontinuous = FALSE;
  gst_buffer_add_reference_timestamp_meta (frame, reference, wall_time - age, GST_CLOCK_TIME_NONE);
  *due = hold > 0 ? now + GST_TIME_AS_USECONDS (hold - age) : now;
  return frame;
}

/* A flush downstream takes the segment with it. */
GstFlowReturn
gdl_live_output_push (GdlLiveOutput *self, GstBuffer *frame)
{
  if (self->needs_segment)
    push_segment (self);
  gdl_live_output_push_drops (self);

  const GstFlowReturn flow = gst_pad_push (self->pad, frame);
  self->needs_segment = flow == GST_FLOW_FLUSHING;
  self->pushed_at = g_get_monotonic_time ();
  return flow;
}
