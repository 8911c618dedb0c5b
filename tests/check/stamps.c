/* The elements stampsrc and stampcheck.
 *
 * A frame is 4×4 flat squares, each a hexadecimal digit, which survives JPEG.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "stamps.h"

#include "common/events.h"

#include <glib/gstdio.h>
#include <gst/base/base.h>
#include <math.h>

#define SIDE 64
#define DIGITS 16
#define CAPS "video/x-raw,format=I420,width=64,height=64,framerate=1000/1,colorimetry=1:4:0:0"

typedef union {
  struct {
    guint16 id, number;
    guint32 serial; /* when it was made, counting all frames of the process; 0 in a file */
  };
  guint64 bits;
} Stamp;

/* Relaxed, because anything stronger would order the streams, and hide their races from TSan. */
static guint32 last_serial;

enum {
  PROP_ID = 1,
  PROP_FRAMES,
  PROP_LIVE,
  PROP_LOSSY,
  PROP_CHECKED,
  PROP_SERIALS
};

static void
add_property (gpointer klass, guint id, const gchar *name)
{
  g_object_class_install_property (
      klass, id, g_param_spec_uint (name, NULL, NULL, 0, G_MAXUINT16, 0, G_PARAM_WRITABLE));
}

static void
add_pad (gpointer klass, const gchar *name, GstPadDirection direction, const gchar *text)
{
  g_autoptr (GstCaps) caps = gst_caps_from_string (text);

  GST_MINI_OBJECT_FLAG_SET (caps, GST_MINI_OBJECT_FLAG_MAY_BE_LEAKED);
  gst_element_class_add_pad_template (klass,
                                      gst_pad_template_new (name, direction, GST_PAD_ALWAYS, caps));
}

G_DECLARE_FINAL_TYPE (StampSrc, stamp_src, STAMP, SRC, GstPushSrc)

struct _StampSrc {
  GstPushSrc parent;
  guint id, frames, serials;
  guint number; /* the next; guarded by the stream lock */
};

G_DEFINE_FINAL_TYPE (StampSrc, stamp_src, GST_TYPE_PUSH_SRC)

static GstFlowReturn
src_create (GstPushSrc *source, GstBuffer **buffer)
{
  StampSrc *self = STAMP_SRC (source);
  Stamp stamp = {.id = self->id, .number = self->number};
  guint8 *pixels;

  if (self->number >= self->frames)
    return GST_FLOW_EOS;
  if (gst_base_src_is_live (GST_BASE_SRC (source)))
    g_usleep (GST_TIME_AS_USECONDS (STAMP_FRAME_TIME));
  if (self->serials)
    stamp.serial = __atomic_add_fetch (&last_serial, 1, __ATOMIC_RELAXED);
  pixels = memset (g_malloc (SIDE * SIDE * 3 / 2), 128, SIDE * SIDE * 3 / 2);
  for (guint i = 0; i < SIDE * SIDE; i++) {
    const guint digit = i / SIDE / (SIDE / 4) * 4 + i % SIDE / (SIDE / 4);

    pixels[i] = (stamp.bits >> 4 * digit & 15) * 16 + 8;
  }
  *buffer = gst_buffer_new_wrapped (pixels, SIDE * SIDE * 3 / 2);
  GST_BUFFER_PTS (*buffer) = self->number++ * STAMP_FRAME_TIME;
  GST_BUFFER_DURATION (*buffer) = STAMP_FRAME_TIME;
  return GST_FLOW_OK;
}

static gboolean
src_seek (GstBaseSrc *source, GstSegment *segment)
{
  STAMP_SRC (source)->number = segment->position / STAMP_FRAME_TIME;
  segment->time = segment->start;
  return TRUE;
}

static gboolean
src_is_seekable (GstBaseSrc *source)
{
  return TRUE;
}

static void
src_set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  StampSrc *self = STAMP_SRC (object);

  if (id == PROP_LIVE)
    gst_base_src_set_live (GST_BASE_SRC (self), (gboolean)g_value_get_uint (value));
  else if (id == PROP_SERIALS)
    self->serials = g_value_get_uint (value);
  else
    *(id == PROP_ID ? &self->id : &self->frames) = g_value_get_uint (value);
}

static void
stamp_src_class_init (StampSrcClass *klass)
{
  G_OBJECT_CLASS (klass)->set_property = src_set_property;
  add_property (klass, PROP_ID, "id");
  add_property (klass, PROP_FRAMES, "frames");
  add_property (klass, PROP_LIVE, "live");
  add_property (klass, PROP_SERIALS, "serials");
  add_pad (klass, "src", GST_PAD_SRC, CAPS);
  gst_element_class_set_static_metadata (GST_ELEMENT_CLASS (klass), "Stamps", "Source", "-", "-");
  GST_PUSH_SRC_CLASS (klass)->create = src_create;
  GST_BASE_SRC_CLASS (klass)->do_seek = src_seek;
  GST_BASE_SRC_CLASS (klass)->is_seekable = src_is_seekable;
}

static void
stamp_src_init (StampSrc *self)
{
  self->frames = G_MAXUINT16;
  self->serials = TRUE;
  gst_base_src_set_format (GST_BASE_SRC (self), GST_FORMAT_TIME);
}

static void
read_classes (GstBuffer *buffer, gfloat *values)
{
  g_autoptr (GstStructure) results = gst_dlpack_buffer_get_results (buffer);
  const GValue *classes = gst_structure_get_value (results, "classes");

  if (gst_value_array_get_size (classes) != DIGITS)
    g_error ("a frame has no results");
  for (guint i = 0; i < DIGITS; i++) {
    const GstStructure *class = gst_value_get_structure (gst_value_array_get_value (classes, i));
    const guint64 digit = g_ascii_strtoull (gst_structure_get_string (class, "label"), NULL, 10);

    gst_structure_get (class, "score", G_TYPE_FLOAT, &values[digit % DIGITS], NULL);
  }
}

/* Not gst_memory_map(), which allocates, and so would fail where allocations are made to. */
static void
read_tensor (GstMemory *tensor, gfloat *values)
{
  GdlDevice *device = test_device ();
  GdlStream stream = gdl_stream_get_shared (device);

  if (!gst_dlpack_memory_wait (tensor, stream, NULL) ||
      !gdl_stream_copy (device, stream, values, test_data (tensor), DIGITS * sizeof *values,
                        NULL) ||
      !gdl_stream_synchronize (device, stream, NULL))
    g_error ("a tensor cannot be read");
}

static Stamp
read_stamp (GstBuffer *buffer)
{
  g_autoptr (GstMemory) tensor = gst_dlpack_buffer_get_tensor (buffer, "stamp", NULL);
  gfloat values[DIGITS] = {0};
  Stamp stamp = {.bits = 0};

  if (tensor)
    read_tensor (tensor, values);
  else
    read_classes (buffer, values);
  for (guint i = 0; i < DIGITS; i++) {
    const gfloat digit = (values[i] * 255 - 8) / 16;

    if (!(fabsf (digit - roundf (digit)) < 0.25F))
      g_error ("a result holds %g, which no frame has", values[i]);
    stamp.bits |= (guint64)lroundf (digit) << 4 * i;
  }
  return stamp;
}

guint
stamps_read_id (GstBuffer *buffer)
{
  return read_stamp (buffer).id;
}

G_DECLARE_FINAL_TYPE (StampCheck, stamp_check, STAMP, CHECK, GstElement)

struct _StampCheck {
  GstElement parent;
  GstPad *src;
  guint id, lossy;
  guint checked; /* atomic */

  /* Guarded by the stream lock. */
  guint32 flushed_at; /* the last serial that was made before the latest flush or start */
  guint next;         /* the frame that is due */
  gboolean is_first;  /* of its segment */
};

G_DEFINE_FINAL_TYPE (StampCheck, stamp_check, GST_TYPE_ELEMENT)

static GstFlowReturn
check_frame (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  StampCheck *self = STAMP_CHECK (parent);
  const Stamp stamp = read_stamp (buffer);
  /* A source that is flushed with no seek goes on from where it is. */
  const gboolean may_skip = self->lossy || (self->is_first && stamp.serial);

  if (stamp.id != self->id)
    g_error ("stream %u got a result of stream %u", self->id, stamp.id);
  if (stamp.number * STAMP_FRAME_TIME != GST_BUFFER_PTS (buffer))
    g_error ("stream %u got the result of frame %u at %" GST_TIME_FORMAT, self->id, stamp.number,
             GST_TIME_ARGS (GST_BUFFER_PTS (buffer)));
  if (stamp.serial && stamp.serial <= self->flushed_at)
    g_error ("stream %u got frame %u from before a flush or a restart", self->id, stamp.number);
  if (may_skip ? stamp.number < self->next : stamp.number != self->next)
    g_error ("stream %u got frame %u where %u was due", self->id, stamp.number, self->next);
  self->next = stamp.number + 1;
  self->is_first = FALSE;
  __atomic_add_fetch (&self->checked, 1, __ATOMIC_RELAXED);
  return gst_pad_push (self->src, buffer);
}

static gboolean
check_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  StampCheck *self = STAMP_CHECK (parent);
  const GstSegment *segment;

  if (GST_EVENT_TYPE (event) == GST_EVENT_FLUSH_STOP) {
    self->flushed_at = __atomic_load_n (&last_serial, __ATOMIC_RELAXED);
  } else if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT) {
    gst_event_parse_segment (event, &segment);
    self->next = segment->start / STAMP_FRAME_TIME;
    self->is_first = TRUE;
  }
  return gst_pad_event_default (pad, parent, event);
}

static gboolean
check_activate (GstPad *pad, GstObject *parent, GstPadMode mode, gboolean active)
{
  if (active)
    STAMP_CHECK (parent)->flushed_at = __atomic_load_n (&last_serial, __ATOMIC_RELAXED);
  return TRUE;
}

static void
check_set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  *(id == PROP_ID ? &STAMP_CHECK (object)->id : &STAMP_CHECK (object)->lossy) =
      g_value_get_uint (value);
}

static void
check_get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  g_value_set_uint (value, __atomic_load_n (&STAMP_CHECK (object)->checked, __ATOMIC_RELAXED));
}

static void
stamp_check_class_init (StampCheckClass *klass)
{
  G_OBJECT_CLASS (klass)->set_property = check_set_property;
  G_OBJECT_CLASS (klass)->get_property = check_get_property;
  add_property (klass, PROP_ID, "id");
  add_property (klass, PROP_LOSSY, "lossy");
  g_object_class_install_property (
      G_OBJECT_CLASS (klass), PROP_CHECKED,
      g_param_spec_uint ("checked", NULL, NULL, 0, G_MAXUINT, 0, G_PARAM_READABLE));
  add_pad (klass, "sink", GST_PAD_SINK, "ANY");
  add_pad (klass, "src", GST_PAD_SRC, "ANY");
  gst_element_class_set_static_metadata (GST_ELEMENT_CLASS (klass), "Stamps", "Filter", "-", "-");
}

static void
stamp_check_init (StampCheck *self)
{
  GstPad *sink = gst_pad_new ("sink", GST_PAD_SINK);

  self->src = gst_pad_new ("src", GST_PAD_SRC);
  gst_pad_set_chain_function (sink, check_frame);
  gdl_pad_set_event_function (sink, check_event, self->src);
  gst_pad_set_activatemode_function (sink, check_activate);
  GST_PAD_SET_PROXY_CAPS (sink);
  GST_PAD_SET_PROXY_ALLOCATION (sink);
  gst_element_add_pad (GST_ELEMENT (self), sink);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
}

void
stamps_register (void)
{
  gst_element_register (NULL, "stampsrc", GST_RANK_NONE, stamp_src_get_type ());
  gst_element_register (NULL, "stampcheck", GST_RANK_NONE, stamp_check_get_type ());
}

gchar *
stamps_write_clip (guint id, guint frames)
{
  g_autofree gchar *description = g_strdup_printf (
      "stampsrc id=%u frames=%u serials=0 ! jpegenc quality=98 ! qtmux ! filesink name=file", id,
      frames);
  g_autoptr (GstElement) writer = gst_parse_launch (description, NULL);
  g_autoptr (GstElement) file = gst_bin_get_by_name (GST_BIN (writer), "file");
  g_autoptr (GstBus) bus = gst_element_get_bus (writer);
  g_autoptr (GstMessage) end = NULL;
  gchar *clip;

  g_close (g_file_open_tmp ("dlpack-XXXXXX.mov", &clip, NULL), NULL);
  g_object_set (file, "location", clip, NULL);
  gst_element_set_state (writer, GST_STATE_PLAYING);
  end = gst_bus_timed_pop_filtered (bus, GST_CLOCK_TIME_NONE, GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
  fail_unless (GST_MESSAGE_TYPE (end) == GST_MESSAGE_EOS);
  gst_element_set_state (writer, GST_STATE_NULL);
  return clip;
}

static void
fail_on_warning (const gchar *domain, GLogLevelFlags level, const gchar *text, gpointer unused)
{
  g_printerr ("%s\n", text);
  _Exit (EXIT_FAILURE);
}

int
stamps_main (int argc, char **argv, TestDevices devices, TestAddFunc add_tests)
{
  GList *tracers;
  int status;

  /* The tracer's one lock would order all threads, and so hide their races. */
  if (!UNDER_TSAN)
    g_setenv ("GST_TRACERS", "leaks", FALSE);
  status = test_main (argc, argv, devices, add_tests);
  /* A failed test leaves pipelines running, which GStreamer would wait for at exit. */
  if (status != EXIT_SUCCESS) {
    (void)fflush (NULL);
    _Exit (status);
  }
  tracers = gst_tracing_get_active_tracers ();
  if (!tracers && !UNDER_TSAN)
    g_error ("GStreamer's leak tracer is not installed");
  g_list_free_full (tracers, gst_object_unref);
  /* Memory that a GPU has used is released by another thread, a little later. */
  g_usleep (gdl_device_is_cuda (test_device ()) ? G_USEC_PER_SEC / 2 : 0);
  /* The tracer warns at exit. */
  g_log_set_handler (NULL, G_LOG_LEVEL_WARNING, fail_on_warning, NULL);
  g_log_set_handler ("GStreamer", G_LOG_LEVEL_WARNING, fail_on_warning, NULL);
  return status;
}
