/* Finding the stock elements that can decode a stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/factories.h"

#include <gst/pbutils/pbutils.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

#define NVCODEC "nvcodec"
#define MOST_PIXELS_FOR_ONE_THREAD (1920 * 1088)
#define THREADS_FOR_LARGE_FRAMES 4

/* Upstream fault: nvcodec registers an element for each thing that the visible GPUs can do, and
 * declares no dependency on them. So the registry keeps what was true when it was written: nothing
 * at all, in a container's build. Loading the plugin runs its plugin_init() again, which adds what
 * is missing. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/sys/nvcodec/plugin.c
 */
static gpointer
load_nvcodec (gpointer unused)
{
  /* A blacklisted plugin is listed under its file's name, and so is not found. It may have crashed
   * the scanner, which the want of a GPU does not cause. */
  g_autoptr (GstPlugin) listed = gst_registry_find_plugin (gst_registry_get (), NVCODEC);
  g_autoptr (GstPlugin) loaded = NULL;

  /* Unlike gst_plugin_load_by_name(), this waits for a thread that is still in plugin_init(). */
  if (listed && gst_plugin_get_filename (listed))
    loaded = gst_plugin_load_file (gst_plugin_get_filename (listed), NULL);
  return NULL;
}

static gboolean
is_nvcodec (GstElementFactory *factory)
{
  return !g_strcmp0 (gst_plugin_feature_get_plugin_name (GST_PLUGIN_FEATURE (factory)), NVCODEC);
}

/* For the same reason, the registry has the templates of the GPU that it was written on. So those
 * of nvcodec come from the class, and are empty where this machine has no such decoder. */
static GstCaps *
get_sink_caps (GstElementFactory *factory)
{
  const GType type = gst_element_factory_get_element_type (factory);
  GstCaps *caps = gst_caps_new_empty ();

  if (!is_nvcodec (factory)) {
    for (const GList *l = gst_element_factory_get_static_pad_templates (factory); l; l = l->next)
      if (((GstStaticPadTemplate *)l->data)->direction == GST_PAD_SINK)
        gst_caps_append (caps, gst_static_pad_template_get_caps (l->data));
  } else if (type) {
    g_autoptr (GTypeClass) klass = g_type_class_ref (type);
    GstPadTemplate *sink = gst_element_class_get_pad_template (GST_ELEMENT_CLASS (klass), "sink");

    if (sink)
      gst_caps_take (&caps, gst_pad_template_get_caps (sink));
  }
  return caps;
}

/* Best first. */
static GList *
list_factories (GstElementFactoryListType type)
{
  return g_list_sort (gst_element_factory_list_get_elements (type, GST_RANK_MARGINAL),
                      gst_plugin_feature_rank_compare_func);
}

/* Upstream fault: nvcodec's templates allow what its decoders fail on or get wrong. nvjpegdec takes
 * only some kinds of JPEG, can label full range as limited, and copies every frame. At an odd size
 * the last row or column comes out black. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/sys/nvcodec/gstnvdec.c
 */
static gboolean
suits_nvidia (GstCaps *caps)
{
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  const gchar *chroma = gst_structure_get_string (format, "chroma-format");
  gint width = 0, height = 0;

  gst_structure_get (format, "width", G_TYPE_INT, &width, "height", G_TYPE_INT, &height, NULL);
  return width % 2 == 0 && height % 2 == 0 && !gst_structure_has_name (format, "image/jpeg") &&
         g_strcmp0 (chroma, "4:0:0") != 0 && g_strcmp0 (chroma, "4:2:2") != 0 &&
         g_strcmp0 (gst_structure_get_string (format, "profile"), "4:2:2") != 0;
}

static gboolean
forget_packing (GstCapsFeatures *features, GstStructure *format, gpointer unused)
{
  gst_structure_remove_fields (format, "stream-format", "alignment", "parsed", NULL);
  return TRUE;
}

gboolean
gdl_factories_can_decode (GstElementFactory *factory, GstCaps *caps)
{
  g_autoptr (GstCaps) taken = gst_caps_make_writable (get_sink_caps (factory));

  gst_caps_map_in_place (taken, forget_packing, NULL);
  return (!is_nvcodec (factory) || suits_nvidia (caps)) && !gst_caps_is_any (taken) &&
         gst_caps_is_subset (caps, taken);
}

gboolean
gdl_factories_can_sink (GstElementFactory *factory, GstCaps *caps)
{
  g_autoptr (GstCaps) taken = get_sink_caps (factory);

  return gst_caps_is_subset (caps, taken);
}

static GstElement *
make_hardware_decoder (GstElementFactory *factory, GdlDevice *device)
{
  g_autoptr (GstElement) decoder = gst_element_factory_create (factory, NULL);
  gint index = gdl_device_to_dl (device).device_id;
  guint decoder_index;

  if (!decoder)
    return NULL;
  g_object_get (decoder, "cuda-device-id", &decoder_index, NULL);
  if (decoder_index != (guint)index)
    return NULL;

  /* A decoder keeps the first context that it is given, whichever the pipeline remembers. */
  g_autoptr (GstContext) context = gst_dlpack_context_new (index, NULL);
  if (!context)
    return NULL;
  gst_element_set_context (decoder, context);
  return g_steal_pointer (&decoder);
}

/* Upstream fault: jpegdec turns all colour into 4:2:0, so it is second best for pictures that have
 * more. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/jpeg/gstjpegdec.c
 */
static GList *
put_best_jpeg_decoder_first (GList *factories, GstCaps *caps)
{
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  const gchar *sampling = gst_structure_get_string (format, "sampling");

  if (!gst_structure_has_name (format, "image/jpeg") ||
      (g_strcmp0 (sampling, "YCbCr-4:4:4") != 0 && g_strcmp0 (sampling, "YCbCr-4:2:2") != 0))
    return factories;
  for (GList *l = factories; l; l = l->next)
    if (g_str_equal (GST_OBJECT_NAME (l->data), "avdec_mjpeg"))
      return g_list_concat (l, g_list_remove_link (factories, l));
  return factories;
}

GstElement *
gdl_factories_make_decoder (GstCaps *caps, GdlDevice *device)
{
  static GOnce nvcodec = G_ONCE_INIT;

  /* Loading initialises CUDA and takes time, which Motion JPEG need not spend. */
  if (gdl_device_is_cuda (device) && suits_nvidia (caps) &&
      g_str_has_prefix (gst_structure_get_name (gst_caps_get_structure (caps, 0)), "video/"))
    g_once (&nvcodec, load_nvcodec, NULL);

  GList *factories =
      put_best_jpeg_decoder_first (list_factories (GST_ELEMENT_FACTORY_TYPE_DECODER), caps);
  GstElement *decoder = NULL;

  for (GList *l = factories; l && !decoder; l = l->next) {
    GstElementFactory *factory = l->data;

    if (!gdl_factories_can_decode (factory, caps))
      continue;
    if (gdl_device_is_cuda (device))
      decoder = is_nvcodec (factory) ? make_hardware_decoder (factory, device) : NULL;
    else if (!gst_element_factory_list_is_type (factory, GST_ELEMENT_FACTORY_TYPE_HARDWARE))
      decoder = gst_element_factory_create (factory, NULL);
    /* jpegdec's default transform is less exact than the one that Pillow and OpenCV use. */
    if (decoder && g_str_equal (GST_OBJECT_NAME (factory), "jpegdec"))
      gst_util_set_object_arg (G_OBJECT (decoder), "idct-method", "islow");
    GST_DEBUG ("%s, the next by rank that takes it, is %s for %s", GST_OBJECT_NAME (factory),
               decoder ? "chosen" : "not", gdl_device_get_name (device));
  }
  gst_plugin_feature_list_free (factories);
  return decoder;
}

static gboolean
has_property (GstElement *element, const gchar *name)
{
  return g_object_class_find_property (G_OBJECT_GET_CLASS (element), name) != NULL;
}

guint
gdl_factories_count_threads (GstCaps *caps)
{
  gint width = 0, height = 0;

  gst_structure_get (gst_caps_get_structure (caps, 0), "width", G_TYPE_INT, &width, "height",
                     G_TYPE_INT, &height, NULL);
  return (gint64)width * height > MOST_PIXELS_FOR_ONE_THREAD ? THREADS_FOR_LARGE_FRAMES : 1;
}

void
gdl_factories_limit_threads (GstElement *decoder, GstCaps *caps)
{
  const guint threads = gdl_factories_count_threads (caps);

  if (has_property (decoder, "threads"))
    g_object_set (decoder, "threads", threads, NULL);
  if (has_property (decoder, "max-threads"))
    g_object_set (decoder, "max-threads", threads, NULL);
  /* FFmpeg would share out the slices of a live frame, and cameras send only one. */
  if (threads > 1 && has_property (decoder, "thread-type"))
    gst_util_set_object_arg (G_OBJECT (decoder), "thread-type", "frame");
}

GstElement *
gdl_factories_make_parser (GstCaps *caps)
{
  GList *factories = list_factories (GST_ELEMENT_FACTORY_TYPE_PARSER);
  GstElement *parser = NULL;
  for (GList *l = factories; l && !parser; l = l->next)
    if (gst_element_factory_can_sink_all_caps (l->data, caps))
      parser = gst_element_factory_create (l->data, NULL);
  gst_plugin_feature_list_free (factories);
  return parser;
}

gchar *
gdl_factories_describe (GstCaps *caps)
{
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  gint width, height;

  gst_pb_utils_init ();
  g_autofree gchar *codec = gst_pb_utils_get_codec_description (caps);
  const gchar *name = codec ? codec : gst_structure_get_name (format);
  if (gst_structure_get_int (format, "width", &width) &&
      gst_structure_get_int (format, "height", &height))
    return g_strdup_printf ("%s, %dx%d", name, width, height);
  return g_strdup (name);
}
