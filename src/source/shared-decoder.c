/* One decoder for the key frames of several streams, since a GPU has room for only some hundreds.
 *
 * The element belongs to no pipeline. It sees one endless stream, in the trick mode in which it
 * gives each key frame at once, so a stream has its picture before the next one's turn.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/shared-decoder.h"

#include "source/codecs.h"

#include <gst/video/video.h>
#include <stdatomic.h>

struct GdlSharedDecoder {
  /* Constant. */
  GdlDevice *device;
  GstCaps *caps;
  guint header_kinds;

  /* Changed under the lock of `decoders`. */
  guint held;
  atomic_uint streams;

  GMutex turn;       /* guards what follows */
  GstElement *codec; /* NULL until a packet has opened it */
  GstPad *feed, *outlet;
  GstClockTime time; /* given to the current packet */
  GstBuffer *picture;
  gboolean has_failed; /* on the packet before */
};

static GList *decoders;
G_LOCK_DEFINE_STATIC (decoders);

/* A picture that comes late is another stream's. */
static GstFlowReturn
take_picture (GstPad *pad, GstObject *parent, GstBuffer *taken)
{
  GdlSharedDecoder *self = gst_pad_get_element_private (pad);
  g_autoptr (GstBuffer) picture = taken;

  if (GST_BUFFER_PTS (picture) == self->time)
    gst_buffer_replace (&self->picture, picture);
  return GST_FLOW_OK;
}

static gboolean
take_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  gst_event_unref (event);
  return TRUE;
}

/* With no pool named, a hardware decoder that has no free surface copies, and does not wait. */
static gboolean
take_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlSharedDecoder *self = gst_pad_get_element_private (pad);

  if (GST_QUERY_TYPE (query) != GST_QUERY_ALLOCATION || !gdl_device_is_cuda (self->device))
    return gst_pad_query_default (pad, parent, query);
  gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  gst_query_add_allocation_pool (query, NULL, 0, GDL_SHARED_ROOM, 0);
  return TRUE;
}

static void
attach_pads (GdlSharedDecoder *self)
{
  static GstStaticPadTemplate on_host = GST_STATIC_PAD_TEMPLATE (
      "sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS ("video/x-raw"));
  static GstStaticPadTemplate on_gpu =
      GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS,
                               GST_STATIC_CAPS ("video/x-raw(" GDL_CUDA_MEMORY_FEATURE ")"));
  g_autoptr (GstPad) sink = gst_element_get_static_pad (self->codec, "sink");
  g_autoptr (GstPad) src = gst_element_get_static_pad (self->codec, "src");

  self->outlet = gst_object_ref_sink (gst_pad_new_from_static_template (
      gdl_device_is_cuda (self->device) ? &on_gpu : &on_host, "sink"));
  gst_pad_set_element_private (self->outlet, self);
  gst_pad_set_chain_function (self->outlet, take_picture);
  gst_pad_set_event_function (self->outlet, take_event);
  gst_pad_set_query_function (self->outlet, take_query);
  gst_pad_set_active (self->outlet, TRUE);
  gst_pad_link_full (src, self->outlet, GST_PAD_LINK_CHECK_NOTHING);

  self->feed = gst_object_ref_sink (gst_pad_new ("src", GST_PAD_SRC));
  gst_pad_set_active (self->feed, TRUE);
  gst_pad_link_full (self->feed, sink, GST_PAD_LINK_CHECK_NOTHING);
}

static gboolean
open_codec (GdlSharedDecoder *self)
{
  GstElement *codec = gdl_codecs_make_decoder (self->caps, self->device);
  GstSegment segment;

  if (!codec)
    return FALSE;
  self->codec = gst_object_ref_sink (codec);
  if (gdl_device_is_cuda (self->device))
    g_object_set (codec, "num-output-surfaces", GDL_MAX_SURFACES, NULL);
  gdl_codecs_limit_threads (codec, self->caps);
  attach_pads (self);
  if (gst_element_set_state (codec, GST_STATE_PLAYING) == GST_STATE_CHANGE_FAILURE)
    return FALSE;

  gst_segment_init (&segment, GST_FORMAT_TIME);
  segment.flags = GST_SEGMENT_FLAG_TRICKMODE_KEY_UNITS;
  gst_pad_push_event (self->feed, gst_event_new_stream_start ("shared"));
  gst_pad_push_event (self->feed, gst_event_new_caps (self->caps));
  gst_pad_push_event (self->feed, gst_event_new_segment (&segment));
  return TRUE;
}

static void
close_codec (GdlSharedDecoder *self)
{
  if (self->codec)
    gst_element_set_state (self->codec, GST_STATE_NULL);
  gst_clear_object (&self->codec);
  gst_clear_object (&self->feed);
  gst_clear_object (&self->outlet);
}

static void
try_packet (GdlSharedDecoder *self, GstBuffer *packet)
{
  if (!self->codec && !open_codec (self)) {
    close_codec (self);
    return;
  }

  GstBuffer *timed = gst_buffer_copy (packet);
  GST_BUFFER_PTS (timed) = self->time += GST_SECOND;
  gst_pad_push (self->feed, timed);
}

GstBuffer *
gdl_shared_decoder_decode (GdlSharedDecoder *self, GstBuffer *packet, GstCaps **caps)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->turn);

  try_packet (self, packet);
  /* What the bad packet before has left in the decoder must not cost this stream its frame. */
  if (!self->picture && self->has_failed) {
    close_codec (self);
    try_packet (self, packet);
  }
  self->has_failed = !self->picture;
  if (self->picture)
    *caps = gst_pad_get_current_caps (self->outlet);
  return g_steal_pointer (&self->picture);
}

GdlSharedDecoder *
gdl_shared_decoder_join (GdlDevice *device, GstCaps *caps, guint header_kinds, guint held)
{
  GdlSharedDecoder *self = NULL;

  G_LOCK (decoders);
  for (const GList *link = decoders; link && !self; link = link->next) {
    GdlSharedDecoder *each = link->data;

    if (each->device == device && each->header_kinds == header_kinds &&
        each->held + held <= GDL_SHARED_ROOM && gst_caps_is_strictly_equal (each->caps, caps))
      self = each;
  }
  if (!self) {
    self = g_new0 (GdlSharedDecoder, 1);
    self->device = device;
    self->caps = gst_caps_ref (caps);
    self->header_kinds = header_kinds;
    g_mutex_init (&self->turn);
    decoders = g_list_append (decoders, self);
  }
  self->held += held;
  self->streams++;
  G_UNLOCK (decoders);
  return self;
}

void
gdl_shared_decoder_leave (GdlSharedDecoder *self, guint held)
{
  G_LOCK (decoders);
  self->held -= held;
  const gboolean was_last = --self->streams == 0;
  if (was_last)
    decoders = g_list_remove (decoders, self);
  G_UNLOCK (decoders);

  if (!was_last)
    return;
  close_codec (self);
  gst_caps_unref (self->caps);
  g_mutex_clear (&self->turn);
  g_free (self);
}

gboolean
gdl_shared_decoder_resize (GdlSharedDecoder *self, guint held_before, guint held)
{
  G_LOCK (decoders);
  const guint by_all = self->held - held_before + held;
  if (by_all <= GDL_SHARED_ROOM)
    self->held = by_all;
  G_UNLOCK (decoders);
  return by_all <= GDL_SHARED_ROOM;
}

guint
gdl_shared_decoder_count_streams (GdlSharedDecoder *self)
{
  return self->streams;
}
