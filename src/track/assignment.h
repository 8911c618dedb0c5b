/* The best pairing of rows with columns, where only some pairs are allowed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#define GDL_UNPAIRED G_MAXUINT

/* For one thread at a time. Use it again and again, and it stops allocating. */
typedef struct GdlAssignment GdlAssignment;

GdlAssignment *gdl_assignment_new (void);
void gdl_assignment_free (GdlAssignment *assignment);

/* Forgets all rows. */
void gdl_assignment_begin (GdlAssignment *assignment, guint n_columns);

/* Lets the row that is in the making have @column, for a finite @gain. */
void gdl_assignment_allow (GdlAssignment *assignment, guint column, gdouble gain);

/* Completes the row, and pairs all rows so far for the greatest sum of gains. */
void gdl_assignment_end_row (GdlAssignment *assignment);

/* The row that has @column, counted from 0, or GDL_UNPAIRED. */
guint gdl_assignment_get_row (const GdlAssignment *assignment, guint column);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlAssignment, gdl_assignment_free)
