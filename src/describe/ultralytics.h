/* The metadata that Ultralytics puts in a model's file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"
#include "describe/layer.h"

/* Class names as Python prints them: `{0: 'cat', 1: "hen's egg"}` or `['cat', 'dog']`. NULL, with
 * @failed_at set to a byte's offset, for anything else. @text is UTF-8. */
GdlLabels *gdl_names_parse (const gchar *text, gsize *failed_at);

/* Any model's `names` become labels. The rest is read only where the file is Ultralytics'. */
void gdl_ultralytics_read (GdlLayer *layer, const GdlModelInfo *model);
