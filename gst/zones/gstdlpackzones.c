/* dlpackzones: events and counts for tracks that enter zones, stay there, leave, and cross lines.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpacktrack \
 *       ! dlpackzones zones=street.json ! dlpackjson only=events ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/detectors.h"
#include "base/gstdlpackfilter.h"
#include "base/negotiation.h"
#include "common/report.h"
#include "meta/marks.h"
#include "zones/counting.h"

/* Some trackers give an id only once they have followed an object for a while. */
#define MOST_UNTRACKED_FRAMES 60

#define NO_TRACKER                                                                              \
  "No object has a track, so there can be no events. Put dlpacktrack between the detector and " \
  "dlpackzones."

G_DECLARE_FINAL_TYPE (GstDLPackZones, gst_dlpack_zones, GST, DLPACK_ZONES, GstDLPackFilter)

struct _GstDLPackZones {
  GstDLPackFilter parent;

  /* Under the object's lock. */
  gchar *zones;
  gdouble jitter;
  gboolean exits_at_end;
  GdlZoneLayout *next_layout; /* for the next frame, or NULL */

  /* The streaming thread's, while the pads are active. */
  GdlCounting *counting;
  GdlVideo video; /* only its orientation */
  gboolean is_live;
};

G_DEFINE_FINAL_TYPE (GstDLPackZones, gst_dlpack_zones, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackzones, "dlpackzones", GST_RANK_NONE,
                             gst_dlpack_zones_get_type ());

/* Takes @layout, which may be NULL. */
static void
set_next_layout (GstDLPackZones *self, GdlZoneLayout *layout)
{
  GST_OBJECT_LOCK (self);
  g_clear_pointer (&self->next_layout, gdl_zone_layout_free);
  self->next_layout = layout;
  GST_OBJECT_UNLOCK (self);
}

/* @buffer may be NULL. */
static gboolean
check_classes (GstDLPackFilter *filter, const GdlZoneLayout *layout, GstBuffer *buffer,
               GError **error)
{
  for (guint i = 0; i < layout->zones->len; i++) {
    const GdlZone *zone = &g_array_index (layout->zones, GdlZone, i);
    g_autofree gchar *subject =
        g_strdup_printf ("The %s '%s'", gdl_zone_is_line (zone) ? "line" : "zone", zone->name);

    if (zone->labels->len > 0 &&
        !gdl_detectors_check_labels (filter->sinkpad, (const gchar *const *)zone->labels->pdata,
                                     buffer, subject, "it would give no events", error))
      return FALSE;
  }
  return TRUE;
}

/* A new model that lacks a class is no reason to stop a stream that is running. */
static gboolean
check_frame (GstDLPackZones *self, GstBuffer *buffer, gboolean is_first, GError **error)
{
  const GdlZoneLayout *layout = gdl_zone_counter_get_layout (self->counting->counter);
  g_autoptr (GError) warning = NULL;

  if (layout->size.x > 0 && self->parent.width == 0)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The zones are relative to the frame's size, but the caps have none. Give "
                     "them in pixels, with neither normalized nor size.");
  if (is_first)
    return check_classes (&self->parent, layout, buffer, error);
  if (gdl_buffer_has_mark (buffer, GDL_MARK_NEW_HEAD_INFO) &&
      !check_classes (&self->parent, layout, buffer, &warning))
    gdl_report_warning (GST_ELEMENT (self), warning->message);
  return TRUE;
}

static void
warn_of_outside (GstDLPackZones *self)
{
  const gchar *name = gdl_zone_counter_find_outside (self->counting->counter);
  g_autofree gchar *text =
      name ? g_strdup_printf ("'%s' is outside the frame of %d x %d, so it gives no events. If the "
                              "zones were drawn on a larger picture, add its \"size\":[W,H].",
                              name, self->parent.width, self->parent.height)
           : NULL;

  if (text)
    gdl_report_warning (GST_ELEMENT (self), text);
}

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackZones *self = GST_DLPACK_ZONES (filter);
  g_autoptr (GstBuffer) frame = buffer;
  GdlCountingOptions options = {
      .width = filter->width,
      .height = filter->height,
      .orientation = self->video.orientation,
      .segment = &filter->segment,
      .period = filter->fps_n > 0
                    ? gst_util_uint64_scale_int (GST_SECOND, filter->fps_d, filter->fps_n)
                    : GST_SECOND / 30,
  };
  const gboolean is_first = !gdl_zone_counter_get_layout (self->counting->counter);
  GdlZoneLayout *layout;

  GST_OBJECT_LOCK (self);
  options.margin = self->jitter;
  layout = g_steal_pointer (&self->next_layout);
  GST_OBJECT_UNLOCK (self);
  if (layout) {
    GDL_FILTER_LOG (INFO, filter, "%u zones and lines apply from now", layout->zones->len);
    gdl_zone_counter_set_layout (self->counting->counter, layout);
  }
  if (is_first)
    self->is_live = gdl_upstream_is_live (filter->sinkpad);
  if (!check_frame (self, frame, is_first, error))
    return NULL;
  frame = gdl_counting_process (self->counting, &options, g_steal_pointer (&frame));
  if (layout)
    warn_of_outside (self);
  if (self->counting->n_untracked < MOST_UNTRACKED_FRAMES)
    return g_steal_pointer (&frame);
  gdl_fail (error, GST_DLPACK_ERROR_INVALID, NO_TRACKER);
  return NULL;
}

static void
announce_exits (GstDLPackZones *self)
{
  GstEvent *exits = gdl_zone_counter_announce_exits (self->counting->counter);

  if (exits) {
    GDL_FILTER_LOG (DEBUG, &self->parent, "the frames have ceased, so all objects leave");
    gst_pad_push_event (self->parent.srcpad, exits);
  }
}

static gboolean
sink_event (GstDLPackFilter *filter, GstEvent *event)
{
  GstDLPackZones *self = GST_DLPACK_ZONES (filter);
  const GstVideoOrientationMethod orientation = self->video.orientation;
  gboolean exits_at_end;
  GstGapFlags flags;
  GstTagList *tags;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_STREAM_START:
      self->video.orientation = GST_VIDEO_ORIENTATION_IDENTITY;
      G_GNUC_FALLTHROUGH;
    case GST_EVENT_FLUSH_STOP:
      gdl_zone_counter_end_tracks (self->counting->counter);
      break;
    case GST_EVENT_TAG:
      gst_event_parse_tag (event, &tags);
      gdl_video_set_tags (&self->video, tags);
      /* Every object would jump, across any line in its way. */
      if (self->video.orientation != orientation)
        gdl_zone_counter_end_tracks (self->counting->counter);
      break;
    case GST_EVENT_GAP:
      gst_event_parse_gap_flags (event, &flags);
      if (flags & GST_GAP_FLAG_MISSING_DATA)
        announce_exits (self);
      break;
    case GST_EVENT_EOS:
      g_object_get (self, "exit-at-end", &exits_at_end, NULL);
      if (exits_at_end || self->is_live)
        announce_exits (self);
      if (self->counting->n_untracked > 0 && !g_atomic_int_get (&filter->failed))
        gdl_report_warning (GST_ELEMENT (self), NO_TRACKER);
      break;
    default:
      break;
  }
  return gst_pad_event_default (filter->sinkpad, GST_OBJECT (filter), event);
}

/* What was checked is what is used, even if the file changes again at once. */
static gboolean
check_property (GstDLPackFilter *filter, GParamSpec *spec, const GValue *value, GError **error)
{
  g_autoptr (GdlZoneLayout) layout = NULL;

  if (!g_str_equal (spec->name, "zones"))
    return TRUE;
  layout = gdl_zone_layout_load (g_value_get_string (value), error);
  if (!layout || !check_classes (filter, layout, NULL, error))
    return FALSE;
  set_next_layout (GST_DLPACK_ZONES (filter), g_steal_pointer (&layout));
  return TRUE;
}

static gboolean
start (GstDLPackFilter *filter, GError **error)
{
  GstDLPackZones *self = GST_DLPACK_ZONES (filter);
  g_autofree gchar *source = NULL;
  GdlZoneLayout *layout;

  g_object_get (self, "zones", &source, NULL);
  layout = gdl_zone_layout_load (source, error);
  if (!layout)
    return FALSE;
  set_next_layout (self, layout);
  self->counting = gdl_counting_new ();
  return TRUE;
}

static void
stop (GstDLPackFilter *filter)
{
  g_clear_pointer (&GST_DLPACK_ZONES (filter)->counting, gdl_counting_free);
}

static void
finalize (GObject *object)
{
  set_next_layout (GST_DLPACK_ZONES (object), NULL);
  G_OBJECT_CLASS (gst_dlpack_zones_parent_class)->finalize (object);
}

static void
gst_dlpack_zones_class_init (GstDLPackZonesClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackzones",
      .long_name = "Zones and lines",
      .classification = "Filter/Analyzer/Video",
      .description =
          "Reports and counts tracks that enter, stay in and leave zones, or cross lines",
      .sink_caps = "video/x-raw(ANY); application/x-dlpack",
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  G_OBJECT_CLASS (klass)->finalize = finalize;
  filter_class->start = start;
  filter_class->stop = stop;
  filter_class->check_property = check_property;
  filter_class->transform = transform;
  filter_class->sink_event = sink_event;
  gdl_filter_class_setup (filter_class, &details);
  gdl_class_add_field (
      klass, offsetof (GstDLPackZones, zones),
      g_param_spec_string ("zones", "Zones",
                           "A JSON file of zones and lines, or that JSON itself. Setting it again "
                           "reads the file again",
                           NULL, GDL_PARAM_PLAYING));
  gdl_class_add_field (
      klass, offsetof (GstDLPackZones, jitter),
      gdl_param_spec_number (G_TYPE_DOUBLE, "jitter",
                             "How far an object must get from a line or a zone's edge before it "
                             "counts there again, as a share of its box's size",
                             0, 10, 0.25, GDL_PARAM_PLAYING));
  gdl_class_add_field (
      klass, offsetof (GstDLPackZones, exits_at_end),
      g_param_spec_boolean ("exit-at-end", "Exit at end",
                            "Objects leave their zones at the end of a file, as they do at a "
                            "camera's. That takes a line with no frame",
                            FALSE, GDL_PARAM_PLAYING));
}

static void
gst_dlpack_zones_init (GstDLPackZones *self)
{
}
