/* GstDLPackRunner: running a pipeline with no main loop, and losing no frame when it fails.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/dlpack/dlpack-core.h>

G_BEGIN_DECLS

/**
 * GstDLPackRunner: (skip)
 *
 * Owns a pipeline's state, bus and appsinks, and gives stock elements the primary CUDA context.
 * After an error it stops the sources, delivers the frames that were finished in every branch, and
 * only then ends.
 *
 * Call gst_dlpack_runner_has_ended(), take the messages and a frame, and where there was none and
 * it has not ended, call gst_dlpack_runner_wait(). Every function is thread-safe, but none may be
 * called from the pipeline's own threads.
 */
typedef struct _GstDLPackRunner GstDLPackRunner;

/**
 * gst_dlpack_runner_new: (skip)
 * @description: as for `gst-launch-1.0`. Unless it says otherwise, an `appsink` has `sync=false
 *   async=false max-buffers=2 enable-last-sample=false`, and an `appsrc` has `format=time`.
 * @error: return location for an error in @description
 *
 * Returns: (transfer full) (nullable): a runner that has not started
 */
GST_DLPACK_API GstDLPackRunner *gst_dlpack_runner_new (const gchar *description, GError **error);

/**
 * gst_dlpack_runner_free: (skip)
 * @runner: (transfer full): a runner that no other thread is using
 *
 * Stops it first.
 */
GST_DLPACK_API void gst_dlpack_runner_free (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_get_pipeline: (skip)
 * @runner: a runner
 *
 * Returns: (transfer none): the pipeline, whose bus and state are left to @runner
 */
GST_DLPACK_API GstElement *gst_dlpack_runner_get_pipeline (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_get_elements: (skip)
 * @runner: a runner
 *
 * Returns: (transfer none) (element-type GstElement): the elements that the description names, with
 *   those of a bin in parentheses in place of that bin
 */
GST_DLPACK_API const GPtrArray *gst_dlpack_runner_get_elements (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_start: (skip)
 * @runner: a runner
 *
 * Sets the pipeline playing, unless it has been stopped.
 *
 * Returns: %FALSE if it could not start, in which case it has ended with an error
 */
GST_DLPACK_API gboolean gst_dlpack_runner_start (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_end: (skip)
 * @runner: a runner
 *
 * Ends the stream as if the sources had, without waiting: the frames under way are delivered, as
 * are those that an `appsrc` has been given, and files are completed.
 */
GST_DLPACK_API void gst_dlpack_runner_end (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_seek: (skip)
 * @runner: a runner
 * @position: a time in the stream
 *
 * Goes on with the frame that is shown at @position. Frames that were not taken are dropped.
 *
 * Returns: %FALSE where the source cannot seek, or the pipeline is ending or has been stopped
 */
GST_DLPACK_API gboolean gst_dlpack_runner_seek (GstDLPackRunner *runner, GstClockTime position);

/**
 * gst_dlpack_runner_stop: (skip)
 * @runner: a runner
 *
 * Stops at once and for good. Frames that were not taken are dropped, and messages stay.
 */
GST_DLPACK_API void gst_dlpack_runner_stop (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_pull: (skip)
 * @runner: a runner
 * @caps: (out) (transfer full) (optional) (nullable): the buffer's caps
 * @sink: (out) (transfer none) (optional): the `appsink` that had it
 *
 * Takes a buffer as gst_dlpack_app_sink_pull() does, without waiting. The sinks take turns.
 *
 * Returns: (transfer full) (nullable): %NULL where none is ready
 */
GST_DLPACK_API GstBuffer *gst_dlpack_runner_pull (GstDLPackRunner *runner, GstCaps **caps,
                                                  GstElement **sink);

/**
 * gst_dlpack_runner_pop_message: (skip)
 * @runner: a runner
 *
 * Warnings and element messages are kept until they are taken. Taking them also keeps the
 * pipeline's latency up to date.
 *
 * Returns: (transfer full) (nullable): the oldest one
 */
GST_DLPACK_API GstMessage *gst_dlpack_runner_pop_message (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_has_ended: (skip)
 * @runner: a runner
 *
 * This also does the work of ending after an error, so call it before every pull.
 *
 * Returns: whether the pipeline has ended or failed and its last frame has been taken, or has been
 *   stopped
 */
GST_DLPACK_API gboolean gst_dlpack_runner_has_ended (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_get_error: (skip)
 * @runner: a runner
 *
 * Returns: (transfer none) (nullable): the first error message. Frames may follow it until
 *   gst_dlpack_runner_has_ended().
 */
GST_DLPACK_API GstMessage *gst_dlpack_runner_get_error (GstDLPackRunner *runner);

/**
 * gst_dlpack_runner_wait: (skip)
 * @runner: a runner
 * @cookie: what the caller's last wait returned, or 0
 * @timeout: the longest wait, or %GST_CLOCK_TIME_NONE
 *
 * Waits until there may be a frame, a message, the end or room in an `appsrc` that was not there
 * when @cookie was returned.
 *
 * Returns: the cookie for the next wait
 */
GST_DLPACK_API guint64 gst_dlpack_runner_wait (GstDLPackRunner *runner, guint64 cookie,
                                               GstClockTime timeout);

G_END_DECLS
