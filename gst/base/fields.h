/* A GstObject's properties that are plain fields of its structure, guarded by its object lock.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/param-spec.h"

/* Installs @spec for the field at @offset, which starts with the default. The field is a string, a
 * double or anything of the size of an int. An empty string is stored as NULL. The property's id is
 * @offset, so it is above those that are counted from 1. */
void gdl_class_add_field (gpointer klass, gsize offset, GParamSpec *spec);
gboolean gdl_param_spec_is_field (GParamSpec *spec);

/* For a class's set_property, get_property and finalize. Hold no lock. */
void gdl_field_set (GObject *object, guint offset, const GValue *value, GParamSpec *spec);
void gdl_field_get (GObject *object, guint offset, GValue *value, GParamSpec *spec);
void gdl_object_free_fields (GObject *object);

/* As gdl_field_set(), without asking gdl_property_accept() first. */
void gdl_field_store (GObject *object, guint offset, const GValue *value);
