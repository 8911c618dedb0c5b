/* dlpackoverlay draws a frame's results on it, or blurs objects, where the frame lives.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpacktrack \
 *       ! dlpackoverlay ! x264enc ! mp4mux ! filesink location=annotated.mp4
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/detectors.h"
#include "base/gstdlpackfilter.h"
#include "common/events.h"
#include "draw/overlay.h"
#include "draw/renderer.h"
#include "meta/marks.h"
#include "overlay/source-tags.h"

/* Besides those queued on a GPU: one that waits for room, and one that is being released. */
#define FRAMES_IN_HAND 2

G_DECLARE_FINAL_TYPE (GstDLPackOverlay, gst_dlpack_overlay, GST, DLPACK_OVERLAY, GstDLPackFilter)

struct _GstDLPackOverlay {
  GstDLPackFilter parent;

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
};

G_DEFINE_FINAL_TYPE (GstDLPackOverlay, gst_dlpack_overlay, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackoverlay, "dlpackoverlay", GST_RANK_NONE,
                             gst_dlpack_overlay_get_type ());

/* On the host, CUDA frames are downloaded to be drawn on, and stay there. */
static gboolean
negotiate (GstDLPackFilter *filter, const GstCaps *given)
{
  g_autoptr (GstCaps) caps = gst_caps_copy (given);

  if (!gdl_device_is_cuda (filter->device) && gdl_caps_are_cuda (caps))
    return gdl_filter_set_src_caps (filter, caps, "they are drawn on with device=cpu");
  return gdl_filter_set_src_caps (filter, caps, gdl_find_download_reason (filter->srcpad, caps));
}

static GstBuffer *
download (GstDLPackOverlay *self, GstBuffer *buffer, GError **error)
{
  g_autoptr (GstBuffer) owned = buffer;

  return owned ? gdl_transfer_to_system (self->parent.transfer, owned, &self->video.info, error)
               : NULL;
}

/* It waits for a frame, because the models upstream start after this element does, and because an
 * error in the middle of a negotiation would make upstream post a second one. */
static gboolean
configure (GstDLPackOverlay *self, GstBuffer *buffer, GError **error)
{
  GstDLPackFilter *filter = &self->parent;
  g_autoptr (GdlDetectors) detectors = NULL;
  g_autoptr (GstCaps) caps = NULL;
  gboolean is_due, sees_others, blurs, is_done;

  GST_OBJECT_LOCK (self);
  is_due = self->must_configure;
  GST_OBJECT_UNLOCK (self);
  if (!is_due && !gdl_buffer_has_mark (buffer, GDL_MARK_NEW_HEAD_INFO))
    return TRUE;
  caps = gst_pad_get_current_caps (filter->sinkpad);
  /* The pad is being stopped. */
  if (!caps)
    return FALSE;
  detectors = gdl_detectors_find (filter->sinkpad, FALSE);
  sees_others = gdl_detectors_see_others (detectors, buffer);
  /* A model that is being stopped does not say its labels, but its last frames still come. */
  detectors->has_others |= detectors->is_loading;

  GST_OBJECT_LOCK (self);
  self->has_seen_frame = TRUE;
  self->has_seen_others |= sees_others && !detectors->is_loading;
  detectors->has_others |= self->has_seen_others;
  blurs = self->options.blur != NULL;
  is_done = gdl_video_set_caps (&self->video, caps, self->colorimetry, error) &&
            (!blurs || gdl_detectors_check_blur (detectors, self->options.blur, error));
  if (is_done)
    gdl_overlay_configure (self->overlay, &self->options,
                           (GdlBlurSources){gdl_detectors_count_passed (detectors),
                                            detectors->has_others,
                                            detectors->end_number == G_MAXINT});
  self->must_configure = !is_done;
  GST_OBJECT_UNLOCK (self);
  gdl_source_tags_set_hidden (&self->tags, blurs, filter->sinkpad, filter->srcpad);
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
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (filter);
  const gboolean on_gpu = gdl_device_is_cuda (filter->device);

  if (!configure (self, buffer, error)) {
    gst_buffer_unref (buffer);
    return NULL;
  }
  if (gst_pad_check_reconfigure (filter->srcpad)) {
    g_autoptr (GstCaps) caps = gst_pad_get_current_caps (filter->sinkpad);

    if (caps && !negotiate (filter, caps))
      gst_pad_mark_reconfigure (filter->srcpad);
  }
  if (filter->downloads && !on_gpu)
    buffer = download (self, buffer, error);
  if (buffer)
    buffer = gdl_overlay_draw (self->overlay, buffer, &self->video, error);
  if (filter->downloads && on_gpu)
    buffer = download (self, buffer, error);
  return buffer ? gdl_source_tags_filter_frame (&self->tags, buffer) : NULL;
}

static gboolean
take_caps (GstDLPackOverlay *self, GstEvent *event)
{
  g_autoptr (GstEvent) owned = event;

  configure_again (self);
  gst_pad_check_reconfigure (self->parent.srcpad);
  return negotiate (&self->parent, gdl_event_get_caps (owned));
}

static gboolean
take_tags (GstDLPackOverlay *self, GstEvent *event)
{
  GstDLPackFilter *filter = &self->parent;
  gboolean blurs;

  GST_OBJECT_LOCK (self);
  blurs = self->options.blur != NULL;
  GST_OBJECT_UNLOCK (self);
  gdl_source_tags_set_hidden (&self->tags, blurs, filter->sinkpad, filter->srcpad);
  return gdl_source_tags_forward (&self->tags, event, filter->srcpad);
}

static gboolean
sink_event (GstDLPackFilter *filter, GstEvent *event)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (filter);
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
        gdl_overlay_finish (self->overlay);
      break;
    default:
      break;
  }
  return gst_pad_event_default (self->parent.sinkpad, GST_OBJECT (self), event);
}

static gboolean
answer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  GdlDevice *device = gdl_filter_get_device (filter);

  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      return gdl_answer_caps (pad, GST_PAD_IS_SRC (pad) ? filter->sinkpad : filter->srcpad, device,
                              query);
    case GST_QUERY_ALLOCATION:
      return gdl_propose_allocation (
          filter->srcpad, query, filter->downloads,
          FRAMES_IN_HAND + (device && gdl_device_is_cuda (device) ? GDL_MOST_FRAMES_QUEUED : 0));
    default:
      return gst_pad_query_default (pad, GST_OBJECT (filter), query);
  }
}

static gboolean
make_overlay (GstDLPackFilter *filter, GError **error)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (filter);

  g_clear_pointer (&self->overlay, gdl_overlay_free);
  self->overlay = gdl_overlay_new (filter->device, filter->counter, error);
  configure_again (self);
  return self->overlay != NULL;
}

static void
stop (GstDLPackFilter *filter)
{
  GstDLPackOverlay *self = GST_DLPACK_OVERLAY (filter);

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
  g_autoptr (GdlDetectors) detectors = gdl_detectors_find (self->parent.sinkpad, FALSE);

  GST_OBJECT_LOCK (self);
  detectors->has_others |= self->has_seen_others || detectors->is_loading ||
                           (!self->has_seen_frame && detectors->n_detectors == 0);
  GST_OBJECT_UNLOCK (self);
  return gdl_detectors_check_blur (detectors, blur, error);
}

static gboolean
check_property (GstDLPackFilter *filter, GParamSpec *spec, const GValue *value, GError **error)
{
  const gchar *text = G_VALUE_HOLDS_STRING (value) ? g_value_get_string (value) : NULL;

  if (!text || !*text)
    return TRUE;
  if (g_str_equal (spec->name, "blur"))
    return check_blur (GST_DLPACK_OVERLAY (filter), text, error);
  return !g_str_equal (spec->name, "colorimetry") || gdl_colorimetry_check (text, error);
}

static void
property_changed (GstDLPackFilter *filter, GParamSpec *spec)
{
  configure_again (GST_DLPACK_OVERLAY (filter));
}

static void
add_properties (GstDLPackOverlayClass *klass)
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
      {GDL_SHOW_ZONES, "The zones, lines and counts of dlpackzones", "zones"},
      {0},
  };

  gdl_class_add_field (klass, offsetof (GstDLPackOverlay, options.show),
                       g_param_spec_flags ("show", NULL, "What is drawn, such as boxes+labels",
                                           g_flags_register_static ("GstDLPackShow", parts),
                                           GDL_SHOW_ALL, GDL_PARAM_PLAYING));
  gdl_class_add_field (
      klass, offsetof (GstDLPackOverlay, options.blur),
      g_param_spec_string (
          "blur", NULL,
          "Objects that are blurred instead of drawn: their labels with commas between them, or *",
          NULL, GDL_PARAM_PLAYING));
  gdl_class_add_field (
      klass, offsetof (GstDLPackOverlay, options.font),
      g_param_spec_string ("font", NULL,
                           "The family and style of text, as Pango names them, or built-in",
                           "Sans Bold", GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackOverlay, options.font_size),
                       gdl_param_spec_number (G_TYPE_UINT, "font-size",
                                              "The size of text in pixels; 0 suits the frame", 0,
                                              200, 0, GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackOverlay, options.line_width),
                       gdl_param_spec_number (G_TYPE_UINT, "line-width",
                                              "The width of lines in pixels; 0 suits the frame", 0,
                                              200, 0, GDL_PARAM_PLAYING));
  gdl_class_add_field (klass, offsetof (GstDLPackOverlay, options.mask_opacity),
                       gdl_param_spec_number (G_TYPE_DOUBLE, "mask-opacity",
                                              "How much masks and class maps cover", 0, 1, 0.45,
                                              GDL_PARAM_PLAYING));
  gdl_class_add_field (
      klass, offsetof (GstDLPackOverlay, colorimetry),
      g_param_spec_string ("colorimetry", NULL,
                           "Overrides the stream's colour tags: bt601, bt709, bt2020 and so on",
                           NULL, GDL_PARAM_PLAYING));
}

static void
gst_dlpack_overlay_class_init (GstDLPackOverlayClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackoverlay",
      .long_name = "DLPack overlay",
      .classification = "Filter/Editor/Video",
      .description =
          "Draws boxes, labels, masks and keypoints, or blurs objects, where the frame lives",
      .sink_caps = GDL_VIDEO_CAPS,
      .src_caps = GDL_VIDEO_CAPS,
      .settings = GDL_SETTINGS_DEVICE,
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  filter_class->start = make_overlay;
  filter_class->stop = stop;
  filter_class->check_property = check_property;
  filter_class->property_changed = property_changed;
  filter_class->change_device = make_overlay;
  filter_class->transform = transform;
  filter_class->sink_event = sink_event;
  filter_class->query = answer_query;
  gdl_filter_class_setup (filter_class, &details);
  add_properties (klass);
}

static void
gst_dlpack_overlay_init (GstDLPackOverlay *self)
{
}
