/* Numeric properties that take any value.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/lenient.h"

#include "common/common.h"
#include "common/ranges.h"

static gboolean
is_number (GParamSpec *spec)
{
  return G_IS_PARAM_SPEC_INT (spec) || G_IS_PARAM_SPEC_UINT (spec) ||
         G_IS_PARAM_SPEC_UINT64 (spec) || G_IS_PARAM_SPEC_DOUBLE (spec);
}

static gboolean
accept_any (GParamSpec *spec, const GValue *value)
{
  return TRUE;
}

static void
init_class (gpointer klass, gpointer unused)
{
  G_PARAM_SPEC_CLASS (klass)->value_is_valid = accept_any;
}

static GType
get_lenient_type (const GTypeQuery *strict)
{
  static GMutex lock;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  g_autofree gchar *name = g_strconcat ("GstDLPackLenient", strict->type_name, NULL);
  const GType known = g_type_from_name (name);

  return known ? known
               : g_type_register_static_simple (strict->type, name, strict->class_size, init_class,
                                                strict->instance_size, NULL, 0);
}

GParamSpec *
gdl_param_spec_make_lenient (GParamSpec *spec)
{
  GParamSpec *lenient;
  GTypeQuery strict;

  if (!is_number (spec))
    return spec;
  g_type_query (G_PARAM_SPEC_TYPE (spec), &strict);
  lenient =
      g_param_spec_internal (get_lenient_type (&strict), spec->name, NULL,
                             g_param_spec_get_blurb (spec), spec->flags & ~G_PARAM_STATIC_STRINGS);
  /* What follows the common part is the range and the default. */
  memcpy (lenient + 1, spec + 1, strict.instance_size - sizeof *spec);
  g_param_spec_unref (g_param_spec_ref_sink (spec));
  return lenient;
}

gboolean
gdl_lenient_check_value (GParamSpec *spec, const GValue *value, GError **error)
{
  g_auto (GValue) clamped = G_VALUE_INIT;
  g_autofree gchar *text = NULL, *range = NULL;

  g_value_copy (value, g_value_init (&clamped, spec->value_type));
  if (!g_param_value_validate (spec, &clamped))
    return TRUE;
  text = G_VALUE_HOLDS_DOUBLE (value) ? gdl_format_real (g_value_get_double (value))
                                      : gst_value_serialize (value);
  range = gdl_param_spec_describe_values (spec);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s is %s. Give %s.", spec->name, text, range);
}

gboolean
gdl_lenient_check_object (gpointer object, GError **error)
{
  g_autofree GParamSpec **specs =
      g_object_class_list_properties (G_OBJECT_GET_CLASS (object), NULL);

  for (GParamSpec **spec = specs; *spec; spec++) {
    g_auto (GValue) value = G_VALUE_INIT;

    if (G_PARAM_SPEC_GET_CLASS (*spec)->value_is_valid != accept_any)
      continue;
    g_object_get_property (object, (*spec)->name, &value);
    if (!gdl_lenient_check_value (*spec, &value, error))
      return FALSE;
  }
  return TRUE;
}
