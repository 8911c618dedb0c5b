/* dlpackoverlay draws a frame's results on it, or blurs objects, where the frame lives.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpacktrack \
 *       ! dlpackoverlay ! x264enc ! mp4mux ! filesink location=annotated.mp4
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpackoverlay.h"

#include "base/detectors.h"
#include "base/gstdlpackdrawer.h"
#include "base/source-tags.h"
#include "common/lenient.h"
#include "common/property.h"
#include "draw/overlay.h"
#include "draw/painter.h"
#include "meta/searches.h"

#define DEFAULT_FONT "Sans Bold"
#define DEFAULT_MASK_OPACITY 0.45

/* Besides those queued on a GPU: one that waits for room, and one that is being released. */
#define FRAMES_IN_HAND 2

#define PARAM_FLAGS (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_PLAYING)

G_DECLARE_FINAL_TYPE (GstDLPackOverlay, gst_dlpack_overlay, GST, DLPACK_OVERLAY, GstDLPackDrawer)

struct _GstDLPackOverlay {
  GstDLPackDrawer parent;

  /* Guarded by the object lock. */
  GdlOverlayOptions options;
  gchar *colorimetry;
  gboolean must_configure; /* before the next frame: a property or the stream has changed */
  gboolean has_seen_frame;
  gboolean has_seen_others; /* results that no element upstream accounts for */

  /* The streaming thread's. */
  GdlOverlay *overlay;
  GdlVideo video;
  GdlSourceTags tags;
  gboolean downloads;
};

enum {
  PROP_SHOW = 1,
  PROP_BLUR,
  PROP_FONT,
  PROP_FONT_SIZE,
  PROP_LINE_WIDTH,
  PROP_MASK_OPACITY,
  PROP_COLORIMETRY,
  N_PROPERTIES,
};

G_DEFINE_FINAL_TYPE (GstDLPackOverlay, gst_dlpack_overlay, GST_TYPE_DLPACK_DRAWER)
GST_ELEMENT_REGISTER_DEFINE (dlpackoverlay, "dlpackoverlay", GST_RANK_NONE,
                             gst_dlpack_overlay_get_type ());

/* On the host, CUDA frames are downloaded to be drawn on, and stay there. */
static gboolean
negotiate (GstDLPackOverlay *self, const GstCaps *given)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);
  g_autoptr (GstCaps) caps = gst_caps_copy (given);
  g_autoptr (GstCaps) current = gst_pad_get_current_caps (drawer->srcpad);

  self->downloads = gdl_device_is_cuda (drawer->device) ? gdl_must_download (drawer->srcpad, caps)
                                                        : gdl_caps_are_cuda (caps);
  if (self->downloads)
    gst_caps_set_features_simple (caps, NULL);
  return (current && gst_caps_is_equal (current, caps)) || gst_pad_set_caps (drawer->srcpad, caps);
}

static GstBuffer *
download (GstDLPackOverlay *self, GstBuffer *buffer, GError **error)
{
  g_autoptr (GstBuffer) owned = buffer;

  return owned ? gdl_transfer_to_system (gst_dlpack_drawer_get (self)->transfer, owned,
                                         &self->video.info, error)
               : NULL;
}

/* Called with the object lock. */
static gboolean
configure_locked (GstDLPackOverlay *self, GdlDetectors *detectors, GstCaps *caps, GError **error)
{
  detectors->has_others |= self->has_seen_others;
  if (!gdl_video_set_caps (&self->video, caps, self->colorimetry, error) ||
      (self->options.blur && !gdl_detectors_check_blur (detectors, self->options.blur, error)))
    return FALSE;
  gdl_overlay_configure (self->overlay, &self->options,
                         (GdlBlurSources){gdl_detectors_count_searches (detectors),
                                          detectors->has_others,
                                          detectors->end_number == G_MAXINT});
  return TRUE;
}

/* It waits for a frame, because the models upstream start after this element does, and because an
 * error in the middle of a negotiation would make upstream post a second one. */
static gboolean
configure (GstDLPackOverlay *self, GstBuffer *buffer, GError **error)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);
  g_autoptr (GdlDetectors) detectors = NULL;
  g_autoptr (GstCaps) caps = NULL;
  gboolean is_due, sees_others, blurs, is_done;

  GST_OBJECT_LOCK (self);
  is_due = self->must_configure;
  GST_OBJECT_UNLOCK (self);
  if (!is_due && !gdl_buffer_has_new_traits (buffer))
    return TRUE;
  caps = gst_pad_get_current_caps (drawer->sinkpad);
  /* The pad is being stopped. */
  if (!caps)
    return FALSE;
  detectors = gdl_detectors_find (drawer->sinkpad);
  sees_others = gdl_detectors_see_others (detectors, buffer);
  /* A model that is being stopped does not say its labels, but its last frames still come. */
  detectors->has_others |= detectors->is_loading;

  GST_OBJECT_LOCK (self);
  self->has_seen_frame = TRUE;
  self->has_seen_others |= sees_others && !detectors->is_loading;
  is_done = configure_locked (self, detectors, caps, error);
  self->must_configure = !is_done;
  blurs = self->options.blur != NULL;
  GST_OBJECT_UNLOCK (self);
  gdl_source_tags_set_hidden (&self->tags, blurs, drawer->sinkpad, drawer->srcpad);
  return is_done;
}

static void
configure_again (GstDLPackOverlay *self)
{
  GST_OBJECT_LOCK (self);
  self->must_configure = TRUE;
  GST_OBJECT_UNLOCK (self);
}

static GstBuffer *
draw (GstDLPackDrawer *base, GstBuffer *buffer, GError **error)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (base);
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);
  const gboolean on_gpu = gdl_device_is_cuda (drawer->device);

  if (!configure (self, buffer, error)) {
    gst_buffer_unref (buffer);
    return NULL;
  }
  if (gst_pad_check_reconfigure (drawer->srcpad)) {
    g_autoptr (GstCaps) caps = gst_pad_get_current_caps (drawer->sinkpad);

    if (caps && !negotiate (self, caps))
      gst_pad_mark_reconfigure (drawer->srcpad);
  }
  if (self->downloads && !on_gpu)
    buffer = download (self, buffer, error);
  if (buffer)
    buffer = gdl_overlay_draw (self->overlay, buffer, &self->video, error);
  if (self->downloads && on_gpu)
    buffer = download (self, buffer, error);
  return buffer ? gdl_source_tags_filter_frame (&self->tags, buffer) : NULL;
}

static gboolean
take_caps (GstDLPackOverlay *self, GstEvent *event)
{
  g_autoptr (GstEvent) owned = event;
  GstCaps *caps;

  gst_event_parse_caps (owned, &caps);
  configure_again (self);
  gst_pad_check_reconfigure (gst_dlpack_drawer_get (self)->srcpad);
  return negotiate (self, caps);
}

static gboolean
take_tags (GstDLPackOverlay *self, GstEvent *event)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);
  gboolean blurs;

  GST_OBJECT_LOCK (self);
  blurs = self->options.blur != NULL;
  GST_OBJECT_UNLOCK (self);
  gdl_source_tags_set_hidden (&self->tags, blurs, drawer->sinkpad, drawer->srcpad);
  return gdl_source_tags_forward (&self->tags, event, drawer->srcpad);
}

static gboolean
sink_event (GstDLPackDrawer *base, GstEvent *event)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (base);
  GstTagList *tags;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_CAPS:
      return take_caps (self, event);
    case GST_EVENT_STREAM_START:
      self->video.orientation = GST_VIDEO_ORIENTATION_IDENTITY;
      configure_again (self);
      break;
    case GST_EVENT_TAG:
      gst_event_parse_tag (event, &tags);
      gdl_video_set_tags (&self->video, tags);
      return take_tags (self, event);
    case GST_EVENT_TOC:
      return take_tags (self, event);
    case GST_EVENT_EOS:
      if (self->overlay)
        gdl_overlay_review (self->overlay);
      break;
    default:
      break;
  }
  return gst_pad_event_default (gst_dlpack_drawer_get (self)->sinkpad, GST_OBJECT (self), event);
}

static gboolean
answer_query (GstDLPackDrawer *base, GstPad *pad, GdlDevice *device, GstQuery *query)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (base);
  g_autoptr (GstCaps) caps = NULL;
  GstCaps *wanted;

  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      gst_query_parse_caps (query, &wanted);
      caps = pad == drawer->sinkpad ? gdl_get_sink_caps (drawer->srcpad, device, wanted)
                                    : gdl_get_src_caps (drawer->sinkpad, wanted);
      gst_query_set_caps_result (query, caps);
      return TRUE;
    case GST_QUERY_ALLOCATION:
      return gdl_propose_allocation (
          drawer->srcpad, query, GST_DLPACK_OVERLAY (base)->downloads,
          FRAMES_IN_HAND + (device && gdl_device_is_cuda (device) ? GDL_MOST_FRAMES_QUEUED : 0));
    default:
      return gst_pad_query_default (pad, GST_OBJECT (base), query);
  }
}

static gboolean
make_overlay (GstDLPackDrawer *base, GError **error)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (base);
  const GdlDrawer *drawer = gst_dlpack_drawer_get (self);

  g_clear_pointer (&self->overlay, gdl_overlay_free);
  self->overlay = gdl_overlay_new (drawer->device, drawer->counter, error);
  configure_again (self);
  return self->overlay != NULL;
}

static void
stop (GstDLPackDrawer *base)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (base);

  g_clear_pointer (&self->overlay, gdl_overlay_free);
  gdl_source_tags_clear (&self->tags);
  GST_OBJECT_LOCK (self);
  self->has_seen_frame = self->has_seen_others = FALSE;
  GST_OBJECT_UNLOCK (self);
}

/* What cannot be told yet is left to the first frame. */
static gboolean
check_blur (GstDLPackOverlay *self, const gchar *blur, GError **error)
{
  g_autoptr (GdlDetectors) detectors = gdl_detectors_find (gst_dlpack_drawer_get (self)->sinkpad);

  GST_OBJECT_LOCK (self);
  detectors->has_others |= self->has_seen_others || detectors->is_loading ||
                           (!self->has_seen_frame && detectors->n_searches == 0);
  GST_OBJECT_UNLOCK (self);
  return gdl_detectors_check_blur (detectors, blur, error);
}

static gboolean
check_colorimetry (const gchar *colorimetry, GError **error)
{
  g_autoptr (GstCaps) any = gst_caps_from_string ("video/x-raw,format=I420,width=2,height=2");

  return gdl_video_set_caps (&(GdlVideo){0}, any, colorimetry, error);
}

static gboolean
accept_value (GstDLPackOverlay *self, guint id, const GValue *value, GParamSpec *spec)
{
  const gchar *text = G_VALUE_HOLDS_STRING (value) ? g_value_get_string (value) : NULL;
  g_autoptr (GError) error = NULL;

  if (!gdl_property_accept (GST_ELEMENT (self), spec, value))
    return FALSE;
  if (!text || !*text || !gdl_element_has_started (GST_ELEMENT (self)))
    return TRUE;
  if ((id != PROP_BLUR || check_blur (self, text, &error)) &&
      (id != PROP_COLORIMETRY || check_colorimetry (text, &error)))
    return TRUE;
  gdl_property_refuse (GST_ELEMENT (self), error);
  return FALSE;
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (object);
  g_autoptr (GMutexLocker) locker = NULL;

  if (!accept_value (self, id, value, spec))
    return;
  locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (object));
  self->must_configure = TRUE;
  if (id == PROP_SHOW)
    self->options.show = g_value_get_flags (value);
  else if (id == PROP_BLUR)
    gst_dlpack_drawer_set_string (&self->options.blur, value);
  else if (id == PROP_FONT)
    gst_dlpack_drawer_set_string (&self->options.font, value);
  else if (id == PROP_FONT_SIZE)
    self->options.font_size = g_value_get_uint (value);
  else if (id == PROP_LINE_WIDTH)
    self->options.line_width = g_value_get_uint (value);
  else if (id == PROP_MASK_OPACITY)
    self->options.mask_opacity = g_value_get_double (value);
  else
    gst_dlpack_drawer_set_string (&self->colorimetry, value);
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (object));
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (object);

  if (id == PROP_SHOW)
    g_value_set_flags (value, self->options.show);
  else if (id == PROP_BLUR)
    g_value_set_string (value, self->options.blur);
  else if (id == PROP_FONT)
    g_value_set_string (value, self->options.font);
  else if (id == PROP_FONT_SIZE)
    g_value_set_uint (value, self->options.font_size);
  else if (id == PROP_LINE_WIDTH)
    g_value_set_uint (value, self->options.line_width);
  else if (id == PROP_MASK_OPACITY)
    g_value_set_double (value, self->options.mask_opacity);
  else
    g_value_set_string (value, self->colorimetry);
}

static void
finalize (GObject *object)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (object);

  g_free (self->options.blur);
  g_free (self->options.font);
  g_free (self->colorimetry);
  G_OBJECT_CLASS (gst_dlpack_overlay_parent_class)->finalize (object);
}

static void
install_properties (GObjectClass *klass)
{
  static const GFlagsValue parts[] = {
      {0, "Nothing", "none"},
      {GDL_SHOW_BOXES, "The outline of each object", "boxes"},
      {GDL_SHOW_LABELS, "Each object's label, and the key to a class map", "labels"},
      {GDL_SHOW_SCORES, "Scores, as percentages", "scores"},
      {GDL_SHOW_TRACKS, "Track ids", "tracks"},
      {GDL_SHOW_CLASSES, "What classifiers say of each object and of the frame", "classes"},
      {GDL_SHOW_MASKS, "Masks and class maps", "masks"},
      {GDL_SHOW_KEYPOINTS, "Keypoints and the limbs between them", "keypoints"},
      {0},
  };
  GParamSpec *specs[N_PROPERTIES] = {
      [PROP_SHOW] = g_param_spec_flags ("show", NULL, "What is drawn, such as boxes+labels",
                                        g_flags_register_static ("GstDLPackShow", parts),
                                        GDL_SHOW_ALL, PARAM_FLAGS),
      [PROP_BLUR] = g_param_spec_string (
          "blur", NULL,
          "Objects that are blurred instead of drawn: their labels with commas between them, or *",
          NULL, PARAM_FLAGS),
      [PROP_FONT] = g_param_spec_string (
          "font", NULL, "The family and style of text, as Pango names them, or built-in",
          DEFAULT_FONT, PARAM_FLAGS),
      [PROP_FONT_SIZE] =
          g_param_spec_uint ("font-size", NULL, "The size of text in pixels; 0 suits the frame", 0,
                             200, 0, PARAM_FLAGS),
      [PROP_LINE_WIDTH] =
          g_param_spec_uint ("line-width", NULL, "The width of lines in pixels; 0 suits the frame",
                             0, 200, 0, PARAM_FLAGS),
      [PROP_MASK_OPACITY] =
          g_param_spec_double ("mask-opacity", NULL, "How much masks and class maps cover", 0, 1,
                               DEFAULT_MASK_OPACITY, PARAM_FLAGS),
      [PROP_COLORIMETRY] = g_param_spec_string (
          "colorimetry", NULL, "Overrides the stream's colour tags: bt601, bt709, bt2020 and so on",
          NULL, PARAM_FLAGS),
  };

  klass->set_property = set_property;
  klass->get_property = get_property;
  for (guint id = 1; id < N_PROPERTIES; id++)
    g_object_class_install_property (klass, id, gdl_param_spec_make_lenient (specs[id]));
}

static void
gst_dlpack_overlay_class_init (GstDLPackOverlayClass *klass)
{
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstDLPackDrawerClass *drawer_class = GST_DLPACK_DRAWER_CLASS (klass);
  g_autoptr (GstCaps) caps = gst_caps_from_string (GDL_VIDEO_CAPS);

  gst_element_class_set_static_metadata (
      element_class, "DLPack overlay", "Filter/Editor/Video",
      "Draws boxes, labels, masks and keypoints, or blurs objects, where the frame lives",
      "The gst-dlpack authors");
  gst_element_class_add_pad_template (
      element_class, gst_pad_template_new ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
  gst_element_class_add_pad_template (
      element_class, gst_pad_template_new ("src", GST_PAD_SRC, GST_PAD_ALWAYS, caps));
  install_properties (G_OBJECT_CLASS (klass));
  G_OBJECT_CLASS (klass)->finalize = finalize;
  drawer_class->start = make_overlay;
  drawer_class->stop = stop;
  drawer_class->change_device = make_overlay;
  drawer_class->draw = draw;
  drawer_class->sink_event = sink_event;
  drawer_class->query = answer_query;
}

static void
gst_dlpack_overlay_init (GstDLPackOverlay *self)
{
  self->options = (GdlOverlayOptions){
      .show = GDL_SHOW_ALL, .font = g_strdup (DEFAULT_FONT), .mask_opacity = DEFAULT_MASK_OPACITY};
}
