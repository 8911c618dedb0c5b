/* Keeping a source element out of graph dumps, which print its URI and its password.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* An element with no pads that runs another, and is no bin, so nothing looks inside it. */
#define GDL_TYPE_SOURCE_WRAPPER (gdl_source_wrapper_get_type ())
G_DECLARE_FINAL_TYPE (GdlSourceWrapper, gdl_source_wrapper, GDL, SOURCE_WRAPPER, GstElement)

/* Floating, and takes the floating @source_element. Link that with GST_PAD_LINK_CHECK_NOTHING. */
GstElement *gdl_source_wrapper_new (GstElement *source_element);
