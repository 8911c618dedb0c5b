/* What one source says of a model: settings with their origins, labels, and complaints.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/settings.h"

/* The first error sticks, so that a reader states all it knows and is checked once. */
typedef struct {
  GdlSettings *settings;
  GdlLabels *labels; /* nullable */
  GPtrArray *warnings;
  GError *error;
} GdlLayer;

GdlLayer *gdl_layer_new (void);
void gdl_layer_free (GdlLayer *layer);

/* Each @origin is UTF-8, and starts the message of an error or a warning. */
void gdl_layer_state (GdlLayer *layer, const gchar *origin, const gchar *name, const gchar *text);
void gdl_layer_state_numbers (GdlLayer *layer, const gchar *origin, const gchar *name,
                              const gdouble *numbers, guint count);
void gdl_layer_state_number (GdlLayer *layer, const gchar *origin, const gchar *name,
                             gdouble number);

/* Takes @labels. */
void gdl_layer_set_labels (GdlLayer *layer, const gchar *origin, GdlLabels *labels);

void gdl_layer_fail (GdlLayer *layer, const gchar *origin, const gchar *format, ...)
    G_GNUC_PRINTF (3, 4);
void gdl_layer_warn (GdlLayer *layer, const gchar *origin, const gchar *format, ...)
    G_GNUC_PRINTF (3, 4);

/* Copies the error, if there is one. */
gboolean gdl_layer_check (const GdlLayer *layer, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlLayer, gdl_layer_free)
