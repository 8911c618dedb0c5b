/* The names by which upstream's tensor decoders know a model's outputs.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/modelinfo.h"

/* Constant once made. Free it with g_free(). */
typedef struct GdlTensorIds GdlTensorIds;

/* The head for upstream's @group (nullable), as a value of `postprocess`, or NULL. @activation
 * likewise. */
const gchar *gdl_tensor_group_get_head (const gchar *group, const gchar **activation);

/* Ids come from @info (nullable), whose @sections belong to @model's outputs. Without any there,
 * outputs keep their names, unless a decoder downstream asks for one of the kinds that their shapes
 * and @settings give away. Fails where that decoder cannot be served. */
GdlTensorIds *gdl_tensor_ids_new (const GdlModelInfo *model, const GdlModelinfo *info,
                                  const GdlModelinfoSection *const *sections,
                                  const GdlSettings *settings, guint n_labels, GError **error);

/* Adds the group to the `tensors` field of @caps, which are writable. Nothing happens where the
 * outputs' types or ranks are unknown. */
void gdl_tensor_ids_set_caps (const GdlTensorIds *ids, GstCaps *caps);

/* Gives their ids and dims-order to the tensors that were attached to @buffer last. */
void gdl_tensor_ids_apply (const GdlTensorIds *ids, GstBuffer *buffer);

/* Whether a decoder downstream takes a group from which GStreamer's own decoders make boxes. */
gboolean gdl_tensor_ids_become_boxes (const GdlTensorIds *ids);

/* Whether a decoder downstream, if it makes boxes, puts them in the wrong places on @frame. */
gboolean gdl_tensor_ids_misplace (const GdlTensorIds *ids, const GdlGeometry *geometry,
                                  GdlRect frame);
