/* The base of dlpackinfer and dlpackconvert: frames go to an engine and leave in order.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/settings.h"

#define GST_TYPE_DLPACK_FILTER (gst_dlpack_filter_get_type ())
G_DECLARE_DERIVABLE_TYPE (GstDLPackFilter, gst_dlpack_filter, GST, DLPACK_FILTER, GstElement)

struct _GstDLPackFilterClass {
  GstElementClass parent_class;
  gboolean with_model;
};

/* Adds the pad templates and the properties. Each subclass calls it from its class_init. */
void gst_dlpack_filter_class_setup (GstDLPackFilterClass *klass, gboolean with_model);
