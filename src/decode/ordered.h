/* A plan's whole frames in order, from several hardware decoders where their surfaces allow it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/decoder.h"

/* All of it is called in the caller's thread. */
typedef struct {
  GdlFrameSink frames;

  /* The most decoders that the source may have at present. Asked often. */
  guint (*count_decoders) (gpointer user_data);
} GdlOrderedSink;

/* Gives what gdl_frame_decoder_run() would. @duration is the file's, or 0 where it is not known.
 * For more than one decoder the file must be able to seek. Another thread
 * may use the plan and its index meanwhile, so the sink can only ask for the plan's counts. */
gboolean gdl_decode_in_order (GdlDecoding *decoding, GdlPlan *plan, GstClockTime duration,
                              const GdlOrderedSink *sink, gpointer user_data, GError **error);
