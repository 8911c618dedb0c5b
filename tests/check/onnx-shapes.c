/* For test_onnx_shapes.py: onnx-shapes FROM TO lifts the batch of a model, and
 * onnx-shapes FROM TO HEIGHT WIDTH folds its shape arithmetic. It exits with 1 for a refusal.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/onnxruntime/fold.h"
#include "backends/onnxruntime/lift.h"

static void
ignore (const GdlBackendHost *host, const gchar *text)
{
}

static gboolean
fold (GdlOnnx *model, gchar **size, GError **error)
{
  const GdlTensorInfo input = {
      .ndim = 4,
      .shape = {1, 3, g_ascii_strtoll (size[0], NULL, 10), g_ascii_strtoll (size[1], NULL, 10)}};

  return gdl_onnx_fold_shapes (model, &input, error);
}

static gboolean
change (const GdlBackendHost *host, gchar **arguments, GError **error)
{
  g_autoptr (GdlOnnx) model = gdl_onnx_load (host, arguments[0], error);
  g_autoptr (GBytes) bytes = NULL;

  if (model &&
      (arguments[2] ? fold (model, arguments + 2, error) : gdl_onnx_lift_batch (model, error)))
    bytes = gdl_onnx_serialise (model, error);
  return bytes && g_file_set_contents (arguments[1], g_bytes_get_data (bytes, NULL),
                                       (gssize)g_bytes_get_size (bytes), error);
}

int
main (int argc, char **argv)
{
  const GdlBackendHost host = {.device = {kDLCPU, 0},
                               .error_domain = g_quark_from_static_string ("onnx-shapes"),
                               .warn = ignore,
                               .debug = ignore};
  g_autoptr (GError) error = NULL;

  if (argc != 3 && argc != 5)
    return 2;
  if (change (&host, argv + 1, &error))
    return 0;
  g_printerr ("%s\n", error->message);
  return 1;
}
