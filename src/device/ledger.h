/* Copy accounting: every copy of a frame or a tensor is admitted by a ledger first.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef enum {
  GDL_COPY_UPLOAD,
  GDL_COPY_DOWNLOAD,
  GDL_COPY_DEVICE,
  GDL_COPY_HOST,
  GDL_COPY_N_KINDS,
} GdlCopyKind;

typedef enum {
  GDL_ZERO_COPY_PREFER,
  GDL_ZERO_COPY_REQUIRE,
} GdlZeroCopy;

/* Thread-safe and reference counted: tensors keep their element's ledger after it is gone. */
typedef struct GdlLedger GdlLedger;

/* Warnings are posted on @element's bus (held weakly), or only logged where it is NULL. */
GdlLedger *gdl_ledger_new (GstElement *element, GdlZeroCopy policy);

/* Warnings go to @warn instead, on any thread, so the ledger must not be used after @user_data. */
typedef void (*GdlWarnFunc) (gpointer user_data, const gchar *text);
GdlLedger *gdl_ledger_new_for_func (const gchar *name, GdlZeroCopy policy, GdlWarnFunc warn,
                                    gpointer user_data);
GdlLedger *gdl_ledger_ref (GdlLedger *ledger);
void gdl_ledger_unref (GdlLedger *ledger);

/* For the copies that follow. */
void gdl_ledger_set_policy (GdlLedger *ledger, GdlZeroCopy policy);

/* Counts a copy that is about to be made, or refuses it under `require`. @cause says why it is
 * needed and how to avoid it, and is warned of once. A NULL @cause is a copy that the user asked
 * for, which is counted and nothing else. With a NULL @ledger only the process's totals count. */
gboolean gdl_ledger_admit (GdlLedger *ledger, GdlCopyKind kind, gsize bytes, const gchar *cause,
                           GError **error);

/* Posts @text as a warning, unless this ledger has posted the same text before. */
void gdl_ledger_warn_once (GdlLedger *ledger, const gchar *text);

/* Posts @error on the element's bus, for a failure in a call that cannot return it. */
void gdl_ledger_report (GdlLedger *ledger, const GError *error);

/* Sets the guint64 fields `copies`, `copied-bytes`, and `KIND-copies` and `KIND-bytes` for
 * `upload`, `download`, `device` and `host`. A NULL @ledger gives the process's totals. */
void gdl_ledger_describe (GdlLedger *ledger, GstStructure *stats);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlLedger, gdl_ledger_unref)
