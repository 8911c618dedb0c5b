/* Labels in JSON and YAML. Both become json-glib's nodes, so they have the same forms.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/labels-forms.h"

#include <yaml.h>

/* libyaml's time grows with the square of the depth. */
#define DEEPEST 32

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

/* Scalars stay text, so that the classes `no` and `007` keep their names. */
static JsonNode *
start_node (const yaml_event_t *event)
{
  JsonNode *node = json_node_alloc ();

  if (event->type == YAML_SEQUENCE_START_EVENT)
    json_node_take_array (json_node_init (node, JSON_NODE_ARRAY), json_array_new ());
  else if (event->type == YAML_MAPPING_START_EVENT)
    json_node_take_object (json_node_init (node, JSON_NODE_OBJECT), json_object_new ());
  else if (event->type == YAML_SCALAR_EVENT &&
           (event->data.scalar.length > 0 || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE))
    json_node_init_string (node, (const gchar *)event->data.scalar.value);
  else
    json_node_init_null (node);
  return node;
}

typedef struct {
  JsonNode *node; /* a list or a map, which its parent owns */
  gchar *key;     /* of a map, where the value is yet to come */
} Level;

/* Takes @node. FALSE for a key that is no scalar, or that the map already has. */
static gboolean
add_node (Level *level, JsonNode *node)
{
  if (JSON_NODE_HOLDS_ARRAY (level->node)) {
    json_array_add_element (json_node_get_array (level->node), node);
  } else if (level->key) {
    json_object_set_member (json_node_get_object (level->node), level->key, node);
    g_clear_pointer (&level->key, g_free);
  } else {
    level->key = to_text (node);
    json_node_unref (node);
    return level->key && !json_object_has_member (json_node_get_object (level->node), level->key);
  }
  return TRUE;
}

/* Adds each document to the list in @levels[0]. Returns the fault and sets @mark, or NULL. */
static const gchar *
parse_yaml (yaml_parser_t *parser, Level *levels, yaml_mark_t *mark)
{
  for (guint depth = 0;;) {
    yaml_event_t event;

    if (!yaml_parser_parse (parser, &event)) {
      *mark = parser->problem_mark;
      return parser->problem;
    }

    const yaml_event_type_t type = event.type;
    const gboolean opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
    JsonNode *node =
        opens || type == YAML_SCALAR_EVENT || type == YAML_ALIAS_EVENT ? start_node (&event) : NULL;

    *mark = event.start_mark;
    yaml_event_delete (&event);
    if (type == YAML_STREAM_END_EVENT)
      return NULL;
    if (node && !add_node (&levels[depth], node))
      return "a key is empty or comes twice";
    if (opens && ++depth == DEEPEST)
      return "it is nested too deeply";
    if (opens)
      levels[depth].node = node;
    depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
  }
}

gboolean
gdl_labels_read_yaml (GdlLabels *labels, const gchar *text, GError **error)
{
  g_autoptr (JsonArray) documents = json_array_new ();
  g_autoptr (JsonNode) root = json_node_init_array (json_node_alloc (), documents);
  Level levels[DEEPEST] = {{root}};
  yaml_parser_t parser;
  yaml_mark_t mark;
  const gchar *fault;

  yaml_parser_initialize (&parser);
  yaml_parser_set_input_string (&parser, (const guchar *)text, strlen (text));
  fault = parse_yaml (&parser, levels, &mark);
  yaml_parser_delete (&parser);
  for (guint i = 0; i < DEEPEST; i++)
    g_free (levels[i].key);
  if (fault)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "line %zu is not valid YAML: %s. Check its indentation and quotes.",
                     mark.line + 1, fault);
  return read_document (
      labels, json_array_get_length (documents) ? json_array_get_element (documents, 0) : NULL,
      error);
}
