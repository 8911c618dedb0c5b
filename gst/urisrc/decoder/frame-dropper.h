/* `max-fps` and `keyframes-only`: which packets to decode, and which frames to keep.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* For one streaming thread. It counts what it leaves out, in the source. */
typedef struct GdlFrameDropper GdlFrameDropper;

/* NULL where every frame is wanted. @source must outlive it. */
GdlFrameDropper *gdl_frame_dropper_new (GdlSource *source);
void gdl_frame_dropper_free (GdlFrameDropper *self);

/* Forgets its packets and its place in the stream, as after a seek. */
void gdl_frame_dropper_reset (GdlFrameDropper *self);

/* The packets that were held back are needed before the caps change, and not at the end. */
void gdl_frame_dropper_release (GdlFrameDropper *self);
void gdl_frame_dropper_discard_held (GdlFrameDropper *self);

/* Whether the decoder gets nothing but whole key frames, of a codec in which they start afresh. */
gboolean gdl_frame_dropper_passes_keys_alone (GdlFrameDropper *self);

/* These take @event, and return the one to send to the decoder, and on from the decoder. */
GstEvent *gdl_frame_dropper_adapt_input (GdlFrameDropper *self, GstEvent *event);
GstEvent *gdl_frame_dropper_adapt_output (GdlFrameDropper *self, GstEvent *event);

/* Takes @packet. Afterwards, send the decoder the buffers and events that can be popped. */
void gdl_frame_dropper_push (GdlFrameDropper *self, GstBuffer *packet);
GstMiniObject *gdl_frame_dropper_pop (GdlFrameDropper *self);

/* Takes a decoded @frame, and returns it if it is wanted. */
GstBuffer *gdl_frame_dropper_filter (GdlFrameDropper *self, GstBuffer *frame);
