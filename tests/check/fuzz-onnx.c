/* A target for scripts/fuzz: reading an ONNX file, and the passes that prepare it.
 *
 * An input's first byte chooses the pass, and the rest is the file.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/onnxruntime/float16.h"
#include "backends/onnxruntime/lift.h"

int LLVMFuzzerTestOneInput (const guint8 *bytes, gsize size);

/* ONNX Runtime keeps what it has learnt of the CPU. NOLINTBEGIN(bugprone-reserved-identifier) */
const gchar *__lsan_default_suppressions (void);

const gchar *
__lsan_default_suppressions (void)
{
  return "leak:cpuinfo_";
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void
ignore (const GdlBackendHost *host, const gchar *text)
{
}

int
LLVMFuzzerTestOneInput (const guint8 *bytes, gsize size)
{
  const GdlBackendHost host = {.device = {kDLCPU, 0},
                               .error_domain = g_quark_from_static_string ("fuzz-onnx"),
                               .warn = ignore,
                               .debug = ignore};
  g_autoptr (GError) error = NULL;
  g_autoptr (GdlOnnx) model = NULL;
  g_autoptr (GBytes) result = NULL;

  if (size == 0 ||
      !g_file_set_contents_full ("model.onnx", (const gchar *)bytes + 1, (gssize)size - 1,
                                 G_FILE_SET_CONTENTS_NONE, 0600, NULL))
    return 0;
  model = gdl_onnx_load (&host, "model.onnx", &error);
  if (model && (bytes[0] % 3 == 0   ? gdl_onnx_lift_batch (model, &error)
                : bytes[0] % 3 == 1 ? gdl_onnx_to_float16 (model, NULL, &error)
                                    : gdl_onnx_add_peaks (model, &error)))
    result = gdl_onnx_serialise (model, &error);
  if (!result && !error)
    g_error ("a refusal has no message");
  return 0;
}
