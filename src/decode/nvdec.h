/* Decoding in hardware: NVIDIA's parser, and a decoder from the pool.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/format.h"
#include "device/copy-counter.h"
#include "device/device.h"

#define GDL_MAX_SURFACES 64

/* Of a packet whose picture is not awaited. */
#define GDL_NO_FRAME_ID (-1)

/* In place of a count: any decoder with room for one frame, whatever frames of others it has out.
 */
#define GDL_SHARED_SURFACES G_MAXUINT

/* Called from within gdl_nvdec_send(), outside the CUDA context. */
typedef struct {
  /* The output surfaces for frames of @format. Asked each time that a decoder is taken. Only
   * where it @can_share may the answer be GDL_SHARED_SURFACES. */
  guint (*count_surfaces) (gpointer user_data, const GdlFrameFormat *format, gboolean can_share);
  gboolean (*wants) (gpointer user_data, gint64 frame_id);

  /* In the order shown. Takes @buffer, which is NULL where it was not wanted. */
  gboolean (*output) (gpointer user_data, gint64 frame_id, GstBuffer *buffer,
                      const GdlFrameFormat *format, gboolean is_damaged, GError **error);
} GdlNvdecCallbacks;

/* For one track, and one thread at a time. */
typedef struct GdlNvdec GdlNvdec;

/* NULL where the GPU has no decoder for the codec. @owner is a number for the source. With
 * @is_one_of_many, other sources keep the engines busy. */
GdlNvdec *gdl_nvdec_new (GdlDevice *device, const GdlTrack *track, guint64 owner,
                         gboolean is_one_of_many, GdlCopyCounter *counter,
                         const GdlNvdecCallbacks *callbacks, gpointer user_data);
void gdl_nvdec_free (GdlNvdec *nvdec);

/* As GStreamer calls its decoder of that codec. Interned. */
const gchar *gdl_nvdec_get_name (const GdlNvdec *nvdec);

/* The packet's `pts` is the id of its picture. NULL gives the remaining frames, after which any
 * key frame can follow. */
gboolean gdl_nvdec_send (GdlNvdec *nvdec, const AVPacket *packet, GError **error);

/* Whether the last packet began frames of a kind or a size that the GPU does not decode. It has
 * given all frames before that, and can begin again with a key frame. */
gboolean gdl_nvdec_has_refused (const GdlNvdec *nvdec);

/* Lets others have the decoder, after the remaining frames. */
void gdl_nvdec_release (GdlNvdec *nvdec);

/* How many streams of such a track the GPU decodes at once; 0 if none. */
guint gdl_nvdec_count_engines (GdlDevice *device, const GdlTrack *track);
