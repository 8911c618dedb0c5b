/* Telling the forms of a labels file apart, and TensorFlow's label map.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/text.h"
#include "postprocess/labels-forms.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackconfig", "A model's settings, and where they come from")

/* Names become quarks, which are never freed. ImageNet-21k's file has 0.5 MB. */
#define MOST_MEGABYTES 8

/* @scanner is behind `item {`. Blocks within, such as keypoints, have ids of their own. */
static gboolean
read_item (GdlLabels *labels, GScanner *scanner, GError **error)
{
  g_autofree gchar *key = NULL, *name = NULL, *display_name = NULL;
  const guint line = scanner->line;
  gint64 id = -1;
  guint depth = 1;

  while (depth > 0) {
    const guint token = g_scanner_get_next_token (scanner);

    if (token == G_TOKEN_EOF || token == G_TOKEN_ERROR)
      break;
    depth += (token == G_TOKEN_LEFT_CURLY) - (token == G_TOKEN_RIGHT_CURLY);
    if (token == G_TOKEN_IDENTIFIER || token == '-')
      g_set_str (&key, depth == 1 && token != '-' ? scanner->value.v_identifier : NULL);
    else if (token == G_TOKEN_INT && g_strcmp0 (key, "id") == 0)
      id = (gint64)MIN (scanner->value.v_int, GDL_MOST_CLASSES);
    else if (token == G_TOKEN_STRING && g_strcmp0 (key, "name") == 0)
      g_set_str (&name, scanner->value.v_string);
    else if (token == G_TOKEN_STRING && g_strcmp0 (key, "display_name") == 0)
      g_set_str (&display_name, scanner->value.v_string);
  }
  if (depth > 0 || id < 0 || !(name || display_name))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "the item on line %u is not whole. Write item { id: 1 name: 'cat' }.", line);
  return gdl_labels_add (labels, (guint64)id, display_name ? display_name : name, error);
}

static gboolean
read_label_map (GdlLabels *labels, const gchar *text, GError **error)
{
  GScanner *scanner = g_scanner_new (NULL);
  gboolean is_right = TRUE;

  scanner->config->cset_skip_characters = (gchar *)" \t\r\n:,;";
  g_scanner_input_text (scanner, text, (guint)strlen (text));
  while (is_right && g_scanner_get_next_token (scanner) != G_TOKEN_EOF) {
    if (scanner->token == G_TOKEN_IDENTIFIER &&
        g_scanner_get_next_token (scanner) == G_TOKEN_LEFT_CURLY)
      is_right = read_item (labels, scanner, error);
    else
      is_right = gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                           "line %u is outside any item. Write item { id: 1 name: 'cat' }.",
                           scanner->line);
  }
  g_scanner_destroy (scanner);
  return is_right;
}

/* What starts with a bracket is JSON, Python or YAML. Where it is none, JSON's error is given. */
static GdlLabels *
read_brackets (const gchar *text, GError **error)
{
  g_autoptr (GdlLabels) labels = gdl_labels_new ();
  g_autoptr (GError) failure = NULL;

  if (gdl_labels_read_json (labels, text, &failure))
    return g_steal_pointer (&labels);
  if (g_error_matches (failure, GST_DLPACK_ERROR, GST_DLPACK_ERROR_UNSUPPORTED)) {
    GdlLabels *printed = gdl_labels_parse_python (text);

    /* YAML would also take JSON that has lost a quote. */
    if (printed || (!strchr (text, '"') && gdl_labels_read_yaml (labels, text, NULL)))
      return printed ? printed : g_steal_pointer (&labels);
  }
  gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s", failure->message);
  return NULL;
}

static gboolean
matches (const gchar *pattern, const gchar *text, GRegexMatchFlags flags)
{
  return g_regex_match_simple (pattern, text, G_REGEX_RAW | G_REGEX_MULTILINE, flags);
}

static const gchar *
skip_comments (const gchar *text)
{
  for (text += strspn (text, " \t\n"); *text == '#' || g_str_has_prefix (text, "// ");
       text += strspn (text, " \t\n"))
    text += strcspn (text, "\n");
  return text;
}

/* Names such as `[unknown]`, `{` and `-` can start a plain list, so each pattern asks for more. */
static GdlLabels *
read_any_form (const gchar *path, gchar *text, GError **error)
{
  const GRegexMatchFlags at_start = G_REGEX_MATCH_ANCHORED;
  const gchar *start = skip_comments (text);
  g_autoptr (GdlLabels) labels = gdl_labels_new ();
  gboolean is_read;

  if (matches ("\\[\\s*[\"'{]|\\{\\s*(\"[^\"\\n]*\"|'[^'\\n]*'|\\w+) *:|"
               "\\[[^],]*+,[^]]*+\\]\\s*\\z|\\[\\s*\\]\\s*\\z|\\{\\s*\\}\\s*\\z",
               start, at_start) &&
      !matches ("[[{]\\n[^ \\t]$", start, at_start))
    return read_brackets (start, error);
  if (matches ("item[\\s:]*+\\{", start, at_start))
    is_read = read_label_map (labels, text, error);
  else if (matches ("(?i)\\.ya?ml\\z", path, 0) || matches ("^names *:(\\s|$)", start, 0) ||
           matches ("- +\\S.*\\R+- +\\S|---\\s+- ", start, at_start))
    is_read = gdl_labels_read_yaml (labels, text, error);
  else if (matches ("(?i)<(\\?xml|!doctype|html)|```", start, at_start))
    is_read = gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "it is XML, Markdown or a web page. Write one label on each line, and nothing else.");
  else
    is_read = gdl_labels_read_lines (labels, text, error);
  return is_read ? g_steal_pointer (&labels) : NULL;
}

GdlLabels *
gdl_labels_load (const gchar *path, GError **error)
{
  g_autofree gchar *shown = g_filename_display_name (path);
  g_autofree gchar *origin = g_strdup_printf ("'%s'", shown);
  g_autofree gchar *text = gdl_text_load (
      path, MOST_MEGABYTES, "Set labels to a text file with one label on each line.", error);
  g_autoptr (GdlLabels) labels = text ? read_any_form (shown, text, error) : NULL;

  if (labels && gdl_labels_count (labels) == 0)
    gdl_fail (error, GST_DLPACK_ERROR_INVALID, "it has 0 labels. Write one on each line.");
  if (!labels || gdl_labels_count (labels) == 0) {
    g_prefix_error (error, "Cannot read the labels in %s: ", origin);
    return NULL;
  }
  GST_INFO ("%s names %u classes", origin, gdl_labels_count (labels));
  labels->origin = g_intern_string (origin);
  return g_steal_pointer (&labels);
}
