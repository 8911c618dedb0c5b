/* dlpackvideoconvert gives an encoder upright frames of one size and format, and nothing else.
 *
 * A file holds one size and format, so the first frame settles them, and later ones are fitted in.
 * Colours and orientation are read as dlpackinfer reads them. No tag and no meta passes: they can
 * hold a place, or a picture of what has been blurred.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "draw/render-target.h"
#include "video/geometry.h"

#include <math.h>

#define NOMINAL_FPS 25
#define MOST_THREADS 8

/* Each plane of these has pixels of one size, which turn_plane() needs. */
#define OUTPUT_FORMATS "{ RGB, RGBA, RGBA64_BE, GRAY8, GRAY16_BE, I420, NV12 }"

G_DECLARE_FINAL_TYPE (GstDLPackVideoConvert, gst_dlpack_video_convert, GST, DLPACK_VIDEO_CONVERT,
                      GstDLPackFilter)

struct _GstDLPackVideoConvert {
  GstDLPackFilter parent;
  gchar *colorimetry; /* does not change once the element has started */

  /* The streaming thread's. */
  GdlVideo video;
  GstVideoInfo upright;         /* what leaves */
  GstVideoInfo unturned;        /* the same, lying as the input does */
  GstVideoConverter *converter; /* to @unturned; NULL after a change of the input */
  GstVideoConverter *to_rgb;    /* NULL, or it comes before @converter */
  GstVideoInfo rgb;
  /* Fresh memory would cost a page fault for every few rows. */
  GdlTargetPool *rgb_pool, *unturned_pool, *upright_pool;
};

G_DEFINE_FINAL_TYPE (GstDLPackVideoConvert, gst_dlpack_video_convert, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackvideoconvert, "dlpackvideoconvert", GST_RANK_NONE,
                             gst_dlpack_video_convert_get_type ());

/* @like in another format and size, with its sides swapped if @transpose. */
static GstVideoInfo
reshape (const GstVideoInfo *like, GstVideoFormat format, GdlRect size, gboolean transpose)
{
  GstVideoInfo info;

  gst_video_info_set_format (&info, format, transpose ? size.height : size.width,
                             transpose ? size.width : size.height);
  info.par_n = transpose ? like->par_d : like->par_n;
  info.par_d = transpose ? like->par_n : like->par_d;
  info.fps_n = like->fps_n;
  info.fps_d = like->fps_d;
  info.colorimetry = like->colorimetry;
  return info;
}

static GstVideoInfo
describe_input (const GdlVideo *video)
{
  GstVideoInfo info = video->info;

  info.interlace_mode = GST_VIDEO_INTERLACE_MODE_PROGRESSIVE;
  /* Upstream fault: avidemux gives -1/1 for a picture that is stored from the top down. Seen in
   * 1.28.1.
   * https://github.com/GStreamer/gstreamer/blob/main/subprojects/gst-plugins-good/gst/avi/gstavidemux.c
   */
  if (info.par_n <= 0 || info.par_d <= 0)
    info.par_n = info.par_d = 1;
  /* Gray is the same by any matrix of YUV. */
  info.colorimetry.matrix =
      GST_VIDEO_INFO_IS_GRAY (&info) ? GST_VIDEO_COLOR_MATRIX_FCC : video->matrix;
  info.colorimetry.range =
      video->full_range ? GST_VIDEO_COLOR_RANGE_0_255 : GST_VIDEO_COLOR_RANGE_16_235;
  return info;
}

/* H.264 cannot hold an odd side of 4:2:0. Cutting it leaves the other pixels sharp and in place. */
static GdlRect
find_kept_part (const GstVideoInfo *input, GstVideoFormat format)
{
  if (format != GST_VIDEO_FORMAT_I420 && format != GST_VIDEO_FORMAT_NV12)
    return (GdlRect){0, 0, input->width, input->height};
  return (GdlRect){0, 0, MAX (GST_ROUND_DOWN_2 (input->width), 2),
                   MAX (GST_ROUND_DOWN_2 (input->height), 2)};
}

/* The input's own, where downstream takes it. */
static GstVideoFormat
choose_format (GstDLPackVideoConvert *self)
{
  g_autoptr (GstCaps) allowed = gst_pad_get_allowed_caps (self->parent.srcpad);
  g_autoptr (GstStructure) first = NULL;

  if (!allowed || gst_caps_is_empty (allowed))
    return GST_VIDEO_FORMAT_RGB; /* and it is refused */
  first = gst_structure_copy (gst_caps_get_structure (allowed, 0));
  gst_structure_fixate_field_string (first, "format", GST_VIDEO_INFO_NAME (&self->video.info));
  /* Upstream fault: it is declared const, so the compiler may call it after @first is freed. Seen
   * in 1.28.1, and gone in 1.29.2.1.
   * https://github.com/GStreamer/gstreamer/blob/main/subprojects/gst-plugins-base/gst-libs/gst/video/video-format.h
   */
  return gst_video_format_from_string (
      g_intern_string (gst_structure_get_string (first, "format")));
}

static void
choose_colours (GstVideoInfo *output, const GstVideoInfo *input)
{
  GstVideoColorimetry *colours = &output->colorimetry;

  if (GST_VIDEO_INFO_IS_YUV (output) && !GST_VIDEO_INFO_IS_YUV (input)) {
    gst_video_colorimetry_from_string (colours, GST_VIDEO_COLORIMETRY_BT709);
    colours->matrix = gdl_video_guess_matrix (output->height);
  } else if (GST_VIDEO_INFO_IS_RGB (output)) {
    gst_video_colorimetry_from_string (colours, GST_VIDEO_COLORIMETRY_SRGB);
  }
}

/* At the first frame and not at the first caps, which a live source makes up. */
static void
start_output (GstDLPackVideoConvert *self)
{
  const GstVideoInfo input = describe_input (&self->video);
  const GstVideoFormat format = choose_format (self);
  GstEvent *segment = gst_pad_get_sticky_event (self->parent.sinkpad, GST_EVENT_SEGMENT, 0);
  g_autoptr (GstCaps) caps = NULL;

  self->upright = reshape (&input, format, find_kept_part (&input, format),
                           gdl_turn_of (self->video.orientation).transpose);
  choose_colours (&self->upright, &input);
  /* Without a rate, x264enc holds each frame until the next, which a camera may never send. */
  if (self->upright.fps_n == 0 && gdl_upstream_is_live (self->parent.sinkpad)) {
    self->upright.fps_n = NOMINAL_FPS;
    self->upright.fps_d = 1;
  }
  caps = gst_video_info_to_caps (&self->upright);
  gdl_filter_set_src_caps (&self->parent, caps, NULL);
  if (segment)
    gst_pad_push_event (self->parent.srcpad, segment);
}

/* The largest place in the middle of @output at which @part of @input keeps its shape. */
static GdlRect
fit (const GstVideoInfo *input, GdlRect part, const GstVideoInfo *output)
{
  const gdouble width =
      (gdouble)part.width * input->par_n / input->par_d * output->par_d / output->par_n;
  const gdouble scale = MIN (output->width / width, (gdouble)output->height / part.height);
  GdlRect place = {.width = MIN (2 * MAX (lround (width * scale / 2), 1), output->width),
                   .height = MIN (2 * MAX (lround (part.height * scale / 2), 1), output->height)};

  place.x = GST_ROUND_DOWN_2 ((output->width - place.width) / 2);
  place.y = GST_ROUND_DOWN_2 ((output->height - place.height) / 2);
  return place;
}

static void
clear_converters (GstDLPackVideoConvert *self)
{
  g_clear_pointer (&self->converter, gst_video_converter_free);
  g_clear_pointer (&self->to_rgb, gst_video_converter_free);
}

/* On one thread, a change of format such as from 10 bits takes longer than encoding on many. */
static guint
count_threads (const GstVideoInfo *input, const GstVideoInfo *output)
{
  return GST_VIDEO_INFO_IS_YUV (output) && input->finfo != output->finfo
             ? MIN (g_get_num_processors (), MOST_THREADS)
             : 1;
}

static void
make_converters (GstDLPackVideoConvert *self)
{
  const GstVideoFormat format = GST_VIDEO_INFO_FORMAT (&self->upright);
  GstVideoInfo input = describe_input (&self->video);
  const GdlRect part = find_kept_part (&input, format);
  GdlRect place;

  self->unturned =
      reshape (&self->upright, format, (GdlRect){0, 0, self->upright.width, self->upright.height},
               gdl_turn_of (self->video.orientation).transpose);
  place = fit (&input, part, &self->unturned);
  /* The converter refuses to change it. */
  input.fps_n = self->unturned.fps_n;
  input.fps_d = self->unturned.fps_d;
  /* Upstream fault: it changes the range only along with the matrix. Seen in 1.28.1.
   * https://github.com/GStreamer/gstreamer/blob/main/subprojects/gst-plugins-base/gst-libs/gst/video/video-converter.c
   */
  if (input.colorimetry.matrix == self->unturned.colorimetry.matrix &&
      input.colorimetry.range != self->unturned.colorimetry.range) {
    GDL_FILTER_LOG (INFO, self, "converting through RGB, since only the range changes");
    self->rgb =
        reshape (&input, GST_VIDEO_FORMAT_RGB, (GdlRect){0, 0, input.width, input.height}, FALSE);
    choose_colours (&self->rgb, &input);
    self->to_rgb = gst_video_converter_new (&input, &self->rgb, NULL);
    input = self->rgb;
  }
  self->converter = gst_video_converter_new (
      &input, &self->unturned,
      gst_structure_new ("options", GST_VIDEO_CONVERTER_OPT_SRC_WIDTH, G_TYPE_INT, part.width,
                         GST_VIDEO_CONVERTER_OPT_SRC_HEIGHT, G_TYPE_INT, part.height,
                         GST_VIDEO_CONVERTER_OPT_DEST_X, G_TYPE_INT, place.x,
                         GST_VIDEO_CONVERTER_OPT_DEST_Y, G_TYPE_INT, place.y,
                         GST_VIDEO_CONVERTER_OPT_DEST_WIDTH, G_TYPE_INT, place.width,
                         GST_VIDEO_CONVERTER_OPT_DEST_HEIGHT, G_TYPE_INT, place.height,
                         GST_VIDEO_CONVERTER_OPT_THREADS, G_TYPE_UINT,
                         count_threads (&input, &self->unturned), NULL));
}

static void
turn_plane (const GstVideoFrame *from, GstVideoFrame *to, guint plane, GdlTurn turn)
{
  const gssize size = GST_VIDEO_FRAME_COMP_PSTRIDE (from, plane);
  const gssize stride = GST_VIDEO_FRAME_PLANE_STRIDE (from, plane);
  const gssize right = turn.mirror_x ? -size : size, down = turn.mirror_y ? -stride : stride;
  const guint8 *corner = GST_VIDEO_FRAME_PLANE_DATA (from, plane);

  corner += turn.mirror_x ? (GST_VIDEO_FRAME_COMP_WIDTH (from, plane) - 1) * size : 0;
  corner += turn.mirror_y ? (GST_VIDEO_FRAME_COMP_HEIGHT (from, plane) - 1) * stride : 0;
  for (gssize y = 0; y < GST_VIDEO_FRAME_COMP_HEIGHT (to, plane); y++) {
    const guint8 *line = corner + y * (turn.transpose ? right : down);
    const gssize step = turn.transpose ? down : right;
    const gssize width = GST_VIDEO_FRAME_COMP_WIDTH (to, plane);
    guint8 *row = GST_VIDEO_FRAME_PLANE_DATA (to, plane);

    row += y * GST_VIDEO_FRAME_PLANE_STRIDE (to, plane);
    for (gssize byte = 0; byte < size; byte++)
      for (gssize x = 0; x < width; x++)
        row[x * size + byte] = line[x * step + byte];
  }
}

/* Replaces @frame with one of @info, by @converter, or by turning it where that is NULL. A frame
 * owns its buffer until it is unmapped. */
static gboolean
replace_frame (GstDLPackVideoConvert *self, GstVideoFrame *frame, GstVideoConverter *converter,
               GdlTargetPool **pool, const GstVideoInfo *info, GError **error)
{
  g_autoptr (GstBuffer) buffer =
      gdl_target_pool_acquire (pool, gdl_device_get_host (), info, error);
  GstVideoFrame next;

  if (!buffer || !gst_video_frame_map (&next, info, buffer, GST_MAP_READWRITE))
    return FALSE;
  if (converter)
    gst_video_converter_frame (converter, frame, &next);
  else
    for (guint plane = 0; plane < GST_VIDEO_FRAME_N_PLANES (&next); plane++)
      turn_plane (frame, &next, plane, gdl_turn_of (self->video.orientation));
  gst_video_frame_unmap (frame);
  *frame = next;
  return TRUE;
}

/* Replaces @frame, which stays mapped on failure too. Even a frame that needs no change is copied:
 * the encoder holds dozens, which their source may not be able to spare. */
static gboolean
convert (GstDLPackVideoConvert *self, GstVideoFrame *frame, GError **error)
{
  return (!self->to_rgb ||
          replace_frame (self, frame, self->to_rgb, &self->rgb_pool, &self->rgb, error)) &&
         replace_frame (self, frame, self->converter, &self->unturned_pool, &self->unturned,
                        error) &&
         (self->video.orientation == GST_VIDEO_ORIENTATION_IDENTITY ||
          replace_frame (self, frame, NULL, &self->upright_pool, &self->upright, error));
}

static gboolean
map_input (GstDLPackVideoConvert *self, GstBuffer *buffer, GstVideoFrame *frame, GError **error)
{
  GstVideoInfo input;

  if (!self->converter) {
    g_autoptr (GstCaps) caps = gst_pad_get_current_caps (self->parent.sinkpad);

    if (!caps)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "A frame came before its caps.");
    if (!gdl_video_set_caps (&self->video, caps, self->colorimetry, error))
      return FALSE;
    if (!gst_pad_has_current_caps (self->parent.srcpad))
      start_output (self);
    make_converters (self);
  }
  input = describe_input (&self->video);
  return (self->converter && gst_video_frame_map (frame, &input, buffer, GST_MAP_READ)) ||
         gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "A frame of %dx%d in %s cannot be read.",
                   input.width, input.height, GST_VIDEO_INFO_NAME (&input));
}

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackVideoConvert *self = GST_DLPACK_VIDEO_CONVERT (filter);
  g_autoptr (GstBuffer) input = buffer;
  GstBuffer *converted;
  GstVideoFrame frame;

  if (!map_input (self, input, &frame, error))
    return NULL;
  converted = convert (self, &frame, error) ? gst_buffer_ref (frame.buffer) : NULL;
  gst_video_frame_unmap (&frame);
  if (converted)
    gst_buffer_copy_into (converted, input, GST_BUFFER_COPY_TIMESTAMPS, 0, -1);
  return converted;
}

static gboolean
sink_event (GstDLPackFilter *filter, GstEvent *event)
{
  GstDLPackVideoConvert *self = GST_DLPACK_VIDEO_CONVERT (filter);
  const GstVideoOrientationMethod orientation = self->video.orientation;
  const GstEventType type = GST_EVENT_TYPE (event);
  GstTagList *tags;

  if (type == GST_EVENT_STREAM_START) {
    self->video.orientation = GST_VIDEO_ORIENTATION_IDENTITY;
  } else if (type == GST_EVENT_TAG) {
    gst_event_parse_tag (event, &tags);
    gdl_video_set_tags (&self->video, tags);
  }
  if (type == GST_EVENT_CAPS || self->video.orientation != orientation)
    clear_converters (self);

  /* A segment may not come before caps, so start_output() sends the first. */
  if (type == GST_EVENT_STREAM_START || type == GST_EVENT_EOS || type == GST_EVENT_FLUSH_START ||
      type == GST_EVENT_FLUSH_STOP ||
      (type == GST_EVENT_SEGMENT && gst_pad_has_current_caps (self->parent.srcpad)))
    return gst_pad_push_event (self->parent.srcpad, event);
  gst_event_unref (event);
  return TRUE;
}

static gboolean
answer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  if (GST_QUERY_TYPE (query) != GST_QUERY_ALLOCATION)
    return gst_pad_query_default (pad, GST_OBJECT (filter), query);
  gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  return TRUE;
}

static void
stop (GstDLPackFilter *filter)
{
  GstDLPackVideoConvert *self = GST_DLPACK_VIDEO_CONVERT (filter);

  clear_converters (self);
  g_clear_pointer (&self->rgb_pool, gdl_target_pool_free);
  g_clear_pointer (&self->unturned_pool, gdl_target_pool_free);
  g_clear_pointer (&self->upright_pool, gdl_target_pool_free);
}

static void
gst_dlpack_video_convert_class_init (GstDLPackVideoConvertClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackvideoconvert",
      .long_name = "Frames for an encoder",
      .classification = "Filter/Converter/Video",
      .description = "Gives upright frames of one size and format, with no tags",
      .sink_caps = GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS),
      .src_caps = GST_VIDEO_CAPS_MAKE (OUTPUT_FORMATS),
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  filter_class->stop = stop;
  filter_class->transform = transform;
  filter_class->sink_event = sink_event;
  filter_class->query = answer_query;
  gdl_filter_class_setup (filter_class, &details);
  gdl_class_add_field (klass, offsetof (GstDLPackVideoConvert, colorimetry),
                       g_param_spec_string ("colorimetry", NULL,
                                            "Overrides the stream's colour tags", NULL,
                                            GDL_PARAM_READY));
}

static void
gst_dlpack_video_convert_init (GstDLPackVideoConvert *self)
{
}
