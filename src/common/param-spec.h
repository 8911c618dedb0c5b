/* Making a property's GParamSpec, and checking values against it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* The flags of a property that is read at the start, and of one that may change at any time. */
#define GDL_PARAM_READY (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY)
#define GDL_PARAM_PLAYING (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_PLAYING)

/* A number of @type: G_TYPE_INT, G_TYPE_UINT, G_TYPE_UINT64 or G_TYPE_DOUBLE.
 *
 * With GLib's own specs, a value that is out of range is logged and dropped, and the pipeline then
 * runs with the default. This one shows its range in gst-inspect-1.0, but leaves the check to the
 * class, which must call one of the two functions below. */
GParamSpec *gdl_param_spec_number (GType type, const gchar *name, const gchar *blurb, gdouble least,
                                   gdouble most, gdouble fallback, GParamFlags flags);

/* The error names the property, the value and the values that are allowed. */
gboolean gdl_param_spec_check (GParamSpec *spec, const GValue *value, GError **error);

/* The same for each such number of @object. It reads them, so hold no lock of the object's. */
gboolean gdl_object_check_numbers (gpointer object, GError **error);

/* The first of @values is the default. The first call for @type_name registers the type, and must
 * not race with another. */
GParamSpec *gdl_param_spec_enum (const gchar *name, const gchar *type_name,
                                 const GEnumValue *values, const gchar *blurb, GParamFlags flags);

/* To follow the word "Give". */
gchar *gdl_param_spec_describe_values (GParamSpec *spec);
