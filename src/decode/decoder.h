/* From a plan's packets to its frames, in hardware where the GPU can and else in software.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/nvdec.h"
#include "decode/plan.h"

#include <stdatomic.h>

/* What all decoders of one source share. It must outlive them. */
typedef struct {
  GdlDevice *device; /* the host for software alone */
  GdlCopyCounter *counter;
  const gchar *name; /* of the source, for warnings */
  guint64 owner;     /* hardware decoders never show one owner's pictures to another */
  guint n_threads;   /* of each software decoder */

  const gchar *_Atomic decoder; /* the name of the latest, interned */
  _Atomic guint64 n_decoded;
  _Atomic GstClockTime first_damage; /* the earliest frame that was damaged or lost, or NONE */

  /* Set it only where all wanted frames are key frames: each then borrows a hardware decoder. */
  gboolean shares;
  atomic_uint n_sharing;   /* the process's streams that did so at the latest frame; or 1 */
  gboolean is_one_of_many; /* constant: other sources keep the hardware busy */
} GdlDecoding;

/* With a new owner, and one thread. @counter and @name are borrowed. */
void gdl_decoding_init (GdlDecoding *decoding, GdlDevice *device, GdlCopyCounter *counter,
                        const gchar *name);

/* For a source that was to share hardware decoders, and cannot. */
void gdl_decoding_warn_of_own_decoder (GdlCopyCounter *counter, const gchar *name);

/* The threads for each of @n_sources that are read at once. */
guint gdl_decoding_share_cores (guint n_sources);

/* Where a decoder's frames go. Both are called from within its functions. */
typedef struct {
  guint (*count_surfaces) (gpointer user_data, const GdlFrameFormat *format);

  /* Each wanted frame once, in the order shown. Takes @buffer, which has the frame's time; that and
   * @format are NULL for a frame that is lost. FALSE, with @error, stops the decoder. */
  gboolean (*take) (gpointer user_data, const GdlPlannedFrame *frame, GstBuffer *buffer,
                    const GdlFrameFormat *format, GError **error);
} GdlFrameSink;

/* For one thread at a time. After a failure it can only be freed. */
typedef struct GdlFrameDecoder GdlFrameDecoder;

GdlFrameDecoder *gdl_frame_decoder_new (GdlDecoding *decoding, const GdlFrameSink *sink,
                                        gpointer user_data);
void gdl_frame_decoder_free (GdlFrameDecoder *decoder);

/* Takes the step's packet. */
gboolean gdl_frame_decoder_send (GdlFrameDecoder *decoder, GdlStep *step, GError **error);

/* Gives the remaining frames. The next step must begin a run. */
gboolean gdl_frame_decoder_drain (GdlFrameDecoder *decoder, GError **error);

/* The same at a plan's end. Takes the plan's @failure, which may be NULL, and fails with it. */
gboolean gdl_frame_decoder_finish (GdlFrameDecoder *decoder, GError *failure, GError **error);
/* Sends all of @plan, and drains. */
gboolean gdl_frame_decoder_run (GdlFrameDecoder *decoder, GdlPlan *plan, GError **error);

/* After @plan has run: FALSE, with the place and the cause, where its part of the file was damaged
 * or the file gives no frame at all. With no @plan, for all of the file that is indexed. */
gboolean gdl_decoding_check (GdlDecoding *decoding, GdlIndex *index, GdlPlan *plan, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlFrameDecoder, gdl_frame_decoder_free)
