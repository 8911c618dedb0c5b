/* What a set's streams have in common: the description, and its models, which this keeps loaded.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* An atomic GRcBox, and constant. */
typedef struct GdlPipelineFactory GdlPipelineFactory;

/* @description may be NULL or blank. */
GdlPipelineFactory *gdl_pipeline_factory_new (const gchar *description, GError **error);
void gdl_pipeline_factory_unref (GdlPipelineFactory *factory);

/* A pipeline in the NULL state: @source, the description's elements, and then an appsink where they
 * end in no sink. */
GstElement *gdl_pipeline_factory_build (const GdlPipelineFactory *factory, GstElement *source,
                                        const gchar *const *settings, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlPipelineFactory, gdl_pipeline_factory_unref)
