/* Finding the stock elements that can decode a stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* The best decoder for @caps, floating, or NULL: one of @device's own where that is a GPU, already
 * given its primary context, and a software one on the host. */
GstElement *gdl_factories_make_decoder (GstCaps *caps, GdlDevice *device);

/* Whether the decoders of @factory take @caps, as they are or once a parser has repacked them. */
gboolean gdl_factories_can_decode (GstElementFactory *factory, GstCaps *caps);

/* Whether they take @caps as they are. */
gboolean gdl_factories_can_sink (GstElementFactory *factory, GstCaps *caps);

/* For a live stream, which is one of many: a software decoder takes a thread for each core. */
guint gdl_factories_count_threads (GstCaps *caps);
void gdl_factories_limit_threads (GstElement *decoder, GstCaps *caps);

/* A parser that can repack @caps, floating, or NULL. */
GstElement *gdl_factories_make_parser (GstCaps *caps);

/* Such as `H.264 (High 4:2:2 Profile), 640x360`. */
gchar *gdl_factories_describe (GstCaps *caps);
