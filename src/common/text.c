/* Text as people save and type it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#define BYTE_ORDER_MARK "\ufeff"
#define LONGEST_WORD 64

/* Reads in pieces, because the size of a pipe or a device is not known beforehand. */
static GString *
read_file (const gchar *path, guint most_megabytes, const gchar *remedy, GError **error)
{
  const gsize most_bytes = (gsize)most_megabytes << 20;
  g_autoptr (GString) bytes = g_string_new (NULL);
  FILE *file = fopen (path, "rbe");
  gint failure = file ? 0 : errno;

  while (!failure && !feof (file) && bytes->len <= most_bytes) {
    gchar piece[4096];
    const gsize length = fread (piece, 1, sizeof piece, file);

    failure = ferror (file) ? errno : 0;
    g_string_append_len (bytes, piece, length);
  }
  if (file)
    fclose (file);

  if (failure)
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND, "%s. %s", g_strerror (failure), remedy);
  else if (bytes->len > most_bytes)
    gdl_fail (error, GST_DLPACK_ERROR_INVALID, "it is larger than %u MB. %s", most_megabytes,
              remedy);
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
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "line %u is not UTF-8 text. Save the file as UTF-8.", line);
}

gchar *
gdl_text_load (const gchar *path, guint most_megabytes, const gchar *remedy, GError **error)
{
  g_autoptr (GString) text = read_file (path, most_megabytes, remedy, error);

  if (!text || !convert_utf16 (text, error) || !check_utf8 (text, error))
    return NULL;
  if (g_str_has_prefix (text->str, BYTE_ORDER_MARK))
    g_string_erase (text, 0, strlen (BYTE_ORDER_MARK));
  return g_string_free (g_steal_pointer (&text), FALSE);
}

static gboolean
is_blank (gunichar character)
{
  /* A byte order mark starts the file, and each part of one that was joined from several. */
  return g_unichar_isspace (character) || character == 0xfeff;
}

gchar *
gdl_text_trim (gchar *text)
{
  gchar *end = text + strlen (text);

  while (is_blank (g_utf8_get_char (text)))
    text = g_utf8_next_char (text);
  while (end > text && is_blank (g_utf8_get_char (g_utf8_prev_char (end))))
    end = g_utf8_prev_char (end);
  *end = '\0';
  return text;
}

GPtrArray *
gdl_text_split_lines (gchar *text)
{
  GPtrArray *lines = g_ptr_array_new ();
  guint n_used = 0;

  while (*text) {
    gchar *end = text + strcspn (text, "\r\n");
    gchar *next = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');

    *end = '\0';
    text = gdl_text_trim (text);
    g_ptr_array_add (lines, text);
    n_used = *text ? lines->len : n_used;
    text = next;
  }
  g_ptr_array_set_size (lines, n_used);
  return lines;
}

gchar *
gdl_text_unquote (gchar *text)
{
  static const gchar *const quotes[][2] = {
      {"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}, {"„", "“"},
  };

  text = gdl_text_trim (text);
  for (gsize i = 0; i < G_N_ELEMENTS (quotes); i++) {
    if (g_str_has_prefix (text, quotes[i][0]) &&
        g_str_has_suffix (text + strlen (quotes[i][0]), quotes[i][1])) {
      text[strlen (text) - strlen (quotes[i][1])] = '\0';
      return gdl_text_trim (text + strlen (quotes[i][0]));
    }
  }
  return text;
}

guint
gdl_text_parse_numbers (const gchar *text, gdouble *numbers, guint most)
{
  guint count = 0;

  text += strspn (text, " \t[(<{");
  while (*text && !strchr ("])>}", *text)) {
    gchar *end;
    const gdouble number = g_ascii_strtod (text, &end);

    if (end == text || !isfinite (number) || count == most || !strchr (" \t,;])>}", *end))
      return 0;
    numbers[count++] = number;
    text = end + strspn (end, " \t");
    if (*text == ',' || *text == ';')
      text += 1 + strspn (text + 1, " \t");
  }
  return text[strspn (text, " \t])>}")] ? 0 : count;
}

/* How many letters must be added, removed, changed or swapped with their neighbour. */
static guint
count_slips (const gchar *a, const gchar *b)
{
  const gsize n_a = strlen (a), n_b = strlen (b);
  guint8 slips[LONGEST_WORD + 1][LONGEST_WORD + 1];

  if (n_a > LONGEST_WORD || n_b > LONGEST_WORD)
    return G_MAXUINT;
  for (gsize i = 0; i <= n_a; i++) {
    for (gsize j = 0; j <= n_b; j++) {
      guint best = (guint)(i + j);

      if (i > 0 && j > 0)
        best = MIN (MIN (slips[i - 1][j], slips[i][j - 1]) + 1,
                    slips[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        best = MIN (best, slips[i - 2][j - 2] + 1U);
      slips[i][j] = (guint8)best;
    }
  }
  return slips[n_a][n_b];
}

const gchar *
gdl_text_suggest (const gchar *typed, const gchar *const *words)
{
  guint limit = strlen (typed) > 5 ? 3 : 2;
  const gchar *nearest = NULL;

  for (; *words; words++) {
    const guint slips = count_slips (typed, *words);

    if (slips < limit) {
      limit = slips;
      nearest = *words;
    }
  }
  return nearest;
}
