/* Stated settings over their defaults.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/settings-table.h"

struct GdlSettings {
  GstStructure *stated;
};

static const GdlSetting *
get_table (void)
{
  static GdlSetting *table;

  if (g_once_init_enter_pointer (&table))
    g_once_init_leave_pointer (&table, gdl_settings_table_new ());
  return table;
}

static const GdlSetting *
find (const gchar *name)
{
  for (const GdlSetting *setting = get_table (); setting->spec; setting++)
    if (g_str_equal (setting->spec->name, name))
      return setting;
  return NULL;
}

GdlSettings *
gdl_settings_new (void)
{
  GdlSettings *settings = g_new (GdlSettings, 1);

  settings->stated = gst_structure_new_empty ("settings");
  return settings;
}

GdlSettings *
gdl_settings_copy (const GdlSettings *settings)
{
  GdlSettings *copy = g_new (GdlSettings, 1);

  copy->stated = gst_structure_copy (settings->stated);
  return copy;
}

void
gdl_settings_free (GdlSettings *settings)
{
  gst_structure_free (settings->stated);
  g_free (settings);
}

void
gdl_settings_install (GObjectClass *klass, GdlSettingsGroup groups, guint first_id)
{
  g_autofree GdlSetting *table = NULL;

  /* Two classes can be set up at once, and only one of them may register the enumerations. */
  get_table ();
  table = gdl_settings_table_new ();
  for (guint i = 0; table[i].spec; i++) {
    if (table[i].group & groups)
      g_object_class_install_property (klass, first_id + i, table[i].spec);
    else
      g_param_spec_unref (g_param_spec_ref_sink (table[i].spec));
  }
}

void
gdl_settings_set_value (GdlSettings *settings, const gchar *name, const GValue *value)
{
  const gchar *text = G_VALUE_HOLDS_STRING (value) ? g_value_get_string (value) : "not text";

  if (!text || !*text) {
    gst_structure_remove_field (settings->stated, name);
  } else if (G_VALUE_HOLDS_STRING (value)) {
    /* Boxed, because a structure takes only UTF-8 text, and a path need not be that. */
    g_autoptr (GBytes) bytes = g_bytes_new (text, strlen (text) + 1);

    gst_structure_set (settings->stated, name, G_TYPE_BYTES, bytes, NULL);
  } else {
    gst_structure_set_value (settings->stated, name, value);
  }
}

static const GValue *
peek (const GdlSettings *settings, const gchar *name)
{
  const GValue *value = gst_structure_get_value (settings->stated, name);

  return value ? value : g_param_spec_get_default_value (find (name)->spec);
}

void
gdl_settings_get_value (const GdlSettings *settings, const gchar *name, GValue *value)
{
  if (G_VALUE_HOLDS_STRING (value))
    g_value_set_string (value, gdl_settings_get_string (settings, name));
  else
    g_value_copy (peek (settings, name), value);
}

static gchar *
describe_values (GParamSpec *spec)
{
  gchar least[G_ASCII_DTOSTR_BUF_SIZE], most[G_ASCII_DTOSTR_BUF_SIZE];
  GString *list;

  if (G_IS_PARAM_SPEC_UINT (spec))
    return g_strdup_printf ("a whole number from %u to %u", G_PARAM_SPEC_UINT (spec)->minimum,
                            G_PARAM_SPEC_UINT (spec)->maximum);
  if (G_IS_PARAM_SPEC_UINT64 (spec))
    return g_strdup_printf ("a whole number up to %" G_GUINT64_FORMAT,
                            G_PARAM_SPEC_UINT64 (spec)->maximum);
  if (G_IS_PARAM_SPEC_DOUBLE (spec))
    return g_strdup_printf (
        "a number from %s to %s",
        g_ascii_formatd (least, sizeof least, "%g", G_PARAM_SPEC_DOUBLE (spec)->minimum),
        g_ascii_formatd (most, sizeof most, "%g", G_PARAM_SPEC_DOUBLE (spec)->maximum));
  list = g_string_new ("one of");
  for (guint i = 0; i < G_PARAM_SPEC_ENUM (spec)->enum_class->n_values; i++)
    g_string_append_printf (list, "%s %s", i ? "," : "",
                            G_PARAM_SPEC_ENUM (spec)->enum_class->values[i].value_nick);
  return g_string_free (list, FALSE);
}

gboolean
gdl_settings_set_text (GdlSettings *settings, GdlSettingsGroup groups, const gchar *name,
                       const gchar *text, GError **error)
{
  g_autofree gchar *canonical = g_strdelimit (g_strdup (name), "_", '-');
  const GdlSetting *setting = find (canonical);
  g_auto (GValue) value = G_VALUE_INIT;

  if (!setting || !(setting->group & groups))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "There is no setting '%s' here. gst-inspect-1.0 dlpackconvert lists those of "
                     "preprocessing.",
                     name);
  g_value_init (&value, setting->spec->value_type);
  if (G_VALUE_HOLDS_STRING (&value)) {
    g_value_set_string (&value, text);
  } else if (!*text || !gst_value_deserialize (&value, text) ||
             !g_param_value_is_valid (setting->spec, &value)) {
    g_autofree gchar *values = describe_values (setting->spec);

    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "'%s' is not a value of %s. Give %s.", text,
                     canonical, values);
  }
  gdl_settings_set_value (settings, canonical, &value);
  return TRUE;
}

gboolean
gdl_settings_is_stated (const GdlSettings *settings, const gchar *name)
{
  return gst_structure_has_field (settings->stated, name);
}

const gchar *
gdl_settings_find_stated (const GdlSettings *settings, GdlSettingsGroup groups)
{
  for (const GdlSetting *setting = get_table (); setting->spec; setting++)
    if ((setting->group & groups) && gdl_settings_is_stated (settings, setting->spec->name))
      return setting->spec->name;
  return NULL;
}

const gchar *
gdl_settings_get_string (const GdlSettings *settings, const gchar *name)
{
  const GValue *value = peek (settings, name);

  return G_VALUE_HOLDS_STRING (value) ? g_value_get_string (value)
                                      : g_bytes_get_data (g_value_get_boxed (value), NULL);
}

gint
gdl_settings_get_enum (const GdlSettings *settings, const gchar *name)
{
  return g_value_get_enum (peek (settings, name));
}

guint
gdl_settings_get_uint (const GdlSettings *settings, const gchar *name)
{
  return g_value_get_uint (peek (settings, name));
}

guint64
gdl_settings_get_uint64 (const GdlSettings *settings, const gchar *name)
{
  return g_value_get_uint64 (peek (settings, name));
}

gdouble
gdl_settings_get_double (const GdlSettings *settings, const gchar *name)
{
  return g_value_get_double (peek (settings, name));
}

const gchar *
gdl_settings_get_nick (const gchar *name, gint value)
{
  return g_enum_get_value (G_PARAM_SPEC_ENUM (find (name)->spec)->enum_class, value)->value_nick;
}
