/* The parts of a URI as people type it, and which of them may be shown.
 *
 * No list of secret keys is complete, so everything that can hold a secret is hidden, and a few
 * harmless things are then shown again. GUri is of no use here: people leave `/`, `?`, `#` and `@`
 * in passwords unescaped, and a URI that does not parse is just the one that an error quotes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/location.h"

#include <string.h>

#define PORT "(?::\\d{1,5})?"
#define HOST_END "(?=[/?#]|$)"
#define HOST "^(?:\\[[\\w:.%]+\\]|[\\w.\\x80-\\xff-]*)" PORT HOST_END
/* Nobody has such a user name. */
#define CERTAIN_HOST "^(?:\\[[\\w:.%]+\\]|\\d+(?:\\.\\d+){3}|localhost)" PORT HOST_END
#define HARMLESS_KEYS "channel|chn?|subtype|stream|cam(?:era)?|monitor|profile"
#define USUAL_KEYS                                                                             \
  HARMLESS_KEYS "|user(?:name)?|usr|login|pass(?:word|wd|phrase)?|pwd|pin|token|jwt|auth|key|" \
                "sig(?:nature)?|expires|session|streamid|action|mode|latency|resolution|fps"
#define SHORTEST_WORD_TO_CENSOR 3

/* One for each byte of an address. */
typedef enum {
  SHOWN,
  STARRED,
  OMITTED,
} Mark;

typedef struct {
  const gchar *text;
  guint8 *marks;
} Marked;

static GRegex *
compile (const gchar *pattern)
{
  return g_regex_new (pattern, G_REGEX_CASELESS | G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);
}

/* The end of the first match of @pattern, or NULL. */
static const gchar *
match (const gchar *pattern, const gchar *text)
{
  g_autoptr (GRegex) regex = compile (pattern);
  g_autoptr (GMatchInfo) found = NULL;
  gint end;

  if (!g_regex_match (regex, text, 0, &found) || !g_match_info_fetch_pos (found, 0, NULL, &end))
    return NULL;
  return text + end;
}

const gchar *
gdl_address_find_authority (const gchar *location)
{
  g_autofree gchar *scheme = g_uri_parse_scheme (location);

  if (!scheme || !g_str_has_prefix (location + strlen (scheme), "://"))
    return NULL;
  return location + strlen (scheme) + strlen ("://");
}

/* In `me:12/34@door` and `me:p@ss/word@door`, what looks like @host may be a part of the password.
 * Gives the host of that reading, or NULL where there is no such reading. */
static const gchar *
find_later_host (const gchar *authority, const gchar *host)
{
  const gchar *query = match ("^[^/?#]*/[^?]*\\?[\\w.-]+=", host);
  const gchar *at = memrchr (host, '@', query ? (gsize)(query - host) : strlen (host));

  if (!at || !memchr (authority, ':', at - authority) || match (CERTAIN_HOST, host))
    return NULL;
  return at + 1;
}

const gchar *
gdl_address_find_host (const gchar *authority)
{
  const gchar *host = authority;

  for (const gchar *at; (at = strchr (host, '@'));) {
    const gboolean is_empty = host > authority && strchr ("/?#", *host);

    if (!is_empty && match (HOST, host))
      break;
    host = at + 1;
  }

  /* A bare word gives way to what is plainly a host, unless that is in a URI of its own. */
  const gchar *later = find_later_host (authority, host);
  if (later && match ("^[^./?#]*[/?#]", host) && !g_strstr_len (host, later - host, "://") &&
      (match (CERTAIN_HOST, later) || match ("^[\\w.-]+:\\d{1,5}" HOST_END, later)))
    return later;
  return host;
}

gboolean
gdl_address_lacks_server (const gchar *uri)
{
  const gchar *authority = match ("^(?:rt[sm]p|http)[a-z]*://", uri);
  const gchar *host = authority ? gdl_address_find_host (authority) : NULL;

  return host && (*authority == '/' || !match (HOST, host) || !match ("^[^:/?#]", host));
}

static void
mark (Marked *self, const gchar *start, const gchar *end, Mark how)
{
  memset (self->marks + (start - self->text), how, end - start);
}

static void
mark_matches (Marked *self, const gchar *start, const gchar *pattern, Mark how)
{
  g_autoptr (GRegex) regex = compile (pattern);
  g_autoptr (GMatchInfo) found = NULL;
  gint from, to;

  for (g_regex_match (regex, start, 0, &found); g_match_info_matches (found);
       g_match_info_next (found, NULL))
    if (g_match_info_fetch_pos (found, 0, &from, &to))
      mark (self, start + from, start + to, how);
}

/* Cameras take parameters in the path too, as in `/user=me&password=...&channel=1`. */
static void
mark_parameters (Marked *self, const gchar *path)
{
  const gchar *first = match ("[?#;]|/(?=[^/?#;]*(?:=|%3[df]))", path);

  if (!first)
    return;
  mark (self, first, first + strlen (first), STARRED);
  if (first[-1] == '#')
    return;
  /* What ends in `=` is no key, but base64. What follows `&` may be the rest of a value. */
  mark_matches (self, first - 1,
                "(?:^.(?:[a-z_][\\w.-]{0,31}=(?=[^=&/]))?|&(?:(?:" USUAL_KEYS ")=(?=[^=&/]))?)",
                SHOWN);
  mark_matches (self, first - 1,
                "[?&;/_](?:" HARMLESS_KEYS ")=\\d{1,4}(?:\\.sdp)?(?:[?#]|(?=[&;/_]|$))", SHOWN);
  if (match ("^\\W*https?:", self->text))
    mark_matches (self, path, "^[^?#]*\\K/[\\w.-]+\\.[a-z][a-z0-9]{1,3}(?:\\?|$)", SHOWN);
}

static void
mark_secrets (Marked *self, const gchar *authority)
{
  const gchar *host = gdl_address_find_host (authority);
  const gchar *later = find_later_host (authority, host);
  const gchar *path = host + strcspn (host, "/?#");

  mark_parameters (self, path);
  /* The name that follows an RTMP application is the stream key. */
  if (match ("^\\W*rtmp", self->text))
    mark_matches (self, path, "^/[^/?]+/\\K[^?]+", STARRED);
  /* A proxy can have the camera's URI for its path. */
  mark_matches (self, path, ":/+\\K[^/]*:.*(?=@)", STARRED);
  if (later)
    mark (self, authority, later - 1, STARRED);
  else
    mark (self, authority, host, OMITTED);
  /* What is no port is a password whose `@` is missing or escaped. */
  if (!match (HOST, host) && match ("^[^/?#]*:(?!\\d{1,5}\\W*(?:[/?#]|$))", host))
    mark (self, host, host + strlen (host), STARRED);
}

/* Also after a mistyped scheme, and where the scheme was left out. */
static const gchar *
guess_authority (const gchar *text)
{
  const gchar *authority = gdl_address_find_authority (text);

  if (!authority)
    authority = match ("^[^@?]*?(?:://|(?:rt[sm]p|http|ftp|srt)[a-z]?(?:[:;][/\\\\]+|//))", text);
  if (!authority)
    authority = match ("^(?://)?(?=[^/]*:.*@|[^/.].*[?&;][\\w.-]+=|[\\w-]+[.:][^/]+/.*[?=])", text);
  return authority;
}

static guint8 *
find_secrets (const gchar *text)
{
  Marked marked = {text, g_malloc0 (strlen (text) + 1)};
  const gchar *authority = guess_authority (text);

  if (authority)
    mark_secrets (&marked, authority);
  mark_matches (&marked, text, "%3a%2f%2f\\K.+", STARRED);
  return marked.marks;
}

gchar *
gdl_address_hide_secrets (const gchar *text)
{
  g_autofree guint8 *marks = find_secrets (text);
  GString *shown = g_string_new (NULL);

  for (gsize i = 0; text[i]; i++) {
    if (marks[i] == SHOWN)
      g_string_append_c (shown, text[i]);
    else if (marks[i] == STARRED && marks[i + 1] != STARRED)
      g_string_append (shown, "***");
  }
  return g_string_free (shown, FALSE);
}

/* Only where it stands alone: a user called `con` must not garble "connect". */
static void
censor_word (gchar **text, const gchar *word)
{
  if (!word || strlen (word) < SHORTEST_WORD_TO_CENSOR || !g_utf8_validate (word, -1, NULL))
    return;

  g_autofree gchar *literal = g_regex_escape_string (word, -1);
  g_autofree gchar *pattern =
      g_strdup_printf ("(?:(?<![a-z0-9])|(?<=%%[0-9a-f]{2}))%s(?![a-z0-9])", literal);
  g_autoptr (GRegex) regex = compile (pattern);
  g_autofree gchar *before = *text;

  /* A word can be too long for a pattern. */
  *text = regex ? g_regex_replace_literal (regex, before, -1, 0, "***", 0, NULL) : NULL;
  if (!*text)
    *text = g_strdup ("***");
}

static void
censor_forms (gchar **text, const gchar *word)
{
  g_autofree gchar *plain = g_uri_unescape_string (word, NULL);
  g_autofree gchar *escaped = g_uri_escape_string (word, NULL, FALSE);

  censor_word (text, word);
  censor_word (text, plain);
  censor_word (text, escaped);
}

/* A URI in @text may be that of a redirection or a segment, with secrets of its own anywhere. */
gchar *
gdl_location_censor (const gchar *location, const gchar *text)
{
  g_autofree gchar *address = g_utf8_make_valid (location, -1);
  g_autofree gchar *valid = g_utf8_make_valid (text, -1);
  g_autofree guint8 *marks = find_secrets (address);
  g_autofree gchar *secrets = g_strdup (address);
  g_autoptr (GRegex) uri = compile ("(://|%3a%2f%2f|\\?(?=[^ \\n]+=))[^ \\n]+");
  gchar *censored = g_regex_replace (uri, valid, -1, 0, "\\1***", 0, NULL);

  for (gsize i = 0; address[i]; i++)
    if (marks[i] == SHOWN)
      secrets[i] = '\n';

  g_auto (GStrv) words = g_strsplit_set (secrets, "\n:@", -1);
  for (gchar **word = words; *word; word++) {
    const gchar *equals = strchr (*word, '=');

    censor_forms (&censored, *word);
    /* The value of a key that is hidden too. */
    if (equals)
      censor_forms (&censored, equals + 1);
  }
  return censored;
}
