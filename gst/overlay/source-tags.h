/* Keeping what a source says of itself, such as its cover picture and its location, out of a
 * blurred stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* For the streaming thread. All 0 is a stream whose tags pass. */
typedef struct {
  gboolean are_hidden;
  GstTagList *passed; /* nullable: each kind of tag that went out while they were not */
} GdlSourceTags;

void gdl_source_tags_clear (GdlSourceTags *tags);

/* After a change, the sticky tags of @sinkpad are sent out of @srcpad again. */
void gdl_source_tags_set_hidden (GdlSourceTags *tags, gboolean are_hidden, GstPad *sinkpad,
                                 GstPad *srcpad);

/* Pushes what may pass of @event, a TAG or a TOC, which it takes. */
gboolean gdl_source_tags_forward (GdlSourceTags *tags, GstEvent *event, GstPad *srcpad);

/* Takes @buffer, and returns it without the source's data that an encoder would write again. */
GstBuffer *gdl_source_tags_filter_frame (const GdlSourceTags *tags, GstBuffer *buffer);
