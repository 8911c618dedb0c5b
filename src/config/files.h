/* The files that a `model` property leads to.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

typedef struct {
  gchar *model;     /* the property, or the weights in the folder that it names */
  gchar *folder;    /* nullable: has a Hugging Face or timm configuration of this model */
  gchar *modelinfo; /* nullable */
} GdlModelFiles;

/* Fails only for a folder: whether a file exists is for its runtime to say. */
GdlModelFiles *gdl_model_files_find (const gchar *model, GError **error);
void gdl_model_files_free (GdlModelFiles *files);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlModelFiles, gdl_model_files_free)
