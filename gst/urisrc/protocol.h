/* What has to be known about the stock source elements of each protocol.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/source.h"

/* Allowed for the first data, on top of `stall-timeout`. */
#define GDL_HANDSHAKE_SECONDS 2

/* FALSE where it is known to be live, whatever a server would answer. */
gboolean gdl_protocol_may_be_file (const gchar *location, GdlLiveness stated);

/* Whether @source_element, made by gdl_location_open(), is to be read as a live source. */
gboolean gdl_protocol_is_live (const gchar *location, GstElement *source_element,
                               GdlLiveness stated);

/* @source must outlast @source_element's streaming. */
void gdl_protocol_configure (GstElement *source_element, GdlSource *source);

/* Whether @message, from a stock element that reads from a network, is kept from the application.
 */
gboolean gdl_protocol_is_private (GstMessage *message);

/* The cause and the remedy of @source_element's failure to read, whose own words are @cause. */
gchar *gdl_protocol_explain (const GdlSource *source, GstElement *source_element,
                             GstMessage *message, const gchar *cause);
