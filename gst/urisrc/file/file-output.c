/* Sending decoded frames downstream: caps, surfaces, and conversion where that is asked for.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/file/file-output.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackurisrc", "Files and cameras")

void
gdl_file_output_clear (GdlFileOutput *self)
{
  g_clear_pointer (&self->converter, gst_video_converter_free);
}

static gboolean
is_listed (GstVideoFormat format, gpointer caps)
{
  g_autoptr (GstCaps) one = gst_caps_new_simple ("video/x-raw", "format", G_TYPE_STRING,
                                                 gst_video_format_to_string (format), NULL);

  return gst_caps_can_intersect (caps, one);
}

/* The nearest that downstream takes, with the same size and rate; or NULL. */
static GstCaps *
find_converted_caps (GdlFileOutput *self, GstCaps *decoded)
{
  g_autoptr (GstCaps) any_format = gst_caps_copy (decoded);
  g_autoptr (GstCaps) taken = NULL, chosen = NULL, allowed = NULL;
  const GstVideoFormatInfo *layout;
  enum AVPixelFormat nearest;

  gst_structure_remove_fields (gst_caps_get_structure (any_format, 0), "format", "colorimetry",
                               "chroma-site", NULL);
  taken = gst_pad_peer_query_caps (self->pad, any_format);
  nearest =
      gdl_find_nearest_format (gdl_video_format_to_av (self->format.format), is_listed, taken);
  if (nearest == AV_PIX_FMT_NONE)
    return NULL;
  layout = gst_video_format_get_info (gdl_video_format_from_av (nearest));
  chosen = gst_caps_new_simple ("video/x-raw", "format", G_TYPE_STRING, layout->name, NULL);
  allowed = gst_caps_fixate (gst_caps_intersect (taken, chosen));
  allowed = gst_caps_make_writable (allowed);

  GstStructure *fields = gst_caps_get_structure (allowed, 0);
  if (!gst_structure_has_field (fields, "colorimetry") && GST_VIDEO_FORMAT_INFO_IS_YUV (layout) &&
      GST_VIDEO_INFO_IS_YUV (&self->decoded))
    gst_structure_set_value (
        fields, "colorimetry",
        gst_structure_get_value (gst_caps_get_structure (decoded, 0), "colorimetry"));
  return g_steal_pointer (&allowed);
}

/* A decoder's surfaces are fixed, so they are counted once for each format. */
static void
ask_for_allocation (GdlFileOutput *self, GstCaps *caps)
{
  g_autoptr (GstQuery) query = gst_query_new_allocation (caps, FALSE);

  gst_pad_peer_query (self->pad, query);
  self->takes_video_meta = gst_query_find_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  if (self->format.is_on_gpu && self->n_surfaces == 0)
    self->n_surfaces = gdl_source_count_surfaces (self->source, self->pad, query);
  self->source->surfaces = self->n_surfaces;
}

gboolean
gdl_file_output_negotiate (GdlFileOutput *self, const GdlFrameFormat *format)
{
  /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it has no padding. */
  const gboolean is_new = memcmp (&self->format, format, sizeof *format) != 0;
  GdlFrameFormat limited = *format;
  g_autoptr (GstCaps) caps = NULL;

  if (!gst_pad_check_reconfigure (self->pad) && !is_new && self->is_negotiated)
    return TRUE;
  gdl_file_output_clear (self);
  self->format = *format;
  if (is_new)
    self->n_surfaces = 0;
  limited.frame_rate = gdl_source_options_limit_rate (&self->source->options, format->frame_rate);
  gdl_frame_format_to_info (&limited, &self->decoded);
  caps = gdl_frame_format_to_caps (&limited);
  if (!format->is_on_gpu && !gst_pad_peer_query_accept_caps (self->pad, caps)) {
    g_autoptr (GstCaps) decoded = g_steal_pointer (&caps);

    caps = find_converted_caps (self, decoded);
  }
  GST_INFO_OBJECT (self->source->element,
                   "decoded as %s; the nearest that downstream takes is %" GST_PTR_FORMAT,
                   GST_VIDEO_INFO_NAME (&self->decoded), caps);
  self->is_negotiated = caps && gst_video_info_from_caps (&self->sent, caps) &&
                        gst_pad_push_event (self->pad, gst_event_new_caps (caps));
  if (self->is_negotiated)
    ask_for_allocation (self, caps);
  return self->is_negotiated;
}

static gboolean
is_converted (const GdlFileOutput *self)
{
  return self->decoded.finfo != self->sent.finfo ||
         !gst_video_colorimetry_is_equal (&self->decoded.colorimetry, &self->sent.colorimetry);
}

/* A file, for one, takes only planes that follow each other with no padding. */
static gboolean
needs_packing (const GdlFileOutput *self, GstBuffer *frame)
{
  const GstVideoMeta *meta = gst_buffer_get_video_meta (frame);
  const gsize n_planes = GST_VIDEO_INFO_N_PLANES (&self->sent);

  return !self->takes_video_meta &&
         (gst_buffer_get_size (frame) != self->sent.size ||
          memcmp (meta->offset, self->sent.offset, n_planes * sizeof *meta->offset) != 0 ||
          memcmp (meta->stride, self->sent.stride, n_planes * sizeof *meta->stride) != 0);
}

/* Takes @frame. Packing alone counts as a part of decoding, as it does in any stock decoder. */
static GstBuffer *
convert (GdlFileOutput *self, GstBuffer *frame, GError **error)
{
  g_autofree gchar *cause =
      !is_converted (self)
          ? NULL
          : g_strdup_printf (GDL_CONVERSION_CAUSE, GST_VIDEO_INFO_NAME (&self->decoded),
                             GST_VIDEO_INFO_NAME (&self->sent));

  if (cause && !gdl_copy_counter_admit (self->source->counter, GDL_COPY_HOST, self->sent.size,
                                        cause, error)) {
    gst_buffer_unref (frame);
    return NULL;
  }
  if (cause && !self->converter)
    self->converter = gst_video_converter_new (
        &self->decoded, &self->sent,
        gst_structure_new ("options", GST_VIDEO_CONVERTER_OPT_DITHER_METHOD,
                           GST_TYPE_VIDEO_DITHER_METHOD, GST_VIDEO_DITHER_NONE, NULL));
  return gdl_frame_pack (frame, &self->decoded, &self->sent, self->converter);
}

static void
push_orientation (GdlFileOutput *self)
{
  static const gchar *const tags[] = {
      [GST_VIDEO_ORIENTATION_IDENTITY] = "rotate-0",
      [GST_VIDEO_ORIENTATION_90R] = "rotate-90",
      [GST_VIDEO_ORIENTATION_180] = "rotate-180",
      [GST_VIDEO_ORIENTATION_90L] = "rotate-270",
      [GST_VIDEO_ORIENTATION_HORIZ] = "flip-rotate-0",
      [GST_VIDEO_ORIENTATION_VERT] = "flip-rotate-180",
      [GST_VIDEO_ORIENTATION_UL_LR] = "flip-rotate-270",
      [GST_VIDEO_ORIENTATION_UR_LL] = "flip-rotate-90",
  };

  self->orientation = self->format.orientation;
  gst_pad_push_event (self->pad, gst_event_new_tag (gst_tag_list_new (
                                     GST_TAG_IMAGE_ORIENTATION, tags[self->orientation], NULL)));
}

GstFlowReturn
gdl_file_output_push (GdlFileOutput *self, GstBuffer *frame, GError **error)
{
  if (self->orientation != self->format.orientation)
    push_orientation (self);
  if (!self->format.is_on_gpu && (is_converted (self) || needs_packing (self, frame)) &&
      !(frame = convert (self, frame, error)))
    return GST_FLOW_ERROR;
  return gst_pad_push (self->pad, frame);
}
