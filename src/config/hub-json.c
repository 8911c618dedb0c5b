/* Typed values from a JSON file, with the line that a fault is on.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/text.h"
#include "config/hub.h"

/* The config.json of an ImageNet-21k classifier has 2 MB. */
#define MOST_MEGABYTES 8
#define REMEDY "Get the model's own file again."

static void
on_syntax_error (JsonParser *parser, gpointer error, gpointer data)
{
  const GdlHubFile *file = data;
  g_autofree gchar *origin =
      g_strdup_printf ("%s:%u", file->shown, json_parser_get_current_line (parser));

  gdl_config_fail (file->config, origin,
                   "This is not valid JSON, at character %u. Look for a missing or extra comma, "
                   "quote or bracket, or a decimal comma.",
                   json_parser_get_current_pos (parser));
}

GdlHubFile
gdl_hub_file_load (GdlConfig *config, const gchar *folder, const gchar *name)
{
  g_autofree gchar *path = g_build_filename (folder, name, NULL);
  g_autofree gchar *shown = g_filename_display_name (path);
  g_autoptr (JsonParser) parser = json_parser_new ();
  g_autoptr (GError) error = NULL;
  GdlHubFile file = {config, g_intern_string (shown)};
  JsonNode *root = NULL;

  if (!g_file_test (path, G_FILE_TEST_IS_REGULAR))
    return file;
  file.text = gdl_text_load (path, MOST_MEGABYTES, REMEDY, &error);
  g_signal_connect (parser, "error", G_CALLBACK (on_syntax_error), &file);
  if (file.text && json_parser_load_from_data (parser, file.text, -1, NULL))
    root = json_parser_get_root (parser);
  if (root && JSON_NODE_HOLDS_OBJECT (root))
    file.root = json_node_dup_object (root);
  else
    gdl_config_fail (config, shown, "%s",
                     error ? error->message : "This is no JSON object. " REMEDY);
  return file;
}

void
gdl_hub_file_clear (GdlHubFile *file)
{
  g_free (file->text);
  g_clear_pointer (&file->root, json_object_unref);
}

/* json-glib's nodes do not know where they stand. */
static const gchar *
find_key (const GdlHubFile *file, const gchar *key)
{
  g_autofree gchar *quoted = g_strdup_printf ("\"%s\"", key);

  return file->root ? strstr (file->text + file->start, quoted) : NULL;
}

const gchar *
gdl_hub_origin (GdlHubFile *file, const gchar *key)
{
  const gchar *found = find_key (file, key);
  g_autofree gchar *origin = NULL;
  guint line = 1;

  if (!found)
    return file->shown;
  for (const gchar *at = file->text; at < found; at++)
    line += *at == '\n';
  origin = g_strdup_printf ("%s:%u", file->shown, line);
  return g_intern_string (origin);
}

JsonNode *
gdl_hub_get (GdlHubFile *file, const gchar *key)
{
  JsonNode *node = file->root ? json_object_get_member (file->root, key) : NULL;

  return node && !JSON_NODE_HOLDS_NULL (node) ? node : NULL;
}

GdlHubFile
gdl_hub_get_object (GdlHubFile *file, const gchar *key)
{
  JsonNode *node = gdl_hub_get (file, key);
  const gchar *found = find_key (file, key);

  return (GdlHubFile){file->config, file->shown, file->text,
                      node && JSON_NODE_HOLDS_OBJECT (node) ? json_node_get_object (node) : NULL,
                      found ? (gsize)(found - file->text) : 0};
}

static gboolean
holds (JsonNode *node, GType type)
{
  return node && JSON_NODE_HOLDS_VALUE (node) && json_node_get_value_type (node) == type;
}

static gboolean
is_number (JsonNode *node)
{
  return holds (node, G_TYPE_DOUBLE) || holds (node, G_TYPE_INT64);
}

const gchar *
gdl_hub_as_string (JsonNode *node)
{
  const gchar *text = holds (node, G_TYPE_STRING) ? json_node_get_string (node) : NULL;

  return text && g_utf8_validate (text, -1, NULL) ? text : NULL;
}

static gboolean
expect (GdlHubFile *file, const gchar *key, JsonNode *node, gboolean is_right, const gchar *kind)
{
  if (node && !is_right)
    gdl_hub_fail (file, key, "%s must be %s.", key, kind);
  return is_right;
}

const gchar *
gdl_hub_get_string (GdlHubFile *file, const gchar *key, const gchar *fallback)
{
  JsonNode *node = gdl_hub_get (file, key);
  const gchar *text = gdl_hub_as_string (node);

  return expect (file, key, node, text != NULL, "text in double quotes") ? text : fallback;
}

gboolean
gdl_hub_get_flag (GdlHubFile *file, const gchar *key, gboolean fallback)
{
  JsonNode *node = gdl_hub_get (file, key);

  return expect (file, key, node, holds (node, G_TYPE_BOOLEAN), "true or false, without quotes")
             ? json_node_get_boolean (node)
             : fallback;
}

gdouble
gdl_hub_get_number (GdlHubFile *file, const gchar *key, gdouble fallback)
{
  JsonNode *node = gdl_hub_get (file, key);

  return expect (file, key, node, is_number (node), "a number, without quotes")
             ? json_node_get_double (node)
             : fallback;
}

guint
gdl_hub_get_numbers (GdlHubFile *file, const gchar *key, gdouble numbers[3])
{
  JsonNode *node = gdl_hub_get (file, key);
  JsonArray *list = node && JSON_NODE_HOLDS_ARRAY (node) ? json_node_get_array (node) : NULL;
  const guint count = list ? json_array_get_length (list) : 1;
  gboolean is_right = count >= 1 && count <= 3;

  for (guint i = 0; is_right && i < count; i++)
    is_right = is_number (list ? json_array_get_element (list, i) : node);
  if (!expect (file, key, node, is_right,
               "a number or a list of up to three, with points for decimals and no quotes"))
    return 0;
  for (guint i = 0; i < count; i++)
    numbers[i] = json_node_get_double (list ? json_array_get_element (list, i) : node);
  return count;
}
