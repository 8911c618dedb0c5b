/* Properties from text, and how an element refuses a value, since g_object_set() cannot fail.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* From the moment that @element leaves READY, when it reads its properties, until it is back. Takes
 * the object lock. */
gboolean gdl_element_has_started (GstElement *element);

/* For set_property(), which must keep the earlier value. @error goes to the caller of
 * gst_dlpack_element_set_property(); behind g_object_set() it is a warning on the bus. Hold no lock
 * of the element's. */
void gdl_property_refuse (GstElement *element, const GError *error);

/* The first call of each set_property(). Once @element has started, it refuses a property that
 * lacks GST_PARAM_MUTABLE_PLAYING, and a number that is out of range. Before that a wrong number is
 * stored, and is an error as the element starts. */
gboolean gdl_property_accept (GstElement *element, GParamSpec *spec, const GValue *value);

/* The one way from text to a value: for elements, readers, options and a model's description. A
 * string is taken as it is. Anything else may have quotes, a choice any case, and a real number may
 * be a quotient. An element's property also takes all that gst-launch-1.0 does, such as 0xff.
 *
 * Initialises @value, also on failure. The error gives the values that @spec allows. */
gboolean gdl_property_parse (GParamSpec *spec, const gchar *text, GValue *value, GError **error);
