/* Hiding the secrets of the URIs in a message.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/location.h"

/* With a slash or the colon missing, it still has its password. */
#define SCHEME "\\b[[:alpha:]][[:alnum:]+.-]{0,31}(?::/|//)"
/* In quotes a URI may have spaces. Otherwise it ends before the sentence's own punctuation. */
#define URI "(?<=([\"']))" SCHEME ".*?(?=\\1[.,:;)]?(?:\\s|$))|" SCHEME "\\S*[^\\s.,:;)\"']"

/* Our advice on passwords shows it, and it is nobody's. */
#define EXAMPLE "rtsp://user:password@host/path"

static gboolean
append_name (const GMatchInfo *match, GString *result, gpointer unused)
{
  g_autofree gchar *uri = g_match_info_fetch (match, 0);
  g_autofree gchar *name = gdl_location_get_name (uri);

  g_string_append (result, g_str_equal (uri, EXAMPLE) ? uri : name);
  return FALSE;
}

gchar *
gst_dlpack_redact_uris (const gchar *text)
{
  g_autoptr (GRegex) uri = NULL;

  if (!text)
    return NULL;
  uri = g_regex_new (URI, G_REGEX_RAW, 0, NULL);
  return g_regex_replace_eval (uri, text, -1, 0, 0, append_name, NULL, NULL);
}
