/* GstDLPackReader: videos in, batches of preprocessed frames out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gio/gio.h>
#include <gst/dlpack/dlpack-core.h>

G_BEGIN_DECLS

/**
 * GstDLPackBatch:
 *
 * A tensor, and where its frames came from. Each row is one frame, or with #GstDLPackReader:clip a
 * run of frames from one source. It never changes, and stays valid after its reader is gone.
 */
typedef struct _GstDLPackBatch GstDLPackBatch;

#define GST_TYPE_DLPACK_BATCH (gst_dlpack_batch_get_type ())
GST_DLPACK_API GType gst_dlpack_batch_get_type (void);

/**
 * gst_dlpack_batch_ref:
 * @batch: a batch
 *
 * Returns: (transfer full): @batch
 */
GST_DLPACK_API GstDLPackBatch *gst_dlpack_batch_ref (GstDLPackBatch *batch);

/**
 * gst_dlpack_batch_unref:
 * @batch: (transfer full): a batch
 */
GST_DLPACK_API void gst_dlpack_batch_unref (GstDLPackBatch *batch);

/**
 * gst_dlpack_batch_get_memory:
 * @batch: a batch
 *
 * On a GPU the tensor may still be in the making: gst_dlpack_memory_export() orders its use.
 *
 * Returns: (transfer none): a DLPack memory of [rows, C, H, W], or [rows, clip, C, H, W]
 */
GST_DLPACK_API GstMemory *gst_dlpack_batch_get_memory (GstDLPackBatch *batch);

/**
 * gst_dlpack_batch_get_n_rows:
 * @batch: a batch
 *
 * Returns: the length of the tensor's first dimension
 */
GST_DLPACK_API guint gst_dlpack_batch_get_n_rows (GstDLPackBatch *batch);

/**
 * gst_dlpack_batch_get_row:
 * @batch: a batch
 * @row: a row
 * @source: (out) (optional): the place of the row's source in the reader's list
 *
 * Returns: the frames that were read into the row: 1, or up to the clip's length. The rest of a
 *   short clip repeats its last frame.
 */
GST_DLPACK_API guint gst_dlpack_batch_get_row (GstDLPackBatch *batch, guint row, guint *source);

/**
 * gst_dlpack_batch_get_frame:
 * @batch: a batch
 * @row: a row
 * @position: the place in the row's clip; 0 without clips
 * @pts: (out) (optional): the frame's time in its stream, or %GST_CLOCK_TIME_NONE
 *
 * Returns: the frame's number, counted from 0 in its source
 */
GST_DLPACK_API guint64 gst_dlpack_batch_get_frame (GstDLPackBatch *batch, guint row, guint position,
                                                   GstClockTime *pts);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstDLPackBatch, gst_dlpack_batch_unref)

/**
 * GstDLPackReader:
 *
 * Decodes several sources at once, and preprocesses each frame from the decoder's surface straight
 * into its row of a batch. Every frame is delivered once, and in order within its source.
 *
 * It has the preprocessing properties of `dlpackconvert`, `device`, `zero-copy`, `every`, `batch`,
 * `clip`, `max-open`, `prefetch`, `on-error`, `max-fps`, `keyframes-only`, `start`, `end`,
 * `video-track`, `sample`, `shuffle`, `seed`, `random-crop`, `random-flip` and `shard`, which
 * cannot change once it has started, and `stats`. g_object_set() then keeps the value and logs a
 * warning. Every function is thread-safe.
 */
#define GST_TYPE_DLPACK_READER (gst_dlpack_reader_get_type ())
GST_DLPACK_API
G_DECLARE_FINAL_TYPE (GstDLPackReader, gst_dlpack_reader, GST, DLPACK_READER, GObject)

/**
 * gst_dlpack_reader_new:
 * @sources: (array zero-terminated=1) (element-type filename): paths or URIs
 *
 * Returns: (transfer full): a reader that has not started
 */
GST_DLPACK_API GstDLPackReader *gst_dlpack_reader_new (const gchar *const *sources);

/**
 * gst_dlpack_reader_configure:
 * @reader: a reader
 * @name: a property
 * @text: its value, as it is typed in a pipeline
 * @error: return location for an error, which lists the values that are allowed
 *
 * Returns: whether the property was set, which it never is once @reader has started
 */
GST_DLPACK_API gboolean gst_dlpack_reader_configure (GstDLPackReader *reader, const gchar *name,
                                                     const gchar *text, GError **error);

/**
 * gst_dlpack_reader_set_stream:
 * @reader: a reader that has not started
 * @source: a place in its list, whose entry is then only a name for messages
 * @stream: the file's bytes, from where the stream stands; #GMemoryInputStream serves for memory.
 *   It is read on another thread, and not closed.
 * @error: return location for an error
 *
 * Returns: whether the stream was set
 */
GST_DLPACK_API gboolean gst_dlpack_reader_set_stream (GstDLPackReader *reader, guint source,
                                                      GInputStream *stream, GError **error);

/**
 * gst_dlpack_reader_start:
 * @reader: a reader
 * @error: return location for an error in the properties
 *
 * Starts reading ahead. A reader starts only once.
 *
 * Returns: whether it started
 */
GST_DLPACK_API gboolean gst_dlpack_reader_start (GstDLPackReader *reader, GError **error);

/**
 * gst_dlpack_reader_next:
 * @reader: a reader that has started
 * @timeout: the longest wait, or %GST_CLOCK_TIME_NONE
 * @error: return location for an error
 *
 * A broken source is a warning, unless every source is broken or `on-error` is `fail`. Then its
 * error comes last: after its own frames, and those of the files listed before it.
 *
 * Returns: (transfer full) (nullable): the next batch. %NULL after @timeout, on an error, and at
 *   the end, which gst_dlpack_reader_has_ended() tells apart from a timeout.
 */
GST_DLPACK_API GstDLPackBatch *gst_dlpack_reader_next (GstDLPackReader *reader,
                                                       GstClockTime timeout, GError **error);

/**
 * gst_dlpack_reader_has_ended:
 * @reader: a reader
 *
 * Returns: whether it was stopped, or gst_dlpack_reader_next() has met the end or an error
 */
GST_DLPACK_API gboolean gst_dlpack_reader_has_ended (GstDLPackReader *reader);

/**
 * gst_dlpack_reader_get_failed_source:
 * @reader: a reader
 *
 * Returns: the place in the list of the source that gst_dlpack_reader_next() has reported, or -1
 */
GST_DLPACK_API gint gst_dlpack_reader_get_failed_source (GstDLPackReader *reader);

/**
 * gst_dlpack_reader_pop_warning:
 * @reader: a reader
 *
 * Returns: (transfer full) (nullable): the oldest unread warning, such as the cause of a copy
 */
GST_DLPACK_API gchar *gst_dlpack_reader_pop_warning (GstDLPackReader *reader);

/**
 * gst_dlpack_reader_pop_report:
 * @reader: a reader
 *
 * Each source that was opened gives one report when it closes, which may be before its last frames
 * are taken. It has its `index` in the list; the frames that were `decoded`; the `frames` of those
 * that went into batches; whether it was `complete`, meaning read to its end with no error; an
 * `error`, which may be %NULL; and an array of `warnings`.
 *
 * Returns: (transfer full) (nullable): the oldest unread report
 */
GST_DLPACK_API GstStructure *gst_dlpack_reader_pop_report (GstDLPackReader *reader);

/**
 * gst_dlpack_reader_stop:
 * @reader: a reader
 *
 * Closes the sources, drops the batches that were not taken, and wakes gst_dlpack_reader_next().
 * Dropping the last reference does the same.
 */
GST_DLPACK_API void gst_dlpack_reader_stop (GstDLPackReader *reader);

/**
 * gst_dlpack_reader_check_process:
 * @reader: a reader
 * @error: return location for an error, which names the remedy
 *
 * A forked child cannot use a reader that its parent started. There this is the error of
 * gst_dlpack_reader_next(), the reader counts as ended, and stopping it or dropping the last
 * reference leaves the parent's sources alone.
 *
 * Returns: whether @reader was started in this process, or has not started
 */
GST_DLPACK_API gboolean gst_dlpack_reader_check_process (GstDLPackReader *reader, GError **error);

G_END_DECLS
