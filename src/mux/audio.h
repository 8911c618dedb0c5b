/* A file's audio, as packets that another container takes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"

/* For one thread at a time. */
typedef struct GdlAudioReader GdlAudioReader;

/* The track that a player would choose, from about @start on, for FFmpeg's muxer @format. Takes
 * @input, which is not open yet. NULL with no @error where there is no audio from there on. */
GdlAudioReader *gdl_audio_reader_open (GdlInput *input, const gchar *format, GstClockTime start,
                                       GError **error);
void gdl_audio_reader_free (GdlAudioReader *audio);

const AVCodecParameters *gdl_audio_reader_get_codec (const GdlAudioReader *audio);

/* Times are in samples, and count from @start. The first may be negative, since a decoder needs
 * the packets before. NULL at the end, which a failure to read is too. */
AVPacket *gdl_audio_reader_read (GdlAudioReader *audio);
