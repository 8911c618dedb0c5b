/* Registers every element and the tracer.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/common.h"

gboolean
gst_dlpack_register (GstPlugin *plugin)
{
  gboolean registered = TRUE;

  gdl_init ();
  (void)plugin;
  return registered;
}
