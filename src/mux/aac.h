/* Transcoding any audio to AAC, with FFmpeg's own encoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

/* For one thread at a time. */
typedef struct GdlAacTranscoder GdlAacTranscoder;

/* Describes what it gives in @encoded. NULL where FFmpeg cannot decode @source. */
GdlAacTranscoder *gdl_aac_transcoder_new (const AVCodecParameters *source,
                                          AVCodecParameters *encoded);
void gdl_aac_transcoder_free (GdlAacTranscoder *transcoder);

/* @packet's times are in samples, as are the results'. NULL is the end. Damage leaves a gap. */
void gdl_aac_transcoder_send (GdlAacTranscoder *transcoder, const AVPacket *packet);

/* NULL where it needs another packet, and at the end. */
AVPacket *gdl_aac_transcoder_receive (GdlAacTranscoder *transcoder);
