/* Class names as Python prints them.
 *
 * This looks like YAML, which reads a backslash between single quotes in another way.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/labels.h"

static gboolean
skip (const gchar **at, gchar character)
{
  *at += strspn (*at, " \t\r\n");
  if (**at != character)
    return FALSE;
  (*at)++;
  return TRUE;
}

/* @at is behind a backslash. */
static gboolean
read_escape (const gchar **at, GString *name)
{
  const gchar kind = **at;
  const guint n_digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  gunichar character = 0;

  if (n_digits == 0) {
    if (!kind || !strchr ("\\'\"/nrt", kind))
      return FALSE;
    g_string_append_c (name, g_ascii_isalpha (kind) ? ' ' : kind);
    (*at)++;
    return TRUE;
  }
  for (guint i = 1; i <= n_digits; i++) {
    if (!g_ascii_isxdigit ((*at)[i]))
      return FALSE;
    character = character << 4 | (guint)g_ascii_xdigit_value ((*at)[i]);
  }
  *at += 1 + n_digits;
  g_string_append_unichar (name, character && g_unichar_validate (character) ? character : 0xfffd);
  return TRUE;
}

/* A string, or a bare whole number. */
static gboolean
read_word (const gchar **at, GString *word)
{
  const gchar quote = skip (at, '\'') ? '\'' : skip (at, '"') ? '"' : '\0';

  g_string_truncate (word, 0);
  if (!quote) {
    while (g_ascii_isdigit (**at))
      g_string_append_c (word, *(*at)++);
    return word->len > 0;
  }
  while (**at && **at != quote) {
    if (*(*at)++ != '\\')
      g_string_append_c (word, (*at)[-1]);
    else if (!read_escape (at, word))
      return FALSE;
  }
  return skip (at, quote);
}

static gboolean
read_names (const gchar **at, GdlLabels *labels)
{
  g_autoptr (GString) word = g_string_new (NULL);
  const gchar closing = skip (at, '{') ? '}' : skip (at, '[') ? ']' : '\0';

  if (!closing)
    return FALSE;
  for (guint64 index = 0; !skip (at, closing); index++) {
    if (closing == '}' && !(read_word (at, word) && skip (at, ':') &&
                            g_ascii_string_to_unsigned (word->str, 10, 0, G_MAXUINT, &index, NULL)))
      return FALSE;
    if (!read_word (at, word) || !gdl_labels_set (labels, index, word->str))
      return FALSE;
    if (!skip (at, ',') && **at != closing)
      return FALSE;
  }
  return (*at)[strspn (*at, " \t\r\n")] == '\0';
}

GdlLabels *
gdl_names_parse (const gchar *text, gsize *failed_at)
{
  g_autoptr (GdlLabels) labels = gdl_labels_new ();
  const gchar *at = text;

  if (read_names (&at, labels))
    return g_steal_pointer (&labels);
  *failed_at = (gsize)(at - text);
  return NULL;
}
