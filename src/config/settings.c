/* Stated settings over their defaults.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/settings.h"

#include "common/param-spec.h"
#include "common/property.h"
#include "common/text.h"

struct GdlSettings {
  GstStructure *stated, *origins;
  GstCaps *demand;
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
  GdlSettings *settings = g_new0 (GdlSettings, 1);

  settings->stated = gst_structure_new_empty ("settings");
  settings->origins = gst_structure_new_empty ("origins");
  return settings;
}

GdlSettings *
gdl_settings_copy (const GdlSettings *settings)
{
  GdlSettings *copy = g_new0 (GdlSettings, 1);

  copy->stated = gst_structure_copy (settings->stated);
  copy->origins = gst_structure_copy (settings->origins);
  gst_caps_replace (&copy->demand, settings->demand);
  return copy;
}

void
gdl_settings_free (GdlSettings *settings)
{
  gst_structure_free (settings->stated);
  gst_structure_free (settings->origins);
  gst_clear_caps (&settings->demand);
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
    gdl_settings_unset (settings, name);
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

gboolean
gdl_settings_check (const GdlSettings *settings, GError **error)
{
  for (const GdlSetting *setting = get_table (); setting->spec; setting++)
    if (setting->spec->value_type != G_TYPE_STRING &&
        !gdl_param_spec_check (setting->spec, peek (settings, setting->spec->name), error))
      return FALSE;
  return TRUE;
}

static gboolean
refuse_name (GdlSettingsGroup groups, const gchar *name, const gchar *canonical, GError **error)
{
  g_autofree const gchar **names = gdl_settings_list (groups);
  const gchar *meant = gdl_text_suggest (canonical, names);

  if (meant)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "There is no setting '%s' here. Did you mean %s?", name, meant);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "There is no setting '%s' here. gst-inspect-1.0 dlpackconvert lists those of "
                   "preprocessing.",
                   name);
}

gboolean
gdl_settings_set_text (GdlSettings *settings, GdlSettingsGroup groups, const gchar *name,
                       const gchar *text, GError **error)
{
  g_autofree gchar *canonical = g_strdelimit (g_strdup (name), "_", '-');
  const GdlSetting *setting = find (canonical);
  g_auto (GValue) value = G_VALUE_INIT;

  if (!setting || !(setting->group & groups))
    return refuse_name (groups, name, canonical, error);
  if (!gdl_property_parse (setting->spec, text, &value, error))
    return FALSE;
  gdl_settings_set_value (settings, canonical, &value);
  return TRUE;
}

const gchar **
gdl_settings_list (GdlSettingsGroup groups)
{
  GPtrArray *names = g_ptr_array_new ();

  for (const GdlSetting *setting = get_table (); setting->spec; setting++)
    if (setting->group & groups)
      g_ptr_array_add (names, (gpointer)setting->spec->name);
  g_ptr_array_add (names, NULL);
  return (const gchar **)g_ptr_array_free (names, FALSE);
}

void
gdl_settings_set_origin (GdlSettings *settings, const gchar *name, const gchar *origin)
{
  if (gdl_settings_is_stated (settings, name))
    gst_structure_set (settings->origins, name, G_TYPE_STRING, origin, NULL);
}

const gchar *
gdl_settings_get_origin (const GdlSettings *settings, const gchar *name)
{
  return gst_structure_get_string (settings->origins, name);
}

void
gdl_settings_fill (GdlSettings *settings, const GdlSettings *lower)
{
  for (const GdlSetting *setting = get_table (); setting->spec; setting++) {
    const gchar *name = setting->spec->name;

    if (gdl_settings_is_stated (settings, name) || !gdl_settings_is_stated (lower, name))
      continue;
    gst_structure_set_value (settings->stated, name, peek (lower, name));
    gdl_settings_set_origin (settings, name, gdl_settings_get_origin (lower, name));
  }
}

void
gdl_settings_unset (GdlSettings *settings, const gchar *name)
{
  gst_structure_remove_field (settings->stated, name);
  gst_structure_remove_field (settings->origins, name);
}

void
gdl_settings_unset_properties (GdlSettings *settings)
{
  for (const GdlSetting *setting = get_table (); setting->spec; setting++)
    if (gdl_settings_is_property (settings, setting->spec->name))
      gdl_settings_unset (settings, setting->spec->name);
}

void
gdl_settings_explain (const GdlSettings *settings, GError *error)
{
  g_auto (GStrv) words = NULL;
  GString *message;

  if (!error)
    return;
  words = g_strsplit_set (error->message, " =,.:;", -1);
  message = g_string_new_take (error->message);
  for (const GdlSetting *setting = get_table (); setting->spec; setting++) {
    const gchar *name = setting->spec->name, *origin = gdl_settings_get_origin (settings, name);

    if (origin && g_strv_contains ((const gchar *const *)words, name))
      g_string_append_printf (message, " %s is from %s.", name, origin);
  }
  error->message = g_string_free (message, FALSE);
}

void
gdl_settings_set_demand (GdlSettings *settings, GstCaps *caps)
{
  gst_caps_take (&settings->demand, caps);
}

const GstCaps *
gdl_settings_get_demand (const GdlSettings *settings)
{
  return settings->demand;
}

gboolean
gdl_settings_is_stated (const GdlSettings *settings, const gchar *name)
{
  return gst_structure_has_field (settings->stated, name);
}

gboolean
gdl_settings_is_property (const GdlSettings *settings, const gchar *name)
{
  return gdl_settings_is_stated (settings, name) && !gdl_settings_get_origin (settings, name);
}

const gchar *
gdl_settings_find_stated (const GdlSettings *settings, GdlSettingsGroup groups)
{
  for (const GdlSetting *setting = get_table (); setting->spec; setting++)
    if ((setting->group & groups) && gdl_settings_is_property (settings, setting->spec->name))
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

gboolean
gdl_settings_get_boolean (const GdlSettings *settings, const gchar *name)
{
  return g_value_get_boolean (peek (settings, name));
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

void
gdl_settings_describe (const GdlSettings *settings, const gchar *name, GstStructure *fields)
{
  const GType type = find (name)->spec->value_type;
  g_autofree gchar *text = NULL;

  if (G_TYPE_IS_ENUM (type))
    text = g_strdup (gdl_settings_get_nick (name, gdl_settings_get_enum (settings, name)));
  else if (type != G_TYPE_STRING)
    gst_structure_set_value (fields, name, peek (settings, name));
  else if (gdl_settings_get_string (settings, name))
    text = g_utf8_make_valid (gdl_settings_get_string (settings, name), -1);
  if (text)
    gst_structure_set (fields, name, G_TYPE_STRING, text, NULL);
}
