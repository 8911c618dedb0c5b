/* GStreamer's plugin for NVIDIA's decoders, whatever the registry remembers of it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

/* Makes the registry list the decoders of the GPUs that this process sees. It initialises CUDA, as
 * making one of them would, so call it only when one is wanted. Thread-safe. */
void gdl_nvcodec_load (void);

gboolean gdl_nvcodec_owns (GstElementFactory *factory);

/* What the decoders of @factory take on this machine's GPU; nothing where it has no such decoder,
 * or before the plugin is loaded. */
GstCaps *gdl_nvcodec_get_sink_caps (GstElementFactory *factory);

/* gst_element_factory_can_sink_all_caps() for any decoder, which goes by the above for NVIDIA's. */
gboolean gdl_decoder_can_sink (GstElementFactory *factory, GstCaps *caps);
