/* Telling an audit of frames that pass through no pad, as a reader's do.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* The calling thread begins a source. Until its first frame, its copies are those of start-up. */
void gdl_audit_note_start (void);

void gdl_audit_note_frames (guint count);

/* Between these, the calling thread does the work of the thread of that static name. */
void gdl_audit_enter (const gchar *thread);
void gdl_audit_leave (void);
