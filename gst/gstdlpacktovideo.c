/* dlpacktovideo turns an image-like tensor into video, where the tensor lives.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackinfer model=depth.onnx \
 *       ! dlpacktovideo range=auto ! x264enc ! mp4mux ! filesink location=depth.mp4
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpacktovideo.h"

#include "base/detectors.h"
#include "base/gstdlpackdrawer.h"
#include "common/lenient.h"
#include "common/property.h"
#include "draw/picture.h"
#include "meta/tensors.h"

/* It reads no pixels. CUDA memory comes first, so that nothing downloads for us. */
#define SINK_CAPS \
  "video/x-raw(" GDL_CUDA_FEATURE "); video/x-raw; video/x-raw(ANY); application/x-dlpack"

#define PARAM_FLAGS (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY)

G_DECLARE_FINAL_TYPE (GstDLPackToVideo, gst_dlpack_to_video, GST, DLPACK_TO_VIDEO, GstDLPackDrawer)

struct _GstDLPackToVideo {
  GstDLPackDrawer parent;
  GdlPictureOptions options; /* guarded by the object lock */

  /* The streaming thread's. */
  GdlDeveloper *developer;
  gint rate_n, rate_d;
  GdlPictureKind kind; /* that the output was negotiated for; all 0 where it must be again */
  GdlVideo video;
  gboolean sends_cuda;
  gboolean has_begun; /* no event is held back for caps any more */
};

enum {
  PROP_TENSOR = 1,
  PROP_LAYOUT,
  PROP_CHANNELS,
  PROP_CHANNEL,
  PROP_RANGE,
  PROP_SCALE,
  PROP_MEAN,
  PROP_STD,
  N_PROPERTIES,
};

G_DEFINE_FINAL_TYPE (GstDLPackToVideo, gst_dlpack_to_video, GST_TYPE_DLPACK_DRAWER)
GST_ELEMENT_REGISTER_DEFINE (dlpacktovideo, "dlpacktovideo", GST_RANK_NONE,
                             gst_dlpack_to_video_get_type ());

/* Takes @event. The model saw the picture upright, so its output must not be turned again. */
static gboolean
forward (GstPad *srcpad, GstEvent *event)
{
  GstTagList *tags;

  if (GST_EVENT_TYPE (event) == GST_EVENT_TAG) {
    gst_event_parse_tag (event, &tags);
    tags = gst_tag_list_copy (tags);
    gst_tag_list_remove_tag (tags, GST_TAG_IMAGE_ORIENTATION);
    gst_event_unref (event);
    event = gst_event_new_tag (tags);
  }
  return gst_pad_push_event (srcpad, event);
}

static gboolean
follows_caps (GstEvent *event)
{
  return GST_EVENT_IS_STICKY (event) && GST_EVENT_TYPE (event) > GST_EVENT_CAPS &&
         GST_EVENT_TYPE (event) != GST_EVENT_EOS;
}

static gboolean
forward_held (GstPad *sinkpad, GstEvent **event, gpointer srcpad)
{
  if (follows_caps (*event))
    forward (srcpad, gst_event_ref (*event));
  return TRUE;
}

static void
begin (GstDLPackToVideo *self)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);

  if (!self->has_begun)
    gst_pad_sticky_events_foreach (drawer->sinkpad, forward_held, drawer->srcpad);
  self->has_begun = TRUE;
}

/* GStreamer allows no first caps after a segment. */
static void
begin_without_tensor (GstDLPackToVideo *self)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);
  g_autoptr (GstCaps) taken = gst_pad_peer_query_caps (drawer->srcpad, NULL);
  g_autoptr (GstCaps) caps = gdl_picture_guess_caps (self->rate_n, self->rate_d,
                                                     gdl_device_is_cuda (drawer->device), taken);

  if (caps)
    gst_pad_set_caps (drawer->srcpad, caps);
  begin (self);
}

static gboolean
negotiate (GstDLPackToVideo *self, GdlPictureKind kind, GError **error)
{
  GstPad *srcpad = gst_dlpack_drawer_get (self)->srcpad;
  g_autoptr (GstCaps) taken = NULL, caps = NULL;

  if (!gst_pad_check_reconfigure (srcpad) && memcmp (&kind, &self->kind, sizeof kind) == 0)
    return TRUE;
  taken = gst_pad_peer_query_caps (srcpad, NULL);
  caps = gdl_picture_choose_caps (kind, self->rate_n, self->rate_d, taken, error);
  if (!caps || !gdl_video_set_caps (&self->video, caps, NULL, error))
    return FALSE;
  self->kind = kind;
  self->sends_cuda = gdl_caps_are_cuda (caps);
  /* A refusal comes back as the flow of the next push. */
  gst_pad_set_caps (srcpad, caps);
  begin (self);
  return TRUE;
}

static gboolean
move_tensor (GstDLPackToVideo *self, GdlPicture *picture, GError **error)
{
  GstMemory *moved =
      gdl_transfer_tensor (gst_dlpack_drawer_get (self)->transfer, picture->tensor, error);

  gdl_picture_clear (picture);
  picture->tensor = moved;
  return moved != NULL;
}

static GstBuffer *
make_frame (GstDLPackToVideo *self, GdlPicture *picture, GError **error)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);
  g_autoptr (GstBuffer) frame = NULL;

  /* A tensor stays on the host, unless downstream takes only CUDA memory. */
  picture->kind.has_gpu = gdl_device_is_cuda (drawer->device);
  picture->kind.is_on_gpu =
      picture->kind.has_gpu && gdl_device_is_cuda (gdl_memory_get_device (picture->tensor));
  if (!negotiate (self, picture->kind, error))
    return NULL;
  if ((self->sends_cuda || gdl_device_is_cuda (gdl_memory_get_device (picture->tensor))) &&
      !move_tensor (self, picture, error))
    return NULL;
  frame = gdl_developer_make_frame (self->developer, picture, &self->video, error);
  if (frame && picture->kind.is_on_gpu && !self->sends_cuda)
    return gdl_transfer_to_system (drawer->transfer, frame, &self->video.info, error);
  return g_steal_pointer (&frame);
}

static GstBuffer *
draw (GstDLPackDrawer *base, GstBuffer *buffer, GError **error)
{
  GstDLPackToVideo *self = GST_DLPACK_TO_VIDEO (base);
  g_autoptr (GstBuffer) owned = buffer;
  g_autoptr (GError) failure = NULL;
  g_auto (GdlPicture) picture = {0};
  GstBuffer *frame;

  if (gdl_developer_find (self->developer, buffer, &picture, &failure)) {
    frame = make_frame (self, &picture, error);
    if (frame)
      gdl_picture_copy_times (frame, buffer);
    return frame;
  }
  if (!g_error_matches (failure, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NOT_FOUND) ||
      !gdl_buffer_is_skipped (buffer))
    g_propagate_error (error, g_steal_pointer (&failure));
  else if (self->has_begun && GST_BUFFER_PTS_IS_VALID (buffer))
    gst_pad_push_event (gst_dlpack_drawer_get (self)->srcpad,
                        gst_event_new_gap (GST_BUFFER_PTS (buffer), GST_BUFFER_DURATION (buffer)));
  return NULL;
}

/* Only a tensor says what the caps are, and the segment must follow them. Until then it waits on
 * the sink pad, unless a silent source's gap or the end needs it first. */
static gboolean
sink_event (GstDLPackDrawer *base, GstEvent *event)
{
  GstDLPackToVideo *self = GST_DLPACK_TO_VIDEO (base);
  GstCaps *caps;

  if (GST_EVENT_TYPE (event) == GST_EVENT_CAPS) {
    gst_event_parse_caps (event, &caps);
    self->rate_n = 0;
    self->rate_d = 1;
    gst_structure_get_fraction (gst_caps_get_structure (caps, 0), "framerate", &self->rate_n,
                                &self->rate_d);
    self->kind = (GdlPictureKind){0};
  } else if (self->has_begun || !follows_caps (event)) {
    if (!self->has_begun &&
        (GST_EVENT_TYPE (event) == GST_EVENT_GAP || GST_EVENT_TYPE (event) == GST_EVENT_EOS))
      begin_without_tensor (self);
    return forward (gst_dlpack_drawer_get (self)->srcpad, event);
  }
  gst_event_unref (event);
  return TRUE;
}

static gboolean
answer_query (GstDLPackDrawer *base, GstPad *pad, GdlDevice *device, GstQuery *query)
{
  const GstStructure *structure = gst_query_get_structure (query);
  const GdlDrawer *drawer = gst_dlpack_drawer_get (base);
  g_autoptr (GstCaps) caps = NULL;
  GstCaps *wanted;

  if (structure && gst_structure_has_name (structure, GDL_TENSORS_QUERY))
    return TRUE;
  /* What was found upstream is not passed on. */
  if (gdl_query_is_for_detectors (query))
    return FALSE;
  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      gst_query_parse_caps (query, &wanted);
      caps = gdl_offer_caps (gst_pad_get_pad_template_caps (pad), device, wanted);
      gst_query_set_caps_result (query, caps);
      return TRUE;
    case GST_QUERY_ALLOCATION:
      gst_query_add_allocation_meta (query, GST_VIDEO_CROP_META_API_TYPE, NULL);
      return gdl_propose_allocation (drawer->srcpad, query, TRUE, 1);
    default:
      return gst_pad_query_default (pad, GST_OBJECT (base), query);
  }
}

static gboolean
make_developer (GstDLPackDrawer *base, GError **error)
{
  GstDLPackToVideo *self = GST_DLPACK_TO_VIDEO (base);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (self));

  g_clear_pointer (&self->developer, gdl_developer_free);
  self->developer = gdl_developer_new (&self->options, gst_dlpack_drawer_get (self)->device, error);
  return self->developer != NULL;
}

static gboolean
start (GstDLPackDrawer *base, GError **error)
{
  GstDLPackToVideo *self = GST_DLPACK_TO_VIDEO (base);

  self->has_begun = FALSE;
  self->rate_n = 0;
  self->rate_d = 1;
  return make_developer (base, error);
}

static void
stop (GstDLPackDrawer *base)
{
  g_clear_pointer (&GST_DLPACK_TO_VIDEO (base)->developer, gdl_developer_free);
}

static gchar **
find_string (GdlPictureOptions *options, guint id)
{
  gchar **const fields[N_PROPERTIES] = {[PROP_TENSOR] = &options->tensor,
                                        [PROP_RANGE] = &options->range,
                                        [PROP_MEAN] = &options->mean,
                                        [PROP_STD] = &options->std};

  return fields[id];
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GdlPictureOptions *options = &GST_DLPACK_TO_VIDEO (object)->options;
  g_autoptr (GMutexLocker) locker = NULL;

  if (!gdl_property_accept (GST_ELEMENT (object), spec, value))
    return;
  locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (object));
  if (id == PROP_LAYOUT)
    options->layout = g_value_get_enum (value);
  else if (id == PROP_CHANNELS)
    options->channels = g_value_get_enum (value);
  else if (id == PROP_CHANNEL)
    options->channel = g_value_get_int (value);
  else if (id == PROP_SCALE)
    options->scale = g_value_get_double (value);
  else
    gst_dlpack_drawer_set_string (find_string (options, id), value);
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (object));
  GdlPictureOptions *options = &GST_DLPACK_TO_VIDEO (object)->options;

  if (id == PROP_LAYOUT)
    g_value_set_enum (value, options->layout);
  else if (id == PROP_CHANNELS)
    g_value_set_enum (value, options->channels);
  else if (id == PROP_CHANNEL)
    g_value_set_int (value, options->channel);
  else if (id == PROP_SCALE)
    g_value_set_double (value, options->scale);
  else
    g_value_set_string (value, *find_string (options, id));
}

static void
finalize (GObject *object)
{
  GdlPictureOptions *options = &GST_DLPACK_TO_VIDEO (object)->options;

  g_free (options->tensor);
  g_free (options->range);
  g_free (options->mean);
  g_free (options->std);
  G_OBJECT_CLASS (gst_dlpack_to_video_parent_class)->finalize (object);
}

static GParamSpec *
text (const gchar *name, const gchar *blurb)
{
  return g_param_spec_string (name, NULL, blurb, NULL, PARAM_FLAGS);
}

static GParamSpec *
choice (const gchar *name, const gchar *type_name, const GEnumValue *values, const gchar *blurb)
{
  return g_param_spec_enum (name, NULL, blurb, g_enum_register_static (type_name, values),
                            GDL_PICTURE_AUTO, PARAM_FLAGS);
}

static void
install_properties (GObjectClass *klass)
{
  static const GEnumValue layouts[] = {
      {GDL_PICTURE_AUTO, "Channels first, unless only the last dimension is 1 or 3", "auto"},
      {GDL_LAYOUT_NCHW, "Channel, row, column", "nchw"},
      {GDL_LAYOUT_NHWC, "Row, column, channel", "nhwc"},
      {0},
  };
  static const GEnumValue channels[] = {
      {GDL_PICTURE_AUTO, "Gray for one channel, and red, green, blue for three", "auto"},
      {GDL_CHANNELS_RGB, "Red, green, blue", "rgb"},
      {GDL_CHANNELS_BGR, "Blue, green, red", "bgr"},
      {GDL_CHANNELS_GRAY, "One channel of luminance", "gray"},
      {0},
  };
  GParamSpec *specs[N_PROPERTIES] = {
      [PROP_TENSOR] = text ("tensor", "The tensor to show, where there are several"),
      [PROP_LAYOUT] = choice ("layout", "GstDLPackPictureLayout", layouts,
                              "The order of the tensor's last three dimensions"),
      [PROP_CHANNELS] = choice ("channels", "GstDLPackPictureChannels", channels,
                                "The tensor's channels, in order"),
      [PROP_CHANNEL] =
          g_param_spec_int ("channel", NULL, "Shows only this channel, in gray; -1 shows all", -1,
                            G_MAXINT, -1, PARAM_FLAGS),
      [PROP_RANGE] = text ("range", "The values of black and white, such as -1,1, or auto for each "
                                    "picture's own extremes; in place of scale, mean and std"),
      [PROP_SCALE] = g_param_spec_double (
          "scale", NULL,
          "pixel = (value * std + mean) / scale, from 0 to 255; 0 is 1/255, or 1 for integers",
          -1e9, 1e9, 0, PARAM_FLAGS),
      [PROP_MEAN] =
          text ("mean", "One number, or three in the order of the tensor's channels; 0 by default"),
      [PROP_STD] =
          text ("std", "One number, or three in the order of the tensor's channels; 1 by default"),
  };

  klass->set_property = set_property;
  klass->get_property = get_property;
  for (guint id = 1; id < N_PROPERTIES; id++)
    g_object_class_install_property (klass, id, gdl_param_spec_make_lenient (specs[id]));
}

static void
gst_dlpack_to_video_class_init (GstDLPackToVideoClass *klass)
{
  static GstStaticPadTemplate sink_template =
      GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS (SINK_CAPS));
  static GstStaticPadTemplate src_template = GST_STATIC_PAD_TEMPLATE (
      "src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS (GDL_VIDEO_CAPS));
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstDLPackDrawerClass *drawer_class = GST_DLPACK_DRAWER_CLASS (klass);

  gst_element_class_set_static_metadata (
      element_class, "DLPack tensor to video", "Filter/Converter/Video",
      "Turns an image-like tensor into video frames, where it lives", "The gst-dlpack authors");
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_add_static_pad_template (element_class, &src_template);
  install_properties (G_OBJECT_CLASS (klass));
  G_OBJECT_CLASS (klass)->finalize = finalize;
  drawer_class->start = start;
  drawer_class->stop = stop;
  drawer_class->change_device = make_developer;
  drawer_class->draw = draw;
  drawer_class->sink_event = sink_event;
  drawer_class->query = answer_query;
}

static void
gst_dlpack_to_video_init (GstDLPackToVideo *self)
{
  self->options =
      (GdlPictureOptions){.layout = GDL_PICTURE_AUTO, .channels = GDL_PICTURE_AUTO, .channel = -1};
}
