/* The values that a property can have, in words.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/ranges.h"

gchar *
gdl_format_real (gdouble number)
{
  gchar text[G_ASCII_DTOSTR_BUF_SIZE];

  return g_strdup (g_ascii_formatd (text, sizeof text, "%.15g", number));
}

static gchar *
list_nicks (const GEnumClass *choices)
{
  GString *list = g_string_new ("one of");

  for (guint i = 0; i < choices->n_values; i++)
    g_string_append_printf (list, "%s %s", i ? "," : "", choices->values[i].value_nick);
  return g_string_free (list, FALSE);
}

gchar *
gdl_param_spec_describe_values (GParamSpec *spec)
{
  g_autofree gchar *least = NULL, *most = NULL;

  if (G_IS_PARAM_SPEC_BOOLEAN (spec))
    return g_strdup ("true or false");
  if (G_IS_PARAM_SPEC_ENUM (spec))
    return list_nicks (G_PARAM_SPEC_ENUM (spec)->enum_class);
  if (G_IS_PARAM_SPEC_INT (spec))
    return g_strdup_printf ("a whole number from %d to %d", G_PARAM_SPEC_INT (spec)->minimum,
                            G_PARAM_SPEC_INT (spec)->maximum);
  if (G_IS_PARAM_SPEC_UINT (spec))
    return g_strdup_printf ("a whole number from %u to %u", G_PARAM_SPEC_UINT (spec)->minimum,
                            G_PARAM_SPEC_UINT (spec)->maximum);
  if (G_IS_PARAM_SPEC_INT64 (spec))
    return g_strdup_printf ("a whole number from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT,
                            G_PARAM_SPEC_INT64 (spec)->minimum, G_PARAM_SPEC_INT64 (spec)->maximum);
  if (G_IS_PARAM_SPEC_UINT64 (spec))
    return g_strdup_printf ("a whole number up to %" G_GUINT64_FORMAT,
                            G_PARAM_SPEC_UINT64 (spec)->maximum);
  if (!G_IS_PARAM_SPEC_DOUBLE (spec))
    return g_strdup ("one of the kind that gst-inspect-1.0 shows");
  least = gdl_format_real (G_PARAM_SPEC_DOUBLE (spec)->minimum);
  most = gdl_format_real (G_PARAM_SPEC_DOUBLE (spec)->maximum);
  return g_strdup_printf ("a number from %s to %s", least, most);
}
