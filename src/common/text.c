/* Text as people save and type it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/text.h"

#include <errno.h>
#include <gst/tag/tag.h>
#include <math.h>
#include <stdio.h>

#define BYTE_ORDER_MARK "\ufeff"
#define LONGEST_WORD 64

/* Two bytes that are blank lines in UTF-8, and the character that they are in UTF-16. */
#define PADDING "\n\n"
#define PADDING_AS_UTF16 "\u0a0a"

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

/* Upstream fault: the call cuts off zero bytes at the end, and so the last letter of UTF-16LE. Seen
 * in 1.28.1. The padding keeps that letter.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst-libs/gst/tag/tags.c
 *
 * It also guesses at what is not Unicode, by the locale or as Windows-1252, and stops at a NUL.
 * That would give wrong names in silence, so its result counts only for UTF-8, and for UTF-16 that
 * was read through to the padding. */
static gchar *
decode (GString *bytes, GError **error)
{
  g_autofree gchar *text = NULL;
  const gchar *end;
  guint line = 1;

  g_string_append (bytes, PADDING);
  text = gst_tag_freeform_string_to_utf8 (bytes->str, (gint)bytes->len, NULL);
  if (g_utf8_validate_len (bytes->str, bytes->len, &end))
    return g_strdup (text ? text : "");
  if (text && g_str_has_suffix (text, PADDING_AS_UTF16))
    return g_strndup (text, strlen (text) - strlen (PADDING_AS_UTF16));

  for (const gchar *at = bytes->str; at < end; at++)
    line += at[0] == '\n' || (at[0] == '\r' && at[1] != '\n');
  gdl_fail (error, GST_DLPACK_ERROR_INVALID,
            "line %u is not UTF-8 text, nor whole UTF-16 with a byte order mark. Save the file as "
            "UTF-8.",
            line);
  return NULL;
}

gchar *
gdl_text_load (const gchar *path, guint most_megabytes, const gchar *remedy, GError **error)
{
  g_autoptr (GString) bytes = read_file (path, most_megabytes, remedy, error);
  g_autofree gchar *text = bytes ? decode (bytes, error) : NULL;
  g_autoptr (GRegex) ending = g_regex_new ("\\r\\n?", G_REGEX_RAW, 0, NULL);

  if (!text)
    return NULL;
  return g_regex_replace_literal (
      ending, g_str_has_prefix (text, BYTE_ORDER_MARK) ? g_utf8_next_char (text) : text, -1, 0,
      "\n", 0, NULL);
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

GStrv
gdl_text_split (const gchar *text)
{
  g_autoptr (GStrvBuilder) builder = g_strv_builder_new ();
  g_auto (GStrv) words = g_strsplit (text ? text : "", ",", -1);

  for (gchar **word = words; *word; word++)
    if (*g_strstrip (*word))
      g_strv_builder_add (builder, *word);
  return g_strv_builder_end (builder);
}
