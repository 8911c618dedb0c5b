/* Copy accounting: every copy of a frame or a tensor is admitted by a counter first.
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

/* Thread-safe and reference counted: tensors keep their element's counter after it is gone. */
typedef struct GdlCopyCounter GdlCopyCounter;

/* Warnings are posted on @element's bus (held weakly), or only logged where it is NULL. */
GdlCopyCounter *gdl_copy_counter_new (GstElement *element, GdlZeroCopy policy);

/* Warnings go to @warn instead, on any thread, so the counter must not be used after @user_data. */
typedef void (*GdlWarnFunc) (gpointer user_data, const gchar *text);
GdlCopyCounter *gdl_copy_counter_new_for_func (const gchar *name, GdlZeroCopy policy,
                                               GdlWarnFunc warn, gpointer user_data);
GdlCopyCounter *gdl_copy_counter_ref (GdlCopyCounter *counter);
void gdl_copy_counter_unref (GdlCopyCounter *counter);

/* For the copies that follow. */
void gdl_copy_counter_set_policy (GdlCopyCounter *counter, GdlZeroCopy policy);

/* Counts a copy that is about to be made, or refuses it under `require`. @cause says why it is
 * needed and how to avoid it, and is warned of once. A NULL @cause is a copy that the user asked
 * for, which is counted and nothing else. With a NULL @counter only the process's totals count. */
gboolean gdl_copy_counter_admit (GdlCopyCounter *counter, GdlCopyKind kind, gsize bytes,
                                 const gchar *cause, GError **error);

/* Posts @text as a warning, unless this counter has posted the same text before. */
void gdl_copy_counter_warn_once (GdlCopyCounter *counter, const gchar *text);

/* Posts @error on the element's bus, for a failure in a call that cannot return it. */
void gdl_copy_counter_report (GdlCopyCounter *counter, const GError *error);

/* Sets the guint64 fields `copies`, `copied-bytes`, and `KIND-copies` and `KIND-bytes` for
 * `upload`, `download`, `device` and `host`. A NULL @counter gives the process's totals. */
void gdl_copy_counter_describe (GdlCopyCounter *counter, GstStructure *stats);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlCopyCounter, gdl_copy_counter_unref)
