/* A finished HLS playlist as one file: what libavformat's demuxer may open for it, and what of that
 * is missing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"

typedef struct GdlHls GdlHls;

/* Whether @input, which begins as a playlist does, may name other files at all. */
gboolean gdl_hls_is_allowed (const GdlInput *input);

/* Sets up @format, and the @options with which to open it. @failure is set when the server stops
 * answering. All are borrowed; free the result after @format. */
GdlHls *gdl_hls_new (GdlInput *input, AVFormatContext *format, AVDictionary **options,
                     GError **failure);
void gdl_hls_free (GdlHls *hls);

/* The name under which to open the demuxer, to which the segments' names are relative. */
const gchar *gdl_hls_get_base (const GdlHls *hls);

/* Whether opening was given up because the playlist has no end. */
gboolean gdl_hls_is_live (const GdlHls *hls);

/* Marks the largest video as the default one, where there are several variants. */
void gdl_hls_prefer_largest (AVFormatContext *format);
