/* What one source says of a model.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/config.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackconfig", "A model's settings, and where they come from")

#define MOST_WARNINGS 10

GdlConfig *
gdl_config_new (void)
{
  GdlConfig *config = g_new0 (GdlConfig, 1);

  config->settings = gdl_settings_new ();
  config->warnings = g_ptr_array_new_with_free_func (g_free);
  return config;
}

void
gdl_config_free (GdlConfig *config)
{
  gdl_settings_free (config->settings);
  gdl_labels_free (config->labels);
  g_ptr_array_unref (config->warnings);
  g_clear_error (&config->error);
  g_free (config);
}

void
gdl_config_set (GdlConfig *config, const gchar *origin, const gchar *name, const gchar *text)
{
  if (config->error)
    return;
  GST_DEBUG ("%s gives %s=%s", origin, name, text);
  if (gdl_settings_set_text (config->settings, GDL_SETTINGS_DESCRIBED, name, text, &config->error))
    gdl_settings_set_origin (config->settings, name, origin);
  else
    g_prefix_error (&config->error, "%s: ", origin);
}

void
gdl_config_set_numbers (GdlConfig *config, const gchar *origin, const gchar *name,
                        const gdouble *numbers, guint count)
{
  g_autoptr (GString) text = g_string_new (NULL);
  gchar number[G_ASCII_DTOSTR_BUF_SIZE];

  for (guint i = 0; i < count; i++)
    g_string_append_printf (text, "%s%s", i ? "," : "",
                            g_ascii_formatd (number, sizeof number, "%.15g", numbers[i] + 0.0));
  gdl_config_set (config, origin, name, text->str);
}

void
gdl_config_set_number (GdlConfig *config, const gchar *origin, const gchar *name, gdouble number)
{
  gdl_config_set_numbers (config, origin, name, &number, 1);
}

void
gdl_config_set_labels (GdlConfig *config, const gchar *origin, GdlLabels *labels)
{
  gdl_labels_free (config->labels);
  config->labels = labels;
  labels->origin = g_intern_string (origin);
}

void
gdl_config_fail (GdlConfig *config, const gchar *origin, const gchar *format, ...)
{
  va_list arguments;

  if (config->error)
    return;
  va_start (arguments, format);
  config->error =
      g_error_new_valist (GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID, format, arguments);
  va_end (arguments);
  g_prefix_error (&config->error, "%s: ", origin);
}

void
gdl_config_warn (GdlConfig *config, const gchar *origin, const gchar *format, ...)
{
  g_autofree gchar *text = NULL;
  va_list arguments;

  if (config->warnings->len == MOST_WARNINGS)
    return;
  va_start (arguments, format);
  text = g_strdup_vprintf (format, arguments);
  va_end (arguments);
  g_ptr_array_add (config->warnings, g_strconcat (origin, ": ", text, NULL));
}

gboolean
gdl_config_check (const GdlConfig *config, GError **error)
{
  return !config->error || gdl_fail_with_copy (config->error, error);
}
