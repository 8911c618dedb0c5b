/* Decoding in software, with libavcodec.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/format.h"
#include "device/copy-counter.h"

/* For one track, so that it never holds another file's pictures. For one thread at a time. */
typedef struct GdlAvDecoder GdlAvDecoder;

/* With @is_live it gives H.264 frames as early as it can, and may lose one at the first B-frame. */
GdlAvDecoder *gdl_av_decoder_new (const GdlTrack *track, guint n_threads, gboolean is_live,
                                  GError **error);

void gdl_av_decoder_free (GdlAvDecoder *decoder);

/* Interned. */
const gchar *gdl_av_decoder_get_name (const GdlAvDecoder *decoder);

/* A packet's `pts` comes back as its frame's. NULL asks for the remaining frames. Receive all that
 * is ready after each call. Damage is no error: it shows as a frame that is flagged or missing. */
gboolean gdl_av_decoder_send (GdlAvDecoder *decoder, const AVPacket *packet, GError **error);
AVFrame *gdl_av_decoder_receive (GdlAvDecoder *decoder, GError **error);

/* After the remaining frames, to begin again with any key frame. */
void gdl_av_decoder_reset (GdlAvDecoder *decoder);

/* A buffer over @frame's planes. Where our elements cannot take those, it is a copy, for @counter.
 */
GstBuffer *gdl_av_decoder_wrap (GdlAvDecoder *decoder, AVFrame *frame, GdlCopyCounter *counter,
                                GdlFrameFormat *format, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlAvDecoder, gdl_av_decoder_free)
