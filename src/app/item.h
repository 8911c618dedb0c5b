/* Making the items that streams deliver.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* @stream is a GRefString. These take @buffer, @caps and @message; the last two may be NULL. */
GstDLPackItem *gdl_item_new_frame (gchar *stream, GstBuffer *buffer, GstCaps *caps);
GstDLPackItem *gdl_item_new (gchar *stream, GstDLPackItemKind kind, GstMessage *message);
