/* The data of an index's packets: kept from the reading that indexed them, or read again.
 *
 * A packet is recognised by its place and its size. So a frame's number and time are always those
 * of reading through, however roughly a demuxer seeks and whatever timestamps it gives then.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/index-private.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdemux", "Containers and tracks")

/* A small file is read only once, however its frames are picked. */
#define MOST_KEPT_BYTES (32 << 20)

/* Reading on is cheaper than seeking, up to about here. */
#define MOST_PACKETS_READ_OVER 32

/* Seeks that aim ever earlier, before the file is read from its start. */
#define MOST_SEEKS 3

GdlBitstream *
gdl_index_get_bitstream (GdlIndex *self, const GdlTrack *track)
{
  GdlBitstream *bitstream = g_hash_table_lookup (self->bitstreams, track);

  if (!bitstream) {
    bitstream = gdl_bitstream_new (track->codec);
    g_hash_table_insert (self->bitstreams, (gpointer)track, bitstream);
  }
  return bitstream;
}

static guint
count_kept (const GdlIndex *self)
{
  return (guint)gst_vec_deque_get_length (self->kept);
}

static void
drop_oldest (GdlIndex *self)
{
  g_autoptr (AVPacket) oldest = gst_vec_deque_pop_head (self->kept);

  self->kept_bytes -= sizeof *oldest + oldest->size;
}

void
gdl_index_release_packets (GdlIndex *self, guint number)
{
  while (count_kept (self) > 0 && self->cursor - count_kept (self) < number)
    drop_oldest (self);
}

gboolean
gdl_index_is_full (const GdlIndex *self)
{
  return self->kept_bytes > MOST_KEPT_BYTES && count_kept (self) > 2 * MOST_PACKETS_READ_OVER;
}

void
gdl_index_keep_packet (GdlIndex *self, AVPacket *packet)
{
  gst_vec_deque_push_tail (self->kept, packet);
  self->kept_bytes += sizeof *packet + packet->size;
  self->cursor++;
  while (gdl_index_is_full (self) && self->container->can_seek)
    drop_oldest (self);
}

static gboolean
matches (const GdlIndex *self, const AVPacket *packet, guint number)
{
  const GdlIndexPacket *known = gdl_index_packet_at (self, number);

  return packet->size == known->size && self->container->track == known->track;
}

/* Takes @packet. */
static void
keep_again (GdlIndex *self, AVPacket *packet)
{
  gdl_bitstream_prepare (gdl_index_get_bitstream (self, self->container->track), packet);
  gdl_index_keep_packet (self, packet);
}

/* An edit list can give one sample twice, with other timestamps. */
static gboolean
is_anchor (const GdlIndex *self, const AVPacket *packet, guint anchor)
{
  const GdlIndexPacket *known = gdl_index_packet_at (self, anchor);

  return packet->pos == known->position && matches (self, packet, anchor) &&
         (!self->container->is_indexed || packet->pts == known->timestamp);
}

/* Reads until it has kept @anchor, or has passed @last_position. */
static gboolean
read_to_anchor (GdlIndex *self, guint anchor, gint64 last_position)
{
  for (;;) {
    g_autoptr (AVPacket) packet = gdl_container_read (self->container);

    if (packet && is_anchor (self, packet, anchor)) {
      self->cursor = anchor;
      keep_again (self, g_steal_pointer (&packet));
      return TRUE;
    }
    if (!packet || packet->pos > last_position)
      return FALSE;
  }
}

/* The last key packet up to @number whose place is known and its own, or 0. */
static guint
find_anchor (const GdlIndex *self, guint number)
{
  for (; number > 0; number--) {
    const GdlIndexPacket *packet = gdl_index_packet_at (self, number);

    if (packet->is_key && packet->position >= 0 && packet->position != packet[-1].position)
      break;
  }
  return number;
}

static gboolean
rewind_to_first (GdlIndex *self)
{
  if (!gdl_container_rewind (self->container, &self->failure))
    return FALSE;
  self->cursor = 0;
  if (self->has_skipped)
    read_to_anchor (self, 0, G_MAXINT64);
  return TRUE;
}

/* Leaves the cursor at @number or before it. */
static gboolean
seek_before (GdlIndex *self, guint number)
{
  const guint anchor = number > 0 ? find_anchor (self, number - 1) : 0;
  guint aim = anchor;

  gdl_index_release_packets (self, G_MAXUINT);
  for (guint i = 0; i < MOST_SEEKS && (anchor > 0 || self->container->is_indexed); i++) {
    const GdlIndexPacket *target = gdl_index_packet_at (self, aim);

    if (gdl_container_seek (self->container, target->track, target->position, target->timestamp) &&
        read_to_anchor (self, anchor, gdl_index_packet_at (self, anchor)->position))
      return TRUE;
    aim = aim > 0 ? find_anchor (self, aim - 1) : 0;
  }
  GST_DEBUG ("reading from the start, to find packet %u", number);
  return rewind_to_first (self);
}

gboolean
gdl_index_move_cursor (GdlIndex *self, guint number)
{
  if (self->failure || number == self->cursor)
    return !self->failure;
  if ((number < self->cursor ||
       (self->container->can_skip &&
        find_anchor (self, number - 1) > self->cursor + MOST_PACKETS_READ_OVER)) &&
      !seek_before (self, number))
    return FALSE;
  while (self->cursor < number) {
    g_autoptr (AVPacket) packet = gdl_container_read (self->container);

    if (!packet || !matches (self, packet, self->cursor)) {
      g_autofree gchar *cause = gdl_container_take_damage (self->container);

      return gdl_fail (&self->failure, GST_DLPACK_ERROR_UNSUPPORTED, "%s",
                       cause && !packet ? cause
                                        : "it has changed since it was opened. Open it again.");
    }
    keep_again (self, g_steal_pointer (&packet));
  }
  /* That is in the index already, or came of landing inside a packet. */
  g_free (gdl_container_take_damage (self->container));
  return TRUE;
}

AVPacket *
gdl_index_load_packet (GdlIndex *self, guint number, GError **error)
{
  const guint first_kept = self->cursor - count_kept (self);

  if (number < first_kept && !self->failure)
    seek_before (self, number + 1);
  if (self->failure || (number >= self->cursor && !gdl_index_move_cursor (self, number + 1))) {
    gdl_fail_with_copy (self->failure, error);
    return NULL;
  }
  return av_packet_clone (
      gst_vec_deque_peek_nth (self->kept, number - (self->cursor - count_kept (self))));
}

AVPacket *
gdl_index_load_placeholder (const GdlIndex *self, const GdlIndexPacket *packet)
{
  AVPacket *placeholder = av_packet_alloc ();

  gdl_packet_prepend (placeholder, self->placeholders->data + packet->placeholder,
                      packet->placeholder_size);
  placeholder->flags |= GDL_PACKET_IS_PLACEHOLDER;
  return placeholder;
}

gboolean
gdl_index_recover (GdlIndex *self, GError **error)
{
  if (!self->failure)
    return TRUE;
  g_clear_error (&self->failure);
  gdl_index_release_packets (self, G_MAXUINT);
  return rewind_to_first (self) || gdl_fail_with_copy (self->failure, error);
}
