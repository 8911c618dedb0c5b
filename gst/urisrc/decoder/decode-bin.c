/* Choosing and setting up the elements that turn one video stream into frames:
 *
 *   [parser !] hardware decoder
 *   [[parser !] software decoder !] videoconvert ! capsfilter
 *
 * A GdlBuiltinDecoder takes the decoder's place with `share-decoder`, and where GStreamer has none.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/decode-bin.h"

#include "base/negotiation.h"
#include "common/events.h"
#include "common/report.h"
#include "decode/decoder.h"
#include "device/capture-lock.h"
#include "urisrc/decoder/codec-map.h"
#include "urisrc/decoder/factories.h"

#include <gst/base/gstbasetransform.h>
#include <malloc.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

#define SECONDS_BETWEEN_TRIMS 5

struct _GdlDecodeBin {
  GstBin parent;

  /* Constant once it is built. The bin owns the elements. */
  GdlSource *source;
  GstElementFactory *factory; /* of a stock decoder, or NULL */
  GstElement *codec;          /* the decoder; NULL for raw video */
  GstElement *converter;      /* NULL behind a hardware decoder */
  GstElement *first, *last;
  enum AVCodecID codec_id;
  gboolean repacks; /* a parser comes first */
  gboolean exports; /* the codec can hand out its own surfaces */
  gboolean is_shared;

  /* The streaming thread's. */
  gint surfaces;         /* 0 until the decoder has asked */
  GdlCopyKind copy_kind; /* what each copied frame is counted as */
  gchar *copy_cause;
};

G_DEFINE_FINAL_TYPE (GdlDecodeBin, gdl_decode_bin, GST_TYPE_BIN)

static gboolean
is_raw (GstCaps *caps)
{
  return gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw");
}

static const gchar *
get_codec_name (GdlDecodeBin *self)
{
  if (self->factory)
    return GST_OBJECT_NAME (self->factory);
  return self->codec && !self->is_shared ? "libavcodec" : "none";
}

/* Upstream fault: the decoder fixes its surfaces at the first answer, and stops exporting them
 * altogether if a later minimum is larger, so the answer never changes. It never names a pool:
 * given one, a decoder with no free surface waits for ever where it would otherwise copy. Seen in
 * GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/sys/nvcodec/gstnvdecoder.cpp
 */
static GstPadProbeReturn
answer_allocation (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlDecodeBin *self = user_data;
  GstQuery *query = GST_PAD_PROBE_INFO_QUERY (info);
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);

  if (GST_QUERY_TYPE (query) != GST_QUERY_ALLOCATION || !peer || self->copy_kind != GDL_COPY_DEVICE)
    return GST_PAD_PROBE_OK;

  gst_pad_query (peer, query);
  if (!self->surfaces)
    self->source->surfaces = self->surfaces =
        (gint)gdl_source_count_surfaces (self->source, pad, query);
  gdl_surfaces_remove_pools (query);
  gst_query_add_allocation_pool (query, NULL, 0, MAX (self->surfaces - GDL_DECODER_SURFACES, 0), 0);
  gdl_graph_capture_expect_open (self->codec);
  return GST_PAD_PROBE_HANDLED;
}

static const gchar *
get_format (GstElement *element, const gchar *pad_name)
{
  g_autoptr (GstPad) pad = gst_element_get_static_pad (element, pad_name);
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (pad);
  GstVideoInfo info;

  return caps && gst_video_info_from_caps (&info, caps) ? GST_VIDEO_INFO_NAME (&info) : "unknown";
}

static gchar *
explain_copy (GdlDecodeBin *self)
{
  if (self->copy_kind == GDL_COPY_HOST)
    return g_strdup_printf (GDL_CONVERSION_CAUSE, get_format (self->converter, "sink"),
                            get_format (self->converter, "src"));
  if (self->copy_kind == GDL_COPY_DOWNLOAD)
    return g_strdup_printf (
        "%s downloads every frame, because downstream takes only system memory. Use elements that "
        "take CUDA memory, or set device=cpu.",
        get_codec_name (self));
  if (self->exports)
    return g_strdup_printf (
        "%s copies frames, because downstream holds all of its surfaces (or plays backwards). "
        "Release frames sooner, shorten queues, or raise `surfaces` on dlpackurisrc (up to 64).",
        get_codec_name (self));
  return g_strdup_printf ("%s copies every frame: it cannot hand out its surfaces. The decoders of "
                          "H.264, HEVC, VP8, VP9 and AV1 can.",
                          get_codec_name (self));
}

static void
set_output_caps (GdlDecodeBin *self, GstCaps *caps)
{
  gboolean on_gpu = gdl_caps_are_cuda (caps);

  self->copy_kind = on_gpu ? GDL_COPY_DEVICE : self->converter ? GDL_COPY_HOST : GDL_COPY_DOWNLOAD;
  GST_INFO ("'%s' is given as %" GST_PTR_FORMAT, self->source->name, caps);
  g_clear_pointer (&self->copy_cause, g_free);
}

/* A hardware decoder wraps a surface in a buffer of its own, and copies into a pooled one. */
static gboolean
was_copied (GdlDecodeBin *self, GstBuffer *frame)
{
  if (self->converter)
    return !gst_base_transform_is_passthrough (GST_BASE_TRANSFORM (self->converter));
  /* A GdlBuiltinDecoder counts its own. */
  if (self->is_shared)
    return FALSE;
  return frame->pool || !self->exports || self->copy_kind == GDL_COPY_DOWNLOAD;
}

static GstPadProbeReturn
count_copies (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlDecodeBin *self = user_data;
  GstCaps *caps = gdl_event_get_caps (info->data);
  GstBuffer *frame = info->data;
  g_autoptr (GError) error = NULL;

  if (caps)
    set_output_caps (self, caps);
  if (!GST_IS_BUFFER (frame) || !was_copied (self, frame))
    return GST_PAD_PROBE_OK;
  if (!self->copy_cause)
    self->copy_cause = explain_copy (self);
  if (gdl_copy_counter_admit (self->source->counter, self->copy_kind, gst_buffer_get_size (frame),
                              self->copy_cause, &error))
    return GST_PAD_PROBE_OK;
  gdl_report_error (GST_ELEMENT (self), error);
  gst_buffer_unref (frame);
  GST_PAD_PROBE_INFO_FLOW_RETURN (info) = GST_FLOW_FLUSHING;
  return GST_PAD_PROBE_HANDLED;
}

/* Returns whether the choice is a hardware decoder. There may be none of either kind. */
static gboolean
choose_codec (GdlDecodeBin *self, GstCaps *caps, GdlDevice *device)
{
  const gboolean wants_gpu = gdl_device_is_cuda (device);
  GstElement *in_hardware = wants_gpu ? gdl_factories_make_decoder (caps, device) : NULL;

  self->codec =
      in_hardware ? in_hardware : gdl_factories_make_decoder (caps, gdl_device_get_host ());
  self->factory = self->codec ? gst_element_get_factory (self->codec) : NULL;
  if (!self->codec && gdl_codec_from_caps (caps) != AV_CODEC_ID_NONE)
    self->codec = gdl_builtin_decoder_new (self->source, NULL);
  if (in_hardware || !self->codec)
    return in_hardware != NULL;

  if (self->source->is_live)
    gdl_factories_limit_threads (self->codec, caps);
  if (wants_gpu) {
    g_autofree gchar *stream = gdl_factories_describe (caps);
    g_autofree gchar *text = g_strdup_printf (
        "'%s' is decoded in software, by %s: %s has no usable decoder for %s.", self->source->name,
        get_codec_name (self), gdl_device_get_name (device), stream);
    gdl_copy_counter_warn_once (self->source->counter, text);
  }
  return FALSE;
}

/* Adds @element (nullable) to the bin, after the last. */
static void
append (GdlDecodeBin *self, GstElement *element)
{
  if (!element)
    return;
  gst_bin_add (GST_BIN (self), element);
  if (self->last)
    gst_element_link_pads_full (self->last, "src", element, "sink", GST_PAD_LINK_CHECK_NOTHING);
  else
    self->first = element;
  self->last = element;
}

static gboolean
can_sink (GdlDecodeBin *self, GstCaps *caps)
{
  return self->factory ? gdl_factories_can_sink (self->factory, caps)
                       : gdl_builtin_decoder_can_sink (caps);
}

/* Returns whether it decodes in hardware. There may be no decoder at all. */
static gboolean
append_own_decoder (GdlDecodeBin *self, GstCaps *caps, GdlDevice *device)
{
  const GdlSource *source = self->source;
  const gboolean in_hardware = choose_codec (self, caps, device);

  if (!self->codec)
    return FALSE;
  if (!can_sink (self, caps))
    append (self, gdl_factories_make_parser (caps));
  self->repacks = self->first != NULL;
  self->exports = g_object_class_find_property (G_OBJECT_GET_CLASS (self->codec),
                                                "num-output-surfaces") != NULL;
  if (source->options.share_decoder && in_hardware)
    gdl_decoding_warn_of_own_decoder (source->counter, source->name);
  if (in_hardware)
    gdl_graph_capture_watch (self->codec);
  gdl_color_range_watch (self->codec);
  /* Software reads a file to its end, for whatever frames it has, and reports having none. */
  if (in_hardware || source->is_live)
    gdl_max_errors_watch (self->codec);
  append (self, self->codec);
  return in_hardware;
}

static gboolean
append_converter (GdlDecodeBin *self, GError **error)
{
  g_autoptr (GstCaps) formats = gst_caps_from_string (GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS));

  self->converter = gst_element_factory_make ("videoconvert", NULL);
  if (!self->converter)
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                     "Cannot decode '%s': videoconvert is missing. Install gst-plugins-base.",
                     self->source->name);
  gst_util_set_object_arg (G_OBJECT (self->converter), "dither", "none");
  append (self, self->converter);
  append (self, gst_element_factory_make_full ("capsfilter", "caps", formats, NULL));
  return TRUE;
}

static void
expose (GdlDecodeBin *self)
{
  g_autoptr (GstPad) sink = gst_element_get_static_pad (self->first, "sink");
  g_autoptr (GstPad) src = gst_element_get_static_pad (self->last, "src");

  gst_pad_add_probe (src, GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM,
                     count_copies, self, NULL);
  if (self->exports) {
    g_object_set (self->codec, "num-output-surfaces", self->source->options.surfaces, NULL);
    gst_pad_add_probe (src, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM | GST_PAD_PROBE_TYPE_PUSH,
                       answer_allocation, self, NULL);
  }
  gst_element_add_pad (GST_ELEMENT (self), gst_ghost_pad_new ("sink", sink));
  gst_element_add_pad (GST_ELEMENT (self), gst_ghost_pad_new ("src", src));
}

GdlDecodeBin *
gdl_decode_bin_new (GdlSource *source, GstCaps *caps, GstPad *output, gboolean keys_alone,
                    GError **error)
{
  g_autoptr (GdlDecodeBin) self = g_object_new (GDL_TYPE_DECODE_BIN, NULL);

  self->source = gdl_source_ref (source);
  self->codec_id = gdl_codec_from_caps (caps);
  self->is_shared =
      source->options.share_decoder && keys_alone && gdl_codec_has_nal_units (self->codec_id);

  GdlDevice *device = gdl_source_choose_device (source, output);
  gboolean in_hardware = gdl_device_is_cuda (device);

  if (self->is_shared)
    append (self, self->codec = gdl_builtin_decoder_new (source, device));
  else
    in_hardware = !is_raw (caps) && append_own_decoder (self, caps, device);
  if (!self->codec && !is_raw (caps)) {
    g_autofree gchar *stream = gdl_factories_describe (caps);

    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "Cannot decode '%s': no decoder is installed for %s. Install a GStreamer plugin that "
              "has one (gst-libav has most), or have it sent as H.264.",
              source->name, stream);
    return NULL;
  }
  if (!in_hardware && !append_converter (self, error))
    return NULL;
  expose (self);
  GST_INFO ("'%s' gets a %s decoder in %s (%s), %s a parser", source->name,
            self->is_shared ? "shared" : "new", in_hardware ? "hardware" : "software",
            get_codec_name (self), self->repacks ? "behind" : "without");
  source->decoder = g_intern_string (get_codec_name (self));
  source->surfaces = 0;
  source->decoder_streams = 1;
  return g_steal_pointer (&self);
}

void
gdl_decode_bin_close (GdlDecodeBin *self)
{
  g_autoptr (GdlCaptureLock) locker =
      self->factory && !self->converter ? gdl_capture_lock_exclude () : NULL;

  gst_element_set_locked_state (GST_ELEMENT (self), TRUE);
  gst_element_set_state (GST_ELEMENT (self), GST_STATE_NULL);
}

gboolean
gdl_decode_bin_is_shared (GdlDecodeBin *self)
{
  return self->is_shared;
}

gboolean
gdl_decode_bin_accepts (GdlDecodeBin *self, GstCaps *caps)
{
  if (!self->codec)
    return is_raw (caps);
  if (self->is_shared)
    return gdl_codec_has_nal_units (gdl_codec_from_caps (caps));
  return (self->factory ? gdl_factories_can_decode (self->factory, caps)
                        : gdl_codec_from_caps (caps) == self->codec_id) &&
         (self->repacks || can_sink (self, caps));
}

/* Upstream fault: videoconvert only warns of a frame that it cannot read, and passes on unwritten
 * memory. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst-libs/gst/video/gstvideofilter.c
 */
static void
gdl_decode_bin_handle_message (GstBin *bin, GstMessage *message)
{
  GstObject *converter = GST_OBJECT (GDL_DECODE_BIN (bin)->converter);

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING && GST_MESSAGE_SRC (message) == converter) {
    g_autoptr (GError) error = g_error_new_literal (GST_STREAM_ERROR, GST_STREAM_ERROR_DECODE,
                                                    "its frames do not match their stated format");

    gst_message_unref (message);
    message = gst_message_new_error (converter, error, NULL);
  }
  GST_BIN_CLASS (gdl_decode_bin_parent_class)->handle_message (bin, message);
}

/* A decoder holds tens of megabytes, in the arena of its thread. The next one is in another thread,
 * so glibc would come to keep the most that each of its many arenas has ever held. */
static void
return_free_memory (void)
{
#ifdef __GLIBC__
  static _Atomic gint64 last_period;
  const gint64 period = g_get_monotonic_time () / (SECONDS_BETWEEN_TRIMS * G_TIME_SPAN_SECOND);

  if (atomic_exchange (&last_period, period) != period)
    malloc_trim (0);
#endif
}

static void
gdl_decode_bin_finalize (GObject *object)
{
  GdlDecodeBin *self = GDL_DECODE_BIN (object);

  gdl_source_unref (self->source);
  g_free (self->copy_cause);
  G_OBJECT_CLASS (gdl_decode_bin_parent_class)->finalize (object);
  return_free_memory ();
}

static void
gdl_decode_bin_class_init (GdlDecodeBinClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_decode_bin_finalize;
  GST_BIN_CLASS (klass)->handle_message = gdl_decode_bin_handle_message;
}

static void
gdl_decode_bin_init (GdlDecodeBin *self)
{
}
