/* `max-fps` and `keyframes-only`: which packets to decode, and which frames to keep.
 *
 * Time is cut into slots of 1 / max-fps, and the first frame of each is kept. That is decided after
 * the decoder, so it does not depend on the codec. Before the decoder, a packet is known to be
 * unwanted once an earlier frame of its slot has been seen. It is discarded if nothing can refer to
 * it, and otherwise held back until a wanted packet needs it or a key frame shows that none will.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/thinner.h"

#include "decode/bitstream.h"
#include "meta/tensors.h"
#include "urisrc/to-libav.h"

#include <math.h>

#define KEY_META "GdlKeyFrameMeta"
#define REMEMBERED_SLOTS 32
#define MOST_HELD 600
#define MOST_REORDERING GST_SECOND
/* Slots begin this much early, since containers round timestamps and cameras' clocks jitter. */
#define MOST_TOLERANCE (5 * GST_MSECOND)

typedef struct {
  gint64 index;
  GstClockTime earliest;
} Slot;

/* Whatever is not known for certain is FALSE. */
typedef struct {
  gboolean is_key;
  gboolean starts_afresh; /* nothing from here on refers to an earlier frame */
  gboolean is_disposable;
  gboolean changes_headers; /* it holds parameter sets that are new */
  gboolean is_empty;        /* it holds no picture */
} Kind;

struct GdlThinner {
  GdlSource *source;
  gboolean keyframes_only;
  gdouble period; /* nanoseconds; 0 without max-fps */
  GstSegment segment;

  /* From the caps. */
  GdlTrack *track;
  GdlBitstream *bitstream;
  gboolean has_nal_units;
  gboolean has_whole_frames;  /* so leaving out a buffer cannot spoil part of another frame */
  gboolean has_closed_groups; /* no frame ever refers to one before its key frame */

  GQueue ready, held;
  gboolean holds_headers;
  GstBuffer *last_key; /* which `held` follows, under keyframes-only */
  gboolean has_open_groups;

  GstClockTime origin;  /* where slot 0 begins */
  GstClockTime latest;  /* of the packets seen */
  GstClockTime awaited; /* of a wanted frame that is still inside the decoder */
  Slot slots[REMEMBERED_SLOTS];
  gint64 kept_slot;
};

GdlThinner *
gdl_thinner_new (GdlSource *source)
{
  static gsize registered;

  if (source->options.max_fps <= 0 && !source->options.keyframes_only)
    return NULL;
  if (g_once_init_enter (&registered)) {
    gst_meta_register_custom_simple (KEY_META);
    g_once_init_leave (&registered, TRUE);
  }

  GdlThinner *self = g_new0 (GdlThinner, 1);
  self->source = source;
  self->keyframes_only = source->options.keyframes_only;
  if (source->options.max_fps > 0)
    self->period = MIN (GST_SECOND / source->options.max_fps, (gdouble)G_MAXINT * GST_SECOND);
  gst_segment_init (&self->segment, GST_FORMAT_TIME);
  gdl_thinner_reset (self);
  return self;
}

static void
discard (GdlThinner *self, GstBuffer *packet)
{
  self->source->discarded++;
  gst_buffer_unref (packet);
}

void
gdl_thinner_discard_held (GdlThinner *self)
{
  while (!g_queue_is_empty (&self->held))
    discard (self, g_queue_pop_head (&self->held));
  gst_clear_buffer (&self->last_key);
  self->holds_headers = FALSE;
}

static void
forget_slots (GdlThinner *self)
{
  for (guint i = 0; i < REMEMBERED_SLOTS; i++)
    self->slots[i].earliest = GST_CLOCK_TIME_NONE;
  self->latest = 0;
  self->awaited = GST_CLOCK_TIME_NONE;
}

void
gdl_thinner_reset (GdlThinner *self)
{
  g_queue_clear_full (&self->ready, (GDestroyNotify)gst_mini_object_unref);
  gdl_thinner_discard_held (self);
  self->origin = GST_CLOCK_TIME_NONE;
  self->kept_slot = G_MININT64;
  forget_slots (self);
}

static void
forget_caps (GdlThinner *self)
{
  g_clear_pointer (&self->bitstream, gdl_bitstream_free);
  g_clear_pointer (&self->track, gdl_track_free);
}

static gboolean
has_value (const GstStructure *format, const gchar *field, const gchar *value)
{
  return !g_strcmp0 (gst_structure_get_string (format, field), value);
}

static void
set_caps (GdlThinner *self, GstCaps *caps)
{
  static const gchar *const closed[] = {
      "video/x-vp8", "video/x-vp9", "video/x-av1",     "video/x-prores", "video/x-dnxhd",
      "video/x-dv",  "video/x-ffv", "video/x-huffyuv", "video/x-raw",    NULL};
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  const gchar *type = gst_structure_get_name (format);

  forget_caps (self);
  self->track = gdl_track_from_caps (caps);
  self->bitstream = gdl_bitstream_new (self->track->codec);
  self->has_nal_units = gdl_caps_have_nal_units (caps);
  self->has_closed_groups = g_str_has_prefix (type, "image/") || g_strv_contains (closed, type);
  /* Each field of interlaced H.264 can come in a buffer of its own. */
  self->has_whole_frames = self->has_nal_units
                               ? has_value (format, "alignment", "au") &&
                                     !has_value (format, "coded-picture-structure", "field")
                               : !has_value (format, "alignment", "obu");
}

/* The flag alone is not enough: H.264 also has it where a gradual refresh begins, and VP8 has no
 * parser element to correct what the container says. */
static Kind
examine (GdlThinner *self, GstBuffer *buffer)
{
  const gboolean is_flagged = !GST_BUFFER_FLAG_IS_SET (buffer, GST_BUFFER_FLAG_DELTA_UNIT);
  g_autoptr (AVPacket) packet = NULL;
  g_autoptr (GBytes) headers = NULL;

  if (!self->has_whole_frames || self->track->codec->codec_id == AV_CODEC_ID_NONE ||
      !(packet = gdl_packet_from_buffer (buffer)) ||
      !gdl_bitstream_prepare (self->bitstream, packet))
    return (Kind){is_flagged, is_flagged && self->has_whole_frames && self->has_closed_groups};
  if (self->has_nal_units)
    headers = g_bytes_ref (gdl_bitstream_get_state (self->bitstream));

  const GdlCodedPicture picture = gdl_bitstream_parse (self->bitstream, packet);
  return (Kind){
      .is_key = picture.is_key,
      .starts_afresh = self->has_closed_groups ? picture.is_key : picture.is_idr,
      .is_disposable = picture.is_disposable,
      .changes_headers = headers && headers != gdl_bitstream_get_state (self->bitstream),
      .is_empty = self->has_nal_units && !picture.has_picture,
  };
}

void
gdl_thinner_free (GdlThinner *self)
{
  gdl_thinner_reset (self);
  forget_caps (self);
  g_free (self);
}

static void
release_held (GdlThinner *self)
{
  while (!g_queue_is_empty (&self->held))
    g_queue_push_tail_link (&self->ready, g_queue_pop_head_link (&self->held));
  self->holds_headers = FALSE;
}

void
gdl_thinner_release (GdlThinner *self)
{
  if (!self->keyframes_only)
    release_held (self);
}

static gboolean
can_leave_out_packets (GdlThinner *self)
{
  return self->has_whole_frames && !self->has_open_groups;
}

static gboolean
has_fresh_starts (GdlThinner *self)
{
  return self->has_nal_units || self->has_closed_groups;
}

gboolean
gdl_thinner_passes_keys_alone (GdlThinner *self)
{
  return self->keyframes_only && can_leave_out_packets (self) && has_fresh_starts (self);
}

static GstEvent *
set_key_units (GstEvent *taken, gboolean key_units)
{
  g_autoptr (GstEvent) event = taken;
  GstSegment segment;

  gst_event_copy_segment (event, &segment);
  segment.flags &= ~GST_SEGMENT_FLAG_TRICKMODE_KEY_UNITS;
  segment.flags |= key_units ? GST_SEGMENT_FLAG_TRICKMODE_KEY_UNITS : 0;

  GstEvent *adapted = gst_event_new_segment (&segment);
  gst_event_set_seqnum (adapted, gst_event_get_seqnum (event));
  return adapted;
}

/* In this trick mode a decoder gives each key frame at once, and does not wait to reorder it. */
GstEvent *
gdl_thinner_adapt_input (GdlThinner *self, GstEvent *event)
{
  GstCaps *caps;

  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS) {
    gst_event_parse_caps (event, &caps);
    set_caps (self, caps);
  } else if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT) {
    gst_event_copy_segment (event, &self->segment);
    if (self->keyframes_only && can_leave_out_packets (self))
      return set_key_units (event, TRUE);
  }
  return event;
}

static GstEvent *
set_frame_rate (GdlThinner *self, GstEvent *taken)
{
  g_autoptr (GstEvent) event = taken;
  const gdouble most = self->source->options.max_fps;
  gint frames = 0;
  gint seconds = 1;
  GstCaps *given;

  gst_event_parse_caps (event, &given);
  if (!self->keyframes_only) {
    gst_structure_get_fraction (gst_caps_get_structure (given, 0), "framerate", &frames, &seconds);
    if (frames <= most * seconds)
      return g_steal_pointer (&event);
    gst_util_double_to_fraction (most, &frames, &seconds);
  }

  g_autoptr (GstCaps) caps = gst_caps_copy (given);
  gst_caps_set_simple (caps, "framerate", GST_TYPE_FRACTION, frames, seconds, NULL);
  return gst_event_new_caps (caps);
}

GstEvent *
gdl_thinner_adapt_output (GdlThinner *self, GstEvent *event)
{
  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS)
    return set_frame_rate (self, event);
  if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT && self->keyframes_only)
    return set_key_units (event, FALSE);
  return event;
}

/* Slots begin with the first frame, which lines them up with the key frames of most cameras. */
static gint64
find_slot (GdlThinner *self, GstClockTime time)
{
  const gdouble tolerance = MIN (self->period / 8, MOST_TOLERANCE);

  if (!GST_CLOCK_TIME_IS_VALID (self->origin))
    self->origin = self->segment.format == GST_FORMAT_TIME ? MAX (time, self->segment.start) : time;
  return (gint64)floor (((gdouble)GST_CLOCK_DIFF (self->origin, time) + tolerance) / self->period);
}

/* FALSE only where the packet is certainly not the first of its slot. */
static gboolean
may_be_wanted (GdlThinner *self, GstClockTime time)
{
  if (self->period == 0 || !GST_CLOCK_TIME_IS_VALID (time) || self->segment.rate < 0)
    return TRUE;
  if (time + MOST_REORDERING < self->latest)
    forget_slots (self);
  self->latest = MAX (self->latest, time);

  const gint64 index = find_slot (self, time);
  Slot *slot = &self->slots[(guint64)index % REMEMBERED_SLOTS];
  if (slot->index == index && slot->earliest < time)
    return FALSE;
  *slot = (Slot){index, time};
  return TRUE;
}

static void
pass (GdlThinner *self, GstBuffer *packet)
{
  gdl_thinner_release (self);
  g_queue_push_tail (&self->ready, packet);
}

/* Where every packet has to be decoded. Decoders copy the mark to the frame. */
static void
pass_with_mark (GdlThinner *self, GstBuffer *packet, const Kind *kind)
{
  if (self->keyframes_only && kind->is_key) {
    packet = gst_buffer_make_writable (packet);
    gst_buffer_add_custom_meta (packet, KEY_META);
  }
  pass (self, packet);
}

/* gst-libav loses an H.264 key frame that is no IDR, unless it has decoded the frames before. */
static gboolean
may_need_history (GdlThinner *self)
{
  const gchar *decoder = self->source->decoder;

  return self->last_key && self->held.length < MOST_HELD && g_str_equal (decoder, "avdec_h264");
}

/* Leaves trick mode for good, and goes through the last group again. */
static void
replay_history (GdlThinner *self)
{
  self->has_open_groups = TRUE;
  g_queue_push_tail (&self->ready, gst_event_new_segment (&self->segment));
  g_queue_push_tail (&self->ready, g_steal_pointer (&self->last_key));
  release_held (self);
}

static void
push_for_keys (GdlThinner *self, GstBuffer *packet, const Kind *kind)
{
  if (!kind->is_key) {
    if (may_need_history (self) && !kind->is_disposable)
      g_queue_push_tail (&self->held, packet);
    else
      discard (self, packet);
    return;
  }
  if (!kind->starts_afresh && may_need_history (self)) {
    replay_history (self);
    pass_with_mark (self, packet, kind);
    return;
  }
  gdl_thinner_discard_held (self);
  /* A decoder would guess that it directly follows the previous one. */
  if (!GST_BUFFER_PTS_IS_VALID (packet)) {
    packet = gst_buffer_make_writable (packet);
    GST_BUFFER_PTS (packet) = GST_BUFFER_DTS (packet);
  }
  self->last_key = gst_buffer_ref (packet);
  if (may_be_wanted (self, GST_BUFFER_PTS (packet)))
    pass (self, packet);
  else
    discard (self, packet);
}

/* A live decoder is kept going while it has a wanted frame to reorder, or that would come late. */
static gboolean
can_hold (GdlThinner *self)
{
  return has_fresh_starts (self) && self->held.length < MOST_HELD &&
         !(self->source->is_live && GST_CLOCK_TIME_IS_VALID (self->awaited));
}

static void
push_for_rate (GdlThinner *self, GstBuffer *packet, const Kind *kind)
{
  const GstClockTime time = GST_BUFFER_PTS (packet);

  if (kind->starts_afresh && !self->holds_headers)
    gdl_thinner_discard_held (self);
  if (may_be_wanted (self, time)) {
    if (!GST_CLOCK_TIME_IS_VALID (self->awaited) || time > self->awaited)
      self->awaited = time;
    pass (self, packet);
  } else if (kind->is_disposable) {
    discard (self, packet);
  } else if (can_hold (self)) {
    self->holds_headers |= kind->changes_headers;
    g_queue_push_tail (&self->held, packet);
  } else {
    pass (self, packet);
  }
}

void
gdl_thinner_push (GdlThinner *self, GstBuffer *packet)
{
  const Kind kind = examine (self, packet);

  if (!can_leave_out_packets (self))
    pass_with_mark (self, packet, &kind);
  else if (kind.is_empty)
    pass (self, packet);
  else if (self->keyframes_only)
    push_for_keys (self, packet, &kind);
  else
    push_for_rate (self, packet, &kind);
}

GstMiniObject *
gdl_thinner_pop (GdlThinner *self)
{
  return g_queue_pop_head (&self->ready);
}

static gboolean
is_wanted (GdlThinner *self, GstBuffer *frame)
{
  const GstClockTime time = GST_BUFFER_PTS (frame);

  if (self->keyframes_only && !can_leave_out_packets (self) &&
      !gst_buffer_get_custom_meta (frame, KEY_META))
    return FALSE;
  if (self->period == 0 || !GST_CLOCK_TIME_IS_VALID (time))
    return TRUE;
  if (time >= self->awaited)
    self->awaited = GST_CLOCK_TIME_NONE;

  const gint64 previous = self->kept_slot;
  self->kept_slot = find_slot (self, time);
  return self->kept_slot != previous;
}

GstBuffer *
gdl_thinner_filter (GdlThinner *self, GstBuffer *frame)
{
  if (!is_wanted (self, frame)) {
    self->source->skipped++;
    gst_buffer_unref (frame);
    return NULL;
  }
  frame = gdl_buffer_make_writable (frame);
  if (self->keyframes_only)
    GST_BUFFER_DURATION (frame) = GST_CLOCK_TIME_NONE;
  else if (GST_BUFFER_DURATION_IS_VALID (frame))
    GST_BUFFER_DURATION (frame) = MAX (GST_BUFFER_DURATION (frame), (GstClockTime)self->period);
  return frame;
}
