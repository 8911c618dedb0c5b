/* The values that a property can have, in words. The Python extension compiles this too.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib-object.h>

/* With enough digits that a value just beyond a limit does not read as the limit. */
gchar *gdl_format_real (gdouble number);

/* To follow the word "Give". */
gchar *gdl_param_spec_describe_values (GParamSpec *spec);
