/* Numeric properties that take any value, so that one out of range can be a proper error.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib-object.h>

/* GObject logs a value that is out of range and drops it, and the pipeline then runs with the
 * default. The result has the same range, for gst-inspect-1.0 and g_param_value_validate(), but
 * lets every value through to the class, which must check it. Takes @spec; all but numbers are
 * returned as they are. */
GParamSpec *gdl_param_spec_make_lenient (GParamSpec *spec);

/* For a number, a switch or a choice. The error names the property, the value and the range. */
gboolean gdl_lenient_check_value (GParamSpec *spec, const GValue *value, GError **error);

/* The same for each lenient property of @object. It reads them, so hold no lock of the object's. */
gboolean gdl_lenient_check_object (gpointer object, GError **error);
