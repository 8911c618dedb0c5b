/* The event that tells downstream how many frames were dropped under load.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* The serialized custom event `dlpack-dropped`, with the field `frames`. It takes the place of the
 * dropped frames: whoever drops sends it before the next frame, or before EOS. */
GstEvent *gdl_event_new_dropped (guint64 frames);

/* 0 for any other event. */
guint64 gdl_event_get_dropped (GstEvent *event);
