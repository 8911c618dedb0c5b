/* Loading and trying an element's next model, and closing its last one, beside the stream.
 *
 * It has a thread while there is work. All functions are thread-safe.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/processor.h"

/* The stream that a model is tried for. */
typedef struct {
  gboolean takes_pictures; /* or else tensors, which cannot be made up */
  gint width, height;      /* 0 where no frame has come */
  GdlDemands demands;
  guint n_streams; /* that share the running model, and may all come over */
} GdlModelUse;

/* Called on the loader's thread with no lock held, for the latest model that was asked for. */
typedef void (*GdlLoadFailedFunc) (gpointer user_data, const gchar *model, const GError *error);

typedef struct GdlModelLoader GdlModelLoader;

/* New processors get the device, the name and the counter of @first. */
GdlModelLoader *gdl_model_loader_new (const GdlProcessor *first, GdlLoadFailedFunc failed,
                                      gpointer user_data, GDestroyNotify user_data_free);

/* Waits for a load that is under way; not for long where that may never end. */
void gdl_model_loader_free (GdlModelLoader *loader);

/* Takes the place of any load that has not ended. @properties are the element's. */
void gdl_model_loader_load (GdlModelLoader *loader, const GdlSettings *properties,
                            const GdlModelUse *use);

/* Whether a model is ready to be taken. It takes no lock. */
gboolean gdl_model_loader_is_ready (GdlModelLoader *loader);

/* The latest model that has loaded and run, or NULL; and its name alone, to be freed. */
GdlProcessor *gdl_model_loader_take (GdlModelLoader *loader);
gchar *gdl_model_loader_name_ready (GdlModelLoader *loader);

/* Frees @processor on the loader's thread, since closing a model can take long. */
void gdl_model_loader_retire (GdlModelLoader *loader, GdlProcessor *processor);

/* Whether any loader of the process is at work, or was a moment ago. The driver then makes running
 * models pause, while it allocates, frees and loads kernels. Prolonging it is for the work that
 * follows a change, where the new model is prepared. */
gboolean gdl_model_change_is_under_way (void);
void gdl_model_change_prolong (void);

/* Refuses at once a value of `model` (nullable) that leads to no file of a known format. */
gboolean gdl_model_check_name (const gchar *model, GError **error);
