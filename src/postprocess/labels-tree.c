/* Labels in JSON, in YAML and as Python prints them. All become json-glib's nodes, so they have the
 * same forms.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/labels-forms.h"

#include <yaml.h>

/* libyaml's time grows with the square of the depth. */
#define DEEPEST 32

/* One of Python's strings, or else a character that a printed list or dict has only within one. */
#define PYTHON_TOKEN \
  "'(?:[^'\\\\]++|(\\\\[\\\\'\"/nrtxuU]))*+'|\"(?:[^\"\\\\]++|(?1))*+\"|[^][{}:,\\s\\d]"

/* The first that is there counts. */
static const gchar *const list_keys[] = {
    "names", "id2label", "label_names", "class_names", "labels", "classes", "categories", NULL,
};
static const gchar *const name_keys[] = {"display_name", "name", "label", NULL};
static const gchar *const index_keys[] = {"id", "index", NULL};

static JsonNode *
find_member (JsonNode *node, const gchar *const *keys)
{
  for (; JSON_NODE_HOLDS_OBJECT (node) && *keys; keys++)
    if (json_object_has_member (json_node_get_object (node), *keys))
      return json_object_get_member (json_node_get_object (node), *keys);
  return NULL;
}

/* A string or a whole number; otherwise NULL. @node is nullable. */
static gchar *
to_text (JsonNode *node)
{
  const GType type = node && JSON_NODE_HOLDS_VALUE (node) ? json_node_get_value_type (node) : 0;

  if (type == G_TYPE_INT64)
    return g_strdup_printf ("%" G_GINT64_FORMAT, json_node_get_int (node));
  return type == G_TYPE_STRING ? json_node_dup_string (node) : NULL;
}

static gboolean
to_index (const gchar *text, guint64 *index)
{
  return text && g_ascii_string_to_unsigned (text, 10, 0, G_MAXUINT64, index, NULL);
}

/* imagenet_class_index.json has pairs of a WordNet id and a name. */
static gchar *
to_name (JsonNode *node)
{
  JsonArray *pair = JSON_NODE_HOLDS_ARRAY (node) ? json_node_get_array (node) : NULL;
  g_autofree gchar *first =
      pair && json_array_get_length (pair) == 2 ? to_text (json_array_get_element (pair, 0)) : NULL;
  guint64 number;

  if (first && first[0] == 'n' && to_index (first + 1, &number))
    return to_text (json_array_get_element (pair, 1));
  return to_text (JSON_NODE_HOLDS_OBJECT (node) ? find_member (node, name_keys) : node);
}

static gboolean
read_list (GdlLabels *labels, JsonArray *list, GError **error)
{
  for (guint i = 0; i < json_array_get_length (list); i++) {
    JsonNode *entry = json_array_get_element (list, i), *id = find_member (entry, index_keys);
    g_autofree gchar *name = to_name (entry), *number = to_text (id);
    guint64 index = i;

    if (!name || (id && !to_index (number, &index)))
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "entry %u of the list is not a name. Give each class one, in quotes.",
                       i + 1);
    if (!gdl_labels_add (labels, index, name, error))
      return FALSE;
  }
  return TRUE;
}

/* As in label2id. Numbers on both sides are indices and names, unless only the values lack quotes
 * and start at 0. */
static gboolean
has_names_as_keys (JsonObject *map)
{
  gboolean has_word = FALSE, has_bare_zero = FALSE;
  JsonObjectIter members;
  const gchar *key;
  JsonNode *value;
  guint64 index;

  json_object_iter_init (&members, map);
  while (json_object_iter_next (&members, &key, &value)) {
    g_autofree gchar *text = to_text (value);

    if (!to_index (text, &index))
      return FALSE;
    has_bare_zero |= index == 0 && json_node_get_value_type (value) == G_TYPE_INT64;
    has_word |= !to_index (key, &index);
  }
  return has_word || has_bare_zero;
}

static gboolean
read_map (GdlLabels *labels, JsonObject *map, GError **error)
{
  const gboolean is_reversed = has_names_as_keys (map);
  JsonObjectIter members;
  const gchar *key;
  JsonNode *value;

  json_object_iter_init_ordered (&members, map);
  while (json_object_iter_next_ordered (&members, &key, &value)) {
    g_autofree gchar *text = to_name (value);
    guint64 index;

    /* A heading above `0: cat`, with nothing indented. */
    if (g_str_equal (key, "names") && JSON_NODE_HOLDS_NULL (value))
      continue;
    if (!text || !to_index (is_reversed ? text : key, &index)) {
      g_autofree gchar *shown = g_utf8_make_valid (key, (gssize)strnlen (key, 40));

      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "its entry '%s' is not an index with a name. Give a list of names or a map "
                       "from indices to names, alone or under the key names.",
                       shown);
    }
    if (!gdl_labels_add (labels, index, is_reversed ? key : text, error))
      return FALSE;
  }
  return TRUE;
}

gboolean
gdl_labels_read_node (GdlLabels *labels, JsonNode *node, GError **error)
{
  if (node && JSON_NODE_HOLDS_ARRAY (node))
    return read_list (labels, json_node_get_array (node), error);
  if (node && JSON_NODE_HOLDS_OBJECT (node))
    return read_map (labels, json_node_get_object (node), error);
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "it is neither a list nor a map. Give a list of names.");
}

static gboolean
read_document (GdlLabels *labels, JsonNode *root, GError **error)
{
  JsonNode *names = root ? find_member (root, list_keys) : NULL;
  g_autofree gchar *stated = NULL;
  guint64 count;

  if (!names || JSON_NODE_HOLDS_VALUE (names) || JSON_NODE_HOLDS_NULL (names)) {
    /* Ultralytics' file may give only the count, which is no class named nc. */
    if (root && find_member (root, (const gchar *[]){"nc", NULL}))
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "it has nc but no list of names. Add one, as in names: [cat, dog].");
    return gdl_labels_read_node (labels, root, error);
  }
  if (!gdl_labels_read_node (labels, names, error))
    return FALSE;
  stated = to_text (find_member (root, (const gchar *[]){"nc", NULL}));
  if (to_index (stated, &count) && count != gdl_labels_count (labels))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "nc is %s, but its names are for %u classes, counted from 0. Make them agree.",
                     stated, gdl_labels_count (labels));
  return TRUE;
}

static void
keep_line (JsonParser *parser, gpointer error, gpointer line)
{
  *(guint *)line = json_parser_get_current_line (parser);
}

gboolean
gdl_labels_read_json (GdlLabels *labels, const gchar *text, GError **error)
{
  g_autoptr (JsonParser) parser = json_parser_new ();
  guint line = 1;

  g_signal_connect (parser, "error", G_CALLBACK (keep_line), &line);
#if JSON_CHECK_VERSION(1, 10, 0)
  json_parser_set_strict (parser, TRUE);
#endif
  if (!json_parser_load_from_data (parser, text, -1, NULL))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "it starts as JSON, but line %u is not valid. Look for a missing or extra "
                     "comma, quote or bracket.",
                     line);
  return read_document (labels, json_parser_get_root (parser), error);
}

static gboolean
refuse_yaml (yaml_mark_t mark, const gchar *fault, GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "line %zu is not valid YAML: %s. Check its indentation and quotes.",
                   mark.line + 1, fault);
}

/* NULL for an event that starts none. The stream is a list of its documents. Scalars stay text, so
 * that the classes `no` and `007` keep their names. */
static JsonNode *
start_node (const yaml_event_t *event)
{
  g_autoptr (JsonArray) list = json_array_new ();
  g_autoptr (JsonObject) map = json_object_new ();

  if (event->type == YAML_SEQUENCE_START_EVENT || event->type == YAML_STREAM_START_EVENT)
    return json_node_init_array (json_node_alloc (), list);
  if (event->type == YAML_MAPPING_START_EVENT)
    return json_node_init_object (json_node_alloc (), map);
  if (event->type != YAML_SCALAR_EVENT)
    return event->type == YAML_ALIAS_EVENT ? json_node_new (JSON_NODE_NULL) : NULL;
  if (event->data.scalar.length == 0 && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
    return json_node_new (JSON_NODE_NULL);
  return json_node_init_string (json_node_alloc (), (const gchar *)event->data.scalar.value);
}

/* The next node, with what it holds; NULL at the end of its parent. It stops once @error is set.
 * yaml_parser_load() is not used, since it has no limit on the depth. */
static JsonNode *
parse_node (yaml_parser_t *parser, guint depth, GError **error)
{
  yaml_event_t event;
  JsonNode *node, *child;

  if (*error || !(yaml_parser_parse (parser, &event) ||
                  refuse_yaml (parser->problem_mark, parser->problem, error)))
    return NULL;

  const yaml_event_type_t type = event.type;
  const yaml_mark_t mark = event.start_mark;

  node = start_node (&event);
  yaml_event_delete (&event);
  if (type == YAML_DOCUMENT_START_EVENT || type == YAML_DOCUMENT_END_EVENT)
    return parse_node (parser, depth, error);
  if (depth > DEEPEST)
    refuse_yaml (mark, "it is nested too deeply", error);
  while (node && JSON_NODE_HOLDS_ARRAY (node) && (child = parse_node (parser, depth + 1, error)))
    json_array_add_element (json_node_get_array (node), child);
  while (type == YAML_MAPPING_START_EVENT && (child = parse_node (parser, depth + 1, error))) {
    g_autofree gchar *key = to_text (child);

    json_node_unref (child);
    if (!*error && (!key || json_object_has_member (json_node_get_object (node), key)))
      refuse_yaml (parser->mark, "a key is empty or comes twice", error);
    if ((child = parse_node (parser, depth + 1, error)))
      json_object_set_member (json_node_get_object (node), key, child);
  }
  return node;
}

gboolean
gdl_labels_read_yaml (GdlLabels *labels, const gchar *text, GError **error)
{
  g_autoptr (JsonNode) stream = NULL;
  g_autoptr (GError) failure = NULL;
  yaml_parser_t parser;
  JsonArray *documents;

  yaml_parser_initialize (&parser);
  yaml_parser_set_input_string (&parser, (const guchar *)text, strlen (text));
  stream = parse_node (&parser, 0, &failure);
  yaml_parser_delete (&parser);
  if (failure)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "%s", failure->message);
  documents = json_node_get_array (stream);
  return read_document (
      labels, json_array_get_length (documents) ? json_array_get_element (documents, 0) : NULL,
      error);
}

/* YAML has Python's escapes, but only between double quotes. Tabs and line breaks become spaces. */
static gboolean
requote (const GMatchInfo *match, GString *yaml, gpointer is_python)
{
  g_autofree gchar *token = g_match_info_fetch (match, 0);

  if (!token[1]) {
    *(gboolean *)is_python = FALSE;
    return TRUE;
  }
  g_string_append (yaml, " \"");
  for (const gchar *at = token + 1; at[1]; at++) {
    const gboolean is_escaped = *at == '\\';

    at += is_escaped;
    if (*at == '"' || (is_escaped && !strchr ("'nrt", *at)))
      g_string_append_c (yaml, '\\');
    g_string_append_c (yaml, is_escaped && strchr ("nrt", *at) ? ' ' : *at);
  }
  g_string_append_c (yaml, '"');
  return FALSE;
}

GdlLabels *
gdl_labels_parse_python (const gchar *text)
{
  g_autoptr (GRegex) token = g_regex_new (PYTHON_TOKEN, G_REGEX_RAW, 0, NULL);
  g_autoptr (GdlLabels) labels = gdl_labels_new ();
  gboolean is_python = TRUE;
  g_autofree gchar *yaml = g_regex_replace_eval (token, text, -1, 0, 0, requote, &is_python, NULL);

  return yaml && is_python && gdl_labels_read_yaml (labels, yaml, NULL) ? g_steal_pointer (&labels)
                                                                        : NULL;
}
