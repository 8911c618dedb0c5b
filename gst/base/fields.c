/* A GstObject's properties that are plain fields of its structure.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/fields.h"

#include "common/property.h"

#define OFFSET_QUARK (g_quark_from_static_string ("dlpack-field-offset"))

static gsize
get_offset (GParamSpec *spec)
{
  return GPOINTER_TO_SIZE (g_param_spec_get_qdata (spec, OFFSET_QUARK));
}

void
gdl_class_add_field (gpointer klass, gsize offset, GParamSpec *spec)
{
  if (!(spec->flags & G_PARAM_CONSTRUCT_ONLY))
    spec->flags |= G_PARAM_CONSTRUCT;
  g_param_spec_set_qdata (spec, OFFSET_QUARK, GSIZE_TO_POINTER (offset));
  g_object_class_install_property (klass, offset, spec);
}

gboolean
gdl_param_spec_is_field (GParamSpec *spec)
{
  return get_offset (spec) != 0;
}

void
gdl_field_store (GObject *object, guint offset, const GValue *value)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (object));
  gpointer field = G_STRUCT_MEMBER_P (object, offset);
  GValue whole = G_VALUE_INIT;

  if (G_VALUE_HOLDS_STRING (value))
    g_set_str (field,
               g_strcmp0 (g_value_get_string (value), "") ? g_value_get_string (value) : NULL);
  else if (G_VALUE_HOLDS_DOUBLE (value))
    *(gdouble *)field = g_value_get_double (value);
  else if (g_value_transform (value, g_value_init (&whole, G_TYPE_INT)))
    *(gint *)field = g_value_get_int (&whole);
}

void
gdl_field_set (GObject *object, guint offset, const GValue *value, GParamSpec *spec)
{
  if (!GST_IS_ELEMENT (object) || gdl_property_accept (GST_ELEMENT (object), spec, value))
    gdl_field_store (object, offset, value);
}

void
gdl_field_get (GObject *object, guint offset, GValue *value, GParamSpec *spec)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (object));
  gpointer field = G_STRUCT_MEMBER_P (object, offset);
  GValue whole = G_VALUE_INIT;

  if (G_VALUE_HOLDS_STRING (value)) {
    g_value_set_string (value, *(gchar **)field);
  } else if (G_VALUE_HOLDS_DOUBLE (value)) {
    g_value_set_double (value, *(gdouble *)field);
  } else {
    g_value_set_int (g_value_init (&whole, G_TYPE_INT), *(gint *)field);
    g_value_transform (&whole, value);
  }
}

void
gdl_object_free_fields (GObject *object)
{
  g_autofree GParamSpec **specs =
      g_object_class_list_properties (G_OBJECT_GET_CLASS (object), NULL);

  for (GParamSpec **spec = specs; *spec; spec++)
    if (G_IS_PARAM_SPEC_STRING (*spec) && gdl_param_spec_is_field (*spec))
      g_free (G_STRUCT_MEMBER (gchar *, object, get_offset (*spec)));
}
