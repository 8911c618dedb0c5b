/* Reading a file of class names.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/labels.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

/* Names become quarks, which are never freed. ImageNet-21k's file has 0.5 MB. */
#define MOST_MEGABYTES 8
#define MOST_BYTES ((gsize)MOST_MEGABYTES << 20)
#define MOST_CLASSES 1000000

#define SEPARATORS ",;:\t"

struct GdlLabels {
  GArray *names; /* GQuark; 0 for a class that the file leaves out */
};

/* Reads in pieces, because the size of a pipe or a device is not known beforehand. */
static GString *
read_file (const gchar *path, GError **error)
{
  g_autoptr (GString) bytes = g_string_new (NULL);
  FILE *file = fopen (path, "rbe");
  gint failure = file ? 0 : errno;

  while (!failure && !feof (file) && bytes->len <= MOST_BYTES) {
    gchar piece[4096];
    const gsize length = fread (piece, 1, sizeof piece, file);

    failure = ferror (file) ? errno : 0;
    g_string_append_len (bytes, piece, length);
  }
  if (file)
    fclose (file);

  if (failure)
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
              "%s. Set labels to a text file with one label on each line.", g_strerror (failure));
  else if (bytes->len > MOST_BYTES)
    gdl_fail (error, GST_DLPACK_ERROR_INVALID,
              "it is larger than %d MB. Set labels to a text file with one label on each line.",
              MOST_MEGABYTES);
  else
    return g_steal_pointer (&bytes);
  return NULL;
}

/* Converts UTF-16, which Windows writes with a byte order mark. Other text is left as it is. */
static gboolean
convert_utf16 (GString *text, GError **error)
{
  const gboolean little = g_str_has_prefix (text->str, "\xff\xfe");
  g_autofree gchar *converted = NULL;
  gsize length;

  if (!little && !g_str_has_prefix (text->str, "\xfe\xff"))
    return TRUE;
  converted = g_convert (text->str, text->len, "UTF-8", little ? "UTF-16LE" : "UTF-16BE", NULL,
                         &length, NULL);
  if (!converted)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "it starts as UTF-16 text but is damaged. Save it as UTF-8.");
  g_string_append_len (g_string_truncate (text, 0), converted, length);
  return TRUE;
}

static gboolean
check_utf8 (const GString *text, GError **error)
{
  const gchar *end;
  guint line = 1;

  if (g_utf8_validate_len (text->str, text->len, &end))
    return TRUE;
  for (const gchar *at = text->str; at < end; at++)
    line += at[0] == '\n' || (at[0] == '\r' && at[1] != '\n');
  return gdl_fail (
      error, GST_DLPACK_ERROR_INVALID,
      "line %u is not UTF-8 text. Save the file as UTF-8, with one label on each line.", line);
}

static gboolean
is_blank (gunichar character)
{
  /* A byte order mark starts the file, and each part of one that was joined from several. */
  return g_unichar_isspace (character) || character == 0xfeff;
}

/* In place. */
static gchar *
trim (gchar *text)
{
  gchar *end = text + strlen (text);

  while (is_blank (g_utf8_get_char (text)))
    text = g_utf8_next_char (text);
  while (end > text && is_blank (g_utf8_get_char (g_utf8_prev_char (end))))
    end = g_utf8_prev_char (end);
  *end = '\0';
  return text;
}

/* Cuts @text into trimmed lines, in place, without the blank ones at the end. */
static GPtrArray *
split_lines (gchar *text)
{
  GPtrArray *lines = g_ptr_array_new ();
  guint n_used = 0;

  while (*text) {
    gchar *end = text + strcspn (text, "\r\n");
    gchar *next = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');

    *end = '\0';
    text = trim (text);
    g_ptr_array_add (lines, text);
    n_used = *text ? lines->len : n_used;
    text = next;
  }
  g_ptr_array_set_size (lines, n_used);
  return lines;
}

/* A name that is quoted as a whole, as spreadsheets do it, loses the quotes. Others keep theirs. */
static GQuark
name_to_quark (const gchar *name)
{
  g_autoptr (GString) unquoted = g_string_new (NULL);

  for (const gchar *at = name + 1; name[0] == '"' && *at; at++) {
    if (at[0] == '"' && at[1] == '\0')
      return unquoted->len ? g_quark_from_string (unquoted->str) : 0;
    if (at[0] == '"' && *++at != '"')
      break;
    g_string_append_c (unquoted, *at);
  }
  return *name ? g_quark_from_string (name) : 0;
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
  return trim (name);
}

/* A name such as `1,2-diol` does not make a file indexed: most of its lines must be so. */
static gboolean
is_indexed (const GPtrArray *lines)
{
  guint n_indexed = 0, n_plain = 0;
  gdouble index;

  for (guint i = 0; i < lines->len; i++) {
    if (split_index (lines->pdata[i], &index))
      n_indexed++;
    else
      n_plain += !is_empty_row (lines->pdata[i]);
  }
  return n_indexed > n_plain;
}

static gboolean
refuse_unindexed (guint line, GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "line %u has no index, as most lines have. Write every line as index,name, "
                   "counting from 0, or every line as a name.",
                   line);
}

static gboolean
read_indexed (const GPtrArray *lines, GArray *names, GError **error)
{
  guint heading = 0;

  for (guint i = 0; i < lines->len; i++) {
    gdouble number = 0;
    gchar *name = split_index (lines->pdata[i], &number);
    const guint index = MIN (number, MOST_CLASSES);

    if (is_empty_row (lines->pdata[i]))
      continue;
    if (!name && names->len == 0) {
      heading = i + 1;
      continue;
    }
    if (!name)
      return refuse_unindexed (i + 1, error);
    if (index == MOST_CLASSES)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "the index on line %u is %d or more. Number the classes from 0.", i + 1,
                       MOST_CLASSES);
    if (index >= names->len)
      g_array_set_size (names, index + 1);
    if (g_array_index (names, GQuark, index))
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "line %u names class %u a second time. Give each class one line.", i + 1,
                       index);
    g_array_index (names, GQuark, index) = name_to_quark (drop_empty_columns (name, name[-1]));
  }
  /* What looked like a heading may be class 0 with a damaged index. */
  return !heading || g_array_index (names, GQuark, 0) || refuse_unindexed (heading, error);
}

static gboolean
read_names (const gchar *path, GArray *names, GError **error)
{
  g_autoptr (GString) text = read_file (path, error);
  g_autoptr (GPtrArray) lines = NULL;

  if (!text || !convert_utf16 (text, error) || !check_utf8 (text, error))
    return FALSE;
  lines = split_lines (text->str);
  if (lines->len == 0 || lines->len > MOST_CLASSES)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "it has %u labels. Write one on each line, %d at most.", lines->len,
                     MOST_CLASSES);
  if (is_indexed (lines))
    return read_indexed (lines, names, error);
  g_array_set_size (names, lines->len);
  for (guint i = 0; i < lines->len; i++)
    g_array_index (names, GQuark, i) = name_to_quark (lines->pdata[i]);
  return TRUE;
}

GdlLabels *
gdl_labels_load (const gchar *path, GError **error)
{
  g_autoptr (GdlLabels) labels = g_new (GdlLabels, 1);
  g_autofree gchar *shown = g_filename_display_name (path);

  labels->names = g_array_new (FALSE, TRUE, sizeof (GQuark));
  if (read_names (path, labels->names, error))
    return g_steal_pointer (&labels);
  g_prefix_error (error, "Cannot read the labels in '%s': ", shown);
  return NULL;
}

void
gdl_labels_free (GdlLabels *labels)
{
  if (!labels)
    return;
  g_array_unref (labels->names);
  g_free (labels);
}

guint
gdl_labels_count (const GdlLabels *labels)
{
  return labels ? labels->names->len : 0;
}

GQuark
gdl_labels_get (const GdlLabels *labels, guint class_index)
{
  gchar number[16];

  if (class_index < gdl_labels_count (labels) && g_array_index (labels->names, GQuark, class_index))
    return g_array_index (labels->names, GQuark, class_index);
  g_snprintf (number, sizeof number, "%u", class_index);
  return g_quark_from_string (number);
}
