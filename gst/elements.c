/* Registers every element and the tracer.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "command/gstdlpackcutsrc.h"
#include "command/gstdlpackmuxsink.h"
#include "command/gstdlpackresults.h"
#include "command/gstdlpackvideoconvert.h"
#include "common/common.h"
#include "gstdlpackaudit.h"
#include "gstdlpackjson.h"
#include "gstdlpackoverlay.h"
#include "gstdlpacktovideo.h"
#include "gstdlpacktrack.h"
#include "infer/gstdlpackconvert.h"
#include "infer/gstdlpackinfer.h"
#include "urisrc/gstdlpackurisrc.h"

gboolean
gst_dlpack_register (GstPlugin *plugin)
{
  gboolean registered = TRUE;

  registered &= GST_ELEMENT_REGISTER (dlpackconvert, plugin);
  registered &= GST_ELEMENT_REGISTER (dlpackinfer, plugin);
  registered &= GST_ELEMENT_REGISTER (dlpackjson, plugin);
  registered &= GST_ELEMENT_REGISTER (dlpackurisrc, plugin);
  registered &= GST_ELEMENT_REGISTER (dlpacktrack, plugin);
  registered &= GST_ELEMENT_REGISTER (dlpackoverlay, plugin);
  registered &= GST_ELEMENT_REGISTER (dlpacktovideo, plugin);
  registered &= gst_tracer_register (plugin, "dlpackaudit", GST_TYPE_DLPACK_AUDIT_TRACER);
  /* The command's own, which no plugin lists. */
  registered &= GST_ELEMENT_REGISTER (dlpackcutsrc, NULL);
  registered &= GST_ELEMENT_REGISTER (dlpackmuxsink, NULL);
  registered &= GST_ELEMENT_REGISTER (dlpackresults, NULL);
  registered &= GST_ELEMENT_REGISTER (dlpackvideoconvert, NULL);
  return registered;
}
