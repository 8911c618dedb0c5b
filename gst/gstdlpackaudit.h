/* The dlpackaudit tracer.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

#define GST_TYPE_DLPACK_AUDIT_TRACER (gst_dlpack_audit_tracer_get_type ())
G_DECLARE_FINAL_TYPE (GstDLPackAuditTracer, gst_dlpack_audit_tracer, GST, DLPACK_AUDIT_TRACER,
                      GstTracer)
