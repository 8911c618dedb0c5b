/* Everything that describes a model, in order of precedence: properties, the .modelinfo file, and
 * what the model brings.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/runtime.h"
#include "config/tensor-ids.h"

typedef struct {
  gchar *model;     /* the property, or the weights in the folder that it names */
  gchar *folder;    /* nullable: has a Hugging Face or timm configuration of this model */
  gchar *modelinfo; /* nullable */
} GdlModelFiles;

/* files.c: fills the zeroed @files, and fetches a model on the hub. Whether a file exists is for
 * its runtime to say. The folder of a model that will not run needs no safetensors. */
gboolean gdl_model_files_find (GdlModelFiles *files, const gchar *stated, gboolean will_run,
                               GError **error);

typedef struct {
  GdlModelFiles *files;
  GdlModelinfo *modelinfo; /* nullable */
  GdlConfig *bundled;
  gchar *prompts; /* nullable: a line for each */

  /* Set by gdl_description_complete(). */
  GdlTensorIds *ids;
  const gchar *labels_origin; /* NULL unless the model brought the labels */
} GdlDescription;

/* Reads the files around the `model` of @settings, so that their faults show before a slow load,
 * and adds the .modelinfo file's own keys to @settings. It may wait for a download. */
GdlDescription *gdl_description_new (GdlSettings *settings, gboolean will_run, GError **error);
void gdl_description_free (GdlDescription *description);

/* prompts.c: reads the file that `prompts` names, if any. Its texts become the bundled labels. */
gboolean gdl_description_read_prompts (GdlDescription *description, const GdlSettings *settings,
                                       GError **error);

/* prompts.c: the runtime of the model with its prompts. Other prompts make it another model. */
GdlRuntime *gdl_description_find_runtime (const GdlDescription *description,
                                          const GdlSettings *settings, GError **error);

/* Adds the rest to @settings, now that @model is open. @input is the one that takes the picture, or
 * NULL. Where @labels points to NULL, it gets those that the model brings. */
gboolean gdl_description_complete (GdlDescription *description, GdlSettings *settings,
                                   const GdlModelInfo *model, const GdlTensorInfo *input,
                                   GdlLabels **labels, GError **error);

void gdl_description_warn (const GdlDescription *description, GdlCopyCounter *counter);

/* Adds to @fields each setting that a description stated, and `NAME-from` for each setting there.
 */
void gdl_description_add_origins (const GdlDescription *description, const GdlSettings *settings,
                                  GstStructure *fields);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlDescription, gdl_description_free)
