/* NVTX ranges, in the domain `gst-dlpack`.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/trace.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

/* NULL without a profiler. */
static nvtxDomainHandle_t
get_domain (void)
{
  static nvtxDomainHandle_t domain;
  static gsize made;

  if (g_once_init_enter (&made)) {
    domain = nvtxDomainCreateA ("gst-dlpack");
    g_once_init_leave (&made, TRUE);
  }
  return domain;
}
#endif

GdlTraced *
gdl_traced (const gchar *stage)
{
#ifdef NVTX_VERSION
  const nvtxEventAttributes_t range = {.version = NVTX_VERSION,
                                       .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                       .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                       .message.ascii = stage};

  nvtxDomainRangePushEx (get_domain (), &range);
#endif
  return stage;
}

void
gdl_traced_end (GdlTraced *traced)
{
#ifdef NVTX_VERSION
  nvtxDomainRangePop (get_domain ());
#endif
}
