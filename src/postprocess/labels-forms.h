/* The readers behind gdl_labels_load(). Each adds to @labels, and its error is a clause that does
 * not name the file. Text is UTF-8.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/labels.h"

#include <json-glib/json-glib.h>

/* labels-lines.c: a name on each line, with or without an index. It cuts up @text. */
gboolean gdl_labels_read_lines (GdlLabels *labels, gchar *text, GError **error);

/* labels-tree.c: a list, a map between indices and names, or a list of objects with both. */
gboolean gdl_labels_read_node (GdlLabels *labels, JsonNode *node, GError **error);

/* Any of those, alone or under a usual key. For text that is not JSON at all, the first fails with
 * GST_DLPACK_ERROR_UNSUPPORTED and leaves @labels alone. */
gboolean gdl_labels_read_json (GdlLabels *labels, const gchar *text, GError **error);
gboolean gdl_labels_read_yaml (GdlLabels *labels, const gchar *text, GError **error);
