/* From the file as given to the model that a GdlPreparation asks for.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "prepare.h"

#include "float16.h"
#include "fold.h"
#include "lift.h"

#include <dlfcn.h>
#include <glib/gstdio.h>

struct GdlOrtSource {
  GStrv paths;  /* the model's, then those of its external data */
  gchar *stamp; /* of them all, when the model was opened */

  GMutex lock;
  gchar *digest; /* of them all and of this module; NULL until it is needed */
};

typedef struct {
  const GdlOrtSource *source;
  const GdlBackendHost *host;
} Request;

gboolean
gdl_ort_is_wanted (const GdlBackendHost *host, GError **error)
{
  if (!g_atomic_int_get (&host->cancelled))
    return TRUE;
  return GDL_BACKEND_FAIL (host, error, model, "Loading was cancelled.");
}

static gchar *
stamp_of (GStrv paths)
{
  GString *stamp = g_string_new (NULL);

  for (GStatBuf status; *paths; paths++)
    if (g_stat (*paths, &status) == 0)
      g_string_append_printf (stamp, "%ju %jd %jd.%ld\n", (uintmax_t)status.st_ino,
                              (intmax_t)status.st_size, (intmax_t)status.st_mtim.tv_sec,
                              status.st_mtim.tv_nsec);
  return g_string_free (stamp, FALSE);
}

GdlOrtSource *
gdl_ort_source_new (GStrv paths)
{
  GdlOrtSource *source = g_new0 (GdlOrtSource, 1);

  source->paths = paths;
  source->stamp = stamp_of (paths);
  g_mutex_init (&source->lock);
  return source;
}

void
gdl_ort_source_free (GdlOrtSource *source)
{
  g_strfreev (source->paths);
  g_free (source->stamp);
  g_free (source->digest);
  g_mutex_clear (&source->lock);
  g_free (source);
}

gboolean
gdl_ort_source_check (const GdlOrtSource *source, const GdlBackendHost *host, GError **error)
{
  g_autofree gchar *stamp = stamp_of (source->paths);

  if (g_str_equal (stamp, source->stamp))
    return TRUE;
  return GDL_BACKEND_FAIL (host, error, model, "%s has changed since it was loaded.",
                           source->paths[0]);
}

static void
append_content (GString *key, GdlOrtSource *source)
{
  G_GNUC_UNUSED g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&source->lock);

  if (!source->digest) {
    GString *digest = g_string_new (GDL_VERSION " ");
    Dl_info module;

    /* Builds between two releases have one version, and may prepare differently. */
    if (dladdr ((gconstpointer)gdl_backend_get, &module))
      gdl_ort_cache_append_digest (digest, module.dli_fname);
    /* What cannot be told from other content matches nothing. */
    for (GStrv path = source->paths; *path; path++)
      if (!gdl_ort_cache_append_digest (digest, *path))
        g_string_append_printf (digest, "%u %u", g_random_int (), g_random_int ());
    source->digest = g_string_free (digest, FALSE);
  }
  g_string_append (key, source->digest);
}

static void
append_options (GString *key, GHashTable *options)
{
  g_autoptr (GList) names = g_list_sort (g_hash_table_get_keys (options), (GCompareFunc)g_strcmp0);

  for (const GList *name = names; name; name = name->next)
    g_string_append_printf (key, "\n%s=%s", (const gchar *)name->data,
                            (const gchar *)g_hash_table_lookup (options, name->data));
}

GdlOrtCacheEntry *
gdl_ort_source_open_entry (GdlOrtSource *source, const GdlBackendHost *host,
                           const GdlOrtLibrary *library, GHashTable *options, GError **error)
{
  const GdlPreparation *preparation = host->preparation;
  g_autoptr (GString) key = g_string_new (NULL);

  append_content (key, source);
  if (!gdl_ort_source_check (source, host, error))
    return NULL;
  g_string_append_printf (key, "\n%s\n%d\n%s\n%d\nshape", library->version,
                          host->device.device_type,
                          preparation->fingerprint ? preparation->fingerprint : "",
                          preparation->changes & GDL_ORT_REWRITES);
  for (gint i = 0; i < preparation->input.ndim; i++)
    g_string_append_printf (key, " %" G_GINT64_FORMAT, preparation->input.shape[i]);
  g_string_append (key, "\nlarge");
  for (guint i = 0; i < preparation->n_large_steps; i++)
    g_string_append_printf (key, " %u", preparation->large_steps[i]);
  append_options (key, options);
  return gdl_ort_cache_open (key->str);
}

static gboolean
apply_changes (GdlOnnx *model, GError **error)
{
  const GdlBackendHost *host = model->host;
  const GdlPreparation *wanted = host->preparation;
  g_auto (GStrv) large = NULL;

  if (wanted->changes & GDL_CHANGE_PEAKS)
    return gdl_onnx_add_peaks (model, error);
  /* Places count the steps of the model as given, whose tensors keep their names. */
  if ((wanted->changes & GDL_CHANGE_FLOAT16) && wanted->n_large_steps > 0) {
    large = gdl_onnx_peak_names (model, wanted->large_steps, wanted->n_large_steps, error);
    if (!large)
      return FALSE;
  }
  if ((wanted->changes & GDL_CHANGE_SIZE) && !gdl_onnx_fold_shapes (model, &wanted->input, error))
    return FALSE;
  if ((wanted->changes & GDL_CHANGE_BATCH) && !gdl_onnx_lift_batch (model, error))
    return FALSE;
  gdl_onnx_tidy (model);
  return gdl_ort_is_wanted (host, error) &&
         (!(wanted->changes & GDL_CHANGE_FLOAT16) ||
          gdl_onnx_to_float16 (model, (const gchar *const *)large, error));
}

static GBytes *
rewrite (gpointer user_data, GError **error)
{
  const Request *request = user_data;
  const GdlBackendHost *host = request->host;
  g_autoptr (GdlOnnx) model = NULL;

  if (!gdl_ort_is_wanted (host, error) || !gdl_ort_source_check (request->source, host, error))
    return NULL;
  model = gdl_onnx_load (host, request->source->paths[0], error);
  if (!model || !gdl_ort_source_check (request->source, host, error) ||
      !gdl_ort_is_wanted (host, error) || !apply_changes (model, error))
    return NULL;
  return gdl_onnx_serialise (model, error);
}

GBytes *
gdl_ort_source_rewrite (GdlOrtSource *source, const GdlBackendHost *host, GdlOrtCacheEntry *entry,
                        GError **error)
{
  Request request = {source, host};

  return entry ? gdl_ort_cache_get_model (entry, rewrite, &request, error)
               : rewrite (&request, error);
}
