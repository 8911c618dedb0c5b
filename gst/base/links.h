/* Following a pipeline's links.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* All source pads upstream of a sink pad, or all sink pads downstream of a source pad, but for
 * those of bins. The array holds references. */
GPtrArray *gdl_pad_list_linked (GstPad *pad);
