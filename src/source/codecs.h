/* Finding the stock elements that can decode a stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* The best decoder for @caps, floating, or NULL: one of @device's own where that is a GPU, already
 * given its primary context, and a software one on the host. */
GstElement *gdl_codecs_make_decoder (GstCaps *caps, GdlDevice *device);

/* Why the plugin of a decoder for @caps does not load, or NULL where there is no such plugin. */
gchar *gdl_codecs_find_load_failure (GstCaps *caps);

/* Whether the decoders of @factory take @caps, as they are or once a parser has repacked them. */
gboolean gdl_codecs_can_decode (GstElementFactory *factory, GstCaps *caps);

/* For a live stream, which is one of many: a software decoder takes a thread for each core. */
void gdl_codecs_limit_threads (GstElement *decoder, GstCaps *caps);

/* The parser that has to repack @caps for @decoder, floating, or NULL where none has to. */
GstElement *gdl_codecs_make_parser (GstElement *decoder, GstCaps *caps);

/* Such as `H.264 (High 4:2:2 Profile), 640x360`. */
gchar *gdl_codecs_describe (GstCaps *caps);
