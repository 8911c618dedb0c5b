/* Building the index: numbering the frames that a decoder will give, from the packets alone.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/index-private.h"

#include "decode/avcodec.h"
#include "decode/packet-loss.h"

#define MOST_DAMAGE_NOTED 1024

/* The flag is on the packet before the gap, and a parser can hold that back by one or two. */
#define PACKETS_IN_DOUBT 3

/* Where a container does not tell the order shown, a decoder holds a frame back by at most this. */
#define UNKNOWN_DELAY 4

/* A stream that begins with no key frame is decoded this far for a first frame. */
#define MOST_PROBED_BYTES (256 << 20)

#define LEAST_TIME_SKIPPED (60 * GST_SECOND)

static void
clear_packet (gpointer packet)
{
  g_clear_pointer (&((GdlIndexPacket *)packet)->state, g_bytes_unref);
}

static void
clear_damage (gpointer damage)
{
  g_free (((GdlDamage *)damage)->text);
}

static void
forget (GdlIndex *self)
{
  gdl_index_release_packets (self, G_MAXUINT);
  g_array_set_size (self->packets, 0);
  g_array_set_size (self->frames, 0);
  g_array_set_size (self->damage, 0);
  g_byte_array_set_size (self->placeholders, 0);
  g_clear_pointer (&self->references, g_free);
  g_hash_table_remove_all (self->bitstreams);
  g_clear_pointer (&self->reorder, gdl_reorder_free);
  self->track = NULL;
  self->cursor = 0;
  self->doubtful = GDL_NO_FRAME;
  self->is_complete = FALSE;
}

GdlIndex *
gdl_index_open (GdlInput *input, gint video_track, GError **error)
{
  GdlContainer *container = gdl_container_open (input, video_track, error);
  GdlIndex *self;

  if (!container)
    return NULL;
  self = g_new0 (GdlIndex, 1);
  self->container = container;
  self->packets = g_array_new (FALSE, FALSE, sizeof (GdlIndexPacket));
  self->frames = g_array_new (FALSE, FALSE, sizeof (GdlIndexFrame));
  self->damage = g_array_new (FALSE, FALSE, sizeof (GdlDamage));
  self->placeholders = g_byte_array_new ();
  self->bitstreams = g_hash_table_new_full (NULL, NULL, NULL, (GDestroyNotify)gdl_bitstream_free);
  self->kept = gst_vec_deque_new (64);
  g_array_set_clear_func (self->packets, clear_packet);
  g_array_set_clear_func (self->damage, clear_damage);
  forget (self);
  return self;
}

void
gdl_index_free (GdlIndex *self)
{
  forget (self);
  g_array_unref (self->packets);
  g_array_unref (self->frames);
  g_array_unref (self->damage);
  g_byte_array_unref (self->placeholders);
  g_hash_table_unref (self->bitstreams);
  gst_vec_deque_free (self->kept);
  g_clear_error (&self->failure);
  gdl_container_free (self->container);
  g_free (self);
}

const GdlContainer *
gdl_index_get_container (const GdlIndex *self)
{
  return self->container;
}

/* @text may be NULL. */
static void
note_damage (GdlIndex *self, guint packet, const gchar *text)
{
  if (text && self->damage->len < MOST_DAMAGE_NOTED)
    g_array_append_vals (self->damage, &(GdlDamage){packet, g_strdup (text)}, 1);
}

/* A broadcast's packets are counted, and the count also breaks where recordings were joined. There
 * a key frame follows, and nothing is lost. */
static void
review_continuity (GdlIndex *self, const AVPacket *packet, const GdlCodedPicture *coded)
{
  const guint number = self->packets->len;

  if ((packet->flags & AV_PKT_FLAG_CORRUPT) && self->doubtful == GDL_NO_FRAME)
    self->doubtful = number;
  if (self->doubtful == GDL_NO_FRAME)
    return;
  if (!self->container->has_jumps || number > self->doubtful + PACKETS_IN_DOUBT)
    note_damage (self, self->doubtful, GDL_PART_MISSING);
  else if (!coded->is_key || number == self->doubtful)
    return;
  self->doubtful = GDL_NO_FRAME;
}

static void settle (GdlIndex *self);

static void
begin_track (GdlIndex *self, const GdlTrack *track)
{
  GstClockTime end = GST_CLOCK_TIME_NONE;

  if (self->reorder) {
    gdl_reorder_drain (self->reorder);
    settle (self);
    gdl_reorder_free (self->reorder);
    g_free (self->references);
  }
  if (self->frames->len > 0) {
    const GdlIndexFrame *last = &g_array_index (self->frames, GdlIndexFrame, self->frames->len - 1);

    end = last->time + last->duration;
  }
  self->track = track;
  self->bitstream = gdl_index_get_bitstream (self, track);
  self->reorder = gdl_reorder_new (self->container, track, end);
  self->references = gdl_references_new ();
  self->first_packet = self->packets->len;
  self->key = self->first_shown = GDL_NO_FRAME;
  self->has_probed = self->has_skipped;
  self->has_frames = FALSE;
}

/* Takes @packet. */
static void
add_packet (GdlIndex *self, AVPacket *packet)
{
  static const GdlCodedPicture whole_picture = {
      .has_picture = TRUE, .is_key = TRUE, .is_idr = TRUE, .has_order = TRUE};
  const guint number = self->packets->len;
  const gint size = packet->size;
  const gboolean is_intact = gdl_bitstream_prepare (self->bitstream, packet);
  const gboolean is_parsed = is_intact && !self->track->is_picture;
  const GdlCodedPicture coded = is_parsed ? gdl_bitstream_parse (self->bitstream, packet)
                                : self->track->is_picture ? whole_picture
                                                          : (GdlCodedPicture){0};
  GBytes *state = gdl_bitstream_get_state (self->bitstream);
  const guint placeholder = self->placeholders->len;
  const GdlDependence dependence = gdl_references_add (
      self->references, is_parsed ? gdl_bitstream_get_slices (self->bitstream) : NULL, coded.order,
      self->placeholders);
  const GdlIndexPacket entry = {
      .track = self->track,
      .state = state && (coded.is_key || number == self->first_packet) ? g_bytes_ref (state) : NULL,
      .position = packet->pos,
      .timestamp =
          packet->pts != AV_NOPTS_VALUE && self->container->is_indexed ? packet->pts : packet->dts,
      .size = size,
      .frame = GDL_NO_FRAME,
      .refers_to = dependence.refers_to,
      .kept = dependence.kept,
      .placeholder = placeholder,
      .placeholder_size = self->placeholders->len - placeholder,
      .is_optional = dependence.is_optional && !coded.is_key,
      .is_key = coded.is_key && coded.has_picture,
      .is_disposable = coded.is_disposable || !is_intact,
      .is_settled = !coded.has_picture,
  };

  if (!is_intact || (!coded.has_picture && !coded.is_second_field &&
                     gdl_packet_has_lost_slices (packet, self->track->codec->codec_id)))
    note_damage (self, number,
                 "a frame of it is unreadable. It is damaged or cut short: " GDL_COPY_AGAIN ".");
  review_continuity (self, packet, &coded);
  g_array_append_val (self->packets, entry);
  if (coded.has_picture || coded.is_second_field)
    gdl_reorder_push (self->reorder, &coded, packet, number);
  gdl_index_keep_packet (self, packet);
}

/* NULL at the end. */
static AVPacket *
read_new_packet (GdlIndex *self)
{
  g_autofree gchar *damage = NULL;
  AVPacket *packet = NULL;

  if (!self->is_complete) {
    if (gdl_index_move_cursor (self, self->packets->len))
      packet = gdl_container_read (self->container);
    damage = self->failure ? g_strdup (self->failure->message)
                           : gdl_container_take_damage (self->container);
  }
  note_damage (self, self->packets->len, damage);
  self->is_complete = !packet;
  if (!packet && self->reorder)
    gdl_reorder_drain (self->reorder);
  return packet;
}

/* A packet of the same track, for the probe. One of another is read again afterwards. */
static gboolean
add_packet_of_track (GdlIndex *self)
{
  g_autoptr (AVPacket) packet = read_new_packet (self);

  if (packet && self->container->track == self->track) {
    add_packet (self, g_steal_pointer (&packet));
    return TRUE;
  }
  if (packet) {
    gdl_index_release_packets (self, G_MAXUINT);
    self->cursor = G_MAXUINT;
  }
  return FALSE;
}

/* Which of the frames before a first key frame can be shown is each decoder's own secret: it
 * depends on open groups, recovery points and heuristics. So libavcodec is asked. */
static guint
probe_first_frame (GdlIndex *self)
{
  g_autoptr (GdlAvDecoder) decoder = gdl_av_decoder_new (self->track, 1, FALSE, NULL);
  gsize n_bytes = 0;

  for (guint number = self->first_packet; decoder; number++) {
    const gboolean has_more =
        n_bytes < MOST_PROBED_BYTES && (number < self->packets->len || add_packet_of_track (self));
    g_autoptr (AVPacket) packet = has_more ? gdl_index_load_packet (self, number, NULL) : NULL;
    g_autoptr (AVFrame) frame = NULL;

    if (packet) {
      packet->pts = number;
      n_bytes += packet->size;
      gdl_bitstream_restore_state (self->track->codec->codec_id,
                                   gdl_index_packet_at (self, number)->state, packet);
    }
    gdl_av_decoder_send (decoder, packet, NULL);
    frame = gdl_av_decoder_receive (decoder, NULL);
    if (frame && frame->pts >= self->first_packet && frame->pts < self->packets->len)
      return (guint)frame->pts;
    if (!packet)
      break;
  }
  return GDL_NO_FRAME;
}

static gboolean
has_unknown_order (const GdlIndex *self, const GdlCodedPicture *coded)
{
  return gdl_codec_reorders (self->track->codec) && !coded->has_order &&
         (gdl_codec_tells_order (self->track->codec) || !self->container->is_indexed);
}

static void
add_frame (GdlIndex *self, const GdlReorderEntry *picture, GstClockTime time)
{
  const gboolean lacks_key = self->key == GDL_NO_FRAME || self->key > picture->packet;
  const gboolean is_unordered = has_unknown_order (self, &picture->coded);
  const GdlIndexFrame frame = {
      .time = time,
      .duration = picture->duration,
      .packet = picture->packet,
      .last_packet = picture->last_packet + (is_unordered ? UNKNOWN_DELAY : 0),
      .key = lacks_key || is_unordered ? self->first_packet : self->key,
      .width = (guint16)picture->coded.width,
      .height = (guint16)picture->coded.height,
      .is_key = picture->coded.is_key,
      .lacks_key = lacks_key && !gdl_index_packet_at (self, self->first_packet)->is_key,
      .is_unordered = is_unordered,
  };

  gdl_index_packet_at (self, picture->packet)->frame = self->frames->len;
  g_array_append_val (self->frames, frame);
  self->has_frames = TRUE;
}

/* Numbers the pictures whose place is certain. */
static void
settle (GdlIndex *self)
{
  for (const GdlReorderEntry *next; (next = gdl_reorder_peek (self->reorder));) {
    const GdlReorderEntry picture = *next;

    if (self->key == GDL_NO_FRAME && !picture.coded.is_key && !picture.is_trimmed &&
        !self->has_probed) {
      self->has_probed = TRUE;
      self->first_shown = probe_first_frame (self);
      continue;
    }

    const GstClockTime time = gdl_reorder_pop (self->reorder);
    if (picture.coded.is_key)
      self->key = picture.packet;
    if (!picture.is_trimmed &&
        (self->key != GDL_NO_FRAME || self->has_frames || picture.packet == self->first_shown))
      add_frame (self, &picture, time);
    gdl_index_packet_at (self, picture.packet)->is_settled = TRUE;
  }
}

/* FALSE once there is nothing more to learn. */
static gboolean
grow (GdlIndex *self)
{
  AVPacket *packet;

  if (self->is_complete)
    return FALSE;
  packet = read_new_packet (self);
  if (packet && self->container->track != self->track)
    begin_track (self, self->container->track);
  if (packet)
    add_packet (self, packet);
  if (self->reorder)
    settle (self);
  return TRUE;
}

gboolean
gdl_index_get_frame (GdlIndex *self, guint number, GdlIndexFrame *frame)
{
  while (number >= self->frames->len)
    if (!grow (self))
      return FALSE;
  *frame = g_array_index (self->frames, GdlIndexFrame, number);
  return TRUE;
}

gboolean
gdl_index_get_packet (GdlIndex *self, guint number, GdlIndexPacket *packet)
{
  while (number >= self->packets->len || !gdl_index_packet_at (self, number)->is_settled)
    if (!grow (self))
      return FALSE;
  *packet = *gdl_index_packet_at (self, number);
  return TRUE;
}

guint
gdl_index_count_frames (GdlIndex *self)
{
  while (grow (self))
    continue;
  return self->frames->len;
}

static GstClockTime
get_time (const GdlIndex *self, guint number)
{
  return g_array_index (self->frames, GdlIndexFrame, number).time;
}

guint
gdl_index_find_frame (GdlIndex *self, GstClockTime time)
{
  guint low = 0, high;

  while ((self->frames->len == 0 || get_time (self, self->frames->len - 1) < time) && grow (self))
    continue;
  for (high = self->frames->len; low < high;) {
    const guint middle = low + (high - low) / 2;

    if (get_time (self, middle) < time)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static gboolean
begin_before (GdlIndex *self, const GdlTrack *track, GstClockTime aim, GstClockTime time)
{
  const gint64 start = gdl_container_get_start (self->container, track);
  GdlIndexFrame first;

  forget (self);
  self->has_skipped = TRUE;
  if (!gdl_container_seek (self->container, track, -1,
                           av_rescale_q ((gint64)aim, GDL_NANOSECONDS, track->time_base) +
                               (start == AV_NOPTS_VALUE ? 0 : start)))
    return FALSE;
  g_free (gdl_container_take_damage (self->container));
  return gdl_index_get_frame (self, 0, &first) && first.time <= time;
}

gboolean
gdl_index_skip_to (GdlIndex *self, GstClockTime time, GError **error)
{
  const GstClockTime known = self->frames->len ? get_time (self, self->frames->len - 1) : 0;
  const gboolean is_behind = self->has_skipped && (!self->frames->len || time < get_time (self, 0));
  const gboolean is_far = !self->is_complete && time > known + LEAST_TIME_SKIPPED;
  const GdlTrack *track = self->container->track;

  if (self->failure || !(is_behind || is_far) || !self->container->is_indexed ||
      !self->container->can_seek)
    return TRUE;
  /* A demuxer may land on a key frame that is stored before the time and shown after it. */
  if (time > LEAST_TIME_SKIPPED && (begin_before (self, track, time, time) ||
                                    begin_before (self, track, time - 2 * GST_SECOND, time)))
    return TRUE;
  forget (self);
  self->has_skipped = FALSE;
  return (!self->failure && gdl_container_rewind (self->container, &self->failure)) ||
         gdl_fail_with_copy (self->failure, error);
}

/* Of the last frame that is stored before @packet. */
static GstClockTime
find_time_before (const GdlIndex *self, guint packet)
{
  GstClockTime latest = 0;

  for (guint i = 0; i < self->frames->len; i++)
    if (g_array_index (self->frames, GdlIndexFrame, i).packet < packet)
      latest = get_time (self, i);
  return latest;
}

gchar *
gdl_index_describe_damage (GdlIndex *self, guint first, guint last)
{
  const GdlDamage *found = NULL;
  GdlIndexFrame first_frame;

  first = MIN (first, self->packets->len);
  /* What comes before the first key frame is the remains of a cut. */
  if (gdl_index_get_frame (self, 0, &first_frame) && (first_frame.key > 0 || first_frame.lacks_key))
    first = MAX (first, first_frame.packet + 1);
  for (guint i = 0; i < self->damage->len; i++) {
    const GdlDamage *damage = &g_array_index (self->damage, GdlDamage, i);

    if (damage->packet >= first && damage->packet <= last &&
        (!found || damage->packet < found->packet))
      found = damage;
  }
  if (!found)
    return NULL;
  return g_strdup_printf ("after %.2f s, %s",
                          (gdouble)find_time_before (self, found->packet) / GST_SECOND,
                          found->text);
}

void
gdl_index_explain_emptiness (GdlIndex *self, GError **error)
{
  const GdlTrack *track = self->container->track;
  const GError *failure = self->failure ? self->failure : self->container->demuxer.failure;
  g_autoptr (GdlAvDecoder) decoder = NULL;

  if (failure)
    gdl_fail_with_copy (failure, error);
  else if ((decoder = gdl_av_decoder_new (track, 1, FALSE, error)))
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "%s. It may be damaged or cut short: " GDL_COPY_AGAIN ".",
              self->packets->len > 1 ? "no frame of it could be decoded"
                                     : "it ends before its first frame");
}
