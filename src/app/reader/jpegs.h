/* JPEG files that follow each other in a reader's list, decoded on the GPU as one batch.
 *
 * It takes only pictures that are sure to succeed. Any other is read alone, and so gets a report.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/workers.h"

/* For one thread at a time. Positions are in the list's order. */
typedef struct GdlJpegs GdlJpegs;

/* For the sources from @position on that are named as JPEG files, up to a fair share for one of
 * @n_workers. NULL where there are none, or the GPU cannot decode them. It reads nothing yet, and
 * borrows its arguments. @pool has the device's memory. */
GdlJpegs *gdl_jpegs_new (const GdlReaderContext *context, const GdlSourceList *sources,
                         GdlPool *pool, guint position, guint n_workers);
void gdl_jpegs_free (GdlJpegs *jpegs);

/* The position after its last. */
guint gdl_jpegs_get_end (const GdlJpegs *jpegs);

/* Puts some pictures into batches, from that of @position on, and gives their number. With 0 that
 * one is left to be read alone. @position must rise from call to call. */
guint gdl_jpegs_write (GdlJpegs *jpegs, guint position);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlJpegs, gdl_jpegs_free)
