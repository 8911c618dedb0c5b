/* What all users of FFmpeg's libraries need: clean-up, error texts and the log.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>

#define GDL_NANOSECONDS ((AVRational){1, GST_SECOND})

/* A header of a few bytes can ask for gigabytes. */
#define GDL_MAX_FRAME_SIDE 16384
#define GDL_MAX_FRAME_PIXELS (16384 * 8192)

#define GDL_COPY_AGAIN "copy or record it again"
#define GDL_PART_MISSING "part of it is missing. It is damaged or cut short: " GDL_COPY_AGAIN "."

gboolean gdl_check_frame_size (gint width, gint height, GError **error);
gboolean gdl_fail_to_allocate (GError **error);

/* For decoding, and not open yet. NULL where FFmpeg has no decoder. */
AVCodecContext *gdl_codec_context_new (enum AVCodecID codec);

static inline gboolean
gdl_codec_has_nal_units (enum AVCodecID codec)
{
  return codec == AV_CODEC_ID_H264 || codec == AV_CODEC_ID_HEVC;
}

/* A packet of a transport stream whose continuity counter does not follow the last of its PID. */
typedef struct {
  gint64 end; /* its position, and its size */
  gint pid, counter;
} GdlDiscontinuity;

/* What FFmpeg logs on the calling thread, which for some damage is all that it ever says. */
typedef struct {
  gconstpointer context;   /* the demuxer whose errors count; NULL for anyone's */
  gchar *first_error;      /* without its full stop; the caller frees it */
  gint64 error_position;   /* how far @context had read by then */
  GArray *discontinuities; /* borrowed, or NULL; those of @context, a demuxer, are added */
} GdlLogCapture;

/* Until it is called with NULL. FFmpeg's whole log goes to the debug category `dlpackffmpeg`. */
void gdl_libav_capture_log (GdlLogCapture *capture);

/* The frames in which HEVC's decoder has met damage.
 * Upstream fault: unlike the others it does not flag them, and only logs it. Asking it to fail
 * instead would lose the rest of each such frame. Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavcodec/hevc/hevcdec.c */
typedef struct GdlSliceErrors GdlSliceErrors;

/* Call it before @context is opened, and free the result after @context. */
GdlSliceErrors *gdl_slice_errors_new (AVCodecContext *context);
void gdl_slice_errors_free (GdlSliceErrors *errors);

/* Whether the frame with @pts had any, which is then forgotten. */
gboolean gdl_slice_errors_take (GdlSliceErrors *errors, gint64 pts);
void gdl_slice_errors_clear (GdlSliceErrors *errors);

void gdl_packet_free (AVPacket *packet);
void gdl_av_frame_free (AVFrame *frame);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (AVPacket, gdl_packet_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC (AVFrame, gdl_av_frame_free)
