/* What dlpackjson tells dlpackbrokersink.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* Behind a funnel, only this tells two streams of one name apart. @line does not hold @writer. */
void gdl_line_set_writer (GstBuffer *line, GstElement *writer);

/* Whether a dlpackbrokersink is downstream of @srcpad. */
gboolean gdl_pad_leads_to_broker (GstPad *srcpad);
