/* Reading a .modelinfo file's lines.
 *
 * GKeyFile is not used: it knows no line numbers, and lets a repeated key replace the first.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/modelinfo.h"

#include "common/text.h"

#define MOST_MEGABYTES 1
#define MOST_SECTIONS (4 * GDL_MAX_TENSORS)

static const gchar *const keys[GDL_N_KEYS + 1] = {
    "dir", "type", "dims", "dims-order", "id", "ranges", "caps", "version", "group-id",
};

/* backend-options can make a runtime load a library, which a file beside a model must not. */
static const gchar *const element_only[] = {
    "model", "device", "zero-copy", "backend-options", NULL,
};

typedef struct {
  GdlModelinfo *info;
  const gchar *folder;
  const gchar *const *settings;
  GHashTable *seen; /* our keys, to their values */

  gchar *title, *title_origin; /* of the current section */
  const gchar *origin;         /* of the current line */
} Parser;

static void
section_free (gpointer data)
{
  GdlModelinfoSection *section = data;

  for (guint key = 0; key < GDL_N_KEYS; key++) {
    g_free (section->values[key].text);
    g_free (section->values[key].origin);
  }
  g_free (section->name);
  g_free (section->origin);
  g_free (section);
}

/* Made at its first key of upstream's, so that other sections may group our keys. */
static GdlModelinfoSection *
get_tensor_section (Parser *parser, const gchar *key)
{
  GPtrArray *sections = parser->info->sections;
  GdlModelinfoSection *section;

  if (!parser->title || g_ascii_strcasecmp (parser->title, "modelinfo") == 0) {
    gdl_config_fail (parser->info->stated, parser->origin,
                     "%s describes a tensor. Put it under a line with the tensor's name, such as "
                     "[images].",
                     key);
    return NULL;
  }
  for (guint i = 0; i < sections->len; i++)
    if (g_str_equal (((GdlModelinfoSection *)sections->pdata[i])->name, parser->title))
      return sections->pdata[i];
  if (sections->len == MOST_SECTIONS) {
    gdl_config_fail (
        parser->info->stated, parser->origin,
        "There are more than %d sections. Keep those of the model's inputs and outputs.",
        MOST_SECTIONS);
    return NULL;
  }
  section = g_new0 (GdlModelinfoSection, 1);
  section->name = g_strdup (parser->title);
  section->origin = g_strdup (parser->title_origin);
  g_ptr_array_add (sections, section);
  return section;
}

static void
refuse_repeat (Parser *parser, const gchar *key, const gchar *text, const gchar *earlier,
               const gchar *earlier_origin)
{
  if (!g_str_equal (text, earlier))
    gdl_config_fail (parser->info->stated, parser->origin, "%s is '%s', but '%s' at %s. Keep one.",
                     key, text, earlier, earlier_origin);
}

static void
take_upstream_key (Parser *parser, GdlModelinfoKey key, const gchar *text)
{
  GdlModelinfoSection *section =
      key < GDL_KEY_VERSION ? get_tensor_section (parser, keys[key]) : parser->info->head;
  GdlModelinfoValue *value = section ? &section->values[key] : NULL;

  if (value && value->text)
    refuse_repeat (parser, keys[key], text, value->text, value->origin);
  else if (value)
    *value = (GdlModelinfoValue){g_strdup (text), g_strdup (parser->origin)};
}

static void
take_setting (Parser *parser, const gchar *key, const gchar *text)
{
  GdlConfig *config = parser->info->stated;
  const gchar *earlier = g_hash_table_lookup (parser->seen, key);
  g_autofree gchar *path = NULL;

  if (earlier) {
    refuse_repeat (parser, key, text, earlier, gdl_settings_get_origin (config->settings, key));
    return;
  }
  g_hash_table_insert (parser->seen, g_strdup (key), g_strdup (text));
  if (g_str_equal (key, "labels") && !g_path_is_absolute (text))
    path = g_build_filename (parser->folder, text, NULL);
  gdl_config_set (config, parser->origin, key, path ? path : text);
}

/* Upstream ignores keys that it does not know, so only a likely slip is an error. */
static void
take_unknown_key (Parser *parser, const gchar *key)
{
  const gchar *meant = gdl_text_suggest (key, parser->settings);

  if (!meant)
    meant = gdl_text_suggest (key, keys);
  if (meant)
    gdl_config_fail (parser->info->stated, parser->origin, "There is no key '%s'. Did you mean %s?",
                     key, meant);
  else
    gdl_config_warn (parser->info->stated, parser->origin,
                     "There is no key '%s', so the line is ignored. gst-inspect-1.0 dlpackinfer "
                     "lists the properties, which are keys too.",
                     key);
}

static void
take_pair (Parser *parser, const gchar *typed_key, const gchar *text)
{
  g_autofree gchar *key = g_strdelimit (g_ascii_strdown (typed_key, -1), "_ ", '-');
  GdlModelinfoKey known = 0;

  while (keys[known] && !g_str_equal (keys[known], key))
    known++;
  if (g_strv_contains (element_only, key))
    gdl_config_fail (parser->info->stated, parser->origin,
                     "%s cannot be set in this file. Set it on the element.", key);
  else if (!keys[known] && !g_strv_contains (parser->settings, key))
    take_unknown_key (parser, key);
  else if (!*text)
    gdl_config_fail (parser->info->stated, parser->origin,
                     "%s has no value. Give it one, or remove the line.", key);
  else if (keys[known])
    take_upstream_key (parser, known, text);
  else
    take_setting (parser, key, text);
}

/* In place. A comment starts with a # that follows a blank, outside quotes. */
static gchar *
drop_comment (gchar *text)
{
  const gchar *start = text + strspn (text, " \t");
  gchar *closing = *start == '"' || *start == '\'' ? strchr (start + 1, *start) : NULL;

  for (gchar *at = closing ? closing : text; *at; at++) {
    if (g_ascii_isspace (at[0]) && at[1] == '#') {
      *at = '\0';
      break;
    }
  }
  return gdl_text_trim (text);
}

static void
take_title (Parser *parser, gchar *line)
{
  line = drop_comment (line);
  if (!g_str_has_suffix (line, "]")) {
    gdl_config_fail (parser->info->stated, parser->origin,
                     "The section's name is not closed. End the line with ].");
    return;
  }
  line[strlen (line) - 1] = '\0';
  g_set_str (&parser->title, gdl_text_unquote (line + 1));
  g_set_str (&parser->title_origin, parser->origin);
}

static void
take_line (Parser *parser, gchar *line)
{
  gchar *equals = strchr (line, '=');

  if (!*line || *line == '#' || *line == ';')
    return;
  if (*line == '[') {
    take_title (parser, line);
  } else if (equals && equals > line) {
    *equals = '\0';
    take_pair (parser, gdl_text_unquote (line), gdl_text_unquote (drop_comment (equals + 1)));
  } else {
    gdl_config_fail (parser->info->stated, parser->origin,
                     "This line is not understood. Write key=value, [section] or # comment.");
  }
}

static void
parse (GdlModelinfo *info, gchar *text, const gchar *path, const gchar *shown)
{
  g_autoptr (GPtrArray) lines = gdl_text_split_lines (text);
  g_autofree gchar *folder = g_path_get_dirname (path);
  g_autofree const gchar **settings = gdl_settings_list (GDL_SETTINGS_DESCRIBED);
  g_autoptr (GHashTable) seen = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, g_free);
  Parser parser = {info, folder, settings, seen};

  for (guint i = 0; i < lines->len && !info->stated->error; i++) {
    g_autofree gchar *origin = g_strdup_printf ("%s:%u", shown, i + 1);

    parser.origin = origin;
    take_line (&parser, lines->pdata[i]);
  }
  g_free (parser.title);
  g_free (parser.title_origin);
}

GdlModelinfo *
gdl_modelinfo_load (const gchar *path, GError **error)
{
  g_autofree gchar *shown = g_filename_display_name (path);
  g_autofree gchar *text = gdl_text_load (path, MOST_MEGABYTES, "Replace or remove it.", error);
  g_autoptr (GdlModelinfo) info = NULL;

  if (!text) {
    g_prefix_error (error, "Cannot read '%s': ", shown);
    return NULL;
  }
  info = g_new (GdlModelinfo, 1);
  *info = (GdlModelinfo){gdl_config_new (), gdl_config_new (), g_new0 (GdlModelinfoSection, 1),
                         g_ptr_array_new_with_free_func (section_free)};
  parse (info, text, path, shown);
  gdl_modelinfo_interpret (info);
  if (!gdl_config_check (info->stated, error) || !gdl_config_check (info->implied, error))
    return NULL;
  return g_steal_pointer (&info);
}

void
gdl_modelinfo_free (GdlModelinfo *info)
{
  gdl_config_free (info->stated);
  gdl_config_free (info->implied);
  section_free (info->head);
  g_ptr_array_unref (info->sections);
  g_free (info);
}

const gchar *
gdl_modelinfo_get (const GdlModelinfoSection *section, GdlModelinfoKey key)
{
  const gchar *text = section ? section->values[key].text : NULL;

  return text && !g_str_has_prefix (text, "PLACEHOLDER") ? text : NULL;
}
