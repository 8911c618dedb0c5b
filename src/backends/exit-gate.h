/* Keeps our threads out of a runtime that the exiting process is tearing down.
 *
 * Each module that compiles exit-gate.c has a gate of its own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

G_BEGIN_DECLS

/* Brackets a use of the runtime; it nests. After FALSE, leave the runtime alone, and leak. */
gboolean gdl_exit_gate_enter (void);
void gdl_exit_gate_leave (void);

/* Admits nobody from now on, and waits a few seconds for those inside. FALSE where some remain. */
gboolean gdl_exit_gate_close (void);

/* Whether the gate was closed on someone, who may then never finish. */
gboolean gdl_exit_gate_gave_up (void);

G_END_DECLS
