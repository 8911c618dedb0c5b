/* What has to be known about the stock source elements of each protocol.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "source/source.h"

/* Allowed for the first data, on top of `stall-timeout`. */
#define GDL_HANDSHAKE_SECONDS 2

/* Whether @origin, made by gdl_location_open(), is to be read as a live source. */
gboolean gdl_protocol_is_live (GstElement *origin, GdlLiveness stated);

void gdl_protocol_configure (GstElement *origin, const GdlSourceOptions *options);

/* The cause and the remedy of @origin's resource error, whose own words are @cause. */
gchar *gdl_protocol_explain (GstElement *origin, GstMessage *message, const gchar *cause);
