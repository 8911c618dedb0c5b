/* Labels on lines: names alone, or in a table with their indices.
 *
 * Any text can be a name. A line that may be something else is read as a name and leaves a doubt,
 * which the model's number of classes must settle.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/text.h"
#include "postprocess/labels-forms.h"

#include <math.h>

#define SEPARATORS ",;:\t"
#define QUOTE_IT "If it is a name, put it in double quotes."

#define NAME_HEADING                                                                \
  "(?i)^((class|label|category|display|object)[ _-]?)?(names?|labels?):?$|^(class|" \
  "classes|category|categories):?$"
#define INDEX_HEADING "(?i)^((class|label|category)[ _-]?)?(id|index|idx|number|no\\.?)$|^#$"

/* The punctuation of code, settings and tables: a mark and a space in front, a separator or an
 * opening bracket behind, single quotes around, or an assignment, a comment, a tag, an address or
 * columns of numbers within. `<=18`, `C#`, `16:9` and `1,2-diol` have none of it. */
#define SYNTAX \
  "^[^\\P{P}_]++ |[,;:([{]$|^'.*'$|(?<![<>])=|[|\\t]| #+ |</|://|\\D[,;:]\\d++[,;]|\\D[,;]\\d++$"

/* What stands between an index and its name. `0 - 1` is a range. */
#define NUMBERING "(?: ++[-–—=|>]++ ++(?!\\d)|[.)]? ++(?![-–—=|>]++ )|[=|])"

typedef struct {
  gchar *text;
  guint number;
} Line;

static Line *
line_at (const GArray *lines, guint i)
{
  return &g_array_index (lines, Line, i);
}

static gboolean
matches (const gchar *pattern, const gchar *text)
{
  return g_regex_match_simple (pattern, text, 0, 0);
}

/* In place. A name that is quoted as a whole, as spreadsheets do it, loses the quotes. Others keep
 * theirs. */
static gchar *
unquote (gchar *name)
{
  g_autoptr (GString) unquoted = g_string_new (NULL);

  for (const gchar *at = name + 1; name[0] == '"' && *at; at++) {
    if (at[0] == '"' && at[1] == '\0')
      return memcpy (name, unquoted->str, unquoted->len + 1);
    if (at[0] == '"' && *++at != '"')
      break;
    g_string_append_c (unquoted, *at);
  }
  return name;
}

/* In place: the fields between the @separator characters that are outside double quotes. */
static GPtrArray *
split_fields (gchar *text, gchar separator)
{
  GPtrArray *fields = g_ptr_array_new ();
  gboolean has_quotes = FALSE, is_quoted = FALSE, is_last = FALSE;

  for (gchar *at = text; !is_last; at++) {
    is_last = *at == '\0';
    if (at == text)
      has_quotes = text[strspn (text, " ")] == '"';
    is_quoted ^= has_quotes && *at == '"';
    if (is_last || (*at == separator && !is_quoted)) {
      *at = '\0';
      g_ptr_array_add (fields, unquote (gdl_text_trim (text)));
      text = at + 1;
    }
  }
  return fields;
}

/* Spreadsheets write an empty row as its separators. */
static gboolean
is_empty_row (const gchar *line)
{
  return line[strspn (line, SEPARATORS)] == '\0';
}

/* What follows the index in a line of the form `index,name`, or NULL. */
static gchar *
split_index (gchar *line, gdouble *index)
{
  const gboolean quoted = line[0] == '"';
  gchar *rest;

  if (!g_ascii_isdigit (line[quoted]))
    return NULL;
  /* Tools that hold every number as a float write 3.0. */
  *index = g_ascii_strtod (line + quoted, &rest);
  if (*index != floor (*index) || (quoted && *rest++ != '"'))
    return NULL;
  rest += strspn (rest, " ");
  return *rest && strchr (SEPARATORS, *rest) ? rest + 1 : NULL;
}

/* In place. */
static gchar *
drop_empty_columns (gchar *name, gchar separator)
{
  gsize length = strlen (name);

  while (length > 0 && name[length - 1] == separator)
    name[--length] = '\0';
  return gdl_text_trim (name);
}

static gboolean
is_comment (const gchar *text)
{
  const gsize mark = g_str_has_prefix (text, "//") ? 2 : strspn (text, "#");

  /* A table's heading can start with the column `#`. */
  return mark > 0 && (text[mark] == ' ' || (mark > 2 && text[mark] == '\0'));
}

/* Without comments, and without the blank lines and lone `#` that touch them. */
static GArray *
list_lines (gchar *text)
{
  g_autoptr (GPtrArray) all = gdl_text_split_lines (text);
  GArray *lines = g_array_new (FALSE, FALSE, sizeof (Line));
  gboolean follows_comment = FALSE;
  guint n_sure = 0;

  for (guint i = 0; i < all->len; i++) {
    const Line line = {all->pdata[i], i + 1};
    const gboolean is_filler = !*line.text || g_str_equal (line.text, "#");

    if (is_comment (line.text)) {
      g_array_set_size (lines, n_sure);
      follows_comment = TRUE;
    } else if (!is_filler || !follows_comment) {
      g_array_append_val (lines, line);
      follows_comment = FALSE;
      n_sure = is_filler ? n_sure : lines->len;
    }
  }
  return lines;
}

static gboolean
is_one_character (const gchar *text)
{
  return *text && !*g_utf8_next_char (text);
}

/* Double quotes insist that it is a name, and any one character can be a class of text. */
static gboolean
may_be_no_name (const gchar *text, const GRegex *syntax)
{
  g_autofree gchar *bare = unquote (g_strdup (text));

  return g_str_equal (bare, text) && !is_one_character (text) &&
         g_regex_match (syntax, text, 0, NULL);
}

/* Leaves a doubt for the first @name, of @line, that has such punctuation. */
static void
check_name (GdlLabels *labels, const Line *line, const gchar *name, const GRegex *syntax)
{
  g_autofree gchar *doubt = NULL;

  if (gdl_labels_get_source (labels).doubt || !may_be_no_name (name, syntax))
    return;
  doubt = g_strdup_printf ("Line %u has punctuation that the names of classes do not have. Write "
                           "one name on each line, and nothing else. " QUOTE_IT,
                           line->number);
  gdl_labels_set_doubt (labels, doubt);
}

static gboolean
add (GdlLabels *labels, const Line *line, gdouble index, const gchar *name, GError **error)
{
  if (index >= GDL_MOST_CLASSES)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "the index on line %u is %d or more. Number the classes from 0.", line->number,
                     GDL_MOST_CLASSES);
  if (gdl_labels_has (labels, (guint)index))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "line %u names class %u a second time. Give each class one line.",
                     line->number, (guint)index);
  return gdl_labels_set (labels, (guint)index, name);
}

static gboolean
refuse_unindexed (const Line *line, GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "line %u has no index, as most lines have. Write every line as index,name, "
                   "counting from 0, or every line as a name.",
                   line->number);
}

/* A name such as `1,2-diol` does not make a file indexed: most of its lines must be so. */
static gboolean
is_indexed (const GArray *lines)
{
  guint n_indexed = 0, n_plain = 0;
  gdouble index;

  for (guint i = 0; i < lines->len; i++) {
    if (split_index (line_at (lines, i)->text, &index))
      n_indexed++;
    else
      n_plain += !is_empty_row (line_at (lines, i)->text);
  }
  return n_indexed > n_plain;
}

static gboolean
check_heading (const GdlLabels *labels, const Line *heading, GError **error)
{
  /* What looked like a heading may be class 0 with a damaged index. */
  if (!gdl_labels_has (labels, 0))
    return refuse_unindexed (heading, error);
  return !matches ("^[^,;\\t]*([,;\\t])[^,;\\t]+\\1[^,;\\t]", heading->text) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "the heading on line %u has several columns that could hold the names. Call "
                   "the right one name.",
                   heading->number);
}

static gboolean
read_indexed (GdlLabels *labels, const GArray *lines, GError **error)
{
  g_autoptr (GRegex) syntax = g_regex_new (SYNTAX, 0, 0, NULL);
  const Line *heading = NULL;

  for (guint i = 0; i < lines->len; i++) {
    const Line *line = line_at (lines, i);
    gdouble index = 0;
    gchar *name = split_index (line->text, &index);

    if (is_empty_row (line->text) || line->text[0] == '#')
      continue;
    if (!name && gdl_labels_count (labels) > 0)
      return refuse_unindexed (line, error);
    if (!name) {
      heading = line;
      continue;
    }
    name = drop_empty_columns (name, name[-1]);
    check_name (labels, line, name, syntax);
    if (!add (labels, line, index, unquote (name), error))
      return FALSE;
  }
  return !heading || check_heading (labels, heading, error);
}

typedef struct {
  guint heading; /* among the lines */
  gchar separator;
  guint n_columns;  /* up to the last that has a heading */
  gint name, index; /* columns, or -1 */
} Table;

static gboolean
read_heading (const gchar *text, Table *table)
{
  g_autofree gchar *copy = g_strdup (text);
  g_autoptr (GPtrArray) fields = NULL;

  table->separator = text[strcspn (text, ",;\t")];
  table->name = table->index = -1;
  table->n_columns = 0;
  fields = split_fields (copy, table->separator);
  for (guint i = 0; i < MIN (fields->len, 100); i++) {
    const gchar *field = fields->pdata[i];

    table->n_columns = *field ? i + 1 : table->n_columns;
    /* Of `label,name` the first is an index, and pandas gives its own no heading. */
    if (matches (NAME_HEADING, field) && (table->name < 0 || matches ("(?i)name", field)))
      table->name = (gint)i;
    else if (table->index < 0 && matches (INDEX_HEADING, field))
      table->index = (gint)i;
  }
  return table->name >= 0 && table->n_columns > 1 && (table->index >= 0 || table->name > 0);
}

/* A title may stand above the heading. */
static gboolean
find_table (const GArray *lines, Table *table)
{
  gdouble index;

  for (table->heading = 0; table->heading + 1 < MIN (lines->len, 6); table->heading++) {
    if (split_index (line_at (lines, table->heading)->text, &index))
      return FALSE;
    if (!read_heading (line_at (lines, table->heading)->text, table))
      continue;
    if (table->index >= 0)
      return TRUE;
    table->index = 0;
    return split_index (line_at (lines, table->heading + 1)->text, &index) != NULL;
  }
  return FALSE;
}

static gboolean
read_table (GdlLabels *labels, const GArray *lines, const Table *table, GError **error)
{
  for (guint i = table->heading + 1; i < lines->len; i++) {
    const Line *line = line_at (lines, i);
    g_autoptr (GPtrArray) fields = NULL;
    gdouble index = -1;

    if (is_empty_row (line->text) || line->text[0] == '#')
      continue;
    fields = split_fields (drop_empty_columns (line->text, table->separator), table->separator);
    if (fields->len > table->n_columns || (guint)MAX (table->name, table->index) >= fields->len)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "line %u has %u columns, and the heading has %u. Give each class an index "
                       "and a name, in double quotes if it holds the separator.",
                       line->number, fields->len, table->n_columns);
    if (gdl_text_parse_numbers (fields->pdata[table->index], &index, 1) != 1 || index < 0 ||
        index != floor (index))
      return refuse_unindexed (line, error);
    if (!add (labels, line, index, fields->pdata[table->name], error))
      return FALSE;
  }
  return TRUE;
}

/* Whether each line that is not blank matches @pattern, whose groups are `index` and `name`, and
 * these look like indices and names: `1 euro` and `2 euro` are names as a whole. */
static gboolean
read_numbered (GdlLabels *labels, const GArray *lines, const gchar *pattern)
{
  g_autoptr (GRegex) regex = g_regex_new (pattern, 0, 0, NULL);
  g_autoptr (GHashTable) distinct = g_hash_table_new (g_str_hash, g_str_equal);
  g_autoptr (GHashTable) names = g_hash_table_new_full (NULL, NULL, NULL, g_free);
  GHashTableIter iter;
  gpointer index, name;

  for (guint i = 0; i < lines->len; i++) {
    g_autoptr (GMatchInfo) match = NULL;
    g_autofree gchar *digits = NULL;

    if (!*line_at (lines, i)->text)
      continue;
    if (!g_regex_match (regex, line_at (lines, i)->text, 0, &match))
      return FALSE;
    digits = g_match_info_fetch_named (match, "index");
    index = GSIZE_TO_POINTER (g_ascii_strtoull (digits, NULL, 10));
    if (g_hash_table_contains (names, index))
      return FALSE;
    name = unquote (g_match_info_fetch_named (match, "name"));
    g_hash_table_insert (names, index, name);
    g_hash_table_add (distinct, name);
  }
  /* ImageNet has a few names twice. */
  if (g_hash_table_size (distinct) < MAX (2, 0.9 * g_hash_table_size (names)) ||
      !g_hash_table_contains (names, GSIZE_TO_POINTER (1)) ||
      !(g_hash_table_contains (names, NULL) || g_hash_table_contains (names, GSIZE_TO_POINTER (2))))
    return FALSE;
  g_hash_table_iter_init (&iter, names);
  while (g_hash_table_iter_next (&iter, &index, &name))
    gdl_labels_set (labels, GPOINTER_TO_SIZE (index), name);
  return TRUE;
}

/* DeepStream's form for classifiers. */
static gboolean
read_semicolons (GdlLabels *labels, const Line *line, GError **error)
{
  g_autoptr (GPtrArray) names = split_fields (drop_empty_columns (line->text, ';'), ';');

  for (guint i = 0; i < names->len; i++)
    if (!gdl_labels_add (labels, i, names->pdata[i], error))
      return FALSE;
  return TRUE;
}

static gboolean
starts_with_mark (const gchar *text)
{
  return g_ascii_ispunct (*text) && *text != '"' && *text != '_';
}

/* A number above words, such as their count; a marked word above plain ones, such as a section's
 * name; or anything above the background, which comes first or last. */
static gboolean
has_odd_first_line (const GArray *lines)
{
  const gchar *first = line_at (lines, 0)->text, *second = line_at (lines, 1)->text;
  gboolean is_number = matches ("^\\d+$", first);
  gboolean is_marked = starts_with_mark (first) && matches ("^\\W++\\pL", first);

  if (*first == '"' || is_one_character (second))
    return FALSE;
  if (lines->len > 2 && matches ("(?i)^_+background_+$", second))
    return TRUE;
  for (guint i = 1; i < lines->len; i++) {
    is_number &= !g_ascii_isdigit (*line_at (lines, i)->text);
    is_marked &= !starts_with_mark (line_at (lines, i)->text);
  }
  return is_number || is_marked;
}

static gchar *
find_doubt (const GArray *lines)
{
  const Line *first = line_at (lines, 0), *hashed = NULL;
  guint n_hashed = 0, n_spacing = 0;

  for (guint i = 0; i < lines->len; i++) {
    const Line *line = line_at (lines, i);

    if (line->text[0] == '#' && line->text[1] && n_hashed++ == 0)
      hashed = line;
    n_spacing += i % 2 == 1 && !*line->text;
  }
  if (hashed && n_hashed < lines->len)
    return g_strdup_printf ("Line %u may be a comment, which needs a space after its #. " QUOTE_IT,
                            hashed->number);
  if (lines->len > 1 && (matches (NAME_HEADING, first->text) || matches ("\\w:$", first->text) ||
                         read_heading (first->text, &(Table){0}) || has_odd_first_line (lines)))
    return g_strdup_printf ("Line %u may be a heading, which must be removed. " QUOTE_IT,
                            first->number);
  if (lines->len == 1 && first->text[0] != '"' && strpbrk (first->text, ",\t"))
    return g_strdup ("Its only line may hold several names, which need a line each. " QUOTE_IT);
  if (n_spacing > 1 && n_spacing == lines->len / 2)
    return g_strdup ("Every other line is blank, and so a class without a name. Remove those.");
  return NULL;
}

/* The length of the WordNet id and the space that start a line of ImageNet's synsets, or 0. */
static gsize
measure_synset (const gchar *text)
{
  const gsize gap = text[0] == 'n' && strspn (text + 1, "0123456789") == 8
                        ? strspn (text + 9, SEPARATORS " ")
                        : 0;

  return gap > 0 ? 9 + gap : 0;
}

static void
read_names (GdlLabels *labels, const GArray *lines)
{
  g_autoptr (GRegex) syntax = g_regex_new (SYNTAX, 0, 0, NULL);
  g_autofree gchar *doubt = find_doubt (lines);

  gdl_labels_set_doubt (labels, doubt);
  for (guint i = 0; i < lines->len; i++) {
    gchar *text = line_at (lines, i)->text;

    text += measure_synset (text);
    check_name (labels, line_at (lines, i), text, syntax);
    gdl_labels_set (labels, i, unquote (text));
  }
}

gboolean
gdl_labels_read_lines (GdlLabels *labels, gchar *text, GError **error)
{
  g_autoptr (GArray) lines = list_lines (text);
  Table table;

  if (lines->len == 0 || lines->len > GDL_MOST_CLASSES)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "it has %u labels. Write one on each line, %d at most.", lines->len,
                     GDL_MOST_CLASSES);
  if (lines->len == 1 && strchr (line_at (lines, 0)->text, ';') &&
      !matches ("^\\d+ *[,:\\t]|^\\d+;\\d*+[^;]++;*$", line_at (lines, 0)->text))
    return read_semicolons (labels, line_at (lines, 0), error);
  if (find_table (lines, &table)) {
    if (table.n_columns > 2 || table.index > 0)
      return read_table (labels, lines, &table, error);
    /* Behind an index, all the rest is the name, so its commas need no quotes. */
    g_array_remove_range (lines, 0, table.heading + 1);
    return read_indexed (labels, lines, error);
  }
  if (is_indexed (lines))
    return read_indexed (labels, lines, error);
  if (!read_numbered (labels, lines, "^(?<index>\\d{1,6})" NUMBERING "(?<name>.+)$") &&
      !read_numbered (labels, lines, "^(?<name>.*\\S) *[,;:=\\t] *(?<index>\\d{1,6})$"))
    read_names (labels, lines);
  return TRUE;
}
