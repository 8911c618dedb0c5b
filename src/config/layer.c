/* What one source says of a model.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/layer.h"

#define MOST_WARNINGS 10

GdlLayer *
gdl_layer_new (void)
{
  GdlLayer *layer = g_new0 (GdlLayer, 1);

  layer->settings = gdl_settings_new ();
  layer->warnings = g_ptr_array_new_with_free_func (g_free);
  return layer;
}

void
gdl_layer_free (GdlLayer *layer)
{
  gdl_settings_free (layer->settings);
  gdl_labels_free (layer->labels);
  g_ptr_array_unref (layer->warnings);
  g_clear_error (&layer->error);
  g_free (layer);
}

void
gdl_layer_state (GdlLayer *layer, const gchar *origin, const gchar *name, const gchar *text)
{
  if (layer->error)
    return;
  if (gdl_settings_set_text (layer->settings, GDL_SETTINGS_DESCRIBED, name, text, &layer->error))
    gdl_settings_set_origin (layer->settings, name, origin);
  else
    g_prefix_error (&layer->error, "%s: ", origin);
}

void
gdl_layer_state_numbers (GdlLayer *layer, const gchar *origin, const gchar *name,
                         const gdouble *numbers, guint count)
{
  g_autoptr (GString) text = g_string_new (NULL);
  gchar number[G_ASCII_DTOSTR_BUF_SIZE];

  for (guint i = 0; i < count; i++)
    g_string_append_printf (text, "%s%s", i ? "," : "",
                            g_ascii_formatd (number, sizeof number, "%.15g", numbers[i] + 0.0));
  gdl_layer_state (layer, origin, name, text->str);
}

void
gdl_layer_state_number (GdlLayer *layer, const gchar *origin, const gchar *name, gdouble number)
{
  gdl_layer_state_numbers (layer, origin, name, &number, 1);
}

void
gdl_layer_set_labels (GdlLayer *layer, const gchar *origin, GdlLabels *labels)
{
  gdl_labels_free (layer->labels);
  layer->labels = labels;
  gdl_labels_set_origin (labels, origin);
}

void
gdl_layer_fail (GdlLayer *layer, const gchar *origin, const gchar *format, ...)
{
  va_list arguments;

  if (layer->error)
    return;
  va_start (arguments, format);
  layer->error = g_error_new_valist (GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID, format, arguments);
  va_end (arguments);
  g_prefix_error (&layer->error, "%s: ", origin);
}

void
gdl_layer_warn (GdlLayer *layer, const gchar *origin, const gchar *format, ...)
{
  g_autofree gchar *text = NULL;
  va_list arguments;

  if (layer->warnings->len == MOST_WARNINGS)
    return;
  va_start (arguments, format);
  text = g_strdup_vprintf (format, arguments);
  va_end (arguments);
  g_ptr_array_add (layer->warnings, g_strconcat (origin, ": ", text, NULL));
}

gboolean
gdl_layer_check (const GdlLayer *layer, GError **error)
{
  if (layer->error)
    g_propagate_error (error, g_error_copy (layer->error));
  return !layer->error;
}
