/* Errors and warnings on the bus.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Posts @error's message as the text that users see, under the nearest of GStreamer's own codes. */
void gdl_report_error (GstElement *element, const GError *error);

/* Under gst-launch-1.0, which shows neither with -q, these two also print to standard error. */
void gdl_report_warning (GstElement *element, const gchar *text);
void gdl_report_info (GstElement *element, const gchar *text);

/* A warning of a copy. Its details have @kind, the field of `stats` that counts it, as `copy`. */
void gdl_report_copy (GstElement *element, const gchar *text, const gchar *kind);
