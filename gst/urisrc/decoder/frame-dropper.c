/* `max-fps` and `keyframes-only`: which packets to decode, and which frames to keep.
 *
 * Time is cut into periods of 1 / max-fps, and the first frame of each is kept. That is decided
 * after the decoder, so it does not depend on the codec. Before the decoder, a packet is known to
 * be unwanted once an earlier frame of its period has been seen. It is discarded if nothing can
 * refer to it, and otherwise held back until a wanted packet needs it or a key frame shows that
 * none will.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/frame-dropper.h"

#include "common/events.h"
#include "decode/bitstream.h"
#include "meta/tensors.h"
#include "urisrc/decoder/codec-map.h"

#define KEY_META "GdlKeyFrameMeta"
#define REMEMBERED_PERIODS 32
#define MOST_HELD 600
#define MOST_REORDERING GST_SECOND

typedef struct {
  gint64 index;
  GstClockTime earliest;
} Period;

/* Whatever is not known for certain is FALSE. */
typedef struct {
  gboolean is_key;
  gboolean starts_afresh; /* nothing from here on refers to an earlier frame */
  gboolean is_disposable;
  gboolean changes_headers; /* it holds parameter sets that are new */
  gboolean is_empty;        /* it holds no picture */
} PacketInfo;

struct GdlFrameDropper {
  GdlSource *source;
  gboolean keyframes_only;
  gdouble max_fps; /* or 0 */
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

  GstClockTime origin;  /* where period 0 begins */
  GstClockTime latest;  /* of the packets seen */
  GstClockTime awaited; /* of a wanted frame that is still inside the decoder */
  Period periods[REMEMBERED_PERIODS];
  gint64 kept_period;
};

GdlFrameDropper *
gdl_frame_dropper_new (GdlSource *source)
{
  static gsize registered;

  if (source->options.max_fps <= 0 && !source->options.keyframes_only)
    return NULL;
  if (g_once_init_enter (&registered)) {
    gst_meta_register_custom_simple (KEY_META);
    g_once_init_leave (&registered, TRUE);
  }

  GdlFrameDropper *self = g_new0 (GdlFrameDropper, 1);
  self->source = source;
  self->keyframes_only = source->options.keyframes_only;
  self->max_fps = source->options.max_fps;
  gst_segment_init (&self->segment, GST_FORMAT_TIME);
  gdl_frame_dropper_reset (self);
  return self;
}

static void
discard (GdlFrameDropper *self, GstBuffer *packet)
{
  self->source->discarded++;
  gst_buffer_unref (packet);
}

void
gdl_frame_dropper_discard_held (GdlFrameDropper *self)
{
  while (!g_queue_is_empty (&self->held))
    discard (self, g_queue_pop_head (&self->held));
  gst_clear_buffer (&self->last_key);
  self->holds_headers = FALSE;
}

static void
forget_periods (GdlFrameDropper *self)
{
  for (guint i = 0; i < REMEMBERED_PERIODS; i++)
    self->periods[i].earliest = GST_CLOCK_TIME_NONE;
  self->latest = 0;
  self->awaited = GST_CLOCK_TIME_NONE;
}

void
gdl_frame_dropper_reset (GdlFrameDropper *self)
{
  g_queue_clear_full (&self->ready, (GDestroyNotify)gst_mini_object_unref);
  gdl_frame_dropper_discard_held (self);
  self->origin = GST_CLOCK_TIME_NONE;
  self->kept_period = G_MININT64;
  forget_periods (self);
}

static gboolean
has_value (const GstStructure *format, const gchar *field, const gchar *value)
{
  return !g_strcmp0 (gst_structure_get_string (format, field), value);
}

static void
set_caps (GdlFrameDropper *self, GstCaps *caps)
{
  static const gchar *const closed[] = {
      "video/x-vp8", "video/x-vp9", "video/x-av1",     "video/x-prores", "video/x-dnxhd",
      "video/x-dv",  "video/x-ffv", "video/x-huffyuv", "video/x-raw",    NULL};
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  const gchar *type = gst_structure_get_name (format);

  g_clear_pointer (&self->bitstream, gdl_bitstream_free);
  g_clear_pointer (&self->track, gdl_track_free);
  self->track = gdl_track_from_caps (caps);
  self->bitstream = gdl_bitstream_new (self->track->codec);
  self->has_nal_units = gdl_codec_has_nal_units (self->track->codec->codec_id);
  self->has_closed_groups = g_str_has_prefix (type, "image/") || g_strv_contains (closed, type);
  /* Each field of interlaced H.264 can come in a buffer of its own. */
  self->has_whole_frames = self->has_nal_units
                               ? has_value (format, "alignment", "au") &&
                                     !has_value (format, "coded-picture-structure", "field")
                               : !has_value (format, "alignment", "obu");
}

/* The flag alone is not enough: H.264 also has it where a gradual refresh begins, and VP8 has no
 * parser element to correct what the container says. */
static PacketInfo
examine (GdlFrameDropper *self, GstBuffer *buffer)
{
  const gboolean is_flagged = !GST_BUFFER_FLAG_IS_SET (buffer, GST_BUFFER_FLAG_DELTA_UNIT);
  g_autoptr (AVPacket) packet = NULL;
  g_autoptr (GBytes) headers = NULL;

  if (!self->has_whole_frames || self->track->codec->codec_id == AV_CODEC_ID_NONE ||
      !(packet = gdl_packet_from_buffer (buffer)) ||
      !gdl_bitstream_prepare (self->bitstream, packet))
    return (PacketInfo){is_flagged,
                        is_flagged && self->has_whole_frames && self->has_closed_groups};
  if (self->has_nal_units)
    headers = g_bytes_ref (gdl_bitstream_get_state (self->bitstream));

  const GdlCodedPicture picture = gdl_bitstream_parse (self->bitstream, packet);
  return (PacketInfo){
      .is_key = picture.is_key,
      .starts_afresh = self->has_closed_groups ? picture.is_key : picture.is_idr,
      .is_disposable = picture.is_disposable,
      .changes_headers = headers && headers != gdl_bitstream_get_state (self->bitstream),
      .is_empty = self->has_nal_units && !picture.has_picture,
  };
}

void
gdl_frame_dropper_free (GdlFrameDropper *self)
{
  gdl_frame_dropper_reset (self);
  g_clear_pointer (&self->bitstream, gdl_bitstream_free);
  g_clear_pointer (&self->track, gdl_track_free);
  g_free (self);
}

static void
release_held (GdlFrameDropper *self)
{
  while (!g_queue_is_empty (&self->held))
    g_queue_push_tail_link (&self->ready, g_queue_pop_head_link (&self->held));
  self->holds_headers = FALSE;
}

void
gdl_frame_dropper_release (GdlFrameDropper *self)
{
  if (!self->keyframes_only)
    release_held (self);
}

static gboolean
can_leave_out_packets (GdlFrameDropper *self)
{
  return self->has_whole_frames && !self->has_open_groups;
}

static gboolean
has_fresh_starts (GdlFrameDropper *self)
{
  return self->has_nal_units || self->has_closed_groups;
}

gboolean
gdl_frame_dropper_passes_keys_alone (GdlFrameDropper *self)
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
gdl_frame_dropper_adapt_input (GdlFrameDropper *self, GstEvent *event)
{
  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS) {
    set_caps (self, gdl_event_get_caps (event));
  } else if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT) {
    gst_event_copy_segment (event, &self->segment);
    if (self->keyframes_only && can_leave_out_packets (self))
      return set_key_units (event, TRUE);
  }
  return event;
}

static GstEvent *
set_frame_rate (GdlFrameDropper *self, GstEvent *taken)
{
  g_autoptr (GstEvent) event = taken;
  g_autoptr (GstCaps) caps = gst_caps_copy (gdl_event_get_caps (event));
  AVRational rate = {0, 1};

  gst_structure_get_fraction (gst_caps_get_structure (caps, 0), "framerate", &rate.num, &rate.den);
  rate = gdl_source_options_limit_rate (&self->source->options, rate);
  gst_caps_set_simple (caps, "framerate", GST_TYPE_FRACTION, rate.num, rate.den, NULL);
  return gst_event_new_caps (caps);
}

GstEvent *
gdl_frame_dropper_adapt_output (GdlFrameDropper *self, GstEvent *event)
{
  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS)
    return set_frame_rate (self, event);
  if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT && self->keyframes_only)
    return set_key_units (event, FALSE);
  return event;
}

/* Periods begin with the first frame, which lines them up with the key frames of most cameras. */
static gint64
find_period (GdlFrameDropper *self, GstClockTime time)
{
  if (!GST_CLOCK_TIME_IS_VALID (self->origin))
    self->origin = self->segment.format == GST_FORMAT_TIME ? MAX (time, self->segment.start) : time;
  return gdl_find_period (self->max_fps, GST_CLOCK_DIFF (self->origin, time));
}

/* FALSE only where the packet is certainly not the first of its period. */
static gboolean
may_be_wanted (GdlFrameDropper *self, GstClockTime time)
{
  if (self->max_fps == 0 || !GST_CLOCK_TIME_IS_VALID (time) || self->segment.rate < 0)
    return TRUE;
  if (time + MOST_REORDERING < self->latest)
    forget_periods (self);
  self->latest = MAX (self->latest, time);

  const gint64 index = find_period (self, time);
  Period *period = &self->periods[(guint64)index % REMEMBERED_PERIODS];
  if (period->index == index && period->earliest < time)
    return FALSE;
  *period = (Period){index, time};
  return TRUE;
}

static void
pass (GdlFrameDropper *self, GstBuffer *packet)
{
  gdl_frame_dropper_release (self);
  g_queue_push_tail (&self->ready, packet);
}

/* Where every packet has to be decoded. Decoders copy the mark to the frame. */
static void
pass_with_mark (GdlFrameDropper *self, GstBuffer *packet, const PacketInfo *info)
{
  if (self->keyframes_only && info->is_key) {
    packet = gst_buffer_make_writable (packet);
    gst_buffer_add_custom_meta (packet, KEY_META);
  }
  pass (self, packet);
}

/* Upstream fault: gst-libav loses an H.264 key frame that is no IDR, unless it has decoded the
 * frames before. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-libav/ext/libav/gstavviddec.c
 */
static gboolean
may_need_history (GdlFrameDropper *self)
{
  const gchar *decoder = self->source->decoder;

  return self->last_key && self->held.length < MOST_HELD && g_str_equal (decoder, "avdec_h264");
}

/* Leaves trick mode for good, and goes through the last group again. */
static void
replay_history (GdlFrameDropper *self)
{
  self->has_open_groups = TRUE;
  g_queue_push_tail (&self->ready, gst_event_new_segment (&self->segment));
  g_queue_push_tail (&self->ready, g_steal_pointer (&self->last_key));
  release_held (self);
}

static void
push_for_keys (GdlFrameDropper *self, GstBuffer *packet, const PacketInfo *info)
{
  if (!info->is_key) {
    if (may_need_history (self) && !info->is_disposable)
      g_queue_push_tail (&self->held, packet);
    else
      discard (self, packet);
    return;
  }
  if (!info->starts_afresh && may_need_history (self)) {
    replay_history (self);
    pass_with_mark (self, packet, info);
    return;
  }
  gdl_frame_dropper_discard_held (self);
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
can_hold (GdlFrameDropper *self)
{
  return has_fresh_starts (self) && self->held.length < MOST_HELD &&
         !(self->source->is_live && GST_CLOCK_TIME_IS_VALID (self->awaited));
}

static void
push_for_rate (GdlFrameDropper *self, GstBuffer *packet, const PacketInfo *info)
{
  const GstClockTime time = GST_BUFFER_PTS (packet);

  if (info->starts_afresh && !self->holds_headers)
    gdl_frame_dropper_discard_held (self);
  if (may_be_wanted (self, time)) {
    if (!GST_CLOCK_TIME_IS_VALID (self->awaited) || time > self->awaited)
      self->awaited = time;
    pass (self, packet);
  } else if (info->is_disposable) {
    discard (self, packet);
  } else if (can_hold (self)) {
    self->holds_headers |= info->changes_headers;
    g_queue_push_tail (&self->held, packet);
  } else {
    pass (self, packet);
  }
}

void
gdl_frame_dropper_push (GdlFrameDropper *self, GstBuffer *packet)
{
  const PacketInfo info = examine (self, packet);

  if (!can_leave_out_packets (self))
    pass_with_mark (self, packet, &info);
  else if (info.is_empty)
    pass (self, packet);
  else if (self->keyframes_only)
    push_for_keys (self, packet, &info);
  else
    push_for_rate (self, packet, &info);
}

GstMiniObject *
gdl_frame_dropper_pop (GdlFrameDropper *self)
{
  return g_queue_pop_head (&self->ready);
}

static gboolean
is_wanted (GdlFrameDropper *self, GstBuffer *frame)
{
  const GstClockTime time = GST_BUFFER_PTS (frame);

  if (self->keyframes_only && !can_leave_out_packets (self) &&
      !gst_buffer_get_custom_meta (frame, KEY_META))
    return FALSE;
  if (self->max_fps == 0 || !GST_CLOCK_TIME_IS_VALID (time))
    return TRUE;
  if (time >= self->awaited)
    self->awaited = GST_CLOCK_TIME_NONE;

  const gint64 previous = self->kept_period;
  self->kept_period = find_period (self, time);
  return self->kept_period != previous;
}

GstBuffer *
gdl_frame_dropper_filter (GdlFrameDropper *self, GstBuffer *frame)
{
  if (!is_wanted (self, frame)) {
    self->source->skipped++;
    gst_buffer_unref (frame);
    return NULL;
  }
  frame = gdl_buffer_make_writable (frame);
  gdl_source_options_set_duration (&self->source->options, frame);
  return frame;
}
