/* Setting a property from text, with an error where the element would not act on it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/property.h"

#include "common/param-spec.h"
#include "common/report.h"
#include "common/text.h"

#include <math.h>

/* A GError **, while this thread is in gst_dlpack_element_set_property(). */
static GPrivate refusal_wanted;

gboolean
gdl_element_has_started (GstElement *element)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (element));

  /* A change of state that has failed leaves its next state behind. */
  return GST_STATE (element) >= GST_STATE_PAUSED ||
         (GST_STATE_NEXT (element) >= GST_STATE_PAUSED &&
          GST_STATE_RETURN (element) != GST_STATE_CHANGE_FAILURE);
}

void
gdl_property_refuse (GstElement *element, const GError *error)
{
  GError **refusal = g_private_get (&refusal_wanted);

  if (refusal && !*refusal)
    *refusal = g_error_copy (error);
  else
    gdl_report_warning (element, error->message);
}

static gboolean
fail_as_started (GParamSpec *spec, GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "%s cannot change once the element has started. Set it before the start.",
                   spec->name);
}

gboolean
gdl_property_accept (GstElement *element, GParamSpec *spec, const GValue *value)
{
  g_autoptr (GError) error = NULL;

  if (!gdl_element_has_started (element))
    return TRUE;
  if (spec->flags & GST_PARAM_MUTABLE_PLAYING ? gdl_param_spec_check (spec, value, &error)
                                              : fail_as_started (spec, &error))
    return TRUE;
  gdl_property_refuse (element, error);
  return FALSE;
}

/* A quotient too, since scales are written as 1/255. */
static gboolean
parse_real (const gchar *text, GValue *value)
{
  gchar *end;
  gdouble number = g_ascii_strtod (text, &end);

  if (end != text && end[strspn (end, " ")] == '/') {
    text = strchr (end, '/') + 1;
    number /= g_ascii_strtod (text, &end);
  }
  g_value_set_double (value, number);
  return end != text && !*end && isfinite (number);
}

/* GStreamer reads 0224 as octal, and -1 as the largest number. */
static gboolean
parse_unsigned (const gchar *text, GValue *value)
{
  const gboolean is_short = G_VALUE_HOLDS_UINT (value);
  guint64 number;

  if (!g_ascii_string_to_unsigned (text, 10, 0, is_short ? G_MAXUINT : G_MAXUINT64, &number, NULL))
    return FALSE;
  if (is_short)
    g_value_set_uint (value, (guint)number);
  else
    g_value_set_uint64 (value, number);
  return TRUE;
}

static gboolean
parse_signed (const gchar *text, GValue *value)
{
  gint64 number;

  if (!g_ascii_string_to_signed (text, 10, G_MININT, G_MAXINT, &number, NULL))
    return FALSE;
  g_value_set_int (value, (gint)number);
  return TRUE;
}

static gboolean
parse_plain (GParamSpec *spec, const gchar *text, GValue *value)
{
  g_autofree gchar *nick = g_strdelimit (g_ascii_strdown (text, -1), "_ ", '-');

  switch (G_TYPE_FUNDAMENTAL (spec->value_type)) {
    case G_TYPE_DOUBLE:
      return parse_real (text, value);
    case G_TYPE_ENUM:
      return g_enum_get_value_by_nick (G_PARAM_SPEC_ENUM (spec)->enum_class, nick) &&
             gst_value_deserialize (value, nick);
    case G_TYPE_INT:
      return parse_signed (text, value);
    case G_TYPE_UINT:
    case G_TYPE_UINT64:
      return parse_unsigned (text, value);
    default:
      return gst_value_deserialize_with_pspec (value, text, spec);
  }
}

/* GStreamer reads 4294967297 as 1, and for a signed property 4294967295 as -1. */
static gboolean
wraps_around (const gchar *text, const GValue *value)
{
  const gdouble number = g_ascii_strtod (text, NULL);
  const gdouble most = G_VALUE_HOLDS_UINT (value) ? G_MAXUINT : G_MAXINT;

  return (G_VALUE_HOLDS_INT (value) || G_VALUE_HOLDS_UINT (value) || G_VALUE_HOLDS_ENUM (value)) &&
         (number > most || number < G_MININT);
}

/* What gst-launch-1.0 takes for an element, such as 0xff. */
static gboolean
parse_as_launched (GParamSpec *spec, const gchar *text, GValue *value)
{
  return g_type_is_a (spec->owner_type, GST_TYPE_ELEMENT) &&
         gst_value_deserialize_with_pspec (value, text, spec);
}

gboolean
gdl_property_parse (GParamSpec *spec, const gchar *text, GValue *value, GError **error)
{
  g_autofree gchar *valid = g_utf8_make_valid (text, -1), *values = NULL;
  const gchar *bare = gdl_text_unquote (valid);

  g_value_init (value, spec->value_type);
  if (G_VALUE_HOLDS_STRING (value)) {
    g_value_set_string (value, text);
    return TRUE;
  }
  if (!wraps_around (bare, value) &&
      (parse_plain (spec, bare, value) || parse_as_launched (spec, text, value)) &&
      gdl_param_spec_check (spec, value, NULL))
    return TRUE;
  values = gdl_param_spec_describe_values (spec);
  return gdl_fail (
      error, GST_DLPACK_ERROR_INVALID, "'%s' is not a value of %s. Give %s%s.", bare, spec->name,
      values,
      G_VALUE_HOLDS_DOUBLE (value) && strchr (bare, ',') ? ", with a point for decimals" : "");
}

/* Most stock elements state nothing, and many of their properties do change while playing. */
static gboolean
is_stated_to_be_fixed (GParamSpec *spec)
{
  const GParamFlags later = GST_PARAM_MUTABLE_PAUSED | GST_PARAM_MUTABLE_PLAYING;

  return (spec->flags & (GST_PARAM_MUTABLE_READY | later)) == GST_PARAM_MUTABLE_READY;
}

gboolean
gst_dlpack_element_set_property (GstElement *element, const gchar *name, const gchar *text,
                                 GError **error)
{
  g_auto (GValue) value = G_VALUE_INIT;
  GError *refusal = NULL;
  GParamSpec *spec;
  gpointer outer;

  g_return_val_if_fail (GST_IS_ELEMENT (element) && name && text, FALSE);
  spec = g_object_class_find_property (G_OBJECT_GET_CLASS (element), name);
  if (!spec || (spec->flags & (G_PARAM_WRITABLE | G_PARAM_CONSTRUCT_ONLY)) != G_PARAM_WRITABLE)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s has no writable property `%s`. See gst-inspect-1.0.",
                     GST_OBJECT_NAME (element), name);
  if (!gdl_property_parse (spec, text, &value, error))
    return FALSE;
  if (is_stated_to_be_fixed (spec) && gdl_element_has_started (element))
    return fail_as_started (spec, error);

  /* A handler of `notify` may set another property. */
  outer = g_private_get (&refusal_wanted);
  g_private_set (&refusal_wanted, (gpointer)&refusal);
  g_object_set_property (G_OBJECT (element), name, &value);
  g_private_set (&refusal_wanted, outer);
  if (refusal)
    g_propagate_error (error, refusal);
  return !refusal;
}
