/* An audit's report as text and as JSON.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/common.h"

#include <json-glib/json-glib.h>

#define MAX_ROWS 40

static guint64
get_count (const GstStructure *fields, const gchar *name)
{
  guint64 count = 0;

  gst_structure_get_uint64 (fields, name, &count);
  return count;
}

static gboolean
get_flag (const GstStructure *fields, const gchar *name)
{
  gboolean flag = FALSE;

  gst_structure_get_boolean (fields, name, &flag);
  return flag;
}

static GPtrArray *
get_groups (const GstStructure *report, gboolean steady)
{
  const GValue *all = gst_structure_get_value (report, "groups");
  GPtrArray *groups = g_ptr_array_new ();

  for (guint i = 0; i < gst_value_array_get_size (all); i++) {
    GstStructure *group = g_value_get_boxed (gst_value_array_get_value (all, i));

    if (get_flag (group, "steady") == steady)
      g_ptr_array_add (groups, group);
  }
  return groups;
}

static void
print_amount (GString *text, guint64 copies, guint64 bytes)
{
  g_string_append_printf (text, "%" G_GUINT64_FORMAT " %s, %" G_GUINT64_FORMAT " bytes\n", copies,
                          copies == 1 ? "copy" : "copies", bytes);
}

static void
print_row (GString *text, const GstStructure *group)
{
  guint64 size = get_count (group, "size");
  g_autofree gchar *bytes = size ? g_strdup_printf ("%" G_GUINT64_FORMAT, size) : g_strdup ("?");
  gchar rate[G_ASCII_DTOSTR_BUF_SIZE];
  gdouble per_frame = 0;

  gst_structure_get_double (group, "per-frame", &per_frame);
  g_string_append_printf (
      text, "    %-20s %-9s %10s %9" G_GUINT64_FORMAT " %9s%s\n",
      gst_structure_get_string (group, "element"), gst_structure_get_string (group, "direction"),
      bytes, get_count (group, "count"), g_ascii_formatd (rate, sizeof rate, "%.3f", per_frame),
      get_flag (group, "in-graph") ? "  in a graph" : "");
}

static void
print_remedies (GString *text, const GPtrArray *groups)
{
  g_autoptr (GHashTable) said = g_hash_table_new (g_str_hash, g_str_equal);

  for (guint i = 0; i < groups->len; i++) {
    const gchar *remedy = gst_structure_get_string (groups->pdata[i], "remedy");

    if (*remedy && g_hash_table_add (said, (gpointer)remedy))
      g_string_append_printf (text, "  %s: %s\n",
                              gst_structure_get_string (groups->pdata[i], "element"), remedy);
  }
}

static void
print_steady_state (GString *text, const GstStructure *report)
{
  g_autoptr (GPtrArray) groups = get_groups (report, TRUE);

  if (!groups->len) {
    if (get_count (report, "frames") && !get_count (report, "lost"))
      g_string_append (text, "  While frames flowed: no copies\n");
    return;
  }
  g_string_append (text, "  While frames flowed: ");
  print_amount (text, get_count (report, "steady-copies"), get_count (report, "steady-bytes"));
  g_string_append_printf (text, "    %-20s %-9s %10s %9s %9s\n", "issued by", "direction",
                          "bytes each", "copies", "per frame");
  for (guint i = 0; i < MIN (groups->len, MAX_ROWS); i++)
    print_row (text, groups->pdata[i]);
  if (groups->len > MAX_ROWS)
    g_string_append_printf (text, "    and %u smaller kinds\n", groups->len - MAX_ROWS);
  print_remedies (text, groups);
}

static gboolean
share_field (const GstStructure *a, const GstStructure *b, const gchar *name)
{
  return g_str_equal (gst_structure_get_string (a, name), gst_structure_get_string (b, name));
}

/* Weights come in hundreds of sizes, so there is one line for each element and direction. */
static void
print_start_up (GString *text, const GstStructure *report)
{
  g_autoptr (GPtrArray) groups = get_groups (report, FALSE);

  if (groups->len)
    g_string_append (text, get_count (report, "frames") ? "  At start-up only:\n"
                                                        : "  With no frames flowing:\n");
  while (groups->len) {
    const GstStructure *first = groups->pdata[0];
    guint64 copies = 0;
    guint64 bytes = 0;

    for (guint i = groups->len; i-- > 0;) {
      const GstStructure *group = groups->pdata[i];

      if (share_field (first, group, "element") && share_field (first, group, "direction")) {
        copies += get_count (group, "count");
        bytes += get_count (group, "count") * get_count (group, "size");
        g_ptr_array_remove_index (groups, i);
      }
    }
    g_string_append_printf (text, "    %-20s %-9s ", gst_structure_get_string (first, "element"),
                            gst_structure_get_string (first, "direction"));
    print_amount (text, copies, bytes);
  }
}

gchar *
gst_dlpack_audit_to_text (const GstStructure *report)
{
  g_return_val_if_fail (report && gst_structure_has_name (report, "dlpack-audit"), NULL);

  GString *text = g_string_new (NULL);
  g_string_append_printf (text, "dlpackaudit: %" G_GUINT64_FORMAT " frames; the CUDA driver made ",
                          get_count (report, "frames"));
  if (get_count (report, "lost"))
    g_string_append (text, "at least ");
  print_amount (text, get_count (report, "copies"), get_count (report, "bytes"));
  if (get_count (report, "lost"))
    g_string_append_printf (text, "  INCOMPLETE: CUPTI lost %" G_GUINT64_FORMAT " records.\n",
                            get_count (report, "lost"));
  print_steady_state (text, report);
  print_start_up (text, report);
  return g_string_free (text, FALSE);
}

static void
build_object (JsonBuilder *json, const GstStructure *fields)
{
  json_builder_begin_object (json);
  for (gint i = 0; i < gst_structure_n_fields (fields); i++) {
    const gchar *name = gst_structure_nth_field_name (fields, i);
    const GValue *value = gst_structure_get_value (fields, name);
    g_autofree gchar *key = g_strdelimit (g_strdup (name), "-", '_');

    json_builder_set_member_name (json, key);
    if (G_VALUE_HOLDS_UINT64 (value)) {
      json_builder_add_int_value (json, g_value_get_uint64 (value));
    } else if (G_VALUE_HOLDS_DOUBLE (value)) {
      json_builder_add_double_value (json, g_value_get_double (value));
    } else if (G_VALUE_HOLDS_BOOLEAN (value)) {
      json_builder_add_boolean_value (json, g_value_get_boolean (value));
    } else if (G_VALUE_HOLDS_STRING (value)) {
      json_builder_add_string_value (json, g_value_get_string (value));
    } else {
      json_builder_begin_array (json);
      for (guint item = 0; item < gst_value_array_get_size (value); item++)
        build_object (json, g_value_get_boxed (gst_value_array_get_value (value, item)));
      json_builder_end_array (json);
    }
  }
  json_builder_end_object (json);
}

gchar *
gst_dlpack_audit_to_json (const GstStructure *report)
{
  g_return_val_if_fail (report && gst_structure_has_name (report, "dlpack-audit"), NULL);

  g_autoptr (JsonBuilder) json = json_builder_new ();
  build_object (json, report);
  g_autoptr (JsonNode) root = json_builder_get_root (json);
  return json_to_string (root, FALSE);
}
