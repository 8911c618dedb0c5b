/* Ending a pipeline early, or after an error, so that the frames under way reach its sinks.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Except for gdl_drain_block(), it is not thread-safe, and not for streaming threads. */
typedef struct GdlDrain GdlDrain;

/* Borrows @elements, from gdl_parse_list_elements(). Nothing happens until it is advanced. */
GdlDrain *gdl_drain_new (const GPtrArray *elements);
void gdl_drain_free (GdlDrain *drain);

/* Call it while @source is posting an error. A decoder that hears of the error still pushes the
 * frames that it holds, which would reach the sinks with the failed frame missing before them. */
void gdl_drain_block (const GdlDrain *drain, GstObject *source);

/* @source has posted an error. */
void gdl_drain_add_failure (GdlDrain *drain, GstObject *source);

/* Call it every few milliseconds while the pipeline is meant to play and no other thread changes
 * its state, until it gives TRUE: nothing more will reach a sink. It does not wait. */
gboolean gdl_drain_advance (GdlDrain *drain);
