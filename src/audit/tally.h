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
typedef struct GdlTally GdlTally;

GdlTally *gdl_tally_new (void);
void gdl_tally_free (GdlTally *tally);

void gdl_tally_add_copy (GdlTally *tally, const GdlDriverCopy *copy);
void gdl_tally_add_lost (GdlTally *tally, guint64 records);

/* As GdlFrameFunc. */
void gdl_tally_add_frame (GdlTally *tally, const gchar *element, gboolean is_new);

/* As gst_dlpack_audit_stop() documents it. */
GstStructure *gdl_tally_report (GdlTally *tally);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlTally, gdl_tally_free)
