/* Class names.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/labels.h"

#include "common/text.h"

#define REMEMBERED_NUMBERS 32768

#define MOST_NAMED 12

#define STARTS_AT_1                                                                               \
  "They start at 1, and classes count from 0. Number them from 0 or, if class 0 is another such " \
  "as the background, name that too."

GdlLabels *
gdl_labels_new (void)
{
  GdlLabels *labels = g_new0 (GdlLabels, 1);

  labels->names = g_array_new (FALSE, TRUE, sizeof (GQuark));
  return labels;
}

gboolean
gdl_labels_add (GdlLabels *labels, guint64 index, const gchar *name, GError **error)
{
  if (index >= GDL_MOST_CLASSES)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "an index is negative, or %d or more. Number the classes from 0.",
                     GDL_MOST_CLASSES);
  if (gdl_labels_has (labels, (guint)index))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "it names class %u a second time. Give each class one name.", (guint)index);
  if (!g_utf8_validate (name, -1, NULL))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "the escapes in the name of class %u are not UTF-8. Write its letters out.",
                     (guint)index);
  if (index >= labels->names->len)
    g_array_set_size (labels->names, (guint)index + 1);
  g_array_index (labels->names, GQuark, index) = *name ? g_quark_from_string (name) : 0;
  return TRUE;
}

void
gdl_labels_free (GdlLabels *labels)
{
  if (!labels)
    return;
  g_array_unref (labels->names);
  g_free (labels);
}

guint
gdl_labels_count (const GdlLabels *labels)
{
  return labels ? labels->names->len : 0;
}

gboolean
gdl_labels_has (const GdlLabels *labels, guint class_index)
{
  return class_index < gdl_labels_count (labels) &&
         g_array_index (labels->names, GQuark, class_index) != 0;
}

gchar *
gdl_labels_name_nearest (const GPtrArray *names, const gchar *typed)
{
  g_autofree gchar *lower = g_ascii_strdown (typed, -1);
  g_autoptr (GPtrArray) slips = g_ptr_array_new ();
  g_autoptr (GPtrArray) parts = g_ptr_array_new ();
  const GPtrArray *named;
  GString *text;

  for (guint i = 0; i < names->len && slips->len <= MOST_NAMED; i++) {
    gchar *label = names->pdata[i];
    g_autofree gchar *known = g_ascii_strdown (label, -1);

    if (gdl_text_suggest (lower, (const gchar *[]){known, NULL}))
      g_ptr_array_add (slips, label);
    else if (parts->len <= MOST_NAMED &&
             (g_str_match_string (typed, label, TRUE) || g_str_match_string (label, typed, TRUE)))
      g_ptr_array_add (parts, label);
  }
  g_ptr_array_extend (slips, parts, NULL, NULL);
  named = slips->len ? slips : names;
  text = g_string_new (slips->len ? "The nearest labels:" : "The labels:");
  for (guint i = 0; i < MIN (named->len, MOST_NAMED); i++)
    g_string_append_printf (text, "%s '%s'", i ? "," : "", (const gchar *)named->pdata[i]);
  return g_string_free (g_string_append (text, named->len > MOST_NAMED ? " and more" : ""), FALSE);
}

GdlLabelsSource
gdl_labels_get_source (const GdlLabels *labels)
{
  if (!labels)
    return (GdlLabelsSource){0};
  return (GdlLabelsSource){labels->origin, labels->ambiguity,
                           !gdl_labels_has (labels, 0) && gdl_labels_has (labels, 1)};
}

gboolean
gdl_labels_explain (GdlLabelsSource source, GError **error)
{
  GString *message;

  if (!error || !source.origin)
    return FALSE;
  message = g_string_new_take ((*error)->message);
  g_string_append_printf (message, " The labels are from %s.", source.origin);
  if (source.ambiguity)
    g_string_append_printf (message, " %s", source.ambiguity);
  else if (source.starts_at_1)
    g_string_append (message, " " STARTS_AT_1);
  (*error)->message = g_string_free (message, FALSE);
  return FALSE;
}

gboolean
gdl_labels_refuse_ambiguity (GdlLabelsSource source, GError **error)
{
  const gchar *cause = source.ambiguity ? source.ambiguity : STARTS_AT_1;

  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "Cannot use the labels from %s: %c%s The model does not declare its number of "
                   "classes, which could bear them out.",
                   source.origin ? source.origin : "the model", g_ascii_tolower (*cause),
                   cause + 1);
}

/* Remembered, since making a quark takes a lock that all streams share. */
static GQuark
name_by_number (guint class_index)
{
  static _Atomic GQuark remembered[REMEMBERED_NUMBERS];
  GQuark name = class_index < REMEMBERED_NUMBERS ? remembered[class_index] : 0;
  gchar number[16];

  if (name)
    return name;
  g_snprintf (number, sizeof number, "%u", class_index);
  name = g_quark_from_string (number);
  if (class_index < REMEMBERED_NUMBERS)
    remembered[class_index] = name;
  return name;
}

GQuark
gdl_labels_get (const GdlLabels *labels, guint class_index)
{
  if (gdl_labels_has (labels, class_index))
    return g_array_index (labels->names, GQuark, class_index);
  return name_by_number (class_index);
}
