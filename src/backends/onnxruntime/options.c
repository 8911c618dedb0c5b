/* The `backend-options` of this back end.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "options.h"

#include <string.h>
#include <unistd.h>

#define PROVIDER_PREFIX "provider."
#define MAX_THREADS 1024

/* These would undo the ordering on our stream, or make the reported settings wrong. */
static const gchar *
explain_reserved (const gchar *key)
{
  if (g_str_equal (key, "use_tf32"))
    return "use the option tf32";
  if (g_str_equal (key, "fuse_conv_bias"))
    return "use the option fuse";
  if (g_str_equal (key, "device_id"))
    return "use the property device";
  if (strstr (key, "cuda_graph"))
    return "use the option graphs";
  if (strstr (key, "_stream") || g_str_has_prefix (key, "gpu_external_"))
    return "the model runs on the element's stream and memory";
  return NULL;
}

/* Returns what is wrong with the option, or NULL. */
static const gchar *
parse_option (GdlOrtOptions *options, const gchar *key, const gchar *value)
{
  gint64 number;

  if (g_str_equal (key, "tf32"))
    return gdl_backend_parse_switch (value, &options->tf32) ? NULL : "use on or off";
  if (g_str_equal (key, "graphs"))
    return gdl_backend_parse_switch (value, &options->graphs) ? NULL : "use on or off";
  if (g_str_equal (key, "fuse"))
    return gdl_backend_parse_switch (value, &options->fuse) ? NULL : "use on or off";
  if (g_str_equal (key, "threads")) {
    if (!g_ascii_string_to_signed (value, 10, 0, MAX_THREADS, &number, NULL))
      return "use a number from 0 (automatic) to " G_STRINGIFY (MAX_THREADS);
    options->threads = (gint)number;
    return NULL;
  }
  if (g_str_equal (key, "provider")) {
    options->tensorrt = g_ascii_strcasecmp (value, "tensorrt") == 0;
    if (options->tensorrt || g_ascii_strcasecmp (value, "cuda") == 0)
      return NULL;
    return "use cuda or tensorrt, or the property device=cpu";
  }
  if (g_str_has_prefix (key, PROVIDER_PREFIX)) {
    key += strlen (PROVIDER_PREFIX);
    g_hash_table_insert (options->provider, (gpointer)key, (gpointer)value);
    return explain_reserved (key);
  }
  return "the options for ONNX models are tf32, graphs, fuse, threads, provider and provider.KEY";
}

static gint
default_threads (const GdlBackendHost *host)
{
  gint allowed = (gint)g_get_num_processors ();

  if (host->device.device_type == kDLCUDA)
    return 1;
  if (host->n_cores > 0)
    return (gint)host->n_cores;
  /* The runtime would take every core of the machine, whatever this process is confined to. */
  return allowed < sysconf (_SC_NPROCESSORS_ONLN) ? allowed : 0;
}

gboolean
gdl_ort_options_parse (GdlOrtOptions *options, const GdlBackendHost *host,
                       const GdlOrtSummary *summary, GHashTable *given, GError **error)
{
  /* Without TF32 the provider refuses cuDNN's tensor-core engines for every type, float16 too. */
  gboolean needs_tensor_cores = summary->is_half && summary->has_convolutions;
  gboolean is_cuda = host->device.device_type == kDLCUDA;
  GHashTableIter iter;
  gpointer key, value;

  *options = (GdlOrtOptions){
      .tf32 = needs_tensor_cores,
      .graphs = TRUE,
      .provider = g_hash_table_new (g_str_hash, g_str_equal),
  };
  g_hash_table_iter_init (&iter, given);
  while (g_hash_table_iter_next (&iter, &key, &value)) {
    const gchar *problem = parse_option (options, key, value);

    if (problem)
      return GDL_BACKEND_FAIL (host, error, invalid, "Cannot use `%s=%s` in backend-options: %s.",
                               (const gchar *)key, (const gchar *)value, problem);
  }
  options->states_tf32 = g_hash_table_contains (given, "tf32");
  options->states_fuse = g_hash_table_contains (given, "fuse");
  if (host->preparation && (host->preparation->changes & (GDL_CHANGE_FUSE | GDL_CHANGE_PEAKS)))
    options->fuse = (host->preparation->changes & GDL_CHANGE_FUSE) != 0;
  options->fuse &= is_cuda && summary->has_convolutions && !options->tensorrt;
  /* Where the provider finds no fused kernel, it takes an unfused one with TF32 on regardless. */
  if (options->fuse && !options->tf32)
    return GDL_BACKEND_FAIL (
        host, error, invalid,
        "Cannot use `fuse=on` in backend-options: fused convolutions need the tensor "
        "cores. Set tf32=on too.");
  options->states_threads = options->threads > 0;
  if (!options->states_threads)
    options->threads = default_threads (host);

  /* Tensor cores work channels-last: otherwise cuDNN transposes around every convolution. */
  options->nhwc = is_cuda && (needs_tensor_cores || options->fuse) && options->tf32 &&
                  !options->tensorrt && !g_hash_table_contains (options->provider, "prefer_nhwc");
  return TRUE;
}
