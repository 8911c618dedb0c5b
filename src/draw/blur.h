/* Which parts of a stream's frames are blurred.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/ledger.h"
#include "draw/sketch.h"

/* For one thread at a time. */
typedef struct GdlBlur GdlBlur;

/* @labels (nullable) has commas between them, or is `*`. Warnings go to @ledger, which must outlive
 * the result. */
GdlBlur *gdl_blur_new (const gchar *labels, GdlLedger *ledger);
void gdl_blur_free (GdlBlur *blur);

const gchar *const *gdl_blur_get_labels (const GdlBlur *blur);

/* Adds a frame's blurs to @sketch, which is empty. @skipped says that a model passed over it. */
void gdl_blur_draw (GdlBlur *blur, const GdlAnnotations *annotations, gboolean skipped,
                    GdlSketch *sketch);

/* Warns of labels that were never found, which may be misspelt. */
void gdl_blur_review (GdlBlur *blur);
