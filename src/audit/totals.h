/* Adding up copies, and what can be said about them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "audit/origin.h"

typedef enum {
  GDL_DIRECTION_UNKNOWN,
  GDL_DIRECTION_UPLOAD,
  GDL_DIRECTION_DOWNLOAD,
  GDL_DIRECTION_DEVICE,
  GDL_DIRECTION_HOST,
  GDL_DIRECTION_PEER,
} GdlDirection;

typedef struct {
  GdlCopyOrigin origin;
  GdlDirection direction;
  guint64 size; /* in bytes; 0 where the driver does not say */
  gboolean in_graph;
} GdlDriverCopy;

/* Not thread-safe. */
typedef struct GdlAuditTotals GdlAuditTotals;

GdlAuditTotals *gdl_audit_totals_new (void);
void gdl_audit_totals_free (GdlAuditTotals *totals);

void gdl_audit_totals_add_copy (GdlAuditTotals *totals, const GdlDriverCopy *copy);
void gdl_audit_totals_add_lost (GdlAuditTotals *totals, guint64 records);

/* As GdlFrameFunc. */
void gdl_audit_totals_add_frame (GdlAuditTotals *totals, const gchar *element, gboolean is_new);

/* As gst_dlpack_audit_stop() documents it. */
GstStructure *gdl_audit_totals_report (GdlAuditTotals *totals);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlAuditTotals, gdl_audit_totals_free)
