/* GStreamer's plugin for NVIDIA's decoders, whatever the registry remembers of it.
 *
 * nvcodec registers an element for each thing that the visible GPUs can do, and declares no
 * dependency on them. So the registry keeps what was true when it was written: nothing at all, in a
 * container's build. Loading the plugin runs its plugin_init() again, which adds what is missing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/nvcodec.h"

#define PLUGIN_NAME "nvcodec"

/* A blacklisted plugin is listed under its file's name, and so is not found. It may have crashed
 * the scanner, which the want of a GPU does not cause. */
static gpointer
load (gpointer unused)
{
  g_autoptr (GstPlugin) listed = gst_registry_find_plugin (gst_registry_get (), PLUGIN_NAME);
  g_autoptr (GstPlugin) loaded = NULL;

  /* Unlike gst_plugin_load_by_name(), this waits for a thread that is still in plugin_init(). */
  if (listed && gst_plugin_get_filename (listed))
    loaded = gst_plugin_load_file (gst_plugin_get_filename (listed), NULL);
  return NULL;
}

void
gdl_nvcodec_load (void)
{
  static GOnce once = G_ONCE_INIT;

  g_once (&once, load, NULL);
}

gboolean
gdl_nvcodec_owns (GstElementFactory *factory)
{
  return !g_strcmp0 (gst_plugin_feature_get_plugin_name (GST_PLUGIN_FEATURE (factory)),
                     PLUGIN_NAME);
}

/* A factory that the registry already had keeps the templates of the GPU that it was written on. */
GstCaps *
gdl_nvcodec_get_sink_caps (GstElementFactory *factory)
{
  const GType type = gst_element_factory_get_element_type (factory);

  if (!type)
    return gst_caps_new_empty ();

  GstElementClass *klass = g_type_class_ref (type);
  GstPadTemplate *sink = gst_element_class_get_pad_template (klass, "sink");
  GstCaps *caps = sink ? gst_pad_template_get_caps (sink) : gst_caps_new_empty ();
  g_type_class_unref (klass);
  return caps;
}

gboolean
gdl_decoder_can_sink (GstElementFactory *factory, GstCaps *caps)
{
  g_autoptr (GstCaps) taken = NULL;

  if (!gdl_nvcodec_owns (factory))
    return gst_element_factory_can_sink_all_caps (factory, caps);
  taken = gdl_nvcodec_get_sink_caps (factory);
  return gst_caps_is_subset (caps, taken);
}
