/* What a set's streams have in common: the description, and its models, which this keeps loaded.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Reference counted, and constant. */
typedef struct GdlBlueprint GdlBlueprint;

/* @description may be NULL or blank. */
GdlBlueprint *gdl_blueprint_new (const gchar *description, GError **error);
GdlBlueprint *gdl_blueprint_ref (GdlBlueprint *blueprint);
void gdl_blueprint_unref (GdlBlueprint *blueprint);

/* A pipeline in the NULL state: @source, the description's elements, and then an appsink where they
 * end in no sink. @sink gets that, or NULL; the pipeline owns it. */
GstElement *gdl_blueprint_build (const GdlBlueprint *blueprint, GstElement *source,
                                 const gchar *const *settings, GstElement **sink, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlBlueprint, gdl_blueprint_unref)
