/* Releasing memory only after the device has finished with it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* Calls @release (@data) once all @events have happened: at once where they have, and otherwise on
 * a thread of ours, so that the caller never blocks. Takes references of its own to the events. */
void gdl_release_after (GdlEvent *const *events, guint n_events, GDestroyNotify release,
                        gpointer data);
