/* Making a property's GParamSpec, and checking values against it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/param-spec.h"

#include "common/common.h"

/* To GObject, a class without these two takes every value. */
static void
init_unchecked_class (gpointer klass, gpointer unused)
{
  G_PARAM_SPEC_CLASS (klass)->value_validate = NULL;
  G_PARAM_SPEC_CLASS (klass)->value_is_valid = NULL;
}

/* An instance of our subclass of GLib's @parent, which keeps the range and the default. */
static gpointer
new_unchecked (GType parent, const gchar *name, const gchar *blurb, GParamFlags flags)
{
  static GMutex lock;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  g_autofree gchar *type_name = g_strconcat ("GstDLPack", g_type_name (parent), NULL);
  GType type = g_type_from_name (type_name);
  GTypeQuery sizes;

  g_type_query (parent, &sizes);
  if (!type)
    type = g_type_register_static_simple (parent, type_name, sizes.class_size, init_unchecked_class,
                                          sizes.instance_size, NULL, 0);
  return g_param_spec_internal (type, name, NULL, blurb, flags);
}

static gboolean
is_unchecked (GParamSpec *spec)
{
  return g_str_has_prefix (G_PARAM_SPEC_TYPE_NAME (spec), "GstDLPack");
}

/* The four structures have fields of the same names and of different types. */
#define SET_RANGE(spec, least, most, fallback) \
  ((spec)->minimum = (least), (spec)->maximum = (most), (spec)->default_value = (fallback))

GParamSpec *
gdl_param_spec_number (GType type, const gchar *name, const gchar *blurb, gdouble least,
                       gdouble most, gdouble fallback, GParamFlags flags)
{
  GParamSpec *spec;

  if (type == G_TYPE_INT) {
    spec = new_unchecked (G_TYPE_PARAM_INT, name, blurb, flags);
    SET_RANGE (G_PARAM_SPEC_INT (spec), least, most, fallback);
  } else if (type == G_TYPE_UINT) {
    spec = new_unchecked (G_TYPE_PARAM_UINT, name, blurb, flags);
    SET_RANGE (G_PARAM_SPEC_UINT (spec), least, most, fallback);
  } else if (type == G_TYPE_UINT64) {
    spec = new_unchecked (G_TYPE_PARAM_UINT64, name, blurb, flags);
    SET_RANGE (G_PARAM_SPEC_UINT64 (spec), least, most, fallback);
  } else {
    spec = new_unchecked (G_TYPE_PARAM_DOUBLE, name, blurb, flags);
    SET_RANGE (G_PARAM_SPEC_DOUBLE (spec), least, most, fallback);
  }
  return spec;
}

GParamSpec *
gdl_param_spec_enum (const gchar *name, const gchar *type_name, const GEnumValue *values,
                     const gchar *blurb, GParamFlags flags)
{
  GType type = g_type_from_name (type_name);

  if (!type)
    type = g_enum_register_static (type_name, values);
  return g_param_spec_enum (name, NULL, blurb, type, values[0].value, flags);
}

/* With enough digits that a value just beyond a limit does not read as the limit. */
static gchar *
format_real (gdouble number)
{
  gchar text[G_ASCII_DTOSTR_BUF_SIZE];

  return g_strdup (g_ascii_formatd (text, sizeof text, "%.15g", number));
}

/* gst-launch-1.0 and g_object_set() wrap a negative number around before the element sees it. */
static gchar *
format_value (const GValue *value)
{
  if (G_VALUE_HOLDS_UINT (value) && g_value_get_uint (value) > G_MAXINT)
    return g_strdup_printf ("%u (or %d, wrapped around)", g_value_get_uint (value),
                            (gint)g_value_get_uint (value));
  if (G_VALUE_HOLDS_UINT64 (value) && g_value_get_uint64 (value) > G_MAXINT64)
    return g_strdup_printf ("%" G_GUINT64_FORMAT " (or %" G_GINT64_FORMAT ", wrapped around)",
                            g_value_get_uint64 (value), (gint64)g_value_get_uint64 (value));
  return G_VALUE_HOLDS_DOUBLE (value) ? format_real (g_value_get_double (value))
                                      : gst_value_serialize (value);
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
  least = format_real (G_PARAM_SPEC_DOUBLE (spec)->minimum);
  most = format_real (G_PARAM_SPEC_DOUBLE (spec)->maximum);
  return g_strdup_printf ("a number from %s to %s", least, most);
}

gboolean
gdl_param_spec_check (GParamSpec *spec, const GValue *value, GError **error)
{
  GParamSpecClass *klass = G_PARAM_SPEC_GET_CLASS (spec);
  g_auto (GValue) clamped = G_VALUE_INIT;
  g_autofree gchar *text = NULL, *values = NULL;

  if (is_unchecked (spec))
    klass = g_type_class_peek_parent (klass);
  g_value_copy (value, g_value_init (&clamped, spec->value_type));
  if (!klass->value_validate || !klass->value_validate (spec, &clamped))
    return TRUE;
  text = format_value (value);
  values = gdl_param_spec_describe_values (spec);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s is %s. Give %s.", spec->name, text, values);
}

gboolean
gdl_object_check_numbers (gpointer object, GError **error)
{
  g_autofree GParamSpec **specs =
      g_object_class_list_properties (G_OBJECT_GET_CLASS (object), NULL);

  for (GParamSpec **spec = specs; *spec; spec++) {
    g_auto (GValue) value = G_VALUE_INIT;

    if (!is_unchecked (*spec))
      continue;
    g_object_get_property (object, (*spec)->name, &value);
    if (!gdl_param_spec_check (*spec, &value, error))
      return FALSE;
  }
  return TRUE;
}
