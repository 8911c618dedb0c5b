/* The profiler of a build without CUPTI's headers: it never starts.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/profiler.h"

gboolean
gdl_profiler_start (const GdlCopyListener *listener, GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                   "Copies cannot be audited: gst-dlpack was built without CUPTI. Build it with a "
                   "CUDA Toolkit that includes CUPTI's headers.");
}

void
gdl_profiler_flush (void)
{
  g_assert_not_reached ();
}

void
gdl_profiler_stop (void)
{
  g_assert_not_reached ();
}
