/* For applications and language bindings: appsinks, properties, and descriptions of tensors.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/dlpack/dlpack-core.h>

G_BEGIN_DECLS

/**
 * gst_dlpack_app_sink_prepare:
 * @sink: an `appsink` that has not started, with its limits set
 *
 * Makes @sink accept pitched frames, and ask the decoder for a surface for each of its
 * `max-buffers` and for two frames in the application's hands. Beyond that a decoder copies.
 *
 * From then on take buffers only with gst_dlpack_app_sink_pull(): the sink's own samples are empty,
 * so that it holds no frame once that has been pulled. Its callbacks and signals stay yours.
 * `wait-on-eos` is turned off, so buffers may still be queued when the bus has EOS.
 */
GST_DLPACK_API void gst_dlpack_app_sink_prepare (GstElement *sink);

/**
 * gst_dlpack_app_sink_pull:
 * @sink: an `appsink` that was given to gst_dlpack_app_sink_prepare()
 * @timeout: the longest wait in nanoseconds, or %GST_CLOCK_TIME_NONE
 * @caps: (out) (transfer full) (optional) (nullable): the buffer's caps
 *
 * Takes the next buffer. Unless it has a DTS, its PTS is made the position that a player would
 * show. An error in the pipeline does not end the wait, so watch the bus too.
 *
 * Returns: (transfer full) (nullable): %NULL after @timeout, at the end of the stream, or when
 *   @sink is stopped
 */
GST_DLPACK_API GstBuffer *gst_dlpack_app_sink_pull (GstElement *sink, GstClockTime timeout,
                                                    GstCaps **caps);

/**
 * gst_dlpack_app_sink_get_level:
 * @sink: an `appsink` that was given to gst_dlpack_app_sink_prepare()
 *
 * As the property `current-level-buffers`, which GStreamer 1.26 lacks. There the count includes a
 * buffer that is about to enter the queue.
 *
 * Returns: the number of buffers that wait to be pulled
 */
GST_DLPACK_API guint gst_dlpack_app_sink_get_level (GstElement *sink);

/**
 * gst_dlpack_element_set_property:
 * @element: any element
 * @name: one of its properties
 * @text: the value, as for `gst-launch-1.0` but without quotes
 * @error: return location for an error
 *
 * Unlike g_object_set(), this fails where the element would not act on the value: the value is
 * wrong, or the property cannot change once the element has started. The property then keeps its
 * value.
 *
 * Returns: whether the property was set
 */
GST_DLPACK_API gboolean gst_dlpack_element_set_property (GstElement *element, const gchar *name,
                                                         const gchar *text, GError **error);

/**
 * gst_dlpack_check_uri:
 * @uri: a URI or a path, as for the `uri` of `dlpackurisrc`
 * @error: return location for an error
 *
 * Finds what is wrong with @uri without opening it or asking any server: it names a file that does
 * not exist, a protocol for which there is no plugin, or no valid host and port. The message does
 * not repeat @uri, which can hold secrets.
 *
 * Returns: whether it has none of these faults
 */
GST_DLPACK_API gboolean gst_dlpack_check_uri (const gchar *uri, GError **error);

/**
 * gst_dlpack_redact_uris:
 * @text: (nullable): a message, such as a stock element's error
 *
 * Returns: (transfer full) (nullable): @text with the secrets of its URIs hidden, as `dlpackurisrc`
 *   hides them in a stream's name
 */
GST_DLPACK_API gchar *gst_dlpack_redact_uris (const gchar *text);

/**
 * gst_dlpack_memory_describe:
 * @memory: a DLPack memory
 *
 * What gst_dlpack_memory_get_tensor() tells, for logs and language bindings: the strings `device`
 * and `dtype`, the #guint64 `address`, and the arrays of #gint64 `shape` and `strides` (in
 * elements).
 *
 * Returns: (transfer full): the description
 */
GST_DLPACK_API GstStructure *gst_dlpack_memory_describe (GstMemory *memory);

G_END_DECLS
