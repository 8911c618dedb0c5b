/* Pipeline descriptions, as users type them: as for gst-launch-1.0, with a script's comments,
 * continued lines and quotes around caps.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* A whole pipeline, with our defaults on each appsink and appsrc. The reference is not floating. */
GstElement *gdl_parse_pipeline (const gchar *description, GError **error);

/* Elements to follow a source, as a floating bin with ghost pads. */
GstElement *gdl_parse_bin (const gchar *description, GError **error);

/* Whether it has only comments and white space. */
gboolean gdl_parse_is_blank (const gchar *description);

/* A bin that only groups elements, unlike an element that happens to be a bin. */
gboolean gdl_is_plain_bin (gpointer object);

/* The elements of @bin and of the plain bins in it, in the order of their adding. It owns them, and
 * no other thread may be adding any. */
GPtrArray *gdl_parse_list_elements (GstElement *bin);

gboolean gdl_element_has_engine (GstElement *element);

/* Not a bin that has a sink inside and an output too. */
gboolean gdl_element_is_sink (GstElement *element);
