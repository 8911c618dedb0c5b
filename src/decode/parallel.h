/* One plan on several decoders at once, each with a thread and with whole runs.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/decoder.h"

/* Each thread has user data of its own for the frames, which come in order only within a run. */
typedef struct {
  GdlFrameSink frames;
  gpointer (*open) (gpointer shared, GError **error);

  /* Before the thread waits for more packets. It must not hold back frames meanwhile. Optional. */
  gboolean (*flush) (gpointer user_data, GError **error);
  void (*close) (gpointer user_data);

  /* After a decoder's first failure, on its thread: no other may go on waiting for a frame. It
   * returns before any @close or @end that the failure causes, and must not wait for the other
   * threads. Optional. */
  void (*abort) (gpointer shared);

  /* When the plan has ended or failed, and @n_opened is known to be all. Optional. */
  void (*end) (gpointer shared, guint n_opened);
} GdlParallelSink;

/* Threads start as they are needed. With one decoder, all happens in the caller's. Runs whose
 * frames differ in size never overlap. */
gboolean gdl_decode_in_parallel (GdlDecoding *decoding, GdlPlan *plan, guint n_decoders,
                                 const GdlParallelSink *sink, gpointer shared, GError **error);

/* All of it is called in the caller's thread. */
typedef struct {
  GdlFrameSink frames;

  /* The most decoders that the source may have at present. Asked often. */
  guint (*count_decoders) (gpointer user_data);
} GdlInOrderSink;

/* Gives what gdl_frame_decoder_run() would. @duration is the file's, or 0 where it is not known.
 * For more than one decoder the file must be able to seek. Another thread may use the plan and its
 * index meanwhile, so the sink can only ask for the plan's counts. */
gboolean gdl_decode_in_order (GdlDecoding *decoding, GdlPlan *plan, GstClockTime duration,
                              const GdlInOrderSink *sink, gpointer user_data, GError **error);
