/* Numeric properties that take any value.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/lenient.h"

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

  if (!G_IS_PARAM_SPEC_UINT (spec) && !G_IS_PARAM_SPEC_UINT64 (spec) &&
      !G_IS_PARAM_SPEC_DOUBLE (spec))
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
