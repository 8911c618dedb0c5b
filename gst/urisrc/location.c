/* What users type for a source: a URI or a path.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/location.h"

#include <errno.h>
#include <gio/gunixinputstream.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A mistyped URI counts as a path, so only a file that exists is known to hold no secret. */
gchar *
gdl_location_get_name (const gchar *location)
{
  g_autofree gchar *path = gdl_location_get_path (location);
  g_autofree gchar *valid = g_utf8_make_valid (location, -1);

  if (path && g_file_test (path, G_FILE_TEST_EXISTS))
    return g_steal_pointer (&valid);
  return gdl_address_hide_secrets (valid);
}

gchar *
gdl_location_get_path (const gchar *location)
{
  const gchar *authority = gdl_address_find_authority (location);

  if (g_ascii_strncasecmp (location, "file:/", strlen ("file:/")) != 0)
    return authority ? NULL : g_strdup (location);

  /* `file://` is often put before a path with nothing escaped. */
  const gchar *literal = authority ? authority : location + strlen ("file:");
  g_autofree gchar *path = g_filename_from_uri (location, NULL, NULL);
  if (path &&
      (g_file_test (path, G_FILE_TEST_EXISTS) || !g_file_test (literal, G_FILE_TEST_EXISTS)))
    return g_steal_pointer (&path);
  return g_strdup (literal);
}

static gboolean
fail_missing (const gchar *path, const gchar *name, GError **error)
{
  if (g_path_is_absolute (path))
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                     "Cannot read '%s': there is no such file. Check the path in `uri`.", name);

  g_autofree gchar *folder = g_get_current_dir ();
  g_autofree gchar *folder_name = g_utf8_make_valid (folder, -1);
  return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                   "Cannot read '%s': there is no such file. Check the path in `uri`, which is "
                   "relative to '%s'.",
                   name, folder_name);
}

static gboolean
check_file (const gchar *path, const gchar *name, GError **error)
{
  struct stat status;

  if (stat (path, &status) != 0 || access (path, R_OK) != 0) {
    gint cause = errno;

    if (cause == ENOENT || cause == ENOTDIR)
      return fail_missing (path, name, error);
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Cannot read '%s': %s. Check the path, and the permissions of the file and of "
                     "its folders.",
                     name, g_strerror (cause));
  }
  if (S_ISDIR (status.st_mode))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Cannot read '%s': it is a folder. Set `uri` to one video or picture.", name);
  if (S_ISREG (status.st_mode) && status.st_size == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Cannot read '%s': the file is empty. Copy or record it again.", name);
  return TRUE;
}

/* What is not validly escaped was meant literally, as in the password `100%`. */
static gchar *
unescape (const gchar *start, const gchar *end)
{
  gchar *text = g_uri_unescape_segment (start, end, NULL);

  return text ? text : g_strndup (start, end - start);
}

/* Gives @uri without its user part, or NULL where that has no password. */
static gchar *
split_credentials (const gchar *uri, gchar **user, gchar **password)
{
  const gchar *authority = gdl_address_find_authority (uri);
  const gchar *host = authority ? gdl_address_find_host (authority) : NULL;
  const gchar *colon = host ? memchr (authority, ':', host - authority) : NULL;

  if (!colon)
    return NULL;
  *user = unescape (authority, colon);
  *password = unescape (colon + 1, host - 1);
  return g_strdup_printf ("%.*s%s", (gint)(authority - uri), uri, host);
}

gchar *
gdl_location_escape_credentials (const gchar *location)
{
  g_autofree gchar *user = NULL;
  g_autofree gchar *password = NULL;
  g_autofree gchar *bare = split_credentials (location, &user, &password);

  if (!bare)
    return NULL;

  const gchar *host = gdl_address_find_authority (bare);
  GString *uri = g_string_new_len (bare, host - bare);
  g_string_append_uri_escaped (uri, user, NULL, FALSE);
  g_string_append_c (uri, ':');
  g_string_append_uri_escaped (uri, password, NULL, FALSE);
  g_string_append_printf (uri, "@%s", host);
  return g_string_free (uri, FALSE);
}

/* NULL where @uri has no password, or where its element takes one only as a part of the URI. */
static GstElement *
open_with_credentials (const gchar *uri)
{
  static const gchar *const properties[][2] = {{"user-id", "user-pw"}, {"username", "password"}};
  g_autofree gchar *user = NULL;
  g_autofree gchar *password = NULL;
  g_autofree gchar *bare = split_credentials (uri, &user, &password);

  if (!bare)
    return NULL;

  g_autoptr (GstElement) source = gst_element_make_from_uri (GST_URI_SRC, bare, NULL, NULL);
  for (gsize i = 0; source && i < G_N_ELEMENTS (properties); i++) {
    if (g_object_class_find_property (G_OBJECT_GET_CLASS (source), properties[i][1])) {
      g_object_set (source, properties[i][0], user, properties[i][1], password, NULL);
      return g_steal_pointer (&source);
    }
  }
  return NULL;
}

static gboolean
is_http (const gchar *scheme)
{
  return g_strcmp0 (scheme, "http") == 0 || g_strcmp0 (scheme, "https") == 0;
}

gboolean
gst_dlpack_check_uri (const gchar *uri, GError **error)
{
  g_return_val_if_fail (uri, FALSE);

  g_autofree gchar *path = gdl_location_get_path (uri);
  const gchar *scheme = g_uri_peek_scheme (uri);

  if (path)
    return g_file_test (path, G_FILE_TEST_EXISTS) ||
           gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "There is no such file. Check its path, or the '://' of a URI.");
  if (!is_http (scheme) && !gst_uri_protocol_is_supported (GST_URI_SRC, scheme))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "No plugin opens its URI. Check its '%s://'.",
                     scheme);
  return !gdl_address_lacks_server (uri) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "Its URI has no valid host and port. Check what follows its '%s://'.", scheme);
}

GdlInput *
gdl_location_make_input (const gchar *location, gdouble timeout, GError **error)
{
  if (!*location) {
    gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "There is nothing to read. Set `uri` to the path or the URI of a video or a picture.");
    return NULL;
  }

  g_autofree gchar *name = gdl_location_get_name (location);
  g_autofree gchar *path = gdl_location_get_path (location);
  if (path)
    return check_file (path, name, error) ? gdl_input_new_for_path (path) : NULL;

  const gchar *scheme = g_uri_peek_scheme (location);
  if (!is_http (scheme))
    return NULL;

  g_autofree gchar *escaped = gdl_location_escape_credentials (location);
  g_autofree gchar *url =
      g_strconcat (scheme, (escaped ? escaped : location) + strlen (scheme), NULL);
  return gdl_input_new_for_http (url, timeout);
}

GdlInput *
gdl_location_take_descriptor (const gchar *location)
{
  guint64 number;

  if (!g_str_has_prefix (location, "fd://") ||
      !g_ascii_string_to_unsigned (location + strlen ("fd://"), 10, 0, G_MAXINT, &number, NULL))
    return NULL;

  g_autofree gchar *path = g_strdup_printf ("/dev/fd/%d", (gint)number);
  g_autoptr (GInputStream) stream = g_unix_input_stream_new ((gint)number, FALSE);

  /* Such a stream cannot seek, so a whole file is opened again. */
  return g_file_test (path, G_FILE_TEST_IS_REGULAR) && access (path, R_OK) == 0 &&
                 lseek ((gint)number, 0, SEEK_CUR) == 0
             ? gdl_input_new_for_path (path)
             : gdl_input_new_for_stream (stream);
}

GError *
gdl_location_explain (const gchar *location, const gchar *name, const GError *cause)
{
  g_autofree gchar *text = gdl_location_censor (location, cause->message);

  /* A refused copy is no fault of the file's. */
  if (g_error_matches (cause, GST_DLPACK_ERROR, GST_DLPACK_ERROR_COPY))
    return g_error_copy (cause);
  return g_error_new (GST_DLPACK_ERROR,
                      cause->domain == GST_DLPACK_ERROR ? cause->code
                                                        : GST_DLPACK_ERROR_UNSUPPORTED,
                      "Cannot read '%s': %s", name, text);
}

GstElement *
gdl_location_open (const gchar *location, GError **error)
{
  g_autofree gchar *path = gdl_location_get_path (location);

  if (path)
    return gst_element_factory_make_full ("filesrc", "location", path, NULL);

  g_autofree gchar *name = gdl_location_get_name (location);
  g_autofree gchar *escaped = gdl_location_escape_credentials (location);
  GstElement *source = open_with_credentials (location);

  if (!source)
    source = gst_element_make_from_uri (GST_URI_SRC, escaped ? escaped : location, NULL, NULL);
  if (!source)
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "Cannot read '%s': no installed GStreamer plugin opens this URI. Check its spelling, "
              "or install the plugin for its protocol, which needs the source build.",
              name);
  return source;
}
