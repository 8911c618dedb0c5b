/* A file's sound, as packets that another container takes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"

/* For one thread at a time. */
typedef struct GdlSound GdlSound;

/* The track that a player would choose, from about @start on, for FFmpeg's muxer @format. Takes
 * @input, which is not open yet. NULL with no @error where there is no sound from there on. */
GdlSound *gdl_sound_open (GdlInput *input, const gchar *format, GstClockTime start, GError **error);
void gdl_sound_free (GdlSound *sound);

const AVCodecParameters *gdl_sound_get_codec (const GdlSound *sound);

/* Times are in samples, and count from @start. The first may be negative, since a decoder needs
 * the packets before. NULL at the end, which a failure to read is too. */
AVPacket *gdl_sound_read (GdlSound *sound);
