/* One decoder for the key frames of several streams, since a GPU has room for only some hundreds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"
#include "source/surfaces.h"

/* The frames that the streams of one decoder can hold between them. */
#define GDL_SHARED_ROOM GDL_MOST_HELD

/* Each stream that has joined may use it from its own thread, until it leaves. */
typedef struct GdlSharedDecoder GdlSharedDecoder;

/* Finds or makes a decoder that has room for a stream which holds @held frames at once.
 *
 * A decoder remembers parameter sets. So streams meet only if their @caps are equal, and each of
 * their packets brings the same @header_kinds, which replace those of the stream before. */
GdlSharedDecoder *gdl_shared_decoder_join (GdlDevice *device, GstCaps *caps, guint header_kinds,
                                           guint held);
void gdl_shared_decoder_leave (GdlSharedDecoder *self, guint held);

/* For a stream that turns out to hold @held frames. FALSE, with no change, where there is no room.
 */
gboolean gdl_shared_decoder_resize (GdlSharedDecoder *self, guint held_before, guint held);

guint gdl_shared_decoder_count_streams (GdlSharedDecoder *self);

/* Returns the picture of the key frame @packet and the caps of that, or NULL. */
GstBuffer *gdl_shared_decoder_decode (GdlSharedDecoder *self, GstBuffer *packet, GstCaps **caps);
