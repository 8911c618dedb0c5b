/* Reading events and queries, our own event, and event functions that tell a flush from an error.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* In place of gst_pad_set_event_function(), for a @sink whose @function pushes events out of @src.
 *
 * Upstream fault: GStreamer turns a plain FALSE for a sticky event into ERROR or NOT_NEGOTIATED,
 * even in a flush, and the source posts that. Seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gstreamer/gst/gstpad.c
 *
 * Here it is FLUSHING where @src takes no events: in a flush, in a stop, and after the EOS with
 * which a failed element ends its branch. @src is borrowed, so both pads must belong to one
 * element. */
void gdl_pad_set_event_function (GstPad *sink, GstPadEventFunction function, GstPad *src);

/* The serialized custom event `dlpack-dropped`, with the field `frames`. It takes the place of the
 * dropped frames: whoever drops sends it before the next frame, or before EOS. */
GstEvent *gdl_event_new_dropped (guint64 frames);

/* 0 for any other event. */
guint64 gdl_event_get_dropped (GstEvent *event);

/* Borrowed from @item, which may be any data of a pad. NULL unless that is a caps event. */
GstCaps *gdl_event_get_caps (gpointer item);

gboolean gdl_query_has_name (GstQuery *query, const gchar *name);
