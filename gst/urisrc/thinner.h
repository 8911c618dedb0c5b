/* `max-fps` and `keyframes-only`: which packets to decode, and which frames to keep.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* For one streaming thread. It counts what it leaves out, in the source. */
typedef struct GdlThinner GdlThinner;

/* NULL where every frame is wanted. @source must outlive it. */
GdlThinner *gdl_thinner_new (GdlSource *source);
void gdl_thinner_free (GdlThinner *self);

/* Forgets its packets and its place in the stream, as after a seek. */
void gdl_thinner_reset (GdlThinner *self);

/* The packets that were held back are needed before the caps change, and not at the end. */
void gdl_thinner_release (GdlThinner *self);
void gdl_thinner_discard_held (GdlThinner *self);

/* Whether the decoder gets nothing but whole key frames, of a codec in which they start afresh. */
gboolean gdl_thinner_passes_keys_alone (GdlThinner *self);

/* These take @event, and return the one to send to the decoder, and on from the decoder. */
GstEvent *gdl_thinner_adapt_input (GdlThinner *self, GstEvent *event);
GstEvent *gdl_thinner_adapt_output (GdlThinner *self, GstEvent *event);

/* Takes @packet. Afterwards, send the decoder the buffers and events that can be popped. */
void gdl_thinner_push (GdlThinner *self, GstBuffer *packet);
GstMiniObject *gdl_thinner_pop (GdlThinner *self);

/* Takes a decoded @frame, and returns it if it is wanted. */
GstBuffer *gdl_thinner_filter (GdlThinner *self, GstBuffer *frame);
