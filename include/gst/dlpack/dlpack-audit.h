/* Counting the copies that the CUDA driver makes in the process, whoever asks for them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/dlpack/dlpack-core.h>

G_BEGIN_DECLS

/**
 * gst_dlpack_audit_start:
 * @error: return location for an error
 *
 * Starts to record every copy that the CUDA driver makes, in any thread. Audits may nest and
 * overlap. Call it after gst_init(). It fails where there is no driver or no CUPTI, and while
 * another profiler holds CUPTI.
 *
 * Returns: the audit's id, for gst_dlpack_audit_stop(), or 0 on failure
 */
GST_DLPACK_API guint gst_dlpack_audit_start (GError **error);

/**
 * gst_dlpack_audit_stop:
 * @id: an audit that has not been stopped
 *
 * Ends an audit. It does not wait for the device: work still queued there may be left out.
 *
 * The report has the #guint64 fields `frames`, `copies`, `bytes`, `steady-copies`, `steady-bytes`
 * and `lost` (records that CUPTI did not deliver), and `groups`, a #GstValueArray with a structure
 * for each kind of copy, most bytes first:
 *
 * - `element`, `factory` (strings): who issued it. Outside any element, the thread's name and "".
 * - `direction` (string): `upload`, `download`, `device`, `host`, `peer` or `unknown`.
 * - `size`, `count` (#guint64): the bytes in each copy, 0 where the driver does not say; how many.
 * - `in-graph` (boolean): it is part of a replayed CUDA graph.
 * - `steady` (boolean): it goes on while frames flow, as opposed to at start-up only.
 * - `per-frame` (double): `count` for each frame of that element; 0 unless it is steady.
 * - `remedy` (string): how to avoid it, or "".
 *
 * Returns: (transfer full) (nullable): the report, or %NULL where there is no such audit
 */
GST_DLPACK_API GstStructure *gst_dlpack_audit_stop (guint id);

/**
 * gst_dlpack_audit_to_text:
 * @report: from gst_dlpack_audit_stop()
 *
 * Returns: (transfer full): the lines that the `dlpackaudit` tracer prints
 */
GST_DLPACK_API gchar *gst_dlpack_audit_to_text (const GstStructure *report);

/**
 * gst_dlpack_audit_to_json:
 * @report: from gst_dlpack_audit_stop()
 *
 * Returns: (transfer full): one line of JSON with the same fields, `_` standing for `-` in names
 */
GST_DLPACK_API gchar *gst_dlpack_audit_to_json (const GstStructure *report);

G_END_DECLS
